"""The commands `links`, `routes` and `counters`."""

from collections.abc import Iterator
from typing import Any

import click

from appliance.cli import layout
from appliance.cli.drops import ago, ends
from appliance.cli.frame import call, prints
from appliance.core.varlink import Json

_REASONS_SHOWN = 20


def _port_lines(ports: list[Json]) -> list[str]:
    """Returns a table of the link's ports, unless all its traffic passes one port and one worker."""
    if sum(len(port["hosts_by_worker"] or [0]) for port in ports) < 2:
        return []
    rows = [
        (
            port["port"],
            port["state"],
            layout.si(port["rx_bps"]),
            layout.si(port["tx_bps"]),
            port["hosts"],
            " ".join(map(str, port["hosts_by_worker"] or ())),
        )
        for port in ports
    ]
    return layout.table(("PORT", "STATE", ">IN b/s", ">OUT b/s", ">HOSTS", "BY WORKER"), rows)


def _link_lines(result: list[Json]) -> Iterator[str]:
    if not result:
        yield "There are no links."
    for number, link in enumerate(result):
        if number:
            yield ""
        yield f"{layout.bold(link['name'])}: {layout.state(link['state'])}"
        speed = link["speed_mbps"] and f"{link['speed_mbps'] / 1000:g} Gb/s"
        datagrams = f", {link['datagram_mtu']} for datagrams" if link.get("datagram_mtu") else ""
        fields = {
            "Reason": link["reason"],
            "Port": ", ".join(filter(None, (link["kind"], link["port"], link.get("driver"), speed))),
            "Bond": link.get("bond"),
            "VLAN": link.get("vlan"),
            "Bridge": link["bridge"],
            "Members": ", ".join(f"{name} ({state})" for name, state in link.get("members", {}).items()),
            "VRF": link["vrf"] != "default" and link["vrf"],
            "Reverse path": link["reverse_path"] != "off" and link["reverse_path"],
            "Pause": link.get("pause") != "auto" and link.get("pause"),
            "RX queues": link.get("receive_queues"),
            "Port GUID": link.get("guid"),
            "Base lid": link.get("lid"),
            "SM lid": link.get("sm_lid"),
            "P_Key": link.get("pkey"),
            "Mode": link.get("mode"),
            "MTU": f"{link['mtu']}{datagrams}",
            "Rate": link.get("rate_bps") and f"{layout.si(link['rate_bps'])} b/s in each direction",
            "Link address": link["link_address"],
            "Addresses": "\n".join(link["addresses"]),
        }
        yield from layout.fields(((name.ljust(12), value) for name, value in fields.items()), indent=2)
        yield from (f"  {line}" for line in _port_lines(link["port_loads"]))


@click.command()
@prints(_link_lines)
def links() -> Any:
    """Show each link and its port.

    \b
    Example:
      applianctl links
    """
    return call("ListLinks")


def _router(hop: Json) -> str | None:
    notes = ["silent"] * bool(hop.get("silent")) + [f"weight {hop.get('weight')}"] * (hop.get("weight", 1) != 1)
    return f"{hop['via'] or 'direct'} ({', '.join(notes)})" if notes else hop["via"]


def _route_lines(result: list[Json]) -> list[str]:
    rows = [
        (
            route["to"],
            "refused" if route["refused"] else hop["link"] or route["type"],
            _router(hop),
            route["mtu"],
            route["mss"],
            route["origin"],
            route["vrf"],
        )
        for route in result
        for hop in route["next_hops"] or [route]
    ]
    reasons = [f"The route to {route['to']} is refused: {route['refused']}." for route in result if route["refused"]]
    return [*layout.table_with_vrfs(("TO", "LINK", "VIA", ">MTU", "MSS", "FROM"), rows), *reasons[:_REASONS_SHOWN]]


@click.command()
@prints(_route_lines)
def routes() -> Any:
    """Show the routes by which packets are forwarded.

    \b
    Example:
      applianctl routes
    """
    return call("ListRoutes")


def _counter_lines(result: Json) -> Iterator[str]:
    names = ("rx_packets", "rx_bytes", "tx_packets", "tx_bytes", "rx_missed")
    rows = [(link, *map(counts.get, names)) for link, counts in result["links"].items()]
    yield from layout.table(("LINK", ">RX PACKETS", ">RX BYTES", ">TX PACKETS", ">TX BYTES", ">RX MISSED"), rows)
    yield ""
    yield from layout.table(("WORKER", ">FORWARDED"), enumerate(each["forwarded"] for each in result["workers"]))
    for section in ("drops", "events", "control", "gauges"):
        counts = {name: count for name, count in result[section].items() if count or section == "gauges"}
        yield f"\n{layout.bold(section.upper())}"
        widest = max((len(f"{name}: {count}") for name, count in counts.items()), default=0)
        for name, count in counts.items():
            start = f"  {f'{name}: {count}'.ljust(widest)}  "
            yield from layout.hanging(start, result["descriptions"].get(name, ""), faint=True)
            if section == "drops" and (latest := result["latest_drops"].get(name)):
                text = f"latest: {ends(latest[0])}, {ago(latest[0]['seconds_ago'])} ago"
                yield from layout.hanging(" " * len(start), text)
        if not counts:
            yield "  none"
        elif section == "drops":
            yield '  "applianctl drops" shows more of their senders and destinations.'
    for port, counts in result["ports"].items():
        if counted_there := [f"  {name}: {count}" for name, count in counts.items() if count]:
            yield from (f"\n{layout.bold(f'PORT {port}')}", *counted_there)


@click.command()
@prints(_counter_lines)
def counters() -> Any:
    """Show traffic, drops and events, counted.

    Each drop has its latest sender and destination, and "drops" shows more of them. Counters at zero appear only with
    --json.

    \b
    Example:
      applianctl counters
    """
    return call("GetCounters") | {"latest_drops": {each["reason"]: each["latest"] for each in call("ListDrops")}}
