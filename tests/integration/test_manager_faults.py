"""Tests the gateway when the subnet manager dies, returns with other settings, or refuses the gateway's join."""

from contextlib import contextmanager

import pytest

from tests.lab.manager import BROADCAST_GROUP, STANDBY_PORT
from tests.lab.topology import CONNECTED, DATAGRAM, ENHANCED, ETHERNET, GATEWAY_INFINIBAND
from tests.lab.waiting import wait_until

DEFAULT_PARTITION = "Default=0x7fff, ipoib : ALL=full"
SILENCE = "the subnet manager does not answer; known peers carry on"
NEXT_JOIN = 8  # seconds between tries


def wait_for_groups(manager, groups):
    assert BROADCAST_GROUP in groups
    wait_until(lambda: manager.gateways_groups() == groups, "the gateway to join its groups again")


@pytest.mark.parametrize("asks_to_reregister", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_manager_that_restarts_costs_no_packet(gateway, manager, watch, asks_to_reregister):
    groups = manager.gateways_groups()
    with watch() as pings:
        paths_asked = gateway.counted("sa_path_queries")
        manager.stop()
        manager.start(asks_to_reregister=asks_to_reregister)
        wait_for_groups(manager, groups)
        wait_until(lambda: gateway.counted("sa_path_queries") >= paths_asked + 3, "the paths to be asked for again")
    assert not pings.losers


@pytest.mark.slow
@pytest.mark.parametrize("asks_to_reregister", [True, False])
def test_a_failover_costs_no_packet(gateway, manager, watch, asks_to_reregister):
    groups, first = manager.gateways_groups(), gateway.link("ib0")["sm_lid"]
    with watch() as pings:
        manager.start(STANDBY_PORT, asks_to_reregister)
        manager.stop()
        manager.wait_for_log(STANDBY_PORT, "SUBNET UP")
        wait_for_groups(manager, groups)
    assert gateway.link("ib0")["sm_lid"] != first
    assert not pings.losers


@pytest.mark.slow
def test_without_a_manager_commands_answer_and_the_daemon_restarts_and_no_packet_is_lost(gateway, manager, watch):
    with watch() as pings:
        manager.stop()
        gateway.wait_for_complaint(SILENCE)
        assert gateway.ctl(f"set-mtu {ENHANCED.ipv4} 1500")["changed"]
        gateway.guest.run("systemctl stop applianced")
        assert gateway.unit("applianced", "Result") == "success"
        stop = [
            int(gateway.unit("applianced", f"{edge}TimestampMonotonic")) for edge in ("ActiveExit", "InactiveEnter")
        ]
        watch.note(f"applianced stopped in {(stop[1] - stop[0]) / 1e6:.1f} s")
        gateway.guest.run("systemctl start applianced")
        gateway.wait_for_complaint(SILENCE)
        assert (gateway.peer(CONNECTED)["mode"], gateway.peer(ENHANCED)["mtu"]) == ("connected", 1500)
    assert not pings.losers


@contextmanager
def without_arp(gateway, hosts):
    """Stops the gateway and the connected host from probing each other by ARP, so that no path is renewed by chance."""
    ends = (
        (gateway.guest.run, "ib0", CONNECTED.ipv4),
        (lambda command: hosts.run(CONNECTED, f"sh -c '{command}'"), CONNECTED.interface, GATEWAY_INFINIBAND.ipv4),
    )

    def trust_for(seconds):
        for run, interface, address in ends:
            # Linux restarts a neighbour entry's timer only when the entry changes its state.
            changes = (f"ip neighbour change {address} dev {interface} nud {each}" for each in ("stale", "reachable"))
            setting = f"/proc/sys/net/ipv4/neigh/{interface}/base_reachable_time_ms"
            run("; ".join([f"echo {seconds}000 >{setting}", *changes]))

    trust_for(3600)
    try:
        yield
    finally:
        trust_for(30)


def paths_given(fabric, lid):
    return fabric.packets(
        f"infiniband.lrh.dlid == {lid} && infiniband.mad.method == 0x81 && infiniband.mad.attributeid == 0x0035",
        "infiniband.pathrecord.dgid",
    )


def test_a_connected_host_renews_its_path_while_a_new_manager_is_there(gateway, hosts, manager, watch, fabric):
    lid = hosts.lid(CONNECTED)
    with watch({CONNECTED.ipv4: 8000}) as pings, without_arp(gateway, hosts):
        manager.stop()
        fabric.begin()
        manager.start()
        wait_until(lambda: (GATEWAY_INFINIBAND.gid,) in paths_given(fabric, lid), "the host to ask for its path")
        manager.stop()
        gateway.guest.run(f"ip neighbour change {CONNECTED.ipv4} dev ib0 nud probe")
        wait_until(lambda: "REACHABLE" in gateway.guest.run(f"ip neighbour show {CONNECTED.ipv4}"), "its answer")
    assert not pings.losers


@pytest.mark.slow
def test_a_connected_host_outlasts_a_manager_that_died_before_it_could_renew(gateway, hosts, manager, watch, fabric):
    lid = hosts.lid(CONNECTED)
    with watch({CONNECTED.ipv4: 8000}) as pings:
        with without_arp(gateway, hosts):
            gateway.guest.run("systemctl stop applianced")
            try:
                manager.stop()
                fabric.begin()
                manager.start()
                wait_until(lambda: BROADCAST_GROUP in manager.groups_of(CONNECTED), "the host to rejoin")
                manager.stop()
            finally:
                gateway.guest.run("systemctl start applianced")
            gateway.wait_for_complaint(SILENCE)
        # Each side's Linux would probe the other within a minute, which is 600 pings.
        echoes = "nstat -asz IcmpInEchos"
        first = int(hosts.run(CONNECTED, echoes).split()[-2])
        wait_until(lambda: int(hosts.run(CONNECTED, echoes).split()[-2]) > first + 700, "700 pings", timeout=240)
        assert (GATEWAY_INFINIBAND.gid,) not in paths_given(fabric, lid)
        # If the host has stopped answering, a manager revives it, so that the watch can end and report its figures.
        manager.start()
    assert not pings.losers


@pytest.mark.slow
def test_link_peers_and_mss_follow_another_mtu_mlid_and_qkey(gateway, hosts, manager, watch, fabric):
    mlid = manager.mlids()[BROADCAST_GROUP]
    with watch() as pings:
        manager.set_partitions(
            "Other=0x0001, ipoib : ALL=full", "Default=0x7fff, ipoib, mtu=5, Q_Key=0x1234 : ALL=full"
        )
        manager.restart()
        wait_until(lambda: gateway.peer(ENHANCED)["mtu"] == hosts.mtu(ENHANCED) == 4092, "both ends to follow")
    pings.assert_gap(0.3)
    assert manager.mlids()[BROADCAST_GROUP] != mlid
    hosts.guest.run("/opt/forget neighbours")
    fabric.begin()
    assert hosts.mss(ENHANCED, ETHERNET) == (4052, 4052)
    assert {int(key, 16) for (key,) in fabric.packets("tcp", "infiniband.deth.q_key")} == {0x1234}


@pytest.mark.slow
def test_a_gateway_that_boots_without_cable_and_manager_says_so_and_comes_up_unaided(lab, gateway, manager, watch):
    with watch() as pings:
        manager.stop()
        lab.crash()
        lab.link("down", GATEWAY_INFINIBAND.port)
        lab.boot()
        gateway.wait_for_complaint("port lab0/1 is down; check the cable")
        lab.link("up", GATEWAY_INFINIBAND.port)
        gateway.wait_for_complaint("waiting for a subnet manager to activate port lab0/1")
        manager.start()
        pings.mark()
    pings.assert_back_after_mark(0.7, ipv6=2.5)
    gateway.wait_until_healthy()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("partition", "words"),
    [
        (
            "Default=0x7fff, ipoib, rate=12 : ALL=full",
            "needs 56 Gb/s, but lab0/1 runs at 40; check the cable, or set rate=7 in partitions.conf",
        ),
        ("Default=0x7fff : ALL=full", 'has no broadcast group; add "ipoib" to its line in partitions.conf'),
    ],
    ids=["rate", "no group"],
)
def test_a_refused_join_is_explained_and_tried_again(gateway, manager, watch, partition, words):
    with watch() as pings:
        manager.set_partitions(partition)
        manager.restart()
        gateway.wait_for_complaint(words)
        failures = gateway.counted("sa_join_failures")
        wait_until(lambda: gateway.counted("sa_join_failures") > failures, "another try")
        manager.set_partitions(DEFAULT_PARTITION)
        manager.restart()
        pings.mark()
    pings.assert_back_after_mark(0.8, wait=NEXT_JOIN)


def test_a_port_narrower_than_the_group_is_explained(lab, gateway, manager, watch):
    with watch() as pings:
        lab.link("mtu", GATEWAY_INFINIBAND.port, 3)
        try:
            gateway.wait_for_complaint("has MTU 2048, but lab0/1 only 1024; set mtu=3 in partitions.conf")
        finally:
            lab.link("mtu", GATEWAY_INFINIBAND.port, 5)
        pings.mark()
    pings.assert_back_after_mark(0.8, wait=NEXT_JOIN)


STORAGE_HOST = "203.0.113.12"
STORAGE_LINK = '  ib1: {port: "0x0200000000000101", pkey: 0x8001, addresses: [203.0.113.1/24]}\n'


@pytest.fixture
def storage(gateway, hosts, manager):
    """Adds a second partition, which the gateway shares with one host.

    Yields a function that sets the gateway's membership of that partition.
    """

    def set_membership(membership, *other_partitions):
        members = f"{DATAGRAM.guid}=full" + (f", {GATEWAY_INFINIBAND.guid}={membership}" if membership else "")
        manager.set_partitions(DEFAULT_PARTITION, *other_partitions, f"Storage=0x0001, ipoib : {members}")
        manager.sweep()

    set_membership("full")
    gateway.apply(gateway.first_config.replace("infiniband:\n", f"infiniband:\n{STORAGE_LINK}"))
    for command in (
        "link add storage up link ib2 type ipoib pkey 0x8001",
        f"address add {STORAGE_HOST}/24 dev storage",
        "route add default via 203.0.113.1 table 7",
        f"rule add from {STORAGE_HOST} table 7",
    ):
        hosts.run(DATAGRAM, f"ip {command}")
    yield set_membership
    hosts.run(DATAGRAM, "sh -c 'ip rule delete table 7; ip link delete storage'")


@pytest.mark.slow
def test_a_partition_is_lost_and_regained_at_any_index_and_limited_membership_is_explained(
    gateway, manager, storage, watch
):
    def index(pkey="0x8001"):
        return gateway.guest.attempt(f"grep -lx {pkey} /sys/class/infiniband/lab0/ports/1/pkeys/*").stdout

    indexes = [wait_until(index, "the P_Key")]
    for others in ([], [f"Other=0x0002 : {GATEWAY_INFINIBAND.guid}=full"]):
        with watch({STORAGE_HOST: 3000, CONNECTED.ipv4: 8000}) as pings:
            storage(None)
            gateway.wait_for_complaint(f"is not in partition 0x0001; add {GATEWAY_INFINIBAND.guid}=full")
            if others:
                manager.restart()  # Otherwise OpenSM would keep the old P_Key index free.
                storage(None, *others)
                wait_until(lambda: index("0x8002"), "the other P_Key")
            storage("full", *others)
            pings.mark()
        assert pings.losers <= {STORAGE_HOST}
        pings.assert_back_after_mark(0.6)
        indexes.append(index())
    assert indexes[0] == indexes[1] != indexes[2]

    with watch({STORAGE_HOST: 3000}):
        storage("limited", *others)
        gateway.wait_for_complaint("we are a limited member of partition 0x0001 and reach only its full members")
