"""Gathers all that one config needs from nftables and from the dataplane's filters."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from appliance.config.model import Config
from appliance.core.addresses import AddressRange, IPNetwork
from appliance.features.netfilter import base_table, policy
from appliance.features.netfilter.chains import Chains, chains_for
from appliance.features.netfilter.config.firewall import FIREWALL, has_too_many_values
from appliance.features.netfilter.config.flows import FLOWS, FlowsConfig
from appliance.features.netfilter.filters import Filter, filters
from appliance.features.netfilter.vrf_policy import VrfPolicy, policies


@dataclass(frozen=True, slots=True)
class CompiledVrf:
    own: tuple[str, ...]
    exits: tuple[str, ...]
    pools: list[AddressRange]
    throws: list[IPNetwork]  # A tenant reaches these by the default VRF's routes.
    chains: Chains
    has_site_file: bool
    punt_filters: list[policy.PuntFilter]
    filters: list[Filter]

    @property
    def punts(self) -> bool:
        return bool(self.punt_filters or self.exits)


@dataclass(slots=True, eq=False)
class CompiledRules:
    inputs: Config  # the config without its MTUs and modes, on which no rule depends
    topology: object  # the routes and addresses, which decide by which link a packet leaves
    # These are the twins and the VRF devices. In a VRF, the input hook sees the VRF's device instead of the twin.
    interfaces: frozenset[str]
    openings: str
    vrfs: Mapping[str | None, CompiledVrf]
    site_file: str | None
    flows: FlowsConfig
    has_partners: bool
    choosing_groups: frozenset[int]
    digest: str  # a hash of all that decides whether a packet may be forwarded
    punts: bool
    covers_ipv6: bool


def _compile_vrf(own: VrfPolicy, is_too_large: bool) -> CompiledVrf:
    flow_rules = list(policy.flow_rules(own))
    punt_filters = policy.punt_filters(own, flow_rules)
    return CompiledVrf(
        own.own,
        own.exits,
        own.pools,
        policy.throws(own),
        chains_for(own, flow_rules, [*punt_filters, *policy.exit_filters(own.own, own.exits)]),
        bool(own.include),
        punt_filters,
        filters(own, is_too_large),
    )


def compile_rules(config: Config) -> CompiledRules:
    """Works out the rules and filters for a config. This is slow if the config has many rules."""
    site_file, is_too_large = FIREWALL.of(config).include, has_too_many_values(config)
    vrfs = {vrf: _compile_vrf(own, is_too_large) for vrf, own in policies(config).items()}
    described = [(each.chains.tag, each.punts, each.has_site_file) for each in vrfs.values()], site_file
    return CompiledRules(
        inputs=config.without_sizes(),
        topology=(config.routes, [(link.name, link.addresses, link.vrf) for link in config.twinned]),
        interfaces=frozenset({link.name for link in config.twinned} | config.vrfs),
        openings=base_table.openings(config),
        vrfs=vrfs,
        site_file=site_file,
        flows=FLOWS.of(config),
        has_partners=bool(config.virtual_groups),
        choosing_groups=policy.choosing_groups(config),
        digest=hashlib.sha256(repr(described).encode()).hexdigest()[:16],
        punts=any(each.punts for each in vrfs.values()),
        covers_ipv6=any(
            policy.covers_ipv6(each.punt_filters) or any(pool.version == 6 for pool in each.pools)
            for each in vrfs.values()
        ),
    )
