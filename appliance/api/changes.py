"""Carries out set-mtu and set-mode, and reports what they changed."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from appliance.api import reports
from appliance.api.transaction import CommitOptions, Transactions
from appliance.config import edit, values
from appliance.config.checks import header_explanation
from appliance.config.history import Entry, Setting
from appliance.config.model import Config, InfinibandConfig
from appliance.config.scalars import MIN_IPV6_MTU, Guid, Match, Mode, format_match
from appliance.core.addresses import IPNetwork, prefixes_of
from appliance.core.errors import Refused
from appliance.core.logs import log
from appliance.core.timers import now, wait_for, wait_until
from appliance.core.varlink import Json
from appliance.gateway.gateway import Gateway
from appliance.links.bridge import Bridge
from appliance.links.link import Link
from appliance.peers.peers import Peer
from appliance.policy.decide import Sending, decide
from appliance.policy.routes import covering_route
from appliance.policy.rules import Rules
from appliance.runtime.varlink import Disconnected

# This is longer than the connection manager waits for a peer that does not answer.
_MODE_TIMEOUT = 15.0
_PATH_TIMEOUT = 5.0
_FIGURES = ("mode", "mtu", "mss_ipv4", "mss_ipv6")


async def set_mtu(transactions: Transactions, options: CommitOptions, target: str, mtu: str) -> Json:
    aim, size = values.parse_target(target), values.parse_mtu(mtu)
    async with transactions.running.lock:
        gateway, _ = transactions.sessions.running()
        peers = reports.matching_peers(gateway, aim)
        if size and size < MIN_IPV6_MTU and isinstance(aim, Guid):
            _check_no_ipv6(gateway, peers, size)
        text, config = await asyncio.to_thread(lambda: edit.set_mtu(*transactions.base(), aim, size))
        account = _BeforeAndAfter(gateway, aim, peers)
        outcome = await _change(transactions, options, text, config, aim, "mtu", size)
        if outcome["changed"] and not options.dry_run:
            log.info("MTU set", target=_name(aim), mtu=size or "auto", user=options.user)
        figures = account.predict(config) if options.dry_run else account.close()
        is_datagram = bool(peers) or figures["after"]["mode"] == Mode.DATAGRAM
        warnings = [explanation] if is_datagram and (explanation := header_explanation(size)) else []
        return outcome | figures | {"setting": "mtu", "requested": size or "auto", "warnings": warnings}


async def set_mode(transactions: Transactions, options: CommitOptions, target: str, mode: str) -> Json:
    aim, wanted = values.parse_target(target), values.parse_mode(mode)
    async with transactions.running.lock:
        gateway, _ = transactions.sessions.running()
        text, config = await asyncio.to_thread(lambda: edit.set_mode(*transactions.base(), aim, wanted))
        peers = reports.matching_peers(gateway, aim)
        account = _BeforeAndAfter(gateway, aim, peers)
        outcome = await _change(transactions, options, text, config, aim, "mode", wanted)
        outcome |= {"setting": "mode", "requested": wanted}
        if options.dry_run:
            return outcome | account.predict(config)
        if outcome["changed"]:
            log.info("mode set", target=_name(aim), mode=wanted, user=options.user)
        with suppress(Disconnected):  # The mode is saved, and the next dataplane starts with it.
            await _switch(gateway, peers, wanted)
        return outcome | account.close()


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


async def _change(
    transactions: Transactions,
    options: CommitOptions,
    text: str,
    config: Config,
    target: str | Match,
    key: edit.SizeKey,
    wanted: object,
) -> Json:
    if config == transactions.running.config:
        return transactions.outcome(options, changed=False)
    # The history records the value that the link now has, because `auto` on Ethernet stands for a number.
    value = edit.setting(config.link(target), key) if isinstance(target, str) else str(wanted or "auto")
    action = f"set-{key} {_name(target)} {value}"
    others = [each for each in transactions.running.history.settings if (each.target, each.key) != (_name(target), key)]
    entry = Entry(action, options.user, settings=(*others, Setting(_name(target), key, value)))
    return await transactions.carry_out(options, text, config, entry)


async def _switch(gateway: Gateway, peers: list[Peer], mode: Mode) -> None:
    """Moves the peers to their new mode, and waits until each one's connection has opened, closed or failed."""
    peers = [peer for peer in peers if peer.mac in gateway.peers.by_mac]
    if mode is Mode.CONNECTED and len(peers) == 1:
        await _find_path(gateway, peers[0])
    for peer in peers:
        if mode is not Mode.DATAGRAM:
            gateway.peers.reset_back_off(peer)
        decision = gateway.peers.decide(peer)
        has_room = len(peers) == 1 or not gateway.connections.manager.outbound.at_limit
        if decision and decision.mode is Mode.CONNECTED and has_room:
            gateway.peers.connect(peer)
    connections, deadline = gateway.connections, now() + _MODE_TIMEOUT
    for peer in peers:
        while connections.is_changing(peer.mac) and now() < deadline:
            await wait_for(connections.progress, deadline - now())
    await gateway.fib.settle()


async def _find_path(gateway: Gateway, peer: Peer) -> None:
    """Looks up the peer's path if there is none yet, as for a peer that we have heard but never sent to."""
    if gateway.peers.decide(peer) is None and peer.link.reason is None:
        gateway.peers.path_wanted(peer)
        await wait_until(lambda: gateway.peers.decide(peer) is not None, gateway.fib.progress, _PATH_TIMEOUT)


def _swap_config(gateway: Gateway, config: Config, rules: Rules) -> None:
    gateway.config, gateway.peers.rules = config, rules
    for wanted in config.links:
        link: Link[Any] = gateway.links[wanted.name]
        link.config = wanted


class _BeforeAndAfter:
    """Records the target's mode, MTU and MSS before a change, to compare them with those after it."""

    def __init__(self, gateway: Gateway, target: str | Match, peers: list[Peer]) -> None:
        self._gateway = gateway
        self._target = target
        self._peers = {peer: reports.peer(gateway, peer, target) for peer in peers}
        self._before = self._figures(list(self._peers.values()))

    def close(self) -> Json:
        return self._compare({peer: reports.peer(self._gateway, peer, self._target) for peer in self._peers})

    def predict(self, config: Config) -> Json:
        """Predicts what `close` would return under `config`, if every peer that offers connected mode accepts."""
        gateway = self._gateway
        running, rules = gateway.config, gateway.peers.rules
        # Nothing is awaited here, so no other task sees the config that is swapped in.
        try:
            _swap_config(gateway, config, Rules(config.rules, rules))
            after = {peer: reports.peer(gateway, peer, self._target) for peer in self._peers}
            for peer, figures in after.items():
                if (decision := gateway.peers.decide(peer)) and decision.sending is not Sending.ON_DEMAND:
                    figures["mode"] = decision.sending
            return self._compare(after)
        finally:
            _swap_config(gateway, running, rules)

    def _compare(self, after: dict[Peer, Json]) -> Json:
        return {
            "target": _name(self._target),
            "before": self._before,
            "after": self._figures(list(after.values())),
            "peers": [
                after[peer] | {"before": {name: before[name] for name in _FIGURES}}
                for peer, before in self._peers.items()
            ],
        }

    def _figures(self, peers: list[Json]) -> Json:
        """Returns the target's own mode, MTU and MSS. `reason` is set if more than the config may have decided them."""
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
            rule = gateway.peers.rules.exactly(target)
            mtu, reason = rule.mtu if rule else None, None
            if not isinstance(target, Guid):
                mtu, reason = max(map(self._toward, prefixes_of(target)), key=lambda limit: limit[0] or 0)
            figures = {"mode": (rule and rule.mode) or Mode.AUTO, **reports.sizes(mtu), "reason": reason}
        if not isinstance(target, Guid):
            figures["mss_ipv6" if target.version == 4 else "mss_ipv4"] = None
        return figures

    def _toward(self, prefix: IPNetwork) -> tuple[int | None, str]:
        gateway = self._gateway
        rule = gateway.peers.rules.for_prefix("mtu", prefix)
        limits = [(rule.mtu, f"the rule for {format_match(rule.match)} sets {rule.mtu}")] if rule and rule.mtu else []
        found = (covering_route(routes, prefix) for routes in gateway.mirror.routes.values())
        route = max((each for each in found if each and each.link), key=lambda each: each.to.prefixlen, default=None)
        if route and (link := gateway.find(route.link or "")):
            router = gateway.mirror.neighbours.get((link.name, route.via)) if route.via else None
            decision = gateway.decide((link.name, router.address), router.mac) if router and router.mac else None
            if decision is None and not isinstance(link, Bridge):
                decision = decide(gateway.peers.rules, link.config, route.via)
            if decision:
                limits.append((min(decision.mtu, link.mtu), decision.reason))
            else:
                limits.append((link.mtu, f"the widest link of {link.name} sets {link.mtu}"))
            if route.mtu:
                limits.append((route.mtu, f"the route to {route.to} sets {route.mtu}"))
        return min(limits, key=lambda limit: limit[0]) if limits else (None, "there is no route to it")
