"""Reads and changes the kernel's neighbour table. Linux does all address resolution and reachability checks for us."""

import socket
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any

from pyroute2 import NetlinkError
from pyroute2.netlink.rtnl import RTM_GETNEIGH, ndmsg

from appliance.core.addresses import IPAddress
from appliance.linux import rtnetlink
from appliance.linux.kernel import Netlink

type NeighbourId = tuple[int, IPAddress]  # the interface's index and the neighbour's address

_NDMSG = struct.Struct("=B7xH2x")  # the family and the state
_NDA_DST, _NDA_LLADDR, _NDA_IFINDEX = 1, 2, 8
_RESOLVED = ndmsg.NUD_REACHABLE | ndmsg.NUD_STALE | ndmsg.NUD_DELAY | ndmsg.NUD_PROBE | ndmsg.NUD_PERMANENT


@dataclass(frozen=True, slots=True)
class KernelNeighbour:
    index: int
    address: IPAddress
    mac: str | None  # None unless resolved
    state: int

    @property
    def is_static(self) -> bool:
        return bool(self.state & ndmsg.NUD_PERMANENT)

    @property
    def is_stale(self) -> bool:
        return bool(self.state & ndmsg.NUD_STALE)

    @property
    def is_being_probed(self) -> bool:
        return bool(self.state & ndmsg.NUD_PROBE)

    @property
    def has_failed(self) -> bool:
        return bool(self.state & ndmsg.NUD_FAILED)


def parse_neighbour(message: Any) -> KernelNeighbour | None:
    if message["family"] not in {socket.AF_INET, socket.AF_INET6} or message["flags"] & ndmsg.NTF_PROXY:
        return None
    mac = message.get_attr("NDA_LLADDR") if message["state"] & _RESOLVED else None
    return KernelNeighbour(message["ifindex"], ip_address(message.get_attr("NDA_DST")), mac, message["state"])


def list_neighbours(netlink: Netlink) -> list[KernelNeighbour]:
    dumps = (netlink.neigh("dump", family=family) for family in (socket.AF_INET, socket.AF_INET6))
    return [neighbour for dump in dumps for message in dump if (neighbour := parse_neighbour(message))]


def _neighbours_on(index: int) -> Iterator[KernelNeighbour]:
    """Unlike pyroute2, this does not read the neighbours of all other interfaces too."""
    only = rtnetlink.attribute(_NDA_IFINDEX, index.to_bytes(4, sys.byteorder))
    for family in socket.AF_INET, socket.AF_INET6:
        for body in rtnetlink.dump_matching(RTM_GETNEIGH, _NDMSG.pack(family, 0) + only):
            (_, state), own = _NDMSG.unpack_from(body), rtnetlink.attributes(body, _NDMSG.size)
            mac = own[_NDA_LLADDR].hex(":") if state & _RESOLVED else None
            yield KernelNeighbour(index, ip_address(own[_NDA_DST]), mac, state)


def use_neighbours(netlink: Netlink, neighbours: Iterable[NeighbourId]) -> list[NeighbourId]:
    """Makes Linux resolve or confirm each neighbour, as if it had a packet for it. Returns those that Linux refused.

    Do not pass static entries, because this would turn them into dynamic ones.
    """
    refused = []
    for index, address in neighbours:
        try:
            netlink.neigh("replace", ifindex=index, dst=str(address), state=ndmsg.NUD_NONE, flags=ndmsg.NTF_USE)
        except NetlinkError:
            refused.append((index, address))
    return refused


def _set_state(netlink: Netlink, neighbours: Iterable[NeighbourId], state: int) -> None:
    for index, address in neighbours:
        with suppress(NetlinkError):  # The entry has already gone.
            netlink.neigh("change", ifindex=index, dst=str(address), state=state)


def probe_neighbours(netlink: Netlink, neighbours: Iterable[NeighbourId]) -> None:
    """Makes Linux probe each neighbour at once, and give up after three tries. Do not pass static entries."""
    _set_state(netlink, neighbours, ndmsg.NUD_PROBE)


def confirm_neighbours(netlink: Netlink, neighbours: Iterable[NeighbourId]) -> None:
    """Makes Linux treat each neighbour as reachable, as if it had just answered. Do not pass static entries."""
    _set_state(netlink, neighbours, ndmsg.NUD_REACHABLE)


def forget_neighbours(netlink: Netlink, neighbours: Iterable[NeighbourId]) -> None:
    for index, address in neighbours:
        with suppress(NetlinkError):  # The entry has already gone.
            netlink.neigh("del", ifindex=index, dst=str(address))


def flush_neighbours(netlink: Netlink, index: int) -> list[KernelNeighbour]:
    """Deletes the resolved neighbours of an interface, and returns them."""
    doomed = [each for each in _neighbours_on(index) if each.mac]
    forget_neighbours(netlink, [(index, each.address) for each in doomed])
    return doomed
