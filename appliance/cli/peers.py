"""peers."""

from collections.abc import Iterator
from typing import Any

import click

from appliance.cli import frame, layout
from appliance.cli.client import Json


def _lines(result: list[Json]) -> Iterator[str]:
    if not result:
        yield "No such peer is known. A peer appears once traffic passes to or from it."
        return
    columns = ("link", "guid", "lid", "mode", "mtu", "mss_ipv4", "mss_ipv6")
    rows = [[*(peer["addresses"][:1] or [None]), *(peer[name] for name in columns)] for peer in result]
    heading, *lines = layout.table(("ADDRESS", "LINK", "GUID", ">LID", "MODE", ">MTU", ">MSS4", ">MSS6"), rows)
    yield heading
    for peer, line in zip(result, lines, strict=True):
        mtus = {each["address"]: each["mtu"] for each in peer["neighbours"]}
        others = [
            address if mtus.get(address, peer["mtu"]) == peer["mtu"] else f"{address} (MTU {mtus[address]})"
            for address in peer["addresses"][1:]
        ]
        yield line
        if others:
            yield from layout.hanging("  ", f"also {', '.join(others)}", faint=True)
        yield from layout.hanging("  ", peer["reason"], faint=True)


@click.command()
@click.argument("target", required=False, shell_complete=frame.complete_target)
@frame.prints(_lines)
def peers(target: str | None) -> Any:
    """Show each InfiniBand peer's mode, MTU and MSS, and why.

    TARGET narrows the list to a link, an IP address, a prefix, a GUID or a 20-byte address.

    \b
    Example:
      applianctl peers 198.51.100.0/28
    """
    return frame.call("ListPeers", target=target)
