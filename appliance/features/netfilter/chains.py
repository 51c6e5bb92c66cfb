"""Turns one config's `nat` and `firewall` into nftables chains. base_table.py jumps to them.

No flow passes just because it is established. Every packet is checked against the rules, and an answer is checked with
its source and destination swapped. A change of the rules therefore ends the flows that it forbids at once.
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
from appliance.features.netfilter.dropping import dropped
from appliance.features.netfilter.policy import FlowRule, Origin, alike_links, public_addresses
from appliance.linux.netfilter.nft_lists import Kind, Lists
from appliance.linux.netfilter.nft_table import Item, Table, chain

# These are bits of a flow's conntrack mark. UNVERIFIED means that the flow's source may be forged (see `_verifying`).
# FORWARDED means that the flow has passed all rules, and TRANSLATED that our NAT rules have translated it. A site's own
# rules set NOT_TO_OFFLOAD to keep a flow in Linux.
UNVERIFIED, FORWARDED, TRANSLATED, NOT_TO_OFFLOAD = 0x0800_0000, 0x1000_0000, 0x2000_0000, 0x4000_0000
IS_VERIFIED = f"ct mark & {UNVERIFIED} == 0"

_FAMILIES = {4: "ip", 6: "ip6"}
_COMMENT_MAX = 128
_TAG = "\0"  # This placeholder stands in every name until the tag, a hash of the chains, is known.
_MARK_TRANSLATED = f"ct mark set ct mark | {TRANSLATED}"


@dataclass(frozen=True, slots=True)
class Chains:
    """The chains and sets of one config.

    Every name ends in the tag, so that the chains of two configs can be loaded side by side. base_table.py jumps to
    `verify`, `rules`, `translated`, `translation`, `own`, `inward` and `outward`. A packet that one of these allows
    returns from it, except that `translated` accepts its packets itself.
    """

    tag: str
    items: Table


def _address(version: int, number: int) -> str:
    """Formats an address. IPv6 is all in hex, because nftables cannot read one that ends in dotted IPv4."""
    return socket.inet_ntoa(number.to_bytes(4)) if version == 4 else number.to_bytes(16).hex(":", 2)


_ADDRESSES = {version: Kind(f"ipv{version}_addr", partial(_address, version)) for version in _FAMILIES}
_PORTS = Kind("inet_service", str)


def _range(hosts: AddressRange) -> str:
    return _ADDRESSES[hosts.version].span(int(hosts.first), int(hosts.last))


class _Writer:
    def __init__(self) -> None:
        self.lists = Lists(_TAG)
        # Each list is used in up to three chains, so its matches are cached by the list's id(). The cache also holds
        # the list itself, so that Python cannot give that id to another object.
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
        """Yields the nftables matches for one end of a flow. Version 0 means both IPv4 and IPv6."""
        if side.links:
            yield f"{'iifname' if is_sender else 'oifname'} {self.links(side.links)}"
        for prefixes, is_negated in ((side.prefixes, False), (side.exceptions, True)) if version else ():
            if test := self._address_test(prefixes, version, is_negated):
                yield test % {"field": f"{_FAMILIES[version]} {'saddr' if is_sender else 'daddr'}"}

    def rules(self, flow_rules: Iterable[FlowRule], is_answer: bool, allow: str, deny: str = "") -> Iterator[str]:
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
            denial = f"counter name {counter} {deny}" if deny else dropped(counter)
            verdict = allow if rule.action is Action.ALLOW else denial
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
    # These rules are also checked in reverse for a TCP connection whose start Linux did not see. NAT's own rules are
    # left out, so that connections under NAT alone can survive a reboot.
    strict = [
        flow_rule
        for flow_rule in flow_rules
        if flow_rule.origin in {Origin.RULE, Origin.OUTBOUND_ONLY} and "tcp" in (flow_rule.rule.protocols or ("tcp",))
    ]
    checked = [link.name for link in config.twinned if link.reverse_path is ReversePath.STRICT and NAT.of(config)]
    opened = f"goto opened_{_TAG}"
    return {
        f"chain rules_{_TAG}": chain(
            # The dataplane skips its reverse path check for packets that are addressed to the gateway. Those of a port
            # forward are, so they are checked here.
            *(
                f'iifname "{name}" ct status dnat fib saddr . iif oif missing {dropped("nat_reverse_path")} '
                'comment "reverse_path"'
                for name in checked
            ),
            f"ct direction reply {IS_VERIFIED} goto answer_{_TAG}",
            *writer.rules(rules, False, opened),
            # A flow that a conntrack helper expects, such as TFTP's data, was asked for. Only a rule that is written
            # under `rules` can deny it.
            f"ct status expected {IS_VERIFIED} return",
            *writer.rules(implied, False, opened),
            opened,
        ),
        f"chain answer_{_TAG}": chain(
            *writer.rules(rules, True, "return"), "ct status expected return", *writer.rules(implied, True, "return")
        ),
        f"chain opened_{_TAG}": chain(f"ct state new tcp flags & (syn | ack) != syn goto midstream_{_TAG}"),
        # If a connection is older than its conntrack entry, we did not see which end opened it. It is reset unless the
        # rules allow both directions.
        f"chain midstream_{_TAG}": chain(*writer.rules(strict, True, "return", "goto reset_connection")),
    }


def _verifying(writer: _Writer, config: Config, flow_rules: Sequence[FlowRule]) -> Iterator[str]:
    """Yields the rules for a packet that opens a flow, but whose source is routed out of another link.

    Routing may just be asymmetric, so the packet passes. But its source may be forged, to make traffic from that source
    pass as the flow's answers. So the flow is marked UNVERIFIED, and its answers are checked as if they opened a flow
    themselves. The mark is not needed between two links that the rules treat alike.
    """
    unverified = f"ct mark set ct mark | {UNVERIFIED}"
    # A site's own rules would accept those answers as established. So if there is a site's file, such a packet is
    # dropped when it would leave by the link on which it arrived.
    forged = f'{dropped("reverse_path")} comment "the check of its source"' if FIREWALL.of(config).include else None
    for name in config.links_in(None):
        yield f'iifname "{name}" oifname "{name}" {forged or f"{unverified} return"}'
    for links in alike_links(config, flow_rules):
        names = writer.links(links)
        yield f"iifname {names} fib saddr oifname {names} return"
    yield unverified


def _for_own_addresses(writer: _Writer, config: Config, flow_rules: Sequence[FlowRule]) -> Iterator[str]:
    """Yields the deny rules for traffic to a virtual address or a pool, which the forward hook never sees.

    A new config is refused for such a rule, but a stored one may have it.
    """
    shared = set(map(ip_network, shared_addresses(config)))
    for flow_rule in flow_rules if shared else ():
        rule = flow_rule.rule
        own = tuple(each for each in rule.destination.prefixes if each in shared)
        if own and flow_rule.origin is Origin.RULE and rule.action is Action.DENY:
            yield from writer.rules([replace(flow_rule, rule=replace(rule, destination=HostMatch((), own)))], False, "")


def _inward(rules: Iterable[NatRule]) -> Iterator[str]:
    """Yields the DNAT rules of the port forwards. Those for one address come first, so that they take precedence."""

    def text(address: IPAddress) -> str:
        return _address(address.version, int(address))

    forwards = [(nat, each) for nat in rules for each in nat.forwards]
    for nat, each in sorted(forwards, key=lambda pair: pair[1].address is None):
        family = _FAMILIES[each.to.version]
        ours = f"{family} daddr {text(each.address)}" if each.address else "fib daddr . iif type local"
        match = f'iifname "{nat.out}" meta nfproto ipv{each.to.version} {ours} {each.protocol} dport {each.port}'
        target = text(each.to) if each.to.version == 4 else f"[{text(each.to)}]"
        yield f"{match} {_MARK_TRANSLATED} dnat {family} to {target}:{each.to_port}"


def master_set(group: int) -> str:
    """Returns the name of the set in base_table.py that holds all links while we are the group's master."""
    return f"master_of_{group}"


def _outward(writer: _Writer, config: Config) -> Iterator[str]:
    """Yields the SNAT rules.

    They name no range of ports. Linux then keeps a source port if it is free, and otherwise replaces a privileged port
    with a privileged one, and an unprivileged port with an unprivileged one.
    """
    for nat in NAT.of(config):
        choices = public_addresses(config, nat)
        # The answers must come back to this gateway, so it uses the address of a group that it is master of.
        held = [(f"oifname @{master_set(number)}", public) for public, groups in choices.items() for number in groups]
        for match, public in [*held * (len(choices) > 1), *(("", first) for first in list(choices)[:1])]:
            # With "persistent", a host keeps one address of the pool for all its flows.
            change = f"snat {_FAMILIES[public.version]} to {_range(public)} persistent"
            yield " ".join(filter(None, (writer.leaving_by(nat), match, _MARK_TRANSLATED, change)))


def _has_translation(public: AddressRange) -> str:
    return f"ct reply {_FAMILIES[public.version]} daddr {_range(public)}"


def _translated(writer: _Writer, config: Config) -> Iterator[str]:
    """Yields rules that accept a flow which has this config's translation.

    They are used while two configs are loaded, when the translation of either one is good enough.
    """
    for nat in NAT.of(config):
        for public in public_addresses(config, nat):
            yield f"{writer.leaving_by(nat)} {_has_translation(public)} goto accepted"


def _translation(writer: _Writer, config: Config) -> Iterator[str]:
    """Yields rules that check whether a flow has the right translation, and end the flow if it has not.

    A flow keeps the translation that its first packet got, which is wrong once the flow leaves by another link.
    """
    for nat in NAT.of(config):
        match, choices = writer.leaving_by(nat), public_addresses(config, nat)
        if not choices:
            yield f'{match} {dropped("nat_no_address")} comment "NAT, which has no address on {nat.out}"'
            continue
        yield f"{match} ct status ! confirmed return"
        yield from (f"{match} {_has_translation(public)} return" for public in choices)
        # This lets a flow pass that a site's own rule has translated.
        yield f"{match} ct status snat ct mark & {TRANSLATED} == 0 return"
        yield f'{match} ct state invalid,untracked {dropped("flow_invalid")} comment "NAT, which needs a flow"'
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
