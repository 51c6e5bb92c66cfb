"""A copy of the kernel's routes, and of the twins' neighbours and addresses, kept current by netlink events."""

import asyncio
import errno
import socket
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from enum import StrEnum
from typing import Any, Protocol

from pyroute2.netlink import NLM_F_REPLACE, rtnl
from pyroute2.netlink.rtnl.ifaddrmsg import IFA_F_DADFAILED, IFA_F_TENTATIVE
from pyroute2.netlink.rtnl.marshal import MarshalRtnl

from appliance.addresses import IPAddress, IPInterface, IPNetwork
from appliance.linux.kernel import Kernel, Netlink
from appliance.linux.neighbours import KernelNeighbour, list_neighbours, parse_neighbour
from appliance.linux.routes import KernelRoute, list_routes, parse_route
from appliance.linux.twins import address_of
from appliance.policy.routes import Route

type NeighbourKey = tuple[str, IPAddress]  # with the link's name

_RTNLGRP_NEXTHOP = 1 << 31
_RTM_DELNEXTHOP = 105
_GROUPS = (
    rtnl.RTMGRP_LINK
    | rtnl.RTMGRP_NEIGH
    | rtnl.RTMGRP_IPV4_IFADDR
    | rtnl.RTMGRP_IPV6_IFADDR
    | rtnl.RTMGRP_IPV4_ROUTE
    | rtnl.RTMGRP_IPV6_ROUTE
    | _RTNLGRP_NEXTHOP
)
_SO_RCVBUFFORCE = 33
_BUFFER_SIZE = 16 * 2**20
_EVENTS_PER_TURN = 64
_IFF_UP = 1


class AddressState(StrEnum):
    USABLE = "usable"
    TENTATIVE = "tentative"
    DUPLICATE = "duplicate"


class Listener(Protocol):
    def route_changed(self, prefix: IPNetwork) -> None: ...
    def neighbour_changed(self, key: NeighbourKey, old_mac: str | None, new_mac: str | None) -> None: ...
    def neighbour_failed(self, key: NeighbourKey, old_mac: str | None) -> None: ...
    def addresses_changed(self, link: str) -> None: ...


def read_tables(netlink: Netlink) -> tuple[list[KernelRoute], list[KernelNeighbour], list[Any]]:
    return list_routes(), list_neighbours(netlink), list(netlink.get_addr())


class Mirror:
    def __init__(self, kernel: Kernel, counters: Counter[str]) -> None:
        self.routes: dict[IPNetwork, Route] = {}
        self.neighbours: dict[NeighbourKey, KernelNeighbour] = {}  # resolved ones only
        self.addresses: dict[str, dict[IPInterface, AddressState]] = {}
        self.twins: dict[int, str] = {}
        self._kernel = kernel
        self._counters = counters
        self._candidates: dict[IPNetwork, list[KernelRoute]] = {}
        self._listener: Listener | None = None
        self._doubtful = asyncio.Event()
        self._has_read = False
        self._reading = asyncio.Lock()
        self._marshal = MarshalRtnl()
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.NETLINK_ROUTE)
        with suppress(PermissionError):
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_SIZE)
        self._socket.bind((0, _GROUPS))

    async def follow(self, listener: Listener) -> None:
        """Runs until cancelled. Events are followed from the first `catch_up` on."""
        self._listener = listener
        try:
            while True:
                await self._doubtful.wait()
                await self.resync()
        finally:
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()

    async def catch_up(self, twins: Mapping[int, str]) -> None:
        """Returns once the copy shows all that has happened so far."""
        async with self._reading:
            while self._read_events():  # noqa: ASYNC110 - it yields between batches, and waits for nothing
                await asyncio.sleep(0)
        if twins != self.twins or self._doubtful.is_set() or not self._has_read:
            self.twins = dict(twins)
            await self.resync()

    async def resync(self) -> None:
        """Reads everything anew and reports the differences. Events wait meanwhile, and are replayed on top."""
        async with self._reading:
            loop = asyncio.get_running_loop()
            loop.remove_reader(self._socket)
            self._counters["netlink_resyncs"] += 1
            while self._receive() is not None:
                pass
            self._doubtful.clear()
            try:
                routes, neighbours, addresses = await self._kernel.run(read_tables)
            finally:
                if self._socket.fileno() >= 0:
                    loop.add_reader(self._socket, self._read_events)
            self._has_read = True
            self._replace_routes(routes)
            self._replace_neighbours(neighbours)
            self._replace_addresses(addresses)

    def _receive(self) -> bytes | None:
        try:
            return self._socket.recv(65536) if self._socket.fileno() >= 0 else None
        except BlockingIOError:
            return None
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
        self._counters["netlink_overruns"] += 1
        self._doubtful.set()
        return b""

    def _read_events(self) -> bool:
        """Whether there may be more."""
        for _ in range(_EVENTS_PER_TURN):
            data = self._receive()
            if data is None:
                return False
            for message in self._marshal.parse(data):
                self._on_event(message)
        return True

    def _on_event(self, message: Any) -> None:
        kind = message["header"]["type"]
        if kind in {rtnl.RTM_NEWROUTE, rtnl.RTM_DELROUTE}:
            if route := parse_route(message):
                self._on_route(route, kind == rtnl.RTM_NEWROUTE, bool(message["header"]["flags"] & NLM_F_REPLACE))
        elif kind in {rtnl.RTM_NEWNEIGH, rtnl.RTM_DELNEIGH}:
            if message["ifindex"] in self.twins and (neighbour := parse_neighbour(message)):
                self._on_neighbour(neighbour, exists=kind == rtnl.RTM_NEWNEIGH)
        elif kind in {rtnl.RTM_NEWADDR, rtnl.RTM_DELADDR}:
            self._on_address(message, exists=kind == rtnl.RTM_NEWADDR)
        # IPv4 routes vanish without an event when their address, interface or next hop goes.
        if (
            kind in {rtnl.RTM_DELLINK, _RTM_DELNEXTHOP}
            or (kind == rtnl.RTM_DELADDR and message["family"] == socket.AF_INET)
            or (kind == rtnl.RTM_NEWLINK and message["change"] & _IFF_UP)
        ):
            self._doubtful.set()

    # Routes

    def _on_route(self, route: KernelRoute, exists: bool, replaces: bool) -> None:
        candidates = self._candidates.setdefault(route.to, [])
        equals = [each for each in candidates if each.rank == route.rank]
        if not exists and route in equals:
            candidates.remove(route)
        elif exists and (not equals or (replaces and len(equals) == 1)):
            candidates[:] = [*(each for each in candidates if each.rank != route.rank), route]
        elif exists and route.to.version == 6 and route.to.is_link_local:
            candidates.append(route)  # Links may share a link-local address.
        elif equals and route not in equals:
            self._doubtful.set()  # One of several with the same metric: only the kernel knows their order.
        self._choose_route(route.to)

    def _replace_routes(self, routes: list[KernelRoute]) -> None:
        self._candidates = {}
        for route in routes:
            self._candidates.setdefault(route.to, []).append(route)
        for prefix in self._candidates.keys() | self.routes.keys():
            self._choose_route(prefix)

    def _choose_route(self, prefix: IPNetwork) -> None:
        old, new = self.routes.get(prefix), None
        if candidates := self._candidates.get(prefix):
            new = self.routes[prefix] = min(candidates, key=lambda each: each.rank).as_route(self.twins)
        else:
            self._candidates.pop(prefix, None)
            self.routes.pop(prefix, None)
        if new != old and self._listener:
            self._listener.route_changed(prefix)

    # Neighbours

    def _on_neighbour(self, neighbour: KernelNeighbour, exists: bool) -> None:
        key = self.twins[neighbour.index], neighbour.address
        old_mac = self._set_neighbour(key, neighbour if exists and neighbour.mac else None)
        if exists and neighbour.has_failed and self._listener:
            self._listener.neighbour_failed(key, old_mac)

    def _replace_neighbours(self, neighbours: list[KernelNeighbour]) -> None:
        found = {(self.twins[each.index], each.address): each for each in neighbours if each.index in self.twins}
        for key in found.keys() | self.neighbours.keys():
            neighbour = found.get(key)
            self._set_neighbour(key, neighbour if neighbour and neighbour.mac else None)

    def _set_neighbour(self, key: NeighbourKey, neighbour: KernelNeighbour | None) -> str | None:
        old = self.neighbours.pop(key, None)
        if neighbour:
            self.neighbours[key] = neighbour
        old_mac, new_mac = old.mac if old else None, neighbour.mac if neighbour else None
        if old_mac != new_mac and self._listener:
            self._listener.neighbour_changed(key, old_mac, new_mac)
        return old_mac

    # Addresses

    def _on_address(self, message: Any, exists: bool) -> None:
        if link := self.twins.get(message["index"]):
            addresses = dict(self.addresses.get(link, {}))
            addresses.pop(address_of(message), None)
            self._set_addresses(link, addresses | {address_of(message): _state(message)} if exists else addresses)

    def _replace_addresses(self, messages: list[Any]) -> None:
        self.addresses = {link: self.addresses.get(link, {}) for link in self.twins.values()}
        for index, link in self.twins.items():
            self._set_addresses(link, {address_of(each): _state(each) for each in messages if each["index"] == index})

    def _set_addresses(self, link: str, addresses: dict[IPInterface, AddressState]) -> None:
        old, self.addresses[link] = self.addresses.get(link), addresses
        if addresses != old and self._listener:
            self._listener.addresses_changed(link)


def _state(message: Any) -> AddressState:
    if message["flags"] & IFA_F_DADFAILED:
        return AddressState.DUPLICATE
    return AddressState.TENTATIVE if message["flags"] & IFA_F_TENTATIVE else AddressState.USABLE
