"""Keeps the mirror, a copy of the kernel's routes and of the twins' neighbours and addresses, up to date."""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Protocol

from pyroute2.netlink import rtnl
from pyroute2.netlink.rtnl.ifaddrmsg import IFA_F_DADFAILED, IFA_F_TENTATIVE
from pyroute2.netlink.rtnl.marshal import MarshalRtnl

from appliance.core.addresses import IPAddress, IPInterface, IPNetwork
from appliance.linux.follower import Follower
from appliance.linux.kernel import Kernel, Netlink
from appliance.linux.neighbours import KernelNeighbour, list_neighbours, parse_neighbour
from appliance.linux.route_mirror import RouteMirror
from appliance.linux.twins import address_of

type NeighbourKey = tuple[str, IPAddress]  # the link's name and the neighbour's address

_MOVES_KEPT = 1024
_LOOPBACK = 1  # Linux always gives `lo` this index.
_GROUPS = rtnl.RTMGRP_NEIGH | rtnl.RTMGRP_IPV4_IFADDR | rtnl.RTMGRP_IPV6_IFADDR


class AddressState(StrEnum):
    USABLE = "usable"
    TENTATIVE = "tentative"
    DUPLICATE = "duplicate"


class Listener(Protocol):
    def route_changed(self, vrf: str | None, prefix: IPNetwork) -> None: ...
    def neighbour_changed(self, key: NeighbourKey, old_mac: str | None, new_mac: str | None) -> None: ...
    def on_mac_stale(self, mac: str) -> None: ...
    def neighbour_is_silent(self, key: NeighbourKey) -> None: ...
    def addresses_changed(self, link: str) -> None: ...
    def loopback_changed(self) -> None: ...


def read_tables(netlink: Netlink) -> tuple[list[KernelNeighbour], list[Any]]:
    return list_neighbours(netlink), list(netlink.get_addr())


class Mirror(Follower):
    def __init__(self, kernel: Kernel, counters: Counter[str]) -> None:
        super().__init__(_GROUPS, counters)
        self.route_mirror = RouteMirror(kernel, counters, self._on_route_change)
        self.routes = self.route_mirror.routes
        self.neighbours: dict[NeighbourKey, KernelNeighbour] = {}  # resolved ones only
        self.unanswered: set[NeighbourKey] = set()  # those that were unresolved at the last full read
        self.addresses: dict[str, dict[IPInterface, AddressState]] = {}
        self.loopback: set[IPAddress] = set()  # the addresses of `lo`
        # This records when a neighbour moved from one MAC to another.
        self.moves: deque[tuple[float, NeighbourKey]] = deque(maxlen=_MOVES_KEPT)
        self._kernel = kernel
        self._listener: Listener | None = None
        self._marshal = MarshalRtnl()

    async def follow(self, listener: Listener) -> None:
        """Reports changes to the listener until cancelled. Events are followed from the first `catch_up` on."""
        self._listener = listener
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.route_mirror.run())
                tasks.create_task(self.route_mirror.avoid_dead_hops())
                await self.run()
        finally:
            self.route_mirror.close()
            self.close()

    async def catch_up_on_links(self, twins: Mapping[int, str]) -> None:
        """Works like `catch_up`, but only for addresses and neighbours, so that it does not wait for the routes."""
        await super().catch_up(twins)

    async def catch_up(self, twins: Mapping[int, str]) -> None:
        await super().catch_up(twins)
        await self.route_mirror.catch_up(twins)
        await self.route_mirror.steer()

    async def _read_tables(self) -> None:
        neighbours, addresses = await self._kernel.run(read_tables)
        self._replace_neighbours(neighbours)
        self._replace_addresses(addresses)

    def _on_events(self, data: bytes) -> None:
        for message in self._marshal.parse(data):
            kind = message["header"]["type"]
            if kind in {rtnl.RTM_NEWNEIGH, rtnl.RTM_DELNEIGH}:
                if message["ifindex"] in self.twins and (neighbour := parse_neighbour(message)):
                    self._on_neighbour(
                        neighbour, kind == rtnl.RTM_NEWNEIGH, was_requested=bool(message["header"]["pid"])
                    )
            elif kind in {rtnl.RTM_NEWADDR, rtnl.RTM_DELADDR}:
                self._on_address(message, exists=kind == rtnl.RTM_NEWADDR)

    def _on_route_change(self, vrf: str | None, prefix: IPNetwork) -> None:
        if self._listener:
            self._listener.route_changed(vrf, prefix)

    # Neighbours

    def _on_neighbour(self, neighbour: KernelNeighbour, exists: bool, was_requested: bool) -> None:
        key = self.twins[neighbour.index], neighbour.address
        old_mac = self._set_neighbour(key, neighbour if exists and neighbour.mac else None)
        if exists and neighbour.has_failed and self._listener:
            if old_mac:
                self._listener.on_mac_stale(old_mac)
            # An entry that a process deletes also shows as failed, though its host was never probed.
            if not was_requested:
                self._listener.neighbour_is_silent(key)

    def _replace_neighbours(self, neighbours: list[KernelNeighbour]) -> None:
        found = {(self.twins[each.index], each.address): each for each in neighbours if each.index in self.twins}
        for key in found.keys() | self.neighbours.keys():
            neighbour = found.get(key)
            self._set_neighbour(key, neighbour if neighbour and neighbour.mac else None)
        self.unanswered = {key for key, neighbour in found.items() if not neighbour.mac}

    def _set_neighbour(self, key: NeighbourKey, neighbour: KernelNeighbour | None) -> str | None:
        old = self.neighbours.pop(key, None)
        if neighbour:
            self.neighbours[key] = neighbour
        old_mac, new_mac = old.mac if old else None, neighbour.mac if neighbour else None
        if old_mac and new_mac and old_mac != new_mac:
            self.moves.append((time.monotonic(), key))
        if old_mac != new_mac and self._listener:
            self._listener.neighbour_changed(key, old_mac, new_mac)
        return old_mac

    # Addresses

    def usable_addresses(self, twin: str) -> list[IPInterface]:
        return [each for each, state in self.addresses.get(twin, {}).items() if state is AddressState.USABLE]

    def _on_address(self, message: Any, exists: bool) -> None:
        if link := self.twins.get(message["index"]):
            addresses = dict(self.addresses.get(link, {}))
            addresses.pop(address_of(message), None)
            self._set_addresses(link, addresses | {address_of(message): _state(message)} if exists else addresses)
        elif message["index"] == _LOOPBACK:
            changed = {address_of(message).ip}
            self._set_loopback(self.loopback | changed if exists else self.loopback - changed)

    def _set_loopback(self, addresses: set[IPAddress]) -> None:
        self.loopback = addresses
        if self._listener:
            self._listener.loopback_changed()

    def _replace_addresses(self, messages: list[Any]) -> None:
        self.addresses = {link: self.addresses.get(link, {}) for link in self.twins.values()}
        found: defaultdict[int, dict[IPInterface, AddressState]] = defaultdict(dict)
        for each in messages:
            found[each["index"]][address_of(each)] = _state(each)
        self._set_loopback({each.ip for each in found[_LOOPBACK]})
        for index, link in self.twins.items():
            self._set_addresses(link, found[index])

    def _set_addresses(self, link: str, addresses: dict[IPInterface, AddressState]) -> None:
        old, self.addresses[link] = self.addresses.get(link), addresses
        if addresses != old and self._listener:
            self._listener.addresses_changed(link)


def _state(message: Any) -> AddressState:
    if message["flags"] & IFA_F_DADFAILED:
        return AddressState.DUPLICATE
    return AddressState.TENTATIVE if message["flags"] & IFA_F_TENTATIVE else AddressState.USABLE
