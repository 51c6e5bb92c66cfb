"""Writes one VRF's chains for NAT."""

import zlib
from collections.abc import Iterator
from ipaddress import ip_network

from appliance.features.netfilter.config.nat import NatRule, PortForward
from appliance.features.netfilter.config.rules import HostMatch
from appliance.features.netfilter.dropping import dropped
from appliance.features.netfilter.marks import TRANSLATED
from appliance.features.netfilter.policy import forwarded_addresses, forwards_in_order, public_addresses
from appliance.features.netfilter.rule_writer import FAMILIES, Writer, address_text, range_text
from appliance.linux.vrfs import TABLE_BITS

_MARK_TRANSLATED = f"ct mark set ct mark | {TRANSLATED}"


def master_set(group: int) -> str:
    """Returns the name of the set in base_table.py that holds all links while we are the group's master."""
    return f"master_of_{group}"


def _link_bits(name: str) -> int:
    return (zlib.crc32(name.encode()) | TABLE_BITS + 1) & ~TABLE_BITS


def _noting_links(writer: Writer) -> Iterator[str]:
    """After the forward hook, nftables cannot see by which link of a VRF a packet came. So its mark then says that."""
    policy = writer.policy
    for out in dict.fromkeys(nat.out for nat in policy.nat.values() if policy.config.vrf_of(nat.out)):
        yield f'meta sdifname "{out}" meta mark set meta mark | {_link_bits(out)}'


def _from_inside(writer: Writer, nat: NatRule, is_routed: bool = False) -> str:
    """Matches what the rule's hosts send. `is_routed` says that it is for the postrouting hook."""
    if not writer.policy.config.vrf_of(nat.out):
        link = f'iifname != "{nat.out}"'
    elif is_routed:
        link = f"meta mark & {0xFFFF_FFFF & ~TABLE_BITS} != {_link_bits(nat.out)}"
    else:
        link = f'meta sdifname != "{nat.out}"'
    return " ".join([link, *writer.addresses(HostMatch((), nat.sources), nat.version, "saddr")])


def _leaving_by(writer: Writer, nat: NatRule, is_routed: bool = False) -> str:
    outside = writer.addresses(HostMatch((), nat.destinations, nat.exceptions), nat.version, "daddr")
    return " ".join([_from_inside(writer, nat, is_routed), f'oifname "{nat.out}"', *outside])


def _dnat(each: PortForward) -> str:
    family, host = FAMILIES[each.to.version], address_text(each.to)
    if each.port is None:
        return f"{_MARK_TRANSLATED} dnat {family} to {host}"
    target = host if each.to.version == 4 else f"[{host}]"
    return f"{each.protocol} dport {each.port} {_MARK_TRANSLATED} dnat {family} to {target}:{each.to_port}"


def _inward(writer: Writer) -> Iterator[str]:
    """Yields the DNAT rules of the port forwards, for senders outside and inside."""
    policy = writer.policy
    for nat, each in forwards_in_order(policy):
        version, family = nat.version, f"meta nfproto ipv{nat.version}"
        ours = HostMatch((), tuple(map(ip_network, forwarded_addresses(policy, nat, each))))
        to_us = " ".join(writer.addresses(ours, version, "daddr"))
        senders = writer.addresses(HostMatch((), nat.destinations), version, "saddr")
        to_any = to_us if each.address or nat.out in policy.exits else "fib daddr . iif type local"
        yield " ".join([f'iifname "{nat.out}"', family, *senders, to_any, _dnat(each)])
        if to_us and (others := [name for name in policy.own if name != nat.out]):
            for hosts in dict.fromkeys(own.sources for own in _rules_beside(writer, nat)):
                inside = writer.addresses(HostMatch((), hosts), version, "saddr")
                yield " ".join([f"iifname {writer.links(others)}", family, *inside, to_us, _dnat(each)])


def _rules_beside(writer: Writer, nat: NatRule) -> list[NatRule]:
    """Returns the rules whose hosts may use this rule's port forwards from inside."""
    return [each for each in writer.policy.nat.values() if (each.out, each.version) == (nat.out, nat.version)]


def _outward(writer: Writer) -> Iterator[str]:
    """Yields the SNAT rules.

    They name no range of ports. Linux then keeps a source port if it is free, and otherwise replaces a privileged port
    with a privileged one, and an unprivileged port with an unprivileged one.
    """
    for nat in writer.policy.nat.values():
        choices, family = public_addresses(writer.policy.config, nat), FAMILIES[nat.version]
        # The answers must come back to this gateway, so it uses the address of a group that it is master of.
        held = [(f"oifname @{master_set(number)}", public) for public, groups in choices.items() for number in groups]
        for match, public in [*held * (len(choices) > 1), *(("", first) for first in list(choices)[:1])]:
            # With "persistent", a host keeps one address of the pool for all its flows.
            change = f"snat {family} to {range_text(public)} persistent"
            yield " ".join(filter(None, (_leaving_by(writer, nat, is_routed=True), match, _MARK_TRANSLATED, change)))
        # If a host uses a port forward from inside, the server would answer it directly. So the server sees the address
        # that the host has asked for.
        if any(each.forwards for each in _rules_beside(writer, nat)):
            match = f"ct status dnat ct mark & {TRANSLATED} != 0 {_from_inside(writer, nat, is_routed=True)}"
            ours = {
                ip_network(address)
                for own in _rules_beside(writer, nat)
                for each in own.forwards
                for address in forwarded_addresses(writer.policy, own, each)
            }
            for asked in writer.addresses(HostMatch((), tuple(sorted(ours, key=str))), nat.version, "daddr"):
                was_asked = asked.replace(f"{family} daddr", f"ct original {family} daddr")
                yield f"{match} {was_asked} snat {family} to ct original {family} daddr"


def _having_translation(writer: Writer, nat: NatRule) -> Iterator[str]:
    for public in public_addresses(writer.policy.config, nat):
        yield f"{_leaving_by(writer, nat)} ct reply {FAMILIES[public.version]} daddr {range_text(public)}"


def _translation(writer: Writer) -> Iterator[str]:
    """Yields rules that check whether a flow has the right translation, and end the flow if it has not.

    A flow keeps the translation that its first packet got, which is wrong once the flow leaves by another link.
    """
    for nat in writer.policy.nat.values():
        match, right = _leaving_by(writer, nat), list(_having_translation(writer, nat))
        if not right:
            yield f'{match} {dropped("nat_no_address")} comment "NAT, which has no address on {nat.out}"'
            continue
        yield f"{match} ct status ! confirmed return"
        yield from (f"{each} return" for each in right)
        # This lets a flow pass that a site's own rule has translated.
        yield f"{match} ct status snat ct mark & {TRANSLATED} == 0 return"
        yield f'{match} ct state invalid,untracked {dropped("flow_invalid")} comment "NAT, which needs a flow"'
        yield f"{match} goto end_stale_flow"
    yield f"ct status snat ct status ! dnat ct mark & {TRANSLATED} != 0 goto end_stale_flow"


def nat_chains(writer: Writer) -> dict[str, list[str]]:
    """Returns the rules of each chain.

    `translated` accepts a flow that has this config's translation. It is used while two configs are loaded, when the
    translation of either one is good enough. `departing` accepts what a tenant may send out of its exits.
    """
    rules, exits = writer.policy.nat.values(), writer.policy.exits
    return {
        "translated": [f"{each} goto accepted" for nat in rules for each in _having_translation(writer, nat)],
        "translation": list(_translation(writer)),
        "passed": list(_noting_links(writer)),
        "inward": list(_inward(writer)),
        "outward": list(_outward(writer)),
        "departing": [
            f'oifname "{nat.out}" {FAMILIES[nat.version]} saddr {range_text(nat.pool)} ct status snat,dnat accept'
            for nat in rules
            if nat.pool and nat.out in exits
        ],
    }
