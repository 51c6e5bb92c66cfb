"""Tests that a tenant's traffic under NAT or the firewall avoids that tenant's dead routers, and only those."""

import pytest

from tests.stack.site import FAR, PORT
from tests.support.stack.gateway import sh
from tests.support.stack.network import ETHERNET, vlan
from tests.support.stack.packets import udp

SUBNETS = {"in": 7, "first": 8, "second": 9}
VLANS = {"red": 100, "blue": 200}
STORAGE = {4: "192.0.2.10", 6: "2001:db8:e::10"}


def addresses(link, last):
    return f"198.18.{SUBNETS[link]}.{last}", f"2001:db8:{SUBNETS[link]}::{last}"


def config(second_metric):
    """Red is under NAT on both its uplinks, and reaches the storage in the default VRF. Blue is under the firewall."""
    links = f'  eth0: {{port: {PORT}, addresses: [192.0.2.1/24, "2001:db8:e::1/64"]}}\n'
    routes = nat = ""
    for tenant, first_vlan in VLANS.items():
        for link, number in SUBNETS.items():
            own = '["{}/24", "{}/64"]'.format(*addresses(link, 1))
            links += (
                f"  {tenant}-{link}: {{port: {PORT}, vlan: {first_vlan + number}, vrf: {tenant}, addresses: {own}}}\n"
            )
        for link, metric in ("first", 10), ("second", second_metric):
            for router in addresses(link, 10):
                routes += f'  - {{to: default, via: "{router}", vrf: {tenant}, metric: {metric}}}\n'
    for family, hidden, pool in (4, "198.18.7.0/24", "192.0.2.21"), (6, "2001:db8:7::/64", "2001:db8:e::21"):
        nat += f'  - {{from: "{hidden}", out: red-first}}\n  - {{from: "{hidden}", out: red-second}}\n'
        nat += f'  - {{from: "{hidden}", out: eth0, vrf: red, pool: "{pool}", to: "{STORAGE[family]}"}}\n'
    return f"version: 1\nethernet:\n{links}routes:\n{routes}nat:\n{nat}firewall: {{outbound_only: blue-in}}\n"


def steering():
    """Returns the rules that lead to the VRFs' detours."""
    return [line for line in sh("ip rule; ip -6 rule").splitlines() if "fwmark" in line and "suppress" in line]


@pytest.mark.needs("vrf")
@pytest.mark.parametrize("second_metric", [20, pytest.param(10, marks=pytest.mark.slow)], ids=["backup", "multipath"])
def test_a_tenant_avoids_its_own_dead_router(boot, second_metric):
    gateway = boot(config(second_metric))
    hosts = {
        (tenant, link): gateway.host(vlan(first_vlan + number), *addresses(link, 10))
        for tenant, first_vlan in VLANS.items()
        for link, number in SUBNETS.items()
    }
    storage, ports = gateway.host(ETHERNET, *STORAGE.values()), iter(range(10000, 60000))
    sh("for f in /proc/sys/net/ipv?/neigh/*-first/retrans_time_ms; do echo 300 >$f; done")

    def routers_of(tenant, family):
        client = hosts[tenant, "in"]
        packets = (udp(client[family], f"{FAR[family][:-1]}{n}", next(ports)) for n in range(1, 17))
        return {gateway.passes(client, each).host for each in packets}

    def wait_for_detours(count):
        gateway.wait_for(lambda: len(steering()) == count, "the rules of the detours")

    gateway.wait_for(lambda: gateway.status()["health"] == "ok" and not steering(), "every router to answer")
    for tenant, other in ("red", "blue"), ("blue", "red"):
        hosts[tenant, "first"].is_silent = True
        wait_for_detours(2)
        for family in 4, 6:
            assert routers_of(tenant, family) == {hosts[tenant, "second"]}
            assert hosts[other, "first"] in routers_of(other, family)
            client = hosts[tenant, "in"]
            gateway.converse(client, hosts[tenant, "second"], udp(client[family], FAR[family], next(ports)))
            gateway.converse(hosts["red", "in"], storage, udp(client[family], STORAGE[family], next(ports)))
        hosts[tenant, "first"].is_silent = False
        wait_for_detours(0)
        assert hosts[tenant, "first"] in routers_of(tenant, 4)
