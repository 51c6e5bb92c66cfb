"""Tests a site's own OSPF config on the gateway, against stock BIRD and FRR on hosts with different MTUs."""

import pytest

from tests.lab.topology import CONNECTED, DATAGRAM, ENHANCED, ETHERNET
from tests.lab.waiting import wait_until

# 150 routes overflow a Database Description packet of 2044 bytes, and 3500 overflow one of 65520 bytes.
ROUTE_COUNTS = [150, pytest.param(3500, marks=pytest.mark.slow)]
INTERFACE = """interface {}
 ip ospf area 0
 ip ospf hello-interval 2
 ip ospf dead-interval 20
 ipv6 ospf6 area 0
 ipv6 ospf6 hello-interval 2
 ipv6 ospf6 dead-interval 20
exit
"""
ROUTERS = "router ospf\n ospf router-id 192.0.2.12\nexit\nrouter ospf6\n ospf6 router-id 192.0.2.12\nexit\n"


@pytest.fixture
def neighbour(routes_withdrawn, gateway, hosts):
    yield lambda *words: hosts.guest.run(f"/opt/ospf-neighbour {' '.join(map(str, words))}")
    gateway.restore_config()
    hosts.guest.run("/opt/ospf-neighbour stop; ip -n datagram address flush dev lo scope global")


@pytest.mark.parametrize("routes", ROUTE_COUNTS)
def test_ospf_comes_up_with_every_kind_of_host_and_exchanges_a_large_database(neighbour, lab, gateway, hosts, routes):
    def wait_until_learnt(host, count):
        wait_until(lambda: neighbour("learnt", host).split() == [str(count)] * 2, f"{host} to learn", timeout=240)

    def full_neighbours():
        return gateway.guest.run("vtysh -c 'show ip ospf neighbor' -c 'show ipv6 ospf6 neighbor'").count("Full/")

    (lab.share / "ospf.conf").write_text(INTERFACE.format("eth0") + INTERFACE.format("ib0") + ROUTERS)
    gateway.guest.run("cp /mnt/ospf.conf /run/site-frr.conf")
    before, refused = gateway.counted("routes"), gateway.counted("too_big")
    neighbour("bird", ETHERNET, ETHERNET.interface, 10)
    neighbour("offer", ETHERNET, routes)
    gateway.apply(gateway.first_config + "frr: {include: /run/site-frr.conf, links: [eth0, ib0]}\n")
    wait_until(lambda: gateway.counted("routes") == before + 2 * (routes + 1), "the campus's routes", timeout=240)

    # The higher router ID leads the database exchange. The gateway (12) leads the first host, and follows the others.
    neighbour("bird", DATAGRAM, DATAGRAM.interface, 11)
    neighbour("frr", ENHANCED, ENHANCED.interface, 13)
    neighbour("bird", CONNECTED, CONNECTED.interface, 14)
    assert [hosts.mtu(host) for host in (DATAGRAM, ENHANCED, CONNECTED)] == [2044, 2044, 65520]
    wait_until(lambda: full_neighbours() == 8, "every adjacency", timeout=240)
    for host, count in (DATAGRAM, routes + 2), (ENHANCED, routes + 3), (CONNECTED, routes + 2):
        wait_until_learnt(host, count)

    # OSPF floods these additional routes by multicast.
    neighbour("offer", ETHERNET, routes + 500)
    wait_until_learnt(DATAGRAM, routes + 502)
    wait_until_learnt(ENHANCED, routes + 503)
    # FRR floods new LSAs before it computes its own routes, so the gateway may learn them later than the hosts.
    wait_until(lambda: gateway.counted("routes") == before + 2 * (routes + 503), "every route", timeout=240)
    for address in "198.19.0.11", "2001:db8:f::11":
        hosts.run(DATAGRAM, f"ip address add {address} dev lo")
        assert hosts.ping(ETHERNET, address).status == 0
    assert (gateway.link("ib0")["mtu"], gateway.counted("too_big")) == (65520, refused)
