"""Tests `mss: translate`. Each side runs at its own MTU, and neither gets a larger segment than it asked for."""

import itertools

import pytest
from scapy.layers.inet import TCP

from tests.support.dataplane.gateway import with_one_and_two_workers
from tests.support.dataplane.packets import HOST, PEER, after_a_hop, checksums_are_right, filled, parse, payload_of

from .flow import Flow
from .reassembly import assert_segments_of

pytestmark = with_one_and_two_workers


@pytest.fixture(autouse=True)
def translating(gateway):
    gateway.call("SetOptions", mss="translate")


def sizes(packets):
    return [len(payload_of(packet)) for packet in packets]


@pytest.mark.parametrize("mtu", [2044, 4092])
def test_the_host_sees_its_own_mss_whoever_connects(gateway, family, mtu):
    gateway.set_peer(gateway.peer, datagram_mtu=mtu)
    flow = Flow(gateway, family)
    small, large = mtu - flow.headers, 9000 - flow.headers
    assert flow.open(peer_mss=small) == (small, large)
    flow = Flow(gateway, family)
    assert (flow.peer_offers(small, "S"), flow.host_offers(large, "SA")) == (large, small)
    assert gateway.counted("events")["mss_raised"] == 2


@pytest.mark.parametrize(("asked", "limit"), [(1984, 1984), (1000, 1000), (8940, 1984)])
def test_the_hosts_segments_are_cut_to_what_the_peer_asked_for(gateway, asked, limit):
    flow = Flow(gateway, 6)
    assert flow.open(peer_mss=asked)[1] == 8940
    for size in 9000, limit + 61:
        packet = filled(flow.to_peer(options=[("Timestamp", (1, 2))]), size)
        assert_segments_of(packet, gateway.from_ethernet(packet).infiniband, limit + 60)


def test_a_peer_that_could_take_more_over_rc_still_gets_what_it_asked_for(gateway):
    gateway.connect(gateway.peer)
    flow = Flow(gateway)
    assert flow.open() == (8960, 8960)
    assert sizes(gateway.from_ethernet(filled(flow.to_peer(), 5000)).infiniband) == [2004, 2004, 952]


def test_cutting_goes_on_after_translate_is_turned_off(gateway):
    flow = Flow(gateway)
    flow.open(peer_mss=1000)
    gateway.call("SetOptions", mss="off")
    assert sizes(gateway.from_ethernet(filled(flow.to_peer(), 2040)).infiniband) == [1000, 1000]


def test_a_burst_from_the_peer_is_merged_to_jumbo_size(gateway, family):
    flow = Flow(gateway, family)
    flow.open()
    packets = [flow.data() for _ in range(8)] + [flow.data(333), flow.data(501, flags="PA")]
    sent = gateway.from_infiniband(*packets).ethernet
    mss = 2044 - flow.headers
    assert sizes(sent) == [4 * mss, 4 * mss + 834]
    assert max(map(len, sent)) >= 8000
    assert all(map(checksums_are_right, sent))
    assert b"".join(map(payload_of, sent)) == b"".join(packet.load for packet in packets)
    assert [(parse(data).seq, str(parse(data)[TCP].flags)) for data in sent] == [
        (packets[0].seq, "A"),
        (packets[4].seq, "PA"),
    ]
    assert gateway.counted("events")["tcp_merged"] == 8


def test_merging_stops_at_what_the_host_asked_for(gateway):
    flow = Flow(gateway)
    flow.open(host_mss=5000)
    assert sizes(gateway.from_infiniband(*(flow.data() for _ in range(5))).ethernet) == [4008, 4008, 2004]


def test_nothing_is_held_beyond_its_burst(gateway):
    flow = Flow(gateway)
    flow.open()
    for packet in flow.data(), flow.data():
        assert gateway.from_infiniband(packet).ethernet == [after_a_hop(packet)]


@pytest.mark.parametrize(("count", "segments"), [(2, 3), (16, 2)])
def test_interleaved_flows_are_merged_apart(gateway, count, segments):
    flows = [Flow(gateway) for _ in range(count)]
    for flow in flows:
        flow.open()
    sent = gateway.from_infiniband(*(flow.data() for _ in range(segments) for flow in flows)).ethernet
    assert sorted((parse(data).dport, size) for data, size in zip(sent, sizes(sent), strict=True)) == [
        (flow.port, segments * 2004) for flow in flows
    ]


@pytest.mark.parametrize(
    "difference",
    [
        {"ack": 5},
        {"window": 7},
        {"flags": "FA"},
        {"flags": "UA"},
        {"flags": "CA"},
        {"flags": "EA"},
        {"flags": "NA"},
        {"options": [("Timestamp", (1, 2))]},
        {"ip_fields": {"tos": 3}},
        {"ip_fields": {"ttl": 9}},
        {"chksum": 1},
    ],
    ids=str,
)
def test_a_segment_that_differs_goes_on_as_it_came(gateway, difference):
    flow = Flow(gateway)
    flow.open()
    packets = [flow.data(1000), flow.data(1000, **difference), flow.data(1000)]
    assert gateway.from_infiniband(*packets).ethernet == [after_a_hop(packet) for packet in packets]


def test_segments_are_merged_whatever_accurate_ecns_counter_is(gateway):
    flow = Flow(gateway)
    flow.open()
    packets = [flow.data(1000, flags=counter << 6 | 0x10) for counter in range(8) for _ in range(2)]
    sent = gateway.from_infiniband(*packets).ethernet
    assert [int(parse(data)[TCP].flags) >> 6 for data in sent] == list(range(8))
    assert (sizes(sent), all(map(checksums_are_right, sent))) == ([2000] * 8, True)


@pytest.mark.parametrize(("syn", "answer", "expected"), [("SECN", "SAC", [1000, 1000]), ("SEC", "SAE", [2000])])
def test_congestion_marks_are_merged_only_where_nobody_counts_them(gateway, family, syn, answer, expected):
    flow = Flow(gateway, family)
    flow.host_offers(8000, syn)
    flow.peer_offers(1900, answer)
    marked = {"tos" if family == 4 else "tc": 3}
    assert sizes(gateway.from_infiniband(*(flow.data(1000, ip_fields=marked) for _ in range(2))).ethernet) == expected


def test_a_gap_a_push_and_an_acknowledgement_each_end_a_merge(gateway):
    flow = Flow(gateway)
    flow.open()
    first, _lost, pushed, fourth = flow.data(), flow.data(), flow.data(flags="PA"), flow.data()
    packets = [first, pushed, fourth, flow.to_host(seq=flow.sequence), flow.data()]
    assert gateway.from_infiniband(*packets).ethernet == [after_a_hop(packet) for packet in packets]


def test_without_an_entry_segments_are_cut_to_the_mtu_and_never_merged(gateway):
    flow = Flow(gateway)
    assert sizes(gateway.from_infiniband(flow.data(), flow.data()).ethernet) == [2004, 2004]
    assert sizes(gateway.from_ethernet(filled(flow.to_peer(), 4048)).infiniband) == [2004, 2004]


def test_a_syn_ack_whose_syn_went_another_way_is_not_raised(gateway):
    assert Flow(gateway).peer_offers(2004, "SA") == 2004


def test_nothing_is_raised_for_an_address_behind_the_peer(gateway):
    gateway.set_routes({"to": "203.0.113.0/24", "link": "ib0", "via": PEER[4]})
    assert Flow(gateway, peer="203.0.113.5").open() == (2004, 2004)


def test_nothing_is_merged_toward_a_router(gateway):
    gateway.set_routes({"to": "203.0.113.0/24", "link": "eth0", "via": HOST[4]})
    flow = Flow(gateway, host="203.0.113.5")
    assert flow.open() == (2004, 8960)
    assert sizes(gateway.from_infiniband(flow.data(), flow.data()).ethernet) == [2004, 2004]


def test_a_signed_connection_is_not_translated(gateway):
    packet = Flow(gateway).to_host(flags="S", options=[("MSS", 2004), (19, bytes(16))])
    assert gateway.from_infiniband(packet).ethernet == [after_a_hop(packet)]


def test_a_rule_turns_it_on_or_off_for_one_peer(gateway):
    gateway.limit_peer(65520, mss="clamp")
    assert Flow(gateway).open() == (2004, 2004)
    gateway.call("SetOptions", mss="clamp")
    gateway.limit_peer(65520, mss="translate")
    assert Flow(gateway).open() == (2004, 8960)


def test_a_full_table_clamps_new_flows_and_keeps_the_old(gateway):
    flow = Flow(gateway)
    flow.open(peer_mss=1000)
    template = gateway.frame(flow.to_peer(flags="S"))

    def flood():
        for ports in itertools.batched(range(65536), 512, strict=True):
            gateway.send_frames(*(template[:34] + (port << 16 | 7).to_bytes(4) + template[38:] for port in ports))

    flood()
    assert gateway.counters()["gauges"]["translated_flows"] == 65536
    assert Flow(gateway).open() == (2004, 2004)
    assert sizes(gateway.from_ethernet(filled(flow.to_peer(), 2040)).infiniband) == [1000, 1000]

    # A SYN that is not translated removes its MSS session, so this second flood empties the table for other tests.
    gateway.call("SetOptions", mss="clamp")
    flood()
    assert gateway.counters()["gauges"]["translated_flows"] < 1000
