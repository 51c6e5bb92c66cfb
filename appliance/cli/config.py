"""The command `config` and its subcommands."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from appliance.cli import client, frame, layout
from appliance.cli.set import closing_lines, diff_lines
from appliance.cli.status import dataplane_lines
from appliance.core.errors import Refused, counted, listed
from appliance.core.text import plain
from appliance.core.varlink import Json

if TYPE_CHECKING:
    from appliance.config.model import Config

# This type only gives the shell's completion. The commands themselves report what is wrong with a file.
_FILE = click.Path(readable=False, allow_dash=True)
_REVISION = click.IntRange(0)


def _read(file: str) -> tuple[str, str]:
    """Returns the file's text, and its name for messages."""
    from appliance.config import store
    from appliance.config.syntax import document

    if file == "-":
        return document.decode(sys.stdin.buffer.read(document.MAX_FILE_SIZE + 1), "stdin"), "stdin"
    return store.read_text(Path(file)), plain(file)


def _warning_lines(result: Json) -> Iterator[str]:
    return layout.fields((layout.state("warning"), warning) for warning in result["warnings"])


def applied_lines(result: Json) -> Iterator[str]:
    yield from closing_lines(result, "Applied and saved.", "Nothing changed: this config was already running.")
    if result["restarted"]:
        yield "Forwarding paused while the dataplane restarted."
        yield from dataplane_lines(result["dataplane"])
    yield from layout.fields(("not up yet", note) for note in result["notes"])


@click.group(cls=frame.Group)
@frame.json_option
def config() -> None:
    """Show, check, change or roll back the config.

    \b
    Examples:
      applianctl config diff new.yaml
      applianctl config apply new.yaml --confirm-within 120
    """


def _shown_lines(result: Json) -> Iterator[str]:
    if result["problem"]:
        frame.tell("warning", result["problem"])
    yield result["text"].removesuffix("\n")


@config.command()
@click.argument("revision", metavar="[N]", type=_REVISION, default=0)
@frame.prints(_shown_lines)
def show(revision: int) -> Any:
    """Print the running config, or revision N of the history.

    \b
    Example:
      applianctl config show
    """
    return frame.call("GetConfig", revision=revision)


def _checked_lines(result: Json) -> Iterator[str]:
    counts = counted(len(result["links"]), "link"), counted(result["rules"], "rule"), counted(result["routes"], "route")
    whom = f" for {listed(result['gateways'])}" if result["gateways"] else ""
    yield f"{result['file']} is valid{whom}: {', '.join(counts)}."
    yield from _warning_lines(result)


@config.command()
@click.argument("file", type=_FILE)
@frame.prints(_checked_lines)
def check(file: str) -> Any:
    """Report every mistake in FILE.

    Needs no daemon and no hardware. If FILE names several gateways, it is checked for each. Run as root on a gateway,
    it also checks the files that FILE includes. With - as FILE, reads standard input.

    \b
    Example:
      applianctl config check new.yaml
    """
    from appliance.config.checks import advice_for_each
    from appliance.config.gateways import host_name, name_for
    from appliance.config.reader import read_for_each
    from appliance.config.syntax.document import InvalidConfig

    text, name = _read(file)
    try:
        configs = read_for_each(text, name)
    except InvalidConfig as invalid:
        raise client.Rejected(invalid.message, None, [asdict(each) for each in invalid.mistakes]) from None
    members = {each.member.name: each for each in configs if each.member}
    own = name_for(host_name(), members)
    found = members[own] if own else configs[0]
    warnings = advice_for_each(configs) + _check_included(found, text, is_ours=bool(own or not members))
    counts = {"links": [link.name for link in found.links], "rules": len(found.rules), "routes": len(found.routes)}
    return {"valid": True, "file": name, "gateways": list(members), **counts, "warnings": warnings}


def _check_included(found: "Config", text: str, is_ours: bool) -> list[str]:
    """Has applianced check the files that the config includes, or returns a warning for each if it cannot.

    Only a gateway has those files, and the programs that read them.
    """
    files = found.included_files
    try:
        if not is_ours:
            raise Refused("this host is none of the gateways")
        if files:
            frame.require_root()
            frame.call("CheckIncluded", text=text)
    except client.Rejected:
        raise
    except Refused as refusal:
        return [f"{file} has not been checked, since {refusal.message}" for file in files]
    return []


@config.command()
@frame.prints(lambda result: [json.dumps(result, indent=2)])
def schema() -> Any:
    """Print the config's JSON Schema, for an editor.

    \b
    Example:
      applianctl config schema > config.schema.json
    """
    from appliance.config.reader import json_schema

    return json_schema()


def _diff_lines(result: Json) -> Iterator[str]:
    yield from diff_lines(result["diff"])
    if result["differs"] and not result["settings_differ"]:
        yield "Only comments, layout or spelling differ."
    yield from _warning_lines(result)


@config.command()
@click.argument("other", metavar="[FILE|N]", type=_FILE, required=False)
@frame.prints(_diff_lines, fails=lambda result: result["differs"])
def diff(other: str | None) -> Any:
    """Compare the running config with another.

    That is FILE, revision N of the history, or else the saved file, which differs if it was edited and not applied.
    Exits 1 on a difference.

    \b
    Examples:
      applianctl config diff new.yaml
      applianctl config diff 1
    """
    if other is None:
        return frame.call("DiffConfig")
    if other.isdecimal():
        return frame.call("DiffConfig", revision=int(other))
    text, name = _read(other)
    return frame.call("DiffConfig", text=text, file=name)


@config.command()
@click.argument("file", type=_FILE)
@frame.changes(applied_lines)
def apply(options: Json, file: str) -> Any:
    """Run FILE and save it as the config.

    Only what differs is touched, and if any of it fails, nothing changes. It warns if FILE undoes the work of set-mtu
    or set-mode. With - as FILE, reads standard input.

    \b
    Examples:
      applianctl config apply new.yaml --dry-run
      applianctl config apply new.yaml --confirm-within 120
    """
    text, name = _read(file)
    return frame.call("ApplyConfig", text=text, file=name, **options)


@config.command()
@frame.changes(applied_lines)
def edit(options: Json) -> Any:
    """Edit a copy of the config, and then apply it.

    The editor is $VISUAL, $EDITOR or nano. After a mistake you may edit again. A copy that was not applied is kept.

    \b
    Example:
      applianctl config edit --confirm-within 120
    """
    frame.require_root()
    running = frame.call("GetConfig")
    original = _read(running["file"])[0] if Path(running["file"]).exists() else running["text"]
    with tempfile.NamedTemporaryFile("w", prefix="config-", suffix=".yaml", delete=False) as file:
        file.write(original)
    draft, is_applied = file.name, False
    try:
        while True:
            _run_editor(draft)
            text = _read(draft)[0]
            try:
                result = frame.call("ApplyConfig", text=text, file=draft, replaces=original, **options)
            except client.Rejected as refusal:
                if not sys.stdin.isatty():
                    raise
                frame.report(refusal)
                if not click.confirm("Edit again?", default=True, err=True):
                    raise Refused("nothing has changed") from None
            else:
                is_applied = not options["dry_run"]
                return result
    finally:
        if is_applied or Path(draft).read_bytes() == original.encode():
            Path(draft).unlink()
        else:
            frame.echo([f"Your edits are kept in {draft}."], err=True)


def _run_editor(file: str) -> None:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "nano"
    if subprocess.run(f"{editor} {shlex.quote(file)}", shell=True, check=False).returncode:
        raise Refused(f'the editor "{editor}" failed, so nothing has changed', "name another in $EDITOR")


def _history_lines(result: list[Json]) -> Iterator[str]:
    rows = [(each["revision"], layout.moment(each["time"]), each["user"], "|") for each in result]
    heading, *lines = layout.table((">N", "WHEN", "WHO", "CHANGE"), rows)
    yield heading
    for each, line in zip(result, lines, strict=True):
        yield from layout.hanging(line.removesuffix("|"), plain(each["change"]))


@config.command()
@frame.prints(_history_lines)
def history() -> Any:
    """List the last 100 configs, and who made each.

    Revision 0 is the running one. "show", "diff" and "rollback" take these numbers.

    \b
    Example:
      applianctl config history
    """
    return frame.call("ListRevisions")


def _rolled_back_lines(result: Json) -> Iterator[str]:
    """Shows the diff even after a real rollback, because the user may not remember what the revision holds."""
    if not result["dry_run"]:
        yield from diff_lines(result["diff"])
    yield from applied_lines(result)


@config.command()
@click.argument("revision", metavar="[N]", type=_REVISION, default=1)
@frame.changes(_rolled_back_lines)
def rollback(options: Json, revision: int) -> Any:
    """Go back to the previous config, or to revision N.

    This is itself a change, so a second rollback undoes the first.

    \b
    Examples:
      applianctl config rollback
      applianctl config rollback 3 --dry-run
    """
    return frame.call("RollBack", revision=revision, **options)
