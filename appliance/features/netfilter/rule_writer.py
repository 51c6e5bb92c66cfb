"""Writes the nftables matches and rules for one VRF's flows."""

import socket
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import product

from appliance.core.addresses import AddressRange, IPAddress, IPNetwork, Ranges, merged
from appliance.features.netfilter import rule_hits
from appliance.features.netfilter.config.rules import Action, HostMatch, Ports
from appliance.features.netfilter.dropping import dropped
from appliance.features.netfilter.policy import FlowRule, Origin
from appliance.features.netfilter.vrf_policy import VrfPolicy
from appliance.linux.netfilter.nft_lists import Kind, Lists

FAMILIES = {4: "ip", 6: "ip6"}
TAG = "\0"  # This placeholder stands in every name until the tag, a hash of the chains, is known.

_COMMENT_MAX = 128


def _address(version: int, number: int) -> str:
    """Formats an address. IPv6 is all in hex, because nftables cannot read one that ends in dotted IPv4."""
    return socket.inet_ntoa(number.to_bytes(4)) if version == 4 else number.to_bytes(16).hex(":", 2)


_ADDRESSES = {version: Kind(f"ipv{version}_addr", partial(_address, version)) for version in FAMILIES}
_PORTS = Kind("inet_service", str)


def address_text(address: IPAddress) -> str:
    return _address(address.version, int(address))


def range_text(hosts: AddressRange) -> str:
    return _ADDRESSES[hosts.version].span(int(hosts.first), int(hosts.last))


class Writer:
    def __init__(self, policy: VrfPolicy) -> None:
        self.policy = policy
        self.lists = Lists(TAG)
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

    def arriving_by(self, names: Sequence[str]) -> list[str]:
        """Returns matches for the forward hook, of which a packet from one of these links meets one.

        There, Linux gives a VRF's device as a packet's interface, and the twin as its "slave device".
        """
        enslaved = [name for name in names if self.policy.config.vrf_of(name)]
        others = [name for name in names if name not in enslaved] if enslaved else names
        return [f"{key} {self.links(own)}" for key, own in (("meta sdifname", enslaved), ("iifname", others)) if own]

    def addresses(self, side: HostMatch, version: int, field: str) -> Iterator[str]:
        """Yields the matches for the addresses at one end of a flow. Version 0 means both IPv4 and IPv6."""
        for prefixes, is_negated in ((side.prefixes, False), (side.exceptions, True)) if version else ():
            if test := self._address_test(prefixes, version, is_negated):
                yield test % {"field": f"{FAMILIES[version]} {field}"}

    def _matches(self, flow_rule: FlowRule, is_answer: bool) -> Iterator[str]:
        rule, service = flow_rule.rule, []
        if rule.protocols:
            names = sorted([*rule.protocols, *["ipv6-icmp"] * ("icmp" in rule.protocols)])
            service.append(f"meta l4proto {self.lists.one_of('inet_proto', names)}")
        if rule.ports:
            service.append(self._port_test(rule.ports) % {"field": "th sport" if is_answer else "th dport"})
        if flow_rule.origin is Origin.PORT_FORWARD:
            service.append("ct status dnat")
        sender, receiver = (rule.destination, rule.source) if is_answer else (rule.source, rule.destination)
        has_addresses = any(side.prefixes or side.exceptions for side in (sender, receiver))
        versions = sorted(sender.versions & receiver.versions) if has_addresses else [0]
        for version, arriving in product(versions, self.arriving_by(sender.links) or [""]):
            words = [f"meta nfproto ipv{version}" if version else "", arriving]
            words += self.addresses(sender, version, "saddr")
            words += [f"oifname {self.links(receiver.links)}"] if receiver.links else []
            words += self.addresses(receiver, version, "daddr")
            yield " ".join(filter(None, [*words, *service]))

    def rules(self, flow_rules: Iterable[FlowRule], is_answer: bool, allow: str, deny: str = "") -> Iterator[str]:
        for flow_rule in flow_rules:
            rule, counter = flow_rule.rule, "nat_unasked" if flow_rule.origin is Origin.NAT else "firewall_denied"
            if not rule.denies:
                verdict = allow
            elif deny:
                verdict = f"counter name {counter} {deny}"
            elif rule.action is Action.REJECT and not is_answer:
                verdict = dropped("firewall_rejected")
            else:
                verdict = dropped(counter)
            noting = "" if is_answer else rule_hits.statements(self.policy.vrf, flow_rule.number, rule)
            for match in self._matches(flow_rule, is_answer):
                yield f"{match} {noting}" if noting else ""
                yield f'{match} {verdict} comment "{flow_rule.name[:_COMMENT_MAX]}"'
