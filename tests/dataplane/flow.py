"""Plays both ends of a TCP connection through the gateway, one segment at a time."""

import itertools

from scapy.layers.inet import TCP
from scapy.packet import Raw

from tests.support.dataplane.packets import HEADER, HOST, PEER, ip, mss_of, noise

# Each flow gets a new port, because the dataplane remembers flows from earlier tests.
ports = itertools.count(1024)


class Flow:
    def __init__(self, gateway, family=4, host=None, peer=None):
        self.gateway, self.family, self.port = gateway, family, next(ports)
        self.host, self.peer = host or HOST[family], peer or PEER[family]
        self.headers = HEADER[family] + 20
        self.sequence = 2**32 - 5000

    def to_peer(self, **fields):
        return ip(self.family, self.host, self.peer) / TCP(sport=self.port, dport=2049, **{"flags": "A", **fields})

    def to_host(self, ip_fields=None, **fields):
        header = ip(self.family, self.peer, self.host, **ip_fields or {})
        return header / TCP(sport=2049, dport=self.port, **{"flags": "A", **fields})

    def host_offers(self, mss, flags):
        return mss_of(*self.gateway.from_ethernet(self.to_peer(flags=flags, options=[("MSS", mss)])).infiniband)

    def peer_offers(self, mss, flags):
        return mss_of(*self.gateway.from_infiniband(self.to_host(flags=flags, options=[("MSS", mss)])).ethernet)

    def open(self, host_mss=None, peer_mss=None):
        """Returns the MSS that the peer sees, and the one that the host sees."""
        return (
            self.host_offers(host_mss or 9000 - self.headers, "S"),
            self.peer_offers(peer_mss or 2044 - self.headers, "SA"),
        )

    def data(self, size=None, **fields):
        """Returns the next data segment that the peer sends."""
        size = size or 2044 - self.headers
        packet = self.to_host(seq=self.sequence, **fields) / Raw(noise(size + self.sequence % 7)[:size])
        self.sequence = (self.sequence + size) % 2**32
        return packet
