"""The commands `set-mtu`, `set-mode` and `confirm`."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import click

from appliance.cli import frame, layout
from appliance.core import hostlists
from appliance.core.errors import abridged, counted
from appliance.core.varlink import Json

_MAX_REASONS = 10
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


def _names(names: list[str]) -> str:
    return abridged(hostlists.compress(names))


def _figure_lines(result: Json) -> Iterator[str]:
    """Yields the old and new figures, once for all the targets that have the same."""
    alike: defaultdict[tuple[str, ...], list[Json]] = defaultdict(list)
    for each in result["targets"]:
        alike[*_differences(each["before"], each["after"], result["setting"] == "mode")].append(each)
    for (first, *others), targets in alike.items():
        names = list(dict.fromkeys(each["name"] or each["target"] for each in targets))
        line = layout.bold(_names(names))
        if len(targets) > len(names):
            line += f" ({len(targets)} interfaces)"
        elif len(targets) == 1 and targets[0]["name"]:
            line += f" ({targets[0]['target']})"
        line += f": {first}"
        for part in others:
            if layout.length(line) + len(part) + 2 <= layout.width():
                line += f", {part}"
            else:
                yield line
                line = f"  {part}"
        yield line


def _others_changed(result: Json) -> Iterator[str]:
    """Names the hosts that change although their target's own MTU does not, as on a link in datagram mode."""
    changed: defaultdict[int, list[str]] = defaultdict(list)
    if all(each["before"]["mtu"] == each["after"]["mtu"] for each in result["targets"]):
        for peer in (
            peer for peer in result["peers"] if peer["mtu"] and peer["before"]["mtu"] not in {None, peer["mtu"]}
        ):
            changed[peer["mtu"]].append([*peer["addresses"], peer["guid"]][0])
    for mtu, names in changed.items():
        yield from layout.hanging("  ", f"{_names(names)} change{'s' * (len(names) == 1)} to MTU {mtu}.")


def _held_back_lines(result: Json) -> Iterator[str]:
    groups = result["held_back"]
    for group in groups[:_MAX_REASONS]:
        hosts, text = group["hosts"], group["reason"]
        if len(result["targets"]) > 1 or hosts != [result["target"]]:
            is_about_mode = result["setting"] == "mode" and result["requested"] not in {group["mode"], "auto"}
            where = f"in {group['mode']} mode" if is_about_mode else f"at {group['mtu']}"
            text = f"{_names(hosts)} stay{'s' * (len(hosts) == 1)} {where}: {text}"
        yield from layout.hanging("  ", text)
        # A command is never folded, so that it can be copied.
        yield from (f'    To lift that, run "{command}".' for command in group["commands"][:1])
        yield from (f'    Also run "{command}".' for command in group["commands"][1:])
        if not group["commands"]:
            yield "    Nothing in the config can lift that."
    if rest := sum(len(group["hosts"]) for group in groups[_MAX_REASONS:]):
        yield f"  {rest} more are held back; --json lists them all."


def _change_lines(result: Json) -> Iterator[str]:
    yield from _figure_lines(result)
    is_explained = any(group["hosts"] == [result["target"]] for group in result["held_back"])
    if result["setting"] == "mode" and result["after"]["reason"] and not is_explained:
        yield from layout.hanging("  ", result["after"]["reason"])
    yield from _others_changed(result)
    yield from _held_back_lines(result)
    if result["requested"] == "connected" and len(result["peers"]) > 1:
        held = sum(len(group["hosts"]) for group in result["held_back"] if group["mode"] != "connected")
        if (waiting := sum(peer["mode"] != "connected" for peer in result["peers"]) - held) > 0:
            yield f'  No connection is open yet to {counted(waiting, "peer")}; see "applianctl peers --mode datagram".'
    yield from closing_lines(result, "Saved.", "The config already said so.")


class TakesNegativeNumbers(click.Command):
    """Takes a word such as -5 for an argument, so that it is reported as a wrong MTU and not as an unknown option."""

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        context.ignore_unknown_options = any(word[:1] == "-" and word[1:2].isdigit() for word in arguments)
        return super().parse_args(context, arguments)


def targets_and(
    value: str, choices: tuple[str, ...], targets: tuple[str, ...] = ()
) -> Callable[[frame.Command], frame.Command]:
    """Declares the words of a command, which are one or more targets and then a value.

    They are one argument, because click could otherwise neither complete the value nor say which word is missing.
    """

    def check(context: click.Context, _: click.Parameter, words: tuple[str, ...]) -> tuple[str, ...]:
        if len(words) < 2 and not context.resilient_parsing:
            context.fail(f"give one or more targets, and then {value}")
        return words

    def complete(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
        own = choices if context.params.get("words") else targets
        return [word for word in own if word.startswith(start)] + frame.complete_target(context, parameter, start)

    return click.argument("words", nargs=-1, metavar=f"TARGET... {value}", callback=check, shell_complete=complete)


vrf_option = click.option("--vrf", metavar="NAME", help="Only for the hosts in this VRF, and not for those in each.")


@click.command("set-mtu", cls=TakesNegativeNumbers)
@targets_and("MTU|auto", ("auto", "1500", "2044", "4092", "9000", "65520"), targets=("default",))
@vrf_option
@frame.changes(_change_lines)
def set_mtu(options: Json, words: tuple[str, ...], vrf: str | None) -> Any:
    """Set the MTU of links or of hosts, live and saved.

    A TARGET is a link, an IP address, a range, a prefix, a GUID, a 20-byte address, a host's name from its node
    description or its lease, or a Slurm host list. "default" is all that leaves by the default routes. The TCP MSS
    follows the MTU.

    \b
    Examples:
      applianctl set-mtu default 1500
      applianctl set-mtu eth0 9000 --confirm-within 60
      applianctl set-mtu 198.51.100.11 'gpu[001-064]' 4092
      applianctl set-mtu 0x0002c90300a1b2c3 auto
    """
    return frame.call("SetMtu", target=words[0], more_targets=words[1:-1], mtu=words[-1], vrf=vrf, **options)


@click.command("set-mode")
@targets_and("auto|connected|datagram", ("auto", "connected", "datagram"))
@vrf_option
@frame.changes(_change_lines)
def set_mode(options: Json, words: tuple[str, ...], vrf: str | None) -> Any:
    """Set how we send to InfiniBand peers, live and saved.

    A TARGET is a link, an IP address, a range, a prefix, a GUID, a 20-byte address, a host's name from its node
    description or its lease, or a Slurm host list. A host's own mode overrides its link's. cm and ud are accepted too.

    \b
    Examples:
      applianctl set-mode 198.51.100.12 datagram
      applianctl set-mode 'oss[1-4]' mds1 connected
      applianctl set-mode ib0 auto --dry-run
    """
    return frame.call("SetMode", target=words[0], more_targets=words[1:-1], mode=words[-1], vrf=vrf, **options)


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
