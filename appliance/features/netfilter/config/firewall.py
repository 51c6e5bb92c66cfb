"""Reads the section `firewall`, and checks it against the rest of the config."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from appliance.config import kinds
from appliance.config.claims import Conflict
from appliance.config.links import LinkReader
from appliance.config.model import Config, Section
from appliance.config.scalars import format_match
from appliance.config.syntax.nodes import Node
from appliance.core.errors import abridged, listed
from appliance.features.netfilter.config.nat import exits_of
from appliance.features.netfilter.config.pools import shared_addresses
from appliance.features.netfilter.config.reach import links_left_out, tenant_prefixes, tenants_past_rules
from appliance.features.netfilter.config.rules import FirewallConfig, FirewallRule

MAX_FIREWALL_RULES = 1000
MAX_RULES_IN_ALL_VRFS = 8192  # A rule counts once for each VRF in which it applies.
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
    default = {
        name
        for name, link in (reader.links | reader.bridges).items()
        if not (link.vrf or getattr(link, "bridge", None))
    }
    if default and default <= set(firewall.outbound_only):
        settings.report("outbound_only", "no link is left on the outside", "name only the links to protect")
    named = {vrf for rule in rules for vrf in rule.vrfs} | {*firewall.include_vrfs * ("include" in settings.nodes)}
    if named == {None} and not default:
        document.report(node, "the firewall has no link to apply to", 'name a tenant with "vrf:"')
    if "include_vrfs" in settings.nodes and settings.lacks("include"):
        settings.report("include_vrfs", "there is no file to apply to them", 'add "include:", or remove this key')
    return firewall


def _read_rule(reader: LinkReader, node: Node) -> FirewallRule | None:
    settings = reader.read(FirewallRule, node, "a firewall rule", _EXAMPLE)
    for name in ("protocol", "ports"):
        if name in settings.nodes and settings.nodes[name].value == []:
            settings.report(name, "this list is empty", "name at least one, or remove it to match any")
    if not settings.check_complete():
        return None

    rule = FirewallRule(**settings.values)
    if "vrf" not in settings.nodes and (links := rule.source.links + rule.destination.links):
        rule = replace(rule, vrfs=tuple(dict.fromkeys(reader.twinned(name).vrf for name in links)))
    if rule.ports and not rule.protocols:
        rule = replace(rule, protocols=("tcp", "udp"))
    if rule.ports and (portless := [each for each in rule.protocols if each not in _WITH_PORTS]):
        settings.report("ports", f"{portless[0]} has no ports", "give it a rule of its own")
    if not rule.source.versions & rule.destination.versions:
        settings.report("to", "one end is IPv4 and the other IPv6", "use addresses of one kind")
    for name, side in (("from", rule.source), ("to", rule.destination)):
        hosts = (each.network_address for each in side.prefixes if each.prefixlen == each.max_prefixlen)
        if own := next((x for x in hosts if any(reader.subnets.within(vrf).owners(x) for vrf in rule.vrfs)), None):
            settings.report(name, f"{own} is the gateway's own address", "rules apply only to what it forwards")
    return settings.gave(rule)


def has_too_many_values(config: Config) -> bool:
    """Returns whether the dataplane has to apply the rules itself, and they are too large for that."""
    bridged = {bridge.vrf for bridge in config.bridges}

    def size(rule: FirewallRule) -> int:
        copies = len(rule.vrfs) if config.has("multicast") else len(bridged.intersection(rule.vrfs))
        return copies * sum(map(len, (rule.source.prefixes, rule.destination.prefixes, rule.ports, rule.protocols)))

    return sum(map(size, FIREWALL.of(config).rules)) > MAX_FILTERED_VALUES


def _misplaced(config: Config, firewall: FirewallConfig) -> Iterator[Conflict]:
    """Yields the rules that name a link which is of no use in their VRFs, and those whose name is taken."""
    exits, count = exits_of(config), 0
    names: set[tuple[str | None, str]] = set()
    for rule in firewall.rules:
        reach = (config.links_in(vrf) + exits.get(vrf, ()) for vrf in rule.vrfs)
        kept = [own for links in reach if (own := rule.among(links))]
        used = {name for own in kept for name in own.source.links + own.destination.links}
        for key, side in (("from", rule.source), ("to", rule.destination)):
            for name in (each for each in side.links if each not in used):
                message = f"{name} is in the VRF {config.vrf_of(name) or 'default'}, where this rule can match nothing"
                yield Conflict(rule, key, message, 'name links of one VRF, or the "out" of its NAT rules')
        places = {(vrf, rule.name) for vrf in rule.vrfs if rule.name}
        if places & names:
            yield Conflict(rule, "name", f"there is already a rule called {rule.name}", "give each its own name")
        names |= places
        if count <= MAX_RULES_IN_ALL_VRFS < (count := count + len(kept)):
            message = f"there can be only {MAX_RULES_IN_ALL_VRFS} rules, if each counts once for every VRF"
            yield Conflict(rule, "action", message, "give a rule several addresses and ports")


class _Firewall(Section[FirewallConfig]):
    def conflicts(self, config: Config) -> Iterator[Conflict]:
        firewall, shared = self.of(config), shared_addresses(config)
        for rule in firewall.rules if shared else ():
            hosts = (each.network_address for each in rule.destination.prefixes if each.num_addresses == 1)
            for own, vrf in islice(((x, vrf) for x in hosts for vrf in rule.vrfs if x in shared[vrf]), 1):
                hint = "rules apply only to what it forwards; for a port forward, name the host behind it"
                yield Conflict(rule, "to", f"{own} is {shared[vrf][own]} of the gateway", hint)
        if has_too_many_values(config):
            most = f"{MAX_FILTERED_VALUES} prefixes, ports and protocols"
            message = f"with a bridge or multicast, rules can name only {most}"
            yield Conflict(firewall.rules[-1], "action", message, 'move the longest lists to "include:"')
        yield from _misplaced(config, firewall)
        for rule, name, prefix, tenant in tenant_prefixes(config, firewall):
            message = f"{format_match(prefix)} lies only in the VRF {tenant}, where this rule does not apply"
            yield Conflict(rule, name, message, f'add "vrf: {tenant}"')

    def made_safe(self, config: Config) -> Config:
        """Extends a rule to the VRF whose addresses it denies, along with the rules that may be exceptions to it."""
        firewall = self.of(config)
        found = [(id(rule), vrf) for rule, _, _, vrf in tenant_prefixes(config, firewall) if rule.denies]
        if not found:
            return config
        denying, vrfs = {rule for rule, _ in found}, (None, *sorted({vrf for _, vrf in found}))
        rules = (
            replace(rule, vrfs=vrfs) if id(rule) in denying or (not rule.denies and rule.vrfs == (None,)) else rule
            for rule in firewall.rules
        )
        return self.changed(config, replace(firewall, rules=tuple(rules)))

    def warnings(self, config: Config) -> Iterator[str]:
        if links := links_left_out(config, self.of(config)):
            yield f'firewall: its rules apply only in the default VRF, so they leave out {listed(links)}; see "vrf:"'
        if tenants := tenants_past_rules(config, self.of(config)):
            yield f'firewall: the rules for a shared link do not apply to {abridged(tenants)}; give them "vrf: all"'

    def included_files(self, config: Config) -> Iterable[str]:
        return filter(None, [self.of(config).include])


FIREWALL: Section[FirewallConfig] = _Firewall(
    "firewall",
    kinds.mapping(FirewallConfig, _read),
    "Which flows may be opened between links.",
    default=FirewallConfig(),
)
