"""Declares the keys of the config section `firewall` and of its rules."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache

from appliance.config import kinds, values
from appliance.config.keys import Kind, key
from appliance.config.links import TWINNED_LINKS, LinkReader, read_vrf
from appliance.config.scalars import format_match
from appliance.config.syntax.nodes import Node, ScalarNode, SequenceNode
from appliance.core.addresses import IPAddress, IPNetwork, prefixes_of
from appliance.core.errors import Refused

PROTOCOL_NUMBERS = {"tcp": (6,), "udp": (17,), "icmp": (1, 58), "sctp": (132,), "gre": (47,), "esp": (50,)}

_PREFIXES_NAMED = 4  # The description of a rule names at most this many prefixes at each end.
_LINK_NAME = re.compile("[A-Za-z][^:]*")  # An IPv6 address can start with a letter too, but has a colon.


class Action(StrEnum):
    ALLOW = "allow"
    DENY = "deny"
    REJECT = "reject"


@dataclass(frozen=True, slots=True)
class Ports:
    first: int
    last: int

    def __contains__(self, port: int) -> bool:
        return self.first <= port <= self.last

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}-{self.last}"


@dataclass(frozen=True, slots=True)
class HostMatch:
    """Matches the hosts at one end of a flow. Empty `links` match any link, and empty `prefixes` any address."""

    links: tuple[str, ...] = ()
    prefixes: tuple[IPNetwork, ...] = ()
    exceptions: tuple[IPNetwork, ...] = ()

    @property
    def versions(self) -> set[int]:
        return {each.version for each in self.prefixes} or {4, 6}

    def has(self, address: IPAddress) -> bool:
        is_within = not self.prefixes or any(address in each for each in self.prefixes)
        return is_within and not any(address in each for each in self.exceptions)

    def __str__(self) -> str:
        named = [*map(format_match, self.prefixes[:_PREFIXES_NAMED]), *["..."] * (len(self.prefixes) > _PREFIXES_NAMED)]
        return " on ".join(filter(None, (",".join(named), ",".join(self.links)))) or "any"


@lru_cache(values.REMEMBERED)
def _parse_ports(text: str) -> Ports:
    first, is_range, last = (part.strip() for part in text.partition("-"))
    ports = Ports(values.parse_port(first), values.parse_port(last if is_range else first))
    if ports.first > ports.last:
        raise Refused(f"the range {text} ends before it starts", f"write {ports.last}-{ports.first}")
    return ports


def _parse_action(text: str) -> Action:
    word = {"accept": "allow", "drop": "deny"}.get(text.lower(), text)
    return values.parse_choice(word, Action, "an action")


@lru_cache(values.REMEMBERED)
def parse_prefixes(text: str) -> tuple[IPNetwork, ...]:
    return tuple(prefixes_of(values.parse_hosts(text)))


def _read_hosts(reader: LinkReader, node: Node, name: str) -> HostMatch:
    names: list[str] = []
    prefixes: list[IPNetwork] = []
    items = reader.document.one_or_more(node, name, "[eth0, 192.0.2.0/25]")
    if isinstance(node, SequenceNode) and not items:
        reader.document.report(node, "this list is empty", "name a link or an address, or write any")
    for item in items:
        text = reader.document.value(item, str)
        if text is None or (
            text.lower() in {"any", "all"} and text not in reader.links | reader.bridges and len(items) == 1
        ):
            continue
        if _LINK_NAME.fullmatch(text):
            names += [link.name] if (link := reader.find_twinned(item)) else []
        else:
            prefixes += reader.document.value(item, parse_prefixes) or ()
    return HostMatch(tuple(dict.fromkeys(names)), tuple(dict.fromkeys(prefixes)))


def _read_vrfs(reader: LinkReader, node: Node, name: str) -> object:
    if isinstance(node, ScalarNode) and node.value == "all" and "all" not in reader.vrfs:
        return None, *sorted(reader.vrfs)
    items = reader.document.one_or_more(node, name, "[red, blue]")
    if isinstance(node, SequenceNode) and not items:
        reader.document.report(node, "this list is empty", "name a VRF, or write default or all")
    return tuple(dict.fromkeys(read_vrf(reader, item, name) for item in items))


def _parse_name(text: str) -> str:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_-]{0,31}", text):
        raise Refused(
            f'"{text}" cannot be the name of a rule', "use up to 32 letters, digits, - and _, and begin with a letter"
        )
    return text


_HOSTS = Kind(kinds.one_or_list(kinds.TEXT), _read_hosts)
_VRFS = Kind(kinds.one_or_list(kinds.NAME), _read_vrfs)


@dataclass(frozen=True, slots=True)
class FirewallRule:
    action: Action = key(
        kinds.scalar(_parse_action, kinds.words(*Action, also="accept drop")),
        "allow, deny, which drops silently, or reject, which tells the sender.",
        required=True,
        if_missing=("this rule has no action", 'add "action: allow" or "action: deny"'),
    )
    source: HostMatch = key(
        _HOSTS,
        "Who opens the flow: links, addresses, or those addresses on those links.",
        name="from",
        default=HostMatch(),
        shown="any",
    )
    destination: HostMatch = key(
        _HOSTS, "Whom the flow is opened to, in the same forms.", name="to", default=HostMatch(), shown="any"
    )
    protocols: tuple[str, ...] = key(
        kinds.one_or_more(kinds.scalar(values.parse_protocol, kinds.TEXT_OR_NUMBER), "[tcp, udp]"),
        "tcp, udp, icmp, sctp, gre, esp or a number. With ports, the default is tcp and udp.",
        name="protocol",
        default=(),
        shown="any",
    )
    ports: tuple[Ports, ...] = key(
        kinds.one_or_more(kinds.scalar(_parse_ports, kinds.TEXT_OR_NUMBER), "[22, 27000-27009]"),
        "The destination's ports and ranges.",
        default=(),
        shown="any",
    )
    # After reading, this is never empty. None stands for the default VRF.
    vrfs: tuple[str | None, ...] = key(
        _VRFS,
        "The VRFs in which it applies, or all.",
        name="vrf",
        default=(None,),
        shown="those of its links or else the default one",
    )
    name: str | None = key(kinds.scalar(_parse_name), "A name, under which its hits are counted.", default=None)
    is_logged: bool = key(kinds.SWITCH, "Whether its hits are logged, at a bounded rate.", name="log", default=False)

    @property
    def denies(self) -> bool:
        return self.action is not Action.ALLOW

    @property
    def is_felt(self) -> bool:
        """Whether it does more than to let a flow pass, so that Linux must see its traffic."""
        return self.denies or self.is_logged or self.name is not None

    def among(self, links: Collection[str]) -> "FirewallRule | None":
        """Returns the rule with only these of its links, or None if that leaves one end without any."""
        if not (self.source.links or self.destination.links):
            return self
        ends = self.source, self.destination
        source, destination = (replace(x, links=tuple(name for name in x.links if name in links)) for x in ends)
        is_lost = (self.source.links and not source.links) or (self.destination.links and not destination.links)
        return None if is_lost else replace(self, source=source, destination=destination)

    def __str__(self) -> str:
        service = ",".join(self.protocols), ",".join(map(str, self.ports))
        return " ".join([self.action, *filter(None, service), f"from {self.source} to {self.destination}"])


@dataclass(frozen=True, slots=True)
class FirewallConfig:
    rules: tuple[FirewallRule, ...] = key(
        kinds.list_of(FirewallRule),
        "The first that matches a flow decides. A flow that matches none passes.",
        default=(),
    )
    outbound_only: tuple[str, ...] = key(
        TWINNED_LINKS, "Links and bridges toward which no other may open a flow, unless a rule allows it.", default=()
    )
    include: str | None = key(
        kinds.file_path("/etc/appliance/site.nft"),
        "The site's own nftables file. All forwarded traffic then goes through Linux at first.",
        default=None,
    )
    include_vrfs: tuple[str | None, ...] = key(
        _VRFS, "The VRFs, or all, whose whole traffic that file must see.", default=(None,), shown="the default one"
    )
