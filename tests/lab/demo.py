"""Runs `make demo`: it boots the image in the lab, shows traffic crossing it, and changes an MTU meanwhile."""

import sys
import textwrap

from .driver import Lab
from .errors import LabError
from .gateway import Gateway
from .hosts import Hosts
from .paths import BUILT
from .topology import CONNECTED, DATAGRAM, ENHANCED, ETHERNET, IPOIB_HOSTS, Node

TOPOLOGY = """
                                                    ┌── connected  198.51.100.11  connected mode, MTU 65520
    ethernet ────────── eth0 gateway ib0 ── switch ─┼── datagram   198.51.100.12  datagram mode, MTU 2044
    192.0.2.10, MTU 9000                    OpenSM  └── enhanced   198.51.100.13  cannot do connected mode
"""


class Demo:
    def __init__(self, lab: Lab) -> None:
        self.gateway = Gateway(lab)
        self.hosts = Hosts(lab)

    def applianctl(self, arguments: str) -> None:
        print(f"  gateway# applianctl {arguments}")
        print(textwrap.indent(self.gateway.guest.run(f"COLUMNS=150 applianctl {arguments}"), "  "))

    def ping(self, host: Node, size: int, expected: str) -> None:
        output = self.hosts.ping(ETHERNET, host.ipv4, size).stdout
        if expected not in output:
            raise LabError(f"a ping of {size} bytes to {host} went wrong:\n{output}")
        print(f"  {size} bytes to {host.name:<10} {output.splitlines()[1]}")

    def transfer(self, host: Node) -> None:
        report = self.hosts.tcp(ETHERNET, host, size=2_000_000)
        if report["received"] != report["sent"]:
            raise LabError(f"a transfer to {host} arrived damaged: {report}")
        print(f"  to {host.name:<10} MSS {report['mss_at_source']}, {report['received']['size']:,} bytes intact")

    def run(self) -> None:
        self.gateway.wait_until_healthy()
        self.applianctl("status")

        heading("Pings from the Ethernet host, with DF. Each peer has its own MTU.")
        self.ping(CONNECTED, 9000, "bytes from")
        self.ping(DATAGRAM, 2044, "bytes from")
        self.ping(ENHANCED, 2044, "bytes from")
        self.ping(ENHANCED, 9000, "mtu = 2044")

        heading("TCP from the Ethernet host. Each connection gets the MSS that suits its peer.")
        for host in IPOIB_HOSTS:
            self.transfer(host)
        print()
        self.applianctl("peers")

        heading("One peer's MTU changes while a transfer to it runs.")
        with self.hosts.stream(self.hosts.tcp, ETHERNET, CONNECTED) as stream:
            self.applianctl(f"set-mtu {CONNECTED.ipv4} 1500")
        report = stream.result()
        if report["received"] != report["sent"]:
            raise LabError(f"the running transfer arrived damaged: {report}")
        print(f"  The running transfer ended with {report['received']['size']:,} bytes intact. New connections:")
        self.transfer(CONNECTED)
        self.transfer(ENHANCED)


def heading(text: str) -> None:
    print(f"\n{text}\n", flush=True)


def main() -> None:
    lab = Lab(BUILT / "demo")
    heading("Booting the image as the gateway of this lab. Under emulation that takes about a minute.")
    print(TOPOLOGY.lstrip("\n"), flush=True)
    try:
        lab.down()
        lab.up()
        Demo(lab).run()
    except LabError as error:
        sys.exit(f"demo: {error}\nThe consoles are in {lab.directory}")
    finally:
        lab.down()
    heading("The lab is shut down. To look around in it yourself: tests/lab/lab up")


if __name__ == "__main__":
    main()
