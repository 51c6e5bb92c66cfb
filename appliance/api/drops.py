"""Gathers the drops of the dataplane and of Linux, with the latest senders and destinations of each."""

from collections import defaultdict
from contextlib import suppress
from ipaddress import ip_address

from appliance.api import shares
from appliance.capture.drops import MAX_PAIRS, DropSample, describe, from_dataplane
from appliance.core.errors import Refused, suggestion
from appliance.core.text import plain
from appliance.core.varlink import Json
from appliance.gateway.descriptions import Descriptions
from appliance.gateway.feature_set import FeatureSet
from appliance.gateway.gateway import Gateway
from appliance.gateway.sessions import Sessions


async def read_counters(gateway: Gateway, features: FeatureSet) -> tuple[Json, list[DropSample]]:
    """Returns the counters of the dataplane and the features together, and the drops that the features have sampled."""
    found, samples = await shares.read_counters(gateway), []
    for feature in features:
        more = await feature.counters(gateway)
        for name, count in more.get("drops", {}).items():  # Linux and the dataplane can both drop for the same reason.
            found["drops"][name] = found["drops"].get(name, 0) + count
        for section in ("gauges", "descriptions"):
            found[section] |= more.get(section, {})
        samples += more.get("drop_samples", ())
    return found, samples


async def read_drops(gateway: Gateway, features: FeatureSet, descriptions: Descriptions) -> list[Json]:
    """Returns every reason for a drop, even those that have not occurred. The latest sample of each comes first."""
    counters, samples = await read_counters(gateway, features)
    samples += map(from_dataplane, (await gateway.dataplane.call("GetDrops"))["drops"])
    latest: defaultdict[str, list[Json]] = defaultdict(list)
    for sample in sorted(samples, key=lambda each: each.seconds_ago):
        if len(latest[sample.reason]) < MAX_PAIRS:
            described = describe(sample)
            node = _node_of(gateway, descriptions, described)
            latest[sample.reason].append(described | {"source_node": node, "vrf": _vrf_of(gateway, sample.link)})
    return [
        {"reason": name, "total": total, "description": counters["descriptions"].get(name), "latest": latest[name]}
        for name, total in counters["drops"].items()
    ]


def _vrf_of(gateway: Gateway, name: str | None) -> str | None:
    """Returns None if the VRF is not known. For a packet in a VRF, Linux may name the VRF in place of the link."""
    if link := gateway.find(name or ""):
        return link.config.vrf or "default"
    return name if name and gateway.config.links_in(name) else None


def _node_of(gateway: Gateway, descriptions: Descriptions, described: Json) -> str | None:
    """Returns the node description of the sender, if it is a peer on the link that the packet came from."""
    if described["leaving"] or (link := gateway.find(described["link"] or "")) is None:
        return None
    with suppress(ValueError):  # The source is a MAC, or is not known.
        neighbour = gateway.mirror.neighbours.get((link.twinned.name, ip_address(described["source"])))
        if neighbour and neighbour.mac and (peer := gateway.peers.by_mac.get(neighbour.mac)):
            return descriptions.of(peer.address.guid)
    return None


async def list_drops(
    sessions: Sessions, features: FeatureSet, descriptions: Descriptions, reason: str | None = None
) -> list[Json]:
    found = await read_drops(sessions.running()[0], features, descriptions)
    if reason is None:
        return sorted((each for each in found if each["total"]), key=lambda each: -each["total"])
    if not (wanted := [each for each in found if each["reason"] == reason]):
        hint = suggestion(reason, (each["reason"] for each in found), '"applianctl drops" lists those that occurred')
        raise Refused(f'there is no drop called "{plain(reason)}"', hint)
    return wanted
