"""Runs the whole daemon in a thread, against the real kernel and the stand-ins. Tests drive it with the real CLI."""

import asyncio
import json
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from click.testing import CliRunner

from appliance.cli.commands import applianctl
from appliance.core import logs
from appliance.core.addresses import LinkAddress
from appliance.daemon.process import serve
from appliance.runtime.runtime import Runtime
from tests.support.daemon.clock import Loop
from tests.support.daemon.fabric import PORT, gid
from tests.support.daemon.stand_ins import Dataplane, Fabric
from tests.support.system import DEADLINE, add_cpus, add_nic, eventually, sh

GUARD = Path(__file__).parents[3] / "package/files/libexec/appliance/guard-options"
CONFIG = """\
version: 1
ethernet:
  eth0:
    port: "0000:00:09.0"
    mtu: 9000  # jumbo
    addresses: [192.0.2.1/24, "2001:db8:e::1/64"]
infiniband:
  ib0:
    addresses: [198.51.100.1/24, "2001:db8:b::1/64"]
"""


def mac(number: int) -> str:
    return f"06:00:00:00:00:{number:02x}"


class Rig:
    def __init__(self, directory: Path):
        logs.events.clear()  # The list of events is global, so it still holds those of earlier tests.
        self.directory = directory
        self.config_file = directory / "config.yaml"
        self.config_file.write_text(CONFIG)
        self.ports = [PORT]
        self.port_reads = 0
        self.pkey_reads = []  # the name of the port, for each time that a P_Key table was read
        self.fabric = Fabric()
        self.fabrics = {}  # The ports named here have a fabric of their own.
        self.errors = []
        self.starts = []  # the options of each start of the dataplane
        self.reads_options = self.starts_with_options = True
        add_cpus(directory / "sys")
        for address in ("0000:00:09.0", "0000:00:0b.0"):
            add_nic(directory / "sys", address, "vfio-pci")
        add_nic(directory / "sys", "0000:00:0a.0", "e1000", [("ens10", "52:54:00:00:00:0a")])
        # Duplicate address detection would add two seconds to every test.
        Path("/proc/sys/net/ipv6/conf/default/accept_dad").write_text("0")
        self._loop = Loop()
        self.hurried = self._loop.hurried
        self._loop.set_exception_handler(lambda _, context: self.errors.append(context))
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        self._daemon = None
        self.start_dataplane()

    def read_ports(self):
        self.port_reads += 1
        return [replace(port, pkeys=()) for port in self.ports]

    def with_pkeys(self, port):
        self.pkey_reads.append(port.name)
        return replace(port, pkeys=next(each.pkeys for each in self.ports if each.name == port.name))

    def on_loop(self, function, *arguments, **keywords):
        async def call():
            result = function(*arguments, **keywords)
            return await result if asyncio.iscoroutine(result) else result

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result(DEADLINE)

    def start_dataplane(self):
        self.on_loop(self._run_unit)

    async def _run_unit(self):
        """Starts the stand-in dataplane in the way that systemd runs appliance-dataplane.service."""
        file = self.directory / "dataplane.env"
        while True:
            sh(f"{GUARD} {self.directory}")
            options = file.read_text().removeprefix("OPTIONS=").split() if self.reads_options and file.exists() else []
            self.starts.append(" ".join(options))
            if self.starts_with_options or not options:
                break
        (self.directory / "dataplane.starting").unlink()
        _, cpus, _, buffers = options or ("--cpus", "0,3", "--buffers", "16384")
        self.dataplane = Dataplane([*map(int, cpus.split(","))], int(buffers), self._restart_unit)
        await self.dataplane.start(self.directory / "dataplane.sock")

    def _restart_unit(self):
        self.errors += self.dataplane.faults
        self.dataplane.stop()
        self._restarting = asyncio.create_task(self._run_unit())

    def stop_dataplane(self):
        self.on_loop(self.dataplane.stop)
        assert not self.dataplane.faults

    def start(self, healthy=True):
        runtime = Runtime(self.directory, self.directory / "sys")
        self._daemon = self.on_loop(lambda: asyncio.create_task(serve(runtime, self.config_file)))
        eventually(lambda: self._daemon.done() or "version" in self.json("status"))
        if healthy:
            self.wait_until_healthy()

    def wait_out(self, condition):
        """Waits for a condition that depends on one of the daemon's timers, and makes the clock run fast meanwhile."""
        with self.hurried():
            return eventually(condition)

    def wait_until_healthy(self):
        eventually(lambda: self._daemon.done() or self.json("status")["health"] == "ok")
        assert not self._daemon.done(), self._daemon.exception()

    def stop(self):
        async def cancel():
            self._daemon.cancel()
            with suppress(asyncio.CancelledError):
                await self._daemon

        self.on_loop(cancel)

    def close(self):
        try:
            if self._daemon:
                self.stop()
            self.stop_dataplane()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
        assert not self.errors

    def run(self, command: str):
        arguments = ["--socket", str(self.directory / "control.sock"), *command.split()]
        return CliRunner(mix_stderr=False).invoke(applianctl, arguments, catch_exceptions=False, env={"COLUMNS": "80"})

    def json(self, command: str):
        return json.loads(self.run(f"{command} --json").stdout)

    def apply(self, text: str):
        (self.directory / "new.yaml").write_text(text)
        return self.run(f"config apply {self.directory}/new.yaml")

    def emit(self, kind, **fields):
        self.on_loop(self.dataplane.emit, kind, **fields)

    def calls(self, *methods):
        return [(method, parameters) for method, parameters in self.dataplane.calls if method in methods]

    def add_host(self, number: int, offers_connected=True):
        """Adds an IPoIB host. `number` is its port's number, and the last part of its addresses."""
        self.on_loop(self.dataplane.see_peer, mac(number), str(LinkAddress(0x50, gid(number), offers_connected)))
        addresses = f"198.51.100.{number}", f"2001:db8:b::{number}"
        for address in addresses:
            sh(f"ip neigh replace {address} lladdr {mac(number)} dev ib0 nud reachable")
        eventually(lambda: all(address in self.dataplane.neighbours for address in addresses))

    def answer_for(self, link: str, *addresses: str):
        """Makes a host answer ARP for each of these addresses. The address's last part is the host's number."""
        self.dataplane.answering |= {(link, each): mac(int(each.rpartition(".")[2])) for each in addresses}

    def peer(self, number: int):
        [peer] = self.json(f"peers 198.51.100.{number}")
        return peer

    def mtus(self, number: int):
        return tuple(
            self.dataplane.neighbours[each]["mtu"] for each in (f"198.51.100.{number}", f"2001:db8:b::{number}")
        )
