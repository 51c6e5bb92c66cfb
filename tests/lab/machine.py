"""Starts a guest, and runs commands in it through its agent (guest/agent)."""

import fcntl
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .errors import LabError, NoAnswer
from .process import Process
from .sockets import connect
from .waiting import wait_until

CHANNELS = 6  # QEMU serves one client per serial port, so this many commands can run at once.
BOOT_TIMEOUT = 600


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str


class Machine:
    def __init__(self, directory: Path, name: str) -> None:
        self.name = name
        self.directory = directory
        self.qemu = Process(directory, name)
        self.console = directory / f"{name}.log"

    def start(self, command: list[str]) -> None:
        if self.console.exists():
            self.console.rename(self.console.with_suffix(".previous.log"))
        for stale in self.directory.glob(f"{self.name}.*.sock"):
            stale.unlink()
        self.qemu.start(command)
        self.wait_for_socket(f"{self.name}.{CHANNELS - 1}.sock")

    def wait_for_socket(self, name: str) -> None:
        wait_until(lambda: (self.directory / name).exists() or not self.qemu.pid, f"QEMU to open {name}")
        if not self.qemu.pid:
            raise LabError(f"QEMU did not start: {self.qemu.errors.read_text()}")

    def wait_for_agent(self) -> None:
        def answers() -> bool:
            try:
                return self.attempt("true", timeout=2).status == 0
            except NoAnswer:
                return False

        wait_until(answers, f"the {self.name} guest to boot; its console is in {self.console}", BOOT_TIMEOUT)

    def run(self, command: str, timeout: float = 300) -> str:
        """Runs a shell command that must succeed, and returns its output."""
        result = self.attempt(command, timeout)
        if result.status:
            raise LabError(f"{self.name}: `{command}` ended with {result.status}\n{result.stdout}{result.stderr}")
        return result.stdout

    def attempt(self, command: str, timeout: float | None = 300) -> Result:
        """Runs a shell command that may fail."""
        return self.request("shell", command, timeout=timeout)

    def request(self, action: str, *arguments: object, timeout: float | None = 300) -> Result:
        """Calls the agent's function of that name."""
        command = " ".join(map(str, arguments))
        if not self.qemu.pid:
            raise LabError(f"the {self.name} guest is not running")
        # The tag identifies our answer, because an interrupted caller may have left its own in the channel.
        tag = uuid.uuid4().hex
        try:
            with self.free_channel() as path, connect(path, timeout) as channel, channel.makefile() as answers:
                channel.sendall(f"\n{json.dumps([tag, action, arguments])}\n".encode())
                for line in answers:
                    if line.startswith(tag):
                        return Result(*json.loads(line.removeprefix(tag)))
        except TimeoutError:
            raise NoAnswer(f"{self.name}: `{command}` did not end within {timeout} s") from None
        except ConnectionError:
            pass
        raise LabError(f"the {self.name} guest stopped during `{command}`; its console is in {self.console}")

    def tell_qemu(self, order: str, **arguments: object) -> None:
        """Runs a command on the monitor of a gateway's QEMU."""
        if not self.qemu.pid:
            raise LabError(f"the {self.name} guest is not running")
        with connect(self.directory / f"{self.name}.monitor.sock", timeout=60) as monitor, monitor.makefile() as lines:
            answers = (answer for answer in map(json.loads, lines) if answer.keys() & {"return", "error"})
            for command in ({"execute": "qmp_capabilities"}, {"execute": order, "arguments": arguments}):
                monitor.sendall(json.dumps(command).encode())
                if error := next(answers).get("error"):
                    raise LabError(f"QEMU refused: {error['desc']}")

    @contextmanager
    def free_channel(self) -> Iterator[Path]:
        for number in range(CHANNELS):
            with (self.directory / f"{self.name}.{number}.lock").open("w") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield self.directory / f"{self.name}.{number}.sock"
                return
        raise LabError(f"the {self.name} guest is already running {CHANNELS} commands")
