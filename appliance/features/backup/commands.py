"""Provides `applianctl backup` and `applianctl restore`."""

import os
import sys
from base64 import b64encode
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from appliance.cli import frame, layout
from appliance.cli.config import applied_lines
from appliance.core import locations
from appliance.core.backups import MAX_BACKUP_SIZE
from appliance.core.errors import Refused, counted
from appliance.core.text import plain
from appliance.core.varlink import Json

_FILE = click.Path(readable=False, allow_dash=True)
_SECRETS = "It holds secrets, such as private keys and passwords. Keep it where only admins can read it."


def _backup_lines(result: Json) -> Iterator[str]:
    yield f"Wrote {plain(result['file'])} ({result['bytes'] // 1000 + 1} kB, {counted(result['files'], 'file')})."
    yield from layout.fold(_SECRETS, layout.width())
    yield from layout.fields((layout.state("warning"), warning) for warning in result["warnings"])


def _save(path: Path, data: bytes) -> None:
    try:
        output = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
    except OSError as error:
        raise Refused(f"cannot create {path}: {error.strerror}", "name a new file") from None
    try:
        with output:
            output.write(data)
            output.flush()
            os.fsync(output.fileno())
    except OSError as error:
        path.unlink()
        raise Refused(f"cannot write {path}: {error.strerror}", "name a file elsewhere, or -") from None


@click.command()
@click.argument("file", type=_FILE)
@frame.prints(_backup_lines)
def backup(file: str) -> Any:
    """Pack config, history, keys and leases into FILE.

    FILE is a new .tar.gz, which holds secrets. With - as FILE, writes standard output. It works with the daemons down.

    \b
    Examples:
      applianctl backup /var/tmp/gw1.tar.gz
      applianctl backup - > gw1.tar.gz
    """
    from appliance.features.backup import archive, packing

    frame.require_root()
    if file == "-" and sys.stdout.isatty():
        raise Refused("a terminal would spoil the backup", 'redirect it, and run ssh without "-t"')
    run_directory = click.get_current_context().find_root().params["socket"].parent
    found, warnings = packing.gather(locations.CONFIG_FILE, run_directory / locations.RUNNING_CONFIG)
    data = archive.pack(found)
    result = {
        "file": file,
        "bytes": len(data),
        "files": len(found.files),
        "version": archive.VERSION,
        "warnings": warnings,
    }
    frame.record("backup")
    if file != "-":
        _save(Path(file), data)
        return result
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
    frame.echo(_backup_lines(result | {"file": "standard output"}), err=True)
    return None


def _restore_lines(result: Json) -> Iterator[str]:
    about = result["backup"]
    yield f"This is the backup that {about['host']} made at {layout.moment(about['time'])}."
    yield from applied_lines(result)


@click.command()
@click.argument("file", type=_FILE)
@click.option("--port", "ports", metavar="OLD=NEW", multiple=True, help="Use NEW in place of a port. May be repeated.")
@frame.changes(_restore_lines)
def restore(options: Json, file: str, ports: tuple[str, ...]) -> Any:
    """Make this the gateway that FILE was taken of.

    It checks everything first, and then takes all of the backup or none. It names the ports that this machine lacks.
    With - as FILE, reads standard input.

    \b
    Examples:
      applianctl restore gw1.tar.gz --dry-run
      applianctl restore gw1.tar.gz --port 03:00.0=41:00.0 --confirm-within 5m
    """
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as source:
            data = source.read(MAX_BACKUP_SIZE + 1)
    except OSError as error:
        raise Refused(f"cannot read {file}: {error.strerror}") from None
    name = "stdin" if file == "-" else plain(file)
    return frame.call("Restore", backup=b64encode(data).decode(), file=name, ports=ports, **options)
