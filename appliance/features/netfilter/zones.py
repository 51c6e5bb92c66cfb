"""Keeps a tenant from inheriting the flows of an earlier one that had its conntrack zone."""

from collections.abc import Mapping
from pathlib import Path

from appliance.linux.netfilter import conntrack

OWNERS_FILE = "zone-owners"  # This file in the run directory says which VRF each zone's flows belong to.


def hand_over(tables: Mapping[str, int], state_file: Path, is_final: bool) -> None:
    """Empties each zone that has a new owner. This call blocks.

    The zone of a VRF that has gone is emptied only if `is_final` is set, because a rollback may bring it back.
    """
    lines = state_file.read_text().splitlines() if state_file.exists() else []
    before = {int(zone): vrf for zone, vrf in map(str.split, lines)}
    owners = ({} if is_final else before) | {table: vrf for vrf, table in tables.items()}
    for zone in {zone for zone, _ in before.items() ^ owners.items()}:
        conntrack.end_flows_in(zone)
    if owners != before:
        state_file.write_text("".join(f"{zone} {vrf}\n" for zone, vrf in owners.items()))
