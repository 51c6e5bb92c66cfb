"""Tests that the dataplane remembers whose packets it drops, wherever on their way that happens."""

import itertools
import re

import pytest
from scapy.layers.l2 import ARP, Dot1Q, Ether

from appliance.capture.drops import MAX_PAIRS, describe, from_dataplane
from tests.support.dataplane.gateway import TWO_WORKERS, with_one_and_two_workers
from tests.support.dataplane.network import HOST_MAC
from tests.support.dataplane.packets import HOST, PEER, ethertype_of, ip, mac_bytes, to_host, to_peer, udp
from tests.support.dataplane.process import BUILD, wait_for
from tests.support.dataplane.wires import Kind, Message

NOWHERE = {4: "203.0.113.%d", 6: "2001:db8:f::%d"}
STRANGER = "02:00:00:00:00:77"


def remembered(gateway, reason):
    """Returns the samples of that reason as applianced describes them, with the latest first."""
    found = (from_dataplane(each) for each in gateway.call("GetDrops")["drops"] if each["reason"] == reason)
    return [describe(each) for each in sorted(found, key=lambda each: each.seconds_ago)]


def assert_latest(gateway, reason, **wanted):
    wait_for(lambda: gateway.counted("drops").get(reason), f"a drop for {reason}")
    latest = remembered(gateway, reason)[0]
    assert {name: latest[name] for name in wanted} == wanted


@with_one_and_two_workers
def test_a_drop_has_its_addresses_ports_link_and_sender(gateway, family):
    nowhere = NOWHERE[family] % 1
    gateway.from_ethernet(udp(ip(family, HOST[family], nowhere), number=7))
    flow = {"destination": nowhere, "protocol": "udp", "source_port": 40000, "destination_port": 41007}
    assert_latest(gateway, "no_route", source=HOST[family], link="eth0", leaving=False, source_mac=HOST_MAC, **flow)

    data = bytes(udp(ip(family, PEER[family], nowhere), number=7))
    gateway.send_messages(Message(gateway.qpn, ethertype_of(data) + bytes(2) + data, lid=11))
    assert_latest(gateway, "no_route", source=PEER[family], link="ib0", source_mac=None, source_lid=11, **flow)


def test_a_malformed_packet_still_has_its_sender(gateway):
    gateway.from_ethernet(udp(to_peer(4, len=500)))
    assert_latest(gateway, "truncated", source=HOST[4], destination=PEER[4], source_mac=HOST_MAC)
    gateway.send_frames(gateway.frame(udp(to_peer(6)))[:30])
    assert_latest(gateway, "truncated", source=HOST_MAC, destination=gateway.mac, link="eth0")
    gateway.send_messages(Message(gateway.qpn, b"\x08\0\0\0", lid=12))
    assert_latest(gateway, "truncated", source=None, packet="unreadable", link="ib0", source_lid=12)


def test_frames_that_reach_no_link_have_their_macs_and_their_vlan(gateway):
    # The payload begins like an IPv4 header, as that of spanning tree does.
    gateway.send_frames(Ether(src=HOST_MAC, dst=STRANGER, type=0x88B5) / (b"\x42" * 50))
    assert_latest(gateway, "other_host", source=HOST_MAC, destination=STRANGER, protocol=None)
    assert remembered(gateway, "other_host")[0]["packet"] == f"{HOST_MAC} > {STRANGER} EtherType 0x88b5"

    gateway.send_frames(Ether(src=STRANGER, dst=gateway.mac) / Dot1Q(vlan=99) / ARP(psrc="192.0.2.77", pdst=HOST[4]))
    ends = {"source": "192.0.2.77", "destination": HOST[4], "source_mac": STRANGER}
    assert_latest(gateway, "unknown_vlan", protocol="arp", vlan=99, link="eth0", **ends)


def test_a_message_without_ip_has_its_lid(gateway):
    gateway.send_messages(Message(gateway.qpn, b"\x88\xb5\0\0" + b"\x45" * 50, lid=13))
    assert_latest(gateway, "unknown_protocol", packet="EtherType 0x88b5", source_lid=13, link="ib0")


def test_a_packet_that_waited_in_vain_is_remembered(gateway):
    gateway.from_ethernet(udp(ip(4, HOST[4], "198.51.100.77")))
    gateway.call("FailNeighbour", link="ib0", address="198.51.100.77")
    assert_latest(gateway, "neighbour_failed", source=HOST[4], destination="198.51.100.77", source_mac=HOST_MAC)


@with_one_and_two_workers
@pytest.mark.parametrize("tag", [b"", b"\x81\0\0\0"], ids=["untagged", "tagged"])
def test_a_send_that_the_adapter_fails_is_remembered(gateway, family, tag):
    """The last of these takes the fast path, which leaves its mbuf as some earlier packet had it."""
    connection = gateway.connect(gateway.peer)
    gateway.infiniband.command(Kind.FREEZE, connection.qpn)
    gateway.output()
    for number in range(3):
        frame = gateway.frame(udp(to_peer(family), number=number))
        gateway.send_frames(frame[:12] + tag + frame[12:])
    gateway.close_connection(connection, drain=False)
    ends = {"source": HOST[family], "destination": PEER[family], "destination_port": 41002}
    assert_latest(gateway, "connection_failed", link="ib0", leaving=True, **ends)


def test_a_frame_that_a_slow_port_has_no_room_for_is_remembered(gateway, family):
    gateway.ethernet.set_slow(True)
    try:
        gateway.from_infiniband(*[bytes(udp(to_host(family), 2000))] * 2000)
    finally:
        gateway.ethernet.set_slow(False)
    gateway.remove_links()
    ends = {"source": PEER[family], "destination": HOST[family]}
    assert_latest(gateway, "ethernet_queue_full", link="eth0", leaving=True, source_mac=None, **ends)


def test_what_the_main_thread_drops_is_remembered(gateway, family):
    packet = bytes(udp(to_host(family)))
    gateway.call("SetProofs", proofs=[])
    gateway.twins["eth0"].send(mac_bytes(HOST_MAC) + bytes(6) + ethertype_of(packet) + packet)
    ends = {"source": PEER[family], "destination": HOST[family]}
    assert_latest(gateway, "rules_missing", link="eth0", leaving=True, source_mac=None, **ends)


@with_one_and_two_workers
def test_only_the_latest_pairs_are_kept(gateway):
    def pairs():
        return [each["destination"] for each in remembered(gateway, "blackhole")]

    gateway.set_routes({"to": "203.0.113.0/24", "type": "blackhole"})
    destinations = [NOWHERE[4] % number for number in range(1, 2 * MAX_PAIRS)]
    for each in destinations:
        gateway.from_ethernet(udp(ip(4, HOST[4], each)))
    assert pairs() == destinations[::-1][:MAX_PAIRS]


@pytest.mark.parametrize("shape", [TWO_WORKERS], ids=["two"])
def test_a_flood_is_counted_whole_but_sampled_and_hides_no_other_sender(gateway):
    """The flood has many flows of one pair, which come in by both workers."""

    def seen():
        return {each["source"]: each["seen"] for each in remembered(gateway, "prohibited")}

    def is_sampled():
        gateway.send_frames(*flood)
        sent = next(rounds) * len(flood)
        assert gateway.counted("drops")["prohibited"] == 1 + sent
        return seen()["192.0.2.66"] < sent

    gateway.set_routes({"to": "203.0.113.0/24", "type": "prohibit"})
    gateway.from_ethernet(udp(ip(4, "192.0.2.65", NOWHERE[4] % 1)))
    flood = [gateway.frame(udp(ip(4, "192.0.2.66", NOWHERE[4] % 1), number=each)) for each in range(40)] * 10
    rounds = itertools.count(1)
    wait_for(is_sampled, "a drop that is not sampled")
    assert seen()["192.0.2.65"] == 1


def test_no_drop_is_counted_past_the_recorder():
    sources = [path for path in (BUILD.parent / "dataplane").glob("*/*.[ch]") if path.name != "counters.c"]
    assert len(sources) > 100
    assert [path.name for path in sources if re.search(r"counters\.drops\[", path.read_text())] == []
