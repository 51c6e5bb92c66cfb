"""Finds policy routes and nftables chains that forwarded traffic bypasses, for `applianctl doctor`.

An administrator may expect them to act as on a Linux router, but the dataplane forwards without them.
"""

import socket
from collections.abc import Collection, Iterable, Iterator

from appliance.core.findings import About, Cause, Finding
from appliance.core.text import plain
from appliance.linux.kernel import Netlink
from appliance.linux.netfilter import nft, nft_state
from appliance.linux.route_writing import PROTOCOL
from appliance.linux.routes import THROW_PROTOCOL

_USUAL_RULES = {(0, 255), (32766, 254), (32767, 253)}  # the priority and table of Linux's default rules


def list_policy_routes(netlink: Netlink) -> list[str]:
    found = []
    for version, family in ((4, socket.AF_INET), (6, socket.AF_INET6)):
        for rule in netlink.get_rules(family=family):
            priority, table = rule.get_attr("FRA_PRIORITY") or 0, rule.get_attr("FRA_TABLE")
            # This marks rules for the gateway's own traffic, such as those of the management port.
            is_local = rule.get_attr("FRA_IIFNAME") == "lo"
            is_ours = rule.get_attr("FRA_PROTOCOL") in {PROTOCOL, THROW_PROTOCOL}
            if (priority, table) not in _USUAL_RULES and not (is_local or is_ours or rule.get_attr("FRA_L3MDEV")):
                found.append(f"IPv{version} rule {priority}")
    return found


def list_forward_chains(known: Collection[str]) -> list[str]:
    """Returns the chains outside the `known` tables that would filter or translate on a Linux router."""
    return [
        plain(f'the chain "{chain.table} {chain.name}"')
        for chain in nft_state.list_base_chains()
        if chain.has_effect
        and chain.table not in {nft.OUR_TABLE, *known}
        and (chain.hook == "forward" or (chain.type == "nat" and chain.hook != "output"))
    ]


def check_bypassed(rules: Iterable[str], chains: Iterable[str]) -> Iterator[Finding]:
    """Yields a warning for each policy route in `rules` and each nftables chain in `chains`, given by name."""
    about = About("Linux")
    found = [
        about.warning(
            "ip rule",
            Cause.NO_EFFECT,
            f"{rule} steers only the gateway's own traffic",
            'use "routes:" or a "vrf:" in the config',
        )
        for rule in rules
    ] + [
        about.warning(
            "nftables",
            Cause.NO_EFFECT,
            f"{chain} misses the forwarded traffic that bypasses Linux",
            'use "firewall:" or "nat:" in the config, which can also include its file',
        )
        for chain in chains
    ]
    yield from found or [about.ok("habits", "there is no policy route, forward chain or NAT that traffic would bypass")]
