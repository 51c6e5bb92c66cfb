"""What is measured. Both contenders get the same packets and routes."""

import dataclasses
import itertools

from scapy.layers.inet import UDP

from tests.dataplane.packets import filled, ip

FRAME = 64
FRAMING = 14 + 4  # the Ethernet header and CRC
NEAR = {4: "198.18.0.2", 6: "2001:2:0:e::2"}
FAR = {4: "198.18.1.2", 6: "2001:2:0:b::2"}
NEAR_PREFIX = {4: "198.18.0.0/24", 6: "2001:2:0:e::/64"}
FAR_PREFIX = {4: "198.18.1.0/24", 6: "2001:2:0:b::/64"}


@dataclasses.dataclass(frozen=True)
class Case:
    to_infiniband: bool
    transport: str
    family: int

    @property
    def name(self):
        way = f"Ethernet to {self.transport}" if self.to_infiniband else f"{self.transport} to Ethernet"
        return f"{way}, IPv{self.family}, {FRAME} bytes"

    def packet(self, outward):
        """From the near network to the far one, or back. IPv6 and UDP need 66 bytes of frame."""
        source, destination = (NEAR, FAR) if outward else (FAR, NEAR)
        headers = ip(self.family, source[self.family], destination[self.family]) / UDP(sport=9, dport=9)
        return bytes(filled(headers, max(FRAME - FRAMING, len(headers))))


CASES = [Case(*choice) for choice in itertools.product((True, False), ("UD", "RC"), (4, 6))]
