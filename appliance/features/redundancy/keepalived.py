"""Writes keepalived's config from the section `redundancy`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from appliance.features.redundancy.config.groups import RedundancyGroup

_GLOBAL = """\
global_defs {
    vrrp_version 3
    # Twins may be made anew. They have no virtual MAC, which InfiniBand lacks.
    dynamic_interfaces allow_if_changes
    max_auto_priority -1
    # Each is a broadcast to the whole fabric, and applianced sends some too.
    vrrp_garp_master_repeat 2
}"""


def inhibit_file(run_directory: Path, group: RedundancyGroup) -> Path:
    """Returns the file that keepalived tracks. While it holds 1, the group takes no part in the election."""
    return run_directory / f"hold-{group.id}"


def version_on(group: RedundancyGroup, link: str) -> int:
    """Returns the IP version of the group's adverts on a link. One election moves the addresses of both versions."""
    return min(address.version for address in group.on(link))


def config_file(groups: Sequence[RedundancyGroup], run_directory: Path) -> str | None:
    """Returns the text of keepalived's config, or None if there are no groups."""
    lines = [line for group in groups for line in _group(group, run_directory)]
    return "\n".join([_GLOBAL, *lines, ""]) if lines else None


def _block(name: str, *lines: object) -> list[str]:
    return [f"{name} {{", *(f"    {line}" for line in lines), "}"] if lines else []


def _group(group: RedundancyGroup, run_directory: Path) -> Iterator[str]:
    yield from _block(f"track_file hold-{group.id}", f'file "{inhibit_file(run_directory, group)}"', "weight 0")
    if len(group.links) > 1:
        # In a sync group, a backup takes over only once the master is silent on all the links. Adverts that are lost on
        # one side therefore move no address.
        members = _block("group", *(f"{link}-{group.id}" for link in group.links))
        yield from _block(f"vrrp_sync_group group-{group.id}", *members)
    for link in group.links:
        version, addresses = version_on(group, link), sorted(group.on(link), key=int)
        yield from _block(
            f"vrrp_instance {link}-{group.id}",
            f"interface {link}",
            f"virtual_router_id {group.id}",
            f"priority {group.priority}",
            "advert_int 0.2",
            f"preempt_delay {group.failback}" if group.failback else "nopreempt",
            *_block("track_file", f"hold-{group.id}"),
            *_block("virtual_ipaddress", *(each for each in addresses if each.version == version)),
            *_block("virtual_ipaddress_excluded", *(each for each in addresses if each.version != version)),
        )
