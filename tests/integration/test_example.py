"""Runs the commands in docs/example.md as a reader would type them."""

import json
import math
import re
import time

import pytest

from tests.lab.hosts import PARTITIONS_4K
from tests.lab.paths import CHECKOUT
from tests.lab.topology import CONNECTED, DATAGRAM_MTU_4K, ENHANCED, ETHERNET, IPOIB_HOSTS

PAGE = (CHECKOUT / "docs/example.md").read_text().replace("\\\n", "")


def commands(heading):
    section = PAGE.partition(f"{heading}\n")[2].partition("\n#")[0]
    found = re.findall(r"(?m)^    (\S.*)", section)
    assert found, heading
    return found


def type_on(hosts, host, heading):
    for command in commands(heading):
        hosts.run(host, re.sub(r"\b(eth0|ib0)\b", host.interface, command.replace(CONNECTED.ipv4, host.ipv4)))


@pytest.fixture
def bare(gateway, hosts):
    """Removes the gateway's links, and the hosts' routes to the other side."""
    routes = {ETHERNET: ("192.0.2.1", "198.51.100.0/24")} | dict.fromkeys(IPOIB_HOSTS, ("198.51.100.1", "192.0.2.0/24"))
    gateway.apply("version: 1\n")
    for host in routes:
        hosts.run(host, "ip route delete default")
    hosts.run(ETHERNET, f"ip link set {ETHERNET.interface} mtu 1500")
    hosts.run(CONNECTED, f"ip link set {CONNECTED.interface} type ipoib mode datagram")
    yield
    for host, (router, subnet) in routes.items():
        hosts.run(host, f"ip route flush {subnet}")
        hosts.run(host, f"ip route add default via {router}")
    hosts.run(ETHERNET, f"ip link set {ETHERNET.interface} mtu 9000")
    hosts.run(CONNECTED, f"ip link set {CONNECTED.interface} type ipoib mode connected")
    hosts.run(CONNECTED, f"ip link set {CONNECTED.interface} mtu 65520")
    gateway.restore_config()
    gateway.wait_until_healthy()
    hosts.guest.run("/opt/forget neighbours")
    hosts.wait_until_reachable()


@pytest.mark.slow
@pytest.mark.parametrize("datagram_mtu", [DATAGRAM_MTU_4K])
def test_the_worked_example_brings_the_storage_to_both_kinds_of_node(gateway, hosts, bare, datagram_mtu):
    began = time.monotonic()
    assert commands("The switches") == [PARTITIONS_4K.strip()]
    [setup] = commands("The gateway")
    gateway.guest.run(setup.replace("03:00.0", "00:09.0"))
    type_on(hosts, ETHERNET, "The storage")
    for host in IPOIB_HOSTS:
        type_on(hosts, host, "The nodes")
    type_on(hosts, CONNECTED, "Nodes that have connected mode")
    gateway.wait_until_healthy()
    hosts.guest.run("/opt/forget neighbours")

    status, diagnose, doctor = commands("Check it")
    gateway.guest.run(status)
    gateway.guest.run(f"{diagnose} --since {math.ceil(time.monotonic() - began)}")
    # The lab mixes nodes with and without connected mode. The page advises against that, so doctor reports it.
    assert json.loads(gateway.guest.attempt(f"{doctor} --json").stdout)["causes"] == ["hosts_differ"]

    assert hosts.ping(ETHERNET, CONNECTED.ipv4, 9000).status == 0
    for node, nodes_mss in (CONNECTED, 8960), (ENHANCED, 4052):
        report = hosts.tcp(node, ETHERNET, size=300_000)
        assert report["received"] == report["sent"]
        assert (report["mss_at_source"], report["mss_at_destination"]) == (nodes_mss, 8960)
