"""Restores what the config says and Linux no longer has, such as an address or a route that was removed by hand."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_network
from itertools import batched, count, product
from typing import Any

from appliance.config.values import default_route
from appliance.core.addresses import IPInterface, IPNetwork
from appliance.core.errors import Refused, listed
from appliance.core.logs import log
from appliance.core.timers import wait_for
from appliance.gateway.gateway import Gateway
from appliance.gateway.reconcile import Reconciler
from appliance.links.link import Link
from appliance.linux import base_rules, sysctl, twins, vrfs
from appliance.linux.mirror import AddressState
from appliance.linux.route_writing import PROTOCOL
from appliance.policy.addresses import pools_by_link
from appliance.policy.routes import RouteType
from appliance.runtime.running import RunningConfig

_INTERVAL = 2.0
# What could not be restored is tried again at this interval.
_AFTER_FAILURE = 15.0
_NAMED = 5
_TWINS_PER_TURN = 8


async def keep_restored(gateway: Gateway, reconciler: Reconciler, running: RunningConfig) -> None:
    for turn in count():
        await wait_for(gateway.drift_suspected, _AFTER_FAILURE if gateway.unrestored else _INTERVAL)
        async with running.lock:  # A look during a change would only slow that down.
            pass
        # The first look needs no lock. The second is made only if it found something, once no change is under way.
        mirror = gateway.mirror.route_mirror
        with_routes, mirror.may_have_lost_ours = mirror.may_have_lost_ours or bool(gateway.unrestored), False
        if not await _find_drift(gateway, reconciler, with_routes, None if gateway.unrestored else turn):
            gateway.unrestored = None
            continue
        async with running.lock:
            if found := await _find_drift(gateway, reconciler, with_routes, catches_up=True):
                log.warning("restoring what was changed or removed by hand", reason=found)
                gateway.runtime.counters["settings_restored"] += 1
                for link, address in list(_unrouted(gateway)):
                    table = (reconciler.tables or {}).get(link.config.vrf or "")
                    with suppress(Refused):  # The next look says so.
                        await gateway.runtime.kernel.run(twins.add_routes_of, link.index or 0, address, table)
                await reconciler.restore(running.config)
                found = await _find_drift(gateway, reconciler, with_routes=True, catches_up=True)
            gateway.unrestored = found


async def _find_drift(
    gateway: Gateway, reconciler: Reconciler, with_routes: bool, turn: int | None = None, catches_up: bool = False
) -> str | None:
    """Returns what is missing or changed. Checking the routes takes time in proportion to their number.

    Reading sysctls is slow, so with a `turn` it reads only those of some twins.
    """
    if catches_up:
        await gateway.mirror.catch_up(gateway.mirror.twins)
    wanted = {link.index: link.twin for link in gateway.links_and_bridges.values() if link.index and link.twin}
    bridges, vrf_names = [name for name, each in gateway.bridges.items() if each.twin], {*(reconciler.tables or ())}
    if not (wanted or vrf_names):
        return None

    names = [twin.name for twin in wanted.values()]
    if turn is not None and (batches := list(batched(names, _TWINS_PER_TURN, strict=False))):
        names = list(batches[turn % len(batches)])

    def check_linux() -> list[str]:
        interfaces = twins.read_interfaces()
        return [
            *(each for index, twin in wanted.items() for each in twins.differences(twin, interfaces, index)),
            *(f"the IPv{version} rule for {table}" for version, table in base_rules.missing(bool(vrf_names))),
            *(f"the VRF {name}" for name in vrf_names - {each.name for each in interfaces.values() if each.is_up}),
            *sysctl.differences(names, bridges),
        ]

    found = []
    with suppress(Refused):  # An interface has gone while it was being read, which the next look will show.
        found = await gateway.runtime.kernel.run_aside(check_linux)
    for hooks in gateway.hooks:
        found += hooks.find_drift()
    found += _missing_addresses(gateway)
    found += (f"the routes to {address} and its subnet on {link.name}" for link, address in _unrouted(gateway))
    for name, to in product(vrf_names, map(default_route, (4, 6))):
        if vrfs.LAST_RESORT_METRIC not in (each.metric for each in gateway.mirror.route_mirror.candidates(name, to)):
            found.append(f"the unreachable default route of the VRF {name}")
    if with_routes and not reconciler.route_problems:  # Routes that Linux has refused are tried again anyway.
        found += await _missing_routes(gateway)
    found = list(dict.fromkeys(found))
    return listed(found[:_NAMED] + [f"{len(found) - _NAMED} more"] * (len(found) > _NAMED)) if found else None


def _missing_addresses(gateway: Gateway) -> Iterator[str]:
    held = pools_by_link(gateway.held_pools)
    for name, link in gateway.links_and_bridges.items():
        if link.twin and (present := gateway.mirror.addresses.get(name)) is not None:
            wanted = *link.twin.possible_addresses, *gateway.config.pool_on(name, held[name])
            yield from (f"the address {each} of {name}" for each in wanted if each not in present)


def _unrouted(gateway: Gateway) -> Iterator[tuple[Link[Any], IPInterface]]:
    """Yields the addresses that lack a route which Linux made for them."""

    def has_route(link: Link[Any], to: IPNetwork, kind: RouteType) -> bool:
        routes = gateway.mirror.route_mirror.candidates(link.config.vrf, to)
        return any(each.type is kind and link.index in each.interfaces for each in routes)

    for name, link in gateway.links_and_bridges.items():
        states = gateway.mirror.addresses.get(name, {})
        for address in link.twin.addresses if link.twin else ():
            if states.get(address) is AddressState.USABLE and not (address.version == 6 and address.is_link_local):
                has_subnet = address.network.num_addresses == 1 or has_route(link, address.network, RouteType.FORWARD)
                if not (has_subnet and has_route(link, ip_network(address.ip), RouteType.LOCAL)):
                    yield link, address


async def _missing_routes(gateway: Gateway) -> list[str]:
    mirror, found = gateway.mirror.route_mirror, []
    indexes = {name: index for index, name in mirror.twins.items()}
    for number, route in enumerate(gateway.config.routes):
        ours = (x for x in mirror.candidates(route.vrf, route.to) if (x.protocol, x.metric) == (PROTOCOL, route.metric))
        hops = {(hop.interface, hop.via) for each in ours for hop in each.hops}
        if route.link in indexes and (indexes[route.link], route.via) not in hops:
            found.append(f"the route to {route.to}")
        if number % 500 == 0:
            await asyncio.sleep(0)
    return found
