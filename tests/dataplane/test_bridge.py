"""Tests a bridge, which makes one subnet of an Ethernet link and an InfiniBand link."""

import ipaddress

import pytest
from scapy.contrib.igmp import IGMP
from scapy.layers.inet import TCP
from scapy.layers.inet6 import (
    ICMPv6ND_NA,
    ICMPv6ND_NS,
    ICMPv6ND_Redirect,
    ICMPv6NDOptDstLLAddr,
    ICMPv6NDOptSrcLLAddr,
    IPv6,
)
from scapy.layers.l2 import ARP, Ether

from tests.support.dataplane.gateway import TWO_WORKERS, Gateway
from tests.support.dataplane.network import BRIDGE_MAC, BROADCAST, HOST_MAC, ipoib_arp, link_address, path_to
from tests.support.dataplane.packets import EVERYONE, PEER, after_a_hop, ip, mss_of, nd_option, parse, too_big_mtu, udp
from tests.support.dataplane.process import wait_for
from tests.support.dataplane.wires import Message

from .bridged import ARP_HEADER, NEAR, OWN, BridgedGateway

IPV6_HEADER = b"\x86\xdd\0\0"
NOBODY = "00:00:00:00:00:00"
RIVAL_MAC = "02:00:00:00:00:77"


@pytest.fixture
def bridge(gateway):
    return BridgedGateway(gateway)


def nd(source, destination):
    return IPv6(src=source, dst=destination, hlim=255)


def test_packets_cross_unchanged_and_are_fitted(bridge, family):
    last_hop = {"ttl": 1} if family == 4 else {"hlim": 1}
    out, back = ip(family, NEAR[family], PEER[family]), ip(family, PEER[family], NEAR[family])
    # The first packet takes the slow path, and the second takes the fast path.
    for packet in udp(out), udp(out), udp(ip(family, NEAR[family], PEER[family], **last_hop)):
        assert bridge.from_ethernet(packet).infiniband == [bytes(packet)]
    assert bridge.from_infiniband(udp(back), udp(back)).ethernet == [bytes(udp(back))] * 2
    [syn] = bridge.from_ethernet(out / TCP(flags="S", options=[("MSS", 8940)])).infiniband
    assert mss_of(syn) == {4: 2004, 6: 1984}[family]
    [refusal] = bridge.from_ethernet(udp(out, 2045)).ethernet
    assert (too_big_mtu(refusal), parse(refusal).src) == (2044, OWN[family])

    # A packet that leaves by the member it arrived on has been routed, so its TTL drops. That also holds on the fast
    # path, where it uses the same adjacency as bridged packets.
    astray = udp(ip(family, "198.51.100.77" if family == 4 else "2001:db8:b::77", NEAR[family]))
    assert bridge.from_ethernet(astray, astray).ethernet == [after_a_hop(astray)] * 2
    link_local = udp(ip(6, "fe80::10", "fe80::11"))
    assert bridge.from_ethernet(link_local).infiniband == [bytes(link_local)]


def test_arp_is_relayed_with_our_address_and_only_the_real_host_answers(bridge):
    for target in "203.0.113.9", OWN[4], PEER[4]:
        bridge.to_ethernet(ARP(hwsrc=HOST_MAC, psrc=NEAR[4], pdst=target), EVERYONE)
    asked = bridge.collect(1)
    assert not asked.frames
    assert asked.infiniband == [ipoib_arp(1, bridge.link_address, NEAR[4], bytes(20), PEER[4])]
    assert asked.messages[0].destination_gid == BROADCAST

    bridge.arp_from_peer(2, PEER[4], NEAR[4])
    reply = ARP(op=2, hwsrc=bridge.mac, psrc=PEER[4], hwdst=HOST_MAC, pdst=NEAR[4])
    assert bridge.collect(1).frames == [bytes(Ether(src=bridge.mac, dst=HOST_MAC) / reply)]

    bridge.arp_from_peer(1, PEER[4], "198.51.100.20", BROADCAST)
    request = ARP(hwsrc=bridge.mac, psrc=PEER[4], hwdst=NOBODY, pdst="198.51.100.20")
    assert bridge.collect(1).frames == [bytes(Ether(src=bridge.mac, dst=EVERYONE) / request)]
    bridge.to_ethernet(ARP(op=2, hwsrc=HOST_MAC, psrc="198.51.100.20", hwdst=bridge.mac, pdst=PEER[4]))
    [answer] = bridge.collect(1).messages
    assert answer.data[4:] == ipoib_arp(2, bridge.link_address, "198.51.100.20", bridge.peer.link_address, PEER[4])
    assert answer.remote_qpn == bridge.peer.qpn


def test_arp_may_call_ethernet_ieee_802_but_nothing_else(bridge):
    for hardware in 15, 32, 6:
        bridge.to_ethernet(ARP(hwtype=hardware, hwlen=6, hwsrc=HOST_MAC, psrc=NEAR[4], pdst=PEER[4]), EVERYONE)
    assert bridge.collect(1).infiniband == [ipoib_arp(1, bridge.link_address, NEAR[4], bytes(20), PEER[4])]
    assert Ether(bridge.twins["br0"].receive()).hwtype == 6
    assert bridge.counted("drops") == {"bad_resolution": 2}

    bridge.to_ethernet(ARP(hwtype=6, hwlen=6, op=2, hwsrc=HOST_MAC, psrc=NEAR[4], hwdst=bridge.mac, pdst=PEER[4]))
    assert bridge.collect(1).infiniband == [
        ipoib_arp(2, bridge.link_address, NEAR[4], bridge.peer.link_address, PEER[4])
    ]


def test_nd_is_relayed_with_our_address(bridge):
    solicitation = nd(NEAR[6], "ff02::1:ff00:11") / ICMPv6ND_NS(tgt=PEER[6])
    bridge.to_ethernet(solicitation / ICMPv6NDOptSrcLLAddr(lladdr=HOST_MAC), "33:33:ff:00:00:11")
    [asked] = bridge.collect(1).messages
    assert (asked.data[4:], asked.destination_gid) == (
        bytes(solicitation / nd_option(1, bridge.link_address)),
        BROADCAST,
    )

    advertisement = nd(PEER[6], NEAR[6]) / ICMPv6ND_NA(tgt=PEER[6], S=1)
    bridge.to_infiniband(IPV6_HEADER, advertisement / nd_option(2, bridge.peer.link_address))
    expected = Ether(src=bridge.mac, dst=HOST_MAC) / advertisement / ICMPv6NDOptDstLLAddr(lladdr=bridge.mac)
    assert bridge.collect(1).frames == [bytes(expected)]

    # ND is still translated when the target has a fast-path adjacency, so no Ethernet MAC reaches InfiniBand.
    bridge.from_ethernet(udp(ip(6, NEAR[6], PEER[6])))
    check = nd(NEAR[6], PEER[6]) / ICMPv6ND_NS(tgt=PEER[6])
    bridge.to_ethernet(nd(NEAR[6], PEER[6]) / ICMPv6ND_Redirect())
    bridge.to_ethernet(check / ICMPv6NDOptSrcLLAddr(lladdr=HOST_MAC) / ICMPv6NDOptSrcLLAddr(lladdr=HOST_MAC))
    bridge.to_ethernet(check / ICMPv6NDOptSrcLLAddr(lladdr=HOST_MAC))
    [checked] = bridge.collect(1).messages
    assert (checked.data[4:], checked.remote_qpn) == (bytes(check / nd_option(1, bridge.link_address)), bridge.peer.qpn)
    assert bridge.counted("drops") == {"bridge_redirect": 1, "bad_resolution": 1}


def test_duplicate_detection_and_announcements_cross(bridge):
    bridge.to_ethernet(ARP(hwsrc=HOST_MAC, psrc="0.0.0.0", pdst=PEER[4]), EVERYONE)
    assert bridge.collect(1).infiniband == [ipoib_arp(1, bridge.link_address, "0.0.0.0", bytes(20), PEER[4])]
    assert bridge.event("neighbour_stale")["address"] == PEER[4]
    bridge.arp_from_peer(2, PEER[4], "0.0.0.0")
    [defence] = bridge.collect(1).frames
    assert (Ether(defence).dst, Ether(defence).psrc, Ether(defence).op) == (HOST_MAC, PEER[4], 2)

    probe = nd("::", "ff02::1:ff00:10") / ICMPv6ND_NS(tgt=NEAR[6])
    bridge.to_infiniband(IPV6_HEADER, probe, "ff12:601b:ffff::1:ff00:10")
    assert bridge.collect(1).frames == [bytes(Ether(src=bridge.mac, dst="33:33:ff:00:00:10") / probe)]
    announcement = nd(NEAR[6], "ff02::1") / ICMPv6ND_NA(tgt=NEAR[6], S=0)
    bridge.to_ethernet(announcement / ICMPv6NDOptDstLLAddr(lladdr=HOST_MAC), "33:33:00:00:00:01")
    assert bridge.collect(1).infiniband == [bytes(announcement / nd_option(2, bridge.link_address))]

    bridge.arp_from_peer(1, NEAR[4], NEAR[4], BROADCAST)
    assert bridge.collect(1).ethernet == [bytes(ARP(hwsrc=bridge.mac, psrc=NEAR[4], hwdst=NOBODY, pdst=NEAR[4]))]


def test_nd_from_another_place_casts_doubt_on_the_neighbour(bridge):
    solicitation = nd(PEER[6], "ff02::1:ff00:12") / ICMPv6ND_NS(tgt="2001:db8:b::12")
    bridge.to_ethernet(solicitation / ICMPv6NDOptSrcLLAddr(lladdr=HOST_MAC), "33:33:ff:00:00:12")
    assert bridge.event("neighbour_stale") == {"type": "neighbour_stale", "link": "br0", "address": PEER[6]}


def test_linux_lives_on_every_member_and_those_who_answer_it_are_introduced(bridge):
    bridge.twins["br0"].send(Ether(src=BRIDGE_MAC, dst=EVERYONE) / ARP(hwsrc=BRIDGE_MAC, psrc=OWN[4], pdst=NEAR[4]))
    asked = bridge.collect(2)
    assert asked.frames == [
        bytes(Ether(src=bridge.mac, dst=EVERYONE) / ARP(hwsrc=bridge.mac, psrc=OWN[4], pdst=NEAR[4]))
    ]
    assert asked.infiniband == [ipoib_arp(1, bridge.link_address, OWN[4], bytes(20), NEAR[4])]

    reply = ARP(op=2, hwsrc=HOST_MAC, psrc=NEAR[4], hwdst=bridge.mac, pdst=OWN[4])
    bridge.to_ethernet(reply)
    assert bridge.twins["br0"].receive() == bytes(Ether(src=HOST_MAC, dst=BRIDGE_MAC) / reply)
    assert bridge.collect(1).infiniband == [ipoib_arp(1, bridge.link_address, NEAR[4], bytes(20), NEAR[4])]
    bridge.to_ethernet(nd(NEAR[6], OWN[6]) / ICMPv6ND_NA(tgt=NEAR[6], S=1) / ICMPv6NDOptDstLLAddr(lladdr=HOST_MAC))
    introduction = nd(NEAR[6], "ff02::1") / ICMPv6ND_NA(tgt=NEAR[6], S=0) / nd_option(2, bridge.link_address)
    assert bridge.collect(1).infiniband == [bytes(introduction)]

    for mac, address in (HOST_MAC, NEAR[4]), (bridge.peer.mac, PEER[4]):
        bridge.twins["br0"].send(Ether(src=BRIDGE_MAC, dst=mac) / udp(ip(4, OWN[4], address)))
    sent = bridge.collect(2)
    assert [parse(data).dst for data in sent.ethernet + sent.infiniband] == [NEAR[4], PEER[4]]


def test_probing_a_host_every_second_does_not_flood_the_other_members(bridge):
    def answer(target):
        bridge.to_ethernet(ARP(op=2, hwsrc=HOST_MAC, psrc=NEAR[4], hwdst=bridge.mac, pdst=target))
        bridge.twins["br0"].receive()

    for _ in range(10):
        answer(OWN[4])
    assert bridge.call("FindMember", link="br0", mac=HOST_MAC) == {"member": "eth0"}
    assert bridge.call("FindMember", link="br0", mac="02:00:00:00:77:77") == {}
    bridge.twins["br0"].send(Ether(src=BRIDGE_MAC, dst=HOST_MAC) / ARP(hwsrc=BRIDGE_MAC, psrc="0.0.0.0", pdst=NEAR[4]))
    sent = bridge.collect(4)
    assert (len(sent.infiniband), len(sent.frames)) == (3, 1)
    answer("0.0.0.0")
    bridge.twins["br0"].send(Ether(src=BRIDGE_MAC, dst=bridge.peer.mac) / udp(ip(4, OWN[4], PEER[4])))
    assert [parse(each).dst for each in bridge.collect(1).infiniband] == [PEER[4]]


def test_broadcasts_and_link_local_groups_cross_but_igmp_does_not(bridge):
    bridge.call("SetGroup", link="ib0", path=path_to(0xC001, dgid="ff12:401b:ffff::fb"), receive=True)
    packets = [udp(ip(4, NEAR[4], to, ttl=1)) for to in ("198.51.100.255", "255.255.255.255", "224.0.0.251")]
    report = ip(4, NEAR[4], "239.1.2.3", ttl=1) / IGMP(type=0x16, gaddr="239.1.2.3")
    for packet in report, *packets:
        bridge.to_ethernet(packet, EVERYONE)
    crossed = bridge.collect(3)
    assert (crossed.infiniband, crossed.frames) == ([*map(bytes, packets)], [])
    assert [message.destination_gid for message in crossed.messages] == [BROADCAST, BROADCAST, "ff12:401b:ffff::fb"]
    assert [bridge.twins["br0"].receive()[14:] for _ in range(4)] == [*map(bytes, [report, *packets])]
    assert bridge.event("report_heard") == {"type": "report_heard", "link": "eth0", "packet": bytes(report).hex()}

    bridge.call("SetListeners", group="239.1.2.3", links=["eth0"], routed=[])
    wide = udp(ip(4, PEER[4], "239.1.2.3", ttl=1))
    bridge.to_infiniband(b"\x08\0\0\0", wide, "ff12:401b:ffff::f01:203")
    assert bridge.collect(1).frames == [bytes(Ether(src=bridge.mac, dst="01:00:5e:01:02:03") / wide)]


def probe_of(bridge):
    wait_for(lambda: bridge.output() is not None and bridge.probes.frames, "a probe")
    return int.from_bytes(bridge.probes.frames[-1][-4:])


def hear_rival(bridge, identity, is_open):
    target = str(ipaddress.IPv4Address(identity << 6 | is_open))
    bridge.to_ethernet(ARP(hwsrc=RIVAL_MAC, psrc="0.0.0.0", pdst=target), EVERYONE)
    rival = link_address(0, 0x77, "fe80::77")
    bridge.to_infiniband(ARP_HEADER, ipoib_arp(1, rival, "0.0.0.0", bytes(20), target), BROADCAST)


def test_a_second_gateway_is_noticed_and_exactly_one_gives_way(bridge):
    own = probe_of(bridge) >> 6
    packet = udp(ip(4, NEAR[4], PEER[4]))
    # A gateway that is not yet forwarding must give way, even if it has the lower ID.
    hear_rival(bridge, own - 1, is_open=False)
    wait_for(lambda: bridge.link("br0").get("rival") == RIVAL_MAC, "the rival")
    assert bridge.link("br0")["members"] == {"eth0": "open", "ib0": "open"}
    assert bridge.from_ethernet(packet).infiniband == [bytes(packet)]

    # If both gateways are forwarding, the one with the lower ID carries on.
    bridge.wait_for_members(lambda: hear_rival(bridge, own - 1, is_open=True), eth0="open", ib0="yielding")
    hear_rival(bridge, own - 1, is_open=True)
    bridge.forget_counts()
    bridge.arp_from_peer(1, PEER[4], NEAR[4], BROADCAST)
    bridge.to_ethernet(ARP(hwsrc=HOST_MAC, psrc=NEAR[4], pdst=PEER[4]), EVERYONE)
    bridge.to_ethernet(udp(ip(4, NEAR[4], "255.255.255.255")), EVERYONE)
    bridge.to_ethernet(packet)
    bridge.to_infiniband(b"\x08\0\0\0", udp(ip(4, PEER[4], NEAR[4])))
    wait_for(lambda: bridge.counted("drops") == {"bridge_blocked": 3}, "the drops")
    assert not bridge.output()

    bridge.wait_for_members(eth0="open", ib0="open")
    assert bridge.from_ethernet(packet).infiniband == [bytes(packet)]


def test_a_member_that_hears_another_is_blocked(bridge):
    echo = ipoib_arp(1, bridge.peer.link_address, "0.0.0.0", bytes(20), probe_of(bridge))
    bridge.wait_for_members(lambda: bridge.to_infiniband(ARP_HEADER, echo, BROADCAST), eth0="open", ib0="looped")


def carry(sender, receiver):
    """Delivers one gateway's output to the other, as the two switches would. Returns that output without the probes."""
    output = sender.output()
    frames, messages = sender.probes.frames + output.frames, sender.probes.messages + output.messages
    sender.probes.frames, sender.probes.messages = [], []
    if frames:
        receiver.ethernet.send(frames)
    if messages:
        receiver.infiniband.send([Message(receiver.qpn, each.data, destination_gid=BROADCAST) for each in messages])
    return output


def test_two_real_gateways_side_by_side_end_a_storm_and_pass_a_broadcast_once(bridge, rigs):
    other = BridgedGateway(Gateway(*rigs(TWO_WORKERS)), gid="fe80::200:0:0:102")
    pair, broadcast = [(bridge, other), (other, bridge)], udp(ip(4, NEAR[4], "255.255.255.255"))

    def crossings():
        return sum(len((output := carry(*each)).frames) + len(output.messages) for each in pair)

    def has_settled():
        crossings()
        links = [each.link("br0") for each in (bridge, other)]
        states = sorted(link["members"]["ib0"] for link in links)
        return [link.get("rival") for link in links] == [other.mac, bridge.mac] and states == ["open", "yielding"]

    try:
        # Both gateways are forwarding when they are connected, so this broadcast loops until one of them gives way.
        bridge.to_ethernet(broadcast, EVERYONE)
        wait_for(has_settled, "one to give way")
        wait_for(lambda: not crossings() + crossings(), "the storm to end")
        heard = [each.send_frames(Ether(src=HOST_MAC, dst=EVERYONE) / broadcast) for each in (bridge, other)]
        assert sorted((each.frames, each.infiniband) for each in heard) == [([], []), ([], [bytes(broadcast)])]
    finally:
        other.dismantle()


def set_role(bridge, role):
    bridge.call("SetLink", name="br0", mtu=65520, ipv4_source=OWN[4], ipv6_source=OWN[6], role=role)


def test_a_former_master_passes_only_unicast_and_then_nothing(bridge):
    packet, broadcast = udp(ip(4, NEAR[4], PEER[4])), udp(ip(4, NEAR[4], "255.255.255.255"))
    set_role(bridge, "standby")
    assert bridge.link("br0")["members"] == {"eth0": "open", "ib0": "leaving"}
    bridge.to_ethernet(ARP(hwsrc=HOST_MAC, psrc=NEAR[4], pdst=PEER[4]), EVERYONE)
    bridge.to_ethernet(broadcast, EVERYONE)
    assert bridge.from_ethernet(packet).infiniband == [bytes(packet)]
    bridge.wait_for_members(eth0="open", ib0="standby")
    assert not bridge.output()
    assert not bridge.from_ethernet(packet).infiniband
    hear_rival(bridge, 1, is_open=True)
    assert "rival" not in bridge.link("br0")


def test_a_new_master_waits_until_the_former_has_stopped_and_then_announces_hosts_on_ethernet(bridge):
    set_role(bridge, "standby")
    bridge.wait_for_members(eth0="open", ib0="standby")

    # The partner is heard before the role changes. If this gateway opened its member first, both would forward, and the
    # one with the lower ID would carry on.
    bridge.wait_for_members(
        lambda: (hear_rival(bridge, 1, is_open=True), set_role(bridge, "master")), eth0="open", ib0="yielding"
    )
    bridge.wait_for_members(lambda: hear_rival(bridge, 1, is_open=False), eth0="open", ib0="open")
    assert "rival" not in bridge.link("br0")
    bridge.output()
    bridge.arp_from_peer(2, PEER[4], OWN[4])
    frames = []
    wait_for(lambda: frames.extend(bridge.output().frames) or frames, "the announcement")
    [announcement] = map(Ether, frames)
    assert (announcement.dst, announcement[ARP].psrc, announcement[ARP].hwsrc) == (EVERYONE, PEER[4], bridge.mac)
