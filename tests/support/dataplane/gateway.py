"""Lets a test send packets into the dataplane, and see what comes out and what was counted."""

import collections
import dataclasses

import pytest

from tests.support.dataplane.network import HOST_MAC, Network, Peer, ipoib_arp
from tests.support.dataplane.packets import (
    ARP_TYPE,
    GATEWAY_ETHERNET,
    GATEWAY_INFINIBAND,
    HOST,
    PEER,
    ethertype_of,
    mac_bytes,
    to_peer,
    udp,
)
from tests.support.dataplane.process import wait_for
from tests.support.dataplane.wires import Message

ONE_WORKER, TWO_WORKERS, TWO_WORKERS_ONE_QUEUE = (1, 1), (2, 2), (2, 1)
with_one_and_two_workers = pytest.mark.parametrize("shape", [ONE_WORKER, TWO_WORKERS], ids=["one worker", "two"])


@dataclasses.dataclass
class Output:
    frames: list[bytes]
    messages: list[Message]

    @property
    def ethernet(self):
        return [frame[14:] for frame in self.frames]

    @property
    def infiniband(self):
        return [message.data[4:] for message in self.messages]

    def __bool__(self):
        return bool(self.frames or self.messages)


class Gateway(Network):
    """Sets up the dataplane as most tests need it.

    eth0 has an MTU of 9000 and ib0 one of 65520. The neighbour HOST is resolved. `peer` has the addresses PEER, and is
    reached in datagram mode with an MTU of 2044.
    """

    def __init__(self, dataplane, ethernet, infiniband, twins):
        super().__init__(dataplane)
        self.ethernet, self.infiniband, self.twins = ethernet, infiniband, twins
        self.process, self.watcher = dataplane.process, dataplane.watch()
        self.call("SetOptions", mss="clamp")
        self.set_link("eth0", 9000)
        self.set_link("ib0", 65520)
        self.set_routes(
            *({"to": prefix, "link": "eth0"} for prefix in ("192.0.2.0/24", "2001:db8:e::/64")),
            *({"to": prefix, "link": "ib0"} for prefix in ("198.51.100.0/24", "2001:db8:b::/64")),
            *({"to": f"{own[4]}/32", "type": "local"} for own in (GATEWAY_ETHERNET, GATEWAY_INFINIBAND)),
            *({"to": f"{own[6]}/128", "type": "local"} for own in (GATEWAY_ETHERNET, GATEWAY_INFINIBAND)),
        )
        self.limit_host(9000)
        self.peer = self.meet(Peer())
        self.set_peer(self.peer)
        self.limit_peer(65520)
        # Each worker has its own UD queue pair. This probe finds the one that sends to the peer.
        [probe] = self.from_ethernet(udp(to_peer(4))).messages
        self.datagram_qpn = probe.qpn
        self.call("TakeUsedNeighbours")
        self.baseline = self.counters()

    def set_link(self, name, mtu):
        own = GATEWAY_ETHERNET if name == "eth0" else GATEWAY_INFINIBAND
        self.call("SetLink", name=name, mtu=mtu, ipv4_source=own[4], ipv6_source=own[6])

    def limit_host(self, mtu, **more):
        self.set_neighbours("eth0", HOST.values(), HOST_MAC, mtu, **more)

    def limit_peer(self, mtu, **more):
        self.set_neighbours("ib0", PEER.values(), self.peer.mac, mtu, **more)

    def meet(self, peer):
        request = ipoib_arp(1, peer.link_address, f"198.51.100.{peer.number}", bytes(20), GATEWAY_INFINIBAND[4])
        self.infiniband.send([Message(self.qpn, ARP_TYPE + bytes(2) + request)])
        peer.mac = self.event("peer_seen")["mac"]
        self.twins["ib0"].receive()
        return peer

    def event(self, wanted):
        """Returns the next event of that type, and discards any others before it."""
        while (event := self.watcher.read()["event"])["type"] != wanted:
            pass
        return event

    def counters(self):
        return self.call("GetCounters")

    def counted(self, section):
        """Returns how much each counter in the section `drops` or `events` has grown.

        Growth is measured from the last call of `forget_counts`, or else from the start of the test.
        """
        grown = collections.Counter(self.counters()[section]) - collections.Counter(self.baseline[section])
        return dict(grown)

    def slow_path_count(self):
        """Returns how many packets have taken the slow path. The count starts as that of `counted` does."""
        now, before = (sum(each["slow_path"] for each in when["workers"]) for when in (self.counters(), self.baseline))
        return now - before

    def forget_counts(self):
        self.baseline = self.counters()

    def output(self):
        """Returns everything that the dataplane has sent since the last call.

        No packet is still inside a worker, because GetCounters returns only between two rounds of the workers' loops.
        """
        wait_for(lambda: not self.counters()["gauges"]["packets_between_workers"], "the workers' inboxes")
        return Output(self.ethernet.take(), self.infiniband.take())

    def collect(self, count):
        """Waits until at least that many packets have come out."""
        total, output = Output([], []), self.output()
        while True:
            total.frames += output.frames
            total.messages += output.messages
            if len(total.frames) + len(total.messages) >= count:
                return total
            output = wait_for(self.output, f"{count} packets")

    def _inject(self, link, count, send):
        def received():
            return self.counters()["links"][link]["rx_packets"]

        expected = received() + count
        send()
        wait_for(lambda: received() >= expected, f"{link} to receive")
        return self.output()

    def frame(self, packet):
        data = bytes(packet)
        return mac_bytes(self.mac) + mac_bytes(HOST_MAC) + ethertype_of(data) + data

    def send_frames(self, *frames, segment_size=0):
        frames = [bytes(frame) for frame in frames]
        return self._inject("eth0", len(frames), lambda: self.ethernet.send(frames, segment_size))

    def send_messages(self, *messages):
        return self._inject("ib0", len(messages), lambda: self.infiniband.send(messages))

    def from_ethernet(self, *packets, segment_size=0):
        return self.send_frames(*map(self.frame, packets), segment_size=segment_size)

    def from_infiniband(self, *packets, connection=None):
        qpn = connection.qpn if connection else self.qpn
        return self.send_messages(*(Message(qpn, ethertype_of(data) + bytes(2) + data) for data in map(bytes, packets)))

    def close_connection(self, connection, drain=True):
        self.call("CloseConnection", id=connection.id, drain=drain)
        assert self.event("connection_closed")["id"] == connection.id

    def remove_links(self):
        for link in sorted(self.call("GetState")["links"], key=lambda link: link["kind"] == "bridge"):
            self.call("RemoveLink", name=link["name"])

    def dismantle(self):
        for connection in self.call("GetState")["connections"]:
            self.call("CloseConnection", id=connection["id"], drain=False)
        wait_for(lambda: not self.call("GetState")["connections"], "the connections to close")
        self.remove_links()
        self.call("Mark")
        self.call("Sweep")
        self.watcher.socket.close()
        self.output()
        for twin in self.twins.values():
            twin.take()
