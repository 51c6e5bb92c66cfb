"""Writes keepalived's config from the section `redundancy`.

We learn the result of an election from the addresses that keepalived has added. A plain group's are on its twins. Those
of a balanced group and its shares are on `lo`, and only mark the winner, because every gateway has the real ones.

Adverts list only the addresses of their own link. So the gateways agree on the master even while their tenants differ.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

from appliance.config.claims import VirtualAddress
from appliance.config.model import Config, InfinibandConfig
from appliance.core.addresses import IPAddress
from appliance.features.redundancy import shares
from appliance.features.redundancy.config.groups import RedundancyGroup
from appliance.features.redundancy.config.sources import own_source, version_on

_GLOBAL = """\
global_defs {
    vrrp_version 3
    # Without a name, keepalived asks DNS for one before it starts.
    router_id appliance
    # Twins may be made anew. They have no virtual MAC, which InfiniBand lacks.
    dynamic_interfaces allow_if_changes
    max_auto_priority -1
    # Each is a broadcast to the whole fabric, and applianced sends some too.
    vrrp_garp_master_repeat 2
}"""
_MARKERS: Mapping[int, IPAddress] = {4: IPv4Address("127.112.0.0"), 6: IPv6Address("fe80::112:0")}
_TO_LOWEST = "weight -253"


@dataclass(frozen=True, slots=True)
class _Election:
    id: int
    priority: int
    addresses: Mapping[str, Sequence[IPAddress]]  # by link
    files: Sequence[str]  # These two are what keepalived tracks.
    interfaces: Sequence[str] = ()
    followers: Sequence[VirtualAddress] = ()


def inhibit_file(run_directory: Path, group: RedundancyGroup) -> Path:
    """Returns a file that keepalived tracks. While it holds 1, the group takes no part in the election."""
    return run_directory / f"hold-{group.id}"


def loss_file(run_directory: Path, group: RedundancyGroup) -> Path:
    """Returns a file that keepalived tracks. While it holds 1, all our priorities there are the lowest."""
    return run_directory / f"lost-{group.id}"


def markers(config: Config, group: RedundancyGroup, share: int) -> dict[str, IPAddress]:
    """Returns the links on which a share is elected, each with the address that marks its owner.

    Two links are enough to hear the partners if one fails, and they are of different kinds if possible.
    """
    links = sorted(group.election_links, key=group.lowest_on)
    kinds = {name: isinstance(config.link(name), InfinibandConfig) for name in links}
    second = sorted(links[1:], key=lambda name: kinds[name] == kinds[links[0]])[:1]
    first_marker = 256 * group.share_ids[share] + 1
    return {
        name: _MARKERS[version_on(group, name)] + first_marker + number
        for number, name in enumerate(links[:1] + second)
    }


def config_file(
    config: Config, groups: Sequence[RedundancyGroup], places: Mapping[int, int], run_directory: Path
) -> str | None:
    """Returns the text of keepalived's config, or None if there are no groups. `places` is by group."""
    lines = [line for group in groups for line in _group(config, group, places.get(group.id), run_directory)]
    return "\n".join([_GLOBAL, *lines, ""]) if lines else None


def _block(name: str, *lines: object) -> list[str]:
    return [f"{name} {{", *(f"    {line}" for line in lines), "}"] if lines else []


def _group(config: Config, group: RedundancyGroup, place: int | None, run_directory: Path) -> Iterator[str]:
    hold, lost = inhibit_file(run_directory, group), loss_file(run_directory, group)
    yield from _block(f"track_file {hold.name}", f'file "{hold}"', "weight 0")
    yield from _block(f"track_file {lost.name}", f'file "{lost}"', _TO_LOWEST)
    # A link that is down lowers the priority, so the addresses move after `failback` even without applianced.
    tracked = (hold.name, lost.name), [f"{link} {_TO_LOWEST}" for link in group.election_links]
    addresses = {link: sorted(group.in_subnets_of(link), key=int) for link in group.election_links}
    followers = () if group.is_balanced else group.unadvertised
    yield from _election(config, group, _Election(group.id, group.priority, addresses, *tracked, followers))
    if place is not None:
        for share, number in enumerate(group.share_ids):
            marked = {link: [marker] for link, marker in markers(config, group, share).items()}
            election = _Election(number, shares.priority(share, place), marked, [hold.name, lost.name])
            yield from _election(config, group, election)


def _election(config: Config, group: RedundancyGroup, election: _Election) -> Iterator[str]:
    if len(election.addresses) > 1:
        # In a sync group, a backup takes over only once the master is silent on all the links. Adverts that are lost on
        # one side therefore move no address.
        members = _block("group", *(f"{link}-{election.id}" for link in election.addresses))
        yield from _block(
            f"vrrp_sync_group group-{election.id}",
            *members,
            "sync_group_tracking_weight",
            *_block("track_interface", *election.interfaces),
        )
    device = " dev lo" * group.is_balanced
    # Without `no_track`, the loss of one tenant's link or address would end the election for all.
    followers = [f"{each.address} dev {each.link} no_track" for each in election.followers]
    leader = min(election.addresses, key=group.lowest_on)
    for link, addresses in election.addresses.items():
        version = version_on(group, link)
        yield from _block(
            f"vrrp_instance {link}-{election.id}",
            f"interface {link}",
            # A link that is down must not end the election on the others. applianced decides who gives way.
            "dont_track_primary",
            f"mcast_src_ip {own_source(config, group, link).ip}",
            f"virtual_router_id {election.id}",
            f"priority {election.priority}",
            "advert_int 0.2",
            f"preempt_delay {group.failback}" if group.failback else "nopreempt",
            *_block("track_file", *election.files),
            *_block("virtual_ipaddress", *(f"{each}{device}" for each in addresses if each.version == version)),
            *_block(
                "virtual_ipaddress_excluded",
                *(f"{each}{device}" for each in addresses if each.version != version),
                *(followers if link == leader else ()),
            ),
        )
