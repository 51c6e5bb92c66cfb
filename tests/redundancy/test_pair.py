"""Tests two gateways that share the .1 addresses, first as routers and then as bridges."""

import pytest

from tests.lab.hardware import SECOND_GATEWAY, Hardware
from tests.lab.paths import PAIR_CONFIGS
from tests.lab.topology import CONNECTED, DATAGRAM, ETHERNET, GATEWAY_INFINIBAND, IPOIB_HOSTS
from tests.lab.waiting import wait_until
from tests.support.lab import seats, sessions
from tests.support.lab.examples import assert_multicast, example
from tests.support.lab.transfers import LOSES_NOTHING, Promise, handover, transfers

from .pairs import FAILBACK, Pair, balanced, role, wait_until_divided

slow = pytest.mark.slow
KEY = "  key: 0123456789abcdef\n"
PORTS = GATEWAY_INFINIBAND.port, *SECOND_GATEWAY.switch_ports


@pytest.fixture(scope="module")
def booted(lab, hosts):
    lab.hardware = Hardware()
    lab.up(PAIR_CONFIGS[0], config2=PAIR_CONFIGS[1])
    pair = Pair(lab, hosts)
    pair.settle()
    return pair


@pytest.fixture(scope="module")
def kind():
    return "pair-first"


@pytest.fixture
def pair(booted, lab, kind):
    booted.run(example(f"{kind}.yaml") + FAILBACK)
    booted.settle()
    yield booted
    lab.link("up", GATEWAY_INFINIBAND.port)
    lab.ethernet_cable(True, lab.gateway2)
    for port in PORTS:
        lab.link("thaw", port)
    if not lab.gateway.qemu.pid:
        lab.boot()
    lab.ethernet_cable(True)
    booted.first.guest.attempt("applianctl undrain")


def both_kinds(*bridged_marks):
    kinds = ["pair-first", pytest.param("pair-bridge", marks=bridged_marks)]
    return pytest.mark.parametrize("kind", kinds, ids=["routed", "bridged"], scope="module")


def test_each_shows_its_role_and_its_partner_and_what_they_disagree_on(pair):
    assert [pair.first.status()["health"], pair.second.status()["health"]] == ["ok", "standby"]
    assert "gateway (192.0.2.2) is master" in " ".join(pair.second.guest.run("applianctl status").split())
    diagnosis = pair.second.guest.attempt(f"applianctl diagnose {ETHERNET.ipv4} {DATAGRAM.ipv4}").stdout
    assert "gateway is master of group 51" in diagnosis
    pair.second.ctl("set-mtu eth0 1500")
    pair.first.wait_for_complaint("the MTU of eth0 is 9000 here and 1500 on gateway2")
    pair.second.ctl("set-mode ib0 datagram")
    pair.first.wait_for_complaint("the mode of ib0 is auto here and datagram on gateway2")


@both_kinds()
def test_draining_and_taking_back_lose_next_to_nothing(pair, hosts, record):
    with handover(hosts, pair.near, record, "drain"):
        assert pair.first.status()["peers"]["inbound"]
        [group] = pair.first.ctl("drain")["groups"]
        assert (group["role"], group["partner"]["role"]) == ("drained", "master")
        assert [pair.first.status()["peers"][way] for way in ("inbound", "connected")] == [0, 0]
        assert "nobody would take over" in pair.second.guest.attempt("applianctl drain").stderr
    with handover(hosts, pair.near, record, "undrain"):
        pair.first.ctl("undrain")
        pair.settle()


@slow
def test_whichever_is_master_spreads_the_hosts_over_its_workers(pair, hosts, record):
    pair.run(example("pair-first.yaml") + FAILBACK + "dataplane: {workers: 2}\n")
    pair.settle()
    hosts.wait_until_reachable()
    for order, master in ("drain", pair.second), ("undrain", pair.first):
        with handover(hosts, pair.near, record, order):
            pair.first.ctl(order)
            wait_until(lambda own=master: role(own) == "master", "the other to take over")
        hosts.wait_until_reachable()
        assert len({*seats.wait_until_held(master, hosts).values()}) == 2


# These are the failover gaps that the manual states, in seconds.
FAILOVER_GAPS = {
    "pair-first": {"ethernet": 1.0, "infiniband": 1.1, "guest": 0.9, "dataplane": 0.8},
    "pair-bridge": {"ethernet": 1.4, "infiniband": 1.5, "guest": 0.9, "dataplane": 1.4},
}


@both_kinds(slow)
@pytest.mark.parametrize("fault", ["ethernet", "infiniband", "dataplane", pytest.param("guest", marks=slow)])
def test_the_backup_takes_over_and_gives_back(pair, lab, hosts, record, kind, fault):
    signal_dataplane = "systemctl kill --signal=KILL appliance-dataplane"
    cause, mend = {
        "dataplane": (lambda: pair.first.guest.run(signal_dataplane), lambda: None),
        "ethernet": (lambda: lab.ethernet_cable(False), lambda: lab.ethernet_cable(True)),
        "infiniband": (lambda: lab.link("down", 1), lambda: lab.link("up", 1)),
        "guest": (lab.crash, lab.boot),
    }[fault]
    before = pair.second.counted("became_master")
    from_connected = Promise(1.5) if (kind, fault) == ("pair-first", "dataplane") else None
    with transfers(hosts, pair.near, record, "failover", Promise(FAILOVER_GAPS[kind][fault]), from_connected):
        cause()
        wait_until(lambda: pair.second.guest.run("ip -brief address show to 198.51.100.1"), "the backup to take over")
    assert pair.second.counted("became_master") > before
    with handover(hosts, pair.near, record, "failback"):
        mend()
        pair.settle()


FROZEN_GAP = 5.4


@slow
@both_kinds()
def test_a_master_whose_port_passes_nothing_gives_way(pair, lab, hosts, record):
    with transfers(hosts, pair.near, record, "frozen", Promise(FROZEN_GAP)):
        pair.wait_for_witnesses(pair.first)
        lab.link("freeze", GATEWAY_INFINIBAND.port)
        wait_until(lambda: pair.second.guest.run("ip -brief address show to 198.51.100.1"), "the backup to take over")
    pair.first.wait_for_complaint("group 51: ib0 passes nothing")
    before = pair.transitions()
    hosts.run(pair.near, f"ping -c 6 {DATAGRAM.ipv4}")  # This lasts twice the failback time.
    assert pair.transitions() == before
    with handover(hosts, pair.near, record, "failback"):
        lab.link("thaw", GATEWAY_INFINIBAND.port)
        pair.settle()


@slow
def test_nothing_moves_if_both_ports_pass_nothing(pair, lab, hosts):
    hosts.wait_until_reachable()
    pair.wait_for_witnesses()
    before = pair.transitions()
    for port in PORTS:
        lab.link("freeze", port)
    for gateway in pair.first, pair.second:
        gateway.wait_for_complaint("nothing answers there")
    # These pings last longer than any wait before a gateway gives way.
    hosts.run(ETHERNET, "ping -c 10 192.0.2.1")
    for port in reversed(PORTS):
        lab.link("thaw", port)
    pair.settle()
    hosts.wait_until_reachable()
    assert pair.transitions() == before


@slow
def test_a_link_that_both_lose_leaves_the_other_served(pair, lab, hosts):
    hosts.wait_until_reachable()
    before = pair.transitions()
    with hosts.stream(hosts.echo, DATAGRAM, GATEWAY_INFINIBAND) as report:
        for gateway in lab.gateway, lab.gateway2:
            lab.ethernet_cable(False, gateway)
        for gateway in pair.first, pair.second:
            gateway.wait_for_complaint("eth0: ")
        hosts.run(DATAGRAM, "ping -c 10 198.51.100.1")
    assert (len(report.result()["received"]), pair.transitions()) == (report.result()["sent"], before)


@slow
@both_kinds()
def test_multicast_crosses_once(pair, hosts, kind):
    if kind == "pair-first":
        pair.run(example("pair-first.yaml") + "multicast: {groups: [{group: 233.252.0.1, links: [eth0, ib0]}]}\n")
        pair.settle()
    for _ in range(2):
        for ends in (pair.near, DATAGRAM), (DATAGRAM, pair.near):
            assert_multicast(hosts, *ends, "233.252.0.1", hops_left=7 if kind == "pair-first" else 8)
        pair.first.ctl("drain")


@slow
def test_losing_the_subnet_manager_or_applianced_moves_nothing(pair, hosts, record):
    before = pair.transitions()
    with transfers(hosts, ETHERNET, record, "no SM", LOSES_NOTHING):
        hosts.guest.run("/opt/sm stop 2")
        try:
            pair.first.guest.run("systemctl restart applianced")
            pair.first.wait_for_complaint("known peers carry on")
        finally:
            hosts.guest.run("/opt/sm start 2")
        pair.settle()
    assert pair.transitions() == before


@slow
def test_a_nat_pool_follows_the_master(pair, hosts):
    def holders():
        return [each for each in (pair.first, pair.second) if each.guest.run("ip -brief address show to 192.0.2.16")]

    pair.run(
        example("pair-first.yaml") + FAILBACK + KEY + "nat: [{from: 198.51.100.0/24, out: eth0, pool: 192.0.2.16}]\n"
    )
    pair.settle()
    for command, master in ("undrain", pair.first), ("drain", pair.second), ("undrain", pair.first):
        pair.first.ctl(command)
        wait_until(lambda: holders() == [master], "the master alone to have the pool")  # noqa: B023
        report = hosts.tcp(DATAGRAM, ETHERNET, size=100_000)
        assert report["received"] == report["sent"]
        assert "192.0.2.16" in {flow["nat_source"] for flow in master.ctl("flows")}


@slow
def test_two_groups_make_both_active(pair, hosts):
    def config(text, priority):
        return text[: text.index("redundancy:")] + (
            "redundancy:\n"
            f"  - {{id: 51, priority: {300 - priority}, addresses: [192.0.2.1, 198.51.100.1], failback: 3}}\n"
            f"  - {{id: 52, priority: {priority}, addresses: ['2001:db8:e::1', '2001:db8:b::1'], failback: 3}}\n"
        )

    pair.first.apply(config(pair.first.first_config, 100))
    pair.second.apply(config(pair.second.first_config, 200))
    pair.wait_for("master backup", "backup master")
    for version, gateway in (4, pair.first), (6, pair.second):
        before = gateway.counters()["links"]["ib0"]["tx_bytes"]
        hosts.tcp(ETHERNET, CONNECTED, version, size=1_000_000)
        assert gateway.counters()["links"]["ib0"]["tx_bytes"] - before > 1_000_000
    pair.first.ctl("drain")
    pair.wait_for("drained drained", "master master")
    hosts.wait_until_reachable()


def test_a_transfer_through_nat_survives_a_drain(pair, hosts, record):
    sessions.assert_transfers_survive_a_drain(pair.first, pair.second, hosts, record)


def test_one_file_with_balance_gives_the_hosts_different_gateways(pair, hosts):
    for gateway in pair.second, pair.first:
        gateway.apply(balanced(example("group.yaml")))
    owners = wait_until_divided(pair, hosts)
    assert {owners[host] for host in IPOIB_HOSTS} == {pair.first, pair.second}
    pair.settle()
    assert "6 of 12 shares" in pair.second.guest.run("applianctl status")


@slow
def test_two_plain_gateways_share_the_load_as_the_manual_says(pair, hosts):
    gateways = pair.first, pair.second
    for gateway in gateways:
        gateway.apply(gateway.first_config.partition("redundancy:")[0])

    def carried():
        links = (gateway.counters()["links"]["ib0"] for gateway in gateways)
        return [link[way] for link in links for way in ("rx_bytes", "tx_bytes")]

    def has_used_both_each_way():
        for ends in (ETHERNET, DATAGRAM), (DATAGRAM, ETHERNET):
            hosts.tcp(*ends, size=500_000)
        return all(now - then > 500_000 for now, then in zip(carried(), before, strict=True))

    subnets, before = {ETHERNET: "192.0.2", DATAGRAM: "198.51.100"}, carried()
    try:
        for host, subnet in subnets.items():
            hosts.run(host, "sysctl net.ipv4.fib_multipath_hash_policy=1 net.ipv4.fib_multipath_use_neigh=1")
            hosts.run(host, f"ip route replace default nexthop via {subnet}.2 nexthop via {subnet}.3")
        wait_until(has_used_both_each_way, "flows to pass both gateways", timeout=600)
    finally:
        for host, subnet in subnets.items():
            hosts.run(host, f"ip route replace default via {subnet}.1")


@slow
def test_a_cut_over_waits_for_the_old_router(pair, hosts):
    """The second gateway plays the old router. It has no redundancy, and the .1 addresses are its own."""
    first, old = pair.first, pair.second
    first.apply(example("pair-first.yaml") + "  standby: on\n")
    plain = example("pair-second.yaml").partition("redundancy:")[0]
    old.apply(plain.replace(".3/24", ".1/24").replace("::3/64", "::1/64"))
    pair.wait_for("standby", None)
    for gateway in first, old:
        gateway.wait_until_healthy()
    hosts.wait_until_reachable()
    assert "02:00:00:00:02:07 still answers for 192.0.2.1 on eth0" in first.guest.attempt("applianctl takeover").stderr

    old.apply(plain)
    assert [group["role"] for group in first.ctl("takeover")["groups"]] == ["master"]
    assert "standby: off" in first.saved_config()
    wait_until(lambda: "02:00:00:00:00:07" in hosts.run(ETHERNET, "ip neighbour show 192.0.2.1"), "the announcement")
    hosts.wait_until_reachable()

    first.ctl("drain --force")
    old.apply(plain.replace(".3/24", ".1/24").replace("::3/64", "::1/64"))
    hosts.wait_until_reachable()
    assert first.guest.attempt("applianctl undrain").status == 1
    assert "02:00:00:00:02:07 answers for 192.0.2.1" in first.complaints()
    old.apply(plain)
