"""Tests packets that wait for a neighbour or a path, and the limits on held packets and on ICMP errors."""

import time

from tests.support.dataplane.gateway import with_one_and_two_workers
from tests.support.dataplane.network import Peer
from tests.support.dataplane.packets import HOST, PEER, after_a_hop, ip, parse, to_host, to_peer, udp
from tests.support.dataplane.process import wait_for

pytestmark = with_one_and_two_workers

NEWCOMER = {4: "198.51.100.20", 6: "2001:db8:b::20"}


def to_newcomer(family, count):
    return [udp(ip(family, HOST[family], NEWCOMER[family]), number=number) for number in range(count)]


def test_a_burst_waits_for_the_neighbour_then_the_path_and_stays_in_order(gateway, family):
    packets = to_newcomer(family, 60)
    assert not gateway.from_ethernet(*packets[:40])
    assert gateway.event("neighbour_wanted") == {"type": "neighbour_wanted", "link": "ib0", "address": NEWCOMER[family]}

    peer = gateway.meet(Peer(number=20))
    gateway.set_neighbours("ib0", [NEWCOMER[family]], peer.mac, 2044)
    assert gateway.event("path_wanted")["mac"] == peer.mac
    assert not gateway.from_ethernet(*packets[40:50])

    gateway.set_peer(peer)
    assert gateway.from_ethernet(*packets[50:]).infiniband == [after_a_hop(packet) for packet in packets]
    assert not gateway.counted("drops")


def test_others_do_not_wait(gateway):
    packet = udp(to_peer(4))
    assert gateway.from_ethernet(*to_newcomer(4, 3), packet).infiniband == [after_a_hop(packet)]


def test_a_neighbour_that_fails_is_unreachable(gateway, family):
    gateway.from_ethernet(*to_newcomer(family, 2))
    gateway.call("FailNeighbour", link="ib0", address=NEWCOMER[family])
    errors = [parse(data).payload for data in gateway.output().ethernet]
    assert [(error.type, error.code) for error in errors] == [{4: (3, 1), 6: (1, 3)}[family]] * 2
    assert gateway.counted("drops") == {"neighbour_failed": 2}


def test_a_peer_without_a_path_is_unreachable(gateway):
    peer = gateway.meet(Peer(number=20))
    gateway.set_neighbours("ib0", [NEWCOMER[4]], peer.mac, 2044)
    gateway.from_ethernet(*to_newcomer(4, 1))
    gateway.call("FailPeer", mac=peer.mac)
    assert [parse(data).payload.code for data in gateway.output().ethernet] == [1]
    assert gateway.counted("drops") == {"no_path": 1}


def test_with_no_answer_the_question_is_repeated_and_then_the_packet_expires(gateway):
    gateway.from_ethernet(*to_newcomer(4, 1))
    for _ in range(2):
        assert gateway.event("neighbour_wanted")["address"] == NEWCOMER[4]
    assert wait_for(lambda: gateway.counted("drops"), "the packet to expire") == {"neighbour_failed": 1}


def test_one_neighbours_queue_is_bounded(gateway):
    gateway.from_ethernet(*[bytes(*to_newcomer(4, 1))] * 1100)
    assert gateway.counted("drops") == {"hold_full": 1100 - 1024}
    assert gateway.from_ethernet(udp(to_peer(4))).messages


def test_a_sweep_is_bounded_and_known_peers_keep_flowing(gateway):
    template = bytes(udp(to_peer(6)))
    gateway.from_ethernet(*(template[:36] + (1 << 24 | number).to_bytes(4) + template[40:] for number in range(3000)))
    assert gateway.counters()["gauges"]["held_packets"] == 1024
    assert gateway.counted("drops") == {"hold_full": 3000 - 1024}
    assert gateway.from_ethernet(udp(to_peer(4))).messages
    gateway.set_peer(gateway.peer, "connected")
    gateway.from_ethernet(udp(to_peer(4)))
    gateway.connect(gateway.peer)
    assert gateway.collect(1).messages
    # Discard the held packets silently. Failing them would use up the ICMP rate limit that later tests need.
    gateway.set_routes({"to": "2001:db8:b::/64", "type": "blackhole"})
    assert gateway.counters()["gauges"]["held_packets"] == 0


def test_waiting_packets_leave_the_large_buffers_to_the_connections(gateway):
    inbound = gateway.accept_connection(gateway.peer)
    for host in range(100, 104):
        gateway.from_infiniband(*[bytes(udp(ip(4, PEER[4], f"192.0.2.{host}"), 9400))] * 300, connection=inbound)
    assert gateway.counters()["gauges"]["held_packets"] <= 256
    assert gateway.from_infiniband(udp(to_host(4)), connection=inbound).frames
    gateway.set_routes({"to": "192.0.2.0/24", "type": "blackhole"})


def test_icmp_is_rate_limited_but_too_big_has_its_own_allowance(gateway):
    expired, large = bytes(udp(to_peer(4, ttl=1))), udp(ip(4, HOST[4], PEER[4]), 2045)
    started = time.monotonic()
    answers = gateway.from_ethernet(*[expired] * 20000, large).ethernet
    allowance = 100 + 1000 * (time.monotonic() - started)
    assert 1 < len(answers) <= allowance + 1
    assert parse(answers[-1]).payload.code == 4
    assert gateway.counted("events")["icmp_rate_limited"] == 20001 - len(answers)

    # Each try uses up the tokens that the rate limiter has regained, so tries in quick succession would all fail.
    wait_for(lambda: len(gateway.from_ethernet(*[expired] * 20).frames) == 20, "the allowance", interval=0.2)
