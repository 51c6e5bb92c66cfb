"""Reads the sections on dynamic routing: `bgp` and `frr`."""

import re
from ipaddress import IPv4Address

from appliance.config import values
from appliance.config.document import Document, Fields
from appliance.config.links import Links
from appliance.config.model import MAX_BGP_NEIGHBOURS, BgpConfig, BgpNeighbour, FrrConfig, InfinibandConfig
from appliance.config.nodes import Node
from appliance.errors import Refused

_BGP_EXAMPLE = "{as: 64512, neighbours: [{address: 192.0.2.254, as: 64496}]}"
_NEIGHBOUR_EXAMPLE = "- {address: 192.0.2.254, as: 64496}"
_FRR_EXAMPLE = "{include: /etc/appliance/frr.conf, links: eth0}"


def _parse_as(text: str) -> int:
    """Also in the dotted form of RFC 5396."""
    if (dotted := re.fullmatch(r"(\d{1,5})\.(\d{1,5})", text, re.ASCII)) and int(dotted[2]) < 2**16:
        text = str(int(dotted[1]) << 16 | int(dotted[2]))
    return values.parse_number(text.upper().removeprefix("AS"), "AS number", 1, 2**32 - 2)


def _parse_router_id(text: str) -> IPv4Address:
    if not isinstance(address := values.parse_address(text), IPv4Address):
        raise Refused(f"{text} cannot be a router ID", "write it like an IPv4 address")
    return address


def read_bgp(document: Document, links: Links, node: Node | None) -> BgpConfig | None:
    if node is None:
        return None
    earlier_mistakes = len(document.mistakes)
    fields = document.fields(node, "bgp", ("as", "router_id", "neighbours", "announce"), _BGP_EXAMPLE)
    own = [subnet.own.ip for subnet in links.subnets if subnet.vrf is None and subnet.own.version == 4]
    number, router_id = fields.get("as", _parse_as), fields.get("router_id", _parse_router_id) or next(iter(own), None)
    neighbours, announce = _read_neighbours(document, links, fields), links.routed_names(fields, "announce")
    if "announce" not in fields.nodes:
        routed = (link for link in links.links.values() if not (link.bridge or link.vrf))
        announce = tuple(link.name for link in routed if isinstance(link, InfinibandConfig))
    if len(document.mistakes) > earlier_mistakes:
        return None
    if number is None or not neighbours:
        document.note(node, f'bgp has no "{"neighbours" if number else "as"}"', f"write it like {_BGP_EXAMPLE}")
    elif router_id:
        return BgpConfig(number, router_id, neighbours, announce)
    elif links.are_subnets_complete:
        document.note(node, "no link has an IPv4 address to serve as the router ID", 'add "router_id:"')
    return None


def _read_neighbours(document: Document, links: Links, bgp: Fields) -> tuple[BgpNeighbour, ...]:
    found: list[BgpNeighbour] = []
    for item in document.items(bgp.nodes.get("neighbours"), "neighbours", _NEIGHBOUR_EXAMPLE):
        earlier_mistakes = len(document.mistakes)
        fields = document.fields(item, "a neighbour", ("address", "as", "bfd"), _NEIGHBOUR_EXAMPLE)
        address, number = fields.get("address", values.parse_address), fields.get("as", _parse_as)
        uses_bfd = bool(fields.get("bfd", values.parse_switch))
        if len(document.mistakes) > earlier_mistakes:
            continue
        if address is None or number is None:
            lacking = "as" if address else "address"
            document.note(item, f'this neighbour has no "{lacking}"', f"write it like {_NEIGHBOUR_EXAMPLE}")
            continue
        holders = [each for each in links.subnets.holding(address) if each.vrf is None]
        if any(address == each.address for each in found):
            fields.note("address", f"{address} is a neighbour already", "keep one of the two")
        elif links.subnets.routed_owner(address):
            fields.note("address", f"{address} is the gateway's own address", "use the router's")
        elif len(found) == MAX_BGP_NEIGHBOURS:
            fields.note("address", f"there can be only {MAX_BGP_NEIGHBOURS} neighbours", 'put the others in "frr:"')
        elif holders:
            found.append(fields.gave(BgpNeighbour(address, number, holders[0].link, uses_bfd)))
        elif links.are_subnets_complete:
            hint = 'use a router that shares a subnet with the gateway, or set it up in "frr:"'
            fields.note("address", f"{address} is not in a subnet of the default VRF", hint)
    return tuple(found)


def read_frr(document: Document, links: Links, node: Node | None) -> FrrConfig | None:
    if node is None:
        return None
    earlier_mistakes = len(document.mistakes)
    fields = document.fields(node, "frr", ("include", "links"), _FRR_EXAMPLE)
    include = fields.get("include", lambda text: values.parse_file(text, "/etc/appliance/frr.conf"))
    names = links.routed_names(fields, "links")
    if include is None and len(document.mistakes) == earlier_mistakes:
        document.note(node, 'frr has no "include"', f"write it like {_FRR_EXAMPLE}")
    return FrrConfig(include, names) if include else None
