"""Declares and checks the config section `redundancy`, which is one group of virtual addresses or a list of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address

from appliance.config import kinds, values
from appliance.config.claims import VirtualAddress, VirtualGroup
from appliance.config.keys import Kind, Settings, key, keys_of, schema_of
from appliance.config.links import LinkReader
from appliance.config.model import Config, Section
from appliance.config.syntax.nodes import Node, items_of
from appliance.core.addresses import IPAddress
from appliance.core.errors import Refused
from appliance.features.redundancy.config import sessions

MAX_REDUNDANCY_GROUPS = 4
MAX_VIRTUAL_ADDRESSES = 8  # the most that one group can have on one link
# Hellos go to VRRP's own multicast groups, which both gateways have joined anyway.
HELLO_PORT = 9471
VRRP_GROUPS: dict[int, IPAddress] = {4: IPv4Address("224.0.0.18"), 6: IPv6Address("ff02::12")}

_EXAMPLE = "{id: 51, priority: 200, addresses: [192.0.2.1, 198.51.100.1]}"
_LONGEST_FAILBACK = 1000  # keepalived accepts no longer delay, in seconds.
_VRRP, _HELLO = "meta l4proto 112", f"udp dport {HELLO_PORT} limit rate 100/second burst 100 packets"


def _parse_virtual(text: str) -> IPAddress:
    """Parses a virtual address. A prefix length is allowed but ignored, because the link's subnet decides it."""
    return values.parse_link_ip(text).ip if "/" in text else values.parse_address(text)


def _parse_failback(text: str) -> int | None:
    seconds = None if values.is_off(text) else values.parse_seconds(text)
    if seconds and seconds > _LONGEST_FAILBACK:
        raise Refused(f"{text} is too long to wait", f"use up to {_LONGEST_FAILBACK} seconds, or off")
    return seconds


@dataclass(frozen=True, slots=True)
class RedundancyGroup(VirtualGroup):
    id: int = key(
        kinds.number("VRRP ID", 1, 255),
        "VRRP's ID, the same on both gateways. No other router on these links may use it.",
        required=True,
        if_missing=('this group has no "id"', "give it one from 1 to 255 that no other VRRP router uses"),
    )
    addresses: tuple[VirtualAddress, ...] = key(
        Kind(kinds.one_or_list(kinds.TEXT), may_be_blank=True),
        "The virtual addresses, each in the subnet of a link. They move together.",
        required=True,
        if_missing=('this group has no "addresses"', f"write it like {_EXAMPLE}"),
    )
    priority: int = key(kinds.number("priority", 1, 254), "The gateway with the higher one is master.", default=100)
    failback: int | None = key(
        kinds.scalar(_parse_failback, {"type": ["integer", "string", "boolean"]}),
        "Seconds before the gateway with the higher priority takes the addresses back, or off.",
        default=10,
    )
    is_standby: bool = key(
        kinds.SWITCH, 'With on, the gateway claims nothing until "applianctl takeover".', name="standby", default=False
    )
    secret: str | None = key(
        sessions.KEY, "A secret, the same on every gateway. With it, sessions survive.", name="key", default=None
    )


def _read_groups(reader: LinkReader, node: Node, name: str) -> tuple[RedundancyGroup, ...]:
    groups: list[RedundancyGroup] = []
    for item in items_of(node):
        settings = reader.read(RedundancyGroup, item, name, _EXAMPLE)
        addresses = _read_addresses(reader, settings, groups)
        if not settings.check_complete():
            continue
        group = RedundancyGroup(addresses=addresses, **settings.values)
        if any(each.id == group.id for each in groups):
            settings.report("id", f"there is already a group {group.id}", "give each its own ID")
        elif len(groups) == MAX_REDUNDANCY_GROUPS:
            message = f"there can be only {MAX_REDUNDANCY_GROUPS} groups"
            reader.document.report(item, message, "put more addresses in each")
        else:
            groups.append(group)
    reader.virtual = {each.address: each.link for group in groups for each in group.addresses}
    return tuple(groups)


def _read_addresses(
    reader: LinkReader, settings: Settings, groups: list[RedundancyGroup]
) -> tuple[VirtualAddress, ...]:
    found: list[VirtualAddress] = []
    for item in reader.document.one_or_more(settings.nodes.get("addresses"), "addresses", "[192.0.2.1, 198.51.100.1]"):
        if address := reader.document.value(item, lambda text: _place(_parse_virtual(text), reader, found, groups)):
            found.append(address)
    return tuple(found)


def _place(
    address: IPAddress, reader: LinkReader, earlier: list[VirtualAddress], groups: list[RedundancyGroup]
) -> VirtualAddress | None:
    subnets = [each for each in reader.subnets.holding(address) if each.vrf is None]
    if not subnets:
        if not reader.are_subnets_complete:
            return None
        hint = "give the link a fixed address of its own in that subnet, a different one on each gateway"
        raise Refused(f"{address} is not in a subnet of the default VRF", hint)
    found, network = VirtualAddress(address, subnets[0].link), subnets[0].own.network
    if reader.subnets.routed_owner(address):
        raise Refused(f"{address} is this gateway's own address", f"give {found.link} another, and share this one")
    values.parse_link_ip(f"{address}/{network.prefixlen}")
    if found in earlier or any(found in group.addresses for group in groups):
        raise Refused(f"{address} is named twice", "keep one of the two")
    if found.link in reader.bridges and any(found.link in group.links for group in groups):
        raise Refused(f"{found.link} is a bridge, which can have only one master", "put its addresses in one group")
    if sum(each.link == found.link for each in earlier) == MAX_VIRTUAL_ADDRESSES:
        raise Refused(f"a group can have only {MAX_VIRTUAL_ADDRESSES} addresses on {found.link}", "add another group")
    return found


class _Redundancy(Section[tuple[RedundancyGroup, ...]]):
    is_rewritten = True  # `applianctl takeover` rewrites `standby` in the groups.

    def virtual_groups(self, config: Config) -> Iterable[VirtualGroup]:
        return self.of(config)

    def openings(self, config: Config) -> Iterator[str]:
        for name in dict.fromkeys(name for group in self.of(config) for name in group.links):
            for family, group in zip(("ip", "ip6"), VRRP_GROUPS.values(), strict=True):
                yield from (f'iifname "{name}" {family} daddr {group} {match} accept' for match in (_VRRP, _HELLO))
        yield from sessions.openings(
            config, (name for group in self.of(config) if group.secret for name in group.links)
        )

    def warnings(self, config: Config) -> Iterable[str]:
        return sessions.warnings(config, any(group.secret for group in self.of(config)))


REDUNDANCY = _Redundancy(
    "redundancy",
    Kind(kinds.one_or_list(schema_of(keys_of(RedundancyGroup))), _read_groups, may_be_blank=True),
    "Addresses that a pair of gateways shares: one group, or a list.",
    default=(),
)
