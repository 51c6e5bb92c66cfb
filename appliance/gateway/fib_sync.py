"""Copies Linux's routes and neighbours to the dataplane, with the MTU and MSS that the policy gives each."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable

from appliance.config.values import default_route
from appliance.core.addresses import IPNetwork, Ranges
from appliance.core.limits import MAX_NEIGHBOURS
from appliance.core.quotas import table_has_room
from appliance.core.varlink import Json
from appliance.gateway.route_table import RouteTable
from appliance.linux.mirror import Mirror, NeighbourKey
from appliance.policy.decide import Decision
from appliance.policy.rules import Rules
from appliance.runtime.dataplane import Dataplane

_BATCH = 500


class FibSync:
    """Marks an entry as stale when it changes, and sends it later. So a slow dataplane causes no growing queue."""

    def __init__(
        self, dataplane: Dataplane, mirror: Mirror, decide: Callable[[NeighbourKey, str], Decision | None]
    ) -> None:
        self.vrfs: dict[str | None, RouteTable] = {None: RouteTable(dataplane, None)}
        self.neighbours: dict[NeighbourKey, Json] = {}
        self.progress = asyncio.Event()
        # This is called with a VRF in which a rule may now match other addresses, as when a neighbour has changed.
        self.on_hosts_changed: Callable[[str | None], None] = lambda _: None
        self._dataplane = dataplane
        self._mirror = mirror
        self._decide = decide
        self._rules = Rules(())
        self.links: dict[str, str | None] = {}
        self.links_in: dict[str | None, set[str]] = {}
        self._neighbours_in: Counter[str | None] = Counter()
        self._stale_neighbours: set[NeighbourKey] = set()
        self._work = asyncio.Event()

    @property
    def is_full(self) -> bool:
        return len(self.neighbours) >= MAX_NEIGHBOURS

    def has_room_in(self, vrf: str | None) -> bool:
        return table_has_room(MAX_NEIGHBOURS, len(self.neighbours), self._neighbours_in[vrf], len(self.links_in))

    def configure(self, rules: Rules, attached: dict[str, str | None], thorough: bool) -> None:
        """Takes new rules and links, and marks the entries that they may affect as stale.

        `attached` maps each link and bridge that the dataplane has to its VRF.
        """
        earlier, relinked = self._rules, {vrf for _, vrf in attached.items() ^ self.links.items()}
        self._rules, self.links, self.links_in = rules, attached, {}
        for name, vrf in attached.items():
            self.links_in.setdefault(vrf, set()).add(name)
        self._neighbours_in = Counter(attached[link] for link, _ in self.neighbours if link in attached)
        for vrf in {None, *attached.values()}:
            is_new = thorough or vrf in relinked or vrf not in self.vrfs
            table = self.vrfs.setdefault(vrf, RouteTable(self._dataplane, vrf))
            own, old = rules.within(vrf), earlier.within(vrf)
            changed = None if is_new else own.changed_since(old)
            if changed is None:
                table.stale.update(table.routes, self._mirror.routes[vrf], own.route_prefixes)
            elif any(prefix.prefixlen < prefix.max_prefixlen for prefix in changed):
                table.stale.update(changed, filter(Ranges(changed).covers, table.routes))
            else:
                table.stale.update(changed)
            # A rule's route may be a copy of a default route.
            if (own.for_default("mtu"), own.for_default("mss")) != (old.for_default("mtu"), old.for_default("mss")):
                table.stale.update(map(default_route, (4, 6)), own.route_prefixes)
        self.revise_neighbours(self.neighbours.keys() | self._mirror.neighbours.keys())

    def forget_link(self, link: str) -> None:
        """Forgets what the dataplane drops with a link: the link's entries, and its VRF if no other link is in it."""
        if link not in self.links:
            return
        vrf, count = self.links[link], len(self.neighbours)
        self.links = {name: own for name, own in self.links.items() if name != link}
        self.neighbours = {key: entry for key, entry in self.neighbours.items() if key[0] != link}
        self._neighbours_in[vrf] -= count - len(self.neighbours)
        self.vrfs[vrf].forget_link(link)
        self.links_in[vrf].remove(link)
        if not self.links_in[vrf]:
            del self.links_in[vrf]
            self.vrfs = {own: table for own, table in self.vrfs.items() if own is None or own != vrf}

    def revise_route(self, vrf: str | None, prefix: IPNetwork) -> None:
        if table := self.vrfs.get(vrf):
            table.stale.add(prefix)
            if ruled := self._rules.within(vrf).route_prefixes_within(prefix):
                table.stale.update(ruled)
                self.on_hosts_changed(vrf)
            self._work.set()

    def revise_neighbours(self, keys: Iterable[NeighbourKey]) -> None:
        self._stale_neighbours.update(keys)
        self._work.set()

    def resend_neighbour(self, key: NeighbourKey) -> None:
        if key in self.neighbours:
            self.neighbours[key] = {}
        self.revise_neighbours([key])

    async def serve(self) -> None:
        while True:
            await self._work.wait()
            self._work.clear()
            await self.settle()

    async def settle(self) -> None:
        """Sends all stale entries, and returns once the dataplane has them."""
        while True:
            self._send_neighbours()
            for vrf, table in self.vrfs.items():
                if table.stale:
                    rules, links = self._rules.within(vrf), self.links_in.get(vrf, ())
                    table.send(_take(table.stale), self._mirror.routes[vrf], rules, links)
            await self._dataplane.flush()
            self.progress.set()
            if not (self._stale_neighbours or any(table.stale for table in self.vrfs.values())):
                return
            await asyncio.sleep(0)

    def _send_neighbours(self) -> None:
        changed, removed = [], []
        for key in _take(self._stale_neighbours):
            link, address = key
            known = self._mirror.neighbours.get(key)
            if link in self.links:
                self.on_hosts_changed(self.links[link])
            mac = known.mac if known and link in self.links else None
            decision = self._decide(key, mac) if mac else None
            if decision and (key in self.neighbours or self.has_room_in(self.links[link])):
                entry = {"link": link, "address": address, "mac": mac, "mtu": decision.mtu, "mss": decision.mss}
                if entry != self.neighbours.get(key):
                    self._neighbours_in[self.links[link]] += key not in self.neighbours
                    self.neighbours[key] = entry
                    changed.append(entry)
            elif self.neighbours.pop(key, None) is not None:
                self._neighbours_in[self.links.get(link)] -= link in self.links
                removed.append({"link": link, "address": address})
        if changed or removed:
            self._dataplane.post("UpdateNeighbours", set=changed, remove=removed)


def _take[T](stale: set[T]) -> list[T]:
    return [stale.pop() for _ in range(min(len(stale), _BATCH))]
