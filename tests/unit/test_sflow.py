"""Tests the section `sflow`, how the sampling rate gives way to load, and what a sample keeps of a packet."""

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6

from appliance.api.interfaces import indexes
from appliance.features.sflow.back_off import MAX_SAMPLES_A_SECOND, BackOff
from appliance.features.sflow.config import SFLOW
from appliance.features.sflow.datagrams import SAMPLE, Encoder, Source
from tests.unit.configs import LINKS, assert_refused, read

LINK = b"ib0".ljust(16, b"\0")


def test_the_forms_of_a_collector():
    found = SFLOW.of(read('sflow: {collectors: [192.0.2.9, "192.0.2.9:1", "2001:db8::9", "[2001:db8::9]:2"]}'))
    assert [port for _, port in found.collectors] == [6343, 1, 6343, 2]


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ("{sampling: 5}", 'has no "collectors"'),
        ("{collectors: flows.example.org}", "not an IP address"),
        ("{collectors: 0.0.0.0}", "not the address of a host"),
        ("{collectors: '192.0.2.9:0'}", "not a valid port"),
        (f"{{collectors: [{', '.join(f'192.0.2.{n}' for n in range(5, 10))}]}}", "only 4 collectors"),
    ],
)
def test_a_mistake_is_reported_once_with_its_cure(section, words):
    assert_refused(f"{LINKS}sflow: {section}", words)


def test_the_rate_gives_way_within_a_second_and_comes_back():
    def run(packets_a_second, start, seconds):
        for step in range(1, 4 * seconds + 1):
            due = packets_a_second // 4 // policy.rate
            policy.on_taken(min(due, 4096), max(due - 4096, 0), start + step / 4)
        return packets_a_second / policy.rate

    policy = BackOff(1000, 0)
    assert (run(5_000_000, 0, 10), policy.rate) == (5000, 1000)
    assert MAX_SAMPLES_A_SECOND / 4 < run(900_000_000, 10, 1) <= MAX_SAMPLES_A_SECOND
    settled = policy.rate
    run(900_000_000, 11, 60)
    assert policy.rate == settled
    run(1000, 71, 60)
    assert policy.rate == 1000


@pytest.mark.parametrize(
    ("packet", "kept"),
    [(IP() / TCP(), 40), (IP(options=b"\1" * 4) / UDP(), 32), (IP(frag=9, proto=6), 20), (IPv6() / TCP(), 60)],
    ids=["tcp", "options", "fragment", "ipv6"],
)
def test_a_sample_ends_with_the_headers(packet, kept):
    data = bytes(packet / (b"Z" * 100))
    taken = SAMPLE.pack(LINK, b"", 1, len(data), 0x0800 if packet.version == 4 else 0x86DD, b"", 94, False, data)
    [sample] = Encoder(0).flow_samples(taken, 0, {LINK: Source(1, is_ethernet=False)})
    assert sample.endswith(kept.to_bytes(4) + data[:kept])


def test_a_link_keeps_its_index_beside_others_and_no_two_share_one():
    assert indexes(["ib0"]).items() < indexes(["eth0", "ib0"]).items()
    assert len(set(indexes(["plumless", "buckeroo"]).values())) == 2
