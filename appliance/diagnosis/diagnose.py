"""Finds out why one host cannot reach another. Checking from the gateway to each covers both directions."""

import asyncio
import re
from collections.abc import Iterator
from itertools import permutations

from appliance.api.reports import refused_routes
from appliance.config import values
from appliance.config.model import Config
from appliance.config.values import parse_port, parse_protocol
from appliance.core.addresses import IPAddress
from appliance.core.errors import Refused, listed
from appliance.core.findings import About, Finding, report
from appliance.core.text import plain
from appliance.core.varlink import Json
from appliance.diagnosis.examiner import Examiner, examining
from appliance.diagnosis.hints import check_hints
from appliance.diagnosis.host_routes import HostRoute, check_route, choose_vrf
from appliance.diagnosis.hosts import HostFacts, check_host, check_neighbours
from appliance.diagnosis.links import check_link
from appliance.diagnosis.loss import describe_loss
from appliance.diagnosis.meanwhile import check_growth, describe_growth, growth_since, take_reading
from appliance.diagnosis.services import check_service, describe_service
from appliance.gateway.descriptions import Descriptions
from appliance.gateway.feature import Question
from appliance.gateway.feature_set import FeatureSet
from appliance.gateway.sessions import Sessions
from appliance.linux.port_probes import PROTOCOLS
from appliance.policy.endpoints import Asked, Endpoint, Forwarded
from appliance.runtime.running import RunningConfig

RECENT = "5m"


def _address(text: str) -> IPAddress:
    address = values.parse_address(text)
    if address.version == 6 and address.is_link_local:
        raise Refused(f"{text} could be on any link", "use an address that is not link-local")
    if address.is_multicast or address.is_unspecified:
        raise Refused(f"{text} is not the address of a host", "give the address of one host")
    return address


def _service(text: str) -> Asked:
    """Parses a service such as `tcp/22`, `22/tcp` or `icmp`. A bare number is a TCP port."""
    if re.search(r"\d[-,:]\d", text):
        raise Refused(f"{plain(text)} is more than one port", "give one, as in tcp/988")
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
    given = ends = _address(source), _address(destination)
    within = values.parse_seconds(since)
    asked = None if port is None else _service(port)
    if ends[0].version != ends[1].version:
        raise Refused("one address is IPv4 and the other IPv6", "give two of one kind")
    if ends[0] == ends[1]:
        raise Refused("the two addresses are the same", "give those of two hosts")
    with examining(sessions.running()[0], running.config, descriptions) as examiner:
        chosen = choose_vrf(running.config, examiner.gateway.mirror.routes, vrf, *ends)
        config, client = examiner.gateway.config, examiner.host_route(chosen, ends[0])
        findings: list[Finding] = []
        far_vrf = chosen
        if asked and (forward := _forward_for(config, features, client, ends[1], asked)):
            what = f"{asked[0]}/{asked[1]} is forwarded to port {forward.port} of" if asked[1] else "it is forwarded to"
            text = f"{what} {forward.address}{f' in VRF {forward.vrf}' if forward.vrf != chosen else ''}"
            findings.append(About(str(ends[1])).ok("NAT", text))
            ends, asked, far_vrf = (ends[0], forward.address), (asked[0], forward.port), forward.vrf
        host_routes = [client, examiner.host_route(far_vrf, ends[1])]
        # A host's packets may arrive on a link other than that of its route, so all strict links are examined too.
        strict = [link.name for link in running.config.links if link.vrf == chosen and link.reverse_path == "strict"]
        await examiner.examine_links([*(host_route.link for host_route in host_routes if host_route.link), *strict])
        routed = [Endpoint(host_route.link, host_route.address) for host_route in host_routes if host_route.link]
        # A host that sees only our address, as under NAT, needs no route to the other host.
        unrouted = {
            far.address
            for near, far in permutations(routed, 2)
            if any(each.hides(config, near, far) for each in features)
        }
        unrouted |= set(ends) if client.vrf != host_routes[1].vrf else set()
        before = await take_reading(examiner, features)
        hosts = await _probe(examiner, host_routes, unrouted)
        await _measure(examiner, hosts, host_routes, unrouted, asked)
        hints, growth = await examiner.hints(), await growth_since(before, examiner, features)

    for host_route, other in zip(host_routes, reversed(ends), strict=True):
        host = hosts.get(host_route.address)
        names = [link.name for link in host.links] if host else examiner.members(host_route.link or "")
        for name in (host_route.link, *names):
            findings += check_link(examiner.links[name]) if name in examiner.links else ()
        refusal = (
            refused_routes(examiner.gateway).get((host_route.vrf, host_route.route.to)) if host_route.route else None
        )
        live = [check_route(host_route, refusal.reason if refusal and refusal.is_problem else None)]
        live += check_host(host) if host else ()
        if asked and asked[1] and host_route is not client:
            live += _check_port(host_route, host, asked[0], client.address)
        # If the probe has measured the host's MTU, that replaces the hint about a large packet that it sent earlier.
        own = [each for each in hints if each.host_route == host_route and each.destination in {None, other}]
        own = [each for each in own if not (each.type == "large_packet" and host and host.fragment)]
        findings += live + [each for each in check_hints(own, within) if each.cause not in {f.cause for f in live}]

    pair = list(hosts.values())
    places = {link.name for host in pair for link in host.links}
    is_direct = len(pair) == 2 and len(places) == 1 and all(host_route.is_on_link for host_route in host_routes)
    # Traffic between two hosts of one subnet on one link does not pass the gateway.
    is_bypassed = len(places) < 2 and host_routes[0].route == host_routes[1].route and host_routes[0].is_on_link
    question = Question(
        config,
        chosen,
        links=frozenset(host_route.link for host_route in host_routes if host_route.link),
        lacks_route=not all(host_route.link or host_route.is_own for host_route in host_routes),
        flow=(routed[0], routed[1]) if len(routed) == 2 and not is_bypassed else None,
        asked=asked,
        is_forwarded=ends != given,
    )
    for feature in features:
        findings += await feature.diagnose(question)
    if is_direct:
        findings += check_neighbours(*pair)
    lossy = [address for address, host in hosts.items() if host.loss and host.loss.is_lossy]
    findings += check_growth(growth, ends, lossy)
    sizes = [host.passes for host in pair]
    mtu = min(filter(None, sizes)) if sizes and all(sizes) and not is_direct else None
    return report(findings) | {
        "from": given[0],
        "to": given[1],
        "vrf": chosen or "default",
        "mtu": mtu,
        "sides": [{"address": each} | describe_loss(hosts[each].loss if each in hosts else None) for each in ends],
        "port": next((describe_service(host.service) for host in pair if host.service), None),
        "meanwhile": describe_growth(growth),
    }


def _forward_for(
    config: Config, features: FeatureSet, client: HostRoute, address: IPAddress, asked: Asked
) -> Forwarded | None:
    if client.link is None:
        return None
    source = Endpoint(client.link, client.address)
    found = (feature.forwards(config, source, address, asked) for feature in features)
    return next((each for each in found if each and each.address != client.address), None)


def _check_port(host_route: HostRoute, host: HostFacts | None, protocol: str, client: IPAddress) -> Iterator[Finding]:
    """Says nothing if the port was not tried for a fault that has a finding of its own."""
    about = About(str(host_route.address))
    if host and host.service:
        yield check_service(host.service, client)
    elif host_route.is_own:
        yield about.skipped("port", "the gateway cannot try its own ports, and no port forward applies")
    elif protocol not in PROTOCOLS:
        yield about.skipped("port", f"only {listed(PROTOCOLS)} ports can be tried")


async def _measure(
    examiner: Examiner,
    hosts: dict[IPAddress, HostFacts],
    host_routes: list[HostRoute],
    unrouted: set[IPAddress],
    asked: Asked | None,
) -> None:
    """Measures the loss to each host that answers, and tries the port. By now the paths and connections are open.

    The series of pings takes two seconds, and giving up on a host's ping takes longer. Together with the limit on
    examinations, that keeps those who may only read from scanning ports at speed.
    """
    jobs = [examiner.probe_loss(host) for host in hosts.values() if host.answers_ping and len(host.claimants) < 2]
    client, server = host_routes[0], hosts.get(host_routes[1].address)
    is_there = server and (len(server.claimants) == 1 or (server.answers_ping and not server.claimants))
    if server and is_there and asked and asked[1] and asked[0] in PROTOCOLS:
        is_hidden = server.host_route.address in unrouted
        jobs.append(examiner.probe_service(server, None if is_hidden else client, asked[0], asked[1]))
    await asyncio.gather(*jobs)


async def _probe(
    examiner: Examiner, host_routes: list[HostRoute], unrouted: set[IPAddress]
) -> dict[IPAddress, HostFacts]:
    usable = [
        host_route
        for host_route in host_routes
        if (link := examiner.links.get(host_route.link or "")) and not link.reason
    ]
    hosts = await asyncio.gather(*map(examiner.find_host, usable))
    limit = min((host.mtu for host in hosts if host.mtu), default=None)
    if limit:
        alive = [host for host in hosts if host.answers_ping]
        await asyncio.gather(
            *(examiner.probe_size(host, limit) for host in alive),
            *(
                examiner.probe_return_route(
                    host, host_routes[1] if host.host_route is host_routes[0] else host_routes[0]
                )
                for host in alive
                if host.host_route.address not in unrouted
            ),
        )
    return {host.host_route.address: host for host in hosts}
