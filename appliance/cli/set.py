"""The commands `set-mtu`, `set-mode` and `confirm`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import click

from appliance.cli import frame, layout
from appliance.core.errors import counted, listed
from appliance.core.varlink import Json

_MAX_REASONS = 10
_MAX_NAMES = 3
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def diff_lines(diff: str) -> Iterator[str]:
    for line in diff.splitlines():
        yield click.style(line, fg=colour) if (colour := _DIFF_COLOURS.get(line[:1])) else line


def closing_lines(result: Json, done: str, needless: str) -> Iterator[str]:
    """Yields the lines that end every change's output: its outcome, any wait for confirmation, and warnings."""
    if not result["changed"]:
        yield needless
    elif result["dry_run"]:
        yield from diff_lines(result["diff"])
        yield "This was a dry run: nothing has changed."
    elif result["persists"]:
        yield done
    else:
        yield "Applied. This gateway runs from memory, so the change ends with this boot."
    if waiting := result["unconfirmed"]:
        what = "this" if result["changed"] and not result["dry_run"] else f'"{waiting["change"]}"'
        text = f'Run "applianctl confirm" within {counted(waiting["seconds_left"], "second")}, or {what} is undone.'
        yield from map(layout.bold, layout.fold(text, layout.width()))
    yield from layout.fields((layout.state("warning"), warning) for warning in result.get("warnings", ()))


def _differences(before: Json, after: Json, with_mode: bool) -> list[str]:
    labels = {"mode": "mode", "mtu": "MTU", "mss_ipv4": "IPv4 MSS", "mss_ipv6": "IPv6 MSS"}
    parts = []
    for name, label in labels.items():
        old, new = before[name], after[name]
        if (old or new) and (name != "mode" or with_mode or old != new):
            is_steady = old == new or (old is None and name != "mtu")
            parts.append(f"{label} {new}" if is_steady else f"{label} {old or 'auto'} -> {new or 'auto'}")
    return parts or ["MTU auto"]


def _change_lines(result: Json) -> Iterator[str]:
    requested, after = result["requested"], result["after"]
    is_mode = result["setting"] == "mode"

    def falls_short(figures: Json) -> bool:
        if is_mode:
            return requested != "auto" and bool(figures["mode"] != requested)
        return bool(figures["mtu"]) and figures["mtu"] < (after["mtu"] or 0 if requested == "auto" else requested)

    first, *others = _differences(result["before"], after, is_mode)
    line = f"{layout.bold(result['target'])}: {first}"
    for part in others:
        if layout.length(line) + len(part) + 2 <= layout.width():
            line += f", {part}"
        else:
            yield line
            line = f"  {part}"
    yield line
    if after["reason"] and (falls_short(after) or is_mode):
        yield from layout.hanging("  ", after["reason"])
    short: defaultdict[str, list[str]] = defaultdict(list)
    for peer in result["peers"]:
        if falls_short(peer) and peer["reason"] != after["reason"]:
            where = f"in {peer['mode']} mode" if is_mode else f"at {peer['mtu']}"
            short[f"{where}: {peer['reason']}"].append(peer["addresses"][0] if peer["addresses"] else peer["guid"])
    groups = list(short.items())
    for why, names in groups[:_MAX_REASONS]:
        who = listed(
            names if len(names) <= _MAX_NAMES + 1 else [*names[:_MAX_NAMES], f"{len(names) - _MAX_NAMES} more"]
        )
        yield from layout.hanging("  ", f"{who} stay{'s' * (len(names) == 1)} {why}")
    if rest := sum(len(names) for _, names in groups[_MAX_REASONS:]):
        yield f'  So do {rest} more; "applianctl peers" lists them.'
    yield from closing_lines(result, "Saved.", "The config already said so.")


class _TakesNegativeNumbers(click.Command):
    """Takes a word such as -5 for an argument, so that it is reported as a wrong MTU and not as an unknown option."""

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        context.ignore_unknown_options = any(word[:1] == "-" and word[1:2].isdigit() for word in arguments)
        return super().parse_args(context, arguments)


@click.command("set-mtu", cls=_TakesNegativeNumbers)
@click.argument("target", shell_complete=frame.complete_target)
@click.argument(
    "mtu", metavar="MTU|auto", shell_complete=frame.complete_from("auto", "1500", "2044", "4092", "9000", "65520")
)
@frame.changes(_change_lines)
def set_mtu(options: Json, target: str, mtu: str) -> Any:
    """Set the MTU of a link or of hosts, live and saved.

    TARGET is a link, an IP address, a range, a prefix, a GUID or a 20-byte address. The TCP MSS follows the MTU.

    \b
    Examples:
      applianctl set-mtu eth0 9000 --confirm-within 60
      applianctl set-mtu 198.51.100.11 1500
      applianctl set-mtu 0x0002c90300a1b2c3 auto
    """
    return frame.call("SetMtu", target=target, mtu=mtu, **options)


@click.command("set-mode")
@click.argument("target", shell_complete=frame.complete_target)
@click.argument(
    "mode", metavar="auto|connected|datagram", shell_complete=frame.complete_from("auto", "connected", "datagram")
)
@frame.changes(_change_lines)
def set_mode(options: Json, target: str, mode: str) -> Any:
    """Set how we send to InfiniBand peers, live and saved.

    TARGET is a link, an IP address, a range, a prefix, a GUID or a 20-byte address. cm and ud are accepted too.

    \b
    Examples:
      applianctl set-mode 198.51.100.12 datagram
      applianctl set-mode ib0 auto --dry-run
    """
    return frame.call("SetMode", target=target, mode=mode, **options)


@click.command()
@frame.prints(
    lambda result: [f"Confirmed: {result['change']}" if result["changed"] else "No change awaits confirmation."],
    changes=True,
)
def confirm() -> Any:
    """Keep a change that was made with --confirm-within.

    Until then its timer runs on, through a lost login and a reboot, and other changes are refused. "config rollback"
    undoes it at once. Exits 1 if the timer has undone it already.

    \b
    Example:
      applianctl confirm
    """
    return frame.call("Confirm", user=frame.user())
