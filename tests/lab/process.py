"""Manages a background process that outlives the command that started it."""

import os
import select
import signal
import subprocess
from contextlib import suppress
from pathlib import Path


def identity(pid: int) -> str | None:
    """Returns a process's ID and start time, or None if it has ended. Unlike the ID alone, the pair is never reused."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state == "Z" else f"{pid} {fields[18]}"


class Process:
    def __init__(self, directory: Path, name: str) -> None:
        self.directory = directory
        self.record = directory / f"{name}.pid"
        self.errors = directory / f"{name}.stderr"

    def start(self, command: list[str]) -> None:
        with self.errors.open("w") as errors:
            self.child = subprocess.Popen(
                command,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=errors,
                stderr=errors,
                start_new_session=True,
            )
        self.record.write_text(identity(self.child.pid) or "")

    @property
    def pid(self) -> int | None:
        with suppress(FileNotFoundError, IndexError):
            recorded = self.record.read_text()
            pid = int(recorded.split()[0])
            return pid if identity(pid) == recorded else None
        return None

    def kill(self) -> None:
        if pid := self.pid:
            with suppress(ProcessLookupError), os.fdopen(os.pidfd_open(pid)) as handle:
                signal.pidfd_send_signal(handle.fileno(), signal.SIGKILL)
                select.select([handle], [], [])
        self.record.unlink(missing_ok=True)
