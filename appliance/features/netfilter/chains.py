"""Turns one VRF's `nat` and `firewall` into nftables chains. base_table.py jumps to them.

No flow passes just because it is established. Every packet is checked against the rules, and an answer is checked with
its source and destination swapped. A change of the rules therefore ends the flows that it forbids at once.
"""

import hashlib
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_network

from appliance.config.scalars import ReversePath
from appliance.features.netfilter import rule_hits
from appliance.features.netfilter.config.pools import shared_addresses
from appliance.features.netfilter.config.rules import HostMatch
from appliance.features.netfilter.dropping import dropped
from appliance.features.netfilter.marks import UNVERIFIED
from appliance.features.netfilter.nat_chains import nat_chains
from appliance.features.netfilter.policy import FlowRule, Origin, PuntFilter, alike_links
from appliance.features.netfilter.rule_writer import TAG, Writer
from appliance.features.netfilter.vrf_policy import VrfPolicy
from appliance.linux.netfilter.nft_table import Item, Table, chain

_IS_VERIFIED = f"ct mark & {UNVERIFIED} == 0"
_LABELS = re.compile(r'(comment|prefix) "[^"]*"')


@dataclass(frozen=True, slots=True)
class Chains:
    """The chains, sets and counters of one VRF in one config.

    The name of every chain and set ends in the tag, so that those of two configs can be loaded side by side. A packet
    that a chain allows returns from it, except that `translated` and `departing` accept it themselves. A chain that
    base_table.py would jump to is left out if it is empty.
    """

    tag: str
    items: Table
    # This hash leaves out the rules' numbers and names, which change when another tenant's rules come or go.
    meaning: int

    def name_of(self, job: str) -> str | None:
        return f"{job}_{self.tag}" if f"chain {job}_{self.tag}" in self.items else None


def _checking_forwards(policy: VrfPolicy) -> Iterator[str]:
    """The dataplane skips its reverse path check for packets to the gateway, as those of a port forward are."""
    config = policy.config
    for name in policy.links() if policy.nat else ():
        if config.twinned_link(name).reverse_path is ReversePath.STRICT:
            fails = f'fib saddr . mark oifname != "{name}"' if config.vrf_of(name) else "fib saddr . iif oif missing"
            verdict = f'{dropped("nat_reverse_path")} comment "reverse_path"'
            yield f"{config.arriving_by(name)} ct status dnat {fails} {verdict}"


def _filtering(writer: Writer, flow_rules: Sequence[FlowRule]) -> dict[str, Iterable[str]]:
    rules = [flow_rule for flow_rule in flow_rules if flow_rule.origin is Origin.RULE]
    implied = [flow_rule for flow_rule in flow_rules if flow_rule.origin is not Origin.RULE]
    # These rules are also checked in reverse for a TCP connection whose start Linux did not see. NAT's own rules are
    # left out, so that connections under NAT alone can survive a reboot.
    strict = [
        flow_rule
        for flow_rule in flow_rules
        if flow_rule.origin in {Origin.RULE, Origin.OUTBOUND_ONLY} and "tcp" in (flow_rule.rule.protocols or ("tcp",))
    ]
    opened = f"goto opened_{TAG}" if strict else "return"
    return {
        "rules": [
            *_checking_forwards(writer.policy),
            f"ct direction reply {_IS_VERIFIED} goto answer_{TAG}",
            *writer.rules(rules, False, opened),
            # A flow that a conntrack helper expects, such as TFTP's data, was asked for. Only a rule that is written
            # under `rules` can deny it.
            f"ct status expected {_IS_VERIFIED} return",
            *writer.rules(implied, False, opened),
            opened,
        ],
        "answer": [
            *writer.rules(rules, True, "return"),
            "ct status expected return",
            *writer.rules(implied, True, "return"),
        ],
        "opened": [f"ct state new tcp flags & (syn | ack) != syn goto midstream_{TAG}"] if strict else [],
        # If a connection is older than its conntrack entry, we did not see which end opened it. It is reset unless the
        # rules allow both directions.
        "midstream": [*writer.rules(strict, True, "return", "goto reset_connection"), "return"] if strict else [],
    }


def _verifying(writer: Writer, flow_rules: Sequence[FlowRule]) -> Iterator[str]:
    """Yields the rules that check whether the source of a packet that opens a flow is routed out of its own link.

    If not, routing may just be asymmetric, so the packet passes. But its source may be forged, to make traffic from
    that source pass as the flow's answers. So the flow is marked UNVERIFIED, and its answers are checked as if they
    opened a flow themselves. The mark is not needed between two links that the rules treat alike.
    """
    policy, unverified = writer.policy, f"ct mark set ct mark | {UNVERIFIED}"
    # In a VRF, "iif" would accept any of its links. The packet's mark selects the VRF's routes instead.
    route = "fib saddr . mark oifname" if policy.vrf else "fib saddr oifname"
    if policy.vrf:
        yield from (f'{policy.config.arriving_by(name)} {route} "{name}" return' for name in policy.links())
    else:
        yield "fib saddr . iif oif exists return"
    # A site's own rules would accept those answers as established. So if there is a site's file, such a packet is
    # dropped when it would leave by the link on which it arrived.
    forged = f'{dropped("reverse_path")} comment "the check of its source"' if policy.include else None
    yield f"{'meta sdifname' if policy.vrf else 'iifname'} . oifname @one_link {forged or f'{unverified} return'}"
    for links in alike_links(policy, flow_rules):
        yield from (f"{arriving} {route} {writer.links(links)} return" for arriving in writer.arriving_by(links))
    yield unverified


def _for_invalid(writer: Writer, punt_filters: Iterable[PuntFilter]) -> Iterator[str]:
    """Yields the rules that drop an invalid packet if both directions are punted between its links.

    Elsewhere we may see only one direction of a flow, so each packet is checked as if it opened one.
    """
    yield f"{'meta sdifname' if writer.policy.vrf else 'iifname'} . oifname @one_link return"
    pairs = {(one.links, other.links) for pair in punt_filters for one, other in (pair, pair[::-1])}
    for senders, receivers in sorted(pairs):
        for arriving in writer.arriving_by(senders):
            yield f"{arriving} oifname {writer.links(receivers)} goto invalid_flow"


def _for_own_addresses(writer: Writer, flow_rules: Sequence[FlowRule]) -> Iterator[str]:
    """Yields the deny rules for traffic to a virtual address or a pool, which the forward hook never sees.

    A new config is refused for such a rule, but a stored one may have it in the default VRF.
    """
    shared = set() if writer.policy.vrf else set(map(ip_network, shared_addresses(writer.policy.config)[None]))
    for flow_rule in flow_rules if shared else ():
        rule = flow_rule.rule
        own = tuple(each for each in rule.destination.prefixes if each in shared)
        if own and flow_rule.origin is Origin.RULE and rule.denies:
            yield from writer.rules([replace(flow_rule, rule=replace(rule, destination=HostMatch((), own)))], False, "")


def chains_for(policy: VrfPolicy, flow_rules: Sequence[FlowRule], punt_filters: Iterable[PuntFilter]) -> Chains:
    writer = Writer(policy)
    jobs = {
        **_filtering(writer, flow_rules),
        "verify": _verifying(writer, flow_rules),
        "invalid": _for_invalid(writer, punt_filters),
        "own": _for_own_addresses(writer, flow_rules),
        **nat_chains(writer),
    }
    found = {f"chain {job}_{TAG}": item for job, rules in jobs.items() if (item := chain(*rules)).contents}
    found |= writer.lists.items()
    found |= {
        f"counter {rule_hits.counter_of(policy.vrf, each.name)}": Item() for each in policy.rules.values() if each.name
    }
    tag = hashlib.sha256(repr((policy.vrf, found)).encode()).hexdigest()[:12]
    named = {
        key.replace(TAG, tag): Item(item.declaration, item.contents.replace(TAG, tag)) for key, item in found.items()
    }
    meaning = zlib.crc32(_LABELS.sub("", repr((policy.vrf, found))).encode())
    return Chains(tag, named, meaning)
