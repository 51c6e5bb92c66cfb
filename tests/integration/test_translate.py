"""With `mss: translate` the Ethernet host keeps its jumbo frames toward a peer that is limited to 2044."""

import pytest

from tests.lab.topology import DATAGRAM_MTU_2K, ENHANCED, ETHERNET

ETHERNET_HEADER = 14

pytestmark = pytest.mark.parametrize("version", [4, 6], ids="IPv{}".format)


@pytest.fixture(autouse=True)
def translating(tidy_lab, gateway, hosts):
    gateway.apply(gateway.first_config.replace("mss: clamp", "mss: translate"))
    hosts.run(ETHERNET, f"ethtool -K {ETHERNET.interface} gro off")
    yield
    hosts.run(ETHERNET, f"ethtool -K {ETHERNET.interface} gro on")


def largest_packet(cable, source, version):
    sent = f"{'ip' if version == 4 else 'ipv6'}.src == {source.address(version)}"
    return max(int(length) for (length,) in cable.packets(f"tcp && {sent}", "frame.len")) - ETHERNET_HEADER


def test_the_ethernet_host_sends_jumbo_packets(hosts, cable, version):
    report = hosts.tcp(ETHERNET, ENHANCED, version, size=5_000_000)
    assert report["received"] == report["sent"]
    assert report["mss_at_source"] == {4: 8960, 6: 8940}[version]
    assert largest_packet(cable, ETHERNET, version) == 9000


def test_the_ethernet_host_receives_merged_packets(hosts, cable, version):
    report = hosts.tcp(ENHANCED, ETHERNET, version, size=5_000_000)
    assert report["received"] == report["sent"]
    assert DATAGRAM_MTU_2K < largest_packet(cable, ENHANCED, version) <= 9000
