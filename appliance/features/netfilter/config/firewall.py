"""Reads the section `firewall`, and checks it against the rest of the config."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from ipaddress import ip_network

from appliance.config import kinds
from appliance.config.claims import Conflict
from appliance.config.links import LinkReader
from appliance.config.model import Config, Section
from appliance.config.scalars import format_match
from appliance.config.syntax.nodes import Node
from appliance.core.errors import listed
from appliance.features.netfilter.config.pools import shared_addresses
from appliance.features.netfilter.config.rules import FirewallConfig, FirewallRule
from appliance.features.netfilter.config.tenants import links_left_out, tenant_prefixes

MAX_FIREWALL_RULES = 1000
# Where the dataplane has to apply the rules itself, they may name this many prefixes, ports and protocols in all.
# During a change, the rules of two configs must fit into one varlink call of 16 MB.
MAX_FILTERED_VALUES = 32768

_WITH_PORTS = {"tcp", "udp", "sctp"}
_EXAMPLE = "- {action: allow, from: eth0, to: 198.51.100.11, protocol: tcp, ports: 22}"


def _read(reader: LinkReader, node: Node) -> FirewallConfig:
    settings, document = reader.read(FirewallConfig, node, "firewall", "{outbound_only: ib0}"), reader.document
    items = document.items(settings.nodes.get("rules"), "rules", _EXAMPLE)
    if len(items) > MAX_FIREWALL_RULES:
        hint = 'give a rule several addresses and ports, or use "include:"'
        document.report(items[MAX_FIREWALL_RULES], f"there can be only {MAX_FIREWALL_RULES} rules", hint)
    rules = tuple(filter(None, (_read_rule(reader, item) for item in items[:MAX_FIREWALL_RULES])))
    firewall = FirewallConfig(rules, **settings.values)
    if firewall.outbound_only and set(firewall.outbound_only) == set(reader.all_routed):
        settings.report("outbound_only", "no link is left on the outside", "name only the links to protect")
    if (rules or "include" in settings.nodes) and not reader.all_routed:
        document.report(node, "the firewall has no link to apply to", "it works only in the default VRF")
    return firewall


def _read_rule(reader: LinkReader, node: Node) -> FirewallRule | None:
    settings = reader.read(FirewallRule, node, "a firewall rule", _EXAMPLE)
    for name in ("protocol", "ports"):
        if name in settings.nodes and settings.nodes[name].value == []:
            settings.report(name, "this list is empty", "name at least one, or remove it to match any")
    if not settings.check_complete():
        return None

    rule = FirewallRule(**settings.values)
    if rule.ports and not rule.protocols:
        rule = replace(rule, protocols=("tcp", "udp"))
    if rule.ports and (portless := [each for each in rule.protocols if each not in _WITH_PORTS]):
        settings.report("ports", f"{portless[0]} has no ports", "give it a rule of its own")
    if not rule.source.versions & rule.destination.versions:
        settings.report("to", "one end is IPv4 and the other IPv6", "use addresses of one kind")
    for name, side in (("from", rule.source), ("to", rule.destination)):
        hosts = (each.network_address for each in side.prefixes if each.prefixlen == each.max_prefixlen)
        if own := next(filter(reader.subnets.owners, hosts), None):
            settings.report(name, f"{own} is the gateway's own address", "rules apply only to what it forwards")
    return settings.gave(rule)


def has_too_many_values(config: Config) -> bool:
    """Returns whether the dataplane has to apply the rules itself, and they are too large for that."""
    firewall = FIREWALL.of(config)
    lists = ((rule.source.prefixes, rule.destination.prefixes, rule.ports, rule.protocols) for rule in firewall.rules)
    is_checked = config.bridges or config.has("multicast") or any(tenant_prefixes(config, firewall))
    return bool(is_checked) and sum(len(each) for four in lists for each in four) > MAX_FILTERED_VALUES


class _Firewall(Section[FirewallConfig]):
    def conflicts(self, config: Config) -> Iterator[Conflict]:
        firewall = self.of(config)
        hosts = {ip_network(address): what for address, what in shared_addresses(config).items()}
        for rule in firewall.rules if hosts else ():
            if own := next((prefix for prefix in rule.destination.prefixes if prefix in hosts), None):
                hint = "rules apply only to what it forwards; for a port forward, name the host behind it"
                yield Conflict(rule, "to", f"{own.network_address} is {hosts[own]} of the gateway", hint)
        if has_too_many_values(config):
            most = f"{MAX_FILTERED_VALUES} prefixes, ports and protocols"
            message = f"with a bridge or multicast, rules can name only {most}"
            yield Conflict(firewall.rules[-1], "action", message, 'move the longest lists to "include:"')
        for rule, name, prefix, vrf in tenant_prefixes(config, firewall):
            message = f"{format_match(prefix)} lies only in the VRF {vrf}, where the firewall does not apply"
            yield Conflict(rule, name, message, "remove it from the rule")

    def warnings(self, config: Config) -> Iterator[str]:
        if links := links_left_out(config, self.of(config)):
            yield f"firewall: it applies only in the default VRF, so its rules leave out {listed(links)}"

    def included_files(self, config: Config) -> Iterable[str]:
        return filter(None, [self.of(config).include])


FIREWALL: Section[FirewallConfig] = _Firewall(
    "firewall",
    kinds.mapping(FirewallConfig, _read),
    "Which flows may be opened between links.",
    default=FirewallConfig(),
)
