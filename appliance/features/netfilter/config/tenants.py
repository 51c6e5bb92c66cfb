"""Where firewall rules meet VRFs, in which the firewall does not apply."""

from collections.abc import Iterator

from appliance.config.model import Config
from appliance.core.addresses import IPNetwork, Ranges
from appliance.features.netfilter.config.rules import Action, FirewallConfig, FirewallRule, HostMatch


def _places(config: Config) -> dict[str | None, Ranges]:
    """Each VRF's subnets and routed networks. A default route says nothing of where an address lies."""
    found: dict[str | None, list[IPNetwork]] = {vrf: [] for vrf in (None, *sorted(config.vrfs))}
    for link in config.twinned:
        found[link.vrf] += (own.network for own in link.addresses if own.version == 4 or not own.is_link_local)
    for route in config.routes:
        if route.to.prefixlen:
            found[route.vrf].append(route.to)
    return {vrf: Ranges(prefixes) for vrf, prefixes in found.items()}


def tenant_prefixes(config: Config, firewall: FirewallConfig) -> Iterator[tuple[FirewallRule, str, IPNetwork, str]]:
    """The addresses that rules name and that lie only in a VRF, with the rule, its key and that VRF."""
    if not (config.vrfs and firewall.rules):
        return
    places = _places(config)
    default = places.pop(None)
    for rule in firewall.rules:
        for key, side in (("from", rule.source), ("to", rule.destination)):
            # With a link, the rule is about packets that claim such an address there.
            for prefix in (each for each in side.prefixes if not (side.links or default.overlaps(each))):
                yield from ((rule, key, prefix, vrf) for vrf, own in places.items() if vrf and own.covers(prefix))


def links_left_out(config: Config, firewall: FirewallConfig) -> list[str]:
    """The links of VRFs whose traffic a site's file, or a deny rule that names no link, would otherwise cover."""
    general = [
        rule
        for rule in firewall.rules
        if rule.action is Action.DENY and not (rule.source.links or rule.destination.links)
    ]
    if not (config.vrfs and (general or firewall.include)):
        return []
    places = _places(config)

    def may_be_in(vrf: str, side: HostMatch) -> bool:
        return not side.prefixes or any(
            places[vrf].overlaps(each) or not places[None].covers(each) for each in side.prefixes
        )

    vrfs = {
        vrf
        for vrf in config.vrfs
        if firewall.include or any(may_be_in(vrf, r.source) and may_be_in(vrf, r.destination) for r in general)
    }
    return [link.name for link in config.twinned if link.vrf in vrfs]
