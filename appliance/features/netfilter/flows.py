"""Reports the flows under NAT and the firewall. Their counts add up conntrack's and the offloaded traffic."""

import asyncio
from collections.abc import Collection
from itertools import batched, islice

from appliance.config import values
from appliance.config.model import Config
from appliance.core.addresses import AddressRange, IPNetwork
from appliance.core.errors import Refused, unknown_vrf
from appliance.core.varlink import Json
from appliance.features.netfilter import losses, rule_hits
from appliance.features.netfilter.base_table import DROPS
from appliance.features.netfilter.config.firewall import FIREWALL
from appliance.features.netfilter.config.nat import NAT
from appliance.features.netfilter.marks import FORWARDED
from appliance.features.netfilter.policy import punts_traffic
from appliance.gateway.sessions import Sessions
from appliance.linux import sysctl
from appliance.linux.netfilter import conntrack, nft, nft_state
from appliance.linux.netfilter.conntrack import Direction, Flow
from appliance.runtime.running import RunningConfig

_MOST_LISTED = 100_000
_FLOWS_PER_CALL = 250
_NEARLY_FULL = 0.9
DESCRIPTIONS = DROPS | losses.DESCRIPTIONS | {"tracking_full": "a new flow found Linux's table of flows full"}


async def list_flows(
    running: RunningConfig, sessions: Sessions, hosts: str | None = None, limit: int = 1000, vrf: str | None = None
) -> list[Json]:
    def read_flows() -> list[Flow]:
        found = (flow for flow in conntrack.list_flows(FORWARDED) if flow.zone in vrfs)
        found = (flow for flow in found if wanted is None or _involves(flow, wanted))
        return list(islice(found, limit))

    if not 1 <= limit <= _MOST_LISTED:
        raise Refused(f"cannot list {limit} flows", f"ask for 1 to {_MOST_LISTED}")
    wanted = None if hosts is None else values.parse_hosts(hosts)
    gateway, _ = sessions.running()
    vrfs = {0: "default"} | {table: name for name, table in gateway.mirror.route_mirror.tables.items()}
    if vrf is not None:
        if vrf not in vrfs.values():
            raise unknown_vrf(vrf, vrfs.values())
        vrfs = {zone: name for zone, name in vrfs.items() if name == vrf}
    if not punts_traffic(running.config):
        return []
    described: list[Json] = []
    for batch in batched(await gateway.runtime.kernel.run_aside(read_flows), _FLOWS_PER_CALL, strict=False):
        tuples = [
            _tuple(flow, each) | {"vrf": vrfs[flow.zone]} for flow in batch for each in (flow.original, flow.reply)
        ]
        offloads = (await gateway.dataplane.call("GetOffloads", tuples=tuples))["offloads"]
        described += map(_describe, batch, (vrfs[flow.zone] for flow in batch), offloads[::2], offloads[1::2])
    return sorted(described, key=lambda flow: -flow["sent"]["bytes"] - flow["received"]["bytes"])


def _involves(flow: Flow, hosts: IPNetwork | AddressRange) -> bool:
    return any(each.source in hosts or each.destination in hosts for each in (flow.original, flow.reply))


def _tuple(flow: Flow, direction: Direction) -> Json:
    names = "source", "source_port", "destination", "destination_port"
    return {"protocol": flow.protocol_number, **{name: getattr(direction, name) for name in names}}


def _traffic(direction: Direction, offload: Json) -> Json:
    return {
        "packets": direction.packets + offload["packets"],
        "bytes": direction.bytes + offload["bytes"],
        "offloaded_packets": offload["packets"],
        "offloaded_bytes": offload["bytes"],
        "offloaded": offload["active"],
    }


def _describe(flow: Flow, vrf: str, there: Json, back: Json) -> Json:
    original, reply = flow.original, flow.reply
    return {
        "vrf": vrf,
        "protocol": flow.protocol,
        "source": original.source,
        "source_port": original.source_port,
        "destination": original.destination,
        "destination_port": original.destination_port,
        "nat_source": reply.destination if flow.has_new_source else None,
        "nat_source_port": reply.destination_port if flow.has_new_source else None,
        "nat_destination": reply.source if flow.has_new_destination else None,
        "nat_destination_port": reply.source_port if flow.has_new_destination else None,
        "state": flow.state,
        "seconds_left": flow.seconds_left,
        "offloaded": there["active"] or back["active"],
        "sent": _traffic(original, there),
        "received": _traffic(reply, back),
    }


async def summary(config: Config) -> tuple[Json | None, list[str]]:
    """Returns the summary of NAT and the firewall for `status`, and any warnings."""
    if not punts_traffic(config):
        return None, []
    tracked, most = await asyncio.to_thread(lambda: (sysctl.tracking("count"), sysctl.tracking("max")))
    has_names = any(rule.name for rule in FIREWALL.of(config).rules)
    counters = await asyncio.to_thread(nft_state.read_counters, nft.OUR_TABLE) if has_names else {}
    described = {
        "nat_rules": len(NAT.of(config)),
        "firewall_rules": len(FIREWALL.of(config).rules),
        "outbound_only": FIREWALL.of(config).outbound_only,
        "include": FIREWALL.of(config).include,
        "named_rules": rule_hits.describe(config, counters),
        "tracked": tracked,
        "tracked_limit": most,
    }
    cure = 'see "applianctl flows", or raise net.netfilter.nf_conntrack_max'
    return described, [f"Linux tracks {tracked} flows of at most {most}; {cure}"] * (tracked > _NEARLY_FULL * most > 0)


def read_counters(config: Config, twins: Collection[int]) -> tuple[dict[str, int], dict[str, int]]:
    """Returns Linux's drop counters and gauges. This call blocks.

    The counters of our nftables rules restart from zero if the rules have been lost.
    """
    drops = {name: count for name, count in nft_state.read_counters(nft.OUR_TABLE).items() if name in DROPS}
    drops |= losses.at_twins(twins)
    if not punts_traffic(config):
        return drops, {}
    drops |= losses.in_forwarding() | {"tracking_full": conntrack.count_refused()}
    return drops, {"tracked_flows": sysctl.tracking("count")}
