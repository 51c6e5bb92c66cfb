"""Provides `applianctl groups`."""

from typing import Any

import click

from appliance.cli import layout
from appliance.cli.frame import call, prints
from appliance.core.varlink import Json


def _group_lines(result: list[Json]) -> list[str]:
    if not result:
        return ["No multicast group has a listener."]
    rows = [
        (
            group["group"],
            ", ".join(f"{link} (static)" if link in group["static"] else link for link in group["listeners"]),
            ", ".join(group["sources"]) or None,
            group["vrf"],
        )
        for group in result
    ]
    return layout.table_with_vrfs(("GROUP", "TO", "FROM"), rows)


@click.command()
@prints(_group_lines)
def groups() -> Any:
    """Show the multicast groups that are forwarded.

    \b
    Example:
      applianctl groups
    """
    return call("ListGroups")
