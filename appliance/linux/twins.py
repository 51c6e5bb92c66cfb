"""Creates and configures twins, the TAP devices through which Linux takes part in each link.

Twins are persistent, so they survive a restart of applianced or of the dataplane.
"""

import errno
import fcntl
import hashlib
import os
import socket
import struct
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv6Interface, ip_interface
from pathlib import Path
from typing import Any, NamedTuple

from pyroute2 import NetlinkError
from pyroute2.netlink import NLM_F_CREATE, NLM_F_REPLACE
from pyroute2.netlink.rtnl import RTM_DELADDR, RTM_GETADDR, RTM_GETLINK, RTM_NEWADDR

from appliance.config.scalars import MIN_IPV6_MTU
from appliance.core import programs
from appliance.core.addresses import IPInterface
from appliance.core.errors import END_KERNEL_IPOIB, Refused
from appliance.linux import rtnetlink, sysctl
from appliance.linux.kernel import Netlink
from appliance.linux.routes import LOCAL_TABLE, MAIN_TABLE
from appliance.linux.vrfs import index_of_vrf

ALIAS = "appliance twin"

_ADDRESS_TRIES = 5
_TUNSETIFF = 0x400454CA
_TUNSETPERSIST = 0x400454CB
_IFF_UP = 0x0001
_IFF_TAP = 0x0002
_IFF_NO_CARRIER = 0x0040
_IFF_NO_PI = 0x1000
_IFF_TUN_EXCL = 0x8000
_IFADDRMSG = struct.Struct("=4BI")
_IFA_ADDRESS = 1
_IFA_LOCAL = _IFA_F_NODAD = 2
_IFA_CACHEINFO, _DEPRECATED = 6, struct.pack("=II8x", 0, 2**32 - 1)  # preferred for no time, and valid for ever
_IFINFOMSG = struct.Struct("=4xiI4x")  # the interface's index and flags
_IFLA_ADDRESS, _IFLA_IFNAME, _IFLA_MTU, _IFLA_MASTER = 1, 3, 4, 10


@dataclass(frozen=True, slots=True)
class Twin:
    name: str
    mtu: int
    addresses: Sequence[IPInterface]  # In each subnet, Linux sends from the first address.
    mac: str | None = None  # None until the port is known
    vrf: str | None = None
    pool: frozenset[IPInterface] = frozenset()  # Only `change_pool` adds and removes these addresses.

    @property
    def possible_addresses(self) -> list[IPInterface]:
        return [each for each in self.addresses if each.version == 4 or self.mtu >= MIN_IPV6_MTU]


class Interface(NamedTuple):
    name: str
    is_up: bool
    mtu: int
    mac: str
    master: int


def name_is_taken(name: str) -> Refused:
    is_ipoib = Path("/sys/class/net", name, "pkey").exists()
    cure = END_KERNEL_IPOIB if is_ipoib else "give the link another name"
    return Refused(f"Linux already has an interface called {name}", cure)


def ethernet_link_local(mac: str) -> IPv6Interface:
    raw = bytes.fromhex(mac.replace(":", ""))
    return _link_local(int.from_bytes(raw[:3] + b"\xff\xfe" + raw[3:]) ^ 1 << 57)


def infiniband_link_local(guid: int) -> IPv6Interface:
    """Returns the link-local address that Linux's own IPoIB driver would give this port."""
    return _link_local(guid | 1 << 57)


def _link_local(interface_id: int) -> IPv6Interface:
    return IPv6Interface((0xFE80 << 112 | interface_id, 64))


def made_up_mac(owner: int | str, link: str) -> str:
    """Returns a MAC for a twin that has no Ethernet port. It stays the same across restarts.

    Only Linux and the dataplane ever see this MAC.
    """
    return (b"\xfe" + hashlib.sha256(f"{owner} {link}".encode()).digest()[:5]).hex(":")


def _is_twin(interface: Any) -> bool:
    return bool(interface.get_attr("IFLA_IFALIAS") == ALIAS)


def list_interfaces(netlink: Netlink) -> dict[str, bool]:
    """Returns the name of every interface, and whether it is a twin."""
    return {each.get_attr("IFLA_IFNAME"): _is_twin(each) for each in netlink.get_links()}


def read_interfaces() -> dict[int, Interface]:
    """Returns every interface by its index. This blocks, but is far quicker than pyroute2."""
    found = {}
    for body in rtnetlink.dump(RTM_GETLINK, bytes(_IFINFOMSG.size)):
        (index, flags), own = _IFINFOMSG.unpack_from(body), rtnetlink.attributes(body, _IFINFOMSG.size)
        mtu, master = (int.from_bytes(own.get(kind, b""), sys.byteorder) for kind in (_IFLA_MTU, _IFLA_MASTER))
        name, mac = os.fsdecode(own[_IFLA_IFNAME].rstrip(b"\0")), own.get(_IFLA_ADDRESS, b"").hex(":")
        found[index] = Interface(name, bool(flags & _IFF_UP), mtu, mac, master)
    return found


def differences(twin: Twin, interfaces: Mapping[int, Interface], index: int) -> Iterator[str]:
    """Yields what is no longer as `set_up_twin` left it, other than addresses and sysctls."""
    own = interfaces.get(index)
    if own is None or own.name != twin.name or not own.is_up:
        yield f"the interface {twin.name}"
        return
    if own.mtu != twin.mtu:
        yield f"the MTU of {twin.name}"
    if twin.mac and own.mac != twin.mac:
        yield f"the MAC of {twin.name}"
    master = interfaces.get(own.master)
    if (master.name if master else None) != twin.vrf:
        yield f"the VRF of {twin.name}"


def _find(netlink: Netlink, name: str) -> Any:
    try:
        return netlink.link("get", ifname=name)[0]
    except NetlinkError as error:
        if error.code != errno.ENODEV:
            raise
    return None


def _create(netlink: Netlink, name: str) -> Any:
    # The lock keeps child processes from inheriting the descriptor, because the dataplane can attach to a TAP device
    # only while nobody else has it open.
    with programs.starting, Path("/dev/net/tun").open("r+b", buffering=0) as tap:
        flags = _IFF_TAP | _IFF_NO_PI | _IFF_NO_CARRIER | _IFF_TUN_EXCL
        fcntl.ioctl(tap, _TUNSETIFF, struct.pack("16sH22x", name.encode(), flags))
        # The alias is set before the device becomes persistent, so that a crash cannot leave an unmarked twin behind.
        netlink.link("set", index=_find(netlink, name)["index"], ifalias=ALIAS)
        fcntl.ioctl(tap, _TUNSETPERSIST, 1)
    return _find(netlink, name)


def set_up_twin(netlink: Netlink, twin: Twin, former_addresses: Collection[IPInterface] = ()) -> int:
    """Creates the twin or changes what differs, and returns its index.

    Addresses that other programs have added, such as those for VRRP, are left alone.
    """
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
    for tries_left in reversed(range(_ADDRESS_TRIES)):
        try:
            _set_addresses(netlink, index, twin, former_addresses)
            break
        except NetlinkError as error:
            # keepalived may put a virtual address back before we have added it as our own, so we try again.
            if error.code != errno.EEXIST or not tries_left:
                raise
    return index


def _addresses_on(index: int) -> Iterator[IPInterface]:
    """Unlike pyroute2, this does not read the addresses of all other interfaces too."""
    for family in socket.AF_INET, socket.AF_INET6:
        for body in rtnetlink.dump_matching(RTM_GETADDR, _IFADDRMSG.pack(family, 0, 0, 0, index)):
            own = rtnetlink.attributes(body, _IFADDRMSG.size)
            yield ip_interface((own.get(_IFA_LOCAL) or own[_IFA_ADDRESS], _IFADDRMSG.unpack_from(body)[1]))


def _set_addresses(netlink: Netlink, index: int, twin: Twin, former_addresses: Collection[IPInterface]) -> None:
    present = list(_addresses_on(index))
    wanted = twin.possible_addresses
    added, others = [each for each in wanted if each not in present], [each for each in present if each not in wanted]
    # New addresses are added before old ones are deleted, so that a renumbered subnet keeps its routes. The exception
    # is an address that only changes its prefix length, as when a virtual address becomes our own.
    resized = [each for each in others if any(each.ip == other.ip for other in added)]
    unwanted = [each for each in others if each in former_addresses and each not in twin.pool and each not in resized]
    steps: list[tuple[str, IPInterface]] = []
    for new in added:
        steps += [*(("del", each) for each in resized if each.ip == new.ip), ("add", new)]
    steps += (("del", each) for each in unwanted)
    steps += ((command, each) for each in _misplaced([*present, *added], wanted) for command in ("del", "add"))
    for command, address in steps:
        try:
            netlink.addr(command, index=index, address=str(address.ip), prefixlen=address.network.prefixlen)
        except NetlinkError as error:
            # The address may be gone already, since keepalived drops all of a group's addresses once one is deleted.
            if (command, error.code) != ("del", errno.EADDRNOTAVAIL):
                raise


def _misplaced(present: Sequence[IPInterface], wanted: Sequence[IPInterface]) -> list[IPInterface]:
    """Returns the IPv4 addresses that Linux lists before the one that should be first in their subnet.

    Deleting and adding them again gives the order that they would have after a boot.
    """
    firsts = {each.network: each for each in reversed(wanted) if each.version == 4}
    places = {each: place for place, each in enumerate(present)}
    found = (each for each in wanted if each.version == 4 and places[each] < places[firsts[each.network]])
    return sorted(found, key=places.__getitem__)


def change_pool(_: Netlink, index: int, added: Collection[IPInterface], removed: Collection[IPInterface]) -> None:
    """Adds and removes pool addresses.

    Duplicate address detection is skipped, because a pair's former master may still have the addresses for a moment.
    IPv6 addresses are marked as deprecated, so that Linux does not choose them as the source of its own traffic.
    """

    def body(address: IPInterface) -> bytes:
        family = socket.AF_INET if address.version == 4 else socket.AF_INET6
        header = _IFADDRMSG.pack(family, address.network.prefixlen, _IFA_F_NODAD * (address.version == 6), 0, index)
        lifetimes = rtnetlink.attribute(_IFA_CACHEINFO, _DEPRECATED) if address.version == 6 else b""
        return header + rtnetlink.attribute(_IFA_LOCAL, address.ip.packed) + lifetimes

    requests = [(RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE, body(each)) for each in added]
    requests += ((RTM_DELADDR, 0, body(each)) for each in removed)
    for code in set(rtnetlink.request_each(requests).values()) - {errno.EADDRNOTAVAIL}:
        raise OSError(code, os.strerror(code))


def add_again(netlink: Netlink, index: int, address: IPInterface) -> None:
    """Makes Linux check anew an IPv6 address that it has found to be a duplicate, which it never does by itself."""
    for command in "del", "add":
        netlink.addr(command, index=index, address=str(address.ip), prefixlen=address.network.prefixlen)


def add_routes_of(netlink: Netlink, index: int, address: IPInterface, table: int | None) -> None:
    """Puts back the routes that Linux made for an address, to itself and to its subnet. `table` is that of its VRF."""
    if address.version == 6:
        add_again(netlink, index, address)
        return
    common = {"oif": index, "proto": "kernel", "prefsrc": str(address.ip)}
    routes = [{"dst": f"{address.ip}/32", "type": "local", "scope": "host", "table": table or LOCAL_TABLE}]
    if address.network.prefixlen < 32:
        routes.append({"dst": str(address.network), "scope": "link", "table": table or MAIN_TABLE})
    for route in routes:
        with suppress(NetlinkError):  # It is still there.
            netlink.route("add", **common, **route)


def remove_twin(netlink: Netlink, name: str) -> None:
    interface = _find(netlink, name)
    if interface and _is_twin(interface):
        netlink.link("del", index=interface["index"])


def address_of(message: Any) -> IPInterface:
    return ip_interface((message.get_attr("IFA_LOCAL") or message.get_attr("IFA_ADDRESS"), message["prefixlen"]))
