"""All that one config asks of nftables, and of the dataplane's part in the firewall."""

import hashlib
from dataclasses import dataclass, replace

from appliance.config.model import Config, FlowsConfig, uses_dhcp
from appliance.linux import firewall, judging_rules
from appliance.policy import judging
from appliance.policy.filters import Filter, filters
from appliance.services import frr


@dataclass(slots=True, eq=False)
class Protection:
    inputs: object
    topology: object  # what decides by which link a packet leaves
    interfaces: frozenset[str]  # the twins, and the VRFs, since input in a VRF counts as its device's
    routed: tuple[str, ...]
    openings: str
    chains: judging_rules.Chains
    site_file: str | None
    selectors: list[judging.Selector]
    link_pairs: set[tuple[str, str]]
    filters: list[Filter]
    flows: FlowsConfig
    digest: str  # of all that decides whether a packet may be forwarded


def inputs_of(config: Config) -> object:
    """Equal for configs that differ only in what set-mtu and set-mode change."""
    links = [(link.name, link.addresses, link.vrf, link.reverse_path, link.bridge) for link in config.links]
    return (
        replace(config, links=(), rules=(), outline=None),
        links,
        [link.name for link in config.links if uses_dhcp(link)],
        frr.only_dialled(config),
    )


def protection_for(config: Config) -> Protection:
    """It takes a while for large rules."""
    clauses, routed = list(judging.clauses(config)), judging.routed_links(config)
    chains, selectors = judging_rules.chains(config, clauses), judging.selectors(config, clauses)
    site_file = config.firewall.include
    return Protection(
        inputs=inputs_of(config),
        topology=(config.routes, [(link.name, link.addresses, link.vrf) for link in config.twinned]),
        interfaces=frozenset({link.name for link in config.twinned} | config.vrfs),
        routed=routed,
        openings=firewall.openings(config),
        chains=chains,
        site_file=site_file,
        selectors=selectors,
        link_pairs=judging.link_pairs(selectors),
        filters=filters(config),
        flows=config.flows,
        digest=hashlib.sha256(repr((chains.tag, site_file, bool(selectors))).encode()).hexdigest()[:16],
    )
