"""The command `peers`."""

import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from operator import itemgetter
from typing import Any

import click

from appliance.cli import frame, layout
from appliance.core.errors import Refused, listed
from appliance.core.varlink import Json


def _by_description(peer: Json) -> list[str | int]:
    """Returns a sort key that compares numbers by value, so that node9 comes before node10."""
    parts = re.split("([0-9]+)", peer["description"].lower())
    return [int(part) if number % 2 else part for number, part in enumerate(parts)]


_ORDERS: dict[str, Callable[[Json], Any]] = {
    "address": lambda _: 0,  # applianced has already sorted the peers by address.
    "description": _by_description,
    **{name: itemgetter(name) for name in ("guid", "lid", "link", "mode", "mtu")},
}


def _first_address(peer: Json) -> str | None:
    return str(peer["addresses"][0]) if peer["addresses"] else None


def _brief_lines(result: list[Json]) -> list[str]:
    rows = [(_first_address(p) or p["guid"], p["lid"], p["mode"], p["mtu"], p["description"], p["vrf"]) for p in result]
    return layout.table_with_vrfs(("ADDRESS", ">LID", "MODE", ">MTU", "DESCRIPTION"), rows)


def _full_lines(result: list[Json]) -> Iterator[str]:
    figures = itemgetter("link", "guid", "lid", "mode", "mtu", "mss_ipv4", "mss_ipv6")
    rows = [(_first_address(peer), *figures(peer)) for peer in result]
    heading, *lines = layout.table(("ADDRESS", "LINK", "GUID", ">LID", "MODE", ">MTU", ">MSS4", ">MSS6"), rows)
    yield heading
    room = layout.width() - 2
    is_spread = len({(peer["seat"]["port"], peer["seat"]["worker"]) for peer in result if peer["seat"]}) > 1
    for peer, line in zip(result, lines, strict=True):
        mtus = {each["address"]: each["mtu"] for each in peer["neighbours"]}
        others = [
            address if mtus.get(address, peer["mtu"]) == peer["mtu"] else f"{address} (MTU {mtus[address]})"
            for address in peer["addresses"][1:]
        ]
        names = [f'"{peer["description"]}"'] if peer["description"] else []
        names += [f"also {', '.join(others)}"] if others else []
        names += (
            f"limited to {layout.si(each['rate_bps'])} b/s by the rule for {each['rule']}" for each in peer["rates"]
        )
        if (seat := peer["seat"]) and (is_spread or len(result) == 1):
            names.append(f"on port {seat['port']} and worker {seat['worker']}")
        yield line
        for details in filter(None, (", ".join(names), peer["reason"])):
            yield from (f"  {layout.dim(each)}" for each in layout.fold(details, room))


def _lines(result: list[Json]) -> Iterable[str]:
    if not result:
        return ["No such peer is known. A peer appears once traffic passes to or from it."]
    return _brief_lines(result) if click.get_current_context().params["brief"] else _full_lines(result)


def _mentions(peer: Json, pattern: str) -> bool:
    texts = peer["description"] or "", peer["reason"], peer["guid"], *peer["addresses"]
    return any(fnmatchcase(text.lower(), pattern) for text in texts)


@click.command()
@click.argument("target", required=False, shell_complete=frame.complete_target)
@click.option("-g", "--grep", metavar="TEXT", help="Only if its description, reason, GUID or an address has TEXT.")
@click.option(
    "--mode",
    metavar="MODE",
    shell_complete=frame.complete_from("connected", "datagram"),
    help="Only those now in MODE.",
)
@click.option("--mtu", metavar="MTU", help="Only those with this MTU.")
@click.option(
    "-s",
    "--sort",
    type=click.Choice([*_ORDERS], case_sensitive=False),
    default="address",
    metavar="KEY",
    help=f"By {listed(_ORDERS, 'or')}.",
)
@click.option("-r", "--reverse", is_flag=True, help="Sort the other way.")
@click.option("-b", "--brief", is_flag=True, help="One line for each peer.")
@click.option("--vrf", metavar="NAME", help="Only the peers in this VRF.")
@frame.prints(_lines)
def peers(
    target: str | None,
    vrf: str | None,
    grep: str | None,
    mode: str | None,
    mtu: str | None,
    sort: str,
    reverse: bool,
    brief: bool,
) -> Any:
    """Show each InfiniBand peer's mode, MTU and MSS, and why.

    TARGET narrows the list to a link, an IP address, a range, a prefix, a GUID, a 20-byte address, a host's name or
    a Slurm host list. TEXT may hold the shell's wildcards.

    \b
    Examples:
      applianctl peers 198.51.100.0/28
      applianctl peers 'gpu[001-064]'
      applianctl peers --grep 'gpu*' --mode datagram
      applianctl peers --brief --sort mtu
    """
    wanted: Json = {}
    if mode or mtu:
        from appliance.config import values

        wanted = {"mode": mode and values.parse_mode(mode), "mtu": mtu and values.parse_mtu(mtu)}
        if wanted["mode"] == "auto":
            raise Refused("no peer is in auto mode at any one moment", "use connected or datagram")
    found = [
        peer
        for peer in frame.call("ListPeers", target=target, vrf=vrf)
        if all(peer[key] == value for key, value in wanted.items() if value)
        and (not grep or _mentions(peer, f"*{grep.lower()}*"))
    ]
    unknown = [peer for peer in found if peer.get(sort, "") is None]
    known = sorted((peer for peer in found if peer.get(sort, "") is not None), key=_ORDERS[sort])
    return (known[::-1] if reverse else known) + unknown
