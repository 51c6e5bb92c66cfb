"""Our nftables table. It judges only what reaches Linux through a twin, which most forwarded traffic never does."""

from collections.abc import Collection

from appliance.config.model import Config, uses_dhcp
from appliance.linux import nft
from appliance.policy import pair

_RULESET = """
table inet appliance {
    set twins { type ifname; elements = { %(twins)s }; }
    chain prerouting {
        type filter hook prerouting priority raw; policy accept;
        iifname "mute*" iifname != @twins drop comment "the dataplane has its own copy"
    }
    chain input {
        type filter hook input priority filter; policy accept;
        %(management)s
        iifname != @twins accept
        meta l4proto { icmp, ipv6-icmp, igmp } accept
        ct state established,related accept
        %(opened)s
        counter drop
    }
    chain forward {
        type filter hook forward priority filter; policy accept;
        %(judged)s
        iifname @twins counter drop
        oifname @twins counter drop
        %(others)s
    }
    %(chains)s
}
"""
# Or Linux would answer there for the links' addresses, and send the answer out of a link.
_OWN_ADDRESSES_ONLY = "iif %d fib daddr type local fib daddr . iif type != local counter drop"
# Linux has one switch for forwarding IPv6, on all interfaces.
_NO_OTHER_IPV6 = "meta nfproto ipv6 counter drop"
_BGP, _BFD, _OSPF = "tcp dport 179", "udp dport { 3784, 3785, 4784 }", "meta l4proto 89"
_VRRP, _HELLO = "meta l4proto 112", f"udp dport {pair.PORT} limit rate 100/second burst 100 packets"


def openings(config: Config) -> str:
    """ssh, DHCP, DNS, routing and VRRP where the config says so, and metrics on the one link that has their address."""
    rules = [f'iifname "{name}" tcp dport 22 accept' for name in config.management.in_band]
    rules += [f'iifname "{name}" meta l4proto {{ tcp, udp }} th dport 53 accept' for name in config.dns.links]
    rules += [f'iifname "{link.name}" udp sport 67 udp dport 68 accept' for link in config.links if uses_dhcp(link)]
    for dhcp in config.dhcp:
        rules.append(f'iifname "{dhcp.link}" meta nfproto ipv4 udp dport 67 accept')
        rules += [f"ip saddr {server} udp sport 67 udp dport 67 accept" for server in dhcp.relay]
    for each in config.bgp.neighbours if config.bgp else ():
        source = f'iifname "{each.link}" {"ip" if each.address.version == 4 else "ip6"} saddr {each.address}'
        rules += [f"{source} {match} accept" for match in (_BGP, *[_BFD] * each.uses_bfd)]
    for name in config.frr.links if config.frr else ():
        rules += [f'iifname "{name}" {match} accept' for match in (_BGP, _BFD, _OSPF)]
    for name in dict.fromkeys(name for group in config.redundancy for name in group.links):
        for family, group in zip(("ip", "ip6"), pair.GROUPS.values(), strict=True):
            rules += [f'iifname "{name}" {family} daddr {group} {match} accept' for match in (_VRRP, _HELLO)]
    if metrics := config.metrics:
        match = f"{'ip' if metrics.address.version == 4 else 'ip6'} daddr {metrics.address}"
        ports = ", ".join(map(str, metrics.ports))
        holders = (twin for twin in config.twinned if metrics.address in (own.ip for own in twin.addresses))
        rules += [f'iifname "{twin.name}" {match} tcp dport {{ {ports} }} accept' for twin in holders if not twin.vrf]
    return "\n".join(rules)


def ruleset(
    twins: Collection[str],
    opened: str = "",
    management: int | None = None,
    judged: str = "",
    chains: str = "",
    forbids_ipv6: bool = False,
) -> str:
    """Commands that replace our table. With no twins there is none.

    `management` is the index of that port, `judged` the rule for what Linux may forward, and `chains` where it leads.
    """
    parts = {
        "twins": ", ".join(f'"{name}"' for name in sorted(twins)),
        "opened": opened,
        "management": _OWN_ADDRESSES_ONLY % management if management else "",
        "judged": judged,
        "chains": chains,
        "others": _NO_OTHER_IPV6 if forbids_ipv6 else "",
    }
    return nft.removal(nft.OUR_TABLE) + (_RULESET % parts if twins else "")
