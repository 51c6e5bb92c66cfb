"""Writes the part of our nftables table that keeps tenants apart.

Each packet of a tenant gets the number of the tenant's routing table as its mark and as its conntrack zone. That is
decided by its link, or by its destination if it comes from outside to the tenant's pool. The mark then selects the
tenant's chains, and its routes (see tenant_routes.py).
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from appliance.core.addresses import AddressRange
from appliance.features.netfilter.dropping import dropped
from appliance.features.netfilter.marks import OF_A_TENANT, TABLE_IN_MARK
from appliance.features.netfilter.rule_writer import FAMILIES, range_text
from appliance.linux.netfilter.nft_table import LAST, Item, braced, chain, hook

# This set has the conntrack zones that may open no flow. It is filled on its own, even during a change.
OVER_QUOTA = "over_quota"

_BEFORE_REASSEMBLY, _AFTER_DNAT = -450, -99
_CROSSING = f'{dropped("vrf_crossing")} comment "the rule that only NAT leads out of a VRF"'


@dataclass(frozen=True, slots=True)
class Tenant:
    vrf: str
    table: int
    links: Collection[str]
    pools: Collection[AddressRange]
    # Linux may forward the tenant's packets by these links, of which `exits` are in the default VRF.
    ways: Collection[str]
    exits: Collection[str]


def _entering(field: str, places: Iterable[tuple[str, Tenant]]) -> str:
    jumps = [f"{place} : goto enter_{tenant.table}" for place, tenant in places]
    return f"{field} vmap {braced(jumps)}" if jumps else ""


def _pools(tenants: Iterable[Tenant], version: int) -> Iterable[tuple[str, Tenant]]:
    return ((range_text(pool), tenant) for tenant in tenants for pool in tenant.pools if pool.version == version)


def _pairs(tenants: Iterable[tuple[Tenant, Iterable[str]]]) -> Item:
    pairs = [f'{tenant.table} . "{name}"' for tenant, names in tenants for name in sorted(names)]
    return Item("type mark . ifname", f"elements = {braced(pairs)}" if pairs else "")


def zoning(tenants: Collection[Tenant]) -> Mapping[str, Item]:
    """Returns the chains that give packets their mark and zone. The gateway's own traffic in a VRF needs them too."""
    interfaces = [(f'"{name}"', tenant) for tenant in tenants for name in (tenant.vrf, *tenant.links)]
    by_pool = (_entering(f"iifname @twins {family} daddr", _pools(tenants, each)) for each, family in FAMILIES.items())
    return {
        **{f"chain enter_{x.table}": chain(f"meta mark set {x.table} ct zone set {x.table}") for x in tenants},
        "set tenants": Item("type ifname", f"elements = {braced(name for name, _ in interfaces)}"),
        "set vrfs": Item("type ifname", f"elements = {braced((tenant.vrf for tenant in tenants), '"')}"),
        f"set {OVER_QUOTA}": Item("typeof ct zone"),
        "chain check_quota": chain(
            f'ct status ! confirmed ct zone @{OVER_QUOTA} {dropped("tracking_quota")} comment "the quota of its VRF"'
        ),
        "chain zone_in": chain(
            _entering("iifname", interfaces), *by_pool, declaration=hook("filter", "prerouting", _BEFORE_REASSEMBLY)
        ),
        "chain zone_out": chain(
            _entering("oifname", interfaces), declaration=hook("filter", "output", _BEFORE_REASSEMBLY)
        ),
        # What NAT does not pass on from a pool is for the gateway itself, in the default VRF.
        "chain after_dnat": chain(
            "iifname @tenants accept",
            "ct status snat,dnat accept",
            f"iifname @twins {OF_A_TENANT} meta mark set 0",
            declaration=hook("filter", "prerouting", _AFTER_DNAT),
        ),
    }


def guarding(tenants: Collection[Tenant], departures: Iterable[str]) -> Mapping[str, Item]:
    """Returns the chains that confine forwarded packets. `departures` jump to the chains that let some out."""
    return {
        "set entrances": _pairs((each, [each.vrf, *each.exits]) for each in tenants if each.ways),
        "set ways": _pairs((each, each.ways) for each in tenants),
        "chain tenant_forward": chain(
            "meta mark . iifname @entrances meta mark . oifname @ways goto check_flow", _CROSSING
        ),
        "chain departure": chain(
            'oifname "lo" accept',
            "oifname @tenants accept",
            *departures,
            f"{OF_A_TENANT} {_CROSSING}",
            declaration=hook("filter", "postrouting", LAST),
        ),
    }


# These come before the default VRF's rule in the forward chain. The second stops a packet whose mark a site's own rule
# has changed.
FORWARDING = f"{OF_A_TENANT} goto tenant_forward", f"iifname @twins ct zone != 0 {_CROSSING}"


def jumps(chains: Mapping[int, str]) -> str:
    """Returns the statement that jumps to the chain of a packet's tenant, given the chains by routing table."""
    return f"{TABLE_IN_MARK} vmap {braced(f'{table} : jump {name}' for table, name in chains.items())}"
