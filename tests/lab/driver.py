"""Starts the lab, injects faults into it, and stops it.

All of the lab's state is in one directory, so one process can control a lab that another has started.
"""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from . import qemu
from .errors import LabError
from .hardware import SECOND_GATEWAY, Hardware
from .machine import BOOT_TIMEOUT, Machine
from .paths import BUILT, CHECKOUT, DEFAULT_CONFIG, IMAGE, SOURCES
from .process import Process
from .sockets import connect
from .waiting import wait_until


class Lab:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.share = directory / "share"  # Every guest mounts this at /mnt.
        self.switch = Process(directory, "switch")
        self.ethernet_switch = Process(directory, "ethernet-switch")  # This runs only for a pair.
        self.hosts = Machine(directory, "hosts")
        self.gateway = Machine(directory, "gateway")
        self.gateway2 = Machine(directory, "gateway2")  # This runs only in a pair.
        self.hardware = Hardware()
        self.image = IMAGE  # `up` gives each gateway a copy of this.

    @property
    def is_pair(self) -> bool:
        return (self.share / "gateway2.yaml").exists()

    def up(
        self,
        config: Path = DEFAULT_CONFIG,
        partitions: Path | None = None,
        capture: Path | None = None,
        ethernet_capture: Path | None = None,
        with_gateway: bool = True,
        config2: Path | None = None,
    ) -> None:
        """Starts the lab, and returns once all guests accept commands. Each gateway boots a fresh copy of the image."""
        if self.switch.pid:
            raise LabError("already up")
        if not self.image.exists():
            raise LabError("there is no image yet: run 'make image'")
        if subprocess.call(["make", "--silent", "-C", CHECKOUT, "lab-guests"], stdout=sys.stderr):
            raise LabError("the guests could not be built")
        self.down()
        self.prepare_directory(config, config2, partitions)
        gateways = [self.gateway] * with_gateway + [self.gateway2] * self.is_pair
        try:
            self.start_switch(
                self.switch, "switch.py", "switch.sock", *(["--capture", str(capture)] if capture else [])
            )
            if self.is_pair:
                self.start_switch(self.ethernet_switch, "ethernet_switch.py", "ethernet.sock")
            self.hosts.start(qemu.hosts(ethernet_capture, self.is_pair))
            self.hosts.wait_for_socket("ethernet.sock")
            for gateway in gateways:
                self.start_gateway(gateway)
            self.hosts.wait_for_agent()
            self.hosts.run("/opt/hosts")
            for gateway in gateways:
                self.wait_for_gateway(gateway)
        except BaseException:
            self.down()
            raise

    def down(self) -> None:
        for process in (self.gateway.qemu, self.gateway2.qemu, self.hosts.qemu, self.switch, self.ethernet_switch):
            process.kill()
        for name in (
            "ethernet.sock",
            "management.sock",
            "switch.sock",
            "switch.ctl",
            "gateway.raw",
            "gateway2.raw",
        ):
            (self.directory / name).unlink(missing_ok=True)

    def crash(self, gateway: Machine | None = None) -> None:
        (gateway or self.gateway).qemu.kill()

    def boot(self, gateway: Machine | None = None) -> None:
        gateway = gateway or self.gateway
        if not self.switch.pid:
            raise LabError("the lab is not up")
        if gateway.qemu.pid:
            raise LabError(f"the {gateway.name} is already running")
        if gateway is self.gateway2 and not self.is_pair:
            raise LabError("there is no gateway2 without --pair")
        self.start_gateway(gateway)
        self.wait_for_gateway(gateway)

    def link(self, fault: str, port: int, *values: int) -> None:
        if not self.switch.pid:
            raise LabError("the lab is not up")
        order = " ".join(map(str, (fault, port, *values)))
        with connect(self.directory / "switch.ctl", timeout=60) as control, control.makefile() as answers:
            control.sendall(f"{order}\n".encode())
            if answers.readline() != "ok\n":
                raise LabError(f"the switch refused: {order}")

    def ethernet_cable(self, is_plugged: bool, gateway: Machine | None = None, cable: str = "ethernet") -> None:
        (gateway or self.gateway).tell_qemu("set_link", name=cable, up=is_plugged)

    def prepare_directory(self, config: Path, config2: Path | None, partitions: Path | None) -> None:
        files = {"gateway.yaml": config.read_bytes(), "labib.ko": (BUILT / "labib.ko").read_bytes()}
        if partitions:
            files["partitions.conf"] = partitions.read_bytes()
        if config2:
            files["gateway2.yaml"] = config2.read_bytes()
        self.share.mkdir(parents=True, exist_ok=True)
        for name in ("partitions.conf", "gateway2.yaml"):
            (self.share / name).unlink(missing_ok=True)
        for name, content in files.items():
            (self.share / name).write_bytes(content)
        for suffix in ("", "2") if config2 else ("",):
            for name, template in qemu.FIRMWARE_VARIABLES.items():
                shutil.copy(template, self.directory / f"{name}{suffix}.fd")
            subprocess.run(["cp", "--sparse=always", self.image, self.directory / f"gateway{suffix}.raw"], check=True)

    def start_switch(self, switch: Process, program: str, socket: str, *options: str) -> None:
        switch.start([sys.executable, str(SOURCES / program), socket, *options])
        wait_until(lambda: (self.directory / socket).exists() or not switch.pid, "the switch to start")
        if not switch.pid:
            raise LabError(f"the switch did not start: {switch.errors.read_text()}")

    def start_gateway(self, gateway: Machine) -> None:
        hardware = self.hardware
        if gateway is self.gateway2:
            hardware = replace(SECOND_GATEWAY, has_secure_boot=hardware.has_secure_boot)
        config = (self.share / f"{gateway.name}.yaml").read_bytes()
        gateway.start(qemu.gateway(gateway.name, hardware, config, self.is_pair))

    def wait_for_gateway(self, gateway: Machine) -> None:
        gateway.wait_for_agent()
        # The exit status is ignored, because the tests decide whether a failed unit matters.
        gateway.attempt("systemctl is-system-running --wait", BOOT_TIMEOUT)
