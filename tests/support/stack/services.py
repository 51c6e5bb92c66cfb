"""Starts and stops applianced and the dataplane, on in-memory devices, in the caller's network namespace."""

import multiprocessing
import os
import threading
from pathlib import Path

from appliance.cli import client
from tests.support.dataplane.process import BUILD, DPDK_OPTIONS, Dataplane
from tests.support.dataplane.wires import EthernetWire, InfinibandWire
from tests.support.system import add_nic

# Each daemon is forked from a process that has already imported its modules, which saves a second in every test.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["tests.support.stack.daemon", __name__])


def _run_daemon(*arguments):
    # This import is here because it would cost the test's own process ten seconds in a guest.
    from tests.support.stack import daemon

    daemon.run(*arguments)


class Services:
    WORKERS, BUFFERS = 1, 16384

    def __init__(self, directory, config):
        self.directory = directory
        self.ethernet, self.infiniband = EthernetWire(1), InfinibandWire()
        self.daemon = None
        add_nic(directory / "sys", "0000:03:00.0", "vfio-pci")
        (directory / "bin").mkdir()
        (directory / "bin/systemctl").symlink_to("/bin/true")
        (directory / "config.yaml").write_text(config)
        Path("/proc/sys/net/ipv6/conf/default/accept_dad").write_text("0")
        self.start_dataplane()

    def start_dataplane(self):
        wires = {
            "ETHERNET_WIRE_0": self.ethernet.queues[0].far.fileno(),
            "INFINIBAND_WIRE": self.infiniband.far.fileno(),
        }
        build = BUILD / "dataplane"
        with (self.directory / "log").open("a") as log:
            environment = {"LD_PRELOAD": build / "libtest_devices.so"}
            command = [build / "appliance-dataplane", "--buffers", str(self.BUFFERS)]
            options = [*DPDK_OPTIONS, "-m", str(768 + self.BUFFERS // 64)]
            self.dataplane = Dataplane(command, self.directory, environment, wires, self.WORKERS, log, options)

    def namespace(self):
        return f"/proc/{os.getpid()}/task/{threading.get_native_id()}/ns/net"

    def start_daemon(self):
        self.daemon = PROCESSES.Process(target=_run_daemon, args=(self.directory, self.namespace()))
        self.daemon.start()

    def stop_daemon(self):
        if self.daemon:
            self.daemon.kill()
            self.daemon.join()
            self.daemon = None

    def ask(self, method, **parameters):
        return client.call(self.directory / "control.sock", method, **parameters)

    def log(self):
        return (self.directory / "log").read_text()
