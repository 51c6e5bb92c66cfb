"""Watches the routers of multipath routes. The dataplane avoids one that is no neighbour, so never asks for it."""

import asyncio
from itertools import batched

from appliance.daemon.host import Host
from appliance.daemon.resolver import Resolver
from appliance.daemon.tables import Tables
from appliance.linux.mirror import Mirror, NeighbourKey
from appliance.linux.neighbours import probe_neighbours

_INTERVAL = 1.0
_PER_INTERVAL = 64


class Routers:
    def __init__(self, host: Host, mirror: Mirror, resolver: Resolver, tables: Tables) -> None:
        self._host = host
        self._mirror = mirror
        self._resolver = resolver
        self._tables = tables
        self._asked: set[NeighbourKey] = set()  # those that have had the time to answer

    def silent(self) -> list[NeighbourKey]:
        return [key for key in self._watched() if key in self._asked and key not in self._mirror.neighbours]

    async def watch(self) -> None:
        while True:
            watched = self._watched()
            self._asked.intersection_update(watched)
            for batch in list(batched(watched, _PER_INTERVAL, strict=False)) or [()]:
                await self._ask(batch)
                await asyncio.sleep(_INTERVAL)
                self._asked.update(batch)

    def _watched(self) -> list[NeighbourKey]:
        return [(hop.link, hop.via) for table in self._tables.vrfs.values() for hop in table.sharing if hop.via]

    async def _ask(self, routers: tuple[NeighbourKey, ...]) -> None:
        doubted = []
        for key in routers:
            if (known := self._mirror.neighbours.get(key)) is None:
                self._resolver.resolve(key)
            elif not (known.is_static or known.is_being_probed):
                doubted.append((known.index, known.address))
        if doubted:
            await self._host.kernel.run(probe_neighbours, doubted)
