"""Tests a rate and a service level with stock hosts, and with tshark as a second reader."""

import time

import pytest

from tests.lab.topology import DATAGRAM, ENHANCED, ETHERNET

RATE, SIZE = 2_000_000, 500_000


@pytest.fixture
def ecn(hosts):
    usual = hosts.run(ETHERNET, "sysctl -n net.ipv4.tcp_ecn").strip()
    hosts.run(ETHERNET, "sysctl -q net.ipv4.tcp_ecn=1")
    yield
    hosts.run(ETHERNET, f"sysctl -q net.ipv4.tcp_ecn={usual}")


@pytest.mark.usefixtures("ecn")
def test_tcp_is_held_to_a_rate_by_marks_that_its_receiver_echoes(gateway, hosts, cable):
    gateway.ctl(f"set-rate {DATAGRAM.ipv4} {RATE}")
    start = time.monotonic()
    report = hosts.tcp(ETHERNET, DATAGRAM, size=SIZE)
    # A busy machine can only make this longer. Up to 0.4 seconds of the rate may pass at once.
    assert time.monotonic() - start > 8 * SIZE / RATE - 0.4
    assert report["received"] == report["sent"]
    [rule] = (each for each in gateway.ctl("rates") if each["kind"] == "rule")
    assert rule["marked_out"] > 0
    assert cable.packets(f"ip.src == {DATAGRAM.ipv4} && tcp.flags.ece == 1 && tcp.flags.syn == 0", "frame.number")


def test_a_dscp_chooses_the_service_level(gateway, hosts, fabric):
    """This host never has a connection, whose packets would keep the level of its path."""
    gateway.apply(gateway.first_config.replace("    mode: auto\n", "    mode: auto\n    service_levels: {ef: 5}\n"))
    for dscp in 0, 46:
        hosts.run(ETHERNET, f"ping -n -c 1 -W 60 -Q {dscp << 2} {ENHANCED.ipv4}")
    requests = fabric.packets(f"icmp.type == 8 && ip.dst == {ENHANCED.ipv4}", "ip.dsfield.dscp", "infiniband.lrh.sl")
    assert {(int(dscp), int(level, 0)) for dscp, level in requests} == {(0, 0), (46, 5)}
