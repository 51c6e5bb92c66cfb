"""Ends the flows that a change of NAT has left with the wrong translation, or with none.

A flow keeps what its first packet got, and each later one would keep it alive.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from ipaddress import ip_network
from pathlib import Path

from appliance.addresses import IPAddress, IPNetwork
from appliance.config.model import Config
from appliance.daemon.logs import log
from appliance.linux import conntrack
from appliance.linux.conntrack import Flow
from appliance.linux.judging_rules import FORWARDED, TRANSLATED
from appliance.policy import judging
from appliance.policy.routes import Route, covering_route

type Routes = Mapping[IPNetwork, Route]


def _is_current(config: Config, end: Callable[[IPAddress], judging.End], flow: Flow) -> bool:
    there, back = flow.original, flow.reply
    if not flow.mark & TRANSLATED:  # A site's own rules may have translated it.
        is_plain = not (flow.has_new_source or flow.has_new_destination)
        return not (is_plain and judging.nat_rule_for(config, end(there.source), end(there.destination)))
    if flow.has_new_destination:
        asked, given = (there.destination, there.destination_port), (back.source, back.source_port)
        return judging.would_forward(config, flow.protocol, asked, given)
    return judging.would_translate_source(config, there.source, there.destination, back.destination)


def end_stale_flows(config: Config, routes: Routes, note: Path) -> None:
    """Blocks, for a minute if there are a million flows. So `note` keeps the rules that they last agreed with."""

    @lru_cache(maxsize=65536)
    def end(address: IPAddress) -> judging.End:
        route = covering_route(routes, ip_network(address))
        return judging.End((route and route.link) or "", address)

    outs = {nat.out for nat in config.nat}
    rules = repr((config.nat, [link.addresses for link in config.twinned if link.name in outs])) if outs else ""
    if rules == (note.read_text() if note.exists() else ""):
        return
    ended = 0
    for flow in conntrack.list_flows(FORWARDED):
        if not _is_current(config, end, flow):
            conntrack.end_flow(flow)
            ended += 1
    note.write_text(rules)
    if ended:
        log.info("ended flows whose translation has changed", count=ended)
