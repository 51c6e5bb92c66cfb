"""The command `drops`."""

from collections.abc import Iterator
from typing import Any

import click

from appliance.cli import frame, layout
from appliance.core.varlink import Json

_SHOWN_IN_OVERVIEW = 3


def ago(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def in_vrf(addresses: str, vrf: str | None) -> str:
    return addresses if vrf in {None, "default"} else f"{addresses} in {vrf}"


def ends(sample: Json) -> str:
    """Returns the sender and the destination, or as much as is known of where the packet came from."""
    if sample["source"]:
        return in_vrf(f"{sample['source']} > {sample['destination'] or '?'}", sample["vrf"])
    return " ".join(filter(None, (_way(sample), _sender(sample)))) or "unknown"


def _way(sample: Json) -> str:
    link = sample["link"] and f"{'to' if sample['leaving'] else 'from'} {sample['link']}"
    return ", ".join(filter(None, (link, sample["vlan"] and f"VLAN {sample['vlan']}")))


def _sender(sample: Json) -> str:
    lid, node = sample["source_lid"], sample["source_node"]
    return " ".join(filter(None, (sample["source_mac"], lid and f"LID {lid}", node and f'"{node}"')))


def _lines(result: list[Json]) -> Iterator[str]:
    shown = None if click.get_current_context().params["reason"] else _SHOWN_IN_OVERVIEW
    if not result:
        yield "Nothing has been dropped."
    for number, drop in enumerate(result):
        if number:
            yield ""
        yield from layout.hanging(f"{layout.bold(drop['reason'])}: {drop['total']}  ", drop["description"] or "", True)
        rows = [
            (ago(each["seconds_ago"]), each["seen"], _way(each) or None, each["packet"], _sender(each))
            for each in drop["latest"]
        ]
        if rows:
            yield from (
                f"  {line}" for line in layout.table((">AGO", ">SEEN", "LINK", "PACKET", "SENT BY"), rows[:shown])
            )
        elif drop["total"]:
            yield "  Linux has counted these, but has not told whose they were."
        if shown and rows[shown:]:
            yield f'  "applianctl drops {drop["reason"]}" shows {len(rows) - shown} more.'


@click.command()
@click.argument("reason", required=False)
@frame.prints(_lines)
def drops(reason: str | None) -> Any:
    """Show whose packets were dropped, and why.

    REASON is the name of a drop in "counters" or "top". The gateway remembers the latest 16 pairs of a sender and a
    destination for each reason, and without REASON it shows three. SEEN counts the pair's drops, but in a flood only
    a sample of them.

    \b
    Examples:
      applianctl drops
      applianctl drops no_route
    """
    return frame.call("ListDrops", reason=reason)
