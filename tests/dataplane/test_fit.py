"""Tests the known hard cases of cutting, fragmenting and refusing packets that exceed the MTU."""

import pytest
from scapy.layers.inet import TCP, IPOption_Router_Alert, IPOption_RR
from scapy.layers.inet6 import IPv6ExtHdrFragment, IPv6ExtHdrRouting
from scapy.layers.ipsec import AH

from tests.support.dataplane.packets import (
    HOST,
    PEER,
    after_a_hop,
    checksums_are_right,
    filled,
    ip,
    parse,
    payload_of,
    to_host,
    to_peer,
    too_big_mtu,
    udp,
)
from tests.support.dataplane.wires import Kind

from .flow import Flow
from .reassembly import assert_fragments_of, assert_segments_of


def segment(header, size, **fields):
    return filled(header / TCP(**{"flags": "A", "seq": 1000, **fields}), size)


@pytest.mark.parametrize("mtu", [2044, 4092])
def test_the_limit_passes_and_one_more_is_too_big(gateway, family, mtu):
    gateway.set_peer(gateway.peer, datagram_mtu=mtu)
    output = gateway.from_ethernet(*(udp(to_peer(family), size) for size in (mtu - 1, mtu, mtu + 1)))
    assert [len(packet) for packet in output.infiniband] == [mtu - 1, mtu]
    assert too_big_mtu(*output.ethernet) == mtu
    assert gateway.counted("drops") == {"too_big": 1}


@pytest.mark.parametrize("source", ["link", "route", "neighbour", "path"])
def test_each_limit_counts(gateway, source):
    gateway.from_ethernet(udp(to_peer(4), 1501))
    match source:
        case "link":
            gateway.set_link("ib0", 1500)
        case "route":
            gateway.set_routes({"to": "198.51.100.0/24", "link": "ib0", "mtu": 1500})
        case "neighbour":
            gateway.limit_peer(1500)
        case "path":
            gateway.set_peer(gateway.peer, datagram_mtu=1500)
    assert too_big_mtu(*gateway.from_ethernet(udp(to_peer(4), 1501)).ethernet) == 1500


def test_a_jumbo_segment_is_cut_for_ud(gateway, family):
    packet = filled(Flow(gateway, family).to_peer(flags="FPAUC", urgptr=2500, options=[("Timestamp", (1, 2))]), 9000)
    assert_segments_of(packet, gateway.from_ethernet(packet).infiniband, 2044)
    events = gateway.counted("events")
    assert (events["forwarded"], events["tcp_cut"], events["tcp_cut_segments"]) == (1, 1, 5)


@pytest.mark.parametrize("handshake", [("SECN", "SAC"), ("SECN", "SACN"), None], ids=str)
def test_every_piece_has_accurate_ecns_counter(gateway, family, handshake):
    """Accurate ECN keeps a counter in the flags AE, CWR and ECE (RFC 9768). Scapy calls the AE flag N."""
    flow = Flow(gateway, family)
    if handshake:
        # The gateway must forget that an earlier connection between the same ports asked for classic ECN.
        flow.host_offers(8000, "SEC")
        flow.host_offers(8000, handshake[0])
        flow.peer_offers(2000, handshake[1])
    for counter in range(8):
        pieces = gateway.from_ethernet(filled(flow.to_peer(flags=counter << 6 | 0x10), 9000)).infiniband
        assert [int(parse(piece)[TCP].flags) >> 6 for piece in pieces] == [counter] * 5


@pytest.mark.parametrize("syn", ["SEC", "SECN"], ids=["asked for", "all that the server can do"])
@pytest.mark.parametrize("client", ["host", "peer"])
def test_only_the_first_piece_has_classic_ecns_cwr(gateway, family, syn, client):
    """CWR on a later segment would make the receiver forget a congestion mark on the segment before it."""
    flow = Flow(gateway, family)
    asks, answers = (flow.host_offers, flow.peer_offers)[:: 1 if client == "host" else -1]
    asks(2000, syn)
    answers(2000, "SAE")
    for flags in "AC", "ACE":
        packet = filled(flow.to_peer(flags=flags), 9000)
        assert_segments_of(packet, gateway.from_ethernet(packet).infiniband, 2044, is_classic_ecn=True)


def test_pieces_that_wait_in_the_adapter_keep_their_payload(gateway):
    """The segments point into the original packet's buffer, so later packets must not reuse that buffer yet."""
    packets = [filled(to_peer(4) / TCP(flags="A") / (bytes([number]) * 8000), 9000) for number in range(4)]
    gateway.infiniband.command(Kind.FREEZE, gateway.datagram_qpn)
    gateway.output()
    for packet in packets:
        gateway.from_ethernet(packet)
    for _ in range(8):
        gateway.from_ethernet(*[udp(to_peer(4), 9000)] * 8)
    gateway.infiniband.command(Kind.THAW, gateway.datagram_qpn)
    sent = gateway.collect(20).infiniband
    for number, packet in enumerate(packets):
        assert_segments_of(packet, sent[5 * number : 5 * number + 5], 2044)


def test_every_eighth_frame_merged_upstream(gateway):
    gateway.connect(gateway.peer)
    gateway.limit_peer(9000)
    packets = [segment(to_peer(4), 17960 if number % 8 == 7 else 9000, seq=number) for number in range(16)]
    sent = gateway.from_ethernet(*packets).infiniband
    assert [len(packet) for packet in sent] == [9000] * 18
    assert sent[:7] + sent[9:16] == [after_a_hop(packet) for packet in packets[:7] + packets[8:15]]
    assert_segments_of(packets[7], sent[7:9], 9000)
    assert_segments_of(packets[15], sent[16:], 9000)


def test_a_merged_frame_crosses_whole_where_it_fits(gateway):
    gateway.connect(gateway.peer)
    packet = segment(to_peer(4), 17960)
    assert gateway.from_ethernet(packet, segment_size=2048).infiniband == [after_a_hop(packet)]


@pytest.mark.parametrize("mtu", [1280, 9000])
def test_a_connected_hosts_largest_segment_is_cut_for_ethernet(gateway, family, mtu):
    gateway.limit_host(mtu)
    packet = segment(to_host(family), 65520, seq=2**32 - 30000)
    sent = gateway.from_infiniband(packet, connection=gateway.accept_connection(gateway.peer)).ethernet
    assert_segments_of(packet, sent, mtu)


@pytest.mark.parametrize("position", [-1, 3000, 47])
def test_a_damaged_segment_is_not_made_good(gateway, family, position):
    damaged = bytearray(bytes(segment(to_peer(family), 9000)))
    damaged[position] ^= 1
    assert not gateway.from_ethernet(bytes(damaged))
    assert gateway.counted("drops") == {"tcp_bad_checksum": 1}


@pytest.mark.parametrize(
    "packet",
    [
        *(segment(to_peer(family), 3000, options=[(19, bytes(16))]) for family in (4, 6)),
        *(segment(to_peer(family), 3000, options=[("NOP", None), (29, bytes(14))]) for family in (4, 6)),
        *(segment(to_peer(family) / AH(nh=6, payloadlen=4, icv=bytes(12)), 3000) for family in (4, 6)),
        segment(to_peer(4), 3000, flags="RA"),
        segment(to_peer(4, flags="DF+MF"), 3004),
        segment(to_peer(6) / IPv6ExtHdrFragment(m=1), 3000),
        segment(to_peer(6) / IPv6ExtHdrRouting(addresses=["2001:db8:f::1"]), 3000),
    ],
    ids=["MD5 4", "MD5 6", "AO 4", "AO 6", "AH 4", "AH 6", "reset", "fragment 4", "fragment 6", "routing header"],
)
def test_what_cannot_be_cut_is_refused(gateway, packet):
    output = gateway.from_ethernet(packet)
    assert not output.messages
    assert too_big_mtu(*output.ethernet) == 2044


@pytest.mark.parametrize(
    "packet",
    [
        udp(to_peer(4, flags=0), 8028),
        udp(to_peer(4, flags="MF", frag=1000), 8020),
        udp(to_peer(4, flags=0, frag=7000), 8001),
        udp(to_peer(4, flags=0, options=[IPOption_RR(routers=["0.0.0.0"]), IPOption_Router_Alert()]), 8000),
        udp(to_peer(4, flags=0), 65535),
        segment(to_peer(4, flags=0), 3000, options=[(19, bytes(16))]),
    ],
    ids=["datagram", "middle fragment", "last fragment", "options", "largest", "signed TCP"],
)
@pytest.mark.parametrize("mtu", [576, 2044])
def test_fragmenting(gateway, packet, mtu):
    gateway.limit_peer(mtu)
    assert_fragments_of(packet, gateway.from_ethernet(packet).infiniband, mtu)


def test_the_largest_datagram_in_fragments_is_fragmented_again(gateway):
    inbound = gateway.accept_connection(gateway.peer)
    for packet in udp(to_host(4), 65535).fragment(65496):
        packet.flags &= "MF"
        assert_fragments_of(packet, gateway.from_infiniband(packet, connection=inbound).ethernet, 9000)


def test_a_fragment_that_ends_beyond_any_datagram_is_dropped(gateway):
    assert not gateway.from_ethernet(udp(ip(4, HOST[4], PEER[4], flags=0, frag=8000), 3000))
    assert gateway.counted("drops") == {"bad_fragment": 1}


def test_flows_that_take_turns_are_merged_across_bursts(gateway):
    gateway.call("SetOptions", mss="translate")
    flows = [Flow(gateway) for _ in range(64)]
    for flow in flows:
        flow.open()
    segments = [[flow.data() for flow in flows] for _ in range(3)]
    sent = gateway.from_infiniband(*(each for turn in segments for each in turn)).ethernet
    assert [payload_of(each) for each in sent] == [
        b"".join(payload_of(bytes(each)) for each in own) for own in zip(*segments, strict=True)
    ]
    assert all(map(checksums_are_right, sent))
