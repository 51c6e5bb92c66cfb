"""What `nat` and `firewall` mean: the clauses that judge a flow, and the traffic that Linux must see for them."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from ipaddress import ip_network

from appliance.addresses import IPAddress
from appliance.config.model import Action, Config, FirewallRule, NatRule, Party, PortForward, Ports

# The dataplane's bounds. Beyond them, more traffic is judged than need be.
_MAX_SELECTORS, _MAX_PREFIXES = 32, 64

type Selector = tuple[Party, Party]
type Asked = tuple[str, int | None]  # a protocol, and perhaps a port


class Origin(StrEnum):
    RULE = "rule"
    PORT_FORWARD = "port_forward"  # Matches only flows that came by it.
    OUTBOUND_ONLY = "outbound_only"
    NAT = "nat"


@dataclass(frozen=True, slots=True)
class Clause:
    """It speaks of a flow as seen from the host that opens it, and holds for both directions."""

    origin: Origin
    name: str
    rule: FirewallRule


@dataclass(frozen=True, slots=True)
class End:
    link: str
    address: IPAddress


def _routed(config: Config, but: tuple[str, ...] = ()) -> tuple[str, ...]:
    return tuple(link.name for link in config.twinned if link.vrf is None and link.name not in but)


def judged_links(config: Config) -> tuple[str, ...]:
    """Those between which Linux forwards."""
    return _routed(config) if selectors(config) else ()


def _target_of(config: Config, nat: NatRule, forward: PortForward) -> Party:
    return Party(_routed(config, (nat.out,)), (ip_network(forward.to),))


def _sides_of(config: Config, nat: NatRule) -> Selector:
    return Party((nat.out,), (), nat.exceptions), Party(_routed(config, (nat.out,)), nat.sources)


def clauses(config: Config) -> Iterator[Clause]:
    """The first that matches decides. A flow that matches none passes."""
    for number, rule in enumerate(config.firewall.rules, 1):
        yield Clause(Origin.RULE, f"firewall rule {number} ({rule})", rule)
    for nat in config.nat:
        for each in nat.forwards:
            ports = (Ports(each.to_port, each.to_port),)
            rule = FirewallRule(Action.ALLOW, Party((nat.out,)), _target_of(config, nat, each), (each.protocol,), ports)
            yield Clause(Origin.PORT_FORWARD, f"the forward of {each.protocol} port {each.port}", rule)
    if inside := config.firewall.outbound_only:
        rule = FirewallRule(Action.DENY, Party(_routed(config, inside)), Party(inside))
        yield Clause(Origin.OUTBOUND_ONLY, f"outbound_only on {', '.join(inside)}", rule)
    for number, nat in enumerate(config.nat, 1):
        name = f"NAT rule {number}, which lets nothing unasked in by {nat.out}"
        yield Clause(Origin.NAT, name, FirewallRule(Action.DENY, *_sides_of(config, nat)))


def selectors(config: Config) -> list[Selector]:
    """Traffic that no clause denies and no rule translates needs no judge."""

    def bounded(party: Party) -> Party:
        lists = (each if len(each) <= _MAX_PREFIXES else () for each in (party.prefixes, party.exceptions))
        return Party(party.links or _routed(config), *lists)

    everything = [(Party(_routed(config)), Party(_routed(config)))]
    if config.firewall.include:
        return everything
    pairs = [
        (bounded(each.rule.source), bounded(each.rule.destination))
        for each in clauses(config)
        if each.rule.action is Action.DENY
    ]
    # A port forward serves the hosts of `except` too, and the answers to them must be translated back.
    for nat in (nat for nat in config.nat if nat.exceptions and nat.forwards):
        targets = tuple(dict.fromkeys(ip_network(each.to) for each in nat.forwards))
        pairs.append((Party((nat.out,)), bounded(Party(_routed(config, (nat.out,)), targets))))
    for candidates in (pairs, [(Party(one.links), Party(other.links)) for one, other in pairs]):
        if len(set(candidates)) <= _MAX_SELECTORS:
            return list(dict.fromkeys(candidates))
    return everything


def judges_ipv6(config: Config) -> bool:
    return any(6 in one.versions & other.versions for one, other in selectors(config))


def _includes(party: Party, end: End) -> bool:
    return (not party.links or end.link in party.links) and party.has(end.address)


def matching_clauses(config: Config, source: End, destination: End, asked: Asked | None) -> tuple[list[Clause], bool]:
    """Those that such a new flow can meet, and whether it is sure to end at the last."""
    protocol, port = asked or (None, None)
    found = []
    for clause in clauses(config):
        rule = clause.rule
        is_between = _includes(rule.source, source) and _includes(rule.destination, destination)
        has_protocol = not rule.protocols or protocol in rule.protocols
        has_port = not rule.ports or (port is not None and any(port in each for each in rule.ports))
        may_match = (has_protocol or protocol is None) and (has_port or port is None)
        if is_between and may_match and clause.origin is not Origin.PORT_FORWARD:
            found.append(clause)
            if has_protocol and has_port:
                return found, True
    return found, False


def nat_rule_for(config: Config, source: End, destination: End) -> NatRule | None:
    for nat in config.nat:
        outside, inside = _sides_of(config, nat)
        if _includes(inside, source) and _includes(outside, destination):
            return nat
    return None


def would_translate_source(config: Config, source: IPAddress, destination: IPAddress, to: IPAddress) -> bool:
    """Whether a flow that has been given that address might get it today."""
    own = {link.name: {each.ip for each in link.addresses} for link in config.twinned}
    return any(
        Party((), nat.sources).has(source)
        and Party((), (), nat.exceptions).has(destination)
        and to in (nat.pool or own[nat.out])
        for nat in config.nat
    )


def would_forward(config: Config, protocol: str, asked: tuple[IPAddress, int], given: tuple[IPAddress, int]) -> bool:
    return any(
        (each.protocol, each.port, (each.to, each.to_port)) == (protocol, asked[1], given)
        and each.address in {None, asked[0]}
        for nat in config.nat
        for each in nat.forwards
    )
