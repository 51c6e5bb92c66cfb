"""The command `top`."""

import json
import os
import select
import sys
import termios
import time
import tty
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import click

from appliance.cli import frame, layout
from appliance.cli.drops import ends, in_vrf
from appliance.core.errors import Refused
from appliance.core.varlink import Json

_GRAPH_WIDTH = 24


def rates(old: Json, new: Json) -> Json | None:
    """Returns the rates between two readings, or None if the counters may have restarted in between."""
    seconds = new["time"] - old["time"]
    if seconds <= 0 or new["session"] != old["session"]:
        return None

    def rate(earlier: Json, later: Json, key: str, factor: float = 1) -> float:
        return float(round(max(0, later[key] - earlier.get(key, later[key])) * factor / seconds, 3))

    def traffic(earlier: Json, later: Json) -> Json:
        bits = {f"{way}_bps": rate(earlier, later, f"{way}_bytes", 8) for way in ("rx", "tx")}
        return bits | {f"{way}_pps": rate(earlier, later, f"{way}_packets") for way in ("rx", "tx")}

    links = [(name, old["links"].get(name, {}), counts) for name, counts in new["links"].items()]
    old_ports = {(each["link"], each["port"]): each for each in old["link_ports"]}
    ports = [(old_ports.get((each["link"], each["port"]), {}), each) for each in new["link_ports"]]
    old_totals = {each["reason"]: each["total"] for each in old["drops"]}
    drops = [each | {"pps": rate({"total": old_totals.get(each["reason"], 0)}, each, "total")} for each in new["drops"]]
    return {
        "seconds": round(seconds, 3),
        "links": [
            {"name": name, "state": new["states"].get(name, "down")} | traffic(earlier, later)
            for name, earlier, later in links
        ],
        "ports": [
            {name: later[name] for name in ("link", "port", "state", "hosts")} | traffic(earlier, later)
            for earlier, later in ports
        ],
        "workers": [
            {
                "load": min(1.0, rate(earlier, later, "busy_us", 1e-6)),
                "forwarded_pps": rate(earlier, later, "forwarded"),
                "hosts": later["hosts"],
            }
            for earlier, later in zip(old["workers"], new["workers"], strict=True)
        ],
        "hosts": new["hosts"],
        "drops": sorted(drops, key=lambda drop: (-drop["pps"], -drop["total"])),
    }


class Screen:
    """Draws the tables, and remembers the earlier values of each graph."""

    def __init__(self) -> None:
        self._past: defaultdict[object, deque[float]] = defaultdict(lambda: deque(maxlen=_GRAPH_WIDTH))
        # Neither the console's font nor a serial terminal has the block characters.
        is_basic = os.environ.get("TERM", "").startswith(("linux", "vt")) or sys.stdout.encoding != "utf-8"
        self._bars = "_.,:-=+#" if is_basic else "▁▂▃▄▅▆▇█"

    def _graph(self, key: object, value: float, full: float | None = None) -> str:
        past = self._past[key]
        past.append(value)
        scale = (len(self._bars) - 1) / (full or max(past) or 1)
        return click.style("".join(self._bars[round(each * scale)] for each in past), fg="cyan")

    def lines(self, now: Json, height: int | None = None) -> Iterator[str]:
        """Yields one screen. If `height` is given, it adds graphs and shortens the tables to fit."""

        def graph(key: object, value: float, full: float | None = None) -> str:
            return self._graph(key, value, full) if height else ""

        def figures(row: Json, *keys: str) -> Iterator[str]:
            return (layout.si(row[key]).rjust(6) for key in keys)

        links = [
            (
                link["name"],
                layout.state(link["state"]),
                *figures(link, "rx_bps", "tx_bps", "rx_pps", "tx_pps"),
                graph(link["name"], link["rx_bps"] + link["tx_bps"]),
            )
            for link in now["links"]
        ]
        sizes_of_bonds = Counter(port["link"] for port in now["ports"])
        ports = [
            (port["port"], port["link"], port["state"], *figures(port, "rx_bps", "tx_bps"), port["hosts"])
            for port in now["ports"]
            if sizes_of_bonds[port["link"]] > 1
        ]
        workers = [
            (
                number,
                f"{each['load']:4.0%}",
                layout.si(each["forwarded_pps"]),
                each["hosts"],
                graph(number, each["load"], 1),
            )
            for number, each in enumerate(now["workers"])
        ]
        hosts = [
            (
                in_vrf(host["address"], host["vrf"]),
                *figures(host, "sent_bps", "received_bps", "pps"),
                host["description"] or "",
            )
            for host in now["hosts"]
        ]
        drops = [
            (
                drop["reason"],
                *figures(drop, "pps", "total"),
                ends(drop["latest"][0]) if drop["latest"] else None,
                layout.dim(drop["description"] or ""),
            )
            for drop in now["drops"]
        ]
        tables: list[tuple[tuple[str, ...], list[Any]]] = [
            (("LINK", "STATE", ">IN b/s", ">OUT b/s", ">IN p/s", ">OUT p/s", ""), links),
            (("WORKER", ">LOAD", ">FORWARDED p/s", ">HOSTS", ""), workers),
            (("BUSIEST HOSTS", ">SENDS b/s", ">GETS b/s", ">p/s", "NODE"), hosts),
            (("DROPS", ">p/s", ">TOTAL", "LATEST", ""), drops),
        ]
        if ports:
            tables.insert(1, (("PORT", "LINK", "STATE", ">IN b/s", ">OUT b/s", ">HOSTS"), ports))
        sizes = [max(1, len(rows)) for _, rows in tables]
        while height and sum(sizes) + 2 * len(tables) - 1 > height and max(sizes) > 1:
            sizes[sizes.index(max(sizes))] -= 1
        for number, ((headings, rows), size) in enumerate(zip(tables, sizes, strict=True)):
            heading, *lines = layout.table(headings, rows[:size] or [("none", *[""] * (len(headings) - 1))])
            more = layout.dim(f"  ({size} of {len(rows)})") if len(rows) > size else ""
            yield from ([""] if number else []) + [heading + more, *lines]


def _read() -> Json:
    """Takes the drops from their own call, because that also has Linux's, and the senders of each."""
    load: Json = frame.call("GetLoad")
    return load | {"drops": frame.call("ListDrops")}


def _readings(pause: Callable[[], bool]) -> Iterator[Json | Refused]:
    """Yields a reading after each `pause`, until that returns false.

    A refusal of the very first call is raised. Later ones are yielded, so that the user can watch a restart.
    """
    old = _read()
    while pause():
        try:
            new = _read()
        except Refused as refusal:
            yield refusal
        else:
            if found := rates(old, new):
                yield found
            old = new


@contextmanager
def _keyboard(interval: float) -> Iterator[Callable[[], bool]]:
    def pause() -> bool:
        deadline = time.monotonic() + interval
        while select.select([sys.stdin], [], [], max(0, deadline - time.monotonic()))[0]:
            if os.read(sys.stdin.fileno(), 1) in {b"q", b"Q", b"\x04", b""}:
                return False
        return True

    settings = tty.setcbreak(sys.stdin)
    try:
        yield pause
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, settings)


def _run_full_screen(interval: float, count: int | None) -> None:
    from rich.live import Live
    from rich.text import Text

    screen = Screen()
    with _keyboard(interval) as pause, Live(Text("Measuring..."), screen=True, auto_refresh=False) as live:
        live.refresh()
        for reading in islice(_readings(pause), count):
            width, height = live.console.size
            title = f"{os.uname().nodename}  {time.strftime('%H:%M:%S')}".ljust(width - 7) + layout.dim("q quits")
            body = (
                layout.hanging("", str(reading)) if isinstance(reading, Refused) else screen.lines(reading, height - 2)
            )
            live.update(Text.from_ansi("\n".join([title, "", *body]), no_wrap=True, overflow="crop"), refresh=True)


@click.command()
@click.option("-i", "--interval", type=click.FloatRange(0.5, 10), default=1.0, metavar="SECONDS", help="By default 1.")
@click.option("-n", "--count", type=click.IntRange(1), metavar="N", help="End after N readings.")
@frame.prints(lambda _: ())
def top(interval: float, count: int | None) -> None:
    """Watch traffic, busy hosts, drops and the workers' load.

    On a terminal it runs until q is pressed. Otherwise it prints one reading, or N; with --json, one a line. The
    hosts' figures are estimates, from one packet of each burst. Each drop has its latest sender and destination, and
    "drops" shows more of them.

    \b
    Examples:
      applianctl top
      applianctl top --json --count 60 > minute.jsonl
    """

    def sleep() -> bool:
        time.sleep(interval)
        return True

    with suppress(KeyboardInterrupt):
        if sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb" and not frame.wants_json():
            _run_full_screen(interval, count)
            return
        for number, reading in enumerate(islice(_readings(sleep), count or 1)):
            if isinstance(reading, Refused):
                raise reading
            frame.echo(
                [json.dumps(reading)] if frame.wants_json() else [""] * bool(number) + [*Screen().lines(reading)]
            )
