"""All that one config asks of nftables, and of the dataplane's part in the firewall."""

import hashlib
from dataclasses import dataclass

from appliance.config.model import Config
from appliance.features.netfilter import base_table, policy
from appliance.features.netfilter.chains import Chains, chains_for
from appliance.features.netfilter.config.firewall import FIREWALL
from appliance.features.netfilter.config.flows import FLOWS, FlowsConfig
from appliance.features.netfilter.filters import Filter, filters


@dataclass(slots=True, eq=False)
class Protection:
    inputs: object
    topology: object  # what decides by which link a packet leaves
    interfaces: frozenset[str]  # the twins, and the VRFs, since input in a VRF counts as its device's
    routed: tuple[str, ...]
    openings: str
    chains: Chains
    site_file: str | None
    punt_filters: list[policy.PuntFilter]
    link_pairs: set[tuple[str, str]]
    filters: list[Filter]
    flows: FlowsConfig
    digest: str  # of all that decides whether a packet may be forwarded


def inputs_of(config: Config) -> object:
    """Is equal for configs that need the same rules. The openings count too, since a site's file can decide them."""
    return config.without_sizes(), base_table.openings(config)


def protection_for(config: Config) -> Protection:
    """It takes a while for large rules."""
    flow_rules, routed = list(policy.flow_rules(config)), config.routed_links()
    chains, punt_filters = chains_for(config, flow_rules), policy.punt_filters(config, flow_rules)
    site_file = FIREWALL.of(config).include
    return Protection(
        inputs=inputs_of(config),
        topology=(config.routes, [(link.name, link.addresses, link.vrf) for link in config.twinned]),
        interfaces=frozenset({link.name for link in config.twinned} | config.vrfs),
        routed=routed,
        openings=base_table.openings(config),
        chains=chains,
        site_file=site_file,
        punt_filters=punt_filters,
        link_pairs=policy.link_pairs(punt_filters),
        filters=filters(config),
        flows=FLOWS.of(config),
        digest=hashlib.sha256(repr((chains.tag, site_file, bool(punt_filters))).encode()).hexdigest()[:16],
    )
