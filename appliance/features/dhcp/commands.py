"""Provides `applianctl leases`, and the line about these services in `applianctl status`."""

from collections.abc import Iterator
from typing import Any

import click

from appliance.cli import frame, layout
from appliance.core.errors import abridged
from appliance.core.varlink import Json


def status_lines(status: Json) -> Iterator[str]:
    links: dict[str, list[str]] = {}
    for name, role in status.get("dhcp", {}).items():
        links.setdefault(f"DHCP {role}", []).append(name)
    links["DHCPv6 relay"] = [*status.get("dhcpv6", ())]
    links["DNS"] = status.get("dns", [])
    links["router advertisements"] = [each["link"] for each in status.get("router_advertisements", ())]
    if services := [f"{service} on {abridged(names)}" for service, names in links.items() if names]:
        yield from layout.hanging("Services: ", f"{'; '.join(services)}.")


def _lease_lines(result: list[Json]) -> list[str]:
    if not result:
        return ["The DHCP server has given no lease."]
    rows = [
        (
            each["address"],
            each["name"],
            layout.moment(each["expires"]),
            each["guid"] or each["mac"] or each["client_id"],
            each["vrf"],
        )
        for each in result
    ]
    return layout.table_with_vrfs(("ADDRESS", "NAME", "UNTIL", "CLIENT"), rows)


@click.command()
@frame.prints(_lease_lines)
def leases() -> Any:
    """Show the addresses that the DHCP server has given.

    \b
    Example:
      applianctl leases
    """
    return frame.call("ListLeases")
