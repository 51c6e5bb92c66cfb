"""Tests routes with several next hops."""

from collections import Counter

import pytest
from scapy.layers.inet import TCP, UDP, fragment
from scapy.layers.inet6 import IPv6ExtHdrFragment, fragment6

from tests.support.dataplane.gateway import with_one_and_two_workers
from tests.support.dataplane.network import HOST_MAC
from tests.support.dataplane.packets import HOST, PEER, after_a_hop, filled, ip, mss_of, parse, parsed, udp

FAR = {4: "203.0.113.5", 6: "2001:db8:f::5"}
FAR_PREFIX = {4: "203.0.113.0/24", 6: "2001:db8:f::/48"}
FLOWS = 240
MAY_SPLIT = {4: {"flags": 0}, 6: {}}


def address_of(family, router):
    return f"192.0.2.{router}" if family == 4 else f"2001:db8:e::{router}"


def answer(gateway, family, *routers):
    for router in routers:
        gateway.set_neighbours("eth0", [address_of(family, router)], f"02:00:00:00:aa:{router:02x}", 9000)


def fall_silent(gateway, family, router):
    gateway.call("UpdateNeighbours", remove=[{"link": "eth0", "address": address_of(family, router)}])


def share(gateway, family, *routers, **more):
    hops = [{"link": "eth0", "via": address_of(family, router)} for router in routers]
    gateway.set_routes({"to": FAR_PREFIX[family], "next_hops": hops, **more})


def share_between_links(gateway, family):
    hops = [{"link": "eth0", "via": HOST[family]}, {"link": "ib0", "via": PEER[family]}]
    gateway.set_routes({"to": FAR_PREFIX[family], "next_hops": hops})


def flows(family, protocol=UDP, source=PEER, **fields):
    header = ip(family, source[family], FAR[family])
    return [header / protocol(sport=40000 + number, dport=9, **fields) for number in range(FLOWS)]


def routers_of(gateway, packets):
    """Sends the packets, and returns the router that each source port was sent to.

    The first packet to each router takes the slow path, and the rest take the fast path.
    """
    packets = [bytes(each) for each in packets]
    output = gateway.from_infiniband(*packets)
    assert sorted(output.ethernet) == sorted(map(after_a_hop, packets))
    return {parsed(frame[14:]).sport: frame[5] for frame in output.frames}


@with_one_and_two_workers
@pytest.mark.parametrize("protocol", [UDP, TCP])
def test_flows_are_spread_evenly_and_stay_where_they_are(gateway, family, protocol):
    answer(gateway, family, 20, 21, 22)
    share(gateway, family, 20, 21, 22)
    packets = [bytes(each) for each in flows(family, protocol, **({"flags": "A"} if protocol is TCP else {}))]
    first = routers_of(gateway, packets)
    assert [FLOWS / 4 < Counter(first.values())[router] < FLOWS / 2 for router in (20, 21, 22)] == [True] * 3
    assert routers_of(gateway, packets) == first
    share(gateway, family, 22, 20, 21)
    assert routers_of(gateway, packets[::-1]) == first
    assert "detoured" not in gateway.counted("events")


def test_a_syn_takes_the_way_of_its_flow_and_is_clamped_for_it(gateway, family):
    answer(gateway, family, 20, 21)
    share(gateway, family, 20, 21, mtu=1500)
    expected = routers_of(gateway, flows(family, TCP, flags="A"))
    frames = gateway.from_infiniband(*flows(family, TCP, flags="S", options=[("MSS", 2004)])).frames
    assert {parse(frame[14:]).sport: frame[5] for frame in frames} == expected
    assert {mss_of(frame[14:]) for frame in frames} == {{4: 1460, 6: 1440}[family]}
    answer_from_afar = ip(family, FAR[family], PEER[family]) / TCP(flags="SA", options=[("MSS", 8960)])
    assert mss_of(*gateway.from_ethernet(answer_from_afar).infiniband) == {4: 1460, 6: 1440}[family]


def test_only_the_flows_of_a_dead_router_move_and_they_return(gateway, family):
    answer(gateway, family, 20, 21, 22)
    share(gateway, family, 20, 21, 22)
    before = routers_of(gateway, packets := flows(family))
    fall_silent(gateway, family, 21)
    during = routers_of(gateway, packets)
    moved = {port for port in before if before[port] != during[port]}
    assert moved == {port for port, router in before.items() if router == 21}
    assert {during[port] for port in moved} == {20, 22}
    assert gateway.counted("events")["detoured"] == len(moved)
    share(gateway, family, 20, 22)
    assert routers_of(gateway, packets) == during
    share(gateway, family, 20, 21, 22)
    answer(gateway, family, 21)
    assert routers_of(gateway, packets) == before


def test_with_no_router_known_a_packet_waits_for_one(gateway, family):
    share(gateway, family, 20, 21)
    packet = flows(family)[0]
    assert not gateway.from_infiniband(packet)
    wanted = gateway.event("neighbour_wanted")["address"]
    gateway.set_neighbours("eth0", [wanted], HOST_MAC, 9000)
    assert wanted in {address_of(family, 20), address_of(family, 21)}
    assert gateway.collect(1).ethernet == [after_a_hop(packet)]


def test_fragments_stay_together(gateway, family):
    answer(gateway, family, 20, 21)
    share(gateway, family, 20, 21)
    used = set()
    for host in range(10):
        header = ip(family, PEER[family], f"{FAR[family]}{host}", **MAY_SPLIT[family])
        whole = filled((header if family == 4 else header / IPv6ExtHdrFragment()) / UDP(sport=host, dport=9), 5000)
        pieces = fragment(whole, 1000) if family == 4 else fragment6(whole, 1280)
        frames = gateway.from_infiniband(*pieces).frames
        [router] = {frame[5] for frame in frames}
        assert len(frames) == len(pieces) > 3
        used.add(router)
    assert used == {20, 21}


def test_a_link_that_is_down_is_avoided(gateway, family):
    share_between_links(gateway, family)
    packets = flows(family, source=HOST)
    output = gateway.from_ethernet(*packets)
    assert len(output.frames) + len(output.messages) == FLOWS
    assert min(len(output.frames), len(output.messages)) > FLOWS / 3
    gateway.call("ClearFabric", link="ib0")
    assert gateway.from_ethernet(*packets).ethernet == [*map(after_a_hop, packets)]


def test_a_strict_link_takes_a_source_that_any_next_hop_leads_to(gateway, family):
    share_between_links(gateway, family)
    for link, mtu in ("eth0", 9000), ("ib0", 65520):
        gateway.call("SetLink", name=link, mtu=mtu, strict=True)
    assert gateway.from_ethernet(udp(ip(family, FAR[family], PEER[family]))).messages
    assert gateway.from_infiniband(udp(ip(family, FAR[family], HOST[family]))).frames
    share(gateway, family, 20, 21)
    assert not gateway.from_infiniband(udp(ip(family, FAR[family], HOST[family])))
    assert gateway.counted("drops") == {"reverse_path": 1}


def test_the_route_goes_with_any_of_its_links(gateway):
    before = gateway.counters()["gauges"]["routes"]
    share_between_links(gateway, 4)
    gateway.call("RemoveLink", name="ib0")
    assert gateway.counters()["gauges"]["routes"] == before - 2


def test_next_hops_are_given_back(gateway):
    """Replaces one route until it has used more next hops than the table holds, so a leak would fill the table."""
    for batch in range(10):
        hops = ([{"link": "eth0", "via": f"2001:db8:e::{batch}:{n:x}:{i}"} for i in range(8)] for n in range(500))
        gateway.set_routes(*({"to": FAR_PREFIX[6], "next_hops": each} for each in hops))


@pytest.mark.parametrize(
    ("hops", "words"),
    [([{"link": "eth0"}] * 65, "at most 64 next hops"), ([{"link": "eth0"}, {"link": "eth9"}], "eth9")],
)
def test_wrong_next_hops_are_refused(gateway, hops, words):
    [refusal] = gateway.call("UpdateRoutes", set=[{"to": FAR_PREFIX[4], "type": "forward", "next_hops": hops}])[
        "refused"
    ]
    assert words in refusal.partition(": {")[0]
