"""Tells `applianctl diagnose` what NAT and the firewall do to a flow that one host opens to another."""

from collections.abc import Iterator

from appliance.config.model import Config
from appliance.core.addresses import IPAddress
from appliance.core.findings import About, Cause, Finding
from appliance.features.netfilter.config.firewall import FIREWALL
from appliance.features.netfilter.config.nat import NAT, PortForward
from appliance.features.netfilter.config.rules import Action
from appliance.features.netfilter.policy import (
    FlowRule,
    Origin,
    matching_rules,
    nat_rule_for,
    public_addresses,
    punts_traffic,
)
from appliance.policy.endpoints import Asked, Endpoint


def _forwards_from(config: Config, source: Endpoint) -> list[PortForward]:
    """Returns the port forwards that the host can use. As in the rules, those for one address come first."""
    found = (each for nat in NAT.of(config) if nat.out == source.link for each in nat.forwards)
    return sorted((each for each in found if each.to.version == source.address.version), key=lambda x: not x.address)


def forward_for(config: Config, source: Endpoint, address: IPAddress, asked: Asked) -> tuple[IPAddress, int] | None:
    own = [each.ip for link in config.twinned if link.name == source.link for each in link.addresses]
    pools = (nat.pool for nat in NAT.of(config) if nat.out == source.link and nat.pool)
    is_ours = address in (*own, *config.virtual_on(source.link)) or any(address in pool for pool in pools)
    for each in _forwards_from(config, source):
        if (each.protocol, each.port) == asked and (each.address == address if each.address else is_ours):
            return each.to, each.to_port
    return None


def _cure(config: Config, flow_rule: FlowRule, source: Endpoint, destination: Endpoint, asked: Asked | None) -> str:
    for each in _forwards_from(config, source) if flow_rule.origin is not Origin.RULE else ():
        if (each.to, (each.protocol, each.to_port)) == (destination.address, asked):
            where = each.address or f"the gateway's address on {source.link}"
            return f"connect to port {each.port} of {where}, which is forwarded there"
    if flow_rule.origin is Origin.NAT:
        return f'add a "forward:" to that rule, or put {source.address} under its "except:"'
    settings = [f"protocol: {asked[0]}", *[f"ports: {asked[1]}"] * bool(asked[1])] if asked else []
    rule = ", ".join(["action: allow", f"from: {source.address}", f"to: {destination.address}", *settings])
    return f'put "- {{{rule}}}" first under "rules:" with "applianctl config edit"'


def check_flow(
    config: Config, source: Endpoint, destination: Endpoint, asked: Asked | None, is_forwarded: bool = False
) -> Iterator[Finding]:
    about = About(f"{source.address} to {destination.address}")
    if not punts_traffic(config):
        return
    met, is_sure = matching_rules(config, source, destination, asked)
    if is_forwarded:  # A port forward overrides all but the rules that are written under `rules`.
        met = [flow_rule for flow_rule in met if flow_rule.origin is Origin.RULE]
        is_sure = bool(met)
    denying = [flow_rule for flow_rule in met if flow_rule.rule.action is Action.DENY]
    what = " port ".join(map(str, filter(None, asked))) if asked else "everything"

    if is_sure and denying == met:
        cause, cure = (
            Cause.NAT if met[-1].origin is Origin.NAT else Cause.FIREWALL,
            _cure(config, met[-1], source, destination, asked),
        )
        yield about.problem("firewall", cause, f"{what} is dropped by {met[-1].name}", cure)
        return
    for flow_rule in denying:
        text = f"some traffic is dropped by {flow_rule.name}"
        yield about.warning("firewall", Cause.FIREWALL, text, "ask about one service, as in --port tcp/22")
    if not denying:
        yield about.ok("firewall", f"{what} is allowed by {met[-1].name}" if is_sure else f"{what} is allowed")
    if not is_forwarded and (nat := nat_rule_for(config, source, destination)):
        shared = [each.first for each in public_addresses(config, nat) if each.first in config.virtual_on(nat.out)]
        public = f"one of {nat.pool}" if nat.pool else " or ".join(map(str, shared)) or "the gateway"
        yield about.ok("NAT", f"it leaves by {nat.out} as {public}")
    if FIREWALL.of(config).include:
        yield about.skipped("firewall", f'{FIREWALL.of(config).include} applies too; see "applianctl trace"')
