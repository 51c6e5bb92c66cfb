"""The commands that change something, and their account of what changed."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from appliance.addresses import IPNetwork
from appliance.config import edit, values
from appliance.config.model import MIN_IPV6_MTU, Config, Guid, InfinibandConfig, Match, Mode, format_match
from appliance.config.reader import read_config
from appliance.config.store import read_text
from appliance.daemon import reports
from appliance.daemon.gateway import Gateway
from appliance.daemon.logs import log
from appliance.daemon.peers import Peer
from appliance.daemon.service import Service
from appliance.daemon.timers import now, wait_for, wait_until
from appliance.daemon.varlink import Disconnected, Json
from appliance.errors import Refused
from appliance.policy.decide import decide
from appliance.policy.routes import covering_route

# Longer than a silent peer is waited for.
_MODE_TIMEOUT = 15.0
_PATH_TIMEOUT = 5.0
_FIGURES = ("mode", "mtu", "mss_ipv4", "mss_ipv6")


async def apply_config(service: Service, text: str, file: str) -> Json:
    config = await asyncio.to_thread(read_config, text, file)
    async with service.lock:
        changed = (text, config) != (service.text, service.config) or service.config_problem is not None
        gateway, _ = service.running()
        old, had_links = service.config, any(link.attached for link in gateway.links.values())
        await service.sizer.check(config)
        await service.change(text, config, thorough=True)
        if changed:
            log.info("config applied", file=file)
        restarted = await service.sizer.on_change(old, config, gateway.dataplane, had_links)
    if restarted:
        await service.wait_for_successor(gateway)
    return {
        "changed": changed or restarted,
        "notes": [f"{link['name']}: {link['reason']}" for link in reports.links(service) if link["reason"]],
        "restarted": restarted,
        "dataplane": service.sizer.describe(),
        "warnings": service.sizer.problems() + service.sizer.warnings(),
    }


async def set_mtu(service: Service, target_text: str, mtu_text: str) -> Json:
    target, mtu = values.parse_target(target_text), values.parse_mtu(mtu_text)
    async with service.lock:
        gateway, _ = service.running()
        peers = reports.matching_peers(gateway, target)
        if mtu and mtu < MIN_IPV6_MTU and isinstance(target, Guid):
            _check_no_ipv6(gateway, peers, mtu)
        text, config = await asyncio.to_thread(lambda: edit.set_mtu(*_base(service), target, mtu))
        account = _Account(gateway, target, peers)
        changed = await _change(service, text, config)
        if changed:
            log.info("MTU set", target=_name(target), mtu=mtu or "auto")
        return account.close(changed) | {"setting": "mtu", "requested": mtu or "auto"}


async def set_mode(service: Service, target_text: str, mode_text: str) -> Json:
    target, mode = values.parse_target(target_text), values.parse_mode(mode_text)
    async with service.lock:
        gateway, _ = service.running()
        text, config = await asyncio.to_thread(lambda: edit.set_mode(*_base(service), target, mode))
        peers = reports.matching_peers(gateway, target)
        account = _Account(gateway, target, peers)
        changed = await _change(service, text, config)
        if changed:
            log.info("mode set", target=_name(target), mode=mode)
        with suppress(Disconnected):  # The mode is saved, and the next dataplane starts with it.
            await _switch(gateway, peers, mode)
        return account.close(changed) | {"setting": "mode", "requested": mode}


def _name(target: str | Match) -> str:
    return target if isinstance(target, str) else format_match(target)


def _check_no_ipv6(gateway: Gateway, peers: Iterable[Peer], mtu: int) -> None:
    for peer in peers:
        for address in gateway.peers.addresses_of(peer):
            if address.version == 6:
                raise Refused(
                    f"MTU {mtu} is too small for IPv6, which {address} uses",
                    f"use {MIN_IPV6_MTU} or more, or name the peer's IPv4 address",
                )


def _base(service: Service) -> tuple[str, Config]:
    """The text to change. Edits to the file that were never applied must neither be lost nor slip in."""
    path = service.config_file
    if not path.exists() or (text := read_text(path)) == service.text:
        return service.text, service.config
    try:
        if read_config(text, str(path)) == service.config:
            return text, service.config
    except Refused:
        pass
    raise Refused(f"{path} has edits that are not running", f'run "applianctl config apply {path}" first')


async def _change(service: Service, text: str, config: Config) -> bool:
    changed = config != service.config
    if changed:
        await service.change(text, config)
    return changed


async def _switch(gateway: Gateway, peers: list[Peer], mode: Mode) -> None:
    """Returns once each peer's connection has opened, closed or failed."""
    peers = [peer for peer in peers if peer.mac in gateway.peers.by_mac]
    if mode is Mode.CONNECTED and len(peers) == 1:
        await _find_path(gateway, peers[0])
    for peer in peers:
        if mode is not Mode.DATAGRAM:
            gateway.peers.forgive(peer)
        decision = gateway.peers.decide(peer)
        has_room = len(peers) == 1 or not gateway.connections.manager.outbound.at_limit
        if decision and decision.mode is Mode.CONNECTED and has_room:
            gateway.peers.connect(peer)
    connections, deadline = gateway.connections, now() + _MODE_TIMEOUT
    for peer in peers:
        while connections.is_changing(peer.mac) and now() < deadline:
            await wait_for(connections.progress, deadline - now())
    await gateway.tables.settle()


async def _find_path(gateway: Gateway, peer: Peer) -> None:
    """A peer that we have only heard has no path yet."""
    if gateway.peers.decide(peer) is None and peer.link.reason is None:
        gateway.peers.path_wanted(peer)
        await wait_until(lambda: gateway.peers.decide(peer) is not None, gateway.tables.progress, _PATH_TIMEOUT)


class _Account:
    """Opened before a change, and closed after it."""

    def __init__(self, gateway: Gateway, target: str | Match, peers: list[Peer]) -> None:
        self._gateway = gateway
        self._target = target
        self._peers = {peer: reports.peer(gateway, peer, target) for peer in peers}
        self._before = self._figures(list(self._peers.values()))

    def close(self, changed: bool) -> Json:
        after = {peer: reports.peer(self._gateway, peer, self._target) for peer in self._peers}
        return {
            "changed": changed,
            "target": _name(self._target),
            "before": self._before,
            "after": self._figures(list(after.values())),
            "peers": [
                after[peer] | {"before": {name: before[name] for name in _FIGURES}}
                for peer, before in self._peers.items()
            ],
        }

    def _figures(self, peers: list[Json]) -> Json:
        """The target's own. `reason` is set where something other than the config may have had a say."""
        gateway, target = self._gateway, self._target
        if isinstance(target, str):
            link = gateway.links[target]
            mode = link.config.mode if isinstance(link.config, InfinibandConfig) else None
            is_held_down = mode is Mode.DATAGRAM and link.mtu < (link.config.mtu or 0)
            reason = f"in datagram mode the broadcast group allows {link.mtu}" if is_held_down else None
            return {"mode": mode, **reports.sizes(link.mtu), "reason": reason}
        is_host = isinstance(target, Guid) or target.num_addresses == 1
        if is_host and (known := [peer for peer in peers if peer["mtu"]]):
            peer = max(known, key=lambda each: len(each["addresses"]))
            figures = {name: peer[name] for name in (*_FIGURES, "reason")}
        else:
            rule = next((each for each in gateway.config.rules if each.match == target), None)
            mtu, reason = (rule.mtu if rule else None, None) if isinstance(target, Guid) else self._toward(target)
            figures = {"mode": (rule and rule.mode) or Mode.AUTO, **reports.sizes(mtu), "reason": reason}
        if not isinstance(target, Guid):
            figures["mss_ipv6" if target.version == 4 else "mss_ipv4"] = None
        return figures

    def _toward(self, prefix: IPNetwork) -> tuple[int | None, str]:
        gateway = self._gateway
        rule = gateway.peers.rules.for_prefix("mtu", prefix)
        limits = [(rule.mtu, f"the rule for {format_match(rule.match)} sets {rule.mtu}")] if rule and rule.mtu else []
        route = covering_route(gateway.mirror.routes, prefix)
        if route and route.link in gateway.links:
            link = gateway.links[route.link]
            router = gateway.mirror.neighbours.get((link.name, route.via)) if route.via else None
            decision = gateway.decide((link.name, router.address), router.mac) if router and router.mac else None
            decision = decision or decide(gateway.peers.rules, link.config, route.via)
            limits.append((min(decision.mtu, link.mtu), decision.reason))
            if route.mtu:
                limits.append((route.mtu, f"the route to {route.to} sets {route.mtu}"))
        return min(limits, key=lambda limit: limit[0]) if limits else (None, "there is no route to it")
