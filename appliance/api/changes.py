"""Carries out set-mtu and set-mode. However many targets a command has, it makes one change."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from textwrap import shorten
from typing import Any

from appliance.api.effects import Effects, Request, SizeRequest, hosts_lowered, is_host
from appliance.api.targets import TargetFinder
from appliance.api.transaction import CommitOptions, Transactions
from appliance.config import edit, values
from appliance.config.checks import header_explanation
from appliance.config.edit import Targets
from appliance.config.history import Entry, Setting
from appliance.config.model import DEFAULT_VRF, Config, InfinibandConfig
from appliance.config.mtu_and_mode import is_too_large_for_mode
from appliance.config.scalars import MIN_IPV6_MTU, DefaultRoutes, Guid, Mode, Target, format_match
from appliance.core.addresses import IPNetwork
from appliance.core.errors import Refused, abridged, counted
from appliance.core.limits import MAX_DATAGRAM_MTU
from appliance.core.logs import log
from appliance.core.timers import now, wait_for, wait_until
from appliance.core.varlink import Json
from appliance.gateway.gateway import Gateway
from appliance.peers.peers import Peer
from appliance.policy.routes import covering_route
from appliance.runtime.varlink import Disconnected

# This is longer than the connection manager waits for a peer that does not answer.
_MODE_TIMEOUT = 15.0
_PATH_TIMEOUT = 5.0
_LONGEST_TITLE = 200  # The history and the log name no more of a command's targets than fit in this.


async def set_mtu(
    transactions: Transactions,
    finder: TargetFinder,
    options: CommitOptions,
    target: str,
    mtu: str,
    more_targets: list[str] | None = None,
    vrf: str | None = None,
) -> Json:
    size = values.parse_mtu(mtu)
    request: SizeRequest = Request(
        await finder.find([target, *(more_targets or ())], vrf, may_ask=True), "mtu", size, vrf
    )
    async with transactions.begin(options):
        gateway, _ = transactions.sessions.running()
        old = transactions.running.config
        _check_links(old, request)
        effects = Effects(gateway, request)
        if size and size < MIN_IPV6_MTU:
            by_guid = (peer for each, peers in effects.peers.items() if isinstance(each, Guid) for peer in peers)
            _check_no_ipv6(gateway, by_guid, size)
        text, config = await asyncio.to_thread(lambda: edit.set_mtu(*transactions.base(), request.targets, size, vrf))
        outcome = await carry_out(transactions, options, text, config, request)
        figures = effects.predict(config) if options.dry_run else effects.close()
        warnings = [*_about_everything(gateway, config, request), *_about_default_routes(gateway, old, config, request)]
        warnings += about_strangers(gateway, request)
        is_datagram = figures["peers"] or any(each["after"]["mode"] == Mode.DATAGRAM for each in figures["targets"])
        if is_datagram and (explanation := header_explanation(size)):
            warnings.append(explanation)
        return outcome | figures | {"warnings": warnings}


async def set_mode(
    transactions: Transactions,
    finder: TargetFinder,
    options: CommitOptions,
    target: str,
    mode: str,
    more_targets: list[str] | None = None,
    vrf: str | None = None,
) -> Json:
    wanted = values.parse_mode(mode)
    targets = _on_infiniband(await finder.find([target, *(more_targets or ())], vrf, may_ask=True))
    request: SizeRequest = Request(targets, "mode", wanted, vrf)
    async with transactions.begin(options):
        gateway, _ = transactions.sessions.running()
        _check_links(transactions.running.config, request)
        text, config = await asyncio.to_thread(lambda: edit.set_mode(*transactions.base(), targets, wanted, vrf))
        effects = Effects(gateway, request)
        outcome = await carry_out(transactions, options, text, config, request)
        if options.dry_run:
            return outcome | effects.predict(config)
        with suppress(Disconnected):  # The mode is saved, and the next dataplane starts with it.
            await _switch(gateway, effects.peers, wanted)
        return outcome | effects.close()


def _on_infiniband(targets: Targets) -> Targets:
    """Leaves out the Ethernet lease of a host that was named and is on InfiniBand too."""
    with_ports = {name for target, name in targets.items() if name and isinstance(target, Guid)}
    return {target: name for target, name in targets.items() if isinstance(target, Guid) or name not in with_ports}


def _check_links(config: Config, request: SizeRequest) -> None:
    """Refuses a bridge, and a mode and an MTU that exclude each other. The config's own check knows of no commands."""
    for link in (edit.link_named(config, target) for target in request.targets if isinstance(target, str)):
        if not isinstance(link, InfinibandConfig):
            continue
        value = request.value
        if isinstance(value, Mode) and is_too_large_for_mode(link.mtu, value):
            mtu, cure = link.mtu, f'first run "applianctl set-mtu {link.name} auto"'
        elif isinstance(value, int) and is_too_large_for_mode(value, link.mode) and not header_explanation(value):
            mtu, cure = value, f'use {MAX_DATAGRAM_MTU} or less, or first run "applianctl set-mode {link.name} auto"'
        else:
            continue
        raise Refused(f"MTU {mtu} is too large for datagram mode on {link.name}", cure)


def _check_no_ipv6(gateway: Gateway, peers: Iterable[Peer], mtu: int) -> None:
    for peer in peers:
        for address in gateway.peers.addresses_of(peer):
            if address.version == 6:
                raise Refused(
                    f"MTU {mtu} is too small for IPv6, which {address} uses",
                    f"use {MIN_IPV6_MTU} or more, or name the peer's IPv4 address",
                )


def _about_everything(gateway: Gateway, config: Config, request: SizeRequest) -> Iterator[str]:
    """Warns of a limit on 0.0.0.0/0 or ::/0, which is usually meant for the default routes alone."""
    option = f" --vrf {request.vrf}" if request.vrf else ""
    for target in request.targets if request.value else ():
        if isinstance(target, IPNetwork) and target.prefixlen == 0:
            yield (
                f"{target} covers the links' own subnets too, and lowers "
                f"{counted(hosts_lowered(gateway, config, target, request.vrf), 'host')} known there now; "
                "to limit only what leaves by the default routes, "
                f'use "applianctl set-mtu default {request.value}{option}", '
                f'and undo this with "applianctl set-mtu {target} auto{option}"'
            )


def about_strangers(gateway: Gateway, request: Request[Any]) -> list[str]:
    """Warns of addresses that only a default route leads to, since a mistyped address usually ends up there."""
    hosts = (each for each in request.targets if request.value and isinstance(each, IPNetwork) and is_host(each))
    tables = [table for vrf, table in gateway.mirror.routes.items() if request.vrf in {None, vrf or DEFAULT_VRF}]
    far = [
        str(host.network_address)
        for host in hosts
        if not any((route := covering_route(table, host)) and route.to.prefixlen for table in tables)
    ]
    return (
        [f"no link's subnet and no route but a default one has {abridged(far, 'or')}; check for a typo"] if far else []
    )


def _about_default_routes(gateway: Gateway, old: Config, new: Config, request: SizeRequest) -> Iterator[str]:
    if DefaultRoutes() not in request.targets:
        return
    freed = edit.defaults_with_one_mtu(old) - edit.defaults_with_one_mtu(new)
    for to, mtu in {route.to: route.mtu for route in old.routes if route.to.prefixlen == 0}.items():
        if to in freed:
            yield f'this replaces the "mtu: {mtu}" that the config had on the route to {to}'
    routes = (table.get(values.default_route(ip)) for table in gateway.mirror.routes.values() for ip in (4, 6))
    if request.value and not any(route and route.link for route in routes):
        yield "there is no default route now, so this limits nothing until there is one"


async def carry_out(
    transactions: Transactions, options: CommitOptions, text: str, config: Config, request: Request[Any]
) -> Json:
    """Applies the edited config, and records the request in the history and the log."""
    if config == transactions.running.config:
        return transactions.outcome(options, changed=False)
    key, word = request.key, edit.as_typed(request.key, request.value)
    # The history records the value that a link now has, because `auto` on Ethernet stands for a number.
    made = {
        (format_match(target), None if isinstance(target, str) else request.vrf): (
            edit.setting(config.link(target), key) if isinstance(target, str) else word
        )
        for target in request.targets
    }
    title = shorten(request.title, _LONGEST_TITLE, placeholder=" ...")
    action = f"set-{key} {title} {next(iter(made.values())) if len(made) == 1 else word}"
    action += f" --vrf {request.vrf}" if request.vrf else ""
    others = [
        each for each in transactions.running.history.settings if each.key != key or (each.target, each.vrf) not in made
    ]
    settings = (*others, *(Setting(target, key, value, vrf) for (target, vrf), value in made.items()))
    outcome = await transactions.carry_out(options, text, config, Entry(action, options.user, settings))
    if not options.dry_run:
        log.info(
            "MTU set" if key == "mtu" else f"{key} set",
            target=title,
            **{str(key): request.value if isinstance(request.value, int) else word},
            **({"vrf": request.vrf} if request.vrf else {}),
            user=options.user,
        )
    return outcome


async def _switch(gateway: Gateway, by_target: Mapping[Target, list[Peer]], mode: Mode) -> None:
    """Moves the peers to their new mode, and waits until each one's connection has opened, closed or failed."""
    peers = [*dict.fromkeys(x for each in by_target.values() for x in each if x.mac in gateway.peers.by_mac)]
    if mode is Mode.CONNECTED:
        named = (peer for target, each in by_target.items() if is_host(target) for peer in each)
        await _find_paths(gateway, peers if len(peers) == 1 else named)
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


async def _find_paths(gateway: Gateway, peers: Iterable[Peer]) -> None:
    """Looks up the paths that are not known yet, as for a peer that we have heard but never sent to."""
    known = gateway.peers
    missing = [x for x in peers if x.mac in known.by_mac and known.decide(x) is None and x.link.reason is None]
    for peer in missing:
        known.path_wanted(peer)

    def are_found() -> bool:
        while missing and known.decide(missing[-1]):
            missing.pop()
        return not missing

    await wait_until(are_found, gateway.fib.progress, _PATH_TIMEOUT)
