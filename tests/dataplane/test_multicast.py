"""Tests routed multicast."""

import pytest
from scapy.layers.l2 import Ether

from tests.support.dataplane.gateway import TWO_WORKERS, with_one_and_two_workers
from tests.support.dataplane.more_links import add_vlan
from tests.support.dataplane.network import GID, HOST_MAC, path_to
from tests.support.dataplane.packets import HOST, PEER, after_a_hop, ethertype_of, ip, too_big_mtu, udp
from tests.support.dataplane.wires import Message

from .reassembly import assert_fragments_of

GROUP = {4: "239.129.2.3", 6: "ff05::123"}
MAC = {4: "01:00:5e:01:02:03", 6: "33:33:00:00:01:23"}
MGID = {4: "ff12:401b:ffff::f81:203", 6: "ff12:601b:ffff::123"}
BOTH = ["eth0", "ib0"]


def listen(gateway, family, links=BOTH, routed=BOTH, join=True):
    gateway.call("SetListeners", group=GROUP[family], links=links, routed=routed)
    if join:
        gateway.call("SetGroup", link="ib0", path=path_to(0xC005, dgid=MGID[family]), receive=True)


def frame(family, packet):
    return bytes(Ether(src=HOST_MAC, dst=MAC[family]) / packet)


def message(gateway, family, packet, **more):
    return Message(gateway.qpn, ethertype_of(packet) + bytes(2) + bytes(packet), destination_gid=MGID[family], **more)


def from_host(family, size=100, number=0, **fields):
    return udp(ip(family, HOST[family], GROUP[family], **fields), size, number)


def from_peer(family):
    return udp(ip(family, PEER[family], GROUP[family]))


@with_one_and_two_workers
def test_a_group_goes_to_every_listening_link_but_its_own(gateway, family):
    add_vlan(gateway)
    listen(gateway, family, [*BOTH, "eth1"], [*BOTH, "eth1"])
    output = gateway.send_frames(frame(family, from_host(family)))
    assert [(each.data[4:], each.destination_gid) for each in output.messages] == [
        (after_a_hop(from_host(family)), MGID[family])
    ]
    assert [each[18:] for each in output.frames] == [after_a_hop(from_host(family))]

    looped_back = message(gateway, family, from_host(family), source_gid=GID, remote_qpn=gateway.qpn + 1)
    output = gateway.send_messages(looped_back, message(gateway, family, from_peer(family)))
    assert not output.messages
    assert [(Ether(each).dst, each[-100:]) for each in output.frames] == [
        (MAC[family], after_a_hop(from_peer(family)))
    ] * 2
    assert gateway.counted("drops") == {"own_multicast": 1}


def test_what_may_not_be_routed_is_counted(gateway, family):
    listen(gateway, family)
    last_hop = from_host(family, **{"ttl" if family == 4 else "hlim": 1})
    assert not gateway.send_frames(frame(family, last_hop), frame(family, from_peer(family)))
    listen(gateway, family, links=["eth0"])
    assert not gateway.send_frames(frame(family, from_host(family)))
    listen(gateway, family, routed=["ib0"])
    assert not gateway.send_frames(frame(family, from_host(family)))
    assert gateway.counted("drops") == {"ttl_exceeded": 1, "reverse_path": 1, "no_listener": 2}


def test_packets_wait_for_the_join_in_order_and_other_links_get_them_once(gateway):
    add_vlan(gateway)
    listen(gateway, 4, ["ib0", "eth1"], [*BOTH, "eth1"], join=False)
    frames = [frame(4, from_host(4))[:-4] + number.to_bytes(4) for number in range(1000)]
    first = gateway.send_frames(*frames)
    assert (len(first.frames), first.messages) == (1000, [])
    assert gateway.event("group_wanted")["mgid"] == MGID[4]
    gateway.call("SetGroup", link="ib0", path=path_to(0xC005, dgid=MGID[4]), receive=False)
    later = gateway.collect(1000)
    assert ([int.from_bytes(data[-4:]) for data in later.infiniband], later.frames) == ([*range(1000)], [])


def test_an_oversize_datagram_is_fragmented_or_refused_by_the_groups_mtu(gateway):
    listen(gateway, 4)
    listen(gateway, 6)
    packet = from_host(4, 9000, flags=0)
    assert_fragments_of(packet, gateway.send_frames(frame(4, packet)).infiniband, 2044)
    output = gateway.send_frames(frame(4, from_host(4, 2045)), frame(6, from_host(6, 2045)))
    assert ([*map(too_big_mtu, output.ethernet)], output.messages) == ([2044], [])
    assert gateway.counted("drops") == {"too_big": 2}


@pytest.mark.parametrize("count", [20_000, pytest.param(4_000_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("shape", [TWO_WORKERS])
def test_two_workers_neither_reorder_nor_repeat(gateway, count):
    """Sends in both directions at once. The last four bytes of each datagram are its sequence number."""
    listen(gateway, 4)
    batch, outward, inward = 800, frame(4, from_host(4, 128))[:-4], message(gateway, 4, from_peer(4)).data[:-4]
    for start in range(0, count, batch):
        numbers = [number.to_bytes(4) for number in range(start, start + batch)]
        gateway.ethernet.send([outward + number for number in numbers], queue=1)
        gateway.infiniband.send([Message(gateway.qpn, inward + number, destination_gid=MGID[4]) for number in numbers])
        output = gateway.collect(2 * batch)
        assert [data[-4:] for data in output.frames] == numbers
        assert [each.data[-4:] for each in output.messages] == numbers
    assert not gateway.output()
    assert gateway.counted("drops") == {}
