"""Tests recovery when our own processes die or hang, the adapter fails, or an administrator breaks a twin."""

import pytest

from tests.lab.topology import CONNECTED, GATEWAY_INFINIBAND, IPOIB_HOSTS
from tests.lab.waiting import wait_until

DATAPLANE = "appliance-dataplane"


def kill(gateway, unit, signal):
    restarts = int(gateway.unit(unit, "NRestarts"))
    process = gateway.unit(unit, "MainPID")
    # Poll slowly, because frequent polling would take the emulated CPU away from the restart that is being timed.
    gateway.guest.run(f"kill -{signal} {process}; while test -d /proc/{process}; do sleep 1; done")
    gateway.guest.run(f"until systemctl is-active -q {unit}; do sleep 2; done")
    gateway.wait_until_healthy()
    assert int(gateway.unit(unit, "NRestarts")) == restarts + 1


def assert_hosts_know_our_address(gateway, hosts):
    ours = gateway.link("ib0")["link_address"]
    for host in IPOIB_HOSTS:
        assert ours in hosts.run(host, f"ip neighbour show {GATEWAY_INFINIBAND.ipv4}"), host


@pytest.mark.parametrize("signal", ["KILL", pytest.param("STOP", marks=pytest.mark.slow)])
def test_a_killed_or_hung_daemon_costs_no_packet_and_no_connection(gateway, watch, fabric, signal):
    with watch() as pings:
        before = gateway.status()["peers"]
        fabric.begin()
        kill(gateway, "applianced", signal)
    assert not pings.losers
    assert gateway.peer(CONNECTED)["mode"] == "connected"
    assert min(before["connected"], before["inbound"]) > 0
    assert not fabric.packets("infiniband.cm.req", "frame.number")


@pytest.mark.parametrize(("signal", "gap"), [("KILL", 4.4), pytest.param("STOP", 10.2, marks=pytest.mark.slow)])
def test_a_killed_or_hung_dataplane_is_restarted_and_announces_its_new_address(gateway, hosts, watch, signal, gap):
    with watch() as pings:
        kill(gateway, DATAPLANE, signal)
    pings.assert_gap(gap)
    assert_hosts_know_our_address(gateway, hosts)
    began, ready = (
        int(gateway.unit(DATAPLANE, f"{each}TimestampMonotonic")) for each in ("ExecMainStart", "ActiveEnter")
    )
    watch.note(f"start-up took {(ready - began) / 1e6:.1f} s")


def test_a_failed_adapter_is_opened_anew_without_a_restart(gateway, hosts, watch):
    process, failures = gateway.unit(DATAPLANE, "MainPID"), gateway.counted("adapter_failures")
    with watch() as pings:
        gateway.guest.run("echo 1 >/sys/module/labib/parameters/fail")
        wait_until(lambda: gateway.counted("adapter_failures") == failures + 1, "the failure to be counted")
        gateway.wait_until_healthy()
    pings.assert_gap(2.1)
    assert gateway.unit(DATAPLANE, "MainPID") == process
    assert_hosts_know_our_address(gateway, hosts)


@pytest.mark.slow
@pytest.mark.parametrize("slip", ["set ib0 down", "delete ib0", "delete eth0"])
def test_a_twin_that_is_deleted_or_set_down_comes_back(gateway, hosts, watch, slip):
    with watch() as pings:
        gateway.guest.run(f"ip link {slip}")
        wait_until(lambda: gateway.guest.attempt(f"ip link show {slip.split()[1]} up").stdout, "the twin")
        gateway.wait_until_healthy()
    pings.assert_gap(1.5, ipv6=3.6)
    hosts.guest.run("/opt/forget neighbours")
    hosts.wait_until_reachable()
