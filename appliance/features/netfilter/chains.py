"""One config's `nat` and `firewall` as nftables chains, which base_table.py hooks in.

No flow is let through just because it is established. Every packet meets the clauses, an answer with their two
ends swapped, so a change of rules ends at once the flows that it forbids.
"""

import hashlib
import socket
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from ipaddress import ip_network

from appliance.config.model import Config
from appliance.config.scalars import ReversePath
from appliance.core.addresses import AddressRange, IPAddress, IPNetwork, Ranges, merged
from appliance.features.netfilter.config.firewall import FIREWALL
from appliance.features.netfilter.config.nat import NAT, NatRule
from appliance.features.netfilter.config.pools import shared_addresses
from appliance.features.netfilter.config.rules import Action, HostMatch, Ports
from appliance.features.netfilter.policy import FlowRule, Origin, alike_links, public_addresses
from appliance.linux.netfilter.nft_lists import Kind, Lists
from appliance.linux.netfilter.nft_table import Item, Table, chain

# Bits of a flow's conntrack mark. The last is for a site's own rules to set.
UNVERIFIED, FORWARDED, TRANSLATED, NOT_TO_OFFLOAD = 0x0800_0000, 0x1000_0000, 0x2000_0000, 0x4000_0000
IS_VERIFIED = f"ct mark & {UNVERIFIED} == 0"

_FAMILIES = {4: "ip", 6: "ip6"}
_COMMENT_MAX = 128
_TAG = "\0"  # It stands for the tag in every name, until that is known.
_MARK_TRANSLATED = f"ct mark set ct mark | {TRANSLATED}"


@dataclass(frozen=True, slots=True)
class Chains:
    """Every name ends in the tag, so that two configs' chains can be loaded side by side.

    Those to jump to are `verify`, `rules`, `translated`, `translation`, `own`, `inward` and `outward`. They return what
    they allow.
    """

    tag: str
    items: Table


def _address(version: int, number: int) -> str:
    """nftables cannot read IPv6 addresses that end in dotted IPv4."""
    return socket.inet_ntoa(number.to_bytes(4)) if version == 4 else number.to_bytes(16).hex(":", 2)


_ADDRESSES = {version: Kind(f"ipv{version}_addr", partial(_address, version)) for version in _FAMILIES}
_PORTS = Kind("inet_service", str)


def _range(hosts: AddressRange) -> str:
    return _ADDRESSES[hosts.version].span(int(hosts.first), int(hosts.last))


class _Writer:
    def __init__(self) -> None:
        self.lists = Lists(_TAG)
        # Each list is written for three chains. It is kept with its tests, so that its id stays its own.
        self._addresses: dict[tuple[int, bool], tuple[Sequence[IPNetwork], dict[int, str]]] = {}
        self._ports: dict[int, tuple[Sequence[Ports], str]] = {}

    def _address_test(self, prefixes: Sequence[IPNetwork], version: int, is_negated: bool) -> str | None:
        if (key := (id(prefixes), is_negated)) not in self._addresses:
            found = Ranges(prefixes).spans.items()
            tests = {each: self.lists.test(_ADDRESSES[each], spans, is_negated) for each, spans in found if spans}
            self._addresses[key] = prefixes, tests
        return self._addresses[key][1].get(version)

    def _port_test(self, ports: Sequence[Ports]) -> str:
        if id(ports) not in self._ports:
            self._ports[id(ports)] = ports, self.lists.test(_PORTS, merged((each.first, each.last) for each in ports))
        return self._ports[id(ports)][1]

    def links(self, names: Iterable[str]) -> str:
        return self.lists.one_of("ifname", [f'"{name}"' for name in sorted(names)])

    def side(self, side: HostMatch, version: int, is_sender: bool) -> Iterator[str]:
        """Version 0 stands for both."""
        if side.links:
            yield f"{'iifname' if is_sender else 'oifname'} {self.links(side.links)}"
        for prefixes, is_negated in ((side.prefixes, False), (side.exceptions, True)) if version else ():
            if test := self._address_test(prefixes, version, is_negated):
                yield test % {"field": f"{_FAMILIES[version]} {'saddr' if is_sender else 'daddr'}"}

    def rules(self, flow_rules: Iterable[FlowRule], is_answer: bool, allow: str, deny: str = "drop") -> Iterator[str]:
        for flow_rule in flow_rules:
            rule, service = flow_rule.rule, []
            if rule.protocols:
                names = sorted([*rule.protocols, *["ipv6-icmp"] * ("icmp" in rule.protocols)])
                service.append(f"meta l4proto {self.lists.one_of('inet_proto', names)}")
            if rule.ports:
                service.append(self._port_test(rule.ports) % {"field": "th sport" if is_answer else "th dport"})
            if flow_rule.origin is Origin.PORT_FORWARD:
                service.append("ct status dnat")
            counter = "nat_unasked" if flow_rule.origin is Origin.NAT else "firewall_denied"
            verdict = allow if rule.action is Action.ALLOW else f"counter name {counter} {deny}"
            has_addresses = any(side.prefixes or side.exceptions for side in (rule.source, rule.destination))
            for version in sorted(rule.source.versions & rule.destination.versions) if has_addresses else [0]:
                words = [f"meta nfproto ipv{version}"] if version else []
                words += self.side(rule.source, version, not is_answer)
                words += self.side(rule.destination, version, is_answer)
                yield f'{" ".join([*words, *service, verdict])} comment "{flow_rule.name[:_COMMENT_MAX]}"'

    def leaving_by(self, nat: NatRule) -> str:
        version = nat.sources[0].version
        inside, outside = HostMatch((), nat.sources), HostMatch((nat.out,), (), nat.exceptions)
        return " ".join(
            [f'iifname != "{nat.out}"', *self.side(inside, version, True), *self.side(outside, version, False)]
        )


def _filtering(writer: _Writer, config: Config, flow_rules: Sequence[FlowRule]) -> Table:
    rules = [flow_rule for flow_rule in flow_rules if flow_rule.origin is Origin.RULE]
    implied = [flow_rule for flow_rule in flow_rules if flow_rule.origin is not Origin.RULE]
    # NAT alone asks nothing of old connections, so that they can outlive a reboot.
    strict = [
        flow_rule
        for flow_rule in flow_rules
        if flow_rule.origin in {Origin.RULE, Origin.OUTBOUND_ONLY} and "tcp" in (flow_rule.rule.protocols or ("tcp",))
    ]
    checked = [link.name for link in config.twinned if link.reverse_path is ReversePath.STRICT and NAT.of(config)]
    opened = f"goto opened_{_TAG}"
    return {
        f"chain rules_{_TAG}": chain(
            # The dataplane checks no packet that is addressed to the gateway.
            *(
                f'iifname "{name}" ct status dnat fib saddr . iif oif missing counter name nat_reverse_path drop '
                'comment "reverse_path"'
                for name in checked
            ),
            f"ct direction reply {IS_VERIFIED} goto answer_{_TAG}",
            *writer.rules(rules, False, opened),
            # A flow that a helper has expected, such as TFTP's data, was asked for. Only a rule denies it.
            f"ct status expected {IS_VERIFIED} return",
            *writer.rules(implied, False, opened),
            opened,
        ),
        f"chain answer_{_TAG}": chain(
            *writer.rules(rules, True, "return"), "ct status expected return", *writer.rules(implied, True, "return")
        ),
        f"chain opened_{_TAG}": chain(f"ct state new tcp flags & (syn | ack) != syn goto midstream_{_TAG}"),
        # Nobody saw which end opened a connection that is older than its tracking, so both must be allowed to.
        f"chain midstream_{_TAG}": chain(*writer.rules(strict, True, "return", "goto reset_connection")),
    }


def _verifying(writer: _Writer, config: Config, flow_rules: Sequence[FlowRule]) -> Iterator[str]:
    """For a packet that opens a flow, though the route to its source leads out of another link.

    A host that forges a source could otherwise come in as the answer. Routing may just be asymmetric, so the packet
    passes, but answers in its flow are judged as if they opened one.
    """
    unverified = f"ct mark set ct mark | {UNVERIFIED}"
    # A site's rules would take those answers for established.
    forged = 'counter name reverse_path drop comment "the check of its source"' if FIREWALL.of(config).include else None
    for name in config.routed_links():
        yield f'iifname "{name}" oifname "{name}" {forged or f"{unverified} return"}'
    for links in alike_links(config, flow_rules):
        names = writer.links(links)
        yield f"iifname {names} fib saddr oifname {names} return"
    yield unverified


def _for_own_addresses(writer: _Writer, config: Config, flow_rules: Sequence[FlowRule]) -> Iterator[str]:
    """A stored config may deny traffic to a virtual address or a pool, which the forward hook never sees."""
    shared = set(map(ip_network, shared_addresses(config)))
    for flow_rule in flow_rules if shared else ():
        rule = flow_rule.rule
        own = tuple(each for each in rule.destination.prefixes if each in shared)
        if own and flow_rule.origin is Origin.RULE and rule.action is Action.DENY:
            yield from writer.rules([replace(flow_rule, rule=replace(rule, destination=HostMatch((), own)))], False, "")


def _inward(rules: Iterable[NatRule]) -> Iterator[str]:
    def text(address: IPAddress) -> str:
        return _address(address.version, int(address))

    forwards = [(nat, each) for nat in rules for each in nat.forwards]
    for nat, each in sorted(forwards, key=lambda pair: pair[1].address is None):
        family = _FAMILIES[each.to.version]
        ours = f"{family} daddr {text(each.address)}" if each.address else "fib daddr . iif type local"
        match = f'iifname "{nat.out}" meta nfproto ipv{each.to.version} {ours} {each.protocol} dport {each.port}'
        target = text(each.to) if each.to.version == 4 else f"[{text(each.to)}]"
        yield f"{match} {_MARK_TRANSLATED} dnat {family} to {target}:{each.to_port}"


def _outward(writer: _Writer, config: Config) -> Iterator[str]:
    """With no range of ports, Linux keeps a source port, or else takes one of its kind: privileged or not."""
    for nat in NAT.of(config):
        if public := public_addresses(config, nat):
            # Persistent, so that a host keeps one address of the pool for all its flows.
            change = f"snat {_FAMILIES[public.version]} to {_range(public)} persistent"
            yield f"{writer.leaving_by(nat)} {_MARK_TRANSLATED} {change}"


def _has_translation(public: AddressRange) -> str:
    return f"ct reply {_FAMILIES[public.version]} daddr {_range(public)}"


def _translated(writer: _Writer, config: Config) -> Iterator[str]:
    """While two configs are loaded, the translation of either will do."""
    for nat in NAT.of(config):
        if public := public_addresses(config, nat):
            yield f"{writer.leaving_by(nat)} {_has_translation(public)} goto accepted"


def _translation(writer: _Writer, config: Config) -> Iterator[str]:
    """A flow keeps the translation that its first packet got, which is wrong once it leaves by another link."""
    for nat in NAT.of(config):
        match, public = writer.leaving_by(nat), public_addresses(config, nat)
        if public is None:
            yield f'{match} counter name nat_no_address drop comment "NAT, which has no address on {nat.out}"'
            continue
        yield f"{match} ct status ! confirmed return"
        yield f"{match} {_has_translation(public)} return"
        yield f"{match} ct status snat ct mark & {TRANSLATED} == 0 return"  # by a site's own rule
        yield f'{match} ct state invalid,untracked counter name flow_invalid drop comment "NAT, which needs a flow"'
        yield f"{match} goto end_stale_flow"
    yield f"ct status snat ct status ! dnat ct mark & {TRANSLATED} != 0 goto end_stale_flow"


def chains_for(config: Config, flow_rules: Sequence[FlowRule]) -> Chains:
    writer = _Writer()
    found = {
        **_filtering(writer, config, flow_rules),
        f"chain verify_{_TAG}": chain(*_verifying(writer, config, flow_rules)),
        f"chain translated_{_TAG}": chain(*_translated(writer, config)),
        f"chain translation_{_TAG}": chain(*_translation(writer, config)),
        f"chain own_{_TAG}": chain(*_for_own_addresses(writer, config, flow_rules)),
        f"chain inward_{_TAG}": chain(*_inward(NAT.of(config))),
        f"chain outward_{_TAG}": chain(*_outward(writer, config)),
    }
    found |= writer.lists.items()
    tag = hashlib.sha256(repr(found).encode()).hexdigest()[:8]
    named = {
        key.replace(_TAG, tag): Item(item.declaration, item.contents.replace(_TAG, tag)) for key, item in found.items()
    }
    return Chains(tag, named)
