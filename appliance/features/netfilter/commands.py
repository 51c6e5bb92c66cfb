"""Provides `applianctl flows`, and the line about flows in `applianctl status`."""

from collections.abc import Iterator
from typing import Any

import click

from appliance.cli import frame, layout
from appliance.core.errors import counted
from appliance.core.varlink import Json

SUPPORT_CALLS = {"flows": "ListFlows"}


def status_lines(status: Json) -> Iterator[str]:
    if summary := status.get("flows"):
        counts = (summary["nat_rules"], "NAT rule"), (summary["firewall_rules"], "firewall rule")
        parts = [counted(number, noun) for number, noun in counts if number]
        parts += [f"outbound only on {name}" for name in summary["outbound_only"]]
        parts += filter(None, [summary["include"]])
        yield from layout.hanging("Flows: ", f"{summary['tracked']} tracked, under {', '.join(parts)}.")


def _end(flow: Json, key: str) -> str:
    address, port = flow[key], flow[f"{key}_port"]
    if not port or flow["protocol"] == "icmp":
        return str(address)
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def _scaled(number: float, units: dict[str, int]) -> str:
    unit = next((name for name, size in units.items() if number >= size), "")
    return f"{number / units.get(unit, 1):.3g}{unit}"


def _flow_lines(result: list[Json]) -> Iterator[str]:
    if not result:
        yield "No flow is under NAT or the firewall."
        return
    sizes, times = (
        {"P": 10**15, "T": 10**12, "G": 10**9, "M": 10**6, "k": 1000},
        {"d": 86400, "h": 3600, "m": 60, "s": 1},
    )
    rows = [
        (
            *(flow["protocol"], _end(flow, "source"), _end(flow, "destination")),
            *(_scaled(flow[direction]["bytes"], sizes) for direction in ("sent", "received")),
            "offloaded" if flow["offloaded"] else "Linux",
        )
        for flow in result
    ]
    heading, *lines = layout.table(("PROTO", "FROM", "TO", ">SENT", ">BACK", "BY"), rows)
    yield heading
    for flow, line in zip(result, lines, strict=True):
        changes = [
            f"{word} {_end(flow, key)}" for word, key in (("as", "nat_source"), ("to", "nat_destination")) if flow[key]
        ]
        changes += [] if flow["vrf"] == "default" else [f"in VRF {flow['vrf']}"]
        yield line
        yield layout.dim(f"  {', '.join([*changes, flow['state'], _scaled(flow['seconds_left'], times) + ' left'])}")
    if len(result) == click.get_current_context().params["limit"]:
        yield "There may be more. Name their hosts, or raise --limit."


@click.command()
@click.argument("hosts", required=False, shell_complete=frame.complete_target)
@click.option("--limit", type=int, default=1000, metavar="N", help="List at most N; else 1000.")
@click.option("--vrf", metavar="NAME", help="List only the flows of this VRF.")
@frame.prints(_flow_lines)
def flows(hosts: str | None, limit: int, vrf: str | None) -> Any:
    """Show the flows under NAT and the firewall.

    HOSTS is an address, a range or a prefix, at either end or after translation. Of those listed, the largest come
    first. Their bytes include what has bypassed Linux.

    \b
    Examples:
      applianctl flows
      applianctl flows 198.51.100.11 --json
    """
    return frame.call("ListFlows", hosts=hosts, limit=limit, vrf=vrf)


def _rule_lines(result: list[Json]) -> Iterator[str]:
    if not result:
        yield 'No firewall rule has a name. Give one "name:" to have its hits counted.'
        return
    rows = [(each["name"], each["vrf"], each["action"], str(each["hits"])) for each in result]
    yield from layout.table(("RULE", "VRF", "ACTION", ">HITS"), rows)


@click.command()
@frame.prints(_rule_lines)
def rules() -> Any:
    """Show the hits of the firewall's named rules.

    A hit is a flow that the rule has allowed, or a packet that it has refused.

    \b
    Examples:
      applianctl rules
      applianctl rules --json
    """
    return (frame.call("GetStatus")["flows"] or {}).get("named_rules", [])
