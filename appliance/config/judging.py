"""Reads the sections on traffic that Linux judges: `nat`, `firewall` and `flows`."""

import re
from functools import lru_cache
from ipaddress import ip_network

from appliance.addresses import AddressRange, IPAddress, IPNetwork, Ranges, prefixes_of
from appliance.config import values
from appliance.config.document import Document, Fields
from appliance.config.links import Links
from appliance.config.model import (
    MAX_FIREWALL_RULES,
    MAX_OFFLOADED_FLOWS,
    MAX_POOL,
    Action,
    FirewallConfig,
    FirewallRule,
    FlowsConfig,
    NatRule,
    Party,
    PortForward,
    Ports,
    uses_dhcp,
)
from appliance.config.nodes import MappingNode, Node
from appliance.errors import Refused, suggestion

PROTOCOLS = "tcp", "udp", "icmp", "sctp", "gre", "esp"
_WITH_PORTS = {"tcp", "udp", "sctp"}
_LINK_NAME = re.compile("[A-Za-z][^:]*")  # An IPv6 address can start with a letter too.
_BY_NUMBER = {1: "icmp", 6: "tcp", 17: "udp", 47: "gre", 50: "esp", 58: "icmp", 132: "sctp"}
_NAT_EXAMPLE = "- {from: 198.51.100.0/24, out: eth0}"
_FORWARD_EXAMPLE = "- {port: 2222, to: 198.51.100.11:22}"
_RULE_EXAMPLE = "- {action: allow, from: eth0, to: 198.51.100.11, protocol: tcp, ports: 22}"


def parse_protocol(text: str) -> str:
    word = text.lower()
    if re.fullmatch("[0-9]+", word):
        number = values.parse_number(word, "protocol", 1, 255)
        return _BY_NUMBER.get(number, str(number))
    if word in {"icmpv6", "ipv6-icmp"}:
        raise Refused(f'"{text}" is part of icmp here', "write icmp, which covers both families")
    if word not in PROTOCOLS:
        raise Refused(f'"{text}" is not a protocol', suggestion(text, PROTOCOLS, "use tcp, udp, icmp or a number"))
    return word


def parse_port(text: str) -> int:
    return values.parse_number(text, "port", 1, 65535)


@lru_cache(values.REMEMBERED)
def _parse_ports(text: str) -> Ports:
    first, is_range, last = (part.strip() for part in text.partition("-"))
    ports = Ports(parse_port(first), parse_port(last if is_range else first))
    if ports.first > ports.last:
        raise Refused(f"the range {text} ends before it starts", f"write {ports.last}-{ports.first}")
    return ports


def _parse_action(text: str) -> Action:
    word = {"accept": "allow", "drop": "deny"}.get(text.lower(), text)
    return values.parse_choice(word, Action, "an action")


def _parse_forwarded_protocol(text: str) -> str:
    if (protocol := parse_protocol(text)) not in {"tcp", "udp"}:
        raise Refused(f"{text} cannot be forwarded by port", "use tcp or udp")
    return protocol


def _parse_target(text: str) -> tuple[IPAddress, int | None]:
    if found := re.fullmatch(r"\[(.*)\]:(.*)", text) or re.fullmatch(r"([^:]*):([^:]*)", text):
        return values.parse_address(found[1]), parse_port(found[2])
    return values.parse_address(text), None


def _parse_pool(text: str) -> AddressRange:
    pool = values.parse_range(text)
    if pool.num_addresses > MAX_POOL:
        raise Refused(f"the pool {text} has more than {MAX_POOL} addresses", "name a part of it")
    return pool


@lru_cache(values.REMEMBERED)
def _parse_prefixes(text: str) -> tuple[IPNetwork, ...]:
    return tuple(prefixes_of(values.parse_hosts(text)))


def _read_prefixes(links: Links, fields: Fields, key: str) -> tuple[IPNetwork, ...]:
    found = links.each(fields, key, _parse_prefixes, "[198.51.100.0/24]")
    return tuple(dict.fromkeys(prefix for prefixes in found for prefix in prefixes))


# nat


def read_nat(document: Document, links: Links, node: Node | None) -> tuple[NatRule, ...]:
    taken: set[tuple[object, ...]] = set()
    rules = (_read_nat_rule(document, links, item, taken) for item in document.items(node, "nat", _NAT_EXAMPLE))
    return tuple(filter(None, rules))


def _read_nat_rule(document: Document, links: Links, node: Node, taken: set[tuple[object, ...]]) -> NatRule | None:
    earlier_mistakes = len(document.mistakes)
    fields = document.fields(node, "a NAT rule", ("from", "out", "except", "pool", "forward"), _NAT_EXAMPLE)
    sources, exceptions = (_read_prefixes(links, fields, key) for key in ("from", "except"))
    out = links.find_routed(fields.nodes["out"]) if "out" in fields.nodes else None
    pool = fields.get("pool", _parse_pool)
    if len(document.mistakes) > earlier_mistakes:
        return None
    if not sources or out is None:
        document.note(node, f'this NAT rule has no "{"out" if sources else "from"}"', f"write it like {_NAT_EXAMPLE}")
        return None

    version = sources[0].version
    for key, others in (("from", sources), ("pool", [pool] if pool else [])):
        if any(each.version != version for each in others):
            fields.note(key, "this NAT rule mixes IPv4 and IPv6", "write one for each")
    own = links.subnets_of(out, version, with_link_local=False)
    if not (own or (version == 4 and uses_dhcp(out))) and links.are_subnets_complete:
        fields.note("out", f"{out.name} has no IPv{version} address", "give it one")
    if all(own.covering(source.network_address, source.prefixlen) for source in sources):
        fields.note("out", f"{sources[0]} is on {out.name} itself", "name the link that leads to the world")
    for clash in (each for address in pool or () for each in links.subnets.owners(address)):
        if clash.vrf is None and clash.link != out.name:
            hint = f"use addresses that lead to {out.name}"
            fields.note("pool", f"{clash.own.ip} is the address of {clash.link}", hint)

    rule = NatRule(sources, out.name, exceptions, pool)
    items = document.items(fields.nodes.get("forward"), "forward", _FORWARD_EXAMPLE)
    hosts = Ranges(sources if items else ())
    forwards = (_read_forward(document, links, item, rule, hosts, taken) for item in items)
    return fields.gave(NatRule(sources, out.name, exceptions, pool, tuple(filter(None, forwards))))


def _read_forward(
    document: Document, links: Links, node: Node, rule: NatRule, hosts: Ranges, taken: set[tuple[object, ...]]
) -> PortForward | None:
    """`hosts` are the rule's sources."""
    earlier_mistakes = len(document.mistakes)
    fields = document.fields(node, "a port forward", ("port", "to", "protocol", "address"), _FORWARD_EXAMPLE)
    port, target = fields.get("port", parse_port), fields.get("to", _parse_target)
    protocol = fields.get("protocol", _parse_forwarded_protocol) or "tcp"
    address = fields.get("address", values.parse_address)
    if len(document.mistakes) > earlier_mistakes:
        return None
    if port is None or target is None:
        document.note(
            node, f'this port forward has no "{"to" if port else "port"}"', f"write it like {_FORWARD_EXAMPLE}"
        )
        return None

    host = target[0]
    if links.subnets.routed_owner(host):
        fields.note("to", f"{host} is the gateway's own address", "name a host behind it")
    elif not hosts.covers(ip_network(host)):
        fields.note("to", f"{host} is not among the hosts of this NAT rule", 'name one that "from:" covers')
    owner = address and (links.virtual.get(address) or links.subnets.routed_owner(address))
    if address and owner != rule.out and not (rule.pool and address in rule.pool):
        fields.note("address", f"{address} is neither on {rule.out} nor in the pool", "name one that is")
    elif address and address.version != host.version:
        fields.note("address", "this port forward mixes IPv4 and IPv6", "use addresses of one kind")
    if (key := (rule.out, host.version, address, protocol, port)) in taken:
        fields.note("port", f"{protocol} port {port} is forwarded already", "use another")
    taken.add(key)
    return fields.gave(PortForward(protocol, port, host, target[1] or port, address))


# firewall


def read_firewall(document: Document, links: Links, node: Node | None) -> FirewallConfig:
    fields = document.fields(node, "firewall", ("rules", "outbound_only", "include"), "{outbound_only: ib0}")
    items = document.items(fields.nodes.get("rules"), "rules", _RULE_EXAMPLE)
    if len(items) > MAX_FIREWALL_RULES:
        hint = 'give a rule several addresses and ports, or use "include:"'
        document.note(items[MAX_FIREWALL_RULES], f"there can be only {MAX_FIREWALL_RULES} rules", hint)
    rules = tuple(filter(None, (_read_rule(document, links, item) for item in items[:MAX_FIREWALL_RULES])))
    inside = links.routed_names(fields, "outbound_only")
    if inside and set(inside) == set(links.all_routed):
        fields.note("outbound_only", "no link is left on the outside", "name only the links to protect")
    if node and (rules or "include" in fields.nodes) and not links.all_routed:
        document.note(node, "the firewall has no link to apply to", "it works only in the default VRF")
    return FirewallConfig(
        rules, inside, fields.get("include", lambda text: values.parse_file(text, "/etc/appliance/site.nft"))
    )


def _read_party(document: Document, links: Links, fields: Fields, key: str) -> Party:
    names: list[str] = []
    prefixes: list[IPNetwork] = []
    items = links.one_or_more(fields.nodes.get(key), key, "[eth0, 192.0.2.0/25]")
    if key in fields.nodes and fields.nodes[key].value == []:
        fields.note(key, "this list is empty", "name a link or an address, or write any")
    for item in items:
        text = document.value(item, str)
        if text is None or (text.lower() in {"any", "all"} and text not in links.all_routed and len(items) == 1):
            continue
        if _LINK_NAME.fullmatch(text):
            names += [link.name] if (link := links.find_routed(item)) else []
        else:
            prefixes += document.value(item, _parse_prefixes) or ()
    return Party(tuple(dict.fromkeys(names)), tuple(dict.fromkeys(prefixes)))


def _read_rule(document: Document, links: Links, node: Node) -> FirewallRule | None:
    earlier_mistakes = len(document.mistakes)
    fields = document.fields(node, "a firewall rule", ("action", "from", "to", "protocol", "ports"), _RULE_EXAMPLE)
    action = fields.get("action", _parse_action)
    source, destination = (_read_party(document, links, fields, key) for key in ("from", "to"))
    protocols = links.each(fields, "protocol", parse_protocol, "[tcp, udp]")
    ports = links.each(fields, "ports", _parse_ports, "[22, 27000-27009]")
    for key in ("protocol", "ports"):
        if key in fields.nodes and fields.nodes[key].value == []:
            fields.note(key, "this list is empty", "name at least one, or remove it to match any")
    if len(document.mistakes) > earlier_mistakes:
        return None
    if action is None:
        hint = 'add "action: allow" or "action: deny"' if isinstance(node, MappingNode) else f"like {_RULE_EXAMPLE}"
        document.note(node, "this rule has no action", hint)
        return None

    if ports and (portless := [each for each in protocols if each not in _WITH_PORTS]):
        fields.note("ports", f"{portless[0]} has no ports", "give it a rule of its own")
    if not source.versions & destination.versions:
        fields.note("to", "one end is IPv4 and the other IPv6", "use addresses of one kind")
    for key, party in (("from", source), ("to", destination)):
        hosts = (each.network_address for each in party.prefixes if each.prefixlen == each.max_prefixlen)
        if own := next(filter(links.subnets.owners, hosts), None):
            fields.note(key, f"{own} is the gateway's own address", "rules apply only to what it forwards")
    return fields.gave(FirewallRule(action, source, destination, protocols or (("tcp", "udp") if ports else ()), ports))


def read_flows(document: Document, node: Node | None) -> FlowsConfig:
    def parse_rate(text: str) -> int | None:
        return None if values.is_off(text) else values.parse_number(text, "number of packets a second", 1, 50_000)

    fields, default = document.fields(node, "flows", ("offload_above", "limit"), "{offload_above: 200}"), FlowsConfig()
    return FlowsConfig(
        fields.get("offload_above", parse_rate) if "offload_above" in fields.nodes else default.offload_above,
        fields.get("limit", lambda text: values.parse_number(text, "limit", 1, MAX_OFFLOADED_FLOWS)) or default.limit,
    )
