"""Declares and checks the config section `multicast`."""

from dataclasses import dataclass, replace
from ipaddress import ip_address

from appliance.config import kinds
from appliance.config.keys import Kind, key
from appliance.config.links import LinkReader
from appliance.config.model import Section
from appliance.config.syntax.nodes import Node, is_empty
from appliance.core.addresses import IPAddress, is_link_scoped
from appliance.core.errors import Refused, listed

MAX_STATIC_GROUPS = 1024

_EXAMPLE = "- {group: 239.1.2.3, links: [eth0, ib0]}"


def parse_group(text: str) -> IPAddress:
    try:
        if "%" not in text and (group := ip_address(text)).is_multicast:
            return group
    except ValueError:
        pass
    raise Refused(f'"{text}" is not a multicast group', "write one address, like 239.1.2.3 or ff05::123")


def _read_members(reader: LinkReader, node: Node, name: str) -> tuple[str, ...]:
    found = map(reader.find, reader.document.one_or_more(node, name, "[eth0, ib0]"))
    return tuple(dict.fromkeys(member.name for each in found if each for member in reader.members(each.name)))


# This kind of value is a list of link names. A bridge's name is replaced by the names of its members.
_MEMBERS = Kind(kinds.one_or_list(kinds.NAME), _read_members)


@dataclass(frozen=True, slots=True)
class StaticGroup:
    group: IPAddress = key(
        kinds.scalar(parse_group),
        "An IPv4 or IPv6 multicast address.",
        required=True,
        if_missing=("this entry has no group", f"write it like {_EXAMPLE}"),
    )
    links: tuple[str, ...] = key(
        _MEMBERS,
        "The links and bridges that always get it.",
        required=True,
        if_missing=("this entry has no links", f"write it like {_EXAMPLE}"),
    )


@dataclass(frozen=True, slots=True)
class MulticastConfig:
    learn: tuple[str, ...] = key(
        _MEMBERS, "The links and bridges on which listeners are learnt from IGMP and MLD.", default=()
    )
    groups: tuple[StaticGroup, ...] = key(
        kinds.list_of(StaticGroup), "Groups that are forwarded whether or not anyone asks.", default=()
    )


def _read(reader: LinkReader, node: Node) -> MulticastConfig:
    settings, report = reader.read(MulticastConfig, node, "multicast", "{learn: [eth0, ib0]}"), reader.document.report
    multicast = MulticastConfig(**settings.values)
    groups: dict[tuple[str | None, IPAddress], StaticGroup] = {}
    for item in reader.document.items(settings.nodes.get("groups"), "groups", _EXAMPLE):
        if static := _read_group(reader, item, multicast.learn):
            place = reader.links[static.links[0]].vrf, static.group
            if place in groups:
                report(item, f"{static.group} is already listed", "name all its links in one entry")
            elif len(groups) == MAX_STATIC_GROUPS:
                report(item, f"there can be only {MAX_STATIC_GROUPS} static groups", 'use "learn:" for the rest')
            groups[place] = static
    return replace(multicast, groups=tuple(groups.values()))


def _read_group(reader: LinkReader, node: Node, learn: tuple[str, ...]) -> StaticGroup | None:
    settings = reader.read(StaticGroup, node, "a group", _EXAMPLE)
    if is_empty(node) or not settings.check_complete() or not settings.values["links"]:
        return None
    static = StaticGroup(**settings.values)
    group, listeners = static.group, [reader.links[name] for name in static.links]
    first, others = listeners[0], (reader.links[name] for name in (*static.links, *learn))
    if any(link.vrf != first.vrf for link in listeners):
        settings.report("links", f"{listed(static.links)} are not in one VRF", "list the group once for each VRF")
    elif is_link_scoped(group) and not (first.bridge and all(link.bridge == first.bridge for link in listeners)):
        settings.report("group", f"{group} is link-local, and is never routed", "use a wider group, or name a bridge")
    elif not first.bridge and not any(link is not first and link.vrf == first.vrf for link in others):
        settings.report("links", f"{group} cannot reach {first.name} from anywhere", "name the link of its senders too")
    return static


MULTICAST = Section(
    "multicast", kinds.mapping(MulticastConfig, _read), "Which multicast is forwarded.", default=MulticastConfig()
)
SECTIONS = (MULTICAST,)
