"""The TAP devices through which Linux lives on each link. They are persistent, and outlive both daemons."""

import errno
import fcntl
import hashlib
import os
import socket
import struct
from collections.abc import Collection
from dataclasses import dataclass
from ipaddress import IPv6Interface, ip_interface
from pathlib import Path
from typing import Any

from pyroute2 import NetlinkError

from appliance.addresses import IPInterface
from appliance.config.model import MIN_IPV6_MTU
from appliance.errors import END_KERNEL_IPOIB, Refused
from appliance.linux import sysctl
from appliance.linux.kernel import Netlink
from appliance.linux.vrfs import index_of_vrf

ALIAS = "appliance twin"

_TUNSETIFF = 0x400454CA
_TUNSETPERSIST = 0x400454CB
_SIOCGIFFLAGS = 0x8913
_IFF_UP = 0x0001
_IFF_TAP = 0x0002
_IFF_NO_PI = 0x1000
_IFF_TUN_EXCL = 0x8000


@dataclass(frozen=True, slots=True)
class Twin:
    name: str
    mtu: int
    addresses: frozenset[IPInterface]
    mac: str | None = None  # None until the port is known
    vrf: str | None = None


def name_is_taken(name: str) -> Refused:
    is_ipoib = Path("/sys/class/net", name, "pkey").exists()
    cure = END_KERNEL_IPOIB if is_ipoib else "give the link another name"
    return Refused(f"Linux already has an interface called {name}", cure)


def ethernet_link_local(mac: str) -> IPv6Interface:
    raw = bytes.fromhex(mac.replace(":", ""))
    return _link_local(int.from_bytes(raw[:3] + b"\xff\xfe" + raw[3:]) ^ 1 << 57)


def infiniband_link_local(guid: int) -> IPv6Interface:
    """The address that Linux's own IPoIB would take on this port."""
    return _link_local(guid | 1 << 57)


def _link_local(interface_id: int) -> IPv6Interface:
    return IPv6Interface((0xFE80 << 112 | interface_id, 64))


def made_up_mac(owner: int | str, link: str) -> str:
    """For a twin without an Ethernet port. Only Linux and the dataplane see it. It is the same after every restart."""
    return (b"\xfe" + hashlib.sha256(f"{owner} {link}".encode()).digest()[:5]).hex(":")


def _is_twin(interface: Any) -> bool:
    return bool(interface.get_attr("IFLA_IFALIAS") == ALIAS)


def list_interfaces(netlink: Netlink) -> dict[str, bool]:
    """Every interface's name, and whether it is a twin."""
    return {each.get_attr("IFLA_IFNAME"): _is_twin(each) for each in netlink.get_links()}


def is_up(name: str, index: int) -> bool:
    """False also if it has been deleted, renamed or replaced."""
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            [flags] = struct.unpack_from("16xH", fcntl.ioctl(probe, _SIOCGIFFLAGS, struct.pack("40s", name.encode())))
        return bool(flags & _IFF_UP) and socket.if_nametoindex(name) == index
    except OSError:
        return False


def _find(netlink: Netlink, name: str) -> Any:
    try:
        return netlink.link("get", ifname=name)[0]
    except NetlinkError as error:
        if error.code != errno.ENODEV:
            raise
    return None


def _create(netlink: Netlink, name: str) -> Any:
    tap = os.open("/dev/net/tun", os.O_RDWR | os.O_CLOEXEC)
    try:
        fcntl.ioctl(tap, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _IFF_TAP | _IFF_NO_PI | _IFF_TUN_EXCL))
        # Marked before it is made to last, so that a crash leaves nothing that we would not know again.
        netlink.link("set", index=_find(netlink, name)["index"], ifalias=ALIAS)
        fcntl.ioctl(tap, _TUNSETPERSIST, 1)
    finally:
        os.close(tap)
    return _find(netlink, name)


def set_up_twin(netlink: Netlink, twin: Twin, former_addresses: Collection[IPInterface] = ()) -> int:
    """Changes only what differs, and returns the index. Addresses that others have added, say for VRRP, stay."""
    interface = _find(netlink, twin.name) or _create(netlink, twin.name)
    if not _is_twin(interface):
        raise name_is_taken(twin.name)
    index = int(interface["index"])
    if twin.mac and interface.get_attr("IFLA_ADDRESS") != twin.mac:
        netlink.link("set", index=index, address=twin.mac)
    if interface.get_attr("IFLA_MTU") != twin.mtu:
        netlink.link("set", index=index, mtu=twin.mtu)
    sysctl.prepare_twin(twin.name)
    master = index_of_vrf(netlink, twin.vrf) if twin.vrf else 0
    if (interface.get_attr("IFLA_MASTER") or 0) != master:
        netlink.link("set", index=index, master=master)
    if not interface["flags"] & _IFF_UP:
        netlink.link("set", index=index, state="up")

    present = {address_of(each) for each in netlink.get_addr(index=index)}
    wanted = {each for each in twin.addresses if each.version == 4 or twin.mtu >= MIN_IPV6_MTU}
    unwanted = (present & set(former_addresses)) - wanted
    # New ones first, so that a renumbered subnet keeps its routes, unless only the prefix length changes.
    # That goes for a virtual address that becomes our own, too.
    resized = {each for each in present - wanted if any(each.ip == other.ip for other in wanted - present)}
    for command, addresses in (("del", resized), ("add", wanted - present), ("del", unwanted - resized)):
        for address in sorted(addresses, key=str):
            try:
                netlink.addr(command, index=index, address=str(address.ip), prefixlen=address.network.prefixlen)
            except NetlinkError as error:
                # keepalived drops all of a group's addresses as soon as one is taken from it.
                if (command, error.code) != ("del", errno.EADDRNOTAVAIL):
                    raise
    return index


def remove_twin(netlink: Netlink, name: str) -> None:
    interface = _find(netlink, name)
    if interface and _is_twin(interface):
        netlink.link("del", index=interface["index"])


def address_of(message: Any) -> IPInterface:
    return ip_interface((message.get_attr("IFA_LOCAL") or message.get_attr("IFA_ADDRESS"), message["prefixlen"]))
