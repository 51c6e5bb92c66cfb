"""
The gateway as a bridge. NEAR and PEER share a subnet with it.

    NEAR ── eth0 ─┤ br0 ├─ ib0 ── PEER
"""

from scapy.layers.l2 import Ether

from tests.support.dataplane.gateway import Gateway, Output
from tests.support.dataplane.network import GID, HOST_MAC, Network, Peer, ipoib_arp, link_address
from tests.support.dataplane.packets import ARP_TYPE, GATEWAY_INFINIBAND, PEER
from tests.support.dataplane.process import wait_for
from tests.support.dataplane.wires import Message

NEAR = {4: "198.51.100.10", 6: "2001:db8:b::10"}
OWN = GATEWAY_INFINIBAND
ARP_HEADER = ARP_TYPE + bytes(2)


def is_probe(kind, payload):
    """Recognises a probe of the loop guard, which is an ARP request from 0.0.0.0 for an address in 0.0.0.0/8."""
    return kind == ARP_TYPE and payload[7] == 1 and payload[-4] == 0


class BridgedGateway(Gateway):
    def __init__(self, routed, gid=GID):
        """Takes over a routing gateway's dataplane and wires."""
        vars(self).update(vars(routed))
        self.remove_links()
        self.call("Mark")
        self.call("Sweep")
        self.probes = Output([], [])
        Network.__init__(self, self, "br0", gid)
        self.link_address = link_address(0x80, self.qpn, gid)
        self.call("SetLink", name="br0", mtu=65520, ipv4_source=OWN[4], ipv6_source=OWN[6], learn_groups=True)
        self.call("SetLink", name="eth0", mtu=9000)
        self.call("SetLink", name="ib0", mtu=65520)
        self.set_routes(
            *({"to": prefix, "link": "br0"} for prefix in ("198.51.100.0/24", "2001:db8:b::/64")),
            *({"to": f"{own}/32", "type": "local"} for own in (OWN[4], "198.51.100.255")),
            {"to": f"{OWN[6]}/128", "type": "local"},
        )

        self.peer = Peer()
        self.arp_from_peer(1, PEER[4], OWN[4])
        self.peer.mac = self.event("peer_seen")["mac"]
        self.twins["br0"].receive()
        self.set_peer(self.peer)
        self.set_neighbours("br0", [*PEER.values(), "fe80::11"], self.peer.mac, 65520)
        self.set_neighbours("br0", [*NEAR.values(), "fe80::10"], HOST_MAC, 9000)
        self.forget_counts()

    def wait_for_members(self, meanwhile=lambda: None, **states):
        def has_them():
            meanwhile()
            return self.link("br0")["members"] == states

        wait_for(has_them, f"the members to be {states}")

    def output(self):
        """Returns the output without the loop guard's probes, which are collected in `self.probes`."""
        everything, rest = super().output(), Output([], [])
        for frame in everything.frames:
            (self.probes if is_probe(frame[12:14], frame[14:]) else rest).frames.append(frame)
        for message in everything.messages:
            (self.probes if is_probe(message.data[:2], message.data[4:]) else rest).messages.append(message)
        return rest

    def to_ethernet(self, packet, destination=None):
        """Sends a packet into the gateway's Ethernet port.

        Like the next two methods, it does not return the output. ARP and ND pass through the main thread, so the caller
        must wait for the result with `collect`.
        """
        self.ethernet.send([bytes(Ether(src=HOST_MAC, dst=destination or self.mac) / packet)])

    def to_infiniband(self, header, packet, group=None):
        self.infiniband.send([Message(self.qpn, header + bytes(packet), destination_gid=group)])

    def arp_from_peer(self, operation, sender, target, group=None):
        self.to_infiniband(ARP_HEADER, ipoib_arp(operation, self.peer.link_address, sender, bytes(20), target), group)
