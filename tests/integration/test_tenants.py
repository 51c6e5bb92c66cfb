"""Tests two partitions in separate VRFs, both paired with VLANs and kept apart by the gateway's subnet manager."""

import re

import pytest

from tests.lab.manager import STANDBY_PORT, USUAL_PORT
from tests.lab.topology import CONNECTED, DATAGRAM, ENHANCED, ETHERNET, GATEWAY_INFINIBAND, Node
from tests.lab.waiting import wait_until
from tests.support.lab.examples import applied_and_booted, example, restore, run_example
from tests.support.lab.tenants import assert_kept_apart, keeps_tenants_apart, pkeys, with_tenants

# These are the partitions from the example's comment, with the GUIDs of the lab's gateway and of one host that plays
# both tenants.
PARTITIONS = re.sub(
    r"0x0002c90300a1b2(..)",
    lambda found: (GATEWAY_INFINIBAND if found[1] == "a1" else ENHANCED).guid,
    "".join(f"{line}\n" for line in re.findall(r"#\s+(\w+=0x.*;)", example("tenants.yaml"))),
)


def node(name, interface, number):
    return Node(name, interface, f"198.18.{number}.10", f"2001:db8:{number}::10")


RED_ETHERNET, RED_FABRIC = node("red-eth", "eth1.10", 10), node("red-ib", "ib3.8010", 11)
BLUE_ETHERNET, BLUE_FABRIC = node("blue-eth", "eth1.20", 20), node("blue-ib", "ib3.8020", 21)
# This maps each host to its parent namespace and to the `ip link add` arguments that create its interface.
TENANTS = {
    RED_ETHERNET: ("ethernet", "link eth1 type vlan id 10"),
    BLUE_ETHERNET: ("ethernet", "link eth1 type vlan id 20"),
    RED_FABRIC: ("enhanced", "link ib3 type ipoib pkey 0x8010"),
    BLUE_FABRIC: ("enhanced", "link ib3 type ipoib pkey 0x8020"),
}


def add_host(hosts, host, parent, kind):
    hosts.guest.run(f"""set -e
        ip netns add {host}
        ip -n {parent} link add name {host.interface} {kind}
        ip -n {parent} link set {host.interface} netns {host}
        ip -n {host} -batch - <<END
link set {host.interface} up
address add {host.ipv4}/24 dev {host.interface}
address add {host.ipv6}/64 dev {host.interface} nodad
route add default via {host.ipv4[:-1]}
route add default via {host.ipv6[:-1]}
END""")


@pytest.fixture
def tenants(tidy_lab, lab, gateway, hosts):
    partitions = lab.share / "partitions.conf"
    try:
        partitions.write_text(PARTITIONS)
        hosts.guest.run("/opt/sm reload 2")
        wait_until(lambda: "0x8020" in hosts.guest.run("cat /sys/class/infiniband/lab3/ports/1/pkeys/*"), "the keys")
        for host, (parent, kind) in TENANTS.items():
            add_host(hosts, host, parent, kind)
        wait_until(lambda: (hosts.mtu(RED_FABRIC), hosts.mtu(BLUE_FABRIC)) == (2044, 4092), "the hosts to join")
        yield
    finally:
        for host in TENANTS:
            hosts.guest.attempt(f"ip -n {host} link del {host.interface}; ip netns del {host}")
        partitions.unlink()
        hosts.guest.run("/opt/sm reload 2")
        restore(gateway, hosts)


@applied_and_booted
def test_each_tenant_has_its_own_mss_and_nothing_crosses(tenants, gateway, hosts, boots):
    run_example(gateway, "tenants.yaml", boots)
    assert hosts.mss(RED_ETHERNET, RED_FABRIC) == (2004, 2004)
    assert hosts.mss(BLUE_ETHERNET, BLUE_FABRIC) == (4052, 4052)
    assert hosts.mss(BLUE_FABRIC, BLUE_ETHERNET, 6) == (4032, 4032)
    assert " ttl=64 " in hosts.ping(RED_FABRIC, "198.18.10.1").stdout
    assert {"to": "0.0.0.0/0", "via": RED_ETHERNET.ipv4, "vrf": "red"} in [
        {key: route[key] for key in ("to", "via", "vrf")} for route in gateway.ask("ListRoutes")
    ]

    # Nothing crosses between the tenants, even if someone adds a route by hand.
    gateway.guest.run("ip route add 198.18.20.0/23 dev blue-ib vrf red")
    wait_until(lambda: "198.18.20.0/23" in [route["to"] for route in gateway.ask("ListRoutes")], "the route")
    for source, destination in (RED_FABRIC, BLUE_FABRIC), (RED_ETHERNET, BLUE_ETHERNET), (BLUE_FABRIC, RED_ETHERNET):
        assert "Destination Net Unreachable" in hosts.ping(source, destination.ipv4).stdout
        assert "No route" in hosts.ping(source, destination.ipv6).stdout
    assert "Unreachable" in hosts.ping(BLUE_ETHERNET, "198.18.10.1").stdout
    assert [hosts.pings_received(host) for host in TENANTS] == [0] * len(TENANTS)


@pytest.mark.slow
def test_links_come_and_go_without_disturbing_the_rest(tenants, gateway, hosts):
    config = gateway.first_config
    for section, link in (
        ("ethernet", 'vlan10: {port: "0000:00:09.0", vlan: 10, addresses: 198.18.10.1/24}'),
        ("infiniband", "red: {pkey: 0x0010, addresses: 198.18.11.1/24}"),
    ):
        config = config.replace(f"{section}:\n", f"{section}:\n  {link}\n")
    assert hosts.ping(ETHERNET, CONNECTED.ipv4).status == 0
    with hosts.stream(hosts.echo, ETHERNET, CONNECTED) as pings:
        gateway.apply(config)
        gateway.wait_until_healthy()
        # In one VRF, Ethernet reaches Ethernet and InfiniBand reaches InfiniBand.
        assert hosts.mss(ETHERNET, RED_ETHERNET) == (1460, 1460)
        assert hosts.mss(CONNECTED, RED_FABRIC) == (2004, 2004)
        gateway.restore_config()
    assert pings.result()["received"] == list(range(pings.result()["sent"]))


def sweeps(gateway):
    return gateway.guest.run("journalctl -u 'appliance-opensm@*' -o cat").count("SUBNET UP")


def test_our_manager_keeps_tenants_apart_and_gives_way_to_no_hosts_manager(manager, gateway, hosts):
    assert hosts.ping(DATAGRAM, ENHANCED.ipv4).status == 0
    manager.stop()
    gateway.apply(with_tenants(gateway.first_config, [DATAGRAM.guid], [ENHANCED.guid]))
    wait_until(lambda: keeps_tenants_apart(gateway), "ours to be master")
    assert_kept_apart(hosts)
    assert hosts.ping(ETHERNET, DATAGRAM.ipv4).status == 0

    # The host's manager announces itself to the gateway's. Any handover would happen in the next sweep, before OpenSM
    # logs SUBNET UP, so the test waits for that line.
    before = sweeps(gateway)
    manager.start(priority=15)
    wait_until(lambda: sweeps(gateway) > before, "ours to sweep")
    assert "Entering MASTER" not in hosts.guest.run("cat /run/sm2/log")
    assert keeps_tenants_apart(gateway)


@pytest.mark.slow
def test_a_sites_master_is_left_alone_but_a_fabric_that_was_ours_is_taken_back(lab, manager, gateway, hosts):
    red = [DATAGRAM.guid, f"0x020000000000010{STANDBY_PORT}"]
    gateway.apply(with_tenants(gateway.first_config, [*red, CONNECTED.guid], [ENHANCED.guid]))
    gateway.wait_for_complaint("tenants are not kept apart by us on lab0/1, since a manager on 0x0200000000000102")
    manager.stop()
    wait_until(lambda: pkeys(hosts.guest, 1) == {0x7FFF, 0x8010}, "ours to take over", timeout=240)
    wait_until(lambda: keeps_tenants_apart(gateway), "ours to be master")

    # A change of the config restarts the gateway's manager, which must not then stand by for the host's manager.
    manager.start(priority=15)
    gateway.apply(with_tenants(gateway.first_config, red, [ENHANCED.guid]))
    assert_kept_apart(hosts)
    assert "Entering MASTER" not in hosts.guest.run("cat /run/sm2/log")

    # A manager that ignores the gateway's does become master, and makes every port a full member.
    manager.stop()
    manager.start(ignores_others=True)
    manager.wait_for_log(USUAL_PORT, "Entering MASTER")
    assert_kept_apart(hosts)
    wait_until(lambda: keeps_tenants_apart(gateway), "ours to be master again")
    manager.stop()

    # A manager on a tenant's host also becomes master while the gateway is off.
    lab.crash()
    manager.start(STANDBY_PORT, priority=15)
    assert pkeys(hosts.guest, 2) == {0xFFFF}
    lab.boot()
    wait_until(lambda: keeps_tenants_apart(gateway), "ours to take the fabric back", timeout=240)
    assert_kept_apart(hosts)
