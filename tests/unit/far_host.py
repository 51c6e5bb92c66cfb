"""Provides a Linux host in a network namespace of its own."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.system import eventually, sh


class FarHost:
    def __init__(self, pid: int):
        self.pid = pid

    def __call__(self, command: str) -> str:
        return sh(f"nsenter -t {self.pid} --net sh -ec '{command}'")

    def bring_up(self, ipv4: str, ipv6: str) -> None:
        """Brings up the host's interface, which must be called `far`, with these addresses."""
        self(f"ip link set far up; ip address add {ipv4}/24 dev far; ip address add {ipv6}/64 dev far")

    @contextmanager
    def listening(self, port: int):
        """Listens on a TCP port. It yields a function that returns whether a connection has been completed."""
        server = f"socket.create_server(('', {port}), family=socket.AF_INET6, dualstack_ipv6=True)"
        command = [
            "nsenter",
            "-t",
            str(self.pid),
            "--net",
            sys.executable,
            "-c",
            f"import socket; s = {server}; input()",
        ]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL):
            eventually(lambda: self(f"ss -Hlnt sport = {port}"))
            yield lambda: self(f"ss -Hlnt sport = {port}").split()[1] != "0"


def is_ready(run, interface: str) -> bool:
    """Returns whether an interface answers ND. Linux sets IPv6 up in the background, so that can take a moment."""
    shown = run(f"ip address show {interface}")
    return "inet6 fe80" in shown and "tentative" not in shown


@contextmanager
def far_host():
    with subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE) as process:
        eventually(lambda: Path(f"/proc/{process.pid}/comm").read_text() == "cat\n")
        host = FarHost(process.pid)
        host("echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad")
        yield host
