"""Why one host cannot reach another. Each end is walked from the gateway outward, which covers both directions."""

import asyncio
from itertools import permutations

from appliance.api.reports import refused_routes
from appliance.config import values
from appliance.config.values import parse_port, parse_protocol
from appliance.core.addresses import IPAddress
from appliance.core.errors import Refused
from appliance.core.findings import Finding, report
from appliance.core.varlink import Json
from appliance.diagnosis.examiner import Examiner, examining
from appliance.diagnosis.hosts import HostFacts, judge_host, judge_neighbours
from appliance.diagnosis.links import judge_link
from appliance.diagnosis.suspects import judge_suspects
from appliance.diagnosis.ways import Way, choose_vrf, judge_way
from appliance.gateway.descriptions import Descriptions
from appliance.gateway.feature import Question
from appliance.gateway.feature_set import FeatureSet
from appliance.gateway.sessions import Sessions
from appliance.policy.endpoints import Asked, Endpoint
from appliance.runtime.running import RunningConfig

RECENT = "5m"


def _address(text: str) -> IPAddress:
    address = values.parse_address(text)
    if address.version == 6 and address.is_link_local:
        raise Refused(f"{text} could be on any link", "use an address that is not link-local")
    return address


def _service(text: str) -> Asked:
    """A bare number is a TCP port. The two parts may come in either order."""
    words = sorted(text.split("/", 1), key=str.isdigit)
    if not words[-1].isdigit():
        return parse_protocol(text), None
    return parse_protocol(words[0]) if words[1:] else "tcp", parse_port(words[-1])


async def diagnose(
    running: RunningConfig,
    sessions: Sessions,
    features: FeatureSet,
    descriptions: Descriptions,
    source: str,
    destination: str,
    port: str | None = None,
    vrf: str | None = None,
    since: str = RECENT,
) -> Json:
    ends, within = (_address(source), _address(destination)), values.parse_seconds(since)
    asked = None if port is None else _service(port)
    if ends[0].version != ends[1].version:
        raise Refused("one address is IPv4 and the other IPv6", "give two of one kind")
    if ends[0] == ends[1]:
        raise Refused("the two addresses are the same", "give those of two hosts")
    with examining(sessions.running()[0], running.config, descriptions) as examiner:
        chosen = choose_vrf(running.config, examiner.gateway.mirror.routes, vrf, *ends)
        ways = [examiner.way(chosen, address) for address in ends]
        # A host's packets may arrive on a link other than that of its route.
        strict = [link.name for link in running.config.links if link.vrf == chosen and link.reverse_path == "strict"]
        await examiner.examine_links([*(way.link for way in ways if way.link), *strict])
        config = examiner.gateway.config
        routed = [Endpoint(way.link, way.address) for way in ways if way.link and chosen is None]
        # A host that sees only our address needs no route to the other.
        unrouted = {
            far.address
            for near, far in permutations(routed, 2)
            if any(each.hides(config, near, far) for each in features)
        }
        hosts = await _probe(examiner, ways, unrouted)
        suspects = await examiner.suspects()

    findings: list[Finding] = []
    for way, other in zip(ways, reversed(ends), strict=True):
        host = hosts.get(way.address)
        names = [link.name for link in host.links] if host else examiner.members(way.link or "")
        for name in (way.link, *names):
            findings += judge_link(examiner.links[name]) if name in examiner.links else ()
        refusal = refused_routes(examiner.gateway).get((chosen, way.route.to)) if way.route else None
        live = [judge_way(way, refusal.reason if refusal and refusal.is_problem else None)]
        live += judge_host(host) if host else ()
        # What it sends now counts for more than a packet that it once sent.
        own = [each for each in suspects if each.way == way and each.destination in {None, other}]
        own = [each for each in own if not (each.type == "large_packet" and host and host.fragment)]
        findings += live + [each for each in judge_suspects(own, within) if each.cause not in {f.cause for f in live}]

    pair = list(hosts.values())
    places = {link.name for host in pair for link in host.links}
    is_direct = len(pair) == 2 and len(places) == 1 and all(way.is_on_link for way in ways)
    # Hosts of one subnet on one link do not pass the gateway.
    is_bypassed = len(places) < 2 and ways[0].route == ways[1].route and ways[0].is_on_link
    question = Question(
        config,
        links=frozenset(way.link for way in ways if way.link),
        lacks_route=not all(way.link or way.is_own for way in ways),
        flow=(routed[0], routed[1]) if len(routed) == 2 and not is_bypassed else None,
        asked=asked,
    )
    for feature in features:
        findings += await feature.diagnose(question)
    if is_direct:
        findings += judge_neighbours(*pair)
    sizes = [host.passes for host in pair]
    mtu = min(filter(None, sizes)) if sizes and all(sizes) and not is_direct else None
    return report(findings) | {"from": ends[0], "to": ends[1], "vrf": chosen or "default", "mtu": mtu}


async def _probe(examiner: Examiner, ways: list[Way], unrouted: set[IPAddress]) -> dict[IPAddress, HostFacts]:
    usable = [way for way in ways if (link := examiner.links.get(way.link or "")) and not link.reason]
    hosts = await asyncio.gather(*map(examiner.find_host, usable))
    limit = min((host.mtu for host in hosts if host.mtu), default=None)
    if limit:
        alive = [host for host in hosts if host.answers_ping]
        await asyncio.gather(
            *(examiner.probe_size(host, limit) for host in alive),
            *(
                examiner.probe_return_route(host, ways[1] if host.way is ways[0] else ways[0])
                for host in alive
                if host.way.address not in unrouted
            ),
        )
    return {host.way.address: host for host in hosts}
