"""Runs the shipped dataplane as a contender, and sets it up through its control socket as applianced would."""

import itertools
from ipaddress import ip_interface, ip_network

from tests.support.dataplane.network import HOST_MAC, Network, Peer, ipoib_arp
from tests.support.dataplane.packets import ARP_TYPE, checksums_are_right, ethertype_of, mac_bytes, mss_of
from tests.support.dataplane.process import BUILD, Dataplane, create_twins, own_network, wait_for

from . import settings
from .cases import MSS, SMALL_MTU, Setting, Work
from .contender import DEVICES, Contender
from .load import Source
from .packets import after_a_hop
from .tables import ETHERNET_PREFIX, HOST, INFINIBAND_PREFIX, OWN_ON_ETHERNET, OWN_ON_INFINIBAND

PROGRAM = BUILD / "dataplane/appliance-dataplane"
LOG = BUILD / "bench.log"
BATCH = 2000


class Ours(Contender):
    def __init__(self, directory, case, name="ours", program=PROGRAM):
        super().__init__(name, case)
        self.source = Source.ETHERNET if case.to_infiniband else Source.INFINIBAND
        command = [program, "--buffers", str(16384 + self.load.shared.ballast)]
        devices = {"LD_PRELOAD": DEVICES}, {"LOAD": self.load.descriptor}
        with own_network(), LOG.open("a") as log:
            create_twins("eth0", "ib0", *settings.twins_of(case))
            self.dataplane = Dataplane(command, directory, *devices, case.workers, log, self.load.dpdk_options)
        try:
            self._set_up(case)
        except BaseException:
            self.stop()
            raise

    def _set_up(self, case):
        self._bridge = "br0" if case.setting is Setting.BRIDGE else None
        self.network = Network(self.dataplane, self._bridge)
        self.peers = self.meet(case.tables.peers, self.network.qpn)
        for link, prefixes in ("eth0", ETHERNET_PREFIX), ("ib0", INFINIBAND_PREFIX):
            self.network.call("SetLink", name=link, mtu=9000)
            self.network.set_routes(*({"to": prefix, "link": self._bridge or link} for prefix in prefixes.values()))
        own = OWN_ON_ETHERNET + OWN_ON_INFINIBAND
        self.network.set_routes(*({"to": str(ip_network(ip_interface(each).ip)), "type": "local"} for each in own))
        self.network.set_neighbours(self._bridge or "eth0", map(str, HOST.values()), HOST_MAC, 9000)
        self._fill(case.tables, case.family)

        # A setting may change these three. They say where packets must leave to, and by what they arrive.
        self.lids, self.macs, self.channels = [peer.lid for peer in self.peers], [HOST_MAC], None
        self.tenants = {}  # by the number of each peer that is in a VRF
        self.load.shared.qpn = self.network.qpn
        settings.arrange(self)
        self._connections = [self.network.connect(peer) for peer in self.peers if case.transport == "RC"]
        if self._connections and not case.to_infiniband:
            self.load.shared.qpn = self._connections[0].qpn
        if len(self._connections) > 1 and not case.to_infiniband:
            self.channels = [self._connections[case.peer_of(each)].qpn for each in case.packets]
        self.load.offer(self._dealt(case), channels=self.channels)

    def _dealt(self, case):
        """Returns the case's packets. From InfiniBand, they are ordered so that each host's reach its own worker."""
        if case.to_infiniband or case.workers == 1:
            return case.packets
        self.load.shared.qpn, self.load.shared.further_queue_pairs = self.network.port()["qpns"][0], case.workers - 1
        shares = [[] for _ in range(case.workers)]
        for packet in case.packets:
            shares[self.peers[case.peer_of(packet)].worker].append(packet)
        turns = zip(*map(itertools.cycle, shares), strict=False)
        return list(itertools.islice(itertools.chain.from_iterable(turns), len(case.packets)))

    def meet(self, count, qpn, first=2):
        """Introduces `count` peers by ARP, because the dataplane learns peers only from the wire.

        Like current adapters, these peers do not offer connected mode.
        """
        peers = [Peer(number, flags=0, worker=number % self.case.workers) for number in range(first, first + count)]
        requests = [ipoib_arp(1, peer.link_address, "0.0.0.0", bytes(20), "198.18.1.1") for peer in peers]
        for batch in itertools.batched(requests, 256, strict=False):
            self.load.offer(batch, ARP_TYPE)
            expected = self.gauge("peers") + len(batch)
            self.load.shared.qpn, self.load.shared.source = qpn, Source.INFINIBAND
            wait_for(lambda: self.gauge("peers") == expected, "the peers")  # noqa: B023
            self.load.stop()
        known = {each["link_address"]: each["mac"] for each in self.network.call("GetState")["peers"]}
        for peer in peers:
            peer.mac = known[peer.link_address.hex(":")]
            self.network.set_peer(peer, datagram_mtu=SMALL_MTU)
        return peers

    def gauge(self, name):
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

    def _left_rightly(self, sample, packet, link_header):
        peer = self.case.peer_of(packet)
        tenant = self.tenants.get(peer)
        if not self.case.to_infiniband:
            rest = mac_bytes(self.network.mac) + (tenant.tag if tenant else b"") + ethertype_of(packet)
            return link_header in [mac_bytes(to) + rest for to in self.macs]
        queue = self._connections[peer] if self._connections else tenant
        return (sample.lid, link_header[:4]) == (self.lids[peer], ethertype_of(packet) + bytes(2)) and (
            not queue or sample.queue == queue.qpn
        )

    def is_right(self, sample):
        # The device takes a VLAN's tag for the start of the packet.
        tag_size = 4 if self.tenants and not self.case.to_infiniband else 0
        packet, link_header = sample.packet[tag_size:], bytes(sample.link_header) + sample.packet[:tag_size]
        if self.case.work is Work.CLAMP:
            is_intact = mss_of(packet) == MSS and checksums_are_right(packet)
        else:
            is_intact = self.case.is_right(packet, bytes if self._bridge else after_a_hop)
        return is_intact and self._left_rightly(sample, packet, link_header)

    def stop(self):
        self.dataplane.stop()
