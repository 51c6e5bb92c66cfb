"""Finds the multicast groups that a twin must receive."""

import sys
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

from appliance.core.addresses import IPAddress

_PROC = Path("/proc/thread-self/net")
_ROUTER_GROUPS = (IPv4Address("224.0.0.1"), IPv4Address("224.0.0.2"), IPv6Address("ff02::1"), IPv6Address("ff02::2"))
_SOLICITED_NODE = int(IPv6Address("ff02::1:ff00:0"))
_INTERFACE_LOCAL_SCOPE = 1


def solicited_node(address: IPAddress) -> IPv6Address:
    return IPv6Address(_SOLICITED_NODE | int(address) & 0xFF_FFFF)


def memberships(index: int, own_addresses: Iterable[IPAddress]) -> set[IPAddress]:
    """Returns the groups that Linux has joined on the twin, and those that every router needs.

    It also includes the solicited-node groups that Linux has yet to join. Otherwise duplicate address detection would
    run before we had joined them on the fabric.
    """
    solicited = (solicited_node(each) for each in own_addresses if each.version == 6)
    return {*_ROUTER_GROUPS, *solicited, *_ipv4_groups(index), *_ipv6_groups(index)}


def _lines(name: str) -> list[str]:
    try:
        return (_PROC / name).read_text().splitlines()
    except FileNotFoundError:
        return []


def _ipv4_groups(index: int) -> Iterator[IPv4Address]:
    """Parses /proc/net/igmp, where an interface's line is followed by an indented line for each of its groups."""
    ours = False
    for line in _lines("igmp")[1:]:
        first = line.split()[0]
        if not line.startswith("\t"):
            ours = int(first) == index
        elif ours:
            yield IPv4Address(int(first, 16).to_bytes(4, sys.byteorder))


def _ipv6_groups(index: int) -> Iterator[IPv6Address]:
    for line in _lines("igmp6"):
        owner, _, digits, *_ = line.split()
        group = bytes.fromhex(digits)
        if int(owner) == index and group[1] & 0xF > _INTERFACE_LOCAL_SCOPE:
            yield IPv6Address(group)
