"""The command `status`."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

from appliance import features
from appliance.cli import layout
from appliance.cli.client import Forbidden
from appliance.cli.frame import call, prints
from appliance.core.errors import Refused, counted
from appliance.core.varlink import Json


def dataplane_lines(size: Json | None) -> Iterator[str]:
    if size:
        cpus = f"CPU{'s' * (len(set(size['cpus'])) > 1)} {', '.join(map(str, dict.fromkeys(size['cpus'])))}"
        yield from layout.hanging(
            "Dataplane: ", f"{counted(size['workers'], 'worker')} on {cpus}, {size['buffers']} buffers."
        )
        yield from layout.hanging("  ", size["reason"], faint=True)


def _port_text(port: Json) -> str:
    load = f"{layout.si(port['rx_bps'])} b/s in and {layout.si(port['tx_bps'])} out"
    return f"{port['port']} is {port['state']}, with {counted(port['hosts'], 'host')}, {load}"


def read_status() -> Any:
    try:
        return call("GetStatus")
    except Forbidden:
        raise
    except Refused as refusal:
        return {"health": "down", "problems": [str(refusal)], "warnings": [], "links": []}


def _status_lines(result: Json) -> Iterator[str]:
    yield f"Health: {layout.state(result['health'])}"
    if result["links"]:
        rows: list[Sequence[object]] = []
        for link in result["links"]:
            first, *others = link["addresses"] or [link["bridge"] and f"in {link['bridge']}"]
            if link["vrf"] != "default" and link["addresses"]:
                first = f"{first} (VRF {link['vrf']})"
            rows.append((link["name"], link["kind"], layout.state(link["state"]), link["mtu"], link.get("mode"), first))
            rows += [("", "", "", "", "", address) for address in others]
        yield ""
        yield from layout.table(("LINK", "KIND", "STATE", ">MTU", "MODE", "ADDRESSES"), rows)
        peers = result["peers"]
        connections = f"{peers['connected']} out, {peers['inbound']} in"
        yield f"\nPeers: {peers['known']}. Connections: {connections}. MSS: {result['mss']}."
        yield from dataplane_lines(result["dataplane"])
        if len(workers := result["workers"]) > 1:
            yield from layout.hanging("Workers' hosts: ", ", ".join(str(each["hosts"]) for each in workers) + ".")
            yield from layout.hanging("Workers' load: ", ", ".join(f"{each['load']:.0%}" for each in workers) + ".")
    for link in (link for link in result["links"] if link.get("ports")):
        states = ", ".join(f"{port} is {state}" for port, state in link["ports"].items())
        if link["bond"] == "balance":
            states = "; ".join(map(_port_text, link["port_loads"])) or states
        yield from layout.hanging(f"Ports of {link['name']}: ", f"{states}.")
    for status_lines in features.collect("commands", "status_lines"):
        yield from status_lines(result)
    notes = [(layout.state(kind), each) for kind in ("problem", "warning") for each in result[f"{kind}s"]]
    if notes:
        yield ""
        yield from layout.fields(notes)


@click.command()
@prints(_status_lines, fails=lambda result: result["health"] not in {"ok", "standby"})
def status() -> Any:
    """Show the gateway's health.

    Exits 0 only if it is ok, or on standby in its group.

    \b
    Examples:
      applianctl status
      applianctl status --json
    """
    return read_status()
