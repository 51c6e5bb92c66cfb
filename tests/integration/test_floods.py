"""Tests address sweeps through the gateway, and floods that are addressed to the gateway itself."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lab.topology import DATAGRAM, ETHERNET, GATEWAY_ETHERNET
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slow

SSH_BANNER = "head -c 4 </dev/tcp/127.0.0.1/22"
TO_THE_SA = "infiniband.mad.mgmtclass == 3 && infiniband.mad.method < 0x80 && infiniband.lrh.slid == {}"


@pytest.fixture
def flood(gateway, hosts, manager, watch, fabric):
    """Gives a function that runs a flood and returns how much each counter has grown."""
    gateway.apply(gateway.first_config.replace("198.51.100.1/24", "198.51.100.1/24, 198.18.0.1/16"))

    gateway.guest.run(SSH_BANNER)  # The first connection makes the host key.

    def counters():
        found = gateway.counters()
        return Counter(found["drops"] | found["control"])

    def run(gap=0.2, **settings):
        with watch() as pings, ThreadPoolExecutor(1) as background:
            before, groups = counters(), manager.mlids()
            sending = background.submit(hosts.call, "flood", **settings)
            while not sending.done():
                assert gateway.ctl("status")["health"] == "ok"
                assert gateway.guest.run(SSH_BANNER) == "SSH-"
            watch.note(f"{settings} {sending.result()}")
        assert not pings.losers
        pings.assert_gap(gap)
        assert manager.mlids().keys() <= groups.keys()
        asked = fabric.packets(TO_THE_SA.format(gateway.link("ib0")["lid"]), "frame.time_epoch")
        grown = counters() - before
        watch.note(f"at most {max(Counter(int(float(time)) for (time,) in asked).values())} SA requests a second")
        watch.note(str(dict(grown)))
        assert not grown["dataplane_sessions"]
        return grown

    yield run
    gateway.guest.run("ip neighbour flush dev ib0 nud all")
    gateway.restart_dataplane()


def test_a_sweep_of_a_16(flood):
    assert flood(of="sweep", source=ETHERNET.name, first="198.18.0.2", count=65533, rate=2000, gap=0.4)["hold_full"]


def test_a_sweep_of_a_64(flood):
    grown = flood(of="sweep", source=ETHERNET.name, first="2001:db8:b::1:0", count=20000, rate=1000)
    assert grown["hold_full"]
    assert grown["sa_send_only_failures"]


def test_a_flood_of_pings(flood):
    flood(of="ping", source=ETHERNET.name, address=GATEWAY_ETHERNET.ipv4, count=40000, rate=2000)


def test_a_flood_of_arp_from_ports_that_do_not_exist(flood):
    asker = {"source": DATAGRAM.name, "interface": DATAGRAM.interface}
    assert flood(of="arp", **asker, first="198.18.0.2", address="198.18.0.1", count=4000, rate=200)["sa_path_failures"]


def test_a_flood_of_requests_for_connections(gateway, flood):
    link = gateway.link("ib0")
    grown = flood(of="req", adapter="lab4", lid=link["lid"], link_address=link["link_address"], count=4000, rate=200)
    assert grown["cm_request_overflows"]
    assert not grown["cm_evictions"]
    wait_until(lambda: gateway.counted("connections") < 10, "the unconfirmed connections to be given up")
