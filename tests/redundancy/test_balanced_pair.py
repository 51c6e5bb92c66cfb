"""Tests two gateways with `balance: on`. The first also spreads its hosts over two ports, with `bond: balance`."""

import json

import pytest

from tests.lab.hardware import SECOND_GATEWAY, Hardware, infiniband_ports
from tests.lab.topology import CONNECTED, DATAGRAM, ETHERNET, guid_at
from tests.lab.waiting import wait_until
from tests.support.lab.examples import example
from tests.support.lab.transfers import LOST_WHILE_CONNECTING, Promise, transfers

from .pairs import Pair, balanced, gateway_of, wait_until_divided

pytestmark = pytest.mark.slow

PORTS = infiniband_ports(2)
BOND = f"ib0: {{port: {json.dumps([*map(guid_at, PORTS)])}, bond: balance, "
CONFIG = balanced(example("group.yaml")).replace("ib0: {addresses: [198.51.100.2/", BOND + "addresses: [198.51.100.2/")
BGP = "bgp: {as: 64512, neighbours: [{address: 192.0.2.10, as: 64496}]}\n"
NEXT_HOPS = "192.0.2.1", "192.0.2.21", "192.0.2.22", "192.0.2.23"
GAP = 1.6  # The manual states this for the hosts of a gateway that has lost its power.


@pytest.fixture(scope="module")
def booted(lab, hosts):
    lab.hardware = Hardware(switch_ports=PORTS)
    lab.directory.mkdir(parents=True, exist_ok=True)
    (config := lab.directory / "group.yaml").write_text(CONFIG)
    lab.up(config, config2=config)
    return Pair(lab, hosts)


@pytest.fixture
def pair(booted):
    booted.settle()
    yield booted
    for gateway in booted.second, booted.first:
        gateway.restore_config()


@pytest.mark.parametrize("host", [CONNECTED, DATAGRAM], ids=str)
def test_a_gateway_that_dies_costs_only_its_own_hosts(pair, lab, hosts, record, host):
    owners = wait_until_divided(pair, hosts)
    assert owners[CONNECTED] is not owners[DATAGRAM]
    victim = owners[host]
    [survivor] = {pair.first, pair.second} - {victim}
    spared = [host for host, owner in owners.items() if owner is survivor]
    record.note(f"{victim.guest.name} is killed; spared: {[*map(str, spared)]}")
    with transfers(hosts, ETHERNET, record, "killed", Promise(GAP), senders_spared=spared):
        lab.crash(victim.guest)
    wait_until(lambda: all(gateway_of(pair, hosts, host) is survivor for host in owners), "its hosts to move")
    moving = Promise(most_lost=LOST_WHILE_CONNECTING)
    with transfers(hosts, ETHERNET, record, "back", moving, senders_spared=spared):
        lab.boot(victim.guest)
        pair.settle()
        wait_until_divided(pair, hosts)


def test_diagnose_names_a_hosts_gateway(pair, hosts):
    owner = wait_until_divided(pair, hosts)[DATAGRAM]
    for gateway in pair.first, pair.second:
        said = gateway.guest.attempt(f"applianctl diagnose {DATAGRAM.ipv4} {ETHERNET.ipv4} --json").stdout
        assert f"{DATAGRAM.ipv4} has {'this gateway' if gateway is owner else owner.guest.name} as 198.51.100.1" in said


def assert_flows_pass_both(pair, hosts):
    def sent():
        return [each.counters()["links"]["ib0"]["tx_bytes"] for each in (pair.first, pair.second)]

    def has_used_both():
        report = hosts.tcp(ETHERNET, DATAGRAM, size=500_000)
        assert report["received"] == report["sent"]
        return all(now - then > 500_000 for now, then in zip(sent(), before, strict=True))

    hosts.run(ETHERNET, "sysctl net.ipv4.fib_multipath_hash_policy=1")
    before = sent()
    wait_until(has_used_both, "flows to pass both gateways", timeout=300)


def test_a_router_spreads_its_flows_by_a_multipath_route(pair, hosts):
    for gateway in pair.second, pair.first:
        gateway.apply(CONFIG.replace("[192.0.2.1,", f"[{', '.join(NEXT_HOPS)},"))
    wait_until_divided(pair, hosts)
    hosts.run(ETHERNET, "ip route add 198.51.100.0/24" + "".join(f" nexthop via {each}" for each in NEXT_HOPS))
    try:
        assert_flows_pass_both(pair, hosts)
        pair.second.ctl("drain")
        assert "02:07" not in hosts.run(ETHERNET, f"ip neighbour | grep -wE '^({'|'.join(NEXT_HOPS)})'")
        pair.second.ctl("undrain")
    finally:
        hosts.run(ETHERNET, "ip route del 198.51.100.0/24")


def test_a_router_spreads_its_flows_by_bgp_and_loses_a_gateway_that_gives_way(pair, lab, hosts):
    def wait_for_next_hops(*wanted):
        def next_hops():
            words = hosts.run(ETHERNET, "ip route show 198.51.100.0/24").split()
            return sorted(words[place + 1] for place, word in enumerate(words) if word == "via")

        wait_until(lambda: next_hops() == [*wanted], f"the router to use {wanted}")

    hosts.guest.run("/opt/bgp-neighbour pair")
    try:
        for gateway in pair.second, pair.first:
            gateway.apply(CONFIG + BGP)
        wait_for_next_hops("192.0.2.2", "192.0.2.3")
        wait_until_divided(pair, hosts)
        assert_flows_pass_both(pair, hosts)

        pair.wait_for_witnesses()
        lab.link("freeze", *SECOND_GATEWAY.switch_ports)
        wait_for_next_hops("192.0.2.2")
        hosts.wait_until_reachable()
        lab.link("thaw", *SECOND_GATEWAY.switch_ports)
        wait_for_next_hops("192.0.2.2", "192.0.2.3")

        pair.settle()
        hosts.guest.run("birdc disable first")
        pair.first.wait_for_complaint("eth0 has no live router, so we give way to gateway2")
        pair.wait_for("fault", "master")
    finally:
        hosts.guest.run("/opt/bgp-neighbour stop")
