"""Adds a second link to either port of a `Gateway`."""

from tests.support.dataplane.network import GID, QKEY, Peer, ipoib_arp, path_to
from tests.support.dataplane.packets import (
    ARP_TYPE,
    PEER,
)
from tests.support.dataplane.wires import Message


def add_vlan(gateway, **more):
    gateway.call("AddLink", name="eth1", kind="ethernet", device="net_null0", vlan=7, **more)
    gateway.call("SetLink", name="eth1", mtu=9000)


def add_partition(gateway, **more):
    """Adds the link ib1 on another partition. Returns the link's QPN and its only peer."""
    qpn = gateway.add_infiniband("ib1", receives=1024, shares_rings=True, **more)["qpn"]
    broadcast = "ff12:401b:8001::ffff:ffff"
    gateway.call("SetGroup", link="ib1", path=path_to(0xC010, dgid=broadcast), receive=True)
    fabric = {"gid": GID, "pkey_index": 1, "qkey": QKEY, "broadcast": broadcast, "datagram_mtu": 4092}
    gateway.call("SetFabric", link="ib1", offer_connected=True, **fabric)
    gateway.call("SetLink", name="ib1", mtu=4092)
    peer = Peer(number=21, flags=0)
    gateway.infiniband.send(
        [Message(qpn, ARP_TYPE + bytes(2) + ipoib_arp(1, peer.link_address, PEER[4], bytes(20), PEER[4]))]
    )
    peer.mac = gateway.event("peer_seen")["mac"]
    gateway.set_peer(peer, datagram_mtu=4092)
    return qpn, peer
