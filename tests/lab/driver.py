"""Starts, disturbs and ends the lab. All its state is in one directory, so any process can take over."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from . import qemu
from .errors import LabError
from .hardware import Hardware
from .machine import BOOT_TIMEOUT, Machine
from .paths import BUILT, CHECKOUT, DEFAULT_CONFIG, IMAGE, SOURCES
from .process import Process
from .sockets import connect
from .waiting import wait_until


class Lab:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.share = directory / "share"  # /mnt in both guests
        self.switch = Process(directory, "switch")
        self.hosts = Machine(directory, "hosts")
        self.gateway = Machine(directory, "gateway")
        self.hardware = Hardware()

    def up(
        self,
        config: Path = DEFAULT_CONFIG,
        partitions: Path | None = None,
        capture: Path | None = None,
        ethernet_capture: Path | None = None,
        with_gateway: bool = True,
    ) -> None:
        """Returns once both guests take commands. The gateway starts from a fresh copy of the image."""
        if self.switch.pid:
            raise LabError("already up")
        if not IMAGE.exists():
            raise LabError("there is no image yet: run 'make image'")
        if subprocess.call(["make", "--silent", "-C", CHECKOUT, "lab-guests"], stdout=sys.stderr):
            raise LabError("the guests could not be built")
        self.down()
        self.prepare_directory(config, partitions)
        try:
            self.start_switch(capture)
            self.hosts.start(qemu.hosts(ethernet_capture))
            self.hosts.wait_for_socket("ethernet.sock")
            if with_gateway:
                self.start_gateway()
            self.hosts.wait_for_agent()
            self.hosts.run("/opt/hosts")
            if with_gateway:
                self.wait_for_gateway()
        except BaseException:
            self.down()
            raise

    def down(self) -> None:
        for process in (self.gateway.qemu, self.hosts.qemu, self.switch):
            process.kill()
        for name in ("ethernet.sock", "management.sock", "switch.sock", "switch.ctl", "gateway.raw"):
            (self.directory / name).unlink(missing_ok=True)

    def crash(self) -> None:
        self.gateway.qemu.kill()

    def boot(self) -> None:
        if not self.switch.pid:
            raise LabError("the lab is not up")
        if self.gateway.qemu.pid:
            raise LabError("the gateway is already running")
        self.start_gateway()
        self.wait_for_gateway()

    def link(self, fault: str, port: int, *values: int) -> None:
        if not self.switch.pid:
            raise LabError("the lab is not up")
        order = " ".join(map(str, (fault, port, *values)))
        with connect(self.directory / "switch.ctl", timeout=60) as control, control.makefile() as answers:
            control.sendall(f"{order}\n".encode())
            if answers.readline() != "ok\n":
                raise LabError(f"the switch refused: {order}")

    def ethernet_cable(self, is_plugged: bool) -> None:
        if not self.gateway.qemu.pid:
            raise LabError("the gateway guest is not running")
        order = {"execute": "set_link", "arguments": {"name": "ethernet", "up": is_plugged}}
        with connect(self.directory / "gateway.monitor.sock", timeout=60) as monitor, monitor.makefile() as lines:
            answers = (answer for answer in map(json.loads, lines) if answer.keys() & {"return", "error"})
            for command in ({"execute": "qmp_capabilities"}, order):
                monitor.sendall(json.dumps(command).encode())
                if error := next(answers).get("error"):
                    raise LabError(f"QEMU refused: {error['desc']}")

    def prepare_directory(self, config: Path, partitions: Path | None) -> None:
        files = {"gateway.yaml": config.read_bytes(), "labib.ko": (BUILT / "labib.ko").read_bytes()}
        if partitions:
            files["partitions.conf"] = partitions.read_bytes()
        self.share.mkdir(parents=True, exist_ok=True)
        (self.share / "partitions.conf").unlink(missing_ok=True)
        for name, content in files.items():
            (self.share / name).write_bytes(content)
        shutil.copy(qemu.FIRMWARE_VARIABLES, self.directory / "firmware-variables.fd")
        subprocess.run(["cp", "--sparse=always", IMAGE, self.directory / "gateway.raw"], check=True)

    def start_switch(self, capture: Path | None) -> None:
        options = ["--capture", str(capture)] if capture else []
        self.switch.start([sys.executable, str(SOURCES / "switch.py"), "switch.sock", *options])
        wait_until(lambda: (self.directory / "switch.sock").exists() or not self.switch.pid, "the switch to start")
        if not self.switch.pid:
            raise LabError(f"the switch did not start: {self.switch.errors.read_text()}")

    def start_gateway(self) -> None:
        self.gateway.start(qemu.gateway(self.hardware, (self.share / "gateway.yaml").read_bytes()))

    def wait_for_gateway(self) -> None:
        self.gateway.wait_for_agent()
        self.gateway.attempt("systemctl is-system-running --wait", BOOT_TIMEOUT)  # a failed unit is for tests to judge
