"""Tests peers that move, reboot or freeze. The other peers must lose no packets."""

import pytest

from tests.lab.topology import CONNECTED, DATAGRAM, ENHANCED, ETHERNET, GATEWAY_INFINIBAND
from tests.lab.waiting import wait_until
from tests.support.lab.gaps import allowed
from tests.support.lab.watch import CONNECTED_APART, EVERY_KIND

REPORT = "infiniband.mad.method == 0x06 && infiniband.notice.trapnumberdeviceid == {}"


def addresses(host):
    return {host.ipv4, host.ipv6}


def assert_back_after_trap(watch, fabric, host, figures):
    """Checks how soon the host answers after trap 64, which reports that its port is back.

    `figures` holds the times that the manual states, for each IP version.
    """
    [*_, (trap,)] = fabric.packets(REPORT.format(64), "frame.time_epoch")
    for version, replies in (
        (4, f"ip.src == {host.ipv4} && icmp"),
        (6, f"ipv6.src == {host.ipv6} && icmpv6.type == 129"),
    ):
        [(first,), *_] = fabric.packets(f"{replies} && frame.time_epoch > {trap}", "frame.time_epoch")
        watch.note(f"IPv{version} back {float(first) - float(trap):.1f} s after trap 64")
        assert float(first) - float(trap) <= allowed(figures[version])


def unplug(lab, gateway, host):
    lab.link("down", host.port)
    wait_until(lambda: not any(host.ipv4 in peer["addresses"] for peer in gateway.peers()), "the host to go")


@pytest.mark.slow
def test_a_host_that_returns_with_another_lid_is_found_and_its_rule_holds(lab, gateway, manager, watch, fabric):
    gateway.ctl(f"set-mtu {ENHANCED.guid} 1500")
    with watch() as pings:
        unplug(lab, gateway, ENHANCED)
        manager.stop()
        lid = manager.assign_new_lid(ENHANCED)
        manager.start()
        wait_until(manager.gateways_groups, "the gateway to join")
        lab.link("up", ENHANCED.port)
    assert pings.losers <= addresses(ENHANCED)
    assert [gateway.peer(ENHANCED)[key] for key in ("lid", "mtu")] == [lid, 1500]
    assert_back_after_trap(watch, fabric, ENHANCED, {4: 1.0, 6: 1.5})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("node", "asks_to_reregister", "gap"),
    [(CONNECTED, True, 1.6), (ENHANCED, False, 2.4), (GATEWAY_INFINIBAND, True, 3.4)],
    ids=["a peer's", "a peer's, unannounced", "ours"],
)
def test_a_lid_changes_under_traffic(gateway, manager, watch, node, asks_to_reregister, gap):
    with watch(CONNECTED_APART if node is CONNECTED else EVERY_KIND) as pings:
        manager.stop()
        lid = manager.assign_new_lid(node)
        manager.start(asks_to_reregister=asks_to_reregister)
    pings.assert_gap(gap)
    if node is GATEWAY_INFINIBAND:
        assert gateway.link("ib0")["lid"] == lid
    else:
        assert gateway.peer(node)["lid"] == lid
        assert pings.losers <= addresses(node)


@pytest.fixture
def new_qpn(manager, gateway, hosts):
    changed = []

    def change(host):
        hosts.guest.run(f"/opt/new-qpn {host}")
        changed.append(host)

    yield change
    for host in changed:
        hosts.guest.run(f"/opt/new-qpn {host} undo")
    # Other tests expect one peer for each port.
    gateway.restart_dataplane()


def peer_at(gateway, host):
    [peer] = gateway.peers(host.ipv4)
    assert addresses(host) <= set(peer["addresses"])
    return peer


@pytest.mark.slow
def test_a_connected_host_reboots_with_another_qpn(lab, gateway, watch, fabric, new_qpn):
    gateway.ctl(f"set-mtu {CONNECTED.guid} 8500")
    with watch() as pings:
        before = peer_at(gateway, CONNECTED)
        unplug(lab, gateway, CONNECTED)
        new_qpn(CONNECTED)
        lab.link("up", CONNECTED.port)
    assert pings.losers <= addresses(CONNECTED)
    after = peer_at(gateway, CONNECTED)
    assert (after["mode"], after["mtu"]) == ("connected", 8500)
    assert after["link_address"] != before["link_address"]
    assert_back_after_trap(watch, fabric, CONNECTED, {4: 1.3, 6: 1.7})


@pytest.mark.slow
def test_one_packet_from_a_host_with_another_qpn_brings_back_all_its_addresses(gateway, hosts, watch, new_qpn):
    with watch() as pings:
        before = peer_at(gateway, ENHANCED)
        new_qpn(ENHANCED)
        pings.mark()
        assert hosts.ping(ENHANCED, ETHERNET.ipv4).status == 0
    assert pings.losers <= addresses(ENHANCED)
    pings.assert_back_after_mark(0.5)
    assert peer_at(gateway, ENHANCED)["link_address"] != before["link_address"]


@pytest.fixture
def unmute(manager, hosts):
    """Mutes the datagram host, and yields the function that unmutes it.

    Even one router solicitation from the host would make the gateway look up its path.
    """

    def unmute():
        hosts.guest.attempt(f"tc -n {DATAGRAM} qdisc delete dev {DATAGRAM.interface} root")

    hosts.guest.run(f"tc -n {DATAGRAM} qdisc add dev {DATAGRAM.interface} root pfifo limit 0")
    yield unmute
    unmute()


@pytest.mark.slow
def test_an_address_that_moves_away_and_back_while_a_path_is_pending_ends_where_it_began(
    manager, unmute, cold, gateway, hosts, watch
):
    def claim(host, address):
        settings = {"source": host.name, "interface": host.interface, "address": address}
        hosts.call("announce", link_address=hosts.link_address(host), **settings)
        guid = int(host.guid, 16)
        return [peer for peer in gateway.peers(address) if int(peer["guid"], 16) == guid]

    with watch({ENHANCED.ipv4: 100}) as pings:
        manager.stop()
        unmute()
        [moved] = wait_until(lambda: claim(DATAGRAM, ENHANCED.ipv4), "the address to move")
        assert moved["lid"] is None
        pings.mark()
        wait_until(lambda: claim(ENHANCED, ENHANCED.ipv4), "the address to move back")
        manager.start()
        wait_until(lambda: gateway.peer(DATAGRAM)["lid"], "the late path")
    pings.assert_gap(1.2)
    assert ENHANCED.ipv4 in gateway.peer(ENHANCED)["addresses"]


@pytest.mark.slow
def test_a_frozen_peer_costs_the_others_nothing_and_gives_its_buffers_back(lab, gateway, hosts, manager, watch):
    hosts.fill_send_ring()
    with watch(CONNECTED_APART) as pings:
        before = gateway.counters()
        lab.link("freeze", CONNECTED.port)
        hosts.call("flood", of="ping", source=ETHERNET.name, address=CONNECTED.ipv4, count=1500, rate=300)
        wait_until(lambda: gateway.counted("cm_failed") > before["control"]["cm_failed"], "the connection to break")
        lab.link("thaw", CONNECTED.port)
        pings.mark()
    assert pings.losers <= addresses(CONNECTED)
    assert gateway.counted("connection_failed") > before["drops"]["connection_failed"]
    # Receive queues are refilled 32 at a time.
    wait_until(lambda: gateway.counted("free_buffers") > before["gauges"]["free_buffers"] - 80, "the buffers")

    def is_connected():
        hosts.guest.run("/opt/forget")
        return not hosts.ping(ETHERNET, CONNECTED.ipv4, 9000, patience=2).status

    wait_until(is_connected, "a new connection")


def test_our_connection_outlives_a_lost_packet(lab, gateway, watch):
    with watch({CONNECTED.ipv4: 8000}) as pings:
        opened = gateway.counted("cm_opened")
        lab.link("drop", CONNECTED.port, 1)
    assert not pings.losers
    assert (gateway.peer(CONNECTED)["mode"], gateway.counted("cm_opened")) == ("connected", opened)


@pytest.mark.slow
def test_a_peers_connection_ends_with_a_lost_packet_and_is_replaced(lab, gateway, watch):
    """Linux allows no retries on its connections. At least one of three packets in a row is data and not an ACK."""
    with watch({CONNECTED.ipv4: 8000}) as pings:
        accepted = gateway.counted("cm_accepted")
        lab.link("drop", GATEWAY_INFINIBAND.port, 3)
        wait_until(lambda: gateway.counted("cm_accepted") > accepted, "the peer to connect again")
    pings.assert_gap(0.4)
