"""Gives a `Gateway` tenants. Each is a VRF with a VLAN and a partition, and has the addresses that all others have."""

import contextlib
import dataclasses
import os

from tests.support.dataplane.network import GID, HOST_MAC, QKEY, Peer, ipoib_arp, path_to
from tests.support.dataplane.packets import ARP_TYPE, HOST, PEER, ethertype_of, mac_bytes
from tests.support.dataplane.process import create_twins, ip_batch
from tests.support.dataplane.wires import Message

FIRST_VLAN = 100


@dataclasses.dataclass
class Tenant:
    number: int
    qpn: int = 0
    peer: Peer | None = None

    @property
    def vlan(self):
        return f"vlan{self.number}"

    @property
    def partition(self):
        return f"partition{self.number}"

    @property
    def tag(self):
        return b"\x81\0" + (FIRST_VLAN + self.number).to_bytes(2)

    def frame(self, gateway, packet, ethertype=None):
        data = bytes(packet)
        return mac_bytes(gateway.mac) + mac_bytes(HOST_MAC) + self.tag + (ethertype or ethertype_of(data)) + data

    def message(self, packet, ethertype=None):
        return Message(self.qpn, (ethertype or ethertype_of(bytes(packet))) + bytes(2) + bytes(packet))


@contextlib.contextmanager
def in_network_of(gateway):
    with open("/proc/thread-self/ns/net") as outside, open(f"/proc/{gateway.process.pid}/ns/net") as inside:  # noqa: PTH123
        os.setns(inside, os.CLONE_NEWNET)
        try:
            yield
        finally:
            os.setns(outside, os.CLONE_NEWNET)


@contextlib.contextmanager
def twins_for(gateway, count):
    """Makes the twins of the tenants from 0 to `count`, and afterwards removes those with their links."""
    names = [name for number in range(count) for name in (Tenant(number).vlan, Tenant(number).partition)]
    with in_network_of(gateway):
        create_twins(*names)
        ip_batch(f"link set {name} group 1" for name in names)
    try:
        yield
    finally:
        for name in names:
            gateway.call("RemoveLink", name=name)
        with in_network_of(gateway):
            ip_batch(["link delete group 1"])


def bring_up(network, tenant):
    broadcast = f"ff12:401b:{0x8001 + tenant.number:x}::ffff:ffff"
    network.call("SetGroup", link=tenant.partition, path=path_to(0xC010 + tenant.number, dgid=broadcast), receive=True)
    fabric = {"gid": GID, "pkey_index": 1 + tenant.number, "qkey": QKEY, "broadcast": broadcast, "datagram_mtu": 2044}
    network.call("SetFabric", link=tenant.partition, offer_connected=True, **fabric)


def add_links(network, number, subnets=("192.0.2.0/24", "198.51.100.0/24"), receives=1024):
    """Adds a tenant's links and its routes to their subnets, and returns it."""
    tenant, vrf = Tenant(number), f"vrf{number}"
    network.call("AddLink", name=tenant.vlan, kind="ethernet", device="net_null0", vlan=FIRST_VLAN + number, vrf=vrf)
    network.call("SetLink", name=tenant.vlan, mtu=9000)
    tenant.qpn = network.add_infiniband(tenant.partition, receives, shares_rings=True, vrf=vrf)["qpn"]
    bring_up(network, tenant)
    network.call("SetLink", name=tenant.partition, mtu=2044)
    links = zip(subnets, (tenant.vlan, tenant.partition), strict=True)
    routes = [{"to": subnet, "type": "forward", "link": link} for subnet, link in links]
    assert network.call("UpdateRoutes", vrf=vrf, set=routes) == {"refused": []}
    network.set_neighbours(tenant.vlan, [HOST[4]], HOST_MAC, 9000)
    return tenant


def add_tenant(gateway, number):
    """Adds a tenant that has the neighbours HOST and PEER."""
    tenant = add_links(gateway, number)
    tenant.peer = Peer(1000 + number, flags=0)
    request = ipoib_arp(1, tenant.peer.link_address, PEER[4], bytes(20), PEER[4])
    gateway.infiniband.send([tenant.message(request, ARP_TYPE)])
    tenant.peer.mac = gateway.event("peer_seen")["mac"]
    gateway.set_peer(tenant.peer)
    gateway.set_neighbours(tenant.partition, [PEER[4]], tenant.peer.mac, 2044)
    return tenant
