"""Tests the basic duties of a router: forwarding, checking headers, looking up routes and sending ICMP errors."""

import pytest
from scapy.layers.inet import ICMP, IP, UDP, IPOption_LSRR, IPOption_Router_Alert
from scapy.layers.inet6 import ICMPv6DestUnreach, ICMPv6EchoRequest, IPv6, IPv6ExtHdrDestOpt
from scapy.layers.l2 import Dot1Q, Ether

from tests.support.dataplane.network import HOST_MAC, QKEY, path_to
from tests.support.dataplane.packets import (
    GATEWAY_ETHERNET,
    HEADER,
    HOST,
    PEER,
    after_a_hop,
    checksums_are_right,
    ethertype_of,
    ip,
    mac_bytes,
    parse,
    to_host,
    to_peer,
    udp,
)
from tests.support.dataplane.process import Refused
from tests.support.dataplane.wires import Message

FAR = {4: "203.0.113.5", 6: "2001:db8:f::5"}
FAR_PREFIX = {4: "203.0.113.0/24", 6: "2001:db8:f::/48"}
DEFAULT = {4: "0.0.0.0/0", 6: "::/0"}


def last_hop(family):
    return to_peer(4, ttl=1) if family == 4 else to_peer(6, hlim=1)


def error_about(output, packet):
    """Returns the type and code of the only ICMP error in the output, which must quote the packet as it arrived."""
    [data] = output.ethernet
    family = parse(data).version
    assert not output.messages
    assert checksums_are_right(data)
    assert (parse(data).src, parse(data).dst) == (GATEWAY_ETHERNET[family], HOST[family])
    assert len(data) == min(HEADER[family] + 8 + len(packet), 576 if family == 4 else 1280)
    assert bytes(packet).startswith(data[HEADER[family] + 8 :])
    return tuple(data[HEADER[family] :][:2])


def test_ethernet_to_a_peer_over_ud(gateway, family):
    packet = udp(to_peer(family))
    peer = gateway.peer
    expected = Message(gateway.qpn, ethertype_of(packet) + bytes(2) + after_a_hop(packet), peer.qpn, QKEY, peer.lid)
    # The first packet to a neighbour takes the slow path, and the second takes the fast path.
    assert gateway.from_ethernet(packet, packet).messages == [expected, expected]


def test_peer_to_ethernet(gateway, family):
    packet = udp(to_host(family))
    expected = mac_bytes(HOST_MAC) + mac_bytes(gateway.mac) + ethertype_of(packet) + after_a_hop(packet)
    assert gateway.from_infiniband(packet, packet).frames == [expected, expected]


def test_links_count_ip_packets_and_bytes(gateway):
    before = gateway.counters()["links"]
    gateway.from_ethernet(udp(to_peer(4), 100), udp(to_peer(6), 200))
    gateway.from_infiniband(udp(to_host(4), 400))
    after = gateway.counters()["links"]
    grown = {link: {name: after[link][name] - count for name, count in before[link].items()} for link in after}
    assert grown["eth0"] == {"rx_packets": 2, "rx_bytes": 300, "tx_packets": 1, "tx_bytes": 400, "rx_missed": 0}
    assert grown["ib0"] == {"rx_packets": 1, "rx_bytes": 400, "tx_packets": 2, "tx_bytes": 300}
    assert gateway.counted("events")["forwarded"] == 3


def test_the_header_checksum_is_right_whatever_it_was(gateway):
    template = udp(to_peer(4, id=0))
    at_zero = parse(bytes(template)).chksum
    # These IDs put the checksum just below and just above each of the two values at which it wraps around.
    ids = [(at_zero + wrap + step) % 0xFFFF for wrap in (0, 0x100) for step in range(-3, 4)]
    packets = [udp(to_peer(4, id=number)) for number in ids]
    assert gateway.from_ethernet(*packets).infiniband == [after_a_hop(packet) for packet in packets]


def test_ethernet_padding_is_removed(gateway, family):
    packet = udp(to_peer(family), HEADER[family] + 8)
    assert gateway.send_frames(gateway.frame(packet) + bytes(18)).infiniband == [after_a_hop(packet)]


@pytest.mark.parametrize(
    "header", [to_peer(4, options=[IPOption_Router_Alert()]), to_peer(6) / IPv6ExtHdrDestOpt()], ids=["ipv4", "ipv6"]
)
def test_options_are_carried(gateway, header):
    assert gateway.from_ethernet(udp(header)).infiniband == [after_a_hop(udp(header))]


@pytest.mark.parametrize(
    ("packet", "reason"),
    [
        (udp(to_peer(4, chksum=1)), "bad_checksum"),
        (udp(to_peer(4, version=5)), "bad_header"),
        (udp(to_peer(4, ihl=4)), "bad_header"),
        (udp(to_peer(4, len=19)), "bad_header"),
        (udp(to_peer(4, len=101)), "truncated"),
        (bytes(to_peer(4))[:19], "truncated"),
        (udp(to_peer(4, options=[b"\x44\x09\x00\x00"])), "bad_header"),
        (udp(to_peer(4, options=[IPOption_LSRR(routers=[FAR[4]])])), "source_route"),
        (udp(to_peer(6, plen=61)), "truncated"),
        (bytes(to_peer(6))[:39], "truncated"),
        (udp(to_peer(6, plen=0, nh=0)), "bad_header"),
        *((udp(ip(4, source, PEER[4])), "martian_source") for source in ("0.0.0.0", "127.0.0.1", "224.0.0.5")),
        (udp(ip(4, "255.255.255.255", PEER[4])), "martian_source"),
        *((udp(ip(6, source, PEER[6])), "martian_source") for source in ("::", "::1", "ff02::1", "::ffff:192.0.2.10")),
        (udp(ip(4, HOST[4], "127.0.0.1")), "martian_destination"),
        *((udp(ip(6, HOST[6], target)), "martian_destination") for target in ("::1", "::ffff:198.51.100.11")),
        (udp(ip(4, GATEWAY_ETHERNET[4], GATEWAY_ETHERNET[4])), "martian_source"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_packet_is_dropped_in_silence_and_counted(gateway, packet, reason):
    gateway.set_routes(*({"to": DEFAULT[family], "link": "ib0", "via": PEER[family]} for family in (4, 6)))
    gateway.from_ethernet(udp(to_peer(4)), udp(to_peer(6)))
    assert not gateway.from_ethernet(packet)
    assert gateway.counted("drops") == {reason: 1}


def test_frames_that_are_not_ours_to_route(gateway):
    packet = udp(to_peer(4))
    gateway.from_ethernet(packet)
    assert not gateway.send_frames(
        Ether(src=HOST_MAC, dst="02:00:00:00:00:99") / packet,
        Ether(src=HOST_MAC, dst="ff:ff:ff:ff:ff:ff") / packet,
        Ether(src=HOST_MAC, dst=gateway.mac) / Dot1Q(vlan=7) / packet,
        bytes(13),
    )
    assert not gateway.send_messages(
        Message(gateway.qpn, b"\x08\x00\x00"), Message(gateway.qpn, b"\x88\xcc" + bytes(40))
    )
    assert gateway.counted("drops") == {"other_host": 2, "unknown_vlan": 1, "truncated": 2, "unknown_protocol": 1}


@pytest.mark.parametrize("size", [100, 2000])
def test_time_exceeded(gateway, family, size):
    packet = udp(last_hop(family), size)
    assert error_about(gateway.from_ethernet(packet), packet) == {4: (11, 0), 6: (3, 0)}[family]
    assert gateway.counted("drops") == {"ttl_exceeded": 1}


@pytest.mark.parametrize(
    ("route", "reason", "errors"),
    [
        (None, "no_route", {4: (3, 0), 6: (1, 0)}),
        ("unreachable", "no_route", {4: (3, 0), 6: (1, 0)}),
        ("prohibit", "prohibited", {4: (3, 13), 6: (1, 1)}),
    ],
)
def test_unreachable(gateway, family, route, reason, errors):
    if route:
        gateway.set_routes({"to": FAR_PREFIX[family], "type": route})
    packet = udp(ip(family, HOST[family], FAR[family]))
    assert error_about(gateway.from_ethernet(packet), packet) == errors[family]
    assert gateway.counted("drops") == {reason: 1}


def test_a_blackhole_is_silent(gateway, family):
    gateway.set_routes({"to": FAR_PREFIX[family], "type": "blackhole"})
    assert not gateway.from_ethernet(udp(ip(family, HOST[family], FAR[family])))
    assert gateway.counted("drops") == {"blackhole": 1}


def test_a_link_that_is_down_is_unreachable(gateway):
    gateway.call("ClearFabric", link="ib0")
    packet = udp(to_peer(4))
    assert error_about(gateway.from_ethernet(packet), packet) == (3, 0)
    assert gateway.counted("drops") == {"link_down": 1}


def test_a_link_local_source_is_told_that_it_cannot_leave(gateway):
    gateway.set_neighbours("eth0", ["fe80::10"], HOST_MAC, 9000)
    [error] = gateway.from_ethernet(udp(ip(6, "fe80::10", PEER[6]))).ethernet
    assert (parse(error).dst, parse(error).payload.type, parse(error).payload.code) == ("fe80::10", 1, 2)


@pytest.mark.parametrize(
    "packet",
    [
        last_hop(4) / ICMP(type="dest-unreach") / IP() / UDP(),
        last_hop(6) / ICMPv6DestUnreach() / IPv6() / UDP(),
        last_hop(6) / IPv6ExtHdrDestOpt() / ICMPv6DestUnreach() / IPv6() / UDP(),
        udp(to_peer(4, ttl=1, flags=0, frag=100)),
    ],
    ids=["ipv4", "ipv6", "behind an extension header", "later fragment"],
)
def test_no_error_about_an_error(gateway, packet):
    assert not gateway.from_ethernet(packet)
    assert gateway.counted("drops") == {"ttl_exceeded": 1}


def test_an_echo_request_does_get_an_error(gateway):
    assert len(gateway.from_ethernet(last_hop(4) / ICMP(), last_hop(6) / ICMPv6EchoRequest()).frames) == 2


def test_the_longest_prefix_wins_and_the_default_is_last(gateway, family):
    packet = udp(ip(family, HOST[family], FAR[family]))
    gateway.set_routes({"to": DEFAULT[family], "link": "eth0", "via": HOST[family]})
    assert gateway.from_ethernet(packet).ethernet == [after_a_hop(packet)]
    gateway.set_routes({"to": FAR_PREFIX[family], "link": "ib0", "via": PEER[family]})
    assert gateway.from_ethernet(packet).infiniband == [after_a_hop(packet)]
    gateway.call("UpdateRoutes", remove=[FAR_PREFIX[family]])
    assert gateway.from_ethernet(packet).ethernet == [after_a_hop(packet)]


def test_a_sweep_keeps_only_what_was_set_since_the_mark(gateway):
    gateway.call("Mark")
    gateway.set_routes({"to": "198.51.100.0/24", "link": "ib0"})
    gateway.set_neighbours("ib0", [PEER[4]], gateway.peer.mac, 2044)
    assert gateway.from_ethernet(udp(to_peer(6))).messages
    gateway.call("Sweep")
    gauges = gateway.counters()["gauges"]
    assert (gauges["routes"], gauges["neighbours"]) == (1, 1)
    assert [parse(data).version for data in gateway.from_ethernet(udp(to_peer(4)), udp(to_peer(6))).infiniband] == [4]


def test_used_neighbours_are_reported_once(gateway):
    gateway.from_ethernet(udp(to_peer(4)))
    assert gateway.call("TakeUsedNeighbours") == {"neighbours": [{"link": "ib0", "address": PEER[4]}]}
    assert gateway.call("TakeUsedNeighbours") == {"neighbours": []}


def test_a_bad_entry_is_refused_and_the_rest_apply(gateway):
    routes = [
        {"to": "203.0.113.0/33", "type": "blackhole"},
        {"to": "198.18.0.0/15", "type": "forward", "link": "eth9"},
        {"to": FAR_PREFIX[4], "type": "blackhole"},
    ]
    refused = gateway.call("UpdateRoutes", set=routes)["refused"]
    assert [line.split(":")[0] for line in refused] == ["not a prefix", "there is no link called eth9"]
    gateway.from_ethernet(udp(ip(4, HOST[4], FAR[4])))
    assert gateway.counted("drops") == {"blackhole": 1}


@pytest.mark.parametrize(
    ("method", "parameters", "reason"),
    [
        ("SetLink", {"name": "eth0", "mtu": 9217}, "mtu must be a number from 68 to 9216"),
        ("SetLink", {"name": "eth0", "mtu": "9000"}, "mtu must be a number"),
        ("SetLink", {}, "name must be a string"),
        ("AddLink", {"name": "eth0", "kind": "ethernet", "device": "net_null1"}, "a link called eth0 already"),
        ("AddLink", {"name": "eth9", "kind": "ethernet", "device": "net_null1"}, "no twin called eth9"),
        ("SetFabric", {"link": "eth0"}, "eth0 is not an InfiniBand link"),
        ("SetGroup", {"link": "ib0", "path": path_to(5, dgid="ff12::5"), "receive": True}, "a multicast LID"),
        ("FailPeer", {"mac": HOST_MAC}, "there is no peer"),
        ("CloseConnection", {"id": 7, "drain": True}, "there is no connection 7"),
        ("UpdateRoutes", {"set": 7}, "set must be a list"),
    ],
)
def test_a_bad_call_says_why(gateway, method, parameters, reason):
    with pytest.raises(Refused, match=reason):
        gateway.call(method, **parameters)
