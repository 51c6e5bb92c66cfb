"""Works out what `nat` and `firewall` mean: which rules decide about a flow, and which traffic must be punted."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from ipaddress import ip_network
from itertools import filterfalse

from appliance.config.model import Config
from appliance.config.values import default_route
from appliance.core.addresses import AddressRange, IPAddress, IPNetwork, Ranges, is_mapped, prefixes_of
from appliance.core.limits import MAX_LINKS, MAX_PUNT_FILTERS, MAX_PUNT_PREFIXES
from appliance.features.netfilter.config.nat import NAT, NatRule, PortForward
from appliance.features.netfilter.config.rules import Action, FirewallRule, HostMatch, Ports
from appliance.features.netfilter.vrf_policy import VrfPolicy, policies
from appliance.policy.endpoints import Asked, Endpoint

type PuntFilter = tuple[HostMatch, HostMatch]


class Origin(StrEnum):
    RULE = "rule"
    PORT_FORWARD = "port_forward"  # Such a rule matches only the flows that came in through a port forward.
    OUTBOUND_ONLY = "outbound_only"
    NAT = "nat"


@dataclass(frozen=True, slots=True)
class FlowRule:
    """A rule that the config states or implies.

    It describes a flow as seen from the host that opens it, and applies to both directions.
    """

    origin: Origin
    name: str
    rule: FirewallRule
    number: int = 0  # the place of a firewall rule in the config


def punts_traffic(config: Config) -> bool:
    """Returns whether any forwarded traffic has to pass through Linux."""
    return any(policy.punts for policy in policies(config).values())


def _sides_of(policy: VrfPolicy, nat: NatRule) -> PuntFilter:
    """Returns the matches for the hosts outside a NAT rule and for those inside it, in that order."""
    return HostMatch((nat.out,), nat.destinations, nat.exceptions), HostMatch(_inside_links(policy, nat), nat.sources)


def _inside_links(policy: VrfPolicy, nat: NatRule) -> tuple[str, ...]:
    return tuple(name for name in policy.own if name != nat.out)


def _places(policy: VrfPolicy) -> dict[str, Ranges]:
    """Returns the subnets and routed networks of each link in the VRF, without default routes."""
    places = {name: [own.network for own in policy.config.addresses_on(name)] for name in policy.own}
    for route in policy.routes:
        if route.to.prefixlen:
            places[route.link].append(route.to)
    return {name: Ranges(prefixes) for name, prefixes in places.items()}


def hidden_links(places: Mapping[str, Ranges], nat: NatRule) -> tuple[str, ...]:
    """Returns the links that have the NAT rule's hosts.

    If the config does not show where some of those hosts are, it returns every link but the rule's `out`.
    """
    others = [name for name in places if name != nat.out]
    holders = [{name for name in others if places[name].overlaps(source)} for source in nat.sources]
    return tuple(name for name in others if any(name in each or not each for each in holders))


def _rules_for_nat(policy: VrfPolicy) -> Iterator[FlowRule]:
    """Yields the deny rules that NAT implies.

    Each NAT rule blocks unasked traffic to its own hosts. It then blocks such traffic to all other addresses on those
    hosts' links, in both IPv4 and IPv6.
    """

    def flow_rule(number: int, nat: NatRule, inside: HostMatch) -> FlowRule:
        name = f"NAT rule {number}, which lets nothing unasked in by {nat.out}"
        return FlowRule(Origin.NAT, name, FirewallRule(Action.DENY, HostMatch((nat.out,), (), nat.exceptions), inside))

    for number, nat in policy.nat.items():
        yield flow_rule(number, nat, _sides_of(policy, nat)[1])
    # The hosts of another NAT rule are left to that rule, because it may have other exceptions.
    hosts = {
        out: tuple(source for nat in policy.nat.values() if nat.out == out for source in nat.sources)
        for out in {nat.out for nat in policy.nat.values()}
    }
    places = _places(policy) if policy.nat else {}
    for number, nat in policy.nat.items():
        if links := hidden_links(places, nat):
            yield flow_rule(number, nat, HostMatch(links, (), hosts[nat.out]))


def _rule_for_forward(policy: VrfPolicy, nat: NatRule, each: PortForward) -> FlowRule:
    target = HostMatch(_inside_links(policy, nat), (ip_network(each.to),))
    if each.to_port is None:
        return FlowRule(Origin.PORT_FORWARD, "one-to-one NAT", FirewallRule(Action.ALLOW, destination=target))
    rule = FirewallRule(Action.ALLOW, HostMatch(), target, (each.protocol,), (Ports(each.to_port, each.to_port),))
    return FlowRule(Origin.PORT_FORWARD, f"the forward of {each.protocol} port {each.port}", rule)


def flow_rules(policy: VrfPolicy) -> Iterator[FlowRule]:
    """Yields all the rules in order. The first that matches a flow decides, and a flow that matches none passes."""
    for number, rule in policy.rules.items():
        yield FlowRule(Origin.RULE, f"firewall rule {rule.name or number} ({rule})", rule, number)
    for nat in policy.nat.values():
        yield from (_rule_for_forward(policy, nat, each) for each in nat.forwards)
    if (inside := policy.outbound_only) and (outside := policy.links(*inside)):
        rule = FirewallRule(Action.DENY, HostMatch(outside), HostMatch(inside))
        yield FlowRule(Origin.OUTBOUND_ONLY, f"outbound_only on {', '.join(inside)}", rule)
    yield from _rules_for_nat(policy)


def alike_links(policy: VrfPolicy, all_rules: Iterable[FlowRule]) -> list[list[str]]:
    """Returns the groups of two or more links that the rules treat alike. Each match names all of a group or none."""
    lists = {frozenset(side.links) for each in all_rules for side in (each.rule.source, each.rule.destination)}
    groups: dict[tuple[bool, ...], list[str]] = {}
    for name in policy.links():
        groups.setdefault(tuple(name in each for each in lists), []).append(name)
    return [each for each in groups.values() if len(each) > 1]


def _bounded(policy: VrfPolicy, side: HostMatch) -> HostMatch:
    """Returns a form of the match that the dataplane can hold, with only the VRF's own links.

    A list of prefixes that is too long is left out, so that more traffic is punted. IPv4-mapped prefixes are left out
    too, because the dataplane would read them as IPv4. It drops packets with such addresses anyway.
    """
    lists = (each if len(each) <= MAX_PUNT_PREFIXES else () for each in (side.prefixes, side.exceptions))
    links = tuple(name for name in side.links or policy.own if name not in policy.exits)
    return HostMatch(links, *(tuple(filterfalse(is_mapped, each)) for each in lists))


def punt_filters(policy: VrfPolicy, all_rules: Iterable[FlowRule]) -> list[PuntFilter]:
    """Returns the punt filters within the VRF. Only traffic on which some rule could act has to pass through Linux."""
    if policy.include and policy.own:
        return [(HostMatch(policy.own), HostMatch(policy.own))]
    pairs = [(each.rule.source, each.rule.destination) for each in all_rules if each.rule.is_felt]
    # A port forward also serves the hosts under `except`, and the answers to them must be translated back.
    for nat in (nat for nat in policy.nat.values() if nat.exceptions and nat.forwards):
        targets = tuple(dict.fromkeys(ip_network(each.to) for each in nat.forwards))
        pairs.append((HostMatch((nat.out,)), HostMatch(_inside_links(policy, nat), targets)))
    bounded = ((_bounded(policy, one), _bounded(policy, other)) for one, other in pairs)
    return within_limits([(one, other) for one, other in bounded if one.links and other.links])


def exit_filters(own: tuple[str, ...], exits: tuple[str, ...]) -> list[PuntFilter]:
    """Returns the filter that tells the dataplane by which links a tenant may leave. All that traffic is punted."""
    return [(HostMatch(own), HostMatch(exits))] if exits else []


def throws(policy: VrfPolicy) -> list[IPNetwork]:
    """Returns what a tenant reaches by the default VRF's routes. That includes its port forwards, from inside."""
    found: list[IPNetwork] = []
    for nat in (each for each in policy.nat.values() if each.out in policy.exits):
        found += nat.destinations or [default_route(nat.version)]
        found += prefixes_of(nat.pool) if nat.pool and nat.forwards else ()
    return found


def within_limits(pairs: Sequence[PuntFilter]) -> list[PuntFilter]:
    """Returns few enough punt filters for the dataplane, which cover at least the same traffic as `pairs`."""
    for candidates in (pairs, [(HostMatch(one.links), HostMatch(other.links)) for one, other in pairs]):
        if len(unique := dict.fromkeys(candidates)) <= MAX_PUNT_FILTERS:
            return list(unique)
    names = tuple(dict.fromkeys(name for pair in pairs for side in pair for name in side.links))
    # An old and a new config together may name more links than one side can hold.
    sides = [HostMatch(names[start : start + MAX_LINKS]) for start in range(0, len(names), MAX_LINKS)]
    return [(one, other) for place, one in enumerate(sides) for other in sides[place:]]


def covers_ipv6(pairs: Iterable[PuntFilter]) -> bool:
    return any(6 in one.versions & other.versions for one, other in pairs)


def _includes(side: HostMatch, end: Endpoint) -> bool:
    return (not side.links or end.link in side.links) and side.has(end.address)


def matching_rules(
    policy: VrfPolicy, source: Endpoint, destination: Endpoint, asked: Asked | None
) -> tuple[list[FlowRule], bool]:
    """Returns the rules that a new flow could match, and whether it is sure to match the last of them.

    There can be several if `asked` leaves the protocol or the port open.
    """
    protocol, port = asked or (None, None)
    found = []
    for flow_rule in flow_rules(policy):
        rule = flow_rule.rule
        is_between = _includes(rule.source, source) and _includes(rule.destination, destination)
        has_protocol = not rule.protocols or protocol in rule.protocols
        has_port = not rule.ports or (port is not None and any(port in each for each in rule.ports))
        may_match = (has_protocol or protocol is None) and (has_port or port is None)
        if is_between and may_match and flow_rule.origin is not Origin.PORT_FORWARD:
            found.append(flow_rule)
            if has_protocol and has_port:
                return found, True
    return found, False


def nat_rule_for(policy: VrfPolicy, source: Endpoint, destination: Endpoint) -> NatRule | None:
    for nat in policy.nat.values():
        outside, inside = _sides_of(policy, nat)
        if _includes(inside, source) and _includes(outside, destination):
            return nat
    return None


def public_addresses(config: Config, nat: NatRule) -> dict[AddressRange, list[int]]:
    """Returns the addresses that the rule may translate to, each with the IDs of the groups whose master uses it.

    They are the rule's pool, or else each group's first virtual address on `out`, or else that link's first address.
    A gateway that is master of several groups, or of none, uses the first.
    """
    if nat.pool:
        return {} if nat.is_blocked else {nat.pool: []}

    def first(addresses: Iterable[IPAddress]) -> AddressRange | None:
        usable = (each for each in addresses if each.version == nat.version and not each.is_link_local)
        return next((AddressRange(each, each) for each in usable), None)

    own = first(each.ip for each in config.addresses_on(nat.out))
    found: dict[AddressRange, list[int]] = {}
    for group in config.virtual_groups:
        # On standby, the virtual addresses still belong to the old router, which would get the answers.
        shared = None if group.is_standby else first(group.on(nat.out))
        if first(each.address for each in group.addresses) and (public := shared or own):
            found.setdefault(public, []).append(group.id)
    return dict(sorted(found.items(), key=lambda each: each[0] == own)) or ({own: []} if own else {})


def choosing_groups(config: Config) -> frozenset[int]:
    """Returns the IDs of the groups on whose master it depends which address a flow is translated to."""
    choices = (public_addresses(config, nat) for nat in NAT.of(config))
    return frozenset(number for each in choices if len(each) > 1 for groups in each.values() for number in groups)


def forwarded_addresses(policy: VrfPolicy, nat: NatRule, forward: PortForward) -> list[IPAddress]:
    """Returns the addresses of the gateway on which the port is forwarded."""
    if forward.address:
        return [forward.address]
    found = [address for each in policy.nat.values() if each.out == nat.out for address in each.pool or ()]
    if nat.out not in policy.exits:
        found += [*(each.ip for each in policy.config.addresses_on(nat.out)), *policy.config.virtual_on(nat.out)]
    return [each for each in dict.fromkeys(found) if each.version == nat.version and not each.is_link_local]


def forwards_in_order(policy: VrfPolicy) -> list[tuple[NatRule, PortForward]]:
    """Returns the port forwards. Those for one address come first, so that they take precedence."""
    found = ((nat, each) for nat in policy.nat.values() for each in nat.forwards)
    return sorted(found, key=lambda pair: pair[1].address is None)


def would_forward(policy: VrfPolicy, protocol: str, asked: tuple[IPAddress, int], given: tuple[IPAddress, int]) -> bool:
    """Returns whether a port forward translates the address and port `asked` to `given`."""
    return any(
        each.to == given[0]
        and (each.port is None or (each.protocol, each.port, each.to_port) == (protocol, asked[1], given[1]))
        and each.address in {None, asked[0]}
        for nat in policy.nat.values()
        for each in nat.forwards
    )
