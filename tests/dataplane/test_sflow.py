"""Tests which packets the dataplane samples for sFlow, and that it forwards them all the same."""

from base64 import b64decode

import pytest

from appliance.features.sflow.datagrams import SAMPLE
from tests.support.dataplane.gateway import with_one_and_two_workers
from tests.support.dataplane.packets import GATEWAY_ETHERNET, HOST, ip, to_host, to_peer, udp


@pytest.fixture
def take(gateway):
    def take():
        found = gateway.call("TakeSamples")
        return list(SAMPLE.iter_unpack(b64decode(found["samples"]))), found["lost"]

    yield take
    gateway.call("SetSampling", rate=0)
    take()


def test_a_sample_has_the_packet_as_it_arrived_and_the_link_of_its_route(gateway, take):
    gateway.call("SetSampling", rate=1)
    there, back, own = udp(to_peer(4), 1000), udp(to_host(6), 60), udp(ip(4, HOST[4], GATEWAY_ETHERNET[4]), 40)
    assert (len(gateway.from_ethernet(there, own).messages), len(gateway.from_infiniband(back).frames)) == (1, 1)
    assert [
        (link.rstrip(b"\0"), way.rstrip(b"\0"), rate, length, kind, macs, is_own, start[:size])
        for link, way, rate, length, kind, macs, size, is_own, start in take()[0]
    ] == [
        (b"eth0", b"ib0", 1, 1000, 0x0800, gateway.frame(there)[:12], False, bytes(there)[:94]),
        (b"eth0", b"", 1, 40, 0x0800, gateway.frame(own)[:12], True, bytes(own)),
        (b"ib0", b"eth0", 1, 60, 0x86DD, bytes(12), False, bytes(back)),
    ]
    gateway.twins["eth0"].receive()


@with_one_and_two_workers
def test_one_in_so_many_is_sampled_even_of_a_pattern_that_repeats_and_none_when_off(gateway, take):
    pattern = [bytes(udp(to_peer(4), 100 + place)) for place in range(4)]
    gateway.from_ethernet(*pattern)
    assert take() == ([], 0)
    gateway.call("SetSampling", rate=4)
    for _ in range(40):
        gateway.from_ethernet(*pattern * 25)
    lengths = [sample[3] for sample in take()[0]]
    # Each of the four is expected 250 times. The bounds are more than six standard deviations away.
    assert all(160 < lengths.count(100 + place) < 340 for place in range(4))
    assert gateway.counted("events")["sflow_samples"] == len(lengths)


def test_samples_that_nobody_takes_are_counted_and_hold_no_packet_up(gateway, take):
    gateway.call("SetSampling", rate=1)
    packets = [bytes(udp(to_peer(4), 100))] * 100
    assert sum(len(gateway.from_ethernet(*packets).messages) for _ in range(42)) == 4200
    samples, lost = take()
    assert (len(samples), lost, gateway.counted("events")["sflow_samples_lost"]) == (4096, 104, 104)
