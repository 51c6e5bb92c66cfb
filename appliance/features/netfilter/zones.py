"""Looks after the tenants' conntrack zones. Every function here blocks."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from appliance.core.quotas import table_has_room
from appliance.linux import sysctl
from appliance.linux.netfilter import conntrack

OWNERS_FILE = "zone-owners"  # This file in the run directory says which VRF each zone's flows belong to.

# Linux lists flows in the order of their hashes, so the first ones are a fair sample.
_SAMPLE = 4096


def hand_over(tables: Mapping[str, int], state_file: Path) -> None:
    """Empties each zone whose VRF has gone or is new, because a new VRF may get the number of a former one."""
    before = set(state_file.read_text().splitlines()) if state_file.exists() else set()
    owners = {f"{table} {vrf}" for vrf, table in tables.items()}
    for zone in {int(each.split()[0]) for each in before ^ owners}:
        conntrack.end_flows_in(zone)
    if owners != before:
        state_file.write_text("\n".join(owners))


def over_quota(sample: Counter[int], tracked: int, most: int, vrfs: int) -> frozenset[int]:
    """Returns the zones that may open no more flows, given how many of a sample of all flows each has."""
    used, total = min(tracked, most - 1), sample.total()
    return frozenset(zone for zone, own in sample.items() if not table_has_room(most, used, own * used // total, vrfs))


def find_over_quota(vrfs: int) -> frozenset[int]:
    tracked, most = sysctl.tracking("count"), sysctl.tracking("max")
    if table_has_room(most, tracked, tracked, vrfs):
        return frozenset()
    return over_quota(Counter(islice(conntrack.list_zones(), _SAMPLE)), tracked, most, vrfs)
