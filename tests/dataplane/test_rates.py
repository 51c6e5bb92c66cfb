"""Tests the rates of links and rules. How closely one holds is a matter for the benchmark."""

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import ICMPv6ND_NS
from scapy.layers.l2 import ARP, Ether

from tests.support.dataplane.gateway import TWO_WORKERS, with_one_and_two_workers
from tests.support.dataplane.more_links import add_vlan
from tests.support.dataplane.network import HOST_MAC, Peer
from tests.support.dataplane.packets import (
    EVERYONE,
    GATEWAY_ETHERNET,
    HOST,
    PEER,
    after_a_hop,
    checksums_are_right,
    ip,
    to_host,
    to_peer,
    udp,
)
from tests.support.dataplane.process import Refused, wait_for

# At this rate one packet leaves a backlog of minutes, so exactly one passes, however long a test takes.
CRAWL = 1
ECT, CE = 2, 3


@pytest.fixture(autouse=True)
def without_earlier_rates(gateway):
    """The default VRF outlasts a test's links, and its rules would keep their backlog."""
    gateway.call("SetSharing")


def limit_link(gateway, name, rate=CRAWL):
    gateway.call("SetSharing", links=[{"name": name, "rate": rate}])


def limit_hosts(gateway, *addresses, links=("eth0", "ib0"), **more):
    ranges = {
        f"ipv{version}_ranges": [{"first": x, "last": x, "rule": 0} for x in addresses if (":" in x) == (version == 6)]
        for version in (4, 6)
    }
    rules = [{"name": "some", "rate": CRAWL}]
    gateway.call("SetSharing", links=[{"name": name} for name in links], rules=rules, **ranges | more)


def dropped(gateway, kind):
    found = gateway.call("GetSharing", with_rules=True)[kind]
    return {each["name"]: (each["dropped_in"], each["dropped_out"]) for each in found}


@with_one_and_two_workers
@pytest.mark.parametrize("is_cached", [False, True], ids=["slow path", "fast path"])
@pytest.mark.parametrize(("link", "counts"), [("eth0", (9, 4)), ("ib0", (4, 9))])
def test_a_link_is_limited_in_each_direction(gateway, family, link, counts, is_cached):
    there, back = udp(to_peer(family)), udp(to_host(family))
    if is_cached:
        gateway.from_ethernet(there)
        gateway.from_infiniband(back)
    gateway.forget_counts()
    limit_link(gateway, link)
    assert gateway.from_ethernet(*[there] * 10).infiniband == [after_a_hop(there)]
    assert gateway.from_infiniband(*[back] * 5).ethernet == [after_a_hop(back)]
    assert (gateway.counted("drops"), gateway.counted("events")["forwarded"]) == ({"rate_limited": 13}, 2)
    assert dropped(gateway, "links") == {link: counts}

    limit_link(gateway, link, 10**12)
    assert len(gateway.from_ethernet(*[there] * 10).messages) == 10
    assert dropped(gateway, "links") == {link: counts}


@pytest.mark.parametrize("shape", [TWO_WORKERS])
def test_workers_share_a_rate_and_a_packet_that_changes_workers_counts_once(gateway):
    gateway.set_peer(Peer(mac=gateway.peer.mac, worker=1))
    limit_link(gateway, "eth0")
    assert len(gateway.from_ethernet(udp(to_peer(4))).messages) == 1
    assert gateway.counted("events")["handed_on"] == 1
    gateway.ethernet.send([gateway.frame(udp(to_peer(4)))], queue=1)
    wait_for(lambda: gateway.counted("drops") == {"rate_limited": 1}, "the other worker to drop")


def test_a_packet_that_has_to_wait_counts_once(gateway):
    gateway.call("SetSharing", links=[{"name": name, "rate": CRAWL} for name in ("eth0", "ib0")])
    assert not gateway.from_ethernet(udp(ip(4, HOST[4], "198.51.100.20")))
    gateway.set_neighbours("ib0", ["198.51.100.20"], gateway.peer.mac, 2044)
    assert len(gateway.collect(1).messages) == 1


def test_a_connection_is_limited(gateway):
    gateway.connect(gateway.peer)
    gateway.from_ethernet(udp(to_peer(4)))
    limit_link(gateway, "ib0")
    assert [len(gateway.from_ethernet(*[udp(to_peer(4), 5000)] * 3).messages) for _ in range(2)] == [1, 0]


def test_multicast_is_limited_on_each_link_by_itself(gateway):
    add_vlan(gateway)
    gateway.call("SetListeners", group="239.1.2.3", links=["eth0", "eth1"], routed=["eth0", "eth1", "ib0"])
    limit_link(gateway, "eth1")
    frames = gateway.from_infiniband(*[udp(ip(4, PEER[4], "239.1.2.3"))] * 4).frames
    assert sorted(frame[12:14] == b"\x81\x00" for frame in frames) == [False] * 4 + [True]


def test_a_rules_hosts_share_its_rate_and_others_are_left_alone(gateway):
    gateway.set_neighbours("ib0", ["198.51.100.12"], gateway.peer.mac, 2044)
    limit_hosts(gateway, *PEER.values())
    other = udp(ip(4, HOST[4], "198.51.100.12"))
    passed = gateway.from_ethernet(udp(to_peer(4)), other, udp(to_peer(6)), other, udp(to_peer(4))).infiniband
    assert passed == [*map(after_a_hop, (udp(to_peer(4)), other, other))]
    assert len(gateway.from_infiniband(udp(to_host(6)), udp(to_host(4))).frames) == 1
    assert dropped(gateway, "rules") == {"some": (1, 2)}
    assert dropped(gateway, "links") == {"eth0": (0, 0), "ib0": (1, 2)}

    limit_hosts(gateway, PEER[4])
    assert not gateway.from_ethernet(udp(to_peer(4))), "a change has refilled the rule's rate"


def test_the_rule_for_default_covers_the_default_route_and_its_copies(gateway):
    prefixes = "0.0.0.0/0", "203.0.113.0/25", "203.0.113.128/25"
    gateway.set_routes(*({"to": to, "link": "eth0", "via": HOST[4]} for to in prefixes))
    copy = {"first": "203.0.113.0", "last": "203.0.113.127", "default_length": 25}
    limit_hosts(gateway, default_rule=0, ipv4_ranges=[copy])
    far = "198.18.0.1", "198.18.0.2", "203.0.113.1", "203.0.113.200", HOST[4]
    passed = gateway.from_infiniband(*(udp(ip(4, PEER[4], each)) for each in far)).ethernet
    assert [IP(each).dst for each in passed] == ["198.18.0.1", "203.0.113.200", HOST[4]]


def test_two_vrfs_never_share_a_rules_rate(gateway):
    add_vlan(gateway, vrf="red")
    gateway.call("UpdateRoutes", vrf="red", set=[{"to": "192.0.2.0/24", "type": "forward", "link": "eth1"}])
    gateway.set_neighbours("eth1", ["192.0.2.20"], HOST_MAC, 9000)
    limit_hosts(gateway, HOST[4])
    limit_hosts(gateway, HOST[4], links=["eth1"], vrf="red")
    frame = gateway.frame(udp(ip(4, HOST[4], "192.0.2.20")))
    assert len(gateway.from_ethernet(*[udp(to_peer(4))] * 2).messages) == 1
    gateway.ethernet.send([frame[:12] + b"\x81\x00\x00\x07" + frame[12:]] * 2)
    wait_for(lambda: gateway.counted("drops") == {"rate_limited": 2}, "red's drop")
    assert len(gateway.output().frames) == 1


@pytest.mark.parametrize("link", ["eth0", "ib0"], ids=["arriving", "leaving"])
def test_a_sender_that_allows_it_gets_marks_before_drops(gateway, family, link):
    """The burst is 390 ms of the rate, so it ends where marks are likely and no packet need be dropped."""

    def packet(ecn):
        return udp(to_peer(family, **{"tos" if family == 4 else "tc": 46 << 2 | ecn}), 1000)

    gateway.from_ethernet(packet(0))
    limit_link(gateway, link, 8_000_000)
    passed = gateway.from_ethernet(*[bytes(packet(ECT))] * 390).infiniband
    assert (len(passed), {*passed}) == (390, {after_a_hop(packet(ECT)), after_a_hop(packet(CE))})
    assert all(map(checksums_are_right, {*passed}))
    assert passed[:200] == [after_a_hop(packet(ECT))] * 200
    assert gateway.counted("events")["rate_marked"] == passed.count(after_a_hop(packet(CE)))

    limit_link(gateway, link, 8_000_001)
    passed = gateway.from_ethernet(*[bytes(packet(0))] * 390).infiniband
    assert ({*passed}, 200 <= len(passed) < 390) == ({after_a_hop(packet(0))}, True)


@pytest.mark.parametrize("has_nat", [False, True], ids=["plain", "with punts"])
def test_the_gateways_control_traffic_passes_a_link_at_its_rate(gateway, has_nat):
    if has_nat:
        gateway.call("SetNetfilter", punt_filters=[{"one": {"links": ["eth0"]}, "other": {"links": ["ib1"]}}])
        gateway.add_infiniband("ib1", receives=512)
    limit_link(gateway, "eth0")
    gateway.from_ethernet(udp(to_peer(4)))
    gateway.from_infiniband(udp(to_host(4)))
    twin = gateway.twins["eth0"]

    def frames(source, destination, ether):
        header = ether / IP(src=source, dst=destination)
        return [
            Ether(src=ether.src, dst=EVERYONE) / ARP(psrc=source, pdst=destination),
            Ether(src=ether.src, dst="01:00:5e:00:00:12") / IP(src=source, dst="224.0.0.18", proto=112, ttl=255),
            Ether(src=ether.src, dst="33:33:ff:00:00:01") / ip(6, "fe80::1", "ff02::1:ff00:1") / ICMPv6ND_NS(),
            header / TCP(sport=179, dport=40000, flags="A"),
            header / UDP(sport=50000, dport=3784),
            header / UDP(sport=50000, dport=50000),  # Under NAT, this one may be a host's.
        ]

    gateway.send_frames(*frames(HOST[4], GATEWAY_ETHERNET[4], Ether(src=HOST_MAC, dst=gateway.mac)))
    assert len([twin.receive() for _ in range(6 - has_nat)]) == 6 - has_nat
    for frame in frames(GATEWAY_ETHERNET[4], HOST[4], Ether(src=gateway.mac, dst=HOST_MAC)):
        twin.send(frame)
    assert len(gateway.collect(6 - has_nat).frames) == 6 - has_nat
    assert not gateway.from_ethernet(to_peer(4) / TCP(dport=179, flags="A")), "a port number evades the rate"
    wait_for(lambda: gateway.counted("drops") == {"rate_limited": 1 + 2 * has_nat}, "the drops")
    gateway.call("SetNetfilter", punt_filters=[])


@pytest.mark.parametrize(
    "wrong",
    [
        {"links": [{"name": "eth0", "rate": 0}]},
        {"links": [{"name": "eth0", "rate": 1}, {"name": "absent"}]},
        {"links": [{"name": "eth0", "priorities": [{"dscp": 64, "to": 1}]}]},
        {"rules": [{"name": "b", "rate": 1}, {"name": "a", "rate": 1}]},
        {"ipv4_ranges": [{"first": HOST[4], "last": HOST[4], "rule": 0}]},
        {"ipv4_ranges": [{"first": HOST[4], "last": HOST[4]}] * 2},
    ],
)
def test_a_wrong_table_changes_nothing(gateway, wrong):
    limit_link(gateway, "eth0", 10**9)
    with pytest.raises(Refused):
        gateway.call("SetSharing", **wrong)
    assert [each["rate"] for each in gateway.call("GetSharing")["links"]] == [10**9]
