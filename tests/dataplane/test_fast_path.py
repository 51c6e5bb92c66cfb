"""Tests that ordinary traffic stays on the fast path, and that the fast path follows each change of the tables."""

import json
import random
import subprocess
from ipaddress import ip_address, ip_network

import pytest
from scapy.layers.inet import TCP
from scapy.layers.l2 import Dot1Q, Ether

from tests.support.dataplane.more_links import add_vlan
from tests.support.dataplane.network import HOST_MAC, Peer, path_to
from tests.support.dataplane.packets import HOST, PEER, after_a_hop, ip, mss_of, to_host, to_peer, udp
from tests.support.dataplane.process import BUILD
from tests.support.dataplane.wires import Kind

from .flow import Flow

OTHER = {4: "198.51.100.12", 6: "2001:db8:b::12"}
FAR = {4: "203.0.113.5", 6: "2001:db8:f::5"}
DEFAULT = {4: "0.0.0.0/0", 6: "::/0"}


def router(gateway, family, number):
    """Adds a router on eth0 whose MAC ends in its number, and returns the next hop through it."""
    address = str(ip_address(HOST[family]) + 100 + number)
    gateway.set_neighbours("eth0", [address], f"02:00:00:00:aa:{number:02x}", 9000)
    return {"link": "eth0", "via": address}


def other_peer(gateway):
    peer = gateway.meet(Peer(12))
    gateway.set_peer(peer)
    gateway.set_neighbours("ib0", OTHER.values(), peer.mac, 65520)
    return peer


def when_warm(gateway, send, *packets):
    """Sends the packets twice, and returns the second output. None of them may take the slow path then."""
    send(*packets)
    gateway.forget_counts()
    output = send(*packets)
    assert gateway.slow_path_count() == 0
    return output


def test_the_vector_versions_agree_with_the_plain_one():
    report = json.loads(subprocess.check_output([BUILD / "dataplane-sanitized/fast-path-versions"]))
    assert report["disagreements"] == {"avx2": 0, "avx512": 0}
    assert min(report["verdicts"].values()) > 10_000


def test_a_burst_may_mix_families_vlans_vrfs_and_routers(gateway):
    add_vlan(gateway, vrf="tenant")
    gateway.set_neighbours("eth1", PEER.values(), "02:00:00:00:bb:01", 9000)
    routes = [{"to": prefix, "type": "forward", "link": "eth1"} for prefix in DEFAULT.values()]
    assert gateway.call("UpdateRoutes", vrf="tenant", set=routes) == {"refused": []}
    for family, prefix in DEFAULT.items():
        gateway.set_routes({"to": prefix, "next_hops": [router(gateway, family, number) for number in (1, 2)]})
    near = [udp(to_peer(family)) for family in (4, 6)]
    far = [udp(ip(family, HOST[family], FAR[family])) for family in (4, 6)]
    tagged = [Ether(src=HOST_MAC, dst=gateway.mac) / Dot1Q(vlan=7) / each for each in near]

    def send(*frames):
        gateway.ethernet.send([bytes(each) for each in frames])
        return gateway.collect(len(frames))

    output = when_warm(gateway, send, *[*tagged, *map(gateway.frame, near + far)] * 5)
    near, far = (sorted([*map(after_a_hop, each)] * 5) for each in (near, far))
    assert sorted(output.infiniband) == near
    assert sorted(each[18:] for each in output.frames if Dot1Q in Ether(each)) == near
    assert sorted(each[14:] for each in output.frames if Dot1Q not in Ether(each)) == far


def test_syns_are_clamped_there(gateway, family):
    syn = TCP(flags="S", options=[("MSS", 8960)])
    sent = when_warm(gateway, gateway.from_ethernet, to_peer(family) / syn).infiniband
    sent += when_warm(gateway, gateway.from_infiniband, to_host(family) / syn).ethernet
    assert [*map(mss_of, sent)] == [{4: 2004, 6: 1984}[family]] * 2


def test_each_syn_of_a_burst_is_clamped_for_its_own_source(gateway, family):
    small = str(ip_address(HOST[family]) + 1)
    gateway.set_neighbours("eth0", [small], "02:00:00:00:aa:01", 1500)
    sources = [HOST[family], HOST[family], small, small, HOST[family]]
    syns = [ip(family, each, PEER[family]) / TCP(flags="S", options=[("MSS", 8960)]) for each in sources]
    sent = when_warm(gateway, gateway.from_ethernet, *syns).infiniband
    assert [mss_of(each) + {4: 40, 6: 60}[family] for each in sent] == [2044, 2044, 1500, 1500, 2044]


def test_each_packet_of_a_burst_goes_to_its_own_connection(gateway, family):
    peers = {PEER[family]: gateway.peer, OTHER[family]: other_peer(gateway)}
    qpns = {host: gateway.connect(peer).qpn for host, peer in peers.items()}
    hosts = random.Random(0).choices(list(peers), k=100)
    packets = [udp(ip(family, HOST[family], host), 100 + number) for number, host in enumerate(hosts)]
    messages = when_warm(gateway, gateway.from_ethernet, *packets).messages
    for host, qpn in qpns.items():
        expected = [after_a_hop(packet) for packet, to in zip(packets, hosts, strict=True) if to == host]
        assert [each.data[4:] for each in messages if each.qpn == qpn] == expected


def test_a_post_that_is_refused_in_the_middle_of_a_burst_loses_only_its_own_packets(gateway):
    """The pieces of the large packets fill the worker's staging area, so the last two packets flush it."""

    def to(number, size):
        return udp(ip(4, HOST[4], f"198.51.100.{number}", flags=0), size)

    connection = gateway.connect(gateway.peer)
    for number in range(20, 31):
        peer = gateway.meet(Peer(number))
        gateway.set_peer(peer)
        gateway.set_neighbours("ib0", [f"198.51.100.{number}"], peer.mac, 576)
        gateway.connect(peer)
    own = udp(to_peer(4))
    when_warm(gateway, gateway.from_ethernet, own, *(to(number, 100) for number in range(20, 31)))

    gateway.infiniband.command(Kind.REFUSE, connection.qpn)
    gateway.infiniband.take()
    large = [to(number, 9000) for number in range(20, 30) for _ in range(6)] + [to(30, 1500)]
    sent = gateway.from_ethernet(own, *large, own, own).infiniband
    gateway.close_connection(connection, drain=False)
    sent += gateway.output().infiniband
    assert sent.count(after_a_hop(own)) + gateway.counted("drops")["connection_failed"] == 3


def test_multicast_to_one_link_needs_no_slow_path(gateway):
    for number in 1, 2:
        gateway.call("SetListeners", group=f"239.1.2.{number}", links=["ib0"], routed=["eth0", "ib0"])
        path = path_to(0xC004 + number, dgid=f"ff12:401b:ffff::f01:20{number}")
        gateway.call("SetGroup", link="ib0", path=path, receive=False)
    numbers = [1, 1, 2, 2, 1]
    packets = [udp(ip(4, HOST[4], f"239.1.2.{number}")) for number in numbers]
    output = gateway.send_frames(*(Ether(src=HOST_MAC, dst="01:00:5e:01:02:01") / each for each in packets))
    assert output.infiniband == [*map(after_a_hop, packets)]
    assert [each.destination_gid for each in output.messages] == [f"ff12:401b:ffff::f01:20{n}" for n in numbers]
    assert gateway.slow_path_count() == 0


def test_a_translated_flow_slows_no_other_hosts(gateway, family):
    other_peer(gateway)
    gateway.call("SetOptions", mss="translate")
    Flow(gateway, family).open()
    assert when_warm(gateway, gateway.from_ethernet, ip(family, HOST[family], OTHER[family]) / TCP(flags="A")).messages


CHANGES = {
    "route": lambda gateway, _: gateway.set_routes({"to": "198.51.100.12/30", "type": "blackhole"}),
    "neighbour": lambda gateway, peer: gateway.set_neighbours("ib0", OTHER.values(), peer.mac, 1500),
    "path": lambda gateway, peer: gateway.set_peer(peer, datagram_mtu=1020),
    "connection": lambda gateway, peer: gateway.connect(peer),
    "used marks": lambda gateway, _: gateway.call("TakeUsedNeighbours"),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_slows_no_other_hosts(gateway, change):
    peer, packets = other_peer(gateway), [udp(to_peer(4)), udp(to_peer(6))]
    before = when_warm(gateway, gateway.from_ethernet, *packets)
    change(gateway, peer)
    assert gateway.from_ethernet(*packets) == before
    assert gateway.slow_path_count() == 0


def test_a_host_route_yields_to_each_route_that_covers_the_host(gateway, family):
    packet, own = udp(to_peer(family)), str(ip_network(PEER[family]))
    direct = when_warm(gateway, gateway.from_ethernet, packet)
    gateway.set_routes({"to": own, "type": "blackhole"})
    assert not gateway.from_ethernet(packet)
    gateway.set_routes({"to": own, **router(gateway, family, 1)})
    assert [frame[5] for frame in when_warm(gateway, gateway.from_ethernet, packet).frames] == [1]
    gateway.call("UpdateRoutes", remove=[own])
    assert when_warm(gateway, gateway.from_ethernet, packet) == direct


def test_a_host_that_is_on_two_links_of_a_multipath_route_gets_flows_by_both(gateway, family):
    add_vlan(gateway)
    for number, link in enumerate(["eth0", "eth1"]):
        gateway.set_neighbours(link, [FAR[family]], f"02:00:00:00:aa:{number:02x}", 9000)
    packets = [ip(family, PEER[family], FAR[family]) / TCP(sport=port, flags="A") for port in range(1000, 1040)]
    gateway.set_routes({"to": DEFAULT[family], "link": "eth0"})
    assert {frame[5] for frame in when_warm(gateway, gateway.from_infiniband, *packets).frames} == {0}

    gateway.set_routes({"to": DEFAULT[family], "next_hops": [{"link": "eth0"}, {"link": "eth1"}]})
    # The packet for a host route comes first, so that the others are tried as such too.
    output = when_warm(gateway, gateway.from_infiniband, udp(to_host(family)), *packets)
    assert {frame[5] for frame in output.frames} >= {0, 1}


def test_a_neighbour_is_reported_as_used_although_the_slow_path_never_sees_it(gateway, family):
    when_warm(gateway, gateway.from_ethernet, udp(to_peer(family)))
    for _ in range(2):
        assert gateway.call("TakeUsedNeighbours") == {"neighbours": [{"link": "ib0", "address": PEER[family]}]}
        gateway.from_ethernet(udp(to_peer(family)))
    assert gateway.slow_path_count() == 0


def test_hosts_whose_addresses_end_alike_are_told_apart(gateway, family):
    """In IPv6 they all have the same key and usual place among the adjacencies."""
    subnet = ip_network({4: "10.0.0.0/8", 6: "2001:db8:f::/48"}[family])
    hosts = [str(subnet[1 + (number << {4: 16, 6: 32}[family])]) for number in range(12)]
    gateway.set_routes({"to": str(subnet), "link": "eth0"})
    for number, host in enumerate(hosts):
        gateway.set_neighbours("eth0", [host], f"02:00:00:00:aa:{number:02x}", 9000)
    output = when_warm(gateway, gateway.from_infiniband, *(udp(ip(family, PEER[family], host)) for host in hosts))
    assert [frame[5] for frame in output.frames] == list(range(len(hosts)))


def test_the_longest_prefix_wins_while_nested_routes_come_and_go(gateway, family):
    chance, base, bits = random.Random(family), int(ip_address(FAR[family])), {4: 32, 6: 128}[family]
    hosts = [ip_address(base ^ chance.getrandbits(chance.randrange(1, bits - 5))) for _ in range(30)]
    probes = [bytes(udp(ip(family, PEER[family], str(host)))) for host in hosts]
    hops, routes = [router(gateway, family, number) for number in range(20)], {}
    gateway.set_routes({"to": DEFAULT[family], **hops[0]})
    for step in range(200):
        if routes and chance.random() < (0.3 if step < 100 else 0.7):
            prefix = chance.choice(list(routes))
            del routes[prefix]
            gateway.call("UpdateRoutes", remove=[str(prefix)])
        else:
            host, length, number = chance.choice(hosts), chance.randint(1, bits), chance.randrange(1, len(hops))
            routes[ip_network((host, length), strict=False)] = number
            # The host's own bits are left in, and the dataplane must ignore them.
            gateway.set_routes({"to": f"{host}/{length}", **hops[number]})
        matches = ([(each.prefixlen, number) for each, number in routes.items() if host in each] for host in hosts)
        expected = [max(each, default=(0, 0))[1] for each in matches]
        assert [frame[5] for frame in gateway.from_infiniband(*probes).frames] == expected
