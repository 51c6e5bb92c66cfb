"""Runs the real dataplane as a child process on in-memory devices. The test takes the role of applianced."""

import contextlib
import json
import os
import socket
import subprocess
from pathlib import Path

from tests.support.polling import pauses

BUILD = Path(__file__).parents[3] / "build"
DEADLINE = 30
DPDK_OPTIONS = ["--no-huge", "--no-pci", "-m", "1024", "--log-level=warning"]


class Refused(Exception):
    """The dataplane answered a call with an error."""


def wait_for(condition, what, interval=None):
    waited = pauses(interval, interval) if interval else pauses()
    while not (result := condition()):
        assert next(waited) < DEADLINE, f"timed out waiting for {what}"
    return result


@contextlib.contextmanager
def own_network():
    """Moves this thread into a new, empty network namespace. The processes that it starts there inherit it."""
    outside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    os.unshare(os.CLONE_NEWNET)
    try:
        yield
    finally:
        os.setns(outside, os.CLONE_NEWNET)
        os.close(outside)


def cpus_for(workers):
    """Returns the main thread's CPU, and then one for each worker.

    The workers take the CPUs from the last one down, and share them if there are too few.
    """
    allowed = sorted(os.sched_getaffinity(0))
    return [allowed[0], *(allowed[-1 - worker % len(allowed)] for worker in range(workers))]


def ip_batch(commands):
    subprocess.run(["ip", "-batch", "-"], input="".join(f"{each}\n" for each in commands), text=True, check=True)


def create_twins(*names):
    """Creates the twins without addresses and with IPv6 off, so that Linux sends nothing on them by itself."""
    ip_batch(f"tuntap add {name} mode tap" for name in names)
    for name in names:
        Path(f"/proc/sys/net/ipv6/conf/{name}/disable_ipv6").write_text("1")
    ip_batch(f"link set {name} mtu 65520 up" for name in names)


class Varlink:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(DEADLINE)
        self.socket.connect(str(path))
        self.unread = b""

    def ask(self, method, parameters, more=False):
        call = {"method": f"appliance.dataplane.{method}", "parameters": parameters, "more": more}
        self.socket.sendall(json.dumps(call).encode() + b"\0")
        return self.read()

    def read(self):
        while b"\0" not in self.unread:
            data = self.socket.recv(1 << 20)
            assert data, "the dataplane has gone"
            self.unread += data
        message, _, self.unread = self.unread.partition(b"\0")
        reply = json.loads(message)
        if "error" in reply:
            raise Refused(reply.get("parameters", {}).get("reason", reply["error"]))
        return reply.get("parameters", {})


class Dataplane:
    def __init__(self, command, directory, environment, descriptors, workers, log=None, dpdk_options=None):
        """Starts the dataplane, which inherits the file descriptors in `descriptors`.

        Each key names the environment variable in which an in-memory device finds its descriptor.
        """
        self.path = directory / "dataplane.sock"
        cpus = ",".join(map(str, cpus_for(workers)))
        self.process = subprocess.Popen(
            [*command, "--socket", self.path, "--cpus", cpus, "--", *(dpdk_options or DPDK_OPTIONS)],
            env={
                **environment,
                "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1",
                "RUNTIME_DIRECTORY": str(directory),
                **{name: str(descriptor) for name, descriptor in descriptors.items()},
            },
            stdin=subprocess.PIPE,
            stderr=log,
            pass_fds=descriptors.values(),
        )
        self.control = wait_for(self._connect, "the control socket")

    def _connect(self):
        assert self.process.poll() is None, "the dataplane did not start"
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            return Varlink(self.path)

    def call(self, method, **parameters):
        return self.control.ask(method, parameters)

    def watch(self):
        watcher = Varlink(self.path)
        assert watcher.ask("Watch", {}, more=True) == {"event": {"type": "watching"}}
        return watcher

    def stop(self):
        self.process.terminate()
        return self.process.wait(DEADLINE)
