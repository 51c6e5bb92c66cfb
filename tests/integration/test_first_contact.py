"""The first packets to a host fare as well as any later ones."""

import pytest

from tests.lab.topology import CONNECTED, ENHANCED, ETHERNET, IPOIB_HOSTS

pytestmark = pytest.mark.usefixtures("cold")


@pytest.mark.parametrize("restarts", [False, True], ids=["new link", "restarted"])
def test_the_first_connection_gets_its_peers_mss(hosts):
    assert hosts.mss(ETHERNET, CONNECTED) == (8960, 8960)
    assert hosts.mss(ETHERNET, ENHANCED) == (2004, 2004)


def test_the_first_connection_from_a_peer_gets_its_mss(hosts):
    assert hosts.mss(CONNECTED, ETHERNET) == (8960, 8960)
    assert hosts.mss(ENHANCED, ETHERNET) == (2004, 2004)


@pytest.mark.parametrize("version", [4, 6], ids="IPv{}".format)
def test_a_burst_to_a_new_host_arrives_whole_and_in_order(hosts, version):
    for host in IPOIB_HOSTS:
        assert hosts.udp(ETHERNET, host, version, size=1400, count=50)["received"] == list(range(50)), host
