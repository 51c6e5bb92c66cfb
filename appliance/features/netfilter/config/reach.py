"""Finds the firewall rules that seem to cover a VRF in which they do not apply."""

from collections.abc import Iterator

from appliance.config.model import Config
from appliance.core.addresses import IPNetwork, Ranges
from appliance.features.netfilter.config.nat import exits_of
from appliance.features.netfilter.config.rules import FirewallConfig, FirewallRule, HostMatch


def _places(config: Config) -> dict[str | None, Ranges]:
    """Returns each VRF's subnets and routed networks.

    Default routes are left out, because they do not show where an address lies.
    """
    found: dict[str | None, list[IPNetwork]] = {vrf: [] for vrf in (None, *sorted(config.vrfs))}
    for link in config.twinned:
        found[link.vrf] += (own.network for own in link.addresses if own.version == 4 or not own.is_link_local)
    for route in config.routes:
        if route.to.prefixlen:
            found[route.vrf].append(route.to)
    return {vrf: Ranges(prefixes) for vrf, prefixes in found.items()}


def tenant_prefixes(config: Config, firewall: FirewallConfig) -> Iterator[tuple[FirewallRule, str, IPNetwork, str]]:
    """Yields each prefix that lies only in a tenant's VRF, but that a rule of the default VRF names.

    Each comes as (rule, key, prefix, VRF).
    """
    rules = [rule for rule in firewall.rules if rule.vrfs == (None,)]
    if not (config.vrfs and rules):
        return
    places = _places(config)
    default = places.pop(None)
    for rule in rules:
        for key, side in (("from", rule.source), ("to", rule.destination)):
            # A rule that also names a link is valid. It matches packets that claim such an address on that link.
            for prefix in (each for each in side.prefixes if not (side.links or default.overlaps(each))):
                yield from ((rule, key, prefix, vrf) for vrf, own in places.items() if vrf and own.covers(prefix))


def links_left_out(config: Config, firewall: FirewallConfig) -> list[str]:
    """Returns the tenants' links that an administrator might wrongly expect the firewall to cover.

    Those are the links whose traffic would match a site's own file, or a deny rule that names no link. A tenant that
    has rules of its own has not been forgotten.
    """
    general = [rule for rule in firewall.rules if rule.denies and not (rule.source.links or rule.destination.links)]
    named = {vrf for rule in firewall.rules for vrf in rule.vrfs} | {*firewall.include_vrfs}
    forgotten = config.vrfs - named - {*map(config.vrf_of, firewall.outbound_only)}
    general = [rule for rule in general if rule.vrfs == (None,)]
    if not (forgotten and (general or firewall.include)):
        return []
    places = _places(config)

    def may_be_in(vrf: str, side: HostMatch) -> bool:
        return not side.prefixes or any(
            places[vrf].overlaps(each) or not places[None].covers(each) for each in side.prefixes
        )

    vrfs = {
        vrf
        for vrf in forgotten
        if firewall.include or any(may_be_in(vrf, r.source) and may_be_in(vrf, r.destination) for r in general)
    }
    return [link.name for link in config.twinned if link.vrf in vrfs]


def tenants_past_rules(config: Config, firewall: FirewallConfig) -> list[str]:
    """Returns the tenants that share a link on which a rule of the default VRF denies traffic to or from anywhere.

    A tenant whose own rules name that link has not been forgotten.
    """
    guarded = {
        name
        for rule in firewall.rules
        if rule.denies and rule.vrfs == (None,)
        for one, other in ((rule.source, rule.destination), (rule.destination, rule.source))
        if other == HostMatch()
        for name in one.links
    }
    own = {
        (vrf, name)
        for rule in firewall.rules
        for name in guarded.intersection(rule.source.links + rule.destination.links)
        for vrf in rule.vrfs
    }
    return [
        vrf
        for vrf, exits in exits_of(config).items()
        if vrf and any(x in guarded and (vrf, x) not in own for x in exits)
    ]
