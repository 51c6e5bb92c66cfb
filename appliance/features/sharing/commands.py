"""Provides `applianctl set-rate` and `applianctl rates`, and the lines about rates in `applianctl status`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import click

from appliance.cli import frame, layout
from appliance.cli.set import TakesNegativeNumbers, closing_lines, targets_and, vrf_option
from appliance.core import hostlists
from appliance.core.errors import abridged, counted
from appliance.core.varlink import Json

SUPPORT_CALLS = {"rates": "ListRates"}


def _rate(bits: int | None) -> str:
    return layout.si(bits) if bits else "off"


def _change_lines(result: Json) -> Iterator[str]:
    alike: defaultdict[str, list[str]] = defaultdict(list)
    for each in result["targets"]:
        change = dict.fromkeys(each[when]["rate_bps"] for when in ("before", "after"))
        alike[" -> ".join(map(_rate, change))].append(each["name"] or each["target"])
    for text, names in alike.items():
        yield f"{layout.bold(abridged(hostlists.compress(dict.fromkeys(names))))}: rate {text}"
    yield from closing_lines(result, "Saved.", "The config already said so.")


@click.command("set-rate", cls=TakesNegativeNumbers)
@targets_and("RATE|off", ("off", "100M", "1G", "10G"), targets=("default",))
@vrf_option
@frame.changes(_change_lines)
def set_rate(options: Json, words: tuple[str, ...], vrf: str | None) -> Any:
    """Limit the traffic of links or of hosts, live and saved.

    RATE is in bits a second, for each direction. A TARGET is as for set-mtu. Each target gets the rate for itself, and
    the hosts of a range or a prefix share theirs.

    \b
    Examples:
      applianctl set-rate ib0 10G
      applianctl set-rate 'gpu[001-064]' 500M --dry-run
      applianctl set-rate 198.51.100.0/24 off --vrf red
    """
    return frame.call("SetRate", target=words[0], more_targets=words[1:-1], rate=words[-1], vrf=vrf, **options)


def _rate_lines(result: list[Json]) -> list[str]:
    if not result:
        return ["No link or rule has a rate."]
    counts = "dropped_in", "dropped_out", "marked_in", "marked_out"
    rows = [(each["name"], _rate(each["rate_bps"]), *(each[name] for name in counts), each["vrf"]) for each in result]
    return layout.table_with_vrfs(("LINK OR RULE", ">RATE", ">DROPPED IN", ">OUT", ">MARKED IN", ">OUT"), rows)


@click.command()
@frame.prints(_rate_lines)
def rates() -> Any:
    """Show each rate, and what it has dropped or marked.

    "In" is from the link or the rule's hosts, and "out" is toward them. A link also counts what rules have done to its
    packets.

    \b
    Example:
      applianctl rates
    """
    return frame.call("ListRates")


def status_lines(status: Json) -> Iterator[str]:
    found = status.get("rates", {"links": [], "rules": 0})
    parts = [f"{_rate(each['rate_bps'])} on {each['name']}" for each in found["links"] if each["rate_bps"]]
    if parts := [counted(found["rules"], "rule")] * bool(found["rules"]) + parts:
        dropped, marked = (
            sum(x[f"{name}_in"] + x[f"{name}_out"] for x in found["links"]) for name in ("dropped", "marked")
        )
        yield from layout.hanging(
            "Rates: ", f"{abridged(parts)}; {counted(dropped, 'packet')} dropped, {marked} marked."
        )
