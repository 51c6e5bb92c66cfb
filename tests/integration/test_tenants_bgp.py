"""Tests BGP with two tenants that have the same addresses, and whose routers run BIRD. Each link is a VLAN."""

import pytest

from tests.lab.topology import Node
from tests.lab.waiting import wait_until
from tests.support.lab.examples import restore

pytestmark = pytest.mark.slow

VLANS = {"red": 10, "blue": 20}
SHARED = {"198.18.11.0/24", "2001:db8:11::/64"}
OWN = {"red": "198.18.12.0/24", "blue": "198.18.22.0/24"}
FAR = "203.0.113.1", "2001:db8:f::1"


def host_of(tenant):
    return Node(f"{tenant}-host", "eth0", "198.18.11.10", "2001:db8:11::10")


def config(gateway, tenants, more="", campus=""):
    links = neighbours = ""
    for name in tenants:
        place = f'port: "0000:00:09.0", vrf: {name}, vlan'
        inside = f'198.18.11.1/24, "2001:db8:11::1/64", {OWN[name].replace("0/", "1/")}'
        links += f'  {name}-out: {{{place}: {VLANS[name]}, addresses: [198.18.10.1/24, "2001:db8:10::1/64"]}}\n'
        links += f"  {name}-in: {{{place}: {VLANS[name] + 1}, addresses: [{inside}]}}\n"
        for address in "198.18.10.10", "2001:db8:10::10":
            neighbours += f'    - {{address: "{address}", vrf: {name}, as: 64497, bfd: on}}\n'
    announced = ", ".join(f"{name}-in" for name in tenants)
    bgp = f"bgp:\n  as: 64512\n  announce: [{announced}]\n  neighbours:\n{neighbours}{campus}"
    return gateway.first_config.replace("ethernet:\n", f"ethernet:\n{links}") + bgp + more


@pytest.fixture
def routers(tidy_lab, routes_withdrawn, gateway, hosts):
    places = {f"{name}-{role}": vlan + n for name, vlan in VLANS.items() for n, role in enumerate(("router", "host"))}
    for name, vlan in places.items():
        subnet = 10 + vlan % 10
        hosts.guest.run(f"""set -e
            ip netns add {name}
            ip -n ethernet link add link eth1 name eth0 netns {name} type vlan id {vlan}
            ip -n {name} link set lo up
            ip -n {name} link set eth0 up
            ip -n {name} address add 198.18.{subnet}.10/24 dev eth0
            ip -n {name} address add 2001:db8:{subnet}::10/64 dev eth0 nodad""")
        own = [f"address add {each} dev lo" for each in FAR]
        routes = ["route add default via 198.18.11.1", "route add default via 2001:db8:11::1"]
        hosts.guest.run("; ".join(f"ip -n {name} {each}" for each in (routes if subnet == 11 else own)))
    yield lambda tenant, *offered: hosts.guest.run(f"/opt/bgp-neighbour tenant {tenant}-router {' '.join(offered)}")
    hosts.guest.attempt("/opt/bgp-neighbour stop")
    for name in places:
        hosts.guest.attempt(f"birdc -s /run/{name}.ctl down; ip -n {name} link del eth0; ip netns del {name}")
    restore(gateway, hosts)


def heard_of(hosts, tenant=None):
    socket = f"-s /run/{tenant}-router.ctl" if tenant else ""
    lines = hosts.guest.run(f"birdc {socket} show route where source = RTS_BGP").splitlines()
    return {line.split()[0] for line in lines if "unicast" in line}


def wait_until_announced(hosts, tenant):
    wait_until(lambda: heard_of(hosts, tenant) == {*SHARED, OWN[tenant]}, f"{tenant} to hear of its own subnets")


def learnt(gateway, vrf):
    return {each["to"] for each in gateway.ask("ListRoutes") if each["vrf"] == vrf and each["via"]}


def connections(hosts, tenant):
    """Returns the endpoints of the router's BGP connections, whose ports change if a session restarts."""
    shown = hosts.guest.run(f"ip netns exec {tenant}-router ss -Htn state established '( sport 179 or dport 179 )'")
    return sorted(line.split()[2:4] for line in shown.splitlines())


def answers(hosts, tenant):
    return [hosts.ping(host_of(tenant), address, patience=3).status == 0 for address in FAR]


def test_each_tenant_has_its_own_routes_and_disturbs_no_other(routers, gateway, hosts):
    # A learnt default route must win over the unreachable one that ends a VRF's table.
    reds, blues = {"0.0.0.0/0", "::/0"}, {"203.0.113.0/24", "2001:db8:f::/48"}
    routers("red", *reds, "198.18.11.0/25")
    routers("blue", *blues)
    gateway.apply(config(gateway, ["red"]))
    wait_until_announced(hosts, "red")
    wait_until(lambda: learnt(gateway, "red") == reds, "red's routes, less that to its own hosts")
    wait_until(lambda: len(connections(hosts, "red")) == 2, "one connection of each family to be left")
    before = connections(hosts, "red")

    gateway.apply(config(gateway, VLANS))
    wait_until_announced(hosts, "blue")
    wait_until(lambda: learnt(gateway, "blue") == blues, "blue's routes")
    for tenant in VLANS:
        bfd = f"birdc -s /run/{tenant}-router.ctl show bfd sessions"
        wait_until(lambda bfd=bfd: hosts.guest.run(bfd).count(" Up ") == 2, f"BFD with {tenant}")
        wait_until(lambda tenant=tenant: all(answers(hosts, tenant)), f"the routes of {tenant} to forward")
    gateway.wait_until_healthy()
    shown = " ".join(gateway.guest.run("applianctl status").split())
    assert "BGP in blue: 198.18.10.10 in AS 64497 is established; 1 route learnt, 2 announced" in shown

    routers("blue", *blues, *(f"203.0.113.{number}/32" for number in range(100, 201)))
    gateway.wait_for_complaint("198.18.10.10 in the VRF blue, which offered too many routes")
    wait_until(lambda: learnt(gateway, "blue") == {"2001:db8:f::/48"}, "blue's IPv4 routes to go")
    for tenant, is_named in ("blue", True), ("red", False):
        found = gateway.guest.attempt(f"applianctl diagnose --vrf {tenant} 198.18.11.10 {FAR[0]}").stdout
        assert ("too many routes" in " ".join(found.split())) == is_named, found

    gateway.apply(config(gateway, ["red"]))
    gateway.wait_until_healthy()
    wait_until(lambda: {each["vrf"] for each in gateway.status()["bgp"]} == {"red"}, "blue's sessions to go")
    assert (connections(hosts, "red"), learnt(gateway, "red"), answers(hosts, "red")) == (before, reds, [True, True])

    # When the default routes are withdrawn, the unreachable ones must still keep red out of the main table.
    routers("red", *blues)
    wait_until(lambda: learnt(gateway, "red") == blues, "red's default routes to go")
    for family in 4, 6:
        assert "unreachable default" in gateway.guest.run(f"ip -{family} route show vrf red")


def test_a_drain_withdraws_the_tenants_subnets_and_the_pools(routers, gateway, hosts):
    pools = {"203.0.113.131/32", "203.0.113.132/30"}
    campus = "    - {address: 192.0.2.10, as: 64496, bfd: on}\n  announce_pools: eth0\n"
    more = "nat: [{from: 198.51.100.0/24, out: eth0, pool: 203.0.113.131-135}]\n"
    more += "redundancy: {id: 7, addresses: [192.0.2.9]}\n"
    hosts.guest.run("/opt/bgp-neighbour start 1")
    routers("red", "0.0.0.0/0", "::/0")
    gateway.apply(config(gateway, ["red"], more, campus))
    wait_until_announced(hosts, "red")
    wait_until(lambda: heard_of(hosts) == pools, "the campus to hear of the pool, and of nothing of the tenant's")
    wait_until(lambda: len(connections(hosts, "red")) == 2, "one connection of each family to be left")
    before = connections(hosts, "red")
    try:
        gateway.ctl("drain --force")
        wait_until(lambda: not heard_of(hosts, "red") and not heard_of(hosts), "everything to be withdrawn")
    finally:
        gateway.ctl("undrain")
    wait_until_announced(hosts, "red")
    wait_until(lambda: heard_of(hosts) == pools, "the pool to return")
    assert connections(hosts, "red") == before


def test_a_sites_own_file_has_sessions_in_a_vrf(routers, lab, gateway, hosts):
    lines = "router bgp 64512 vrf blue", " no bgp ebgp-requires-policy", " neighbor 198.18.10.10 remote-as 64497"
    (lab.share / "blue.conf").write_text("\n".join([*lines, " neighbor 198.18.10.10 passive", "exit\n"]))
    gateway.guest.run("cp /mnt/blue.conf /run/site-frr.conf")
    routers("blue", "203.0.113.0/24", "::/0")
    links = config(gateway, VLANS).partition("bgp:")[0]
    gateway.apply(links + "frr: {include: /run/site-frr.conf, links: blue-out}\n")
    wait_until(lambda: learnt(gateway, "blue") == {"203.0.113.0/24"}, "the router to be let in")
    assert learnt(gateway, "red") == set()
