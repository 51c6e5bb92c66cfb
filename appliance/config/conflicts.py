"""Settings that are each well formed, but that cannot work as they stand or together.

A new config is refused for them. A stored one must still start, so `without_conflicts` makes it safe to run.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from ipaddress import ip_network
from itertools import groupby

from appliance.addresses import AddressRange, IPAddress, is_martian
from appliance.config.model import MAX_FILTERED_VALUES, Config, NatRule, format_match
from appliance.config.subnets import Subnet, Subnets
from appliance.config.tenants import tenant_prefixes

_NOT_FORWARDED = "rules apply only to what it forwards; for a port forward, name the host behind it"


@dataclass(frozen=True, slots=True)
class Conflict:
    item: object  # the part of the config that has it
    key: str
    message: str
    hint: str


def find_conflicts(config: Config) -> list[Conflict]:
    shared = shared_addresses(config)
    return [
        *_in_links(config),
        *_in_routes(config, shared),
        *_in_nat(config, shared),
        *_in_rules(config, shared),
        *_in_services(config, shared),
    ]


def without_conflicts(config: Config) -> Config:
    """A pool keeps its longest run of free addresses. With none, nothing leaves by its rule."""
    if not any(nat.pool or nat.forwards for nat in config.nat):
        return config
    used, shared, own = _used_addresses(config), shared_addresses(config), _routed_subnets(config)

    def safe(nat: NatRule) -> NatRule:
        nat = replace(nat, forwards=tuple(each for each in nat.forwards if each.to not in shared))
        if nat.pool is None:
            return nat
        runs = groupby(nat.pool, lambda address: _why_not_free(config, nat, address, used, own) is None)
        longest = max((list(run) for is_free, run in runs if is_free), key=len, default=[])
        return replace(nat, pool=AddressRange(longest[0], longest[-1])) if longest else replace(nat, is_blocked=True)

    return replace(config, nat=tuple(map(safe, config.nat)))


def shared_addresses(config: Config) -> dict[IPAddress, str]:
    """The addresses that the gateway answers for besides its links' own, and what each is."""
    pooled = {address: "in a NAT pool" for nat in config.nat for address in nat.pool or ()}
    virtual = (each.address for group in config.redundancy for each in group.addresses)
    return pooled | dict.fromkeys(virtual, "a virtual address")


def has_too_many_values(config: Config) -> bool:
    """Whether the rules are more than the dataplane can hold, for traffic that it has to check by itself."""
    lists = (
        (rule.source.prefixes, rule.destination.prefixes, rule.ports, rule.protocols) for rule in config.firewall.rules
    )
    is_checked = config.bridges or config.multicast.learn or config.multicast.groups or any(tenant_prefixes(config))
    return bool(is_checked) and sum(len(each) for four in lists for each in four) > MAX_FILTERED_VALUES


def _in_links(config: Config) -> Iterator[Conflict]:
    for link in config.twinned:
        for own in (own for own in link.addresses if is_martian(own.ip)):
            yield Conflict(link.name, "addresses", f"{own.ip} is never routed", f"give {link.name} another address")


def _reserved(config: Config) -> dict[tuple[str, IPAddress], str]:
    """The addresses of each link's subnets that no host can have."""
    found = {}
    for link in config.twinned:
        for subnet in (own.network for own in link.addresses if own.network.num_addresses > 2):
            found[link.name, subnet[0]] = f"the address of the subnet {subnet}"
            if subnet.version == 4:
                found[link.name, subnet[-1]] = f"the broadcast address of {subnet}"
    return found


def _in_routes(config: Config, shared: dict[IPAddress, str]) -> Iterator[Conflict]:
    """A router in a pool is reported as the pool's fault."""
    reserved, hint = _reserved(config), "use the address of the next router"
    for route in config.routes:
        if route.via and (what := reserved.get((route.link, route.via))):
            yield Conflict(route, "via", f"{route.via} is {what}", hint)
        elif route.via in shared and route.via in config.virtual_on(route.link):
            yield Conflict(route, "via", f"{route.via} is a virtual address of the gateway", hint)
    for neighbour in config.bgp.neighbours if config.bgp else ():
        if neighbour.address in config.virtual_on(neighbour.link):
            yield Conflict(neighbour, "address", f"{neighbour.address} is a virtual address of the gateway", hint)


def _used_addresses(config: Config) -> dict[IPAddress, str]:
    """Those of the default VRF that the config knows to be somebody else's, or nobody's."""
    routed = {link.name for link in config.twinned if link.vrf is None}
    found = {address: what for (link, address), what in _reserved(config).items() if link in routed}
    found |= {route.via: "a router" for route in config.routes if route.via and route.vrf is None}
    found |= {each.address: "a BGP neighbour" for each in config.bgp.neighbours} if config.bgp else {}
    found |= dict.fromkeys(config.dns.servers, "a name server")
    for dhcp in config.dhcp:
        found |= dict.fromkeys(dhcp.relay, "a DHCP server")
        found |= {lease.address: "a fixed lease" for lease in dhcp.leases}
    return found


def _routed_subnets(config: Config) -> Subnets:
    return Subnets(Subnet(own, link.name, None) for link in config.twinned if not link.vrf for own in link.addresses)


def _why_not_free(
    config: Config, nat: NatRule, address: IPAddress, used: dict[IPAddress, str], own: Subnets
) -> str | None:
    if address in used:
        return used[address]
    if is_martian(address) or (address.version == 6 and address.is_link_local):
        return "never routed"
    if any(dhcp.range and address in dhcp.range for dhcp in config.dhcp):
        return "in a DHCP range"
    near = max(own.covering(address), key=lambda each: each.own.network.prefixlen, default=None)
    return f"in the subnet {near.own.network} of {near.link}" if near and near.link != nat.out else None


def _in_nat(config: Config, shared: dict[IPAddress, str]) -> Iterator[Conflict]:
    has_pool = any(nat.pool for nat in config.nat)
    used, own = (_used_addresses(config), _routed_subnets(config)) if has_pool else ({}, Subnets())
    for nat in config.nat:
        for address in nat.pool or ():
            if what := _why_not_free(config, nat, address, used, own):
                message = f"the pool {nat.pool} holds {address}, which is {what}"
                yield Conflict(nat, "pool", message, "name a range of free addresses")
                break
        for each in (each for each in nat.forwards if each.to in shared):
            yield Conflict(each, "to", f"{each.to} is {shared[each.to]} of the gateway", "name a host behind it")


def _in_rules(config: Config, shared: dict[IPAddress, str]) -> Iterator[Conflict]:
    hosts = {ip_network(address): what for address, what in shared.items()}
    for rule in config.firewall.rules if hosts else ():
        if own := next((prefix for prefix in rule.destination.prefixes if prefix in hosts), None):
            yield Conflict(rule, "to", f"{own.network_address} is {hosts[own]} of the gateway", _NOT_FORWARDED)
    if has_too_many_values(config):
        message = f"with a bridge or multicast, rules can name only {MAX_FILTERED_VALUES} prefixes, ports and protocols"
        yield Conflict(config.firewall.rules[-1], "action", message, 'move the longest lists to "include:"')
    for rule, key, prefix, vrf in tenant_prefixes(config):
        message = f"{format_match(prefix)} lies only in the VRF {vrf}, where the firewall does not apply"
        yield Conflict(rule, key, message, "remove it from the rule")


def _in_services(config: Config, shared: dict[IPAddress, str]) -> Iterator[Conflict]:
    """What is also in a pool is reported as the pool's fault."""
    virtual = [each.address for group in config.redundancy for each in group.addresses]
    for address in virtual:
        message = f"{address} is {shared[address]} of the gateway"
        if address in config.dns.servers:
            yield Conflict(config.dns, "servers", message, "name the servers that it is to ask")
        for dhcp in config.dhcp:
            if address in dhcp.relay:
                yield Conflict(dhcp, "relay", message, "name the DHCP server")
            if dhcp.range and address in dhcp.range:
                yield Conflict(dhcp, "range", message, "name a range without it")
            for lease in (lease for lease in dhcp.leases if lease.address == address):
                yield Conflict(lease, "address", message, "use a free address")
