"""Tells `applianctl diagnose` what NAT and the firewall do to a flow that one host opens to another."""

from collections.abc import Iterator

from appliance.config.model import Config
from appliance.core.findings import About, Cause, Finding
from appliance.features.netfilter.config.firewall import FIREWALL
from appliance.features.netfilter.config.rules import Action
from appliance.features.netfilter.policy import FlowRule, Origin, matching_rules, nat_rule_for, punts_traffic
from appliance.policy.endpoints import Asked, Endpoint


def _cure(flow_rule: FlowRule, source: Endpoint, destination: Endpoint, asked: Asked | None) -> str:
    if flow_rule.origin is Origin.NAT:
        return f'add a "forward:" to that rule, or put {source.address} under its "except:"'
    settings = [f"protocol: {asked[0]}", *[f"ports: {asked[1]}"] * bool(asked[1])] if asked else []
    rule = ", ".join(["action: allow", f"from: {source.address}", f"to: {destination.address}", *settings])
    return f'put "- {{{rule}}}" first under "rules:" with "applianctl config edit"'


def check_flow(config: Config, source: Endpoint, destination: Endpoint, asked: Asked | None) -> Iterator[Finding]:
    about = About(f"{source.address} to {destination.address}")
    if not punts_traffic(config):
        return
    met, is_sure = matching_rules(config, source, destination, asked)
    denying = [flow_rule for flow_rule in met if flow_rule.rule.action is Action.DENY]
    what = " port ".join(map(str, filter(None, asked))) if asked else "everything"

    if is_sure and denying == met:
        cause, cure = (
            Cause.NAT if met[-1].origin is Origin.NAT else Cause.FIREWALL,
            _cure(met[-1], source, destination, asked),
        )
        yield about.problem("firewall", cause, f"{what} is dropped by {met[-1].name}", cure)
        return
    for flow_rule in denying:
        text = f"some traffic is dropped by {flow_rule.name}"
        yield about.warning("firewall", Cause.FIREWALL, text, "ask about one service, as in --port tcp/22")
    if not denying:
        yield about.ok("firewall", f"{what} is allowed by {met[-1].name}" if is_sure else f"{what} is allowed")
    if nat := nat_rule_for(config, source, destination):
        yield about.ok("NAT", f"it leaves by {nat.out} as {f'one of {nat.pool}' if nat.pool else 'the gateway'}")
    if FIREWALL.of(config).include:
        yield about.skipped("firewall", f'{FIREWALL.of(config).include} applies too; see "applianctl trace"')
