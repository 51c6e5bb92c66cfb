"""Reads the rules under `peers`."""

from collections.abc import Collection, Iterable, Iterator

from appliance.config.links import KNOWN_VRF, LinkReader
from appliance.config.model import Rule
from appliance.config.mtu_and_mode import Fault, rule_faults
from appliance.config.scalars import RuleMatch
from appliance.config.syntax.nodes import MappingNode, Node

MAX_RULE_RATES = 16384
_EXAMPLE = "- {match: 198.51.100.12, mtu: 1500}"


def read_rules(reader: LinkReader, node: Node) -> tuple[Rule, ...]:
    rules: dict[tuple[str | None, RuleMatch], Rule] = {}
    for item in reader.document.items(node, "peers", _EXAMPLE):
        settings = reader.read(Rule, item, "a rule", _EXAMPLE)
        if settings.lacks("match") and isinstance(item, MappingNode):
            reader.document.report(item, "this rule matches nothing", 'add "match:" with an address, prefix or GUID')
        if "match" not in settings.values or ("vrf" in settings.nodes and "vrf" not in settings.values):
            continue
        rule = Rule(**settings.values)
        if rule.vrf and KNOWN_VRF.read:
            KNOWN_VRF.read(reader, settings.nodes["vrf"], "vrf")
        if len(settings.nodes) == 1 + bool(rule.vrf) and not settings.has_faulty_key:
            reader.document.report(
                item, f"the rule for {rule.title} sets nothing", "add mode, mtu, mss or rate, or remove it"
            )
        if rules.setdefault((rule.vrf, rule.match), rule) is not rule:
            settings.report("match", f"there is already a rule for {rule.title}", "put all its settings in one rule")
        settings.report_all(rule_faults(rule, reader.subnets, reader.members))
    for _, message, hint in rate_faults(rules.values(), {link.vrf for link in reader.links.values()}):
        reader.document.report(node, message, hint)
    return tuple(rules.values())


def rate_faults(rules: Iterable[Rule], vrfs: Collection[str | None]) -> Iterator[Fault]:
    """Checks the number of rates. A rule for every VRF has one in each of `vrfs`."""
    count = sum(1 if rule.vrf else len(vrfs) for rule in rules if rule.rate)
    if count > MAX_RULE_RATES:
        message = f"the rules have {count} rates in all VRFs together, and there can be only {MAX_RULE_RATES}"
        yield "rate", message, 'give each rule its "vrf:", or limit links or prefixes instead of single hosts'
