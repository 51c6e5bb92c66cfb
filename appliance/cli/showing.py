"""status, links, routes, groups and counters."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

from appliance.cli import layout
from appliance.cli.client import Forbidden, Json
from appliance.cli.frame import call, prints
from appliance.cli.handover import role_lines
from appliance.errors import Refused, counted

_REASONS_SHOWN = 20


def dataplane_lines(size: Json | None) -> Iterator[str]:
    if size:
        cpus = f"CPU{'s' * (len(set(size['cpus'])) > 1)} {', '.join(map(str, dict.fromkeys(size['cpus'])))}"
        yield from layout.hanging(
            "Dataplane: ", f"{counted(size['workers'], 'worker')} on {cpus}, {size['buffers']} buffers."
        )
        yield from layout.hanging("  ", size["reason"], faint=True)


def read_status() -> Any:
    try:
        return call("GetStatus")
    except Forbidden:
        raise
    except Refused as refusal:
        return {"health": "down", "problems": [str(refusal)], "warnings": [], "links": []}


def _management_lines(management: Json | None) -> Iterator[str]:
    if management and (management["interface"] or management["in_band"]):
        ways = [" ".join([management["interface"], *management["addresses"]])] if management["interface"] else []
        ways += [f"in band on {name}" for name in management["in_band"]]
        yield from layout.hanging("Management: ", f"{'; '.join(ways)}.")


def _service_lines(result: Json) -> Iterator[str]:
    for link in (link for link in result["links"] if link.get("ports")):
        states = ", ".join(f"{port} is {state}" for port, state in link["ports"].items())
        yield from layout.hanging(f"Ports of {link['name']}: ", f"{states}.")
    for each in result.get("lldp", ()):
        yield from layout.hanging("LLDP: ", f"{each['link']} leads to {each['system']}, port {each['port']}.")
    if flows := result.get("flows"):
        parts = [
            counted(flows[f"{key}_rules"], f"{word} rule")
            for key, word in (("nat", "NAT"), ("firewall", "firewall"))
            if flows[f"{key}_rules"]
        ]
        parts += [f"outbound only on {name}" for name in flows["outbound_only"]] + [*filter(None, [flows["include"]])]
        yield from layout.hanging("Flows: ", f"{flows['tracked']} tracked, under {', '.join(parts)}.")
    if managers := result.get("subnet_manager"):
        states = ", ".join(f"{each['state']} on {each['port']}" for each in managers)
        duty = ", and keeps tenants apart" if any(each.get("keeps_tenants_apart") for each in managers) else ""
        yield from layout.hanging("Subnet manager: ", f"{states}{duty}.")
    for each in result.get("bgp", ()):
        routes = f"; {counted(each['learnt'], 'route')} learnt, {each['announced']} announced"
        state = f"{each['state']}{routes if each['up_seconds'] is not None else ''}"
        yield from layout.hanging("BGP: ", f"{each['address']} in AS {each['as']} is {state}.")
    services = [f"DHCP {role} on {name}" for name, role in result.get("dhcp", {}).items()]
    if services := services + [f"DNS on {name}" for name in result.get("dns", ())]:
        yield from layout.hanging("Services: ", f"{', '.join(services)}.")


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
    yield from role_lines(result.get("redundancy", []))
    yield from _service_lines(result)
    yield from _management_lines(result.get("management"))
    notes = [(layout.state(kind), each) for kind in ("problem", "warning") for each in result[f"{kind}s"]]
    if notes:
        yield ""
        yield from layout.fields(notes)


@click.command()
@prints(_status_lines, fails=lambda result: result["health"] not in {"ok", "standby"})
def status() -> Any:
    """Show the gateway's health.

    Exits 0 only if it is ok, or on standby as one of a pair.

    \b
    Examples:
      applianctl status
      applianctl status --json
    """
    return read_status()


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
            "VLAN": link.get("vlan"),
            "Bridge": link["bridge"],
            "Members": ", ".join(f"{name} ({state})" for name, state in link.get("members", {}).items()),
            "VRF": link["vrf"] != "default" and link["vrf"],
            "Reverse path": link["reverse_path"] != "off" and link["reverse_path"],
            "RX queues": link.get("receive_queues"),
            "Port GUID": link.get("guid"),
            "Base lid": link.get("lid"),
            "SM lid": link.get("sm_lid"),
            "P_Key": link.get("pkey"),
            "Mode": link.get("mode"),
            "MTU": f"{link['mtu']}{datagrams}",
            "Link address": link["link_address"],
            "Addresses": "\n".join(link["addresses"]),
        }
        yield from layout.fields(((name.ljust(12), value) for name, value in fields.items()), indent=2)


@click.command()
@prints(_link_lines)
def links() -> Any:
    """Show each link and its port.

    \b
    Example:
      applianctl links
    """
    return call("ListLinks")


def _table_with_vrfs(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    """Each row ends with its VRF, which is shown only if there are several."""
    if all(row[-1] == "default" for row in rows):
        return layout.table(headings, [row[:-1] for row in rows])
    return layout.table((*headings, "VRF"), rows)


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
    return [*_table_with_vrfs(("TO", "LINK", "VIA", ">MTU", "MSS", "FROM"), rows), *reasons[:_REASONS_SHOWN]]


@click.command()
@prints(_route_lines)
def routes() -> Any:
    """Show the routes by which packets are forwarded.

    \b
    Example:
      applianctl routes
    """
    return call("ListRoutes")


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
    return _table_with_vrfs(("GROUP", "TO", "FROM"), rows)


@click.command()
@prints(_group_lines)
def groups() -> Any:
    """Show the multicast groups that are forwarded.

    \b
    Example:
      applianctl groups
    """
    return call("ListGroups")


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
        if not counts:
            yield "  none"
    for port, counts in result["ports"].items():
        if counted_there := [f"  {name}: {count}" for name, count in counts.items() if count]:
            yield from (f"\n{layout.bold(f'PORT {port}')}", *counted_there)


@click.command()
@prints(_counter_lines)
def counters() -> Any:
    """Show traffic, drops and events, counted.

    Counters at zero appear only with --json.

    \b
    Example:
      applianctl counters
    """
    return call("GetCounters")
