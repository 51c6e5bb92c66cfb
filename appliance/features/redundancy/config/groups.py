"""Declares and checks the config section `redundancy`, which is one group of virtual addresses or a list of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Address, IPv6Address
from itertools import product

from appliance.config import kinds, values
from appliance.config.claims import Conflict, VirtualAddress, VirtualGroup
from appliance.config.keys import Kind, key, keys_of, schema_of
from appliance.config.links import LinkReader
from appliance.config.model import Config, Section
from appliance.config.syntax.nodes import Node, items_of
from appliance.core.addresses import IPAddress
from appliance.core.errors import Refused
from appliance.core.limits import SHARE_COUNT
from appliance.features.redundancy.config import conflicts, sessions, sources
from appliance.features.redundancy.config.addresses import AddressReader

MAX_REDUNDANCY_GROUPS = 4
MAX_ELECTION_LINKS = 32
# Hellos go to VRRP's own multicast groups, which all gateways have joined anyway.
HELLO_PORT = 9471
VRRP_GROUPS: dict[int, IPAddress] = {4: IPv4Address("224.0.0.18"), 6: IPv6Address("ff02::12")}

_EXAMPLE = "{id: 51, priority: 200, addresses: [192.0.2.1, 198.51.100.1]}"
_HIGHEST_ID = 255
_LONGEST_FAILBACK = 1000  # keepalived accepts no longer delay, in seconds.
_VRRP_WITH_ID = "meta l4proto 112 @th,8,8"
_HELLO = f"udp dport {HELLO_PORT} limit rate 100/second burst 100 packets"


def _parse_failback(text: str) -> int | None:
    seconds = None if values.is_off(text) else values.parse_seconds(text)
    if seconds and seconds > _LONGEST_FAILBACK:
        raise Refused(f"{text} is too long to wait", f"use up to {_LONGEST_FAILBACK} seconds, or off")
    return seconds


@dataclass(frozen=True, slots=True)
class RedundancyGroup(VirtualGroup):
    id: int = key(
        kinds.number("VRRP ID", 1, _HIGHEST_ID),
        "VRRP's ID, the same on all gateways. No other router on these links may use it.",
        required=True,
        if_missing=('this group has no "id"', "give it one from 1 to 255 that no other VRRP router uses"),
    )
    addresses: tuple[VirtualAddress, ...] = key(
        Kind(kinds.one_or_list(kinds.TEXT), may_be_blank=True),
        "The virtual addresses, each in the subnet of a link. One in a VRF is like 10.0.0.1%red. They move together.",
        required=True,
        if_missing=('this group has no "addresses"', f"write it like {_EXAMPLE}"),
    )
    priority: int = key(kinds.number("priority", 1, 254), "The gateway with the highest one is master.", default=100)
    failback: int | None = key(
        kinds.scalar(_parse_failback, {"type": ["integer", "string", "boolean"]}),
        "Seconds before the gateway with the higher priority takes the addresses back, or off.",
        default=10,
    )
    is_standby: bool = key(
        kinds.SWITCH, 'With on, the gateway claims nothing until "applianctl takeover".', name="standby", default=False
    )
    is_balanced: bool = key(
        kinds.SWITCH,
        "With on, all gateways carry traffic, each for its share of the hosts.",
        name="balance",
        default=False,
    )
    partners: tuple[IPAddress, ...] = key(
        kinds.one_or_more(kinds.ADDRESS, "[192.0.2.3, 198.51.100.3]"),
        "The other gateways' own addresses on the group's links in the default VRF. VRRP is accepted only from them.",
        default=(),
        shown="those under gateways",
    )
    secret: str | None = key(
        sessions.KEY, "A secret, the same on every gateway. With it, sessions survive.", name="key", default=None
    )
    # VRRP and hellos are spoken only on these links, in the order of the config. None is in a VRF, so no tenant's host
    # can take part. The addresses on all other links follow the result.
    election_links: tuple[str, ...] = field(init=False, compare=False, repr=False)
    followers: tuple[VirtualAddress, ...] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        VirtualGroup.__post_init__(self)
        shared = dict.fromkeys(each.link for each in self.addresses if each.is_plain)
        chosen = set(sorted(shared, key=self.lowest_on)[:MAX_ELECTION_LINKS])
        object.__setattr__(self, "election_links", tuple(name for name in shared if name in chosen))
        object.__setattr__(self, "followers", tuple(each for each in self.addresses if each.link not in chosen))

    @property
    def unadvertised(self) -> list[VirtualAddress]:
        """The addresses that keepalived moves, but neither lists in adverts nor watches."""
        return [each for each in self.addresses if each.is_scoped or each.link not in self.election_links]

    def lowest_on(self, link: str) -> str:
        """Returns a text by which all gateways sort their links alike, whatever they call them."""
        return min(map(str, self.in_subnets_of(link)))

    @property
    def share_ids(self) -> range:
        """The VRRP IDs of a balanced group's shares."""
        return range(self.id + 1, self.id + 1 + SHARE_COUNT * self.is_balanced)

    def turns_on(self, link: str) -> dict[IPAddress, int]:
        """Numbers the link's addresses of each IP version, in an order that is the same on all gateways."""
        by_version = (
            sorted((each for each in self.on(link) if each.version == version), key=int) for version in (4, 6)
        )
        return {address: turn for addresses in by_version for turn, address in enumerate(addresses)}


def _read_groups(reader: LinkReader, node: Node, name: str) -> tuple[RedundancyGroup, ...]:
    groups: list[RedundancyGroup] = []
    address_reader = AddressReader(reader)
    for item in items_of(node):
        settings = reader.read(RedundancyGroup, item, name, _EXAMPLE)
        addresses = address_reader.read(settings, groups)
        if not settings.check_complete():
            continue
        group = RedundancyGroup(addresses=addresses, **settings.values)
        if any(each.id == group.id for each in groups):
            settings.report("id", f"there is already a group {group.id}", "give each its own ID")
        elif clash := _clash_of_ids(group, groups):
            settings.report("id", *clash)
        elif len(groups) == MAX_REDUNDANCY_GROUPS:
            message = f"there can be only {MAX_REDUNDANCY_GROUPS} groups"
            reader.document.report(item, message, "put more addresses in each")
        else:
            groups.append(settings.gave(group))
    virtual = (each for group in groups for each in group.addresses)
    reader.virtual = {(each.vrf, each.address): each.link for each in virtual}
    return tuple(groups)


def _clash_of_ids(group: RedundancyGroup, earlier: list[RedundancyGroup]) -> tuple[str, str] | None:
    if group.share_ids and group.share_ids[-1] > _HIGHEST_ID:
        message = f"a balanced group also uses the next {SHARE_COUNT} IDs, and there is none above {_HIGHEST_ID}"
        return message, f"use an ID up to {_HIGHEST_ID - SHARE_COUNT}"
    for low, high in (sorted((group, other), key=lambda each: each.id) for other in earlier):
        if high.id in low.share_ids:
            message = f"group {low.id} is balanced, so it also uses the IDs {low.share_ids[0]} to {low.share_ids[-1]}"
            return message, f"give group {high.id} another"
    return None


class _Redundancy(Section[tuple[RedundancyGroup, ...]]):
    is_rewritten = True  # `applianctl takeover` rewrites `standby` in the groups.

    def virtual_groups(self, config: Config) -> Iterable[VirtualGroup]:
        return self.of(config)

    def conflicts(self, config: Config) -> Iterator[Conflict]:
        for group in self.of(config):
            yield from sources.conflicts(config, group, group.election_links, group.partners)
            if group.is_balanced:
                yield from conflicts.with_balance(config, group, group.failback)

    def made_safe(self, config: Config) -> Config:
        groups = self.of(config)
        unfit = [
            each for each in groups if each.is_balanced and any(conflicts.with_balance(config, each, each.failback))
        ]
        safe = tuple(replace(each, is_balanced=False) if each in unfit else each for each in groups)
        return self.changed(config, safe) if unfit else config

    def openings(self, config: Config) -> Iterator[str]:
        for group in self.of(config):
            for name, (version, multicast) in product(group.election_links, VRRP_GROUPS.items()):
                family = "ip" if version == 4 else "ip6"
                if allowed := ", ".join(sources.allowed(config, name, group.partners, version)):
                    ends = f'iifname "{name}" {family} saddr {{ {allowed} }} {family} daddr {multicast}'
                    ids = ", ".join(map(str, (group.id, *group.share_ids)))
                    yield from (f"{ends} {match} accept" for match in (f"{_VRRP_WITH_ID} {{ {ids} }}", _HELLO))
        yield from sessions.openings(
            config, (name for group in self.of(config) if group.secret for name in group.election_links)
        )

    def warnings(self, config: Config) -> Iterable[str]:
        return sessions.warnings(config, any(group.secret for group in self.of(config)))


REDUNDANCY = _Redundancy(
    "redundancy",
    Kind(kinds.one_or_list(schema_of(keys_of(RedundancyGroup))), _read_groups, may_be_blank=True),
    "Addresses that two to four gateways share: one group, or a list.",
    default=(),
)
