"""Runs the product's programs by the names that pyproject.toml and the units give them, wherever their code lies."""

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
    """In this process, since starting Python for each of some hundred commands would take a minute."""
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
    """What the command prints with --json. With None as `status`, it may end with any."""
    outcome = run(f"applianctl {arguments} --json")
    assert outcome.stdout, f"applianctl {arguments}: {outcome.stderr}"
    assert status in {None, outcome.status}, f"applianctl {arguments}: {outcome}"
    return json.loads(outcome.stdout)


def module_of(unit):
    [file] = (each for top in ("image", "package") for each in (CHECKOUT / top).glob(f"files/**/{unit}.service"))
    return re.search(r"^ExecStart=.* -m (\S+)", file.read_text(), re.MULTILINE)[1]


def run_unit(unit):
    """For one that does its work and ends."""
    module = module_of(unit)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # It may have been imported already.
        return _call(lambda: runpy.run_module(module, run_name="__main__") and 0, [module])


def run_trial(status):
    """Judges the slot that was booted, on a gateway whose units run and whose `applianctl status` prints that."""
    add_program("systemctl", "echo Id=applianced.service; echo ActiveState=active")
    add_program("applianctl", f"echo {shlex.quote(json.dumps(status))}")
    # A trial takes up to five minutes, so each of its pauses counts as one and takes no time.
    with patch("time.sleep") as pause, patch("time.monotonic", lambda: 60.0 * pause.call_count):
        return run_unit("appliance-trial")
