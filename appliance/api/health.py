"""Builds the reply to `applianctl status`. The gateway's health is decided here, and nowhere else."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from appliance import VERSION
from appliance.api import reports, shares
from appliance.api.reports import refused_routes
from appliance.core.addresses import IPNetwork
from appliance.core.errors import counted, listed
from appliance.core.limits import MAX_CONNECTIONS, MAX_NEIGHBOURS, MAX_PEERS
from appliance.core.quotas import table_has_room
from appliance.core.varlink import Json
from appliance.fabric.cm.connection import Phase
from appliance.gateway.feature import Status
from appliance.gateway.feature_set import FeatureSet
from appliance.gateway.gateway import Gateway
from appliance.gateway.sessions import Sessions
from appliance.gateway.sizer import Sizer
from appliance.runtime.running import RunningConfig
from appliance.runtime.varlink import Disconnected
from appliance.system import slots

_MOST_ROUTES = 100


@dataclass(frozen=True)
class Health:
    running: RunningConfig
    sessions: Sessions
    features: FeatureSet
    sizer: Sizer

    async def status(self) -> Json:
        links = reports.links(self.running.config, self.sessions.gateway)
        parts = [self._of_gateway(links), *[await feature.status() for feature in self.features], await self._of_disk()]
        problems = [each for part in parts for each in part.problems]
        if all(link["state"] == "down" for link in links):
            health = "down"
        elif problems:
            health = "degraded"
        else:
            health = "standby" if any(part.is_standby for part in parts) else "ok"
        return {
            "health": health,
            "version": VERSION,
            "problems": problems,
            "warnings": [each for part in parts for each in part.warnings],
            "links": links,
            **{name: value for part in parts for name, value in part.fields.items()},
        }

    def _of_gateway(self, links: list[Json]) -> Status:
        gateway, reconciler, running = self.sessions.gateway, self.sessions.reconciler, self.running
        problems, warnings = [running.problem] if running.problem else [], []
        if not running.config.links and not problems:
            problems.append('the config has no links; add some, and run "applianctl config apply FILE"')
        stranded = gateway.next_hops.stranded() if gateway else []
        if gateway and reconciler:
            problems += reconciler.problems + reconciler.plan.conflicts + self.sizer.problems()
            problems += [f"{link['name']}: {problem}" for link in links for problem in link["problems"]]
            problems += _route_complaints(gateway, are_problems=True) + _full_tables(gateway)
            problems += _stranded_routes(gateway, stranded)
            problems += [f"overload: {each}" for each in gateway.overload.steady.values()]
            if gateway.unrestored:
                problems.append(
                    f'cannot put back {gateway.unrestored}; look for a program that changes it, in "applianctl events"'
                )
            warnings += [f"{link.name}: {warning}" for link in gateway.links.values() for warning in link.warnings()]
            warnings += _peer_warnings(gateway) + _router_warnings(gateway, stranded) + self.sizer.warnings()
            warnings += _route_complaints(gateway, are_problems=False) + reconciler.plan.warnings
        else:
            problems.append(str(Disconnected()))
        is_filling = self.sessions.is_filling or bool(gateway and gateway.is_refilling)
        if is_filling and not problems:
            problems.append("filling the dataplane's tables")
        fields = {
            "peers": _count_peers(gateway),
            "mss": running.config.mss,
            "dataplane": self.sizer.describe(),
            "workers": shares.of_workers(gateway, self.sizer.running.workers if self.sizer.running else 0),
            "routes_without_router": len(stranded),
            "config_problem": running.problem,
            "ready": self.sessions.filled is not None and not is_filling,
        }
        return Status(fields, problems, warnings)

    async def _of_disk(self) -> Status:
        """Reports an upgrade or a change that is not final yet."""
        described = await asyncio.to_thread(slots.describe)
        warnings = await asyncio.to_thread(slots.warnings, described)
        if waiting := self.running.unconfirmed():
            left = counted(waiting["seconds_left"], "second")
            warnings.append(f'"{waiting["change"]}" is undone in {left}, unless "applianctl confirm" is run')
        return Status({"unconfirmed": waiting, "slots": described}, warnings=warnings)


def _count_peers(gateway: Gateway | None) -> Json:
    if gateway is None:
        return {"known": 0, "connected": 0, "inbound": 0}
    established = [each for each in gateway.connections.manager.connections if each.phase is Phase.ESTABLISHED]
    outbound = sum(each.peer is not None for each in established)
    return {"known": len(gateway.peers.by_mac), "connected": outbound, "inbound": len(established) - outbound}


def _route_to(to: IPNetwork, vrf: str | None) -> str:
    return f"the route to {to}" + (f" in the VRF {vrf}" if vrf else "")


def _stranded_routes(gateway: Gateway, stranded: list[tuple[str | None, IPNetwork]]) -> list[str]:
    if not stranded:
        return [f"checking that router {router} on {link} answers" for link, router in gateway.next_hops.awaited()[:1]]
    vrf, to = min(stranded, key=lambda each: (each[1].prefixlen, each[1].version, each[1].network_address))
    routers = listed(f"{hop.via} on {hop.link}" for hop in gateway.mirror.routes[vrf][to].hops)
    others = f', and "applianctl routes" marks {counted(len(stranded) - 1, "more route")}' if stranded[1:] else ""
    return [f"{_route_to(to, vrf)} has no live router{others}; check {routers}, from which no answer comes"]


def _router_warnings(gateway: Gateway, stranded: list[tuple[str | None, IPNetwork]]) -> list[str]:
    """Names the silent routers whose routes have another. A route without one is a problem."""
    routes = (gateway.mirror.routes[vrf][to] for vrf, to in stranded[:_MOST_ROUTES])
    named = {(hop.link, hop.via) for route in routes for hop in route.hops}
    if not (silent := [each for each in gateway.next_hops.silent() if each not in named]):
        return []
    (link, address), others = silent[0], f" and {len(silent) - 1} more" if len(silent) > 1 else ""
    return [f'no answer from router {address} on {link}{others}; "applianctl routes" shows what is left']


def _route_complaints(gateway: Gateway, are_problems: bool) -> list[str]:
    refused = [(key, why) for key, why in refused_routes(gateway).items() if why.is_problem == are_problems]
    found = []
    if refused:
        others = f' and {len(refused) - 1} more, which "applianctl routes" marks' if len(refused) > 1 else ""
        (vrf, to), why = refused[0]
        found.append(f"the dataplane refused {_route_to(to, vrf)}{others}: {why.reason}")
    if are_problems and (reason := gateway.mirror.route_mirror.steering_problem):
        found.append(f"Linux refused a route around a dead next hop: {reason}")
    return found


def _peer_warnings(gateway: Gateway) -> list[str]:
    counts: Counter[str] = Counter()
    for peer in gateway.peers.by_mac.values():
        if gateway.connections.manager.outbound.fallback(peer.mac):
            counts["fallen back to datagrams"] += 1
        elif (decision := gateway.peers.decide(peer)) and decision.fell_back:
            counts["set to connected, but unable"] += 1
    return [f'peers {what}: {count}; "applianctl peers" says why' for what, count in counts.items()]


def _used_quotas(gateway: Gateway) -> Iterator[str]:
    vrfs, peers = sorted(set(gateway.fib.links.values()), key=str), gateway.peers.by_mac
    peers_in = Counter(peer.link.config.vrf for peer in peers.values())
    for vrf in vrfs:
        name = f"the VRF {vrf}" if vrf else "the default VRF"
        if not gateway.fib.has_room_in(vrf):
            yield f'{name} has its quota of neighbours, so new ones are unreachable; look for a flood in "ip neighbour"'
        if not table_has_room(MAX_PEERS, len(peers), peers_in[vrf], len(vrfs)):
            yield f'{name} has its quota of peers, so new ones get no answer; look for a flood in "applianctl peers"'


def _full_tables(gateway: Gateway) -> list[str]:
    found = []
    if gateway.fib.is_full:
        found.append(
            f"the limit of {MAX_NEIGHBOURS} neighbours is reached, so new ones are unreachable; "
            'look for a flood in "ip neighbour", or put a router between'
        )
    if len(gateway.peers.by_mac) >= MAX_PEERS:
        found.append(
            f"the limit of {MAX_PEERS} peers is reached, so new ones get no answer; "
            'look for a flood in "applianctl peers", or add a gateway'
        )
    found += () if found else _used_quotas(gateway)
    if gateway.connections.manager.inbound.is_full:
        found.append(
            f"the limit of {MAX_CONNECTIONS} connections from peers is reached, so new ones are rejected; "
            "set some hosts to datagram mode, or add a gateway"
        )
    return found
