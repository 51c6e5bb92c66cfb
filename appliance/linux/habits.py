"""What an administrator may have set in Linux, expecting it to act on forwarded traffic."""

import socket
from collections.abc import Collection

from appliance.linux import nft
from appliance.linux.kernel import Netlink
from appliance.linux.route_writing import PROTOCOL
from appliance.text import plain

_USUAL_RULES = {(0, 255), (32766, 254), (32767, 253)}  # priority and table


def list_policy_routes(netlink: Netlink) -> list[str]:
    found = []
    for version, family in ((4, socket.AF_INET), (6, socket.AF_INET6)):
        for rule in netlink.get_rules(family=family):
            priority, table = rule.get_attr("FRA_PRIORITY") or 0, rule.get_attr("FRA_TABLE")
            is_local = rule.get_attr("FRA_IIFNAME") == "lo"  # Such as those for the management port.
            is_ours = rule.get_attr("FRA_PROTOCOL") == PROTOCOL
            if (priority, table) not in _USUAL_RULES and not (is_local or is_ours or rule.get_attr("FRA_L3MDEV")):
                found.append(f"IPv{version} rule {priority}")
    return found


def list_forward_chains(known: Collection[str]) -> list[str]:
    """Chains outside the `known` tables that would filter or translate on a Linux router."""
    return [
        plain(f'the chain "{chain.table} {chain.name}"')
        for chain in nft.list_base_chains()
        if chain.has_effect
        and chain.table not in {nft.OUR_TABLE, *known}
        and (chain.hook == "forward" or (chain.type == "nat" and chain.hook != "output"))
    ]
