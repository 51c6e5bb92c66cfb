"""
Tells the dataplane about its surroundings, as applianced would. The tests and the benchmark both use this network:

    HOST ── eth0 ─┤ dataplane ├─ ib0 ── PEER
"""

import dataclasses
import ipaddress
import struct

from tests.support.dataplane.process import wait_for
from tests.support.dataplane.wires import PROOF

HOST_MAC = "02:00:00:00:00:10"
TWIN_MAC = "02:00:00:00:0b:01"
BRIDGE_MAC = "02:00:00:00:0b:99"
GID = "fe80::200:0:0:101"
BROADCAST = "ff12:401b:ffff::ffff:ffff"
BROADCAST_MLID = 0xC000
QKEY = 0x0B1B


@dataclasses.dataclass
class Peer:
    number: int = 11
    flags: int = 0x80
    mac: str = ""  # The dataplane makes up this MAC when it first sees the peer.
    worker: int = 0
    slot: int = 0

    @property
    def qpn(self):
        return 0x4000 + self.number

    @property
    def lid(self):
        return self.number

    @property
    def link_address(self):
        return link_address(self.flags, self.qpn, f"fe80::200:0:0:{self.number:x}")

    @property
    def path(self):
        return path_to(self.lid)


@dataclasses.dataclass(frozen=True)
class Connection:
    id: int
    qpn: int


def link_address(flags, qpn, gid):
    return struct.pack(">I", flags << 24 | qpn) + ipaddress.IPv6Address(gid).packed


def path_to(lid, **more):
    return {"dlid": lid, "sl": 0, "rate": 7, "path_bits": 0, **more}


def ipoib_arp(operation, sender, sender_ip, target, target_ip):
    addresses = sender + ipaddress.ip_address(sender_ip).packed + target + ipaddress.ip_address(target_ip).packed
    return struct.pack(">HHBBH", 32, 0x0800, 20, 4, operation) + addresses


class Network:
    def __init__(self, dataplane, bridge=None, gid=GID):
        self.call, self.gid = dataplane.call, gid
        self.call("SetProofs", proofs=[PROOF])
        if bridge:
            self.call("AddLink", name=bridge, kind="bridge", mac=BRIDGE_MAC)
        self.mac = self.call("AddLink", name="eth0", kind="ethernet", device="net_null0", bridge=bridge)["link"]["mac"]
        self.qpn = self.add_infiniband("ib0", bridge=bridge)["qpn"]
        self.call("SetGroup", link="ib0", path=path_to(BROADCAST_MLID, dgid=BROADCAST), receive=True)
        self.set_fabric()
        if bridge:
            wait_for(lambda: self.link(bridge)["members"] == {"eth0": "open", "ib0": "open"}, "the bridge to open")

    def add_infiniband(self, name, receives=None, shares_rings=False, **more):
        """Adds a link with one port, and returns the port's description."""
        self.call("AddLink", name=name, kind="infiniband", mac=TWIN_MAC, **more)
        rings = {"receives": receives, "shares_rings": shares_rings}
        return self.call("AddPort", link=name, device="memory0", port=1, **rings)["port"]

    def port(self, name="ib0", slot=0):
        return next(port for port in self.link(name)["ports"] if port["slot"] == slot)

    def link(self, name):
        return next(link for link in self.call("GetState")["links"] if link["name"] == name)

    def set_fabric(self, **changes):
        fabric = {"gid": self.gid, "pkey_index": 0, "qkey": QKEY, "broadcast": BROADCAST, "datagram_mtu": 2044}
        self.call("SetFabric", link="ib0", **(fabric | {"offer_connected": True} | changes))

    def set_routes(self, *routes):
        assert self.call("UpdateRoutes", set=[{"type": "forward", **route} for route in routes]) == {"refused": []}

    def set_neighbours(self, link, addresses, mac, mtu, **more):
        entries = [{"link": link, "address": address, "mac": mac, "mtu": mtu, **more} for address in addresses]
        assert self.call("UpdateNeighbours", set=entries) == {"refused": []}

    def set_peer(self, peer, mode="datagram", datagram_mtu=2044, connected_mtu=65520):
        mtus = {"datagram_mtu": datagram_mtu, "connected_mtu": connected_mtu}
        self.call("SetPeer", mac=peer.mac, slot=peer.slot, worker=peer.worker, path=peer.path, mode=mode, **mtus)

    def accept_connection(self, peer, saved_state=None, sends=False, link="ib0"):
        seat = {"slot": peer.slot, "worker": peer.worker}
        connection = Connection(**self.call("CreateConnection", link=link, sends=sends, **seat))
        numbers = {"path_mtu": 4, "remote_qpn": 0x8000 + peer.number, "send_psn": 1, "receive_psn": 2}
        retries = {"ack_timeout": 19, "retry_count": 7, "rnr_retry": 0, "min_rnr_timer": 12}
        self.call("StartConnection", id=connection.id, path=peer.path, saved_state=saved_state, **numbers, **retries)
        return connection

    def connect(self, peer, mtu=65520, link="ib0"):
        connection = self.accept_connection(peer, sends=True, link=link)
        self.call("UseConnection", id=connection.id, mac=peer.mac, mtu=mtu)
        return connection
