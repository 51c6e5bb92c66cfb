"""The shipped dataplane, set up through its control socket as applianced would."""

from tests.dataplane.network import HOST_MAC, Network, Peer, ipoib_arp
from tests.dataplane.packets import ARP_TYPE, after_a_hop, ethertype_of, mac_bytes
from tests.dataplane.process import BUILD, Dataplane, create_twin, wait_for

from .cases import FAR, FAR_PREFIX, NEAR, NEAR_PREFIX
from .load import Load, Source

DEVICES = BUILD / "dataplane/libbench_devices.so"


class Ours:
    def __init__(self, directory):
        for name in "eth0", "ib0":
            create_twin(name)
        self.load = Load()
        self.dataplane = Dataplane(BUILD / "dataplane", directory, [DEVICES], {"LOAD_PAGE": self.load.descriptor})
        self.network = Network(self.dataplane)
        self.peer = self._meet(Peer())
        self.network.set_peer(self.peer)
        for link, prefixes, addresses, mac in (
            ("eth0", NEAR_PREFIX, NEAR, HOST_MAC),
            ("ib0", FAR_PREFIX, FAR, self.peer.mac),
        ):
            self.network.call("SetLink", name=link, mtu=9000)
            self.network.set_routes(*({"to": prefix, "link": link} for prefix in prefixes.values()))
            self.network.set_neighbours(link, addresses.values(), mac, 9000)

    def _meet(self, peer):
        """The dataplane learns peers only from the wire."""
        request = ipoib_arp(1, peer.link_address, FAR[4], bytes(20), "198.18.1.1")
        self.load.describe(request, request, ARP_TYPE)
        self.load.page.qpn, self.load.page.source = self.network.qpn, Source.INFINIBAND
        [known] = wait_for(lambda: self.network.call("GetState")["peers"], "the peer")
        self.load.page.source = Source.NONE
        peer.mac = known["mac"]
        return peer

    def measure(self, case):
        connection = self.network.connect(self.peer) if case.transport == "RC" else None
        packet, page = case.packet(outward=case.to_infiniband), self.load.page
        self.load.describe(packet, after_a_hop(packet), ethertype_of(packet))
        page.qpn = page.exit_qpn = connection.qpn if connection else self.network.qpn
        page.exit_port, page.exit_mac[:] = 0, mac_bytes(HOST_MAC)
        rate = self.load.measure(Source.ETHERNET if case.to_infiniband else Source.INFINIBAND)
        if connection:
            self.network.call("CloseConnection", id=connection.id, drain=True)
            wait_for(lambda: not self.network.call("GetState")["connections"], "the connection to close")
        return rate

    def stop(self):
        self.dataplane.stop()
