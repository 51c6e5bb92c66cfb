"""Lets a test send traffic between the hosts (with guest/traffic) and change their fabric."""

import json
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from .driver import Lab
from .errors import LabError
from .machine import Result
from .topology import CONNECTED, DATAGRAM, DATAGRAM_MTU_2K, DATAGRAM_MTU_4K, ENHANCED, ETHERNET, IPOIB_HOSTS, Node
from .waiting import wait_until

PARTITIONS_4K = "Default=0x7fff, ipoib, mtu=5 : ALL=full;\n"


class Hosts:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.guest = lab.hosts
        self.datagram_mtu: int | None = DATAGRAM_MTU_2K

    def run(self, host: Node, command: str) -> str:
        return self.guest.run(f"ip netns exec {host} {command}")

    def ping(self, source: Node, address: str, size: int = 104, patience: int = 60) -> Result:
        """Sends one ping with DF set. `size` is the size of the whole IP packet."""
        payload = size - (48 if ":" in address else 28)
        return self.guest.attempt(f"ip netns exec {source} ping -n -c 1 -W {patience} -M do -s {payload} {address}")

    def pings_received(self, host: Node) -> int:
        counters = self.run(host, "nstat -asz IcmpInEchos Icmp6InEchos")
        return sum(int(line.split()[1]) for line in counters.splitlines()[1:])

    def fill_send_ring(self) -> None:
        """Fills the send ring of the gateway's virtio NIC.

        The NIC keeps the last 200 or so buffers that it sent. A test calls this before it counts buffers, so that those
        do not look like a leak.
        """
        self.call("flood", of="ping", source=ETHERNET.name, address=CONNECTED.ipv4, count=1500, rate=300)

    def tcp(self, source: Node, destination: Node, version: int = 4, **settings: object) -> Any:
        return self.traffic("tcp", source, destination, version, **settings)

    def udp(self, source: Node, destination: Node, version: int = 4, **settings: object) -> Any:
        return self.traffic("udp", source, destination, version, **settings)

    def echo(self, source: Node, destination: Node, version: int = 4, **settings: object) -> Any:
        return self.call("echo", source=source.name, address=destination.address(version), **settings)

    def mss(self, source: Node, destination: Node, version: int = 4) -> tuple[int, int]:
        """Opens a connection, and returns the MSS that its source and its destination were offered."""
        report = self.tcp(source, destination, version)
        return report["mss_at_source"], report["mss_at_destination"]

    def fates(self, source: Node, destination: Node, version: int, sizes: list[int]) -> dict[int, str]:
        """Sends a packet of each size with DF set, and returns what became of each."""
        return dict(zip(sizes, self.traffic("sizes", source, destination, version, sizes=sizes), strict=True))

    @contextmanager
    def stream(self, kind: Callable[..., Any], *ends: Node, **settings: object) -> Iterator[Future[Any]]:
        """Keeps paced tcp, udp or echo traffic flowing from before the block until after it."""
        flag = f"/run/stream-{uuid.uuid4().hex}"
        with ThreadPoolExecutor(1) as background:
            report = background.submit(kind, *ends, flag=flag, **settings)
            try:
                wait_until(lambda: report.done() or not self.guest.attempt(f"test -e {flag}").status, "the stream")
                if report.done():
                    report.result()  # This raises the error that ended the stream early.
                yield report
            finally:
                self.guest.run(f"rm -f {flag}")

    def traffic(self, kind: str, source: Node, destination: Node, version: int, **settings: object) -> Any:
        address = destination.address(version)
        return self.call(kind, source=source.name, destination=destination.name, address=address, **settings)

    def call(self, kind: str, **settings: object) -> Any:
        result = self.guest.request("traffic", kind, settings, timeout=1500)
        if result.status:
            raise LabError(f"the traffic {kind} {settings} failed:\n{result.stdout}{result.stderr}")
        return json.loads(result.stdout)

    def wait_until_reachable(self) -> None:
        """Waits until the Ethernet host reaches every IPoIB host over both IPv4 and IPv6."""
        for address in (host.address(version) for host in IPOIB_HOSTS for version in (4, 6)):
            wait_until(lambda to=address: not self.ping(ETHERNET, to, patience=2).status, f"{address} to answer")

    def set_datagram_mtu(self, mtu: int) -> None:
        """Sets the fabric's MTU to 2K or 4K. This restarts OpenSM, which changes a group's MTU only when it starts."""
        self.datagram_mtu = None
        partitions = self.lab.share / "partitions.conf"
        if mtu == DATAGRAM_MTU_4K:
            partitions.write_text(PARTITIONS_4K)
        else:
            partitions.unlink(missing_ok=True)
        self.guest.run("/opt/sm stop 2 && /opt/sm start 2")
        wait_until(lambda: self.mtu(DATAGRAM) == self.mtu(ENHANCED) == mtu, f"the hosts to adopt MTU {mtu}")
        self.datagram_mtu = mtu

    def mtu(self, host: Node) -> int:
        return int(self.run(host, f"cat /sys/class/net/{host.interface}/mtu"))

    def link_address(self, host: Node) -> str:
        """Returns the host's link address in hex digits without colons, as tshark prints it."""
        return self.run(host, f"cat /sys/class/net/{host.interface}/address").strip().replace(":", "")

    def lid(self, node: Node) -> int:
        """Asks the subnet manager for the node's LID."""
        _, _, lid = self.guest.run(f"ibaddr -C lab0 --Guid --lid_show {node.guid}").rpartition(" ")
        return int(lid, 16)
