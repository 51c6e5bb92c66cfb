"""Reads the `multicast` section."""

from ipaddress import ip_address

from appliance.addresses import IPAddress, is_link_scoped
from appliance.config.document import Document
from appliance.config.links import Links
from appliance.config.model import MAX_STATIC_GROUPS, LinkConfig, MulticastConfig, StaticGroup
from appliance.config.nodes import MappingNode, Node
from appliance.errors import Refused, listed

_EXAMPLE = "- {group: 239.1.2.3, links: [eth0, ib0]}"


def parse_group(text: str) -> IPAddress:
    try:
        if "%" not in text and (group := ip_address(text)).is_multicast:
            return group
    except ValueError:
        pass
    raise Refused(f'"{text}" is not a multicast group', "write one address, like 239.1.2.3 or ff05::123")


def read_multicast(document: Document, links: Links, node: Node | None) -> MulticastConfig:
    fields = document.fields(node, "multicast", ("learn", "groups"), "{learn: [eth0, ib0]}")
    learn = _named(links, fields.nodes.get("learn"), "learn")
    groups: dict[tuple[str | None, IPAddress], StaticGroup] = {}
    for item in document.items(fields.nodes.get("groups"), "groups", _EXAMPLE):
        if static := _static_group(document, links, item, learn):
            key = links.links[static.links[0]].vrf, static.group
            if key in groups:
                document.note(item, f"{static.group} is already listed", "name all its links in one entry")
            elif len(groups) == MAX_STATIC_GROUPS:
                document.note(item, f"there can be only {MAX_STATIC_GROUPS} static groups", 'use "learn:" for the rest')
            groups[key] = static
    return MulticastConfig(tuple(link.name for link in learn), tuple(groups.values()))


def _named(links: Links, node: Node | None, what: str) -> list[LinkConfig]:
    found = (links.find(item) for item in links.one_or_more(node, what, "[eth0, ib0]"))
    return list({member.name: member for each in found if each for member in links.members(each.name)}.values())


def _static_group(document: Document, links: Links, node: Node, learn: list[LinkConfig]) -> StaticGroup | None:
    earlier_mistakes = len(document.mistakes)
    fields = document.fields(node, "a group", ("group", "links"), _EXAMPLE)
    group = fields.get("group", parse_group)
    listeners = _named(links, fields.nodes.get("links"), "links")
    if len(document.mistakes) > earlier_mistakes:
        return None
    if group is None or not listeners:
        if isinstance(node, MappingNode):
            document.note(node, f"this entry has no {'links' if group else 'group'}", f"write it like {_EXAMPLE}")
        return None

    names, first = tuple(link.name for link in listeners), listeners[0]
    if any(link.vrf != first.vrf for link in listeners):
        fields.note("links", f"{listed(names)} are not in one VRF", "list the group once for each VRF")
    elif is_link_scoped(group) and not (first.bridge and all(link.bridge == first.bridge for link in listeners)):
        fields.note("group", f"{group} is link-local, and is never routed", "use a wider group, or name a bridge")
    elif not first.bridge and not any(link is not first and link.vrf == first.vrf for link in listeners + learn):
        fields.note("links", f"{group} cannot reach {first.name} from anywhere", "name the link of its senders too")
    return StaticGroup(group, names)
