"""Runs applianctl as a separate program, which is on the PATH and has a terminal of 80 columns."""

import json
import os
import pty
import select
import subprocess
import sys
import termios
import time
from pathlib import Path

from tests.support.system import DEADLINE

ROOT = Path(__file__).parents[3]


def install(directory: Path) -> dict[str, str]:
    """Returns an environment in which `applianctl` talks to the daemon of that directory."""
    program = directory / "bin/applianctl"
    program.parent.mkdir(exist_ok=True)
    program.write_text(
        f"#!{sys.executable}\nimport pathlib, sys\nsys.path.insert(0, '{ROOT}')\n"
        f"from appliance.core import locations\nlocations.RUN_DIRECTORY = pathlib.Path('{directory}')\n"
        "from appliance.cli import main\nmain()\n"
    )
    program.chmod(0o755)
    kept = {name: value for name, value in os.environ.items() if name not in {"NO_COLOR", "COLUMNS", "LINES"}}
    return kept | {"PATH": f"{program.parent}:{os.environ['PATH']}", "TERM": "xterm"}


def call_as(group, socket, method, **parameters):
    """Calls a method from an unprivileged child process in `group`, because the kernel tells the daemon who calls."""
    code = (
        "import json, os, pathlib, sys; from appliance.cli import client; from appliance.core.errors import Refused\n"
        f"os.chdir('{socket.parent}'); os.setgroups([{group}]); os.setgid(65533); os.setuid(65533)\n"
        f"try: print(json.dumps(client.call(pathlib.Path('{socket.name}'), '{method}', **{parameters})))\n"
        "except Refused as refusal: print(json.dumps(str(refusal)))"
    )
    return json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, timeout=DEADLINE))


class Terminal:
    def __init__(self, directory: Path, command: str, **variables: str):
        self._near, far = pty.openpty()
        termios.tcsetwinsize(far, (24, 80))
        environment = install(directory) | variables
        self._process = subprocess.Popen(
            # A shell makes its background jobs ignore SIGINT and SIGQUIT. The tests may run as such a job, so `env`
            # restores both signals.
            ["env", "--default-signal=INT,QUIT", "setsid", "--ctty", "sh", "-c", f"exec {command}"],
            stdin=far,
            stdout=far,
            stderr=far,
            env=environment,
            cwd=directory,
        )
        os.close(far)
        self._received, self._seen = b"", 0

    @property
    def output(self) -> str:
        return self._received.decode(errors="replace").replace("\r\n", "\n")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        os.close(self._near)

    def _read(self) -> bool:
        assert select.select([self._near], [], [], DEADLINE)[0], f"nothing more came after: {self.output}"
        try:
            self._received += os.read(self._near, 65536)
        except OSError:
            return False
        return True

    def expect(self, text: str, answer: str = "") -> None:
        deadline = time.monotonic() + DEADLINE
        while (found := self._received.find(text.encode(), self._seen)) < 0:
            assert self._read(), f"it ended without {text!r}: {self.output}"
            assert time.monotonic() < deadline, f"{text!r} never came: {self.output}"
        self._seen = found + len(text)
        os.write(self._near, answer.encode())

    def finish(self) -> int:
        while self._read():
            pass
        return self._process.wait(DEADLINE)
