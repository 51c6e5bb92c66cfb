"""Tests a link that is spread over several ports, on a gateway with a worker on each of two NUMA nodes."""

import pytest

from tests.lab.gateway import Gateway, balanced_config
from tests.lab.hardware import Hardware, infiniband_ports
from tests.lab.topology import CROSSINGS, ETHERNET, IPOIB_HOSTS, guid_at
from tests.lab.waiting import wait_until
from tests.support.lab import seats
from tests.support.lab.bridging import NEAR, renumber
from tests.support.lab.transfers import LOSES_NOTHING, Promise, handover, transfers

pytestmark = pytest.mark.slow

PORTS = infiniband_ports(4)
WORKERS = "dataplane: {cpus: [0, 1]}\n"


@pytest.fixture(scope="module")
def gateway(lab):
    lab.hardware = Hardware(switch_ports=PORTS, nodes=2)
    lab.directory.mkdir(parents=True, exist_ok=True)
    (config := lab.directory / "balanced.yaml").write_text(balanced_config(PORTS))
    lab.up(config)
    gateway = Gateway(lab)
    gateway.wait_until_healthy()
    # A server with four adapters has more memory than this guest, and so reserves more by itself.
    gateway.guest.run("echo 512 | tee /sys/devices/system/node/node*/hugepages/hugepages-2048kB/nr_hugepages")
    return gateway


def start_with(gateway, hosts, config):
    gateway.apply(config + WORKERS)
    gateway.restart_dataplane()
    hosts.guest.run("/opt/forget neighbours")


@pytest.fixture(scope="module", params=[2, 4], ids=["two ports", "four ports"])
def port_count(gateway, hosts, request):
    start_with(gateway, hosts, balanced_config(PORTS[: request.param]))
    hosts.wait_until_reachable()
    return request.param


def switch_port_of(gateway, host):
    names = [each["port"] for each in gateway.link("ib0")["port_loads"]]
    return PORTS[sorted(names).index(gateway.peer(host)["seat"]["port"])]


def test_hosts_hold_different_addresses_and_keep_them_through_sweeps(gateway, hosts, port_count):
    held = seats.wait_until_held(gateway, hosts)
    assert len({*held.values()}) == len(IPOIB_HOSTS)
    assert len({switch_port_of(gateway, host) for host in IPOIB_HOSTS}) == min(port_count, len(IPOIB_HOSTS))
    seats.assert_kept_through_a_sweep(gateway, hosts, held)

    # Addresses that stay silent are asked for once in the usual way, in case a proxy has them.
    before = gateway.counted("asked_for_proxies")
    hosts.run(ETHERNET, "sh -c 'for n in $(seq 100 120); do ping -c 1 -W 4 198.51.100.$n & done; wait'")
    wait_until(lambda: gateway.counted("asked_for_proxies") > before, "the silent addresses to be asked for")
    assert seats.wait_until_held(gateway, hosts) == held


def test_both_nodes_forward_and_tcp_is_intact(gateway, hosts, port_count):
    before = gateway.counters()["workers"]
    for source, destination in CROSSINGS:
        for version in 4, 6:
            report = hosts.tcp(source, destination, version, size=500_000)
            assert report["received"] == report["sent"], f"{source} to {destination}"
    assert all(
        new["forwarded"] > old["forwarded"] for old, new in zip(before, gateway.counters()["workers"], strict=True)
    )
    pages = gateway.guest.run("cat /sys/devices/system/node/node*/hugepages/hugepages-2048kB/free_hugepages")
    assert [int(free) < 512 - 100 for free in pages.split()] == [True, True], "each node has its own buffers"


def test_a_restart_of_applianced_moves_no_host(gateway, hosts, record, port_count):
    held = seats.wait_until_held(gateway, hosts)
    with transfers(hosts, ETHERNET, record, "restart", LOSES_NOTHING):
        gateway.guest.run("systemctl restart applianced")
        gateway.wait_until_healthy()
    assert seats.wait_until_held(gateway, hosts) == held


@pytest.mark.parametrize("victim", IPOIB_HOSTS, ids=str)
def test_only_the_hosts_of_a_pulled_cable_move_and_they_come_back(gateway, lab, hosts, record, port_count, victim):
    held, pulled = seats.wait_until_held(gateway, hosts), switch_port_of(gateway, victim)
    spared = [host for host in IPOIB_HOSTS if switch_port_of(gateway, host) != pulled]
    try:
        with transfers(hosts, ETHERNET, record, "cable out", Promise(2), spared=spared):
            lab.link("down", pulled)
            gateway.wait_for_complaint("is down; check the cable")
        moved = seats.wait_until_held(gateway, hosts)
        assert [host for host in IPOIB_HOSTS if moved[host] == held[host]] == spared
    finally:
        lab.link("up", pulled)
    with handover(hosts, ETHERNET, record, "spreading back"):
        gateway.wait_until_healthy()
        wait_until(lambda: {*gateway.link("ib0")["ports"].values()} == {"active"}, "the port to be steady")
        seats.wait_until_held(gateway, hosts)
    assert len({switch_port_of(gateway, host) for host in IPOIB_HOSTS}) == min(port_count, len(IPOIB_HOSTS))


def test_only_the_hosts_of_a_frozen_port_move_and_it_comes_back_once_it_thaws(gateway, lab, hosts, record, port_count):
    seats.wait_until_held(gateway, hosts)
    frozen = switch_port_of(gateway, IPOIB_HOSTS[0])
    spared = [host for host in IPOIB_HOSTS if switch_port_of(gateway, host) != frozen]
    try:
        with transfers(hosts, ETHERNET, record, "port frozen", Promise(3.8), spared=spared):
            lab.link("freeze", frozen)
            gateway.wait_for_complaint("is up, but passes nothing")
        assert frozen not in {switch_port_of(gateway, host) for host in IPOIB_HOSTS}
    finally:
        lab.link("thaw", frozen)
    gateway.wait_until_healthy()
    wait_until(lambda: {*gateway.link("ib0")["ports"].values()} == {"active"}, "the port to be steady")


def test_our_own_subnet_manager_moves_along_with_the_primary_port(gateway, lab, hosts, record):
    def has_master():
        return [each["state"] for each in gateway.status()["subnet_manager"]] == ["master"]

    hosts.guest.run("/opt/sm stop 2")
    try:
        gateway.apply(balanced_config(PORTS) + WORKERS + "subnet_manager: {mtu: 2048}\n")
        wait_until(has_master, "our subnet manager to take over", timeout=240)
        gateway.wait_until_healthy()
        [pulled] = (port for port in PORTS if guid_at(port) == gateway.link("ib0")["guid"])
        with transfers(hosts, ETHERNET, record, "its cable out", Promise(5)):
            lab.link("down", pulled)
            gateway.wait_for_complaint("is down; check the cable")
            wait_until(has_master, "our subnet manager to start on another port")
    finally:
        for port in PORTS:
            lab.link("up", port)
        gateway.apply(balanced_config(PORTS) + WORKERS)
        hosts.guest.run("/opt/sm start 2")


def test_a_bridge_tells_each_host_its_seat_for_the_hosts_across(gateway, lab, hosts, record):
    def held():
        found = [hosts.run(host, f"ip neighbour show {NEAR.ipv4}").split()[4] for host in IPOIB_HOSTS[:2]]
        return found == [gateway.peer(host)["seat"]["link_address"] for host in IPOIB_HOSTS[:2]] and found

    lines = [line for line in balanced_config(PORTS).splitlines(keepends=True) if "addresses" not in line]
    bridge = 'bridges:\n  br0: {links: [eth0, ib0], addresses: [198.51.100.1/24, "2001:db8:b::1/64"]}\n'
    start_with(gateway, hosts, "".join(lines) + bridge)
    renumber(hosts, NEAR)
    with transfers(hosts, NEAR, record, "asked again", LOSES_NOTHING):
        before = wait_until(held, "the hosts to hold their seats for the Ethernet host")
        hosts.run(ETHERNET, "ip -4 neighbour flush dev eth1")
    assert (held(), len({*before})) == (before, 2)

    pulled = switch_port_of(gateway, IPOIB_HOSTS[1])
    spared = [host for host in IPOIB_HOSTS if switch_port_of(gateway, host) != pulled]
    with transfers(hosts, NEAR, record, "cable out", Promise(2), spared=spared):
        lab.link("down", pulled)
        gateway.wait_for_complaint("is down; check the cable")
    assert wait_until(held, "the host to be told its new seat") != before
