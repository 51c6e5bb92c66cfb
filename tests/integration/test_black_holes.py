"""Tests the cases in which a plain Linux router would drop traffic silently."""

import pytest

from tests.lab.topology import CONNECTED, ENHANCED, ETHERNET, GATEWAY_INFINIBAND

DROP_TOO_BIG = """
    table inet filter {
        chain input {
            type filter hook input priority 0
            icmp type destination-unreachable drop
            icmpv6 type packet-too-big drop
        }
    }"""


@pytest.fixture
def icmp_filtered(hosts):
    hosts.run(ETHERNET, f"nft -f - <<<'{DROP_TOO_BIG}'")
    yield
    hosts.run(ETHERNET, "nft delete table inet filter")


@pytest.fixture
def enhanced_claims_jumbo(hosts):
    routes = [f"route change default via {GATEWAY_INFINIBAND.address(version)}" for version in (4, 6)]
    for route in routes:
        hosts.run(ENHANCED, f"ip {route} advmss 8960")
    yield
    for route in routes:
        hosts.run(ENHANCED, f"ip {route}")


@pytest.mark.usefixtures("icmp_filtered", "enhanced_claims_jumbo")
@pytest.mark.parametrize("version", [4, 6], ids="IPv{}".format)
def test_tcp_completes_with_icmp_filtered_and_a_host_that_claims_too_much(hosts, fabric, version):
    report = hosts.tcp(ETHERNET, ENHANCED, version, size=2_000_000)
    assert report["received"] == report["sent"]
    claims = fabric.packets("tcp.flags.syn == 1 && tcp.flags.ack == 1", "tcp.options.mss_val")
    assert set(claims) == {("8960",)}


@pytest.mark.usefixtures("icmp_filtered")
@pytest.mark.parametrize("version", [4, 6], ids="IPv{}".format)
def test_tcp_outlives_a_lowered_mtu_with_icmp_filtered(gateway, hosts, version):
    cuts = gateway.counters()["events"].get("tcp_cut", 0)
    with hosts.stream(hosts.tcp, ETHERNET, CONNECTED, version=version) as transfer:
        gateway.ctl(f"set-mtu {CONNECTED.guid} 1500")
    assert transfer.result()["mss_at_source"] > 8900
    assert transfer.result()["received"] == transfer.result()["sent"]
    assert gateway.counters()["events"]["tcp_cut"] > cuts


@pytest.mark.usefixtures("cold")
def test_twenty_large_datagrams_arrive_from_cold(hosts):
    assert hosts.udp(ETHERNET, ENHANCED, size=8000, count=20)["received"] == list(range(20))
