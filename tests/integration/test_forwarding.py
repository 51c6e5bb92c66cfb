"""Traffic crosses between the Ethernet host and each kind of IPoIB host."""

import pytest

from tests.lab.topology import (
    CONNECTED,
    CROSSINGS,
    DATAGRAM_MTU_2K,
    DATAGRAM_MTU_4K,
    ENHANCED,
    ETHERNET,
    GATEWAY_ETHERNET,
    GATEWAY_INFINIBAND,
    IPOIB_HOSTS,
)

both_versions = pytest.mark.parametrize("version", [4, 6], ids="IPv{}".format)
every_crossing = pytest.mark.parametrize(("source", "destination"), CROSSINGS, ids=str)


@both_versions
@every_crossing
def test_ping(hosts, source, destination, version):
    assert " ttl=63 " in hosts.ping(source, destination.address(version)).stdout


@both_versions
@every_crossing
def test_tcp_carries_20_megabytes_intact(hosts, source, destination, version):
    report = hosts.tcp(source, destination, version, size=20_000_000)
    assert report["received"] == report["sent"]
    assert report["received"]["size"] == 20_000_000


@both_versions
@every_crossing
def test_udp(hosts, source, destination, version):
    # A Linux host keeps only three packets while it looks for a path or connects.
    assert hosts.ping(source, destination.address(version)).status == 0
    assert hosts.udp(source, destination, version, size=1400, count=30)["received"] == list(range(30))


@both_versions
@pytest.mark.parametrize("source", [ETHERNET, *IPOIB_HOSTS], ids=str)
def test_the_gateways_own_addresses_answer(hosts, source, version):
    for link in (GATEWAY_ETHERNET, GATEWAY_INFINIBAND):
        assert " ttl=64 " in hosts.ping(source, link.address(version)).stdout


@both_versions
def test_a_jumbo_ping_crosses_as_one_rc_message(hosts, fabric, version):
    assert hosts.ping(ETHERNET, CONNECTED.address(version), 9000).status == 0
    assert fabric.rc_messages(hosts.lid(GATEWAY_INFINIBAND), hosts.lid(CONNECTED)).count(9004) == 1


@both_versions
@pytest.mark.parametrize("datagram_mtu", [DATAGRAM_MTU_2K, DATAGRAM_MTU_4K])
def test_the_limit_toward_a_datagram_only_host_follows_the_fabric(gateway, hosts, datagram_mtu, version):
    assert gateway.saved_config() == gateway.first_config
    assert hosts.ping(ETHERNET, ENHANCED.address(version), datagram_mtu).status == 0
    told = {4: f"Frag needed and DF set (mtu = {datagram_mtu})", 6: f"Packet too big: mtu={datagram_mtu}"}
    assert told[version] in hosts.ping(ETHERNET, ENHANCED.address(version), datagram_mtu + 1).stdout
