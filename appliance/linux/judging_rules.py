"""`nat` and `firewall` as nftables chains.

No flow is let through just because it is established. Every packet meets the clauses, an answer with their two
ends swapped, so a change of rules ends at once the flows that it forbids.
"""

from collections.abc import Iterable, Iterator

from appliance.addresses import IPAddress
from appliance.config.model import Action, Config, NatRule, Party, ReversePath
from appliance.policy.judging import Clause, Origin, clauses, judged_links

# Bits of a flow's conntrack mark. The last is for a site's own rules to set.
FORWARDED, TRANSLATED, NOT_TO_OFFLOAD = 0x1000_0000, 0x2000_0000, 0x4000_0000

DROPS = {
    "firewall_denied": "a firewall rule or outbound_only denies the flow",
    "nat_unasked": "the packet came unasked for a host behind NAT",
    "nat_reverse_path": "the route to the source of a forwarded port's packet does not lead back by its strict link",
    "flow_invalid": "the packet fits no flow that Linux knows, and cannot open one",
}

_FAMILIES = {4: "ip", 6: "ip6"}
_COMMENT_MAX = 128

_CHAINS = """
%(counters)s
chain judge {
    ct state related accept
    ct state invalid counter name flow_invalid drop comment "the check of its flow's state"
    %(strict)s
    ct direction reply goto answer
    %(opening)s
    goto opened
}
chain answer {
    %(answer)s
    accept
}
chain opened {
    ct state new tcp flags & (syn | ack) != syn goto midstream
    accept
}
# Who opened a connection that is older than its tracking is unknown, so it must be allowed either way.
chain midstream {
    %(midstream)s
    accept
}
chain passed {
    type filter hook forward priority 1000; policy accept;
    iifname @twins ct state new,established ct mark set ct mark | %(forwarded)d
}
"""

_NAT_CHAINS = """
chain inward {
    type nat hook prerouting priority dstnat; policy accept;
    %(inward)s
}
chain outward {
    type nat hook postrouting priority srcnat; policy accept;
    %(outward)s
}
"""
# The dataplane checks no packet that is addressed to the gateway.
_STRICT = (
    'iifname %s ct status dnat fib saddr . iif oif missing counter name nat_reverse_path drop comment "reverse_path"'
)
_MARK_TRANSLATED = f"ct mark set ct mark | {TRANSLATED}"


def _set(items: Iterable[object], quote: str = "") -> str:
    return "{ " + ", ".join(f"{quote}{each}{quote}" for each in items) + " }"


def _party(party: Party, version: int | None, is_sender: bool) -> Iterator[str]:
    if party.links:
        yield f"{'iifname' if is_sender else 'oifname'} {_set(party.links, '"')}"
    for sign, prefixes in (("", party.prefixes), ("!= ", party.exceptions)):
        if version and (own := [each for each in prefixes if each.version == version]):
            yield f"{_FAMILIES[version]} {'saddr' if is_sender else 'daddr'} {sign}{_set(own)}"


def _lines(clause: Clause, is_answer: bool, allow: str, deny: str) -> Iterator[str]:
    rule = clause.rule
    has_addresses = any(party.prefixes or party.exceptions for party in (rule.source, rule.destination))
    versions: list[int | None] = (
        [*sorted(rule.source.versions & rule.destination.versions)] if has_addresses else [None]
    )
    counter = "nat_unasked" if clause.origin is Origin.NAT else "firewall_denied"
    for version in versions:
        words = [f"meta nfproto ipv{version}"] if version else []
        words += [*_party(rule.source, version, not is_answer), *_party(rule.destination, version, is_answer)]
        if rule.protocols:
            words.append(f"meta l4proto {_set([*rule.protocols, *['ipv6-icmp'] * ('icmp' in rule.protocols)])}")
        if rule.ports:
            words.append(f"th {'sport' if is_answer else 'dport'} {_set(rule.ports)}")
        if clause.origin is Origin.PORT_FORWARD:
            words.append("ct status dnat")
        words.append(allow if rule.action is Action.ALLOW else f"counter name {counter} {deny}")
        yield f'{" ".join(words)} comment "{clause.name[:_COMMENT_MAX]}"'


def _endpoint(address: IPAddress, port: int) -> str:
    return f"{address}:{port}" if address.version == 4 else f"[{address}]:{port}"


def _inward(rules: Iterable[NatRule]) -> Iterator[str]:
    forwards = [(nat, each) for nat in rules for each in nat.forwards]
    for nat, each in sorted(forwards, key=lambda pair: pair[1].address is None):
        family = _FAMILIES[each.to.version]
        ours = f"{family} daddr {each.address}" if each.address else "fib daddr . iif type local"
        match = f'iifname "{nat.out}" meta nfproto ipv{each.to.version} {ours} {each.protocol} dport {each.port}'
        yield f"{match} {_MARK_TRANSLATED} dnat {family} to {_endpoint(each.to, each.to_port)}"


def _outward(nat: NatRule) -> str:
    """With no range of ports, Linux keeps a source port, or else takes one of its kind: privileged or not."""
    version = nat.sources[0].version
    inside, outside = Party((), nat.sources), Party((nat.out,), (), nat.exceptions)
    match = " ".join([*_party(inside, version, True), *_party(outside, version, False)])
    # Persistent, so that a host keeps one address of the pool for all its flows.
    change = f"snat {_FAMILIES[version]} to {nat.pool} persistent" if nat.pool else "masquerade"
    return f'iifname @twins iifname != "{nat.out}" {match} {_MARK_TRANSLATED} {change}'


def entrance(config: Config) -> str:
    """The rule of the forward chain that leads to the others."""
    links = _set(judged_links(config), '"')
    return f"iifname {links} oifname {links} goto judge"


def chains(config: Config) -> str:
    def lines(found: Iterable[Clause], is_answer: bool, allow: str = "accept", deny: str = "drop") -> str:
        return "\n".join(line for clause in found for line in _lines(clause, is_answer, allow, deny))

    every = list(clauses(config))
    # NAT alone asks nothing of old connections, so that they can outlive a reboot.
    strict = [clause for clause in every if clause.origin in {Origin.RULE, Origin.OUTBOUND_ONLY}]
    checked = [link.name for link in config.twinned if link.reverse_path is ReversePath.STRICT and config.nat]
    text = _CHAINS % {
        "counters": "\n".join(f"counter {name} {{ }}" for name in DROPS),
        "opening": lines(every, False, allow="goto opened"),
        "answer": lines(every, True),
        "midstream": lines(
            (each for each in strict if "tcp" in (each.rule.protocols or ("tcp",))),
            True,
            deny="meta l4proto tcp reject with tcp reset",
        ),
        "forwarded": FORWARDED,
        "strict": _STRICT % _set(checked, '"') if checked else "",
    }
    translations = {"inward": "\n".join(_inward(config.nat)), "outward": "\n".join(map(_outward, config.nat))}
    return text + (_NAT_CHAINS % translations if config.nat else "")
