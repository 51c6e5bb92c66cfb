"""Reports what set-mtu or set-mode does to its targets, and what holds it back."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from appliance.api import reports
from appliance.api.limits import Limits
from appliance.api.targets import PeerIndex, as_match
from appliance.config.edit import SizeKey, Targets
from appliance.config.model import Config, InfinibandConfig, Rule
from appliance.config.scalars import DefaultRoutes, Guid, Mode, Target, format_match
from appliance.config.values import default_route
from appliance.core import hostlists
from appliance.core.addresses import AddressRange, IPNetwork, prefixes_of
from appliance.core.limits import MAX_CONNECTED_MTU, MAX_DATAGRAM_MTU
from appliance.core.varlink import Json
from appliance.gateway.gateway import Gateway
from appliance.links.link import Link
from appliance.peers.peers import Peer
from appliance.policy import obstacles
from appliance.policy.decide import Sending
from appliance.policy.obstacles import Cure, Limit, Obstacle
from appliance.policy.rules import Rules

_FIGURES = ("mode", "mtu", "mss_ipv4", "mss_ipv6")


@dataclass(frozen=True, slots=True)
class Request[Value]:
    targets: Targets
    key: SizeKey
    value: Value  # None is the MTU `auto`, or the rate `off`.
    vrf: str | None = None  # the `vrf` of the rules to change

    def label(self, target: Target) -> str:
        return self.targets[target] or format_match(target)

    @property
    def title(self) -> str:
        return " ".join(hostlists.compress(map(self.label, self.targets)))


type SizeRequest = Request[Mode | int | None]


def is_host(target: Target) -> bool:
    return isinstance(target, Guid) or (isinstance(target, IPNetwork) and target.num_addresses == 1)


@contextmanager
def _as_if(gateway: Gateway, config: Config) -> Iterator[None]:
    """Gives the gateway's parts another config. Nothing may be awaited meanwhile, so that no other task sees it."""

    def swap(config: Config, rules: Rules) -> None:
        gateway.config, gateway.peers.rules = config, rules
        for wanted in config.links:
            link: Link[Any] = gateway.links[wanted.name]
            link.config = wanted

    running, rules = gateway.config, gateway.peers.rules
    try:
        swap(config, Rules(config.rules, rules))
        yield
    finally:
        swap(running, rules)


def hosts_lowered(gateway: Gateway, config: Config, prefix: IPNetwork, vrf: str | None) -> int:
    """Counts the known hosts on the links that would have a larger MTU if the config had no rule for the prefix."""
    macs = {key: each.mac for key, each in gateway.mirror.neighbours.items() if each.mac and key[1] in prefix}
    with _as_if(gateway, config):
        limited = {key: decision.mtu for key, mac in macs.items() if (decision := gateway.decide(key, mac))}
    with _as_if(
        gateway, replace(config, rules=tuple(rule for rule in config.rules if (rule.vrf, rule.match) != (vrf, prefix)))
    ):
        free = {key: decision.mtu for key in limited if (decision := gateway.decide(key, macs[key]))}
    return len({(key[0], macs[key]) for key in free if limited[key] < free[key]})


@dataclass(frozen=True, slots=True)
class _Reading:
    """The state of one target."""

    figures: Json
    limits: list[Limit]  # It is empty for a single host that is a known peer, whose limits are the peer's.
    peers: dict[Peer, Json]


class Effects:
    """Records the targets' modes, MTUs and MSSs before a change, to compare them with those after it."""

    def __init__(self, gateway: Gateway, request: SizeRequest) -> None:
        self.peers = PeerIndex(gateway, request.vrf).of_each(request.targets)
        self._gateway = gateway
        self._request = request
        self._before = self._read()

    def close(self) -> Json:
        return self._compare(self._read())

    def predict(self, config: Config) -> Json:
        """Predicts what `close` would return under `config`, if every peer that offers connected mode accepts."""
        with _as_if(self._gateway, config):
            return self._compare(self._read(is_prediction=True))

    # Reading

    def _read(self, is_prediction: bool = False) -> dict[Target, _Reading]:
        gateway, limits, found = self._gateway, Limits(self._gateway, self._request.vrf), {}
        for target, matching in self.peers.items():
            peers = {peer: reports.peer(gateway, peer, as_match(target)) for peer in matching}
            for peer in peers if is_prediction else ():
                if (decision := gateway.peers.decide(peer)) and decision.sending is not Sending.ON_DEMAND:
                    peers[peer]["mode"] = decision.sending
            figures, own = self._figures(target, list(peers.values()), limits)
            if isinstance(target, IPNetwork | AddressRange):
                figures["mss_ipv6" if target.version == 4 else "mss_ipv4"] = None
            found[target] = _Reading(figures, own, peers)
        return found

    def _figures(self, target: Target, peers: list[Json], limits: Limits) -> tuple[Json, list[Limit]]:
        """Returns the target's own mode, MTU and MSS with the reason for them, and its own limits."""
        if isinstance(target, str):
            link = self._gateway.links[target]
            mode = link.config.mode if isinstance(link.config, InfinibandConfig) else None
            is_held_down = mode is Mode.DATAGRAM and link.mtu < (link.config.mtu or 0)
            reason = f"in datagram mode the broadcast group allows {link.mtu}" if is_held_down else None
            own = [
                replace(each, reason=reason) if reason and each.is_by_mode else each for each in limits.of_link(link)
            ]
            return {"mode": mode, **reports.sizes(link.mtu), "reason": reason}, own
        if is_host(target) and (known := [peer for peer in peers if peer["mtu"]]):
            peer = max(known, key=lambda each: len(each["addresses"]))
            return {name: peer[name] for name in (*_FIGURES, "reason")}, []
        rule = self._gateway.peers.rules.exactly(target, self._request.vrf)
        mode, ruled = (rule.mode or Mode.AUTO, rule.mtu) if rule else (Mode.AUTO, None)
        if isinstance(target, Guid):
            return {"mode": mode, **reports.sizes(ruled), "reason": None}, []
        if isinstance(target, DefaultRoutes):
            ipv4, ipv6 = (limits.of_default_routes(default_route(version)) for version in (4, 6))
            if not (ipv4 or ipv6):
                return {"mode": None, **reports.sizes(ruled), "reason": None}, []
            sizes = {"mss_ipv4": _lowest(ipv4)["mss_ipv4"], "mss_ipv6": _lowest(ipv6)["mss_ipv6"]}
            return {"mode": None, **_lowest(ipv4 + ipv6), **sizes}, ipv4 + ipv6
        own = max(map(limits.toward, prefixes_of(target)), key=lambda each: _lowest(each)["mtu"] or 0)
        return {"mode": mode, **_lowest(own)}, own

    # Comparing

    def _compare(self, after: dict[Target, _Reading]) -> Json:
        request, before = self._request, self._before
        peers = {
            peer: figures | {"before": {name: before[target].peers[peer][name] for name in _FIGURES}}
            for target, reading in after.items()
            for peer, figures in reading.peers.items()
        }
        return {
            "target": request.title,
            "setting": request.key,
            "requested": request.value or "auto",
            "before": _common([each.figures for each in before.values()]),
            "after": _common([each.figures for each in after.values()]),
            "targets": [
                {
                    "target": format_match(each),
                    "name": name,
                    "before": before[each].figures,
                    "after": after[each].figures,
                }
                for each, name in request.targets.items()
            ],
            "peers": list(peers.values()),
            "held_back": self._held_back(after),
        }

    def _held_back(self, after: dict[Target, _Reading]) -> list[Json]:
        """Groups the targets and peers that are held back alike. Each group has the commands for all its members."""
        groups: dict[tuple[Obstacle, str | None, int | None], list[str]] = {}

        def add(obstacle: Obstacle | None, figures: Json, name: str) -> None:
            if obstacle:
                mode = figures["mode"] if self._request.key == "mode" else None
                groups.setdefault((obstacle, mode, figures["mtu"]), []).append(name)

        for target, reading in after.items():
            label = self._request.label(target)
            add(self._against_size(target, reading.limits, self._request.value), reading.figures, label)
            for peer, own in reading.peers.items():
                name = label if is_host(target) else str([*own["addresses"], own["guid"]][0])
                add(self._against_peer(target, peer, reading.figures["mtu"]), own, name)
        return [
            {
                "hosts": list(dict.fromkeys(hosts)),
                "mode": mode,
                "mtu": mtu,
                "reason": obstacle.reason,
                "commands": [_command(cure, hosts, self._request.vrf) for cure in obstacle.cures],
            }
            for (obstacle, mode, mtu), hosts in groups.items()
        ]

    def _against_peer(self, target: Target, peer: Peer, targets_mtu: int | None) -> Obstacle | None:
        peers, wanted = self._gateway.peers, self._request.value
        if (facts := peers.facts(peer)) is None:
            return None
        if isinstance(wanted, Mode):
            if obstacle := obstacles.against_mode(peers.rules, peer.link.config, facts, wanted):
                return obstacle
            if facts.why_not_connected or isinstance(target, str):
                return None
        elif not is_host(target):
            wanted = targets_mtu  # What holds back the whole target is not repeated for each of its peers.
        counted = [x for x in facts.addresses if not isinstance(target, IPNetwork | AddressRange) or x in target]
        return self._against_size(target, [*obstacles.of_peer(peers.rules, peer.link.config, counted, facts)], wanted)

    def _against_size(self, target: Target, limits: list[Limit], wanted: Mode | int | None) -> Obstacle | None:
        if isinstance(wanted, int):
            return obstacles.against_mtu(limits, wanted, is_host(target), or_auto=self._request.value is None)
        if wanted is Mode.DATAGRAM or (wanted is Mode.AUTO and isinstance(target, str)):
            return None
        if wanted is None:  # `auto` asks only that no rule be in the way.
            in_the_way = [limit for limit in limits if isinstance(limit.holder, Rule) and not limit.is_by_mode]
        else:  # A connection gains nothing under an MTU that datagrams could carry.
            in_the_way = [limit for limit in limits if limit.mtu <= MAX_DATAGRAM_MTU and not limit.is_by_mode]
            in_the_way = [limit for limit in in_the_way if isinstance(limit.holder, Rule | InfinibandConfig)]
        most = min((limit.mtu for limit in limits if limit not in in_the_way), default=MAX_CONNECTED_MTU)
        return obstacles.against_mtu(in_the_way, most, is_host(target), or_auto=True)


def _lowest(limits: list[Limit]) -> Json:
    lowest = min(limits, key=lambda limit: limit.mtu, default=None)
    mtu, reason = (lowest.mtu, lowest.reason) if lowest else (None, "there is no route to it")
    return {**reports.sizes(mtu), "reason": reason}


def _common(figures: list[Json]) -> Json:
    """Returns the figures that all targets share, with None for the others."""
    return {name: value if all(each[name] == value for each in figures) else None for name, value in figures[0].items()}


def _command(cure: Cure, hosts: list[str], asked_vrf: str | None) -> str:
    targets = [cure.target] if cure.target else hostlists.compress(hosts)
    vrf = cure.vrf if cure.target else cure.vrf or asked_vrf
    words = [*targets, cure.value or "", *(("--vrf", vrf) if vrf else ())]
    return f"applianctl {cure.command}" + (f" {shlex.join(words)}" if cure.value else "")
