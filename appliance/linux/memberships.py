"""Finds the multicast groups that a twin must receive."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

from appliance.core.addresses import IPAddress
from appliance.core.timers import Alarm, now

_PROC = Path("/proc/thread-self/net")
_ROUTER_GROUPS = (IPv4Address("224.0.0.1"), IPv4Address("224.0.0.2"), IPv6Address("ff02::1"), IPv6Address("ff02::2"))
_SOLICITED_NODE = int(IPv6Address("ff02::1:ff00:0"))
_INTERFACE_LOCAL_SCOPE = 1
# The pause after a reading is this many times its cost, so readings take the same small part of our time at any size.
_PAUSE_PER_COST = 30


def solicited_node(address: IPAddress) -> IPv6Address:
    return IPv6Address(_SOLICITED_NODE | int(address) & 0xFF_FFFF)


class Memberships:
    """Linux lists the groups of all interfaces at once. So one reading serves every link for a moment."""

    def __init__(self) -> None:
        self._groups: dict[int, list[bytes]] = {}
        self._read_again_at = -math.inf
        self._doubting: dict[Callable[[], None], None] = {}
        self._is_fresh = False
        self._alarm = Alarm(lambda _: self._settle_doubts())

    def of(self, index: int, own_addresses: Iterable[IPAddress], ask_again: Callable[[], None]) -> set[IPAddress]:
        """Returns the groups that Linux has joined on the twin, and those that every router needs.

        It also includes the solicited-node groups that Linux has yet to join. Otherwise duplicate address detection
        would run before we had joined them on the fabric. If the answer comes from an earlier reading, `ask_again` is
        called after the next.
        """
        if self._is_fresh:
            pass
        elif now() >= self._read_again_at and not self._doubting:
            self._read()
        else:
            self._doubting[ask_again] = None
            self._alarm.set(self._read_again_at)
        solicited = (solicited_node(each) for each in own_addresses if each.version == 6)
        return {*_ROUTER_GROUPS, *solicited, *map(ip_address, self._groups.get(index, ()))}

    def _read(self) -> None:
        self._groups, started = {}, time.thread_time()
        for index, group in (*_ipv4_groups(), *_ipv6_groups()):
            self._groups.setdefault(index, []).append(group)
        self._read_again_at = now() + _PAUSE_PER_COST * (time.thread_time() - started)

    def _settle_doubts(self) -> None:
        doubting, self._doubting = self._doubting, {}
        self._read()
        self._is_fresh = True
        try:
            for ask_again in doubting:
                ask_again()
        finally:
            self._is_fresh = False


def _lines(name: str) -> list[str]:
    try:
        return (_PROC / name).read_text().splitlines()
    except FileNotFoundError:
        return []


def _ipv4_groups() -> Iterator[tuple[int, bytes]]:
    """Parses /proc/net/igmp, where an interface's line is followed by an indented line for each of its groups."""
    index = 0
    for line in _lines("igmp")[1:]:
        first = line.split()[0]
        if line.startswith("\t"):
            yield index, int(first, 16).to_bytes(4, sys.byteorder)
        else:
            index = int(first)


def _ipv6_groups() -> Iterator[tuple[int, bytes]]:
    for line in _lines("igmp6"):
        index, _, digits, *_ = line.split()
        group = bytes.fromhex(digits)
        if group[1] & 0xF > _INTERFACE_LOCAL_SCOPE:
            yield int(index), group
