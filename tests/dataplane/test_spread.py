"""Each host is told the link address of its own seat, and nothing that the gateway broadcasts moves it."""

import pytest
from scapy.layers.inet6 import ICMPv6ND_NA, ICMPv6ND_NS, ICMPv6ND_RA, ICMPv6NDOptDstLLAddr, ICMPv6NDOptSrcLLAddr, IPv6
from scapy.layers.l2 import ARP, Ether

from tests.support.dataplane.gateway import TWO_WORKERS
from tests.support.dataplane.network import BROADCAST, BROADCAST_MLID, TWIN_MAC, ipoib_arp, path_to
from tests.support.dataplane.packets import ARP_TYPE, HOST, checksums_are_right, ip, udp
from tests.support.dataplane.process import Refused, wait_for
from tests.support.dataplane.wires import Kind, Message

from .seats import REPLY, REQUEST, ROUTER, Hosts, address_of, word_of

pytestmark = pytest.mark.parametrize("shape", [TWO_WORKERS], ids=["two workers"])

IPV4 = b"\x08\0\0\0"
ALL_NODES, DEVICE_FATAL = "ff12:601b:ffff::1", 8


@pytest.fixture
def hosts(gateway):
    hosts = Hosts(gateway)
    hosts.add_port(1)
    return hosts


@pytest.fixture
def four(hosts):
    """Returns a peer for each seat."""
    return [hosts.add(20 + 2 * slot + worker, slot, worker) for slot in range(2) for worker in range(2)]


def from_linux(hosts, packet, to):
    hosts.twin.send(Ether(src=TWIN_MAC, dst=to) / packet)


def test_answers_carry_each_hosts_own_link_address_and_every_seat_forwards(gateway, hosts, four, family):
    assert len({hosts.seat_of(peer) for peer in four}) == 4
    for peer in four:
        if family == 4:
            hosts.linux_sends_arp(REPLY, address_of(peer), peer.mac)
        else:
            answer = ICMPv6ND_NA(tgt=ROUTER[6], S=1) / ICMPv6NDOptDstLLAddr(lladdr=TWIN_MAC)
            from_linux(hosts, IPv6(src=ROUTER[6], dst="2001:db8:b::20", hlim=255) / answer, peer.mac)
        [message] = gateway.collect(1).messages
        assert (word_of(message).to, word_of(message).link_address) == (peer.lid, hosts.seat_of(peer))
        assert family == 4 or checksums_are_right(message.data[4:])

        packet = IPV4 + bytes(udp(ip(4, address_of(peer), HOST[4])))
        assert len(gateway.send_messages(Message(hosts.qpn_of(peer), packet)).frames) == 1
        [sent] = gateway.from_ethernet(udp(ip(4, HOST[4], address_of(peer)))).messages
        assert sent.qpn in gateway.port(slot=peer.slot)["qpns"]
    [port] = (each for each in gateway.counters()["link_ports"] if each["slot"] == 1)
    assert (port["rx_packets"], port["rx_bytes"]) == (2, 200)


def test_a_request_is_broadcast_as_a_probe_and_the_host_that_answers_gets_the_real_one(gateway, hosts, four):
    peer = four[3]
    hosts.linux_sends_arp(REQUEST, address_of(peer))
    probe = hosts.wait_for(lambda word: word.kind == "request")
    assert (probe.to, probe.sender, probe.target) == (None, "0.0.0.0", address_of(peer))

    hosts.answer(peer, address_of(peer), to="0.0.0.0")
    real = hosts.wait_for(lambda word: word.kind == "request")
    assert (real.to, real.sender, real.link_address) == (peer.lid, ROUTER[4], hosts.seat_of(peer))
    hosts.answer(peer, address_of(peer), to=ROUTER[4])
    assert Ether(hosts.twin.receive())[ARP].pdst == ROUTER[4], "Linux gets only the answer to its own request"


def test_linux_gets_the_answer_to_a_probe_of_its_own(hosts, four):
    hosts.linux_sends_arp(REQUEST, address_of(four[1]), sender="0.0.0.0")
    hosts.wait_for(lambda word: word.kind == "request")
    hosts.answer(four[1], address_of(four[1]), to="0.0.0.0")
    assert Ether(hosts.twin.receive())[ARP].pdst == "0.0.0.0"


def test_a_proxy_is_found_by_one_ordinary_request_and_the_hosts_are_spread_again(gateway, hosts, four):
    def ask():
        hosts.linux_sends_arp(REQUEST, "198.51.100.200")
        return gateway.counted("events").get("asked_for_proxies")

    wait_for(ask, "the address to count as silent", 0.3)
    assert hosts.wait_for(lambda word: word.to is None and word.sender == ROUTER[4]).target == "198.51.100.200"
    proxy = four[2]
    hosts.answer(proxy, "198.51.100.200", to=ROUTER[4])
    hosts.wait_until_all_are_told(four, ROUTER[4])

    hosts.linux_sends_arp(REQUEST, "198.51.100.201")
    assert hosts.wait_for(lambda word: word.target == "198.51.100.201" and word.sender == ROUTER[4]).to == proxy.lid


def test_an_announcement_is_broadcast_and_then_each_host_is_told_its_seat(hosts, four):
    hosts.linux_sends_arp(REQUEST, ROUTER[4])
    assert hosts.wait_for(lambda word: word.sender == ROUTER[4]).to is None
    hosts.wait_until_all_are_told(four, ROUTER[4])


def test_a_router_advertisement_has_no_link_address(gateway, hosts):
    gateway.call("SetGroup", link="ib0", path=path_to(BROADCAST_MLID + 1, dgid=ALL_NODES), receive=True)
    advertisement = ICMPv6ND_RA(routerlifetime=77) / ICMPv6NDOptSrcLLAddr(lladdr=TWIN_MAC)
    from_linux(hosts, IPv6(src="fe80::1", dst="ff02::1", hlim=255) / advertisement, "33:33:00:00:00:01")
    # The fixture's peer may be told its seat at the same time, by unicast.
    [sent] = wait_for(lambda: [x.data[4:] for x in gateway.output().messages if x.destination_gid], "the multicast")
    assert (len(sent), IPv6(sent).plen, IPv6(sent).routerlifetime, checksums_are_right(sent)) == (56, 16, 77, True)


def test_a_solicitation_keeps_its_source_and_whoever_answers_is_told_its_seat(gateway, hosts, four):
    gateway.call("SetGroup", link="ib0", path=path_to(0xC002, dgid="ff12:601b:ffff::1:ff00:23"), receive=False)
    solicitation = ICMPv6ND_NS(tgt="2001:db8:b::23") / ICMPv6NDOptSrcLLAddr(lladdr=TWIN_MAC)
    from_linux(hosts, IPv6(src=ROUTER[6], dst="ff02::1:ff00:23", hlim=255) / solicitation, "33:33:ff:00:00:23")
    assert hosts.wait_for(lambda word: word.kind == "request").sender == ROUTER[6]

    option = bytes([2, 3, 0, 0]) + four[3].link_address
    answer = IPv6(src="2001:db8:b::23", dst=ROUTER[6], hlim=255) / ICMPv6ND_NA(tgt="2001:db8:b::23", S=1) / option
    gateway.infiniband.send([Message(gateway.qpn, b"\x86\xdd\0\0" + bytes(answer))])
    hosts.wait_until_told(four[3], [ROUTER[6]])


def test_a_host_that_sends_to_another_seat_is_told_again(gateway, hosts, four):
    packet = IPV4 + bytes(udp(ip(4, address_of(four[3]), HOST[4])))
    gateway.forget_counts()

    def stray():
        gateway.infiniband.send([Message(gateway.qpn, packet)])
        return gateway.counted("events").get("seats_told")

    wait_for(stray, "a packet to be sampled", 0.01)
    hosts.wait_until_told(four[3])


def test_an_address_that_another_host_has_claimed_is_no_longer_announced(gateway, hosts, four):
    claim = ipoib_arp(REQUEST, four[0].link_address, ROUTER[4], bytes(20), ROUTER[4])
    gateway.infiniband.send([Message(gateway.qpn, ARP_TYPE + bytes(2) + claim)])
    hosts.twin.receive()
    four[3].worker = 0
    gateway.set_peer(four[3])
    assert hosts.wait_for(lambda word: word.to == four[3].lid).sender == ROUTER[6]


def test_a_new_master_tells_the_seats_before_the_route_of_its_address_has_come(gateway, hosts, four):
    gateway.call("SetLink", name="ib0", mtu=2044, routers=["198.51.100.99"])
    hosts.linux_sends_arp(REQUEST, "198.51.100.99", sender="198.51.100.99")
    hosts.wait_until_all_are_told(four, "198.51.100.99")


def test_no_probe_is_sent_for_an_address_that_a_host_is_checking_for_itself(gateway, hosts, four):
    probe = ipoib_arp(REQUEST, four[0].link_address, "0.0.0.0", bytes(20), "198.51.100.77")
    gateway.infiniband.send([Message(gateway.qpn, ARP_TYPE + bytes(2) + probe)])
    hosts.twin.receive()
    for target in "198.51.100.77", "198.51.100.78":
        hosts.linux_sends_arp(REQUEST, target)
    assert hosts.wait_for(lambda word: word.sender == "0.0.0.0").target == "198.51.100.78"


def test_traffic_for_a_failed_ports_hosts_leaves_room_to_hold_that_of_others(gateway, hosts):
    stranded, spared = [hosts.add(30 + number, slot=1) for number in range(5)], hosts.add(20)
    gateway.call("ClearFabric", link="ib0", slot=1)
    for peer in stranded:
        gateway.from_ethernet(*[bytes(udp(ip(4, HOST[4], address_of(peer))))] * 1000)
    gateway.set_peer(spared, mode="connected")
    gateway.forget_counts()
    gateway.from_ethernet(*[bytes(udp(ip(4, HOST[4], address_of(spared))))] * 1000)
    assert (gateway.counted("events")["held"], gateway.counted("drops")) == (1000, {})


def test_multicast_from_another_of_our_ports_is_not_taken_in(gateway, hosts):
    request = ARP_TYPE + bytes(2) + ipoib_arp(REQUEST, bytes(20), ROUTER[4], bytes(20), ROUTER[4])
    gateway.send_messages(Message(gateway.qpn, request, source_gid=hosts.gids[1], destination_gid=BROADCAST))
    assert gateway.counted("drops") == {"own_multicast": 1}


def test_a_failed_adapter_takes_only_its_own_hosts_paths(gateway, hosts, four):
    gateway.infiniband.command(Kind.PORT_EVENT, qpn=1, value=DEVICE_FATAL)
    assert (gateway.event("port_failed")["slot"], gateway.link("ib0")["up"]) == (1, True)
    sent = gateway.from_ethernet(*(udp(ip(4, HOST[4], address_of(peer))) for peer in four)).messages
    assert [message.lid for message in sent] == [peer.lid for peer in four[:2]]

    gateway.call("RemovePort", link="ib0", slot=1)
    with pytest.raises(Refused, match="ib0 has no port in slot 1"):
        gateway.set_peer(four[3])
    four[3].slot = 0
    gateway.set_peer(four[3])
    held = [each for each in gateway.collect(2).messages if each.data[:4] == IPV4]
    assert [(each.lid, each.qpn in gateway.port()["qpns"]) for each in held] == [(four[3].lid, True)]
    hosts.wait_until_told(four[3])


@pytest.mark.parametrize("early", [1, 3000])
def test_a_host_that_moves_to_another_worker_loses_nothing_and_stays_in_order(gateway, hosts, early):
    peer = hosts.add(20)
    template = IPV4 + bytes(udp(ip(4, address_of(peer), HOST[4])))
    for _ in range(5):
        before = hosts.qpn_of(peer)
        peer.worker ^= 1
        gateway.set_peer(peer)
        qpns = [before] * early + [hosts.qpn_of(peer)] * 100
        numbers = [number.to_bytes(4) for number in range(len(qpns))]
        messages = zip(qpns, numbers, strict=True)
        gateway.infiniband.send([Message(qpn, template[:-4] + number, lid=peer.lid) for qpn, number in messages])
        frames = []
        wait_for(lambda: frames.extend(gateway.ethernet.take()) or len(frames) == len(qpns), "the frames")  # noqa: B023
        assert [frame[-4:] for frame in frames] == numbers


def test_the_hosts_that_send_the_most_datagrams_are_named(gateway, hosts):
    heavy, idle = hosts.add(20, worker=1), hosts.add(21, worker=1)
    packet = IPV4 + bytes(udp(ip(4, address_of(heavy), HOST[4])))

    def senders():
        gateway.send_messages(*[Message(hosts.qpn_of(heavy), packet)] * 50)
        return gateway.call("TakeSenders", worker=1)["peers"]

    [named] = wait_for(senders, "a sample")
    assert idle.mac != named["mac"] == heavy.mac
    assert gateway.call("TakeSenders", worker=0)["peers"] == []
