"""Gathers all that one config needs from nftables and from the dataplane's filters."""

import hashlib
from dataclasses import dataclass

from appliance.config.model import Config
from appliance.features.netfilter import base_table, policy
from appliance.features.netfilter.chains import Chains, chains_for
from appliance.features.netfilter.config.firewall import FIREWALL
from appliance.features.netfilter.config.flows import FLOWS, FlowsConfig
from appliance.features.netfilter.filters import Filter, filters


@dataclass(slots=True, eq=False)
class CompiledRules:
    inputs: Config  # the config without its MTUs and modes, on which no rule depends
    topology: object  # the routes and addresses, which decide by which link a packet leaves
    # These are the twins and the VRF devices. In a VRF, the input hook sees the VRF's device instead of the twin.
    interfaces: frozenset[str]
    routed: tuple[str, ...]
    openings: str
    chains: Chains
    site_file: str | None
    punt_filters: list[policy.PuntFilter]
    link_pairs: set[tuple[str, str]]
    filters: list[Filter]
    flows: FlowsConfig
    has_partners: bool
    choosing_groups: frozenset[int]
    digest: str  # a hash of all that decides whether a packet may be forwarded


def compile_rules(config: Config) -> CompiledRules:
    """Works out the rules and filters for a config. This is slow if the config has many rules."""
    flow_rules, routed = list(policy.flow_rules(config)), config.links_in(None)
    chains, punt_filters = chains_for(config, flow_rules), policy.punt_filters(config, flow_rules)
    site_file = FIREWALL.of(config).include
    return CompiledRules(
        inputs=config.without_sizes(),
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
        has_partners=bool(config.virtual_groups),
        choosing_groups=policy.choosing_groups(config),
        digest=hashlib.sha256(repr((chains.tag, site_file, bool(punt_filters))).encode()).hexdigest()[:16],
    )
