"""Tests the MSS clamp with the variety of SYNs that real hosts send."""

import pytest
from scapy.layers.inet import TCP, IPOption_Router_Alert
from scapy.layers.inet6 import IPv6ExtHdrDestOpt, IPv6ExtHdrFragment, IPv6ExtHdrHopByHop, IPv6ExtHdrRouting
from scapy.layers.ipsec import AH
from scapy.layers.l2 import Dot1Q, Ether
from scapy.packet import Raw

from tests.support.dataplane.network import HOST_MAC
from tests.support.dataplane.packets import (
    GATEWAY_INFINIBAND,
    HOST,
    PEER,
    after_a_hop,
    checksums_are_right,
    filled,
    ip,
    mss_of,
    noise,
    to_host,
    to_peer,
    too_big_mtu,
)

DATAGRAM_MSS = {4: 2004, 6: 1984}
NOP, END = ("NOP", None), ("EOL", None)
MD5, AO = (19, bytes(16)), (29, bytes(14))


def syn(mss=8960, flags="S", before=(), after=()):
    return TCP(flags=flags, options=[*before, ("MSS", mss), *after])


@pytest.mark.parametrize("flags", ["S", "SA", "SEC"])
def test_both_directions_get_the_lesser_mtu(gateway, family, flags):
    expected = syn(DATAGRAM_MSS[family], flags)
    for _ in range(2):
        sent = gateway.from_ethernet(to_peer(family) / syn(flags=flags)).infiniband
        assert sent == [after_a_hop(to_peer(family) / expected)]
        sent = gateway.from_infiniband(to_host(family) / syn(flags=flags)).ethernet
        assert sent == [after_a_hop(to_host(family) / expected)]
    assert gateway.counted("events")["mss_clamped"] == 4


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([NOP], []),
        ([("WScale", 7)], [("SAckOK", b"")]),
        ([("SAckOK", b""), ("Timestamp", (1, 0)), NOP, NOP, NOP], [END]),
        ([(253, b"\x02\x04\xff\xff\x00")], []),
        ([("Timestamp", (1, 0))] * 3 + [NOP] * 6, []),
    ],
    ids=["odd offset", "after window scale", "padded", "after a look-alike", "last of forty bytes"],
)
def test_any_option_order(gateway, family, before, after):
    sent = gateway.from_ethernet(to_peer(family) / syn(before=before, after=after)).infiniband
    assert sent == [after_a_hop(to_peer(family) / syn(DATAGRAM_MSS[family], before=before, after=after))]


def test_a_repeated_option_is_clamped_too(gateway):
    sent = gateway.from_ethernet(to_peer(4) / syn(after=[NOP, ("MSS", 9000)])).infiniband
    assert sent == [after_a_hop(to_peer(4) / syn(2004, after=[NOP, ("MSS", 2004)]))]


def with_raw_options(options):
    return TCP(flags="S", dataofs=5 + len(options) // 4) / Raw(options)


@pytest.mark.parametrize(
    "segment",
    [
        syn(1460),
        syn(1984),
        TCP(flags="S"),
        syn(flags="A"),
        syn(after=[MD5]),
        syn(before=[AO]),
        with_raw_options(b"\x00\x00\x00\x00\x02\x04\x23\x00"),
        with_raw_options(b"\x08\x00\x01\x01\x02\x04\x23\x00"),
        with_raw_options(b"\x01\x01\x02\x04") / Raw(b"\x23\x00"),
        with_raw_options(b"\x02\x03\x23\x00"),
        TCP(flags="S", dataofs=15) / Raw(b"\x02\x04\x23\x00"),
    ],
    ids=["lower", "equal", "none", "no SYN", "MD5", "AO", "after the end", "zero length", "cut off", "short", "runt"],
)
def test_what_must_be_left_alone(gateway, family, segment):
    packet = to_peer(family) / segment
    assert gateway.from_ethernet(packet).infiniband[0][-len(segment) :] == bytes(packet)[-len(segment) :]


def test_a_syn_behind_ah_is_left_alone(gateway, family):
    packet = to_peer(family) / AH(nh=6, payloadlen=4, icv=bytes(12)) / Raw(bytes(syn()))
    assert gateway.from_ethernet(packet).infiniband[0][-24:] == bytes(syn())


@pytest.mark.parametrize(
    "header",
    [
        to_peer(4, options=[IPOption_Router_Alert()]),
        to_peer(6) / IPv6ExtHdrHopByHop() / IPv6ExtHdrDestOpt(),
        to_peer(6) / IPv6ExtHdrRouting(addresses=["2001:db8:f::1"]),
        to_peer(6) / IPv6ExtHdrFragment(),
    ],
    ids=["IPv4 options", "extension headers", "routing header", "atomic fragment"],
)
def test_behind_other_headers(gateway, header):
    sent = gateway.from_ethernet(header / syn()).infiniband
    assert sent == [after_a_hop(header / syn(DATAGRAM_MSS[header.version]))]


@pytest.mark.parametrize("segment_size", [0, 7, 55])
def test_with_fast_open_data_in_a_tagged_frame_in_chained_buffers(gateway, family, segment_size):
    def packet(mss):
        return to_peer(family) / syn(mss, after=[("TFO", (1, 2))]) / Raw(noise(301))

    frame = Ether(src=HOST_MAC, dst=gateway.mac) / Dot1Q(vlan=0, prio=5) / packet(8960)
    assert gateway.send_frames(frame, segment_size=segment_size).infiniband == [
        after_a_hop(packet(DATAGRAM_MSS[family]))
    ]


def test_a_syn_that_is_too_large_is_refused_not_cut(gateway, family):
    assert too_big_mtu(*gateway.from_ethernet(filled(to_peer(family) / syn(), 3000)).ethernet) == 2044


def test_a_bad_checksum_stays_bad(gateway, family):
    [sent] = gateway.from_ethernet(bytes(to_peer(family) / syn() / Raw(b"a"))[:-1] + b"b").infiniband
    assert mss_of(sent) == DATAGRAM_MSS[family]
    assert not checksums_are_right(sent)


def test_the_sources_own_limit_counts_and_else_its_links(gateway):
    gateway.limit_host(1500)
    gateway.set_link("eth0", 1800)
    known, unknown = to_peer(4) / syn(), ip(4, "192.0.2.77", PEER[4]) / syn()
    assert [mss_of(data) for data in gateway.from_ethernet(known, unknown).infiniband] == [1460, 1760]


def test_a_routes_mtu_counts_at_either_end(gateway):
    gateway.set_routes({"to": "203.0.113.0/24", "link": "eth0", "via": HOST[4], "mtu": 1400})
    assert mss_of(*gateway.from_infiniband(ip(4, PEER[4], "203.0.113.5") / syn()).ethernet) == 1360
    assert mss_of(*gateway.from_ethernet(ip(4, "203.0.113.5", PEER[4]) / syn()).infiniband) == 1360


def test_a_syn_for_the_gateway_itself_is_clamped(gateway):
    gateway.from_infiniband(ip(4, PEER[4], GATEWAY_INFINIBAND[4]) / syn())
    assert mss_of(gateway.twins["ib0"].receive()[14:]) == 2004


@pytest.mark.parametrize("where", ["everywhere", "peer", "host"])
def test_off_touches_no_tcp_header_and_cuts_nothing(gateway, where):
    if where == "everywhere":
        gateway.call("SetOptions", mss="off")
    else:
        {"peer": gateway.limit_peer, "host": gateway.limit_host}[where](9000, mss="off")
    output = gateway.from_ethernet(to_peer(4) / syn(), filled(to_peer(4) / TCP(flags="A"), 9000))
    assert mss_of(*output.infiniband) == 8960
    assert too_big_mtu(*output.ethernet) == 2044


def test_a_rule_overrides_off(gateway):
    gateway.call("SetOptions", mss="off")
    gateway.limit_peer(9000, mss="clamp")
    assert mss_of(*gateway.from_ethernet(to_peer(4) / syn()).infiniband) == 2004
