"""Declares and checks the config section `nat`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from ipaddress import ip_network

from appliance.config import kinds, values
from appliance.config.claims import Conflict, Pool
from appliance.config.keys import Kind, key
from appliance.config.links import ROUTED_LINK, LinkReader
from appliance.config.model import Config, Section, uses_dhcp
from appliance.config.syntax.nodes import Node
from appliance.core.addresses import AddressRange, IPAddress, IPNetwork, Ranges
from appliance.core.errors import Refused
from appliance.features.netfilter.config.pools import TakenAddresses, shared_addresses
from appliance.features.netfilter.config.rules import parse_prefixes

MAX_POOL = 256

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
    port: int = key(kinds.number("port", 1, 65535), "The port that the world connects to.", required=True)
    # The key `to` sets both this field and `to_port`.
    to: IPAddress = key(
        kinds.scalar(_parse_target, kinds.TEXT_OR_NUMBER),
        "The host that gets it, like 198.51.100.11, or 198.51.100.11:22 for another port.",
        required=True,
    )
    to_port: int = field()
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
    out: str = key(ROUTED_LINK, "The link or bridge that leads to the world.", required=True)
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
    is_blocked: bool = False  # It is set if no address of the pool is free. Nothing may then leave by this rule.


def _read_rules(reader: LinkReader, node: Node) -> tuple[NatRule, ...]:
    forwarded: set[tuple[object, ...]] = set()
    rules = (_read_rule(reader, item, forwarded) for item in reader.document.items(node, "nat", _EXAMPLE))
    return tuple(filter(None, rules))


def _read_rule(reader: LinkReader, node: Node, forwarded: set[tuple[object, ...]]) -> NatRule | None:
    settings = reader.read(NatRule, node, "a NAT rule", _EXAMPLE)
    if not settings.check_complete():
        return None

    rule = NatRule(**settings.values)
    version, out = rule.sources[0].version, reader.twinned(rule.out)
    for name, others in (("from", rule.sources), ("pool", [rule.pool] if rule.pool else [])):
        if any(each.version != version for each in others):
            settings.report(name, "this NAT rule mixes IPv4 and IPv6", "write one for each")
    own = reader.subnets_of(out, version, with_link_local=False)
    if not (own or (version == 4 and uses_dhcp(out))) and reader.are_subnets_complete:
        settings.report("out", f"{out.name} has no IPv{version} address", "give it one")
    if all(own.covering(source.network_address, source.prefixlen) for source in rule.sources):
        settings.report("out", f"{rule.sources[0]} is on {out.name} itself", "name the link that leads to the world")
    for clash in (each for address in rule.pool or () for each in reader.subnets.owners(address)):
        if clash.vrf is None and clash.link != out.name:
            hint = f"use addresses that lead to {out.name}"
            settings.report("pool", f"{clash.own.ip} is the address of {clash.link}", hint)

    items = reader.document.items(settings.nodes.get("forward"), "forward", _FORWARD_EXAMPLE)
    hosts = Ranges(rule.sources if items else ())
    forwards = (_read_forward(reader, item, rule, hosts, forwarded) for item in items)
    return settings.gave(replace(rule, forwards=tuple(filter(None, forwards))))


def _read_forward(
    reader: LinkReader, node: Node, rule: NatRule, hosts: Ranges, forwarded: set[tuple[object, ...]]
) -> PortForward | None:
    """`hosts` are the rule's sources, and `forwarded` collects the ports that earlier forwards have taken."""
    settings = reader.read(PortForward, node, "a port forward", _FORWARD_EXAMPLE)
    if not settings.check_complete():
        return None

    host, port = settings.values.pop("to")
    forward = PortForward(to=host, to_port=port or settings.values["port"], **settings.values)
    if reader.subnets.owner_in(None, host):
        settings.report("to", f"{host} is the gateway's own address", "name a host behind it")
    elif not hosts.covers(ip_network(host)):
        settings.report("to", f"{host} is not among the hosts of this NAT rule", 'name one that "from:" covers')
    address = forward.address
    owner = address and (reader.virtual.get((None, address)) or reader.subnets.owner_in(None, address))
    if address and owner != rule.out and not (rule.pool and address in rule.pool):
        settings.report("address", f"{address} is neither on {rule.out} nor in the pool", "name one that is")
    elif address and address.version != host.version:
        settings.report("address", "this port forward mixes IPv4 and IPv6", "use addresses of one kind")
    if (place := (rule.out, host.version, address, forward.protocol, forward.port)) in forwarded:
        settings.report("port", f"{forward.protocol} port {forward.port} is forwarded already", "use another")
    forwarded.add(place)
    return settings.gave(forward)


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
            for each in (each for each in nat.forwards if each.to in shared):
                yield Conflict(each, "to", f"{each.to} is {shared[each.to]} of the gateway", "name a host behind it")

    def warnings(self, config: Config) -> Iterator[str]:
        for out, version in dict.fromkeys((nat.out, nat.sources[0].version) for nat in self.of(config) if not nat.pool):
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
            nat = replace(nat, forwards=tuple(each for each in nat.forwards if each.to not in shared))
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
