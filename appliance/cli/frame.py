"""The code that all commands share. A command exits with 0 if done, 1 if it failed or was refused, and 2 for bad usage.

A command returns a result that can be printed as JSON, or raises `Refused`. Its docstring is its help and its manual
page. That has one line for the list of commands, then any paragraphs, and then examples.
"""

import functools
import json
import os
import pwd
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from appliance.cli import client, layout
from appliance.core.errors import Refused, suggestion
from appliance.core.files import read_attribute
from appliance.core.text import plain

Command = Callable[..., Any]
View = Callable[[Any], Iterable[str]]

_JSON = "appliance.json"
_COMPLETION_TIMEOUT = 2
_NOT_LOGGED_IN = str(2**32 - 1)


class Group(click.Group):
    def list_commands(self, _: click.Context) -> list[str]:
        """Lists the commands in the order in which they were added, where click would sort them."""
        return list(self.commands)

    def resolve_command(
        self, context: click.Context, arguments: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        word = arguments[0]
        if word not in self.commands and not word.startswith("-") and not context.resilient_parsing:
            hint = suggestion(word, self.commands, otherwise="--help lists them")
            context.fail(f'there is no command "{plain(word)}"; {hint}')
        return super().resolve_command(context, arguments)


def _note_json(context: click.Context, _: click.Parameter, given: bool) -> None:
    if given:
        context.meta[_JSON] = True


# Every group and command takes this option, so it may stand anywhere on the command line.
json_option = click.option("--json", is_flag=True, expose_value=False, callback=_note_json, help="Print JSON.")


def wants_json() -> bool:
    return _JSON in click.get_current_context().meta


def call(method: str, **parameters: Any) -> Any:
    return client.call(click.get_current_context().find_root().params["socket"], method, **parameters)


def require_root() -> None:
    if os.geteuid():
        raise Refused("only root may do this", "run it as root, or with sudo")


def user() -> str:
    """Returns the name of the person for the history, also behind sudo, with the address of their ssh client."""
    name = str(os.getuid())
    if name == "0":
        logged_in = read_attribute(Path("/proc/self/loginuid")).replace(_NOT_LOGGED_IN, "")
        name = os.environ.get("SUDO_USER") or logged_in or name
    with suppress(KeyError, ValueError):
        name = pwd.getpwuid(int(name)).pw_name
    origin = os.environ.get("SSH_CLIENT", "").partition(" ")[0]
    return plain(f"{name}@{origin}" if origin else name)


def record(event: str) -> None:
    """Names the person in the journal, for a command that does its work without applianced."""
    import syslog

    syslog.openlog("applianctl")
    syslog.syslog(syslog.LOG_NOTICE, f"{plain(event)} user={user()!r}")


def echo(lines: Iterable[str], err: bool = False) -> None:
    if listed := list(lines):
        is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        click.echo("\n".join(listed), err=err, color=False if is_plain else None)


def tell(kind: str, text: str) -> None:
    """Prints a message on standard error. It is folded only for a terminal, so that a script finds it on one line."""
    start = f"{kind if kind == 'hint' else layout.state(kind)}: "
    text = "\n".join(map(plain, text.split("\n")))
    echo(layout.hanging(start, text) if sys.stderr.isatty() else [start + text], err=True)


def report(refusal: Refused) -> None:
    if isinstance(refusal, client.Rejected) and refusal.mistakes:
        echo([refusal.message], err=True)
    else:
        tell("error", refusal.message)
    if refusal.hint:
        tell("hint", refusal.hint)


def prints(
    view: View, *, fails: Callable[[Any], bool] | None = None, changes: bool = False
) -> Callable[[Command], Command]:
    """Makes a command print its result, as JSON or through `view`, and report any refusal.

    A command that has printed its own output returns None. If `fails` is true of the result, the exit status is 1.
    """

    def decorate(command: Command) -> Command:
        @json_option
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            try:
                result = command(**arguments)
            except Refused as refusal:
                if wants_json():
                    mistakes = refusal.mistakes if isinstance(refusal, client.Rejected) else []
                    failure = {"error": refusal.message, "hint": refusal.hint, "mistakes": mistakes}
                    click.echo(json.dumps(failure | ({"changed": False} if changes else {}), indent=2))
                report(refusal)
                sys.exit(1)
            if result is not None:
                echo([_as_json(result)] if wants_json() else view(result))
            if fails and fails(result):
                sys.exit(1)

        return run

    return decorate


def _as_json(result: object) -> str:
    # Python's JSON encoder is fast only without indentation, so a long list gets one line for each item.
    if isinstance(result, list) and len(result) > 100:
        return "[\n  " + ",\n  ".join(map(json.dumps, result)) + "\n]"
    return json.dumps(result, indent=2)


def changes(view: View) -> Callable[[Command], Command]:
    """Replaces `prints` for a command that changes the config. The command gets `options` to pass to applianced."""

    def decorate(command: Command) -> Command:
        @click.option("-n", "--dry-run", is_flag=True, help="Say what would change, and change nothing.")
        @click.option("--confirm-within", metavar="SECONDS", help='Undo it unless "confirm" is run in time.')
        @prints(view, changes=True)
        @functools.wraps(command)
        def run(dry_run: bool, confirm_within: str | None, **arguments: Any) -> Any:
            return command(options={"dry_run": dry_run, "confirm_within": confirm_within, "user": user()}, **arguments)

        return run

    return decorate


def complete_target(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    """Completes the names of links and peers. It gives up quickly and silently, so that the shell never hangs."""
    try:
        known = client.call(context.find_root().params["socket"], "ListTargets", timeout=_COMPLETION_TIMEOUT)
    except Refused:
        return []
    return [target for target in known if target.startswith(start)]


def complete_from(*words: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    return lambda _, __, start: [word for word in words if word.startswith(start)]
