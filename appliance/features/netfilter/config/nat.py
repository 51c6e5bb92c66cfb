"""Declares and checks the config section `nat`."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from ipaddress import ip_network

from appliance.config import kinds, values
from appliance.config.claims import Conflict, Pool
from appliance.config.keys import Kind, Settings, key
from appliance.config.links import KNOWN_VRF, TWINNED_LINK, LinkReader
from appliance.config.model import Config, Section, uses_dhcp
from appliance.config.syntax.nodes import Node
from appliance.core.addresses import AddressRange, IPAddress, IPNetwork, Ranges, is_never_routed
from appliance.core.errors import Refused
from appliance.features.netfilter.config.pools import TakenAddresses, shared_addresses
from appliance.features.netfilter.config.rules import parse_prefixes

MAX_POOL = 256
MAX_DESTINATIONS = 64

_EXAMPLE = "- {from: 198.51.100.0/24, out: eth0}"
_FORWARD_EXAMPLE = "- {port: 2222, to: 198.51.100.11:22}"


def _parse_forwarded_protocol(text: str) -> str:
    if (protocol := values.parse_protocol(text)) not in {"tcp", "udp"}:
        raise Refused(f"{text} cannot be forwarded by port", "use tcp or udp")
    return protocol


def _parse_target(text: str) -> tuple[IPAddress, int | None]:
    if found := re.fullmatch(r"\[(.*)\]:(.*)", text) or re.fullmatch(r"([^:]*):([^:]*)", text):
        return values.parse_address(found[1]), values.parse_port(found[2])
    return values.parse_address(text), None


def _parse_pool(text: str) -> AddressRange:
    pool = values.parse_range(text)
    if pool.num_addresses > MAX_POOL:
        raise Refused(f"the pool {text} has more than {MAX_POOL} addresses", "name a part of it")
    return pool


def _read_prefixes(reader: LinkReader, node: Node, name: str) -> tuple[IPNetwork, ...]:
    items = reader.document.one_or_more(node, name, "[198.51.100.0/24]")
    return tuple(dict.fromkeys(each for item in items for each in reader.document.value(item, parse_prefixes) or ()))


_PREFIXES = Kind(kinds.one_or_list(kinds.TEXT), _read_prefixes)


@dataclass(frozen=True, slots=True, kw_only=True)
class PortForward:
    # One-to-one NAT forwards everything, and has None as both ports.
    port: int | None = key(kinds.number("port", 1, 65535), "The port that the world connects to.", required=True)
    # The key `to` sets both this field and `to_port`.
    to: IPAddress = key(
        kinds.scalar(_parse_target, kinds.TEXT_OR_NUMBER),
        "The host that gets it, like 198.51.100.11, or 198.51.100.11:22 for another port.",
        required=True,
    )
    to_port: int | None = field()
    protocol: str = key(kinds.scalar(_parse_forwarded_protocol, kinds.TEXT_OR_NUMBER), "tcp or udp.", default="tcp")
    address: IPAddress | None = key(
        kinds.ADDRESS,
        "The one address of the link or the pool on which the port is forwarded.",
        default=None,
        shown="all",
    )


@dataclass(frozen=True, slots=True)
class NatRule:
    sources: tuple[IPNetwork, ...] = key(
        _PREFIXES,
        "The hosts that are hidden: addresses, ranges and prefixes of one family.",
        name="from",
        required=True,
    )
    out: str = key(TWINNED_LINK, "The link or bridge that leads to the world.", required=True)
    exceptions: tuple[IPNetwork, ...] = key(
        _PREFIXES, "Outside hosts whose traffic is routed without NAT, in both directions.", name="except", default=()
    )
    pool: AddressRange | None = key(
        kinds.scalar(_parse_pool),
        f"Up to {MAX_POOL} addresses to hide behind. By default, the link's virtual address, or else its own.",
        default=None,
    )
    forwards: tuple[PortForward, ...] = key(
        kinds.list_of(PortForward), "Ports that lead inward.", name="forward", default=()
    )
    is_one_to_one: bool = key(
        kinds.SWITCH,
        "With one host and a pool of one address, everything that is sent to that address goes to the host.",
        name="one_to_one",
        default=False,
    )
    # After reading, this is always the VRF of the rule's hosts, even if the file did not give one.
    vrf: str | None = key(
        KNOWN_VRF, "The tenant that may leave by this link of the default VRF.", default=None, shown="that of out"
    )
    destinations: tuple[IPNetwork, ...] = key(
        _PREFIXES, "The only outside hosts that such a tenant may reach.", name="to", default=(), shown="any"
    )
    is_blocked: bool = False  # It is set if no address of the pool is free. Nothing may then leave by this rule.

    @property
    def version(self) -> int:
        return self.sources[0].version


def exits_of(config: Config) -> dict[str | None, tuple[str, ...]]:
    """Returns the links of the default VRF by which each tenant may leave."""
    found: dict[str | None, tuple[str, ...]] = {}
    for nat in NAT.of(config):
        if nat.vrf != config.vrf_of(nat.out) and nat.out not in found.get(nat.vrf, ()):
            found[nat.vrf] = *found.get(nat.vrf, ()), nat.out
    return found


def _read_rules(reader: LinkReader, node: Node) -> tuple[NatRule, ...]:
    forwarded: set[tuple[object, ...]] = set()
    rules = (_read_rule(reader, item, forwarded) for item in reader.document.items(node, "nat", _EXAMPLE))
    return tuple(filter(None, rules))


def _read_rule(reader: LinkReader, node: Node, forwarded: set[tuple[object, ...]]) -> NatRule | None:
    settings = reader.read(NatRule, node, "a NAT rule", _EXAMPLE)
    if not settings.check_complete():
        return None

    rule = NatRule(**settings.values)
    version, out = rule.version, reader.twinned(rule.out)
    rule = rule if "vrf" in settings.nodes else replace(rule, vrf=out.vrf)
    for name, others in (("from", rule.sources), ("pool", [rule.pool] if rule.pool else []), ("to", rule.destinations)):
        if any(each.version != version for each in others):
            settings.report(name, "this NAT rule mixes IPv4 and IPv6", "write one for each")
    own = reader.subnets_of(out, version, with_link_local=False)
    if not (own or (version == 4 and uses_dhcp(out))) and reader.are_subnets_complete:
        settings.report("out", f"{out.name} has no IPv{version} address", "give it one")
    if rule.vrf != out.vrf:
        _check_exit(reader, settings, rule)
    elif rule.destinations:
        settings.report("to", '"to" is only for a tenant that leaves by another VRF\'s link', "use a firewall rule")
    elif all(own.covering(source.network_address, source.prefixlen) for source in rule.sources):
        settings.report("out", f"{rule.sources[0]} is on {out.name} itself", "name the link that leads to the world")
    for clash in (each for address in rule.pool or () for each in reader.subnets.within(out.vrf).owners(address)):
        if clash.link != out.name or rule.vrf != out.vrf or rule.is_one_to_one:
            hint = f"use free addresses that lead to {out.name}"
            settings.report("pool", f"{clash.own.ip} is the address of {clash.link}", hint)
    if rule.is_one_to_one:
        return _one_to_one(settings, rule)

    items = reader.document.items(settings.nodes.get("forward"), "forward", _FORWARD_EXAMPLE)
    hosts = Ranges(rule.sources if items else ())
    forwards = (_read_forward(reader, item, rule, hosts, forwarded) for item in items)
    return settings.gave(replace(rule, forwards=tuple(filter(None, forwards))))


def _check_exit(reader: LinkReader, settings: Settings, rule: NatRule) -> None:
    if other := reader.twinned(rule.out).vrf:
        settings.report("out", f"{rule.out} is in the VRF {other}", "tenants can share only links of the default VRF")
    elif not rule.pool:
        message = f"{rule.vrf} needs addresses of its own on {rule.out}, by which its answers are told apart"
        settings.report("vrf", message, 'add "pool:" with at least one free address')
    if rule.exceptions:
        settings.report("except", "a tenant can leave its VRF only through NAT", 'remove "except:"')
    if len(rule.destinations) > MAX_DESTINATIONS:
        settings.report("to", f"these are more than {MAX_DESTINATIONS} prefixes", "use wider ones, and a firewall rule")
    for prefix in filter(is_never_routed, rule.destinations):
        settings.report("to", f"{prefix} is multicast, loopback or link-local, and is never routed", "remove it")


def _one_to_one(settings: Settings, rule: NatRule) -> NatRule | None:
    if rule.pool is None or rule.pool.num_addresses > 1 or sum(each.num_addresses for each in rule.sources) > 1:
        hint = "write it like {from: 198.51.100.11, out: eth0, pool: 192.0.2.11, one_to_one: on}"
        settings.report("one_to_one", "one-to-one NAT takes one host, and a pool of one address", hint)
        return None
    if "forward" in settings.nodes:
        settings.report("forward", "one-to-one NAT forwards every port already", "limit them with a firewall rule")
    forward = PortForward(port=None, to=rule.sources[0].network_address, to_port=None, address=rule.pool.first)
    return settings.gave(replace(rule, forwards=(forward,)))


def _read_forward(
    reader: LinkReader, node: Node, rule: NatRule, hosts: Ranges, forwarded: set[tuple[object, ...]]
) -> PortForward | None:
    """`hosts` are the rule's sources, and `forwarded` collects the ports that earlier forwards have taken."""
    settings = reader.read(PortForward, node, "a port forward", _FORWARD_EXAMPLE)
    if not settings.check_complete():
        return None

    host, port = settings.values.pop("to")
    forward = PortForward(to=host, to_port=port or settings.values["port"], **settings.values)
    if reader.subnets.owner_in(rule.vrf, host):
        settings.report("to", f"{host} is the gateway's own address", "name a host behind it")
    elif not hosts.covers(ip_network(host)):
        settings.report("to", f"{host} is not among the hosts of this NAT rule", 'name one that "from:" covers')
    address = forward.address
    owner = address and (reader.virtual.get((rule.vrf, address)) or reader.subnets.owner_in(rule.vrf, address))
    if address and rule.vrf != reader.twinned(rule.out).vrf and not (rule.pool and address in rule.pool):
        settings.report("address", f"{address} is not in the tenant's pool", "name one that is")
    elif address and owner != rule.out and not (rule.pool and address in rule.pool):
        settings.report("address", f"{address} is neither on {rule.out} nor in the pool", "name one that is")
    elif address and address.version != host.version:
        settings.report("address", "this port forward mixes IPv4 and IPv6", "use addresses of one kind")
    if (place := (rule.vrf, rule.out, host.version, address, forward.protocol, forward.port)) in forwarded:
        settings.report("port", f"{forward.protocol} port {forward.port} is forwarded already", "use another")
    forwarded.add(place)
    return settings.gave(forward)


def _sharing(config: Config, virtual: Container[tuple[str | None, IPAddress]]) -> Iterator[Conflict]:
    """Yields the rules that need a pool or a host for themselves, and do not have it."""
    owners: dict[tuple[str | None, IPAddress], NatRule] = {}
    earlier: defaultdict[tuple[str | None, str], list[IPNetwork]] = defaultdict(list)
    for nat in NAT.of(config):
        outside = config.vrf_of(nat.out)
        for address in nat.pool or ():
            other = owners.setdefault((outside, address), nat)
            if other is not nat and (other.vrf != nat.vrf or other.is_one_to_one or nat.is_one_to_one):
                whose = f"the VRF {other.vrf or 'default'}" if other.vrf != nat.vrf else "another rule"
                yield Conflict(nat, "pool", f"{address} is also in a pool of {whose}", "give each its own addresses")
                break
            if (outside, address) in virtual and (nat.vrf != outside or nat.is_one_to_one):
                yield Conflict(nat, "pool", f"{address} is a virtual address", "use a free address")
        if nat.is_one_to_one and Ranges(earlier[nat.vrf, nat.out]).covers(nat.sources[0]):
            yield Conflict(nat, "from", f"an earlier rule translates {nat.forwards[0].to}", "put this rule first")
        earlier[nat.vrf, nat.out] += () if nat.destinations else nat.sources


class _Nat(Section[tuple[NatRule, ...]]):
    def pools(self, config: Config) -> Iterable[Pool]:
        return (Pool(nat.out, nat.pool) for nat in self.of(config) if nat.pool and not nat.is_blocked)

    def conflicts(self, config: Config) -> Iterator[Conflict]:
        shared, taken = shared_addresses(config), TakenAddresses(config) if config.pools else None
        for nat in self.of(config):
            for address in nat.pool or ():
                if taken and (what := taken.why_not_free(address, nat.out)):
                    message = f"the pool {nat.pool} holds {address}, which is {what}"
                    yield Conflict(nat, "pool", message, "name a range of free addresses")
                    break
            for each in (each for each in nat.forwards if each.to in shared[nat.vrf]):
                message = f"{each.to} is {shared[nat.vrf][each.to]} of the gateway"
                owner, name = (nat, "from") if nat.is_one_to_one else (each, "to")
                yield Conflict(owner, name, message, "name a host behind it")
        groups = config.virtual_groups
        yield from _sharing(config, {(config.vrf_of(x.link), x.address) for group in groups for x in group.addresses})

    def warnings(self, config: Config) -> Iterator[str]:
        for out, version in dict.fromkeys((nat.out, nat.version) for nat in self.of(config) if not nat.pool):
            if config.virtual_groups and all(each.version != version for each in config.virtual_on(out)):
                yield (
                    f"nat: {out} has no virtual IPv{version} address, so flows get this gateway's own and end in a "
                    'failover; add one under "redundancy:"'
                )

    def made_safe(self, config: Config) -> Config:
        """Drops the port forwards that lead to the gateway itself, and shrinks each pool to free addresses.

        A pool keeps its longest run of free addresses. If it has none, its rule is blocked.
        """
        shared, taken = shared_addresses(config), TakenAddresses(config) if config.pools else None

        def safe(nat: NatRule) -> NatRule:
            nat = replace(nat, forwards=tuple(each for each in nat.forwards if each.to not in shared[nat.vrf]))
            if nat.pool is None or taken is None:
                return nat
            free = taken.longest_free_run(nat.pool, nat.out)
            return replace(nat, pool=free) if free else replace(nat, is_blocked=True)

        return self.changed(config, tuple(map(safe, self.of(config))))


NAT = _Nat(
    "nat",
    kinds.list_of(NatRule, _read_rules),
    "Hides hosts behind the gateway's address. The first rule that matches counts.",
    default=(),
)
