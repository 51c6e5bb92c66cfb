"""Writes the part of FRR's config that comes from the section `bgp`, with one BGP instance for each VRF.

No line of an instance depends on another tenant, so a reload leaves alone the tenants that a change does not touch.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from ipaddress import summarize_address_range

from appliance.config.model import MAX_NEXT_HOPS, Config
from appliance.core.addresses import IPNetwork
from appliance.features.frr.config import BgpConfig, BgpNeighbour

# All tenants announce through this route map. FRR's reload starts vtysh anew for each line that it removes, so taking
# out the tenants' own lines would make a drain last minutes.
_WHILE_ACTIVE = "appliance-active"


@dataclass(slots=True)
class _Family:
    """What one VRF exchanges in one IP version."""

    neighbours: list[BgpNeighbour] = field(default_factory=list)
    own: list[IPNetwork] = field(default_factory=list)  # No route into these is accepted.
    subnets: list[IPNetwork] = field(default_factory=list)  # those that are announced
    pools: list[IPNetwork] = field(default_factory=list)  # likewise


def lines(config: Config, bgp: BgpConfig, is_inactive: bool) -> Iterator[str]:
    """An inactive gateway keeps its sessions, but announces nothing."""
    instances, own_ids = _instances(config, bgp, is_inactive), dict(bgp.own_ids)
    if any(instances):
        yield "bgp route-map delay-timer 1"
        yield from (f"route-map {_WHILE_ACTIVE} deny 1", "exit") * is_inactive
        yield from (f"route-map {_WHILE_ACTIVE} permit 2", "exit")
    for vrf, families in instances.items():
        for version, family in families.items():
            yield from _filters(vrf, version, family)
    for vrf, families in instances.items():
        yield f"router bgp {bgp.number}{f' vrf {vrf}' if vrf else ''}"
        yield f" bgp router-id {own_ids.get(vrf or '', bgp.router_id)}"
        yield from _instance(vrf, families)
        yield "exit"


def _instances(config: Config, bgp: BgpConfig, is_inactive: bool) -> dict[str | None, dict[int, _Family]]:
    families: defaultdict[tuple[str | None, int], _Family] = defaultdict(_Family)
    announced, with_pools = set(bgp.announce), set(bgp.announce_pools)
    for neighbour in bgp.neighbours:
        families[neighbour.vrf, neighbour.address.version].neighbours.append(neighbour)
    for link in config.twinned:
        for subnet in (own.network for own in link.addresses if not own.network.is_link_local):
            families[link.vrf, subnet.version].own.append(subnet)
            families[link.vrf, subnet.version].subnets += [subnet] * (link.name in announced)
    for pool in (pool for pool in config.pools if pool.link in with_pools):
        family = families[config.vrf_of(pool.link), pool.addresses.version]
        blocks = [*summarize_address_range(pool.addresses.first, pool.addresses.last)]
        family.own += blocks
        family.pools += blocks
    found: defaultdict[str | None, dict[int, _Family]] = defaultdict(dict)
    for vrf, version in sorted(families, key=lambda each: (each[0] or "", each[1])):
        family = families[vrf, version]
        if is_inactive and vrf is None:
            family.subnets, family.pools = [], []
        if family.neighbours:
            found[vrf][version] = family
    return found


def _filter_name(vrf: str | None, way: str) -> str:
    return f"appliance-{way}-{vrf}" if vrf else f"appliance-{way}"


def _filters(vrf: str | None, version: int, family: _Family) -> Iterator[str]:
    """Yields prefix lists that announce only the VRF's own subnets and pools, and accept no route into any of them."""
    ip, longest = ("ip", 32) if version == 4 else ("ipv6", 128)
    ours = [f"{each} le {longest}" if each.prefixlen < longest else each for each in family.own]
    rules = {
        "in": [*(f"deny {each}" for each in ours), "permit any"],
        "out": [*(f"permit {each}" for each in family.subnets + family.pools), "deny any"],
    }
    for way, own in rules.items():
        start, (*first, last) = f"{ip} prefix-list {_filter_name(vrf, way)} seq", dict.fromkeys(own)
        # The numbers leave room for a site's own entries before each of ours.
        yield from (f"{start} {1000 + 10 * n} {rule}" for n, rule in enumerate(first))
        yield f"{start} 1000000 {last}"


def _instance(vrf: str | None, families: dict[int, _Family]) -> Iterator[str]:
    yield " bgp log-neighbor-changes"
    yield " no bgp default ipv4-unicast"
    yield " bgp bestpath as-path multipath-relax"
    # Without this, a neighbour would keep our routes for two minutes after we have gone.
    yield " bgp graceful-restart restart-time 0"
    for each in (each for family in families.values() for each in family.neighbours):
        settings = f"remote-as {each.number}", *["bfd"] * each.uses_bfd, "timers 3 9", "timers connect 10"
        yield from (f" neighbor {each.address} {setting}" for setting in settings)
    for version, family in families.items():
        yield f" address-family ipv{version} unicast"
        yield from _announcements(family, f" route-map {_WHILE_ACTIVE}" if vrf else "")
        filters = [f"prefix-list {_filter_name(vrf, way)} {way}" for way in ("in", "out")]
        for each in family.neighbours:
            settings = "activate", *filters, f"maximum-prefix {each.route_limit} restart 5"
            yield from (f"  neighbor {each.address} {setting}" for setting in settings)
        yield f"  maximum-paths {MAX_NEXT_HOPS}"
        yield " exit-address-family"


def _announcements(family: _Family, condition: str) -> Iterable[str]:
    """FRR announces a network only while Linux has it on a twin with carrier.

    Linux has a pool as single addresses, and only while we answer for it. So a block of a pool is announced as the
    aggregate of its first address.
    """
    firsts = (f"{block.network_address}/{block.max_prefixlen}" for block in family.pools)
    networks = (f"  network {each}{condition}" for each in (*family.subnets, *firsts))
    aggregates = (f"  aggregate-address {block}" for block in family.pools if block.num_addresses > 1)
    return dict.fromkeys((*networks, *aggregates))
