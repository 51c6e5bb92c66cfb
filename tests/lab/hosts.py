"""What the hosts can be asked to do: send traffic (guest/traffic) and change their fabric."""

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
        """One ping with DF. The size is the IP packet's."""
        payload = size - (48 if ":" in address else 28)
        return self.guest.attempt(f"ip netns exec {source} ping -n -c 1 -W {patience} -M do -s {payload} {address}")

    def pings_received(self, host: Node) -> int:
        counters = self.run(host, "nstat -asz IcmpInEchos Icmp6InEchos")
        return sum(int(line.split()[1]) for line in counters.splitlines()[1:])

    def fill_send_ring(self) -> None:
        """Before buffers are counted. The gateway's virtio NIC holds on to the last 200 or so that it sent."""
        self.call("flood", of="ping", source=ETHERNET.name, address=CONNECTED.ipv4, count=1500, rate=300)

    def tcp(self, source: Node, destination: Node, version: int = 4, **settings: object) -> Any:
        return self.traffic("tcp", source, destination, version, **settings)

    def udp(self, source: Node, destination: Node, version: int = 4, **settings: object) -> Any:
        return self.traffic("udp", source, destination, version, **settings)

    def echo(self, source: Node, destination: Node, version: int = 4, **settings: object) -> Any:
        return self.call("echo", source=source.name, address=destination.address(version), **settings)

    def mss(self, source: Node, destination: Node, version: int = 4) -> tuple[int, int]:
        """The MSS that a new connection offers to its source and to its destination."""
        report = self.tcp(source, destination, version)
        return report["mss_at_source"], report["mss_at_destination"]

    def fates(self, source: Node, destination: Node, version: int, sizes: list[int]) -> dict[int, str]:
        """What becomes of a packet with DF of each size."""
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
                    report.result()  # raises what ended it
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
        """Until the Ethernet host reaches every IPoIB host over both versions of IP."""
        for address in (host.address(version) for host in IPOIB_HOSTS for version in (4, 6)):
            wait_until(lambda to=address: not self.ping(ETHERNET, to, patience=2).status, f"{address} to answer")

    def set_datagram_mtu(self, mtu: int) -> None:
        """Makes the fabric a 2K or a 4K one. OpenSM changes a group's MTU only when it starts."""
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
        """In hex digits, as tshark prints it."""
        return self.run(host, f"cat /sys/class/net/{host.interface}/address").strip().replace(":", "")

    def lid(self, node: Node) -> int:
        """As the subnet manager has it."""
        _, _, lid = self.guest.run(f"ibaddr -C lab0 --Guid --lid_show {node.guid}").rpartition(" ")
        return int(lid, 16)
