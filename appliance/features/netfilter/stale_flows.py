"""Ends the flows that have the wrong NAT translation, or lack one that they need.

A flow keeps the translation that its first packet got, and each later packet would keep its conntrack entry alive.
Whatever made the flow stale, our rules drop its next packet and mark the flow, and `end_marked_flows` ends it. After a
change of the config, `end_stale_flows` looks for such flows at once, so that they lose no packet.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from functools import lru_cache
from ipaddress import ip_network
from itertools import chain, islice
from pathlib import Path

from appliance.config.model import Config
from appliance.core.addresses import IPAddress, IPNetwork
from appliance.core.errors import Refused
from appliance.core.logs import log
from appliance.core.timers import wait_for
from appliance.features.netfilter import policy
from appliance.features.netfilter.base_table import STALE_FLOWS_GROUP
from appliance.features.netfilter.marks import FORWARDED, TRANSLATED
from appliance.features.netfilter.vrf_policy import VrfPolicy, policies
from appliance.linux.kernel import Kernel
from appliance.linux.netfilter import conntrack, nft_log
from appliance.linux.netfilter.conntrack import Flow
from appliance.policy.endpoints import Endpoint
from appliance.policy.routes import Route, route_beyond_throw

type Routes = Mapping[str | None, Mapping[IPNetwork, Route]]  # by VRF

# This file in the run directory holds the NAT rules that the flows were last checked against.
CHECKED_NAT = "checked-nat-by-zone"

# After a change of routes we check only this many flows, because routes change often and reading a million flows takes
# a minute. Any other stale flow loses one packet.
_FLOWS_AFTER_ROUTE_CHANGE = 10_000
# Linux searches its whole table for each zone that we list, so beyond this many we list all at once.
_ZONES_LISTED_APART = 8
# We pause this many seconds after ending the marked flows, because Linux searches its whole table each time.
_PAUSE = 0.02
# If another program has taken our nflog group, we poll for marked flows at this interval instead.
_POLL_INTERVAL = 1.0


def _is_current(own: VrfPolicy, ends: Callable[[str | None, IPAddress], list[Endpoint]], flow: Flow) -> bool:
    there, back = flow.original, flow.reply
    if flow.is_expected:  # A flow that a conntrack helper expected gets its translation from its parent flow.
        return True
    if flow.has_new_destination:
        asked, given = (there.destination, there.destination_port), (back.source, back.source_port)
        return not flow.mark & TRANSLATED or policy.would_forward(own, flow.protocol, asked, given)
    pairs = (
        (source, destination)
        for source in ends(own.vrf, there.source)
        for destination in ends(own.vrf, there.destination)
    )
    rules = [policy.nat_rule_for(own, *way) for way in pairs]
    if not flow.mark & TRANSLATED:  # A site's own rules may have translated it.
        return flow.has_new_source or None in rules
    return any(
        back.destination in public for nat in rules if nat for public in policy.public_addresses(own.config, nat)
    )


def end_stale_flows(
    config: Config, routes: Routes, tables: Mapping[str, int], state_file: Path, have_routes_changed: bool = False
) -> None:
    """Ends the flows that this config would translate differently.

    This call blocks, for a minute if there are a million flows. So `state_file` records the NAT rules that the flows
    were last checked against, and nothing is done unless those or the routes have changed.
    """

    @lru_cache(maxsize=65536)
    def ends(vrf: str | None, address: IPAddress) -> list[Endpoint]:
        route = route_beyond_throw(routes, vrf, ip_network(address))
        return [Endpoint(link, address) for link in ({hop.link for hop in route.hops} if route else ()) or [""]]

    by_zone = {tables[vrf] if vrf else 0: own for vrf, own in policies(config).items() if not vrf or vrf in tables}
    rules = {
        f"{zone} {[(nat, *policy.public_addresses(config, nat)) for nat in own.nat.values()]}"
        for zone, own in by_zone.items()
        if own.nat
    }
    checked = state_file.read_text().splitlines() if state_file.exists() else []
    changed = {int(each.split()[0]) for each in rules.symmetric_difference(checked)}
    changed &= by_zone.keys()
    flows: list[Iterable[Flow]] = [conntrack.list_flows(FORWARDED, zone) for zone in changed]
    if 0 in changed or len(changed) > _ZONES_LISTED_APART:
        flows = [conntrack.list_flows(FORWARDED)]
    elif have_routes_changed and rules:
        flows.append(islice(conntrack.list_flows(FORWARDED), _FLOWS_AFTER_ROUTE_CHANGE))
    ended = 0
    for flow in chain.from_iterable(flows):
        if flow.zone in by_zone and not _is_current(by_zone[flow.zone], ends, flow):
            conntrack.end_flow(flow)
            ended += 1
    if rules != {*checked}:
        state_file.write_text("\n".join(rules))
    if ended:
        log.info("ended flows whose translation has changed", count=ended)


async def end_marked_flows(kernel: Kernel) -> None:
    """Ends the flows that our rules mark as stale, until it is cancelled.

    A stale flow's mark has TRANSLATED without FORWARDED, which no other flow's mark can have.
    """

    def end_stale_flows() -> None:
        conntrack.end_flows_with(TRANSLATED, TRANSLATED | FORWARDED)

    loop, logged = asyncio.get_running_loop(), asyncio.Event()
    listener, is_listening = nft_log.listen(STALE_FLOWS_GROUP)
    with closing(listener):

        def on_logged() -> None:
            with suppress(OSError):  # The socket has overflowed, which also shows that packets were logged.
                listener.recv(1)
            logged.set()

        loop.add_reader(listener, on_logged)
        try:
            while True:
                await wait_for(logged, None if is_listening else _POLL_INTERVAL)
                try:
                    await kernel.run_aside(end_stale_flows)
                except Refused as refusal:
                    log.warning("cannot end stale flows", reason=refusal.message)
                await asyncio.sleep(_PAUSE)
        finally:
            loop.remove_reader(listener)
