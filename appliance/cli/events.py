"""The command `events`."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click

from appliance.cli import frame, layout
from appliance.core.errors import Refused
from appliance.core.varlink import Json

_POLL_INTERVAL = 0.3


def _sentence(event: Json) -> str:
    details = dict(event["details"])
    link, change, reason, user = (details.pop(key, None) for key in ("link", "change", "reason", "user"))
    parts = [f"{link}: " if link else "", event["event"], f" by {user}" if user else ""]
    if facts := [*([change] if change else []), *(f"{key} {value}" for key, value in details.items())]:
        parts.append(f" ({', '.join(facts)})")
    return "".join([*parts, f": {reason}" if reason else ""])


def _lines(result: list[Json]) -> Iterator[str]:
    if not result:
        yield "There is no such event."
    for event in result:
        mark = " " if event["level"] == "info" else click.style("!", "yellow" if event["level"] == "warning" else "red")
        start = f"{layout.dim(layout.moment(event['time']))} {mark} "
        # Lines are folded only for a terminal, so that grep finds each event on one line.
        yield from layout.hanging(start, _sentence(event)) if sys.stdout.isatty() else [start + _sentence(event)]


@click.command()
@click.argument("text", required=False, shell_complete=frame.complete_target)
@click.option("-f", "--follow", is_flag=True, help="Go on printing events as they come.")
@click.option("-n", "--lines", type=click.IntRange(0), metavar="N", help="Only the last N; 20 unless --since is given.")
@click.option("--since", metavar="TIME", help="Only those of the last TIME, such as 90s, 5m or 2h.")
@click.option("-w", "--warnings", is_flag=True, help="Only warnings and errors.")
@frame.prints(_lines)
def events(text: str | None, follow: bool, lines: int | None, since: str | None, warnings: bool) -> Any:
    """Show what has changed, and why.

    Only events that contain TEXT are shown, if it is given. "!" marks a warning or an error. With --follow, --json
    prints one object a line.

    \b
    Examples:
      applianctl events --follow
      applianctl events ib0 --since 2h --warnings
    """
    from appliance.config.values import parse_seconds

    earliest = time.time() - parse_seconds(since) if since else 0

    def is_wanted(event: Json) -> bool:
        has_text = not text or text.lower() in _sentence(event).lower()
        return has_text and event["time"] >= earliest and not (warnings and event["level"] == "info")

    known = frame.call("ListEvents")
    wanted = [*filter(is_wanted, known)]
    if lines is not None or not since:
        wanted = wanted[max(0, len(wanted) - (20 if lines is None else lines)) :]
    if not follow:
        return wanted
    with suppress(KeyboardInterrupt):
        _print(wanted)
        for news in _follow(known[-1]["id"] if known else 0):
            _print([*filter(is_wanted, news)])
    return None


def _print(found: list[Json]) -> None:
    if found:
        frame.echo(map(json.dumps, found) if frame.wants_json() else _lines(found))


def _follow(last: int) -> Iterator[list[Json]]:
    """Yields the new events at each poll. It goes on while applianced restarts, when events matter most."""
    is_down = False
    while True:
        time.sleep(_POLL_INTERVAL)
        try:
            news = frame.call("ListEvents", after=last)
        except Refused as refusal:
            if not is_down:
                frame.tell("warning", f"{refusal.message}; waiting for it")
            is_down = True
        else:
            is_down, last = False, news[-1]["id"] if news else last
            yield news
