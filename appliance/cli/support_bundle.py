"""The command `support-bundle`. It packs only what is listed here, so that no private key gets in by accident."""

import io
import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from appliance import VERSION, features
from appliance.cli import client, frame
from appliance.core import locations
from appliance.core.errors import Refused, counted
from appliance.core.secrets import hide_secrets
from appliance.core.varlink import Json

_TIMEOUT = 20
_LARGEST_PART = 32 * 2**20
_AT_ONCE = 4
_CALLS = {
    "status": "GetStatus",
    "doctor": "Doctor",
    "peers": "ListPeers",
    "routes": "ListRoutes",
    "counters": "GetCounters",
    "drops": "ListDrops",
    "events": "ListEvents",
    "history": "ListRevisions",
}
_COMMANDS = {
    "journal": "journalctl --no-pager --output=short-iso-precise --boot --lines=50000",
    "journal-previous-boot": "journalctl --no-pager --output=short-iso-precise --boot=-1 --lines=10000",
    "units": "systemctl status --no-pager --lines=0 --all appliance*",
    "failed-units": "systemctl list-units --no-pager --failed",
    "links": "ip -details -statistics address",
    "routes": "ip route show table all",
    "rules": "ip rule",
    "neighbours": "ip neighbour",
    "firewall": "nft list ruleset",
    "ibstat": "ibstat",
    "verbs": "ibv_devinfo --verbose",
    "pci": "lspci -nnvv",
    "cpus": "lscpu",
    "disks": "df --human-readable --local",
    "processes": "ps -eLo pid,psr,pcpu,rss,stat,comm",
    "kernel": "uname --all",
    "version": "applianctl version",
}
_FILES = (
    "/etc/os-release",
    "/proc/cmdline",
    "/proc/meminfo",
    "/proc/modules",
    "/proc/interrupts",
    "/sys/devices/system/node/node*/hugepages/*/*_hugepages",
    "/sys/class/infiniband/*/ports/*/*counters/*",
)
_SECRET = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
    r"|(?P<name>(?:pass(?:word|wd|phrase)|secret|token|set_credential\w*|\bs?[ma]_?key)\b ?[:=] ?)[^\n]*",
    re.IGNORECASE | re.DOTALL,
)


def without_secrets(text: str) -> str:
    """Removes the config's secrets, and any password or private key in a comment or on the kernel's command line."""
    return _SECRET.sub(lambda found: f"{found['name'] or ''}(removed)", hide_secrets(text))


def _ask(control: Path, method: str) -> str:
    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: clean(each) for key, each in value.items()}
        return (
            [*map(clean, value)]
            if isinstance(value, list)
            else without_secrets(value)
            if isinstance(value, str)
            else value
        )

    return json.dumps(clean(client.call(control, method, _TIMEOUT)), indent=1)


def _run(command: str) -> str:
    done = subprocess.run(
        command.split(), stdin=subprocess.DEVNULL, capture_output=True, timeout=3 * _TIMEOUT, check=False
    )
    output = (done.stdout + done.stderr).decode(errors="backslashreplace")
    return without_secrets(f"$ {command}\n{output[-_LARGEST_PART:]}")


def _read(path: Path) -> str:
    with path.open(errors="backslashreplace") as file:
        return without_secrets(file.read(_LARGEST_PART))


def _machine_files() -> str:
    parts = []
    for path in (path for pattern in _FILES for path in sorted(Path("/").glob(pattern[1:]))):
        with suppress(OSError):
            text = _read(path).rstrip()
            parts.append(f"{path}:\n{text}\n" if "\n" in text else f"{path}: {text}")
    return "\n".join(parts)


def _sources(control: Path) -> Iterator[tuple[str, Callable[[], str]]]:
    for calls in (_CALLS, *features.collect("commands", "SUPPORT_CALLS")):
        yield from ((f"gateway/{name}.json", partial(_ask, control, method)) for name, method in calls.items())
    secret = features.collect("commands", "SECRET_FILE")
    yield "gateway/config.yaml", partial(_read, locations.CONFIG_FILE)
    for pattern in ("running.yaml", "dataplane.env", "dataplane.failed", "nics.json", "appliance-*.conf", "*.lease"):
        paths = (path for path in control.parent.glob(pattern) if path.name not in secret)
        yield from ((f"gateway/{path.name}", partial(_read, path)) for path in paths)
    yield from ((f"machine/{name}.txt", partial(_run, command)) for name, command in _COMMANDS.items())
    yield "machine/files.txt", _machine_files


def _gather(control: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the text of each part, and the reason for each part that could not be collected."""
    from concurrent.futures import ThreadPoolExecutor

    parts, missing = {}, {}
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        for name, part in [(name, threads.submit(source)) for name, source in _sources(control)]:
            try:
                parts[name] = part.result()
            except (Refused, OSError, subprocess.TimeoutExpired) as error:
                missing[name] = error.message if isinstance(error, Refused) else str(error)
    return parts, missing


def _lines(result: Json) -> Iterator[str]:
    yield f"Wrote {result['file']} ({result['bytes'] // 1000 + 1} kB)."
    if result["missing"]:
        yield f"{counted(len(result['missing']), 'part')} could not be had; its index.json says why."
    yield "It holds addresses and host names, but no keys. Nothing has been sent anywhere."


@click.command("support-bundle")
@click.argument("file", type=click.Path(), required=False)
@frame.prints(_lines)
def support_bundle(file: str | None) -> Any:
    """Pack state, config and logs for a bug report.

    It works with the daemons down. FILE is a new .tar.gz, by default in /var/tmp. It holds no ssh key or credential,
    and whatever follows a word like "password:" is removed.

    \b
    Example:
      applianctl support-bundle
    """
    import tarfile

    name = f"support-{socket.gethostname()}-{time.strftime('%Y%m%d-%H%M%S')}"
    path = Path(file or f"/var/tmp/{name}.tar.gz")
    try:
        output = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
    except OSError as error:
        raise Refused(f"cannot create {path}: {error.strerror}", "name a new file") from None
    try:
        with output, tarfile.open(fileobj=output, mode="w:gz", compresslevel=6) as archive:
            parts, missing = _gather(click.get_current_context().find_root().params["socket"])
            index = json.dumps({"version": VERSION, "parts": list(parts), "missing": missing}, indent=1)
            for part, text in {"index.json": index, **parts}.items():
                member, data = tarfile.TarInfo(f"{name}/{part}"), text.encode()
                member.size, member.mtime = len(data), int(time.time())
                archive.addfile(member, io.BytesIO(data))
    except BaseException as error:
        path.unlink()
        if isinstance(error, OSError):
            raise Refused(f"cannot write {path}: {error.strerror}", "name a file elsewhere, as in /run") from None
        raise
    return {"file": str(path), "bytes": path.stat().st_size, "missing": missing}
