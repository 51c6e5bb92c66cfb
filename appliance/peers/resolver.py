"""Makes Linux resolve the neighbours that forwarded traffic needs, and keep checking those that are in use."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from ipaddress import ip_address

from appliance.core.addresses import IPAddress
from appliance.core.quotas import queue_has_room
from appliance.linux import solicit
from appliance.linux.mirror import Mirror, NeighbourKey
from appliance.linux.neighbours import forget_neighbours, use_neighbours
from appliance.runtime.dataplane import Dataplane
from appliance.runtime.runtime import Runtime

MAX_QUEUED = 4096
_BATCH = 64
_FRESHNESS_INTERVAL = 5.0


class Resolver:
    def __init__(
        self, runtime: Runtime, dataplane: Dataplane, mirror: Mirror, vrf_of: Callable[[str], str | None]
    ) -> None:
        # These neighbours must not be probed. Their packets are arriving, and a probe could make them close their
        # connection (see gateway/vouching.py).
        self.spared: set[NeighbourKey] = set()
        self.spared_are_known = asyncio.Event()
        self._runtime = runtime
        self._dataplane = dataplane
        self._mirror = mirror
        self._vrf_of = vrf_of
        self.vrf_count = 1
        # The VRFs take turns. A neighbour's value is true if Linux's present entry must be deleted first.
        self._queues: dict[str | None, dict[NeighbourKey, bool]] = {}
        self._queued = 0
        self._work = asyncio.Event()

    def resolve(self, key: NeighbourKey) -> None:
        self._enqueue(key, False)

    def resolve_anew(self, key: NeighbourKey) -> None:
        self._enqueue(key, True)

    def ask_again(self, keys: Iterable[NeighbourKey]) -> None:
        """Asks the whole link who has these addresses. Unlike `resolve_anew`, it leaves Linux's entries in use."""
        self.send((key for key in keys if key not in self.spared), solicit.solicitations)

    def send(self, keys: Iterable[NeighbourKey], message: solicit.Message) -> None:
        """Sends the ARP or ND message to each of these neighbours that is already resolved."""
        by_link: dict[str, dict[IPAddress, str]] = {}
        for link, address in keys:
            if (known := self._mirror.neighbours.get((link, address))) and known.mac:
                by_link.setdefault(link, {})[address] = known.mac
        for link, macs in by_link.items():
            with suppress(OSError):  # The twin is down.
                solicit.send(link, self._mirror.usable_addresses(link), macs, message)

    def _enqueue(self, key: NeighbourKey, anew: bool) -> None:
        known = self._mirror.neighbours.get(key)
        if known and known.is_static:
            return
        vrf = self._vrf_of(key[0])
        queue = self._queues.get(vrf, {})
        if key not in queue and not queue_has_room(MAX_QUEUED, self._queued, len(queue), self.vrf_count):
            self._runtime.counters["neighbour_overflows"] += 1
            return
        self._queued += key not in queue
        queue[key] = anew or queue.get(key, False)
        self._queues[vrf] = queue
        self._work.set()

    async def serve(self) -> None:
        while True:
            await self._work.wait()
            self._work.clear()
            while self._queued:
                await self._use(dict(self._take() for _ in range(min(self._queued, _BATCH))))

    def _take(self) -> tuple[NeighbourKey, bool]:
        vrf = next(iter(self._queues))
        queue = self._queues.pop(vrf)
        key = next(iter(queue))
        anew = queue.pop(key)
        if queue:
            self._queues[vrf] = queue
        self._queued -= 1
        return key, anew

    async def keep_fresh(self) -> None:
        """Tells Linux which of its stale neighbours the dataplane is using.

        Forwarded packets bypass Linux, so it would otherwise neither check on a busy neighbour nor keep its entry.
        """
        while True:
            await asyncio.sleep(_FRESHNESS_INTERVAL)
            if not any(each.is_stale for each in self._mirror.neighbours.values()):
                continue
            used = (await self._dataplane.call("TakeUsedNeighbours"))["neighbours"]
            keys = ((each["link"], ip_address(each["address"])) for each in used)
            stale = [key for key in keys if (known := self._mirror.neighbours.get(key)) and known.is_stale]
            for start in range(0, len(stale), _BATCH):
                await self._use(dict.fromkeys(stale[start : start + _BATCH], False))

    async def _use(self, batch: dict[NeighbourKey, bool]) -> None:
        names = dict(self._mirror.twins)
        indexes = {name: index for index, name in names.items()}
        wanted = {(indexes[link], address): anew for (link, address), anew in batch.items() if link in indexes}
        if doubted := [neighbour for neighbour, anew in wanted.items() if anew]:
            await self._runtime.kernel.run(forget_neighbours, doubted)
        for index, address in await self._runtime.kernel.run(use_neighbours, wanted):
            self._runtime.counters["neighbour_overflows"] += 1
            self._dataplane.post("FailNeighbour", link=names[index], address=address)
