"""Tests that a VRF which floods a table or a queue leaves room for another."""

from ipaddress import IPv4Address

import pytest
from scapy.layers.l2 import ARP

from tests.support.dataplane.more_links import add_vlan
from tests.support.dataplane.network import HOST_MAC, ipoib_arp, link_address
from tests.support.dataplane.packets import ARP_TYPE, GATEWAY_ETHERNET, HOST, PEER, ethertype_of, ip, udp
from tests.support.dataplane.process import wait_for
from tests.support.dataplane.tenants import add_links, twins_for
from tests.support.dataplane.wires import Message

FIRST = IPv4Address("198.18.0.0")


@pytest.fixture
def hog(gateway):
    with twins_for(gateway, 1):
        yield add_links(gateway, 0, subnets=("192.0.2.0/24", "198.18.0.0/15"))


def flood(gateway, hog, frames):
    def received():
        links = gateway.counters()["links"]
        return links[hog.vlan]["rx_packets"] + links["eth0"]["rx_packets"]

    expected = received() + len(frames)
    gateway.ethernet.send(frames)
    wait_for(lambda: received() == expected, "the flood")


def to_addresses(numbers):
    template = udp(ip(4, HOST[4], str(FIRST)))
    for number in numbers:
        template.dst = str(FIRST + number)
        yield bytes(template)


def held(gateway):
    return gateway.counters()["gauges"]["held_packets"]


@pytest.mark.parametrize(
    ("addresses", "each", "quota"), [(1100, 1, 768), (3, 1000, 1536)], ids=["many addresses", "many packets"]
)
def test_a_scan_leaves_holds_for_another_vrf(gateway, hog, addresses, each, quota):
    flood(gateway, hog, [hog.frame(gateway, packet) for packet in to_addresses(range(addresses))] * each)
    assert (held(gateway), gateway.counted("drops")) == (quota, {"hold_full": addresses * each - quota})
    gateway.from_ethernet(*[udp(ip(4, HOST[4], "198.51.100.77"))] * 100)
    gateway.set_neighbours("ib0", ["198.51.100.77"], gateway.peer.mac, 2044)
    assert len(gateway.collect(100).messages) == 100


def test_a_flood_toward_linux_leaves_room_for_another_vrf(gateway, hog):
    gateway.call("UpdateRoutes", vrf="vrf0", set=[{"to": f"{GATEWAY_ETHERNET[4]}/32", "type": "local"}])
    packet = udp(ip(4, HOST[4], GATEWAY_ETHERNET[4]))
    flood(gateway, hog, ([hog.frame(gateway, packet)] * 999 + [gateway.frame(packet)]) * 20)
    assert {gateway.twins["eth0"].receive()[14:] for _ in range(20)} == {bytes(packet)}
    assert gateway.counted("drops").keys() & {"twin_policed", "twin_queue_full"}


def test_a_flood_for_a_tenants_pool_leaves_room_for_the_default_vrf(gateway, hog):
    pool, packet = "192.0.2.21", udp(ip(4, HOST[4], GATEWAY_ETHERNET[4]))
    add_vlan(gateway)
    gateway.set_routes({"to": f"{pool}/32", "type": "local"})
    tenant = {"name": "vrf0", "digest": 1, "pools": [{"first": pool, "last": pool}]}
    gateway.call("SetNetfilter", punt_filters=[], vrfs=[tenant])
    frame = gateway.frame(udp(ip(4, HOST[4], pool)))
    gateway.ethernet.send(([frame[:12] + b"\x81\0\0\7" + frame[12:]] * 999 + [gateway.frame(packet)]) * 20)
    assert {gateway.twins["eth0"].receive()[14:] for _ in range(20)} == {bytes(packet)}
    assert gateway.counted("drops").keys() & {"twin_policed", "twin_queue_full"}
    gateway.call("SetNetfilter", punt_filters=[])


def test_a_flood_of_expiring_packets_leaves_icmp_errors_for_another_vrf(gateway, hog):
    expiring = udp(ip(4, HOST[4], PEER[4], ttl=1))
    gateway.call("SetLink", name=hog.vlan, mtu=9000, ipv4_source=GATEWAY_ETHERNET[4])
    flood(gateway, hog, ([hog.frame(gateway, expiring)] * 999 + [gateway.frame(expiring)]) * 10)
    assert [frame[12:14] for frame in gateway.output().frames].count(ethertype_of(bytes(expiring))) == 10
    assert gateway.counted("events")["icmp_rate_limited"]


@pytest.mark.slow
def test_a_vrf_at_its_quota_of_neighbours_cannot_fill_linuxs_table(gateway, hog):
    for first in range(0, 49152, 2048):
        gateway.set_neighbours(hog.vlan, [str(FIRST + first + each) for each in range(2048)], HOST_MAC, 9000)
    stranger = ARP(hwsrc=HOST_MAC, psrc="192.0.2.99", pdst=GATEWAY_ETHERNET[4])
    known = ARP(hwsrc=HOST_MAC, psrc=HOST[4], pdst=GATEWAY_ETHERNET[4])
    flood(gateway, hog, [hog.frame(gateway, each, ARP_TYPE) for each in (stranger, known)])
    gateway.send_frames(gateway.frame(udp(ip(4, HOST[4], PEER[4])))[:12] + ARP_TYPE + bytes(stranger))
    assert gateway.twins["eth0"].receive()[14:] == bytes(stranger)
    assert gateway.counted("drops") == {"neighbour_quota": 1}


@pytest.mark.slow
def test_a_vrf_at_its_quota_of_peers_leaves_room_for_anothers(gateway, hog):
    def request(qpn, number):
        sender = link_address(0, 0x50, f"fe80::300:0:0:{number:x}")
        return Message(qpn, ARP_TYPE + bytes(2) + ipoib_arp(1, sender, PEER[4], bytes(20), PEER[4]))

    def peers_after(messages):
        gateway.infiniband.send(messages)
        return gateway.counters()["gauges"]["peers"]

    gateway.watcher.socket.close()
    quota = 16384 * 3 // 4
    for first in range(0, quota, 128):
        batch = [request(hog.qpn, number) for number in range(first, first + 128)]
        # Some requests may be policed, so they are repeated. The default VRF has one peer already.
        wait_for(lambda: peers_after(batch) == min(quota, 1 + first + 128), "the peers")  # noqa: B023
    wait_for(lambda: peers_after(batch[-1:]) and "peer_table_full" in gateway.counted("drops"), "the drop")
    wait_for(lambda: peers_after([request(gateway.qpn, 1)]) == quota + 1, "the other VRF's peer")
