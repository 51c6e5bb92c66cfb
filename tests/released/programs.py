"""Runs the product's programs by their names in pyproject.toml and the systemd units, so that their code may move."""

import io
import json
import os
import pkgutil
import re
import runpy
import shlex
import sys
import tomllib
import warnings
from dataclasses import dataclass
from unittest.mock import patch

from tests.released.machine import CHECKOUT, add_program

_SCRIPTS = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["scripts"]


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str


def _call(function, arguments):
    """Runs a program in this process, because starting Python for each of some hundred commands would take a minute."""
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        patch.multiple(sys, argv=arguments, stdin=io.StringIO(), stdout=stdout, stderr=stderr, path=[*sys.path]),
        patch.dict(os.environ, COLUMNS="200", SUDO_USER="operator", SSH_CLIENT="203.0.113.7 50000 22"),
    ):
        try:
            status = function()
        except SystemExit as end:
            status = end.code
    if isinstance(status, str):
        status = bool(stderr.write(status))
    return Outcome(int(status or 0), stdout.buffer.getvalue().decode(), stderr.buffer.getvalue().decode())


def run(command):
    words = command.split()
    return _call(pkgutil.resolve_name(_SCRIPTS[words[0]]), words)


def applianctl(arguments, status=0):
    """Returns what the command prints with --json, and checks its exit status unless `status` is None."""
    outcome = run(f"applianctl {arguments} --json")
    assert outcome.stdout, f"applianctl {arguments}: {outcome.stderr}"
    assert status in {None, outcome.status}, f"applianctl {arguments}: {outcome}"
    return json.loads(outcome.stdout)


def module_of(unit):
    [file] = (each for top in ("image", "package") for each in (CHECKOUT / top).glob(f"files/**/{unit}.service"))
    return re.search(r"^ExecStart=.* -m (\S+)", file.read_text(), re.MULTILINE)[1]


def run_unit(unit):
    """Runs the program of a systemd unit that does its work and then exits."""
    module = module_of(unit)
    # runpy warns if the module has been imported already, which does no harm here.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return _call(lambda: runpy.run_module(module, run_name="__main__") and 0, [module])


def run_trial(status):
    """Runs the trial of the booted slot, on a gateway whose units are active and whose status is `status`."""
    add_program("systemctl", "echo Id=applianced.service; echo ActiveState=active")
    add_program("applianctl", f"echo {shlex.quote(json.dumps(status))}")
    # A trial takes up to five minutes, so each of its pauses returns at once and advances its clock by a minute.
    with patch("time.sleep") as pause, patch("time.monotonic", lambda: 60.0 * pause.call_count):
        return run_unit("appliance-trial")
