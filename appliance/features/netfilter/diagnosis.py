"""Tells `applianctl diagnose` what NAT and the firewall do to a flow that one host opens to another."""

from collections.abc import Iterator

from appliance.config.model import Config
from appliance.core.addresses import IPAddress
from appliance.core.findings import About, Cause, Finding
from appliance.features.netfilter.config.nat import NatRule, PortForward
from appliance.features.netfilter.config.rules import Action, HostMatch
from appliance.features.netfilter.policy import (
    FlowRule,
    Origin,
    forwarded_addresses,
    forwards_in_order,
    matching_rules,
    nat_rule_for,
    public_addresses,
)
from appliance.features.netfilter.vrf_policy import VrfPolicy, policies
from appliance.policy.endpoints import Asked, Endpoint, Forwarded


def policy_for(config: Config, *ends: Endpoint) -> VrfPolicy:
    """A flow between a tenant and a link of the default VRF is the tenant's."""
    return policies(config)[next(filter(None, (config.vrf_of(each.link) for each in ends)), None)]


def _forwards_from(policy: VrfPolicy, source: Endpoint) -> Iterator[tuple[NatRule, PortForward]]:
    """Yields the port forwards that the host can use, from outside or from inside."""
    for nat, each in forwards_in_order(policy):
        if source.link == nat.out:
            may_use = HostMatch((), nat.destinations).has(source.address)
        else:
            hosts = tuple(prefix for own in policy.nat.values() if own.out == nat.out for prefix in own.sources)
            may_use = source.link in policy.own and HostMatch((), hosts).has(source.address)
        if may_use and nat.version == source.address.version:
            yield nat, each


def forward_for(config: Config, source: Endpoint, address: IPAddress, asked: Asked) -> Forwarded | None:
    for policy in policies(config).values():
        for nat, each in _forwards_from(policy, source):
            if address in forwarded_addresses(policy, nat, each) and (
                each.port is None or (each.protocol, each.port) == asked
            ):
                return Forwarded(policy.vrf, each.to, each.to_port or asked[1])
    return None


def _cure(policy: VrfPolicy, flow_rule: FlowRule, source: Endpoint, destination: Endpoint, asked: Asked | None) -> str:
    for _, each in _forwards_from(policy, source) if flow_rule.origin is not Origin.RULE else ():
        if (each.to, (each.protocol, each.to_port)) == (destination.address, asked):
            where = each.address or f"the gateway's address on {source.link}"
            return f"connect to port {each.port} of {where}, which is forwarded there"
    if flow_rule.origin is Origin.NAT:
        exception = "" if source.link in policy.exits else f', or put {source.address} under its "except:"'
        return f'add a "forward:" to that rule{exception}'
    settings = [f"protocol: {asked[0]}", *[f"ports: {asked[1]}"] * bool(asked[1])] if asked else []
    settings += [f"vrf: {policy.vrf}"] if policy.vrf else []
    rule = ", ".join(["action: allow", f"from: {source.address}", f"to: {destination.address}", *settings])
    return f'put "- {{{rule}}}" first under "rules:" with "applianctl config edit"'


def check_flow(
    config: Config, source: Endpoint, destination: Endpoint, asked: Asked | None, is_forwarded: bool = False
) -> Iterator[Finding]:
    about = About(f"{source.address} to {destination.address}")
    policy = policy_for(config, source, destination)
    if not policy.punts:
        return
    nat = None if is_forwarded else nat_rule_for(policy, source, destination)
    if config.vrf_of(source.link) != config.vrf_of(destination.link) and not (nat or is_forwarded):
        text = f"no NAT rule lets this host of VRF {policy.vrf} out by {destination.link}"
        yield about.problem("NAT", Cause.NAT, text, f'add one with "vrf: {policy.vrf}", or widen its "from:" or "to:"')
        return
    met, is_sure = matching_rules(policy, source, destination, asked)
    if is_forwarded:  # A port forward overrides all but the rules that are written under `rules`.
        met = [flow_rule for flow_rule in met if flow_rule.origin is Origin.RULE]
        is_sure = bool(met)
    denying = [flow_rule for flow_rule in met if flow_rule.rule.denies]
    what = " port ".join(map(str, filter(None, asked))) if asked else "everything"

    if is_sure and denying == met:
        cause, cure = (
            Cause.NAT if met[-1].origin is Origin.NAT else Cause.FIREWALL,
            _cure(policy, met[-1], source, destination, asked),
        )
        yield about.problem(
            "firewall",
            cause,
            f"{what} is {'rejected' if met[-1].rule.action is Action.REJECT else 'dropped'} by {met[-1].name}",
            cure,
        )
        return
    for flow_rule in denying:
        text = f"some traffic is dropped by {flow_rule.name}"
        yield about.warning("firewall", Cause.FIREWALL, text, "ask about one service, as in --port tcp/22")
    if not denying:
        yield about.ok("firewall", f"{what} is allowed by {met[-1].name}" if is_sure else f"{what} is allowed")
    if nat:
        shared = [each.first for each in public_addresses(config, nat) if each.first in config.virtual_on(nat.out)]
        public = (
            f"{'one of ' * (nat.pool.num_addresses > 1)}{nat.pool}"
            if nat.pool
            else " or ".join(map(str, shared)) or "the gateway"
        )
        yield about.ok("NAT", f"it leaves by {nat.out} as {public}")
    if policy.include:
        yield about.skipped("firewall", f'{policy.include} applies too; see "applianctl trace"')
