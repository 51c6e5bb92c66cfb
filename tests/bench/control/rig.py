"""Runs applianced and the dataplane in a network namespace of their own, with the dataplane on in-memory devices."""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from appliance.core.errors import Refused
from tests.support.dataplane.process import own_network
from tests.support.stack.services import Services

PATIENCE = 40
CONFIG = """\
version: 1
ethernet:
  eth0: {port: "0000:03:00.0", addresses: [192.0.2.1/24, "2001:db8:e::1/64"]}
infiniband:
  ib0: {mode: connected, addresses: [198.18.0.1/18, "2001:db8:b::1/64"]}
"""


class Rig(Services):
    def __init__(self, directory):
        super().__init__(directory, CONFIG)

    def start_daemon(self):
        """Starts applianced as a new program and not as a fork, because its start-up time and memory are measured."""
        with (self.directory / "log").open("a") as log:
            command = [sys.executable, "-m", "tests.support.stack.daemon", self.directory]
            self.daemon = subprocess.Popen(command, stdout=log, stderr=log)

    def stop_daemon(self):
        if self.daemon:
            self.daemon.kill()
            self.daemon.wait()

    def is_healthy(self):
        with suppress(Refused):
            return self.ask("GetStatus")["health"] == "ok"

    def gauge(self, name):
        return self.dataplane.call("GetCounters")["gauges"][name]

    def wait_for(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if self.daemon.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{self.log()[-3000:]}\ngave up waiting for {what}")
            time.sleep(0.005)

    def peak_mb(self):
        status = Path(f"/proc/{self.daemon.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


@contextmanager
def running():
    with own_network(), tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        rig = Rig(Path(directory))
        stack.callback(rig.dataplane.stop)
        stack.callback(rig.stop_daemon)
        rig.start_daemon()
        rig.wait_for(rig.is_healthy, "the gateway to be healthy")
        yield rig
