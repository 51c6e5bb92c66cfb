"""Tests that the gateway follows a route completely or names it as refused, and that a backup replaces a dead route."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest

from tests.stack.site import FAR, LINKS, PORT, hosts
from tests.support.stack.gateway import sh
from tests.support.stack.network import ETHERNET, vlan
from tests.support.stack.packets import TIME_EXCEEDED, TOO_BIG, tcp, udp

DEFAULT = {4: "0.0.0.0/0", 6: "::/0"}
TO = {4: "203.0.113.0/24", 6: "2001:db8:f::/64"}
JUDGED = "firewall: {outbound_only: eth1}\n"
TRANSLATED = """nat:
  - {from: 198.18.7.0/24, out: eth0}
  - {from: 198.18.7.0/24, out: ib0}
  - {from: "2001:db8:7::/64", out: eth0}
  - {from: "2001:db8:7::/64", out: ib0}
"""
on_each_path = pytest.mark.parametrize("sections", ["", JUDGED, TRANSLATED], ids=["plain", "firewall", "nat"])


def routes(*ways):
    """Returns a `routes` section with default routes. Each argument is a pair of a router and a metric."""
    return "routes:\n" + "".join(
        f'  - {{to: default, via: "{router[family]}", metric: {metric}}}\n'
        for router, metric in ways
        for family in (4, 6)
    )


IB_ROUTER, ETH_ROUTER = {4: "198.51.100.11", 6: "2001:db8:b::11"}, {4: "192.0.2.10", 6: "2001:db8:e::10"}


class Flows:
    def __init__(self, gateway, client):
        self._gateway, self._client, self._port = gateway, client, 10000

    def spread(self, family, count=16):
        """Opens `count` new flows, and returns how many of them each router got."""
        self._port += count
        packets = (udp(self._client[family], f"{FAR[family][:-1]}{n % 99 + 1}", self._port + n) for n in range(count))
        return Counter(self._gateway.passes(self._client, each).host for each in packets)

    def wait_for(self, *routers):
        """Waits until the gateway lists these routers for the default routes, and Linux uses them and no others."""
        for family in 4, 6:
            wanted = {each[family] for each in routers}

            def is_so(family=family, wanted=wanted):
                hops = self._gateway.route_to(DEFAULT[family])["next_hops"]
                asked = (f"route get {FAR[family][:-1]}{n} from {self._client[family]} iif eth1" for n in range(1, 17))
                used = sh(f"printf '%s\\n' {' '.join(map(repr, asked))} | ip -force -batch - || true").split()
                chosen = {word for before, word in pairwise(used) if before == "via"}
                return wanted <= {hop["via"] for hop in hops} and chosen == wanted

            self._gateway.wait_for(is_so, f"the route by {wanted}")


@on_each_path
def test_the_next_metric_takes_over_from_a_link_without_carrier(boot, sections):
    gateway = boot(LINKS + routes((IB_ROUTER, 10), (ETH_ROUTER, 20)) + sections)
    backup, best, client = hosts(gateway)
    flows = Flows(gateway, client)
    for is_in, router in (True, best), (False, backup), (True, best):
        gateway.plug("infiniband", is_in)
        flows.wait_for(router)
        assert [set(flows.spread(family)) for family in (4, 6)] == [{router}] * 2
    assert "7298" not in sh("ip rule; ip -6 rule; ip route show table all")


@on_each_path
def test_the_next_metric_takes_over_from_a_silent_router(boot, sections):
    gateway = boot(LINKS + routes((ETH_ROUTER, 10), (IB_ROUTER, 20)) + sections)
    best, backup, client = hosts(gateway)
    flows = Flows(gateway, client)
    sh("for f in 4 6; do echo 100 >/proc/sys/net/ipv$f/neigh/eth0/retrans_time_ms; done")
    sh("ip route add 203.0.113.128/25 dev eth1")
    for router in backup, best:
        best.is_silent = router is backup
        flows.wait_for(router)
        assert [set(flows.spread(family)) for family in (4, 6)] == [{router}] * 2
        assert "dev eth1" in sh("ip route get 203.0.113.200")


def test_a_backup_route_stays_in_use_through_restarts_and_other_programs_cleaning(boot):
    gateway = boot(LINKS + routes((ETH_ROUTER, 10), (IB_ROUTER, 20)) + "firewall: {outbound_only: eth1}\n")
    best, backup, client = hosts(gateway)
    flows, best.is_silent = Flows(gateway, client), True
    sh("for f in 4 6; do echo 100 >/proc/sys/net/ipv$f/neigh/eth0/retrans_time_ms; done")
    flows.wait_for(backup)
    for cleaning in "rule flush protocol 73", "route flush table 7298":
        sh(f"ip {cleaning}; ip -6 {cleaning}")
        flows.wait_for(backup)
    # With this interval, Linux would need minutes to find out again that the router is silent.
    sh("for f in 4 6; do echo 60000 >/proc/sys/net/ipv$f/neigh/eth0/retrans_time_ms; done")
    gateway.restart_dataplane()
    flows.wait_for(backup)
    assert [set(flows.spread(family)) for family in (4, 6)] == [{backup}] * 2


@on_each_path
def test_a_multipath_route_avoids_a_link_without_carrier(boot, sections):
    gateway = boot(LINKS + routes((IB_ROUTER, 10), (ETH_ROUTER, 10)) + sections)
    one, _, client = hosts(gateway)
    flows = Flows(gateway, client)
    gateway.wait_for(lambda: all(len(flows.spread(family, 32)) == 2 for family in (4, 6)), "both routers")
    gateway.plug("infiniband", False)
    flows.wait_for(one)
    assert [set(flows.spread(family)) for family in (4, 6)] == [{one}] * 2


def test_a_wider_route_never_takes_over(boot):
    gateway = boot(LINKS + routes((ETH_ROUTER, 10)))
    _, inside, client = hosts(gateway)
    gateway.plug("infiniband", False)
    gateway.is_dropped(client, udp(client[4], inside[4]), "link_down")


def add_routers(gateway, family, count):
    routers = [gateway.host(ETHERNET, f"192.0.2.{100 + n}", f"2001:db8:e::{100 + n}") for n in range(count)]
    sh(" && ".join(f"ip neighbour add {x[family]} lladdr {x.link_address.hex(':')} dev eth0" for x in routers))
    return routers


@pytest.mark.parametrize("sections", ["", JUDGED], ids=["plain", "firewall"])
def test_weights_and_more_than_eight_next_hops_are_honoured(boot, family, sections):
    gateway = boot(LINKS + sections)
    flows, routers = Flows(gateway, hosts(gateway)[2]), add_routers(gateway, family, 12)
    hops = (f" nexthop via {each[family]} weight {11 if each is routers[-1] else 1}" for each in routers)
    sh(f"ip route add {TO[family]}" + "".join(hops))
    gateway.wait_for_route(TO[family], lambda route: len(route["next_hops"]) == 12)
    shares = flows.spread(family, 440)
    assert len(shares) == 12
    assert 180 < shares[routers[-1]] < 260


def test_next_hop_objects_are_followed(boot, family):
    gateway = boot(LINKS)
    flows, routers = Flows(gateway, hosts(gateway)[2]), add_routers(gateway, family, 3)
    sh("echo 0 >/proc/sys/net/ipv4/nexthop_compat_mode")
    sh(" && ".join(f"ip nexthop add id {n} via {routers[n - 1][family]} dev eth0" for n in (1, 2)))
    sh(f"ip nexthop add id 9 group 1,3/2 && ip route add {TO[family]} nhid 9")
    assert [hop["weight"] for hop in gateway.wait_for_route(TO[family])["next_hops"]] == [3, 1]
    assert set(flows.spread(family, 64)) == set(routers[:2])
    sh(f"ip nexthop replace id 2 via {routers[2][family]} dev eth0; ip nexthop del id 1")
    gateway.wait_for_route(TO[family], lambda route: [x["via"] for x in route["next_hops"]] == [routers[2][family]])
    assert set(flows.spread(family)) == {routers[2]}


@pytest.mark.needs("unusual routes")
def test_what_cannot_be_followed_is_refused_by_name(boot):
    gateway = boot(LINKS + routes((ETH_ROUTER, 10)))
    client = hosts(gateway)[2]
    gateway.wait_for(lambda: gateway.status()["health"] == "ok", "the routers to answer")
    many = "".join(f" nexthop via 192.0.2.{100 + n}" for n in range(65))
    cases = [
        ("203.0.113.0/24", "encap ip id 1 dst 192.0.2.9 dev eth0", "asks for encapsulation", True),
        ("203.0.113.0/24", many, "more than 64 next hops", True),
        ("203.0.113.0/24", "tos 0x10 via 192.0.2.9", "only for packets with TOS 0x10", False),
        ("203.0.113.0/24", "via 192.0.2.9 table default", "in the table default", False),
        ("2001:db8:f::/64", "from 2001:db8:7::/64 via 2001:db8:e::9", "only for packets from 2001:db8:7::/64", False),
    ]
    for prefix, way, words, is_closed in cases:
        sh(f"ip route add {prefix} {way}")
        assert words in gateway.wait_for_route(prefix, lambda route: route["refused"])["refused"]
        [problem] = gateway.status()["problems"]
        assert words != "asks for encapsulation" or words in gateway.run("routes").stdout
        assert (prefix in problem, words in problem) == (True, True)
        if is_closed:
            gateway.wait_for(lambda: gateway.route_to(prefix)["type"] == "unreachable", "the route")  # noqa: B023
            gateway.is_dropped(client, udp(client[4], FAR[4]), "no_route")
        else:
            assert any(words in each["text"] for each in gateway.ask("Doctor")["findings"])
        sh(f"ip route del {prefix} {way}")
        gateway.wait_for(lambda: gateway.status()["health"] == "ok" and not gateway.route_to(prefix), "it to go")  # noqa: B023


def test_a_route_that_leads_to_no_link_does_not_fall_to_a_wider_one(boot):
    gateway = boot(LINKS + routes((ETH_ROUTER, 10)))
    client = hosts(gateway)[2]
    sh("ip link add other type veth; ip link set other up; ip route add 203.0.113.0/24 dev other")
    assert (
        "out of other, which is not one of the gateway's links"
        in gateway.wait_for_route(TO[4], lambda x: x["type"] == "unreachable")["refused"]
    )
    assert any(TO[4] in each for each in gateway.status()["warnings"])
    sh(f"ip route add throw {TO[6]}")
    gateway.wait_for_route(TO[6])
    for family in 4, 6:
        gateway.is_dropped(client, udp(client[family], FAR[family]), "no_route")


@pytest.mark.parametrize(
    "sections", ["", "firewall: {rules: [{action: deny, ports: 25}]}\n"], ids=["plain", "firewall"]
)
@pytest.mark.parametrize("links", [1, 2])
def test_an_icmp_error_goes_to_the_server_of_its_flow(boot, family, sections, links):
    gateway = boot(LINKS + sections)
    _, on_fabric, client = hosts(gateway)
    servers = [*add_routers(gateway, family, 3), *[on_fabric] * (links - 1)]
    gateway.passes(client, udp(client[family], on_fabric[family]))
    sh(f"ip route add {TO[family]}" + "".join(f" nexthop via {each[family]}" for each in servers))
    gateway.wait_for_route(TO[family], lambda route: len(route["next_hops"]) == len(servers))
    used = set()
    for number in range(48):
        source = f"{client[family]}{number % 10}" if number >= 8 else client[family]
        client.addresses += (source,)
        request = gateway.passes(client, replace(tcp(source, FAR[family], 80, 20000 + number), label=number))
        answer = gateway.passes(request.host, replace(request.packet.answer(), label=1000 + number)).packet
        assert gateway.passes(client, answer.error(TOO_BIG, client[family], 1280)).host is request.host
        used.add(request.host)
    assert len(used) > 1


@pytest.mark.parametrize("sections", ["", JUDGED], ids=["plain", "firewall"])
def test_a_link_without_an_address_borrows_one_for_its_errors(boot, family, sections):
    config = f"""version: 1
ethernet:
  eth1: {{port: {PORT}, vlan: 7, mtu: 9000}}
infiniband:
  ib0: {{addresses: [198.51.100.1/24, "2001:db8:b::1/64"]}}
"""
    gateway = boot(config + sections)
    inside, router = hosts(gateway)[1], gateway.host(vlan(7), "fe80::fe")
    sh(f"ip route add {TO[family]} via inet6 fe80::fe dev eth1")
    gateway.wait_for_route(TO[family])
    own = {4: "198.51.100.1", 6: "2001:db8:b::1"}[family]
    error = gateway.is_answered(router, udp(FAR[family], inside[family], ttl=1))
    assert (error.source, error.kind) == (own, TIME_EXCEEDED[family])
    error = gateway.is_answered(router, udp(FAR[family], inside[family], payload=bytes(3000)))
    assert (error.source, error.kind, error.port) == (own, TOO_BIG[family], 2044)


def test_a_packet_goes_on_waiting_when_its_next_hop_is_deleted_from_linuxs_table(boot, family):
    """applianced itself deletes entries to have them resolved again, so a deletion does not mean the host is gone."""
    gateway = boot(LINKS)
    outside, _, client = hosts(gateway)
    outside.is_silent = True
    sh(f"echo 30 >/proc/sys/net/ipv{family}/neigh/eth0/mcast_solicit")
    serial = gateway.send(client, udp(client[family], outside[family]))
    gateway.wait_for(lambda: "INCOMPLETE" in sh(f"ip neighbour show {outside[family]}"), "Linux to ask")
    sh(f"ip neighbour delete {outside[family]} dev eth0")
    outside.is_silent = False
    assert [each.host for each in gateway.wait_for(lambda: gateway.arrivals(serial), "the packet")] == [outside]


def test_a_host_is_not_given_up_for_probes_that_were_sent_while_its_link_was_down(boot):
    gateway = boot(LINKS)
    client, node, _ = hosts(gateway)
    gateway.plug("infiniband", False)
    gateway.wait_for(lambda: "LOWER_UP" not in sh("ip link show ib0"), "the twin to lose its carrier")
    # Linux sends its only probe now, and gives up two seconds later.
    sh("cd /proc/sys/net/ipv4/neigh/ib0; echo 1 >mcast_solicit; echo 2000 >retrans_time_ms")
    sh(f"ip neighbour replace {node[4]} dev ib0 nud none use")
    gateway.plug("infiniband", True)
    assert gateway.passes(client, udp(client[4], node[4])).host == node
