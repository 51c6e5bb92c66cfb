"""Tests BGP between FRR on the gateway and BIRD on the Ethernet host, which plays the campus router."""

import json

import pytest

from tests.lab.topology import DATAGRAM, ETHERNET, GATEWAY_INFINIBAND
from tests.lab.waiting import wait_until
from tests.support.lab.examples import example

slow = pytest.mark.slow

FIRST_FAR = "198.18.0.1"
SUBNETS = {"198.51.100.0/24", "2001:db8:b::/64"}


@pytest.fixture
def routes():
    return 2


@pytest.fixture
def far(routes):
    """Returns the first and the last IPv4 address that the campus announces, and one IPv6 address."""
    return FIRST_FAR, f"198.18.{routes // 256}.{routes % 256}", "2001:db8:f::1"


@pytest.fixture
def campus(manager, routes_withdrawn, gateway, hosts, far):
    hosts.guest.run("; ".join(f"ip -n ethernet address add {address} dev lo" for address in far))
    yield lambda *arguments: hosts.guest.run(f"/opt/bgp-neighbour start {' '.join(map(str, arguments))}")
    gateway.restore_config()
    hosts.guest.run("/opt/bgp-neighbour stop; ip -n ethernet address flush dev lo scope global")


def sessions(gateway):
    return {each["address"]: each for each in gateway.status().get("bgp", ())}


def heard_of(hosts):
    lines = hosts.guest.run("birdc show route where source = RTS_BGP").splitlines()
    return {line.split()[0] for line in lines if "unicast" in line}


def ipv6_connections(hosts):
    """Returns the endpoints of the BGP connections over IPv6, whose ports change if a session restarts.

    BIRD's own "since" time cannot show a restart, because it varies from one query to the next.
    """
    lines = hosts.run(ETHERNET, "ss -6Htn state established '( sport 179 or dport 179 )'").splitlines()
    return [line.split()[2:4] for line in lines]


def learnt(gateway):
    return [each["learnt"] for each in sessions(gateway).values()]


@pytest.mark.parametrize("routes", [10, pytest.param(10_000, marks=slow)])
def test_the_campus_hears_of_the_cluster_while_it_is_up_and_its_routes_forward(
    campus, lab, gateway, hosts, routes, far
):
    campus(routes)
    before = gateway.counted("routes")
    gateway.apply(example("bgp.yaml"))
    wait_until(lambda: heard_of(hosts) == SUBNETS, "our subnets to be announced")
    wait_until(lambda: gateway.counted("routes") == before + routes + 1, "the routes, less that to our own hosts")
    assert [hosts.ping(DATAGRAM, address).status for address in far] == [0, 0, 0]
    wait_until(lambda: " Up " in hosts.guest.run("birdc show bfd sessions"), "BFD")
    gateway.wait_until_healthy()
    assert f"192.0.2.10 in AS 64496 is established; {routes} routes learnt" in gateway.guest.run("applianctl status")
    assert "BGP state = Established" in gateway.guest.run("vtysh -c 'show bgp neighbors 192.0.2.10'")

    lab.link("down", GATEWAY_INFINIBAND.port)
    wait_until(lambda: not heard_of(hosts), "our subnets to be withdrawn")
    assert learnt(gateway) == [routes, 1]
    lab.link("up", GATEWAY_INFINIBAND.port)
    wait_until(lambda: heard_of(hosts) == SUBNETS, "our subnets to return")

    hosts.guest.run("birdc disable four")
    gateway.wait_for_complaint("no session with 192.0.2.10")
    wait_until(lambda: gateway.counted("routes") == before + 1, "its routes to go")
    assert (
        "no session with 192.0.2.10" in gateway.guest.attempt(f"applianctl diagnose {DATAGRAM.ipv4} {FIRST_FAR}").stdout
    )
    gateway.restore_config()
    wait_until(lambda: gateway.counted("routes") == before, "FRR to leave")
    wait_until(lambda: not heard_of(hosts), "the campus to forget us sooner than a graceful restart would", timeout=60)


@slow
def test_a_sites_own_file_is_checked_and_added_while_the_other_session_stays_up(campus, gateway, hosts):
    campus(2, "secret")
    gateway.apply(example("bgp.yaml"))
    wait_until(lambda: learnt(gateway) == [0, 1], "the session that needs no password")
    wait_until(lambda: len(ipv6_connections(hosts)) == 1, "one connection to be left, if both sides dialled")
    before = ipv6_connections(hosts)
    forwarding = gateway.guest.run("sysctl net.ipv4.ip_forward net.ipv6.conf.all.forwarding")
    config = example("bgp.yaml") + "frr: {include: /run/site-frr.conf}\n"

    gateway.guest.run("printf 'router bgp 64512\\n nonsense\\n' >/run/site-frr.conf")
    refusal = gateway.guest.attempt(f"applianctl config apply {gateway.hand_in(config)}")
    assert (refusal.status, "FRR refuses /run/site-frr.conf: line 2" in refusal.stderr) == (1, True), refusal

    gateway.guest.run("""printf '%s\\n' 'ip prefix-list appliance-in seq 10 deny 198.18.0.2/32' \\
        'router bgp 64512' ' neighbor 192.0.2.10 password secret' exit >/run/site-frr.conf""")
    gateway.apply(config)
    wait_until(lambda: learnt(gateway) == [1, 1], "the session with a password")
    assert hosts.ping(DATAGRAM, FIRST_FAR).status == 0
    gateway.guest.run("systemctl restart applianced")
    gateway.wait_until_healthy()
    assert ipv6_connections(hosts) == before
    assert gateway.guest.run("sysctl net.ipv4.ip_forward net.ipv6.conf.all.forwarding") == forwarding


def link_local(run, interface):
    [shown] = json.loads(run(f"ip -j -6 address show dev {interface} scope link"))
    [address] = (each["local"] for each in shown["addr_info"] if each)
    return address


@slow
def test_ipv4_routes_by_an_ipv6_router_forward_though_it_does_not_advertise_itself(campus, lab, gateway, hosts):
    def wait_until_forwarded(what):
        wait_until(lambda: hosts.ping(DATAGRAM, FIRST_FAR, patience=2).status == 0, what, timeout=90)

    router = link_local(lambda command: hosts.run(ETHERNET, command), ETHERNET.interface)
    hosts.guest.run(f"/opt/bgp-neighbour link-local {link_local(gateway.guest.run, 'eth0')}")
    settings = "remote-as 64496", "interface eth0", "capability extended-nexthop", "timers connect 10"
    lines = "router bgp 64512", " no bgp ebgp-requires-policy", *(f" neighbor {router} {each}" for each in settings)
    (lab.share / "link-local.conf").write_text("\n".join([*lines, "exit\n"]))
    gateway.guest.run("cp /mnt/link-local.conf /run/site-frr.conf")
    before = gateway.counted("routes")
    gateway.apply(gateway.first_config + "frr: {include: /run/site-frr.conf, links: eth0}\n")
    wait_until(lambda: gateway.counted("routes") == before + 1, "the route")
    wait_until_forwarded("the route to forward")

    # Linux deletes a next-hop object, and silently its routes, whenever the twin loses its carrier.
    gateway.guest.run("systemctl restart appliance-dataplane")
    wait_until_forwarded("the route to outlive a restart")
    hosts.guest.run("birdc disable four")
    wait_until(lambda: gateway.counted("routes") == before, "the route to go")
