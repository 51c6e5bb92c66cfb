"""Merges the rules of the configs that are in force, which are two during a change. The newest comes first."""

import zlib
from collections.abc import Iterator, Mapping, Sequence

from appliance.core.varlink import Json
from appliance.features.netfilter import policy
from appliance.features.netfilter.chains import Chains
from appliance.features.netfilter.compiled import CompiledRules, CompiledVrf
from appliance.features.netfilter.config.rules import HostMatch
from appliance.features.netfilter.filters import Filter
from appliance.features.netfilter.tenant_chains import Tenant
from appliance.features.netfilter.tenant_routes import Throws

type Tables = Mapping[str, int]  # the routing table of each VRF that Linux has


def by_vrf(rule_sets: Sequence[CompiledRules]) -> dict[str | None, list[CompiledVrf]]:
    found: dict[str | None, list[CompiledVrf]] = {}
    for rule_set in rule_sets:
        for vrf, own in rule_set.vrfs.items():
            found.setdefault(vrf, []).append(own)
    return found


def _punting(rule_sets: Sequence[CompiledRules]) -> dict[str | None, list[CompiledVrf]]:
    return {vrf: own for vrf, own in by_vrf(rule_sets).items() if any(each.punts for each in own)}


def chains(rule_sets: Sequence[CompiledRules], tables: Tables) -> dict[int, list[Chains]]:
    """Returns the chains that each VRF's packets must pass, by its conntrack zone."""
    return {
        tables[vrf] if vrf else 0: list({each.chains.tag: each.chains for each in own}.values())
        for vrf, own in _punting(rule_sets).items()
        if vrf is None or vrf in tables
    }


def tenants(rule_sets: Sequence[CompiledRules], tables: Tables) -> Iterator[Tenant]:
    """A link or a pool can be only one tenant's, so the newest config decides about those."""
    newest, taken = rule_sets[0].vrfs, rule_sets[0].interfaces
    for vrf, own in by_vrf(rule_sets).items():
        if vrf and vrf in tables:
            links = {name for each in own for name in each.own if each is newest.get(vrf) or name not in taken}
            exits = {name for each in own for name in each.exits}
            ways = {name for each in own for name in each.own} | exits if any(each.punts for each in own) else ()
            yield Tenant(vrf, tables[vrf], sorted(links), newest[vrf].pools if vrf in newest else (), ways, exits)


def throws(rule_sets: Sequence[CompiledRules], tables: Tables) -> Throws:
    return {
        tables[vrf]: {prefix for each in own for prefix in each.throws}
        for vrf, own in _punting(rule_sets).items()
        if vrf and vrf in tables
    }


def _side(side: HostMatch) -> Json:
    return {"links": [*side.links], "within": [*side.prefixes], "except": [*side.exceptions]}


def for_dataplane(rule_sets: Sequence[CompiledRules], tables: Tables, site_digest: str, is_closed: bool) -> Json:
    """Returns the filters and the VRFs, as parameters of SetNetfilter."""
    pairs: list[policy.PuntFilter] = []
    filters: list[Filter] = []
    vrfs = []
    for vrf, own in by_vrf(rule_sets).items():
        pairs += policy.within_limits([pair for each in own for pair in each.punt_filters])
        pairs += dict.fromkeys(pair for each in own for pair in policy.exit_filters(each.own, each.exits))
        filters += dict.fromkeys(found for each in own for found in each.filters)
        if any(each.punts for each in own):
            pools = own[0].pools if vrf in rule_sets[0].vrfs else ()
            vrfs.append(
                {
                    "name": vrf or "default",
                    "zone": tables.get(vrf) if vrf else 0,
                    "digest": zlib.crc32(f"{own[0].chains.meaning} {site_digest} {is_closed}".encode()),
                    "pools": [{"first": pool.first, "last": pool.last} for pool in pools],
                }
            )
    punt_filters = [{"one": _side(one), "other": _side(other)} for one, other in pairs]
    return {"punt_filters": punt_filters, "filters": filters, "vrfs": vrfs}
