"""Gives the dataplane each VRF's rates and VLAN priorities. A VRF is sent again only if its own have changed."""

import asyncio
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from appliance.config.model import DEFAULT_VRF, Config, EthernetConfig, Rule
from appliance.config.rates import DscpMap, Rate
from appliance.config.scalars import DefaultRoutes, Guid, format_match
from appliance.config.values import default_route
from appliance.core.addresses import IPAddress, IPNetwork
from appliance.core.errors import Refused
from appliance.core.varlink import Json
from appliance.features.sharing.ranges import host_ranges, in_force
from appliance.gateway.gateway import Gateway
from appliance.gateway.hooks import SessionHooks
from appliance.policy.routes import covering_route
from appliance.runtime.varlink import Disconnected

# Hosts often come in crowds, so their VRF is sent at most once in this many seconds.
_PAUSE = 0.2


@dataclass(frozen=True, slots=True)
class _Table:
    links: tuple[tuple[str, Rate | None, DscpMap], ...] = ()
    rules: tuple[Rule, ...] = ()
    hosts: frozenset[tuple[IPAddress, Guid]] = frozenset()
    copies: frozenset[IPNetwork] = frozenset()

    def parameters(self) -> Json:
        named = sorted((format_match(rule.match), place) for place, rule in enumerate(self.rules))
        numbers = {self.rules[place].match: number for number, (_, place) in enumerate(named)}
        return {
            "links": [
                {"name": name, "rate": rate and rate.bits, "priorities": [{"dscp": a, "to": b} for a, b in priorities]}
                for name, rate, priorities in self.links
            ],
            "rules": [{"name": name, "rate": rate.bits} for name, at in named if (rate := self.rules[at].rate)],
            "default_rule": numbers.get(DefaultRoutes()),
            **{f"ipv{ip}_ranges": host_ranges(self.rules, numbers, self.hosts, self.copies, ip) for ip in (4, 6)},
        }


def rules_with_rates(config: Config) -> list[Rule]:
    return [*filter(attrgetter("rate"), config.rules)]


class Limiter(SessionHooks):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._rules: dict[str | None, list[Rule]] = {}  # by their `vrf`
        # None stands for a table that is not known, as one that the dataplane had before this session.
        self._sent: dict[str | None, _Table | None] = {}
        self._has_asked = False
        self._refusals: dict[str | None, str] = {}
        self._followed: set[str | None] = set()  # These have a rule whose addresses can change.
        self._stale: set[str | None] = set()
        self._work = asyncio.Event()
        gateway.fib.on_hosts_changed = self._on_hosts_changed

    @property
    def failure(self) -> str | None:
        return next((f"the rates of the VRF {vrf or DEFAULT_VRF}: {why}" for vrf, why in self._refusals.items()), None)

    async def prepare(self, config: Config, may_refuse: bool) -> None:
        if not self._has_asked:
            known = (await self._gateway.dataplane.call("GetSharing"))["vrfs"]
            self._sent, self._has_asked = {None if vrf == DEFAULT_VRF else vrf: None for vrf in known}, True

    def on_tables_configured(self) -> None:
        self._rules = {}
        for rule in rules_with_rates(self._gateway.config):
            self._rules.setdefault(rule.vrf, []).append(rule)
        present = self._gateway.fib.links_in
        self._sent = {vrf: table for vrf, table in self._sent.items() if vrf in present}
        self._refusals = {vrf: why for vrf, why in self._refusals.items() if vrf in present}
        self._followed = set()
        self._send(present)

    def on_link_removed(self, name: str) -> None:
        """A link that is added again has no rates, although its VRF's table is the same."""
        if (vrf := self._gateway.fib.links.get(name)) in self._sent:
            self._sent[vrf] = None

    def _on_hosts_changed(self, vrf: str | None) -> None:
        if vrf in self._followed:
            self._stale.add(vrf)
            self._work.set()

    async def run(self) -> None:
        while True:
            await self._work.wait()
            self._work.clear()
            stale, self._stale = self._stale, set()
            self._send(stale & self._gateway.fib.links_in.keys())
            await asyncio.sleep(_PAUSE)

    def _send(self, vrfs: Collection[str | None]) -> None:
        rules = {vrf: in_force(self._rules.get(None, ()), self._rules.get(vrf or DEFAULT_VRF, ())) for vrf in vrfs}
        hosts = self._hosts({(vrf, x.match) for vrf in vrfs for x in rules[vrf] if isinstance(x.match, Guid)})
        for vrf in vrfs:
            has_default = any(isinstance(rule.match, DefaultRoutes) for rule in rules[vrf])
            if has_default or any(isinstance(rule.match, Guid) for rule in rules[vrf]):
                self._followed.add(vrf)
            links = tuple(each for each in self._links_in(vrf) if rules[vrf] or any(each[1:]))
            copies = self._copies_of_defaults(vrf) if has_default else ()
            table = _Table(links, tuple(rules[vrf]), frozenset(hosts.get(vrf, ())), frozenset(copies))
            if table != self._sent.get(vrf, _Table()):
                self._sent[vrf] = table
                answer = self._gateway.dataplane.post("SetSharing", vrf=vrf, **table.parameters())
                answer.add_done_callback(partial(self._on_answer, vrf))

    def _on_answer(self, vrf: str | None, answer: asyncio.Future[Json]) -> None:
        error = None if answer.cancelled() else answer.exception()
        self._refusals.pop(vrf, None)
        if isinstance(error, Refused) and not isinstance(error, Disconnected):
            self._refusals[vrf], self._sent[vrf] = error.message, None

    def _links_in(self, vrf: str | None) -> Iterable[tuple[str, Rate | None, DscpMap]]:
        for name in sorted(self._gateway.fib.links_in[vrf]):
            if link := self._gateway.config.link(name):
                yield link.name, link.rate, link.vlan_priorities if isinstance(link, EthernetConfig) else ()

    def _hosts(self, wanted: Collection[tuple[str | None, Guid]]) -> dict[str | None, list[tuple[IPAddress, Guid]]]:
        found: dict[str | None, list[tuple[IPAddress, Guid]]] = {}
        peers = self._gateway.peers
        for peer in peers.by_mac.values() if wanted else ():
            if (vrf := peer.link.config.vrf, guid := Guid(peer.address.guid)) in wanted:
                found.setdefault(vrf, []).extend((address, guid) for address in peers.addresses_of(peer))
        return found

    def _copies_of_defaults(self, vrf: str | None) -> Iterable[IPNetwork]:
        """Yields the prefixes to which a rule's MTU or MSS has given a copy of a default route."""
        routes, rules = self._gateway.mirror.routes[vrf], self._gateway.peers.rules.within(vrf)
        for default in map(default_route, (4, 6)):
            for prefix in rules.route_prefixes_within(default):
                if (route := covering_route(routes, prefix)) and route.is_default and route.via:
                    yield prefix
