"""Tests how `diagnose` judges loss, the answers of a port, and the counters that grow meanwhile."""

import socket
from collections import Counter
from ipaddress import ip_address
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import ICMPv6DestUnreach, IPv6

from appliance.capture.drops import MAX_PAIRS, DropSample, describe
from appliance.core.findings import About
from appliance.diagnosis.loss import INTERVAL, PINGS, Loss, check_loss, describe_loss, slower_series
from appliance.diagnosis.meanwhile import Reading, check_growth, describe_growth, growth_between
from appliance.diagnosis.services import ServiceFacts, Trial, check_service
from appliance.features.netfilter.drop_log import DropLog
from appliance.features.netfilter.rule_hits import RuleLog
from appliance.linux.port_probes import Answer, Probe, Reply
from appliance.linux.probes import Series

CLIENT, SERVER, ROUTER, FAR_SIDE, NEAR_SIDE = map(
    ip_address, ("192.0.2.10", "198.51.100.11", "198.51.100.254", "192.0.2.1", "198.51.100.1")
)


def measure(is_answered):
    """Pings as `diagnose` does. `is_answered` is given the time of each ping."""

    def series(start, count, interval):
        return Series([0.001 if is_answered(start + n * interval) else None for n in range(1, count + 1)], interval)

    fast = series(0, PINGS, INTERVAL)
    slower = slower_series(fast)
    assert not slower or (slower[0] <= PINGS + 50 and slower[0] * slower[1] <= 6)
    return Loss(fast, slower and series(PINGS * INTERVAL + 1.5, *slower))


def token_bucket(rate, burst):
    full_at = 0

    def allows(time):
        nonlocal full_at
        if is_allowed := max(full_at, time) - time <= (burst - 1) / rate:
            full_at = max(full_at, time) + 1 / rate
        return is_allowed

    return allows


def fixed_window(limit):
    seen = []

    def allows(time):
        seen.append(int(time))
        return seen.count(int(time)) <= limit

    return allows


@pytest.mark.parametrize(("rate", "burst"), [(1, 1), (1, 5), (2, 10), (5, 5), (10, 100), (20, 1), (50, 5), (80, 5)])
def test_a_token_bucket_is_no_loss(rate, burst):
    loss = measure(token_bucket(rate, burst))
    assert (loss.fast.lost > 0, loss.is_lossy, describe_loss(loss)["loss_percent"]) == (True, False, 0)
    assert {each.level for each in check_loss(About("host"), loss, "")} == {"ok"}


@pytest.mark.parametrize("limit", [1, 10, 50, 90])
def test_a_limit_for_each_second_is_no_loss(limit):
    assert measure(fixed_window(limit)).is_rate_limited


@pytest.mark.parametrize("share", [0.03, 0.05, 0.1, 0.3, 0.6, 0.9])
def test_random_loss_is_noticed_and_hardly_ever_excused(share):
    chance = Random(share)
    assert sum(measure(lambda _: chance.random() > share).is_lossy for _ in range(500)) >= 495


@pytest.mark.parametrize(("start", "end"), [(0, 0.3), (0.2, 0.9), (1.2, 1.8), (1.95, 2.1), (1, 100), (0, 100)])
def test_an_outage_is_loss(start, end):
    assert measure(lambda time: not start < time < end).is_lossy


def test_one_lost_ping_is_a_warning_and_two_are_a_problem():
    def findings(*times):
        return [(each.level, each.text) for each in check_loss(About("host"), Loss(Series(times, INTERVAL)), "")]

    assert findings(0.001, None, 0.009, 0.002) == [
        ("warning", "1 of 4 pings got no answer (25.0%)"),
        ("ok", "2 ms there and back, from 1 to 9"),
    ]
    assert findings(None, None) == [("problem", "2 of 2 pings got no answer (100.0%)")]


def answer(reply, sender=SERVER):
    return Answer(reply, sender, 0.0005)


OPEN, RESET = answer(Reply.ACCEPTED), answer(Reply.RESET)


@pytest.mark.parametrize(
    ("protocol", "trial", "control", "state", "level", "words"),
    [
        ("tcp", OPEN, None, "open", "ok", "it answers 192.0.2.1 in 0.5 ms"),
        ("tcp", RESET, RESET, "refused", "problem", "nothing listens"),
        ("tcp", RESET, OPEN, "filtered", "problem", "with a reset, while from 198.51.100.1 it is open"),
        ("tcp", None, None, "filtered", "problem", "probes from 192.0.2.1 get no answer"),
        ("tcp", answer(Reply.NO_SUCH_PORT), None, "filtered", "problem", "its firewall rejects"),
        ("tcp", answer(Reply.UNREACHABLE, ROUTER), None, "unreachable", "problem", "198.51.100.254 says"),
        ("udp", answer(Reply.NO_SUCH_PORT), None, "refused", "problem", "nothing listens"),
        ("udp", answer(Reply.NO_SUCH_PORT, ROUTER), None, "filtered", "problem", "the firewall of 198.51.100.254"),
        ("udp", None, None, "open_or_filtered", "skipped", "no answer"),
        ("udp", None, OPEN, "filtered", "problem", "while from 198.51.100.1 it is open"),
    ],
)
def test_the_answers_of_a_port_are_judged(protocol, trial, control, state, level, words):
    service = ServiceFacts(SERVER, protocol, 988, Trial(FAR_SIDE, trial), Trial(NEAR_SIDE, control))
    finding = check_service(service, CLIENT)
    assert (service.state, finding.level, words in finding.text) == (state, level, True), finding


def test_only_answers_to_this_probe_count():
    def segment(**fields):
        return bytes(TCP(**{"sport": 988, "dport": 40000, "ack": 8, "flags": "SA"} | fields))

    def error(code=13, to=SERVER, port=988):
        return bytes(ICMP(type=3, code=code) / IP(src=str(FAR_SIDE), dst=str(to)) / TCP(sport=40000, dport=port))

    probe = Probe(FAR_SIDE, SERVER, socket.IPPROTO_TCP, 40000, 988, 7)
    assert (probe.reply_in_segment(segment()), probe.reply_in_icmp(error())) == (Reply.ACCEPTED, Reply.PROHIBITED)
    strays = segment(ack=9), segment(sport=22), segment(dport=40001), segment(flags="A"), segment()[:10]
    assert {*map(probe.reply_in_segment, strays)} == {None}
    assert {*map(probe.reply_in_icmp, (error(code=4), error(to=ROUTER), error(port=22), error()[:20]))} == {None}


def reading(time, no_route, **errors):
    return Reading(time, {"no_route": no_route, "own_multicast": time, "too_big": 5}, {"mlx5_0/1": errors, "b": {}})


def drops(source, destination, seconds_ago):
    sample = {"source": str(source), "destination": str(destination), "packet": "it", "seconds_ago": seconds_ago}
    return [{"reason": name, "description": "why", "latest": [sample]} for name in reading(0, 0).drops]


@pytest.mark.parametrize(
    ("sample", "lossy", "level"),
    [
        ((SERVER, CLIENT, 1), (), "warning"),
        ((SERVER, CLIENT, 9), (), "ok"),
        ((SERVER, NEAR_SIDE, 1), (), "ok"),
        ((SERVER, NEAR_SIDE, 1), (SERVER,), "warning"),
    ],
)
def test_a_drop_is_a_warning_only_if_it_concerns_the_two_hosts(sample, lossy, level):
    growth = growth_between(reading(10, 3), reading(15, 7), drops(*sample), 15)
    [finding] = (each for each in check_growth(growth, (CLIENT, SERVER), lossy) if each.step == "drops")
    assert (finding.level, finding.text.startswith("no_route grew by 4,")) == (level, True)


def test_port_errors_count_only_as_far_as_they_grew():
    before = reading(0, 0, symbol_error=100, link_downed=4, port_xmit_discards=0, port_rcv_errors=9)
    after = reading(5, 0, symbol_error=103, link_downed=4, port_xmit_discards=2, port_rcv_errors=0, out_of_buffer=7)
    growth = growth_between(before, after, drops(CLIENT, SERVER, 1), 5)
    errors = {"mlx5_0/1": {"symbol_error": 3, "port_xmit_discards": 2}}
    assert describe_growth(growth) == {"seconds": 5, "drops": {}, "port_errors": errors}
    assert [(each.cause, each.text) for each in check_growth(growth, (), ())] == [
        (None, "the gateway dropped nothing in these 5 s"),
        ("port_errors", "on port mlx5_0/1, symbol_error grew by 3"),
        ("discards", "on port mlx5_0/1, port_xmit_discards grew by 2"),
        (None, "no error counter grew on b"),
    ]


def test_linuxs_log_keeps_the_latest_pairs_of_known_reasons():
    log = DropLog(RuleLog(Counter()))
    for time, number in enumerate([1, *range(2, MAX_PAIRS + 1), 1, 99]):
        log.add("nat_unasked", "eth0", bytes(IP(src=f"192.0.2.{number}", dst=str(SERVER)) / UDP(dport=time)), time)
    log.add("a site's own prefix", "eth0", bytes(IP(src="192.0.2.7", dst=str(SERVER))), 20)
    found = {each["source"]: each for each in map(describe, log.samples(20))}
    assert (len(found), "192.0.2.2" in found) == (MAX_PAIRS, False)
    assert [found["192.0.2.1"][each] for each in ("seen", "destination_port", "seconds_ago")] == [2, 16, 4]


def test_an_icmp_error_from_linux_stands_for_the_packet_that_it_quotes():
    log, lost = DropLog(RuleLog(Counter())), IPv6(src="2001:db8:b::11", dst="2001:db8:f::5") / UDP(sport=1, dport=2)
    log.add("linux_no_route", "ib0", bytes(IPv6(src="2001:db8:b::1", dst=lost.src) / ICMPv6DestUnreach() / lost), 0)
    assert [describe(each)["packet"] for each in log.samples(0)] == ["2001:db8:b::11 > 2001:db8:f::5 UDP 1 > 2"]


@given(st.sampled_from([b"\x08\x00", b"\x08\x06", b"\x86\xdd", bytes(2)]), st.binary(max_size=80))
def test_any_dropped_frame_can_be_described(ethertype, start):
    assert describe(DropSample("truncated", b"\2" * 12 + ethertype + start, 0))["packet"].isprintable()
