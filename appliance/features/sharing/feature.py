"""Starts a limiter for each session with the dataplane, and reports what the rates have done."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_network

from appliance.config.model import DEFAULT_VRF, Config, InfinibandConfig
from appliance.config.rates import Rate
from appliance.config.scalars import format_match
from appliance.core.errors import counted
from appliance.core.findings import About, Finding
from appliance.core.varlink import Json
from appliance.features.sharing.changes import set_rate
from appliance.features.sharing.limiter import Limiter, rules_with_rates
from appliance.gateway.feature import Feature, Method, Question, Status
from appliance.gateway.gateway import Gateway
from appliance.gateway.hooks import SessionHooks
from appliance.policy.endpoints import Endpoint
from appliance.policy.routes import covering_route
from appliance.runtime.varlink import Disconnected


def _has_rates(config: Config) -> bool:
    return any(link.rate for link in config.links) or bool(rules_with_rates(config))


def _described(kind: str, rate: Json) -> Json:
    counts = {name: rate[name] for name in ("dropped_in", "dropped_out", "marked_in", "marked_out")}
    return {"kind": kind, "name": rate["name"], "vrf": rate["vrf"], "rate_bps": rate["rate"] or None, **counts}


def _about_connections(gateway: Gateway) -> Iterator[str]:
    links = {x.name for x in gateway.config.links if isinstance(x, InfinibandConfig) and x.service_levels}
    is_connected = gateway.connections.manager.outbound.is_connected
    peers = gateway.peers.by_mac.values() if links else ()
    for name in sorted({peer.link.name for peer in peers if peer.link.name in links and is_connected(peer.mac)}):
        yield (
            f"{name}: service_levels do not apply to the peers in connected mode; "
            f'run "applianctl set-mode {name} datagram" if they must'
        )


class Sharing(Feature):
    def join(self, gateway: Gateway, state: Json) -> SessionHooks:
        return Limiter(gateway)

    def methods(self) -> Iterable[Method]:
        return [Method("SetRate", set_rate, needs_admin=True), Method("ListRates", self._list_rates)]

    async def _read(self, with_rules: bool) -> list[Json]:
        found = await self.sessions.running()[0].dataplane.call("GetSharing", with_rules=with_rules)
        return [_described(kind, each) for kind in ("link", "rule") for each in found[f"{kind}s"]]

    async def _list_rates(self) -> list[Json]:
        return await self._read(with_rules=True)

    async def status(self) -> Status:
        rates, gateway = [], self.sessions.filled
        if gateway and _has_rates(self.running.config):
            with suppress(Disconnected):
                rates = await self._read(with_rules=False)
        fields = {"rates": {"links": rates, "rules": len(rules_with_rates(self.running.config))}}
        return Status(fields, warnings=[*_about_connections(gateway)] if gateway else [])

    async def diagnose(self, question: Question) -> Iterable[Finding]:
        """Names the rates on the flow's way. Dropping is their job, so none of them is a problem."""
        if not question.flow or not _has_rates(question.config):
            return ()
        rates = await self._read(with_rules=True)
        met = {each for end in question.flow for each in _rates_at(self.sessions.running()[0], end)}
        return [
            _finding(each) for each in rates if each["rate_bps"] and (each["vrf"], each["kind"], each["name"]) in met
        ]


def _rates_at(gateway: Gateway, end: Endpoint) -> Iterator[tuple[str, str, str]]:
    """Yields the VRF, the kind and the name of each rate that a host's packets may meet on its side."""
    config, vrf = gateway.config, gateway.config.vrf_of(end.link)
    yield from ((vrf or DEFAULT_VRF, "link", x.name) for x in config.links if end.link in {x.name, x.bridge})
    known = gateway.mirror.neighbours.get((end.link, end.address))
    peer = gateway.peers.by_mac.get(known.mac or "") if known else None
    rules, host = gateway.peers.rules.within(vrf), ip_network(end.address)
    route = covering_route(gateway.mirror.routes[vrf], host)
    by_guid = rules.for_host("rate", (), peer.address.guid) if peer else None
    if rule := by_guid or rules.for_prefix("rate", host, bool(route and route.is_default)):
        yield vrf or DEFAULT_VRF, "rule", format_match(rule.match)


def _finding(rate: Json) -> Finding:
    what = rate["name"] if rate["kind"] == "link" else f"the rule for {rate['name']}"
    dropped, marked = (rate[f"{name}_in"] + rate[f"{name}_out"] for name in ("dropped", "marked"))
    counts = f"so far {counted(dropped, 'packet')} dropped and {marked} marked"
    return About("Gateway").ok(
        "rate", f"{what} limits each direction to {Rate(rate['rate_bps'])} bits a second; {counts}"
    )


FEATURE = Sharing
