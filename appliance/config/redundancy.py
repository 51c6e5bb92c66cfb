"""Reads `redundancy`: one group of virtual addresses, or a list of them."""

from appliance.addresses import IPAddress
from appliance.config import values
from appliance.config.document import Document
from appliance.config.links import Links
from appliance.config.model import (
    DEFAULT_FAILBACK,
    DEFAULT_PRIORITY,
    MAX_REDUNDANCY_GROUPS,
    MAX_VIRTUAL_ADDRESSES,
    RedundancyGroup,
    VirtualAddress,
)
from appliance.config.nodes import Node, SequenceNode
from appliance.errors import Refused

_EXAMPLE = "{id: 51, priority: 200, addresses: [192.0.2.1, 198.51.100.1]}"
_LONGEST_FAILBACK = 1000  # keepalived's


def group_nodes(node: Node | None) -> list[Node]:
    return list(node.value) if isinstance(node, SequenceNode) else [node] if node else []


def _parse_virtual(text: str) -> IPAddress:
    """A prefix length is the link's to give, and is passed over."""
    return values.parse_link_ip(text).ip if "/" in text else values.parse_address(text)


def _parse_failback(text: str) -> int | None:
    seconds = None if values.is_off(text) else values.parse_seconds(text)
    if seconds and seconds > _LONGEST_FAILBACK:
        raise Refused(f"{text} is too long to wait", f"use up to {_LONGEST_FAILBACK} seconds, or off")
    return seconds


def read_redundancy(document: Document, links: Links, node: Node | None) -> tuple[RedundancyGroup, ...]:
    groups: list[RedundancyGroup] = []
    for item in group_nodes(node):
        earlier_mistakes = len(document.mistakes)
        fields = document.fields(item, "redundancy", ("id", "addresses", "priority", "failback", "standby"), _EXAMPLE)
        number = fields.get("id", lambda text: values.parse_number(text, "VRRP ID", 1, 255))
        priority = fields.get("priority", lambda text: values.parse_number(text, "priority", 1, 254))
        failback = fields.get("failback", _parse_failback) if "failback" in fields.nodes else DEFAULT_FAILBACK
        is_standby = bool(fields.get("standby", values.parse_switch))
        given = links.one_or_more(fields.nodes.get("addresses"), "addresses", "[192.0.2.1, 198.51.100.1]")
        addresses: list[VirtualAddress] = []
        for each in given:
            if found := document.value(each, lambda text: _place(_parse_virtual(text), links, addresses, groups)):  # noqa: B023
                addresses.append(found)
        if len(document.mistakes) > earlier_mistakes:
            continue
        if number is None:
            document.note(item, 'this group has no "id"', "give it one from 1 to 255 that no other VRRP router uses")
        elif not given:
            document.note(item, 'this group has no "addresses"', f"write it like {_EXAMPLE}")
        elif any(group.id == number for group in groups):
            fields.note("id", f"there is already a group {number}", "give each its own ID")
        elif len(groups) == MAX_REDUNDANCY_GROUPS:
            document.note(item, f"there can be only {MAX_REDUNDANCY_GROUPS} groups", "put more addresses in each")
        else:
            groups.append(RedundancyGroup(number, tuple(addresses), priority or DEFAULT_PRIORITY, failback, is_standby))
    links.virtual = {each.address: each.link for group in groups for each in group.addresses}
    return tuple(groups)


def _place(
    address: IPAddress, links: Links, earlier: list[VirtualAddress], groups: list[RedundancyGroup]
) -> VirtualAddress | None:
    subnets = [each for each in links.subnets.holding(address) if each.vrf is None]
    if not subnets:
        if not links.are_subnets_complete:
            return None
        hint = "give the link a fixed address of its own in that subnet, a different one on each gateway"
        raise Refused(f"{address} is not in a subnet of the default VRF", hint)
    found, network = VirtualAddress(address, subnets[0].link), subnets[0].own.network
    if links.subnets.routed_owner(address):
        raise Refused(f"{address} is this gateway's own address", f"give {found.link} another, and share this one")
    values.parse_link_ip(f"{address}/{network.prefixlen}")
    if found in earlier or any(found in group.addresses for group in groups):
        raise Refused(f"{address} is named twice", "keep one of the two")
    if found.link in links.bridges and any(found.link in group.links for group in groups):
        raise Refused(f"{found.link} is a bridge, which can have only one master", "put its addresses in one group")
    if sum(each.link == found.link for each in earlier) == MAX_VIRTUAL_ADDRESSES:
        raise Refused(f"a group can have only {MAX_VIRTUAL_ADDRESSES} addresses on {found.link}", "add another group")
    return found
