"""Runs the shipped dataplane as a contender, and sets it up through its control socket as applianced would."""

import contextlib
import dataclasses
import itertools
import random
import time

from scapy.layers.inet import TCP

from tests.support.dataplane.network import HOST_MAC, Network, Peer, ipoib_arp, path_to
from tests.support.dataplane.packets import ARP_TYPE, checksums_are_right, ethertype_of, mac_bytes, mss_of
from tests.support.dataplane.process import BUILD, Dataplane, create_twins, own_network, wait_for
from tests.support.dataplane.punted import Linux

from .cases import GROUP, MSS, SMALL_MTU, HostRoute, Work, after_a_hop, destination_of, flow_packet
from .contender import DEVICES, Contender
from .load import Source
from .tables import ETHERNET_PREFIX, FIRST_PEER, HOST, INFINIBAND_PREFIX, PUBLIC

LOG = BUILD / "bench.log"
BATCH = 2000
NAT = "nat: [{from: 198.18.1.0/24, out: eth0}]\n"
MGID, MLID, GROUP_MAC = "ff12:401b:ffff::9fc:1", 0xC005, "01:00:5e:7c:00:01"


class Ours(Contender):
    def __init__(self, directory, tables, workers, way):
        super().__init__()
        self.name = "ours" if workers > 1 else "one worker"
        with own_network(), LOG.open("a") as log:
            create_twins("eth0", "ib0", "br0")
            self.dataplane = Dataplane(
                [BUILD / "dataplane/appliance-dataplane"],
                directory,
                {"LD_PRELOAD": DEVICES},
                {"LOAD": self.load.descriptor},
                workers,
                log,
            )
        self._bridge = "br0" if way is HostRoute.BRIDGED else None
        self.network = Network(self.dataplane, self._bridge)
        self.connection = None
        self.peers = self._meet(tables.peers)
        for peer in self.peers:
            self.network.set_peer(peer)
        for link, prefixes in ("eth0", ETHERNET_PREFIX), ("ib0", INFINIBAND_PREFIX):
            self.network.call("SetLink", name=link, mtu=9000)
            self.network.set_routes(*({"to": prefix, "link": self._bridge or link} for prefix in prefixes.values()))
        self.network.set_neighbours(self._bridge or "eth0", HOST.values(), HOST_MAC, 9000)
        for family in 4, 6:
            self._fill(tables, family)
        if way is HostRoute.MULTICAST:
            self.network.call("SetGroup", link="ib0", path=path_to(MLID, dgid=MGID), receive=True)
            self.network.call("SetListeners", group=str(GROUP), links=["eth0", "ib0"], routed=["eth0", "ib0"])
            self.load.shared.is_multicast = True
        if way is HostRoute.TRANSLATED:
            self._hide_the_peers()

    def _hide_the_peers(self):
        self.network.set_routes({"to": f"{PUBLIC}/32", "type": "local"})
        linux = Linux(self.dataplane, self.network, [f"{PUBLIC}/24"], ["198.18.1.1/24"])
        linux.add_neighbours("eth0", [HOST[4]], HOST_MAC)
        linux.add_neighbours("ib0", [FIRST_PEER[4]], self.peers[0].mac)
        # With the default timeout, Linux on a busy machine would forget the first flows before their replies are
        # offered.
        linux.run("sysctl -qw net.netfilter.nf_conntrack_udp_timeout=600")
        linux.apply(NAT + "flows: {offload_above: 1}")
        self._linux = linux

    def _offload(self, case):
        """Gets the case's flows offloaded by sending them through the real Linux, as happens to any flow.

        NAT lets in only replies, so the packets from InfiniBand are always sent first.
        """
        for directions, each in enumerate(
            [dataclasses.replace(case, to_infiniband=False), *[case] * case.to_infiniband], 1
        ):
            self.load.offer(each.packets)
            self.load.start(self._source(each))
            self._wait_for_offloads(directions * case.flows)
            self.load.stop()

    def _wait_for_offloads(self, wanted):
        """Waits for that many offloads. Each increase restarts the timeout, because a busy machine takes longer."""
        count = 0
        while count < wanted:
            count = wait_for(lambda old=count: (new := self._gauge("offloads")) > old and new, "more offloads", 0.1)

    def times_to_offload(self, light, heavy, count):
        """Yields, for each of `count` flows, the seconds from when it speeds up until it is offloaded.

        The default threshold applies. `light` and `heavy` are the packets per second before and after.
        """
        self._linux.apply(NAT)
        self.load.shared.qpn = self.network.qpn
        for port in range(1000, 1000 + count):
            ends = {"source": str(FIRST_PEER[4]), "source_port": port, "destination": HOST[4], "destination_port": 7}
            self.load.offer([flow_packet(ends["source"], ends["destination"], (port, 7))])

            def is_offloaded(ends=ends):
                return self.network.call("GetOffloads", tuples=[ends | {"protocol": 17}])["offloads"][0]["active"]

            self.load.pace(light)
            self.load.start(Source.INFINIBAND)
            # The pause is random, so that the flow can speed up at any point of the window in which its rate is
            # measured.
            time.sleep(random.uniform(0.1, 0.2))
            assert not is_offloaded(), "a light flow was offloaded"
            self.load.pace(heavy)
            start = time.perf_counter()
            wait_for(is_offloaded, "the flow to be offloaded", 0.001)
            yield time.perf_counter() - start
            self.load.stop()
            self.load.pace(None)

    def _meet(self, count):
        """Introduces `count` peers by ARP, because the dataplane learns peers only from the wire.

        Like current adapters, these peers do not offer connected mode.
        """
        peers = [Peer(number, flags=0) for number in range(2, 2 + count)]
        requests = [ipoib_arp(1, peer.link_address, "0.0.0.0", bytes(20), "198.18.1.1") for peer in peers]
        shared = self.load.shared
        for batch in itertools.batched(requests, 256, strict=False):
            self.load.offer([batch[number % len(batch)] for number in range(256)], ARP_TYPE)
            expected = self._gauge("peers") + len(batch)
            shared.qpn, shared.source = self.network.qpn, Source.INFINIBAND
            wait_for(lambda: self._gauge("peers") == expected, "the peers")  # noqa: B023
            self.load.stop()
        known = {each["link_address"]: each["mac"] for each in self.network.call("GetState")["peers"]}
        for peer in peers:
            peer.mac = known[peer.link_address.hex(":")]
        return peers

    def _gauge(self, name):
        return self.network.call("GetCounters")["gauges"][name]

    def _fill(self, tables, family):
        addresses = [str(tables.peer_address(family, number)) for number in range(tables.peers)]
        neighbours = (
            {"link": self._bridge or "ib0", "address": address, "mac": peer.mac, "mtu": 9000}
            for address, peer in zip(addresses, self.peers, strict=True)
        )
        for batch in itertools.batched(neighbours, BATCH, strict=False):
            assert not self.network.call("UpdateNeighbours", set=batch)["refused"]
        routes = (
            {"to": str(tables.route(family, number)), "link": "ib0", "via": addresses[tables.peer_of_route(number)]}
            for number in range(tables.routes)
        )
        for batch in itertools.batched(routes, BATCH, strict=False):
            self.network.set_routes(*batch)

    def _pass(self, packet, source):
        self.load.offer([bytes(packet)])
        self.load.start(source)
        self.load.stop()

    def _shake_hands(self, case, mss):
        """Sets the `mss` option, and passes a TCP handshake through the dataplane.

        Under `translate` this creates the MSS session that merging needs, and under `clamp` it ends that session.
        """
        self.network.call("SetOptions", mss=mss)
        self._pass(case.header(True) / TCP(flags="S", sport=20, dport=80, options=[("MSS", 8960)]), Source.ETHERNET)
        self._pass(case.header(False) / TCP(flags="SA", sport=80, dport=20, options=[("MSS", MSS)]), Source.INFINIBAND)

    @contextlib.contextmanager
    def prepared(self, case):
        peer = self.peers[0]
        self.network.set_peer(peer, datagram_mtu=4092 if case.work is Work.FORWARD else SMALL_MTU)
        self.connection = self.network.connect(peer) if case.transport == "RC" else None
        self.load.shared.qpn = self.connection.qpn if self.connection else self.network.qpn
        if case.work is Work.MERGE:
            self._shake_hands(case, "translate")
        if case.way is HostRoute.TRANSLATED:
            self._offload(case)
        self.load.offer(case.packets)
        yield
        if case.work is Work.MERGE:
            self._shake_hands(case, "clamp")
        if self.connection:
            self.network.call("CloseConnection", id=self.connection.id, drain=True)
            wait_for(lambda: not self._gauge("connections"), "the connection to close")

    def is_right(self, case, sample):
        packet, link_header = sample.packet, bytes(sample.link_header)
        is_multicast = case.way is HostRoute.MULTICAST
        if case.to_infiniband:
            lid = MLID if is_multicast else self.peers[case.peers_by_destination[destination_of(packet)]].lid
            is_connected = self.connection is not None and sample.queue == self.connection.qpn
            way = (sample.lid, is_connected, link_header[:4])
            right_way = (lid, case.transport == "RC", ethertype_of(packet) + bytes(2))
        else:
            destination = mac_bytes(GROUP_MAC if is_multicast else HOST_MAC)
            way, right_way = link_header, destination + mac_bytes(self.network.mac) + ethertype_of(packet)
        if case.work is Work.CLAMP:
            return way == right_way and mss_of(packet) == MSS and checksums_are_right(packet)
        return way == right_way and case.is_right(packet, bytes if self._bridge else after_a_hop)

    def _source(self, case):
        return Source.ETHERNET if case.to_infiniband else Source.INFINIBAND

    def measure(self, case):
        return self.checked_rate(case, self._source(case))

    def latencies(self, case, mpps):
        return self.load.latencies(self._source(case), mpps * 1e6)

    def stop(self):
        self.dataplane.stop()
