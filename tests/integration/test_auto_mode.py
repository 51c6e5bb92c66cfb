"""Tests `mode: auto`, in which connections open on demand, and close when they are idle or evicted.

A peer that does not accept a connection must still get its traffic.
"""

import pytest

from tests.lab.topology import CONNECTED, DATAGRAM, DATAGRAM_MTU_2K, ETHERNET
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.usefixtures("cold")


def test_a_connection_opens_on_demand_and_closes_when_idle(gateway, hosts):
    assert hosts.ping(ETHERNET, CONNECTED.ipv4, DATAGRAM_MTU_2K).status == 0
    assert gateway.peer(CONNECTED)["mode"] == "datagram"
    assert hosts.ping(ETHERNET, CONNECTED.ipv4, DATAGRAM_MTU_2K + 1).status == 0
    assert gateway.peer(CONNECTED)["mode"] == "connected"

    gateway.apply(gateway.first_config + "connections: {idle_timeout: 2}\n")
    wait_until(lambda: gateway.peer(CONNECTED)["mode"] == "datagram", "the idle connection to close")
    assert hosts.ping(ETHERNET, CONNECTED.ipv4, 9000).status == 0


def test_the_least_recently_used_connection_gives_way(gateway, hosts):
    gateway.apply(gateway.first_config + "connections: {limit: 1}\n")
    for newest in CONNECTED, DATAGRAM:
        assert hosts.udp(ETHERNET, newest, size=8000, count=1)["received"] == [0]
    peers = {peer["addresses"][0]: peer for peer in gateway.peers() if peer["addresses"]}
    assert peers[DATAGRAM.ipv4]["mode"] == "connected"
    assert peers[CONNECTED.ipv4]["mode"] == "datagram"
    assert "least recently used" in peers[CONNECTED.ipv4]["reason"]
    assert hosts.udp(ETHERNET, CONNECTED, size=8000, count=5)["received"] == list(range(5))


def test_a_silent_peer_falls_back_to_datagrams_and_is_tried_again(lab, gateway, hosts):
    assert hosts.ping(ETHERNET, DATAGRAM.ipv4).status == 0
    reason = gateway.peer(DATAGRAM)["reason"]

    def fallen_back():
        peer = gateway.peer(DATAGRAM)
        return peer["mtu"] == DATAGRAM_MTU_2K and peer

    lab.link("freeze", DATAGRAM.port)
    try:
        hosts.ping(ETHERNET, DATAGRAM.ipv4, 9000, patience=1)
        peer = wait_until(fallen_back, "the fallback")
    finally:
        lab.link("thaw", DATAGRAM.port)
    assert peer["mode"] == "datagram"
    assert peer["reason"] != reason
    assert hosts.udp(ETHERNET, DATAGRAM, size=8000, count=5)["received"] == list(range(5))

    wait_until(lambda: not fallen_back(), "the back-off to end", timeout=300)
    assert hosts.fates(ETHERNET, DATAGRAM, 4, [9000]) == {9000: "arrived"}
