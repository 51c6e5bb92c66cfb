"""What an administrator may have set in Linux, expecting it to act on forwarded traffic."""

import json
import socket

from nftables import Nftables

from appliance.linux.kernel import Netlink
from appliance.text import plain

_USUAL_RULES = {(0, 255), (32766, 254), (32767, 253)}  # priority and table


def list_policy_routes(netlink: Netlink) -> list[str]:
    found = []
    for version, family in ((4, socket.AF_INET), (6, socket.AF_INET6)):
        for rule in netlink.get_rules(family=family):
            priority, table = rule.get_attr("FRA_PRIORITY") or 0, rule.get_attr("FRA_TABLE")
            is_local = rule.get_attr("FRA_IIFNAME") == "lo"  # Such as those for the management port.
            if (priority, table) not in _USUAL_RULES and not (is_local or rule.get_attr("FRA_L3MDEV")):
                found.append(f"IPv{version} rule {priority}")
    return found


def list_forward_chains() -> list[str]:
    """Others' chains that would filter or translate on a Linux router."""
    nftables = Nftables()
    nftables.set_json_output(True)
    status, output, _ = nftables.cmd("list ruleset")
    entries = [] if status else json.loads(output)["nftables"]
    rules = [each["rule"] for each in entries if "rule" in each]
    filled = {(rule["family"], rule["table"], rule["chain"]) for rule in rules}
    return [
        plain(f'the chain "{" ".join(name)}"')
        for chain in (each["chain"] for each in entries if "chain" in each)
        if (name := (chain["family"], chain["table"], chain["name"]))[:2] != ("inet", "appliance")
        and (chain.get("hook") == "forward" or (chain.get("type") == "nat" and chain.get("hook") != "output"))
        and (name in filled or chain.get("policy") == "drop")
    ]
