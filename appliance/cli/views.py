"""Results as a person reads them, in 80 columns. Colour only on a terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

type Json = dict[str, Any]

_COLOURS = {"ok": "green", "up": "green", "degraded": "yellow", "down": "red"}
_MAX_LISTED_PEERS = 10


def _console() -> Console:
    # Nothing that comes from the network or the config is markup.
    return Console(markup=False, highlight=False, emoji=False)


def _state(word: str) -> Text:
    return Text(word, style=f"bold {_COLOURS[word]}")


def _cell(value: object) -> Text:
    return value if isinstance(value, Text) else Text("-" if value is None else str(value))


def _columns(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[Text]:
    """Lines that are never cut or wrapped, since a part of an address is of no use. `>` aligns a column right."""
    cells = [[Text(each.lstrip(">"), style="bold") for each in headings], *([*map(_cell, row)] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        for heading, cell, width in zip(headings, row, widths, strict=True):
            cell.align("right" if heading.startswith(">") else "left", width)
        lines.append(Text("  ").join(row))
        lines[-1].rstrip()
    return lines


def _print(console: Console, lines: Iterable[Text]) -> None:
    console.print(Text("\n").join(lines), soft_wrap=True)


def _print_wrapped(console: Console, renderable: Text | Table, indent: int) -> None:
    for line in console.render_lines(Padding(renderable, (0, 0, 0, indent)), pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text, soft_wrap=True)


def _print_fields(console: Console, fields: Iterable[tuple[Text | str, object]], indent: int = 0) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in fields:
        if value:
            grid.add_row(name, _cell(value))
    _print_wrapped(console, grid, indent)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _print_dataplane(console: Console, size: Json | None) -> None:
    if size:
        cpus = f"CPU{'s' * (len(set(size['cpus'])) > 1)} {', '.join(map(str, dict.fromkeys(size['cpus'])))}"
        console.print(f"Dataplane: {_count(size['workers'], 'worker')} on {cpus}, {size['buffers']} buffers.")
        _print_wrapped(console, Text(size["reason"], style="dim"), indent=2)


def status(result: Json) -> None:
    console = _console()
    console.print(Text.assemble("Health: ", _state(result["health"])))
    if result["links"]:
        rows: list[Sequence[object]] = []
        for link in result["links"]:
            first, *others = link["addresses"] or [None]
            rows.append((link["name"], link["kind"], _state(link["state"]), link["mtu"], link.get("mode"), first))
            rows += [("", "", "", "", "", address) for address in others]
        console.print()
        _print(console, _columns(("LINK", "KIND", "STATE", ">MTU", "MODE", "ADDRESSES"), rows))
        peers = result["peers"]
        connections = f"{peers['connected']} out, {peers['inbound']} in"
        console.print(f"\nPeers: {peers['known']}. Connections: {connections}. MSS: {result['mss']}.")
        _print_dataplane(console, result["dataplane"])
    notes = [(Text("problem", "red"), each) for each in result["problems"]]
    notes += [(Text("warning", "yellow"), each) for each in result["warnings"]]
    if notes:
        console.print()
        _print_fields(console, notes)


def links(result: list[Json]) -> None:
    console = _console()
    if not result:
        console.print("There are no links.")
    for number, link in enumerate(result):
        console.print(Text.assemble("\n" if number else "", (link["name"], "bold"), ": ", _state(link["state"])))
        speed = link["speed_mbps"] and f"{link['speed_mbps'] / 1000:g} Gb/s"
        datagrams = f", {link['datagram_mtu']} for datagrams" if link.get("datagram_mtu") else ""
        fields = {
            "Reason": link["reason"],
            "Port": ", ".join(filter(None, (link["kind"], link["port"], link.get("driver"), speed))),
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
        _print_fields(console, ((name.ljust(12), value) for name, value in fields.items()), indent=2)


def _peer_name(peer: Json) -> str:
    return str(peer["addresses"][0] if peer["addresses"] else peer["guid"])


def peers(result: list[Json]) -> None:
    console = _console()
    if not result:
        console.print("No such peer is known. A peer appears once traffic passes to or from it.")
        return
    columns = ("link", "guid", "lid", "mode", "mtu", "mss_ipv4", "mss_ipv6")
    rows = [[*(peer["addresses"][:1] or [None]), *(peer[name] for name in columns)] for peer in result]
    heading, *lines = _columns(("ADDRESS", "LINK", "GUID", ">LID", "MODE", ">MTU", ">MSS4", ">MSS6"), rows)
    _print(console, [heading])
    for peer, line in zip(result, lines, strict=True):
        mtus = {each["address"]: each["mtu"] for each in peer["neighbours"]}
        others = [
            address if mtus.get(address, peer["mtu"]) == peer["mtu"] else f"{address} (MTU {mtus[address]})"
            for address in peer["addresses"][1:]
        ]
        details = [f"also {', '.join(others)}", peer["reason"]] if others else [peer["reason"]]
        _print(console, [line])
        _print_wrapped(console, Text("\n".join(details), style="dim"), indent=2)


def routes(result: list[Json]) -> None:
    rows = [
        (
            route["to"],
            "refused" if route["refused"] else route["link"] or route["type"],
            route["via"],
            route["mtu"],
            route["mss"],
            route["origin"],
        )
        for route in result
    ]
    _print(_console(), _columns(("TO", "LINK", "VIA", ">MTU", "MSS", "FROM"), rows))


def counters(result: Json) -> None:
    console = _console()
    names = ("rx_packets", "rx_bytes", "tx_packets", "tx_bytes", "rx_missed")
    rows = [(link, *map(counts.get, names)) for link, counts in result["links"].items()]
    _print(console, _columns(("LINK", ">RX PACKETS", ">RX BYTES", ">TX PACKETS", ">TX BYTES", ">RX MISSED"), rows))
    console.print()
    _print(console, _columns(("WORKER", ">FORWARDED"), enumerate(each["forwarded"] for each in result["workers"])))
    for section in ("drops", "events", "control", "gauges"):
        counts = {name: count for name, count in result[section].items() if count or section == "gauges"}
        console.print(Text(f"\n{section.upper()}", style="bold"))
        width = max((len(f"{name}: {count}") for name, count in counts.items()), default=0)
        fields = [
            (f"{name}: {count}".ljust(width), Text(result["descriptions"].get(name, " "), style="dim"))
            for name, count in counts.items()
        ]
        _print_fields(console, fields or [("none", Text(" "))], indent=2)


def _differences(before: Json, after: Json, with_mode: bool) -> list[str]:
    labels = {"mode": "mode", "mtu": "MTU", "mss_ipv4": "IPv4 MSS", "mss_ipv6": "IPv6 MSS"}
    parts = []
    for name, label in labels.items():
        old, new = before[name], after[name]
        if (old or new) and (name != "mode" or with_mode or old != new):
            is_steady = old == new or (old is None and name != "mtu")
            parts.append(f"{label} {new}" if is_steady else f"{label} {old or 'auto'} -> {new or 'auto'}")
    return parts or ["MTU auto"]


def change(result: Json) -> None:
    console = _console()
    requested, after = result["requested"], result["after"]
    is_mode = result["setting"] == "mode"

    def falls_short(figures: Json) -> bool:
        if is_mode:
            return requested != "auto" and bool(figures["mode"] != requested)
        return bool(figures["mtu"]) and figures["mtu"] < (after["mtu"] or 0 if requested == "auto" else requested)

    first, *others = _differences(result["before"], after, is_mode)
    lines = [Text.assemble((result["target"], "bold"), ": ", first)]
    for part in others:
        if len(lines[-1]) + len(part) + 2 <= console.width:
            lines[-1].append(f", {part}")
        else:
            lines.append(Text(f"  {part}"))
    _print(console, lines)
    if after["reason"] and (falls_short(after) or is_mode):
        _print_wrapped(console, Text(after["reason"]), indent=2)
    short = [peer for peer in result["peers"] if falls_short(peer) and peer["reason"] != after["reason"]]
    for peer in short[:_MAX_LISTED_PEERS]:
        stays = f"in {peer['mode']} mode" if is_mode else f"at {peer['mtu']}"
        _print_wrapped(console, Text(f"{_peer_name(peer)} stays {stays}: {peer['reason']}"), indent=2)
    if len(short) > _MAX_LISTED_PEERS:
        console.print(f'  So do {len(short) - _MAX_LISTED_PEERS} more; "applianctl peers" lists them.')
    console.print("Saved." if result["changed"] else "The config already said so.")


def config(result: Json) -> None:
    print(result["text"].rstrip("\n"))
    if result["problem"]:
        Console(stderr=True, markup=False, highlight=False).print(f"warning: {result['problem']}")


def checked(result: Json) -> None:
    counts = _count(len(result["links"]), "link"), _count(result["rules"], "rule"), _count(result["routes"], "route")
    print(f"{result['file']} is valid: {', '.join(counts)}.")


def applied(result: Json) -> None:
    console = _console()
    console.print("Applied and saved." if result["changed"] else "Nothing changed: this config was already running.")
    if result["restarted"]:
        console.print("Forwarding paused while the dataplane restarted.")
        _print_dataplane(console, result["dataplane"])
    notes = [("not up yet", note) for note in result["notes"]]
    _print_fields(console, notes + [("warning", warning) for warning in result["warnings"]])
