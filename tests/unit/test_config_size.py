"""Tests that the work of reading a config is proportional to its size, whichever part of it is large."""

import re
from contextlib import suppress
from ipaddress import IPv4Address

import pytest

from appliance.config.reader import read_config
from appliance.config.syntax.document import InvalidConfig
from appliance.features.dhcp.config import DHCP
from appliance.features.netfilter.config.firewall import FIREWALL
from tests.support import large_configs
from tests.support.tenants import tenants
from tests.unit.work import steps

# The text between < and > is repeated. In each copy, A, B and C become new addresses, and N becomes a new number.
LINKS = """\
version: 1
ethernet: {eth0: {port: eno1, addresses: [192.0.2.1/24, <A/32, >]}}
infiniband: {ib0: {addresses: [<B/32, >11.0.0.1/8]}}
"""
SECTIONS = {
    "addresses": "",
    "peers": "peers: [<{match: C, mode: ud}, {match: 0x0002c9030000N, mtu: 1000}, >]",
    "routes": "routes: [<{to: 12.0.0.0/8, via: C, metric: N}, >]",
    "nat": "nat: [<{from: C, out: eth0, pool: 192.0.2.8-9}, >]",
    "sources": "nat: [{from: [<A, >11.0.0.0/8], out: eth0}]",
    "forwards": "nat: [{from: [<C, >], out: eth0, forward: [<{port: N, to: C, address: 192.0.2.1}, >]}]",
    "rules": "firewall: {rules: [<{action: deny, from: C}, >]}",
    "lists": "firewall: {rules: [{action: deny, from: [<C, >], ports: [<N, >]}]}",
    "leases": "dhcp: {ib0: {leases: [<{match: 0x0002c9030000N, address: C}, >]}}",
    "relays": "dhcp: {eth0: {relay: [<C, >]}}",
    "servers": "dns: {links: ib0, servers: [<C, >]}",
    "groups": "multicast: {groups: [<{group: ff05::N, links: [eth0, ib0]}, >]}",
    "management": "management: {port: eno2, addresses: [<2001:db8::N:1/112, >], routers: [<2001:db8::N:2, >]}",
}
MISTAKEN = {
    "routers": "routes: [<{to: default, via: C}, >]",
    "ports": "ethernet: {eth0: {port: [<enoN, >]}}",
    "links": "ethernet: {<aN: {port: aN}, bN: {port: bN}, cN: {port: cN}, dN: {port: dN}, >}",
}


def written_out(template, size):
    def once(part, number):
        values = {"A": "10.0.0.0", "B": "11.1.0.0", "C": "11.2.0.0"}
        part = re.sub("[ABC]", lambda name: str(IPv4Address(values[name[0]]) + 2 * number), part)
        return part.replace("N", str(1000 + number))

    return re.sub("<(.*?)>", lambda part: "".join(once(part[1], number) for number in range(size)), template)


def growth(read, template):
    small, big = (steps(read, written_out(template, size), "") for size in (150, 600))
    return big / small


@pytest.mark.parametrize("name", SECTIONS)
def test_four_times_the_config_is_four_times_the_work(name):
    assert growth(read_config, LINKS + SECTIONS[name]) < 4.5


def test_so_it_is_with_tenants_that_have_the_same_addresses():
    small, big = (steps(read_config, tenants(count), "") for count in (64, 256))
    assert big / small < 4.2


@pytest.mark.parametrize("name", MISTAKEN)
def test_so_it_is_with_far_too_many_of_something(name):
    def refuse(text, file):
        with suppress(InvalidConfig):
            read_config(text, file)
            pytest.fail("it was accepted")

    assert growth(refuse, (LINKS if name == "routers" else "version: 1\n") + MISTAKEN[name]) < 4.5


@pytest.mark.parametrize(
    "section", [large_configs.routes, large_configs.peers, large_configs.leases, large_configs.firewall_rules]
)
@pytest.mark.parametrize("style", large_configs.STYLES)
def test_the_benchmarks_configs_are_valid(section, style):
    config = read_config(large_configs.LINKS + section(style, 3), "")
    assert len(config.routes or config.rules or FIREWALL.of(config).rules or DHCP.of(config)[0].leases) == 3
