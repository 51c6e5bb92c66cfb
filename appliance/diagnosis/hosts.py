"""Checks a host from its answers to probes. It is blamed for silence only if no fault of its link explains that."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from appliance.core.addresses import IPAddress, IPNetwork
from appliance.core.errors import counted, listed
from appliance.core.findings import About, Cause, Finding, has_problem
from appliance.diagnosis.host_routes import HostRoute, wrong_vrf
from appliance.diagnosis.links import LinkFacts
from appliance.diagnosis.loss import Loss, check_loss
from appliance.diagnosis.services import ServiceFacts

USUAL_MTUS = (1280, 1500, 2044, 4092, 9000, 9216, 65520)
_FRAGMENT_UNIT = 8


@dataclass(frozen=True, slots=True)
class PeerState:
    lid: int | None = None  # None means that there is no path.
    path_problem: str | None = None
    offers_connected: bool = False
    is_connected: bool = False
    fallback: str | None = None  # why there can be no connection for now
    datagram_mtu: int | None = None


@dataclass(slots=True)
class HostFacts:
    """What the probes have found out about a host. For a host behind a router, only the pings concern the host.

    The other facts are then about the router.
    """

    host_route: HostRoute
    links: Sequence[LinkFacts]  # the host's link, or all the members of a bridge that it may be on
    claimants: Sequence[str] = ()  # the names of the hosts that answered ARP or ND for the address
    mac: str | None = None  # the last known MAC
    static_mac: str | None = None  # the MAC of a static neighbour entry, if that is not the host's
    peer: PeerState | None = None
    mtu: int | None = None
    mtu_reason: str = ""
    answers_ping: bool | None = None  # None means that the gateway has no address to ping from.
    first_pings_lost: int = 0
    probed: int | None = None  # the packet size that was tested, which should pass
    passes: int | None = None  # the largest packet size that the host answered
    is_told_too_big: bool = False
    fragment: int | None = None  # the size of the largest fragment in its answer to a huge ping
    # If the host did not answer a ping from a subnet beyond the gateway, this has that subnet and our address on the
    # host's link.
    lacks_route: tuple[IPNetwork, IPAddress] | None = None
    loss: Loss | None = None
    service: ServiceFacts | None = None  # the port that was tried on it


def mtu_from_fragment(size: int, *likely: int) -> int:
    """Guesses a host's MTU from the size of its fragments, which are up to seven bytes smaller."""
    return next((mtu for mtu in (*likely, *USUAL_MTUS) if 0 <= mtu - size < _FRAGMENT_UNIT), size)


def check_host(host: HostFacts) -> Iterator[Finding]:
    about = About(str(host.host_route.address))
    for step in (_neighbour, _path, _ping):
        found = list(step(about, host))
        yield from found
        if any(each.level == "skipped" for each in found) or has_problem(found):
            return
    if host.loss:
        yield from check_loss(about, host.loss, _loss_cure(host))
    yield from _sizes(about, host)


def _loss_cure(host: HostFacts) -> str:
    if router := host.host_route.router:
        return f'find the hop that loses them, from {router} on, as with "mtr {host.host_route.address}"'
    tool = "ibqueryerrors" if host.peer else "ethtool -S DEVICE"
    return f'look for a bad cable or a congested port between it and the gateway, as with "{tool}" on it'


def duplicate(about: About, claimants: Sequence[str]) -> Finding:
    text = f"{len(claimants)} hosts answer for it: {listed(claimants)}"
    return about.problem("neighbour", Cause.DUPLICATE_ADDRESS, text, "give all but one of them another address")


def _neighbour(about: About, host: HostFacts) -> Iterator[Finding]:
    router, names = host.host_route.router, listed((link.name for link in host.links), "or")
    protocol = "ARP" if (router or host.host_route.address).version == 4 else "ND"
    if len(host.claimants) > 1:
        yield duplicate(About(str(router)) if router else about, host.claimants)
    elif host.static_mac:
        text = f"{host.claimants[0]} answers {protocol}, but a static neighbour entry sends to {host.static_mac}"
        entry = f"{router or host.host_route.address} dev {host.host_route.link}"
        yield about.problem("neighbour", Cause.GATEWAY, text, f'on the gateway, run "ip neighbour delete {entry}"')
    elif host.claimants:
        yield about.ok("neighbour", f"{f'router {router} is ' if router else ''}{host.claimants[0]} on {names}")
    elif host.answers_ping and router:
        text = f"router {router} does not answer {protocol}, so traffic stops once the gateway has forgotten its MAC"
        yield about.warning("neighbour", Cause.HOST_DOWN, text, "check that it still has that address")
    elif host.answers_ping:
        yield about.ok("neighbour", f"known on {names}, though it did not answer {protocol} just now")
    elif any(link.reason or link.silence or (link.fabric and not link.fabric.sm_answers) for link in host.links):
        yield about.skipped("neighbour", f"no answer to {protocol}, which the fault of its link explains")
    else:
        silence = f"{f'its router {router}' if router else 'it'} does not answer {protocol} on {names}"
        fabrics = [link.fabric for link in host.links if link.fabric]
        if limited := next((each for each in fabrics if each.is_limited), None):
            text = f"{silence}; unless it is down, it is a limited member like the gateway, and two such cannot talk"
            yield about.problem("neighbour", Cause.LIMITED_MEMBER, text, limited.membership_cure)
            return
        places = [f'in partition {each.partition} ("ibstat", "ip link")' for each in fabrics]
        places += [f"in VLAN {link.vlan}" for link in host.links if link.vlan]
        cure = f"check that it is running, has that address, and is {listed(places, 'or') if places else 'plugged in'}"
        cure += "; then its cable and switch port" * bool(places)
        yield about.problem("neighbour", Cause.HOST_DOWN, silence, cure)


def _path(about: About, host: HostFacts) -> Iterator[Finding]:
    if host.peer is None:
        return
    if host.peer.lid is not None:
        yield about.ok("path", f"LID {host.peer.lid}; datagrams carry {host.peer.datagram_mtu} bytes")
    elif any(link.fabric and not link.fabric.sm_answers for link in host.links):
        yield about.skipped("path", "there is none without a subnet manager")
    else:
        text = host.peer.path_problem or "the subnet manager has given no path to it yet"
        yield about.problem("path", Cause.NO_PATH, text, "see the subnet manager's log and its partitions.conf")


def _ping(about: About, host: HostFacts) -> Iterator[Finding]:
    host_route = host.host_route
    if host.answers_ping is None:
        yield about.skipped("ping", f"{host_route.link} has no IPv{host_route.address.version} address to probe from")
    elif host.answers_ping and host.lacks_route:
        subnet, gateway = host.lacks_route
        text = f"it answers the gateway, but not a ping from {subnet}: it lacks a route there, or filters it"
        cure = f'on it, run "ip route add {subnet} via {gateway}"'
        if host_route.router:
            cure = f"give router {host_route.router} a route to {subnet} via {gateway}, or hide that subnet with NAT"
        yield about.problem("ping", Cause.NO_RETURN_ROUTE, text, cure)
    elif host.answers_ping:
        yield about.ok("ping", "it answers")
    elif host_route.router and host.service and host.service.is_answered_by_host:
        text = "it is there, but it or a firewall on the way ignores ping, so loss and MTU cannot be measured"
        yield about.warning("ping", Cause.ICMP_FILTERED, text, admit_icmp(host_route.address))
    elif host_route.router and host_route.elsewhere:
        yield wrong_vrf(host_route)
    elif host_route.router:
        text = f"it does not answer ping: it is down, filters ICMP, or router {host_route.router} cannot reach it"
        yield about.problem(
            "ping", Cause.HOST_DOWN, text, f'go on from the router, as with "traceroute {host_route.address}"'
        )
    else:
        text = "it is there, but does not answer ping; if it drops too-big as well, its large packets vanish"
        yield about.problem("ping", Cause.ICMP_FILTERED, text, admit_icmp(host_route.address))


def admit_icmp(address: IPAddress) -> str:
    protocol = "icmp" if address.version == 4 else "ipv6-icmp"
    return f'let ICMP in on it, as with the nftables rule "meta l4proto {protocol} accept"'


def check_fallback(about: About, address: IPAddress | str, fallback: str) -> Finding:
    if fallback.startswith("the limit of"):
        return about.warning("mode", Cause.CONNECTION_LIMIT, f"datagram: {fallback}", 'raise "connections: limit:"')
    cure = f'see "dmesg" on it, or stop trying with "applianctl set-mode {address} datagram"'
    return about.problem("mode", Cause.CONNECTION_FAILS, f"it offers connected mode, but {fallback}", cure)


def too_large(about: About, evidence: str, size: int, link: LinkFacts) -> Finding:
    cure = f'on it, run "ip link set DEVICE mtu {link.mtu}"'
    if link.fabric and link.mtu == link.fabric.datagram_mtu:
        cure += f'; or allow connections with "applianctl set-mode {link.name} auto"'
    else:
        cure += f'; or, if its neighbours have that MTU too, "applianctl set-mtu {link.name} {size}"'
    return about.problem("MTU", Cause.MTU_TOO_LARGE, f"{evidence}, but {link.name} has MTU {link.mtu}", cure)


def _sizes(about: About, host: HostFacts) -> Iterator[Finding]:
    address, peer = host.host_route.address, host.peer
    if peer and peer.fallback:
        yield check_fallback(about, host.host_route.router or address, peer.fallback)
    elif peer:
        yield about.ok("mode", "connected" if peer.is_connected else "datagram")
    yield about.ok("MTU", f"{host.mtu}: {host.mtu_reason}")
    if host.probed is None:
        return

    lower = f'tell the gateway with "applianctl set-mtu {address} {{}}"'
    if host.passes == host.probed:
        yield about.ok("probe", f"{host.probed} bytes arrive whole")
    elif host.is_told_too_big:
        yield about.ok("probe", f"{host.probed} bytes get too-big on the way, so senders adapt")
    else:
        passes = f", while {host.passes} arrive" if host.passes else ""
        cure = f"raise its MTU and its switch's to {host.probed}; or {lower.format(host.passes or 'MTU')}"
        yield about.problem(
            "probe", Cause.MTU_TOO_SMALL, f"{host.probed} bytes are dropped without an ICMP error{passes}", cure
        )
        return

    if host.fragment and host.host_route.is_on_link:
        link = max(host.links, key=lambda each: each.mtu)
        own = mtu_from_fragment(host.fragment, link.mtu)
        if own > link.mtu:
            yield too_large(about, f"its own MTU is {own}", own, link)
        # Over a connection, Linux accepts packets above its own MTU by design, so a peer gets no warning.
        elif own < host.probed and not peer:
            text = f"its own MTU is {own}, so it may not always take {host.probed} bytes"
            yield about.warning("probe", Cause.MTU_TOO_SMALL, text, lower.format(own))
        else:
            yield about.ok("probe", f"it sends up to {own} bytes")


def check_neighbours(one: HostFacts, other: HostFacts) -> Iterator[Finding]:
    """Checks two hosts on one link. Their traffic bypasses the gateway, so nothing fits it to their MTUs."""
    about = About(f"Between {one.host_route.address} and {other.host_route.address}")
    yield about.ok("route", f"both are on {one.links[0].name}, so their traffic does not pass the gateway")
    if one.fragment and other.fragment and one.fragment != other.fragment:
        mtus = listed(mtu_from_fragment(each) for each in (one.fragment, other.fragment))
        text = f"their MTUs are {mtus}: TCP copes, but large UDP datagrams can be lost"
        yield about.warning("MTU", Cause.HOSTS_DIFFER, text, "give both one mode and one MTU")


def check_sweep(hosts: Sequence[dict[str, Any]]) -> Iterator[Finding]:
    """Compares each host that `doctor --hosts` found with the most common MTU and mode on its link."""

    def kind(host: dict[str, Any]) -> str:
        offer = {None: "", True: " and connected mode on offer", False: " and no connected mode"}
        return f"MTU {host['mtu']}{offer[host['offers_connected']]}"

    for link in dict.fromkeys(host["link"] for host in hosts):
        measured = [host for host in hosts if host["link"] == link and host["mtu"]]
        for usual, count in Counter(map(kind, measured)).most_common(1):
            yield About(link).ok("hosts", f"{count} of {counted(len(measured), 'host')} with {usual}")
            for host in measured:
                if kind(host) != usual:
                    name = host["address"] + (f' "{host["description"]}"' if host["description"] else "")
                    cure = "give every host of a link one mode and one MTU"
                    yield About(link).problem("differs", Cause.HOSTS_DIFFER, f"{name} has {kind(host)}", cure)
        for host in hosts:
            if host["link"] == link and len(host["claimants"]) > 1:
                yield duplicate(About(host["address"]), host["claimants"])
            elif host["link"] == link and not host["mtu"]:
                yield About(link).skipped("unknown", f"{host['address']} is there, but ping did not show its MTU")
