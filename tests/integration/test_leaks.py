"""Checks for leaks: after many faults, the gateway must hold no more resources than it held before."""

import json

import pytest

from tests.lab.topology import CONNECTED, GATEWAY_INFINIBAND
from tests.lab.waiting import wait_until
from tests.support.lab.watch import CONNECTED_APART

pytestmark = pytest.mark.slow

UNITS = ("applianced", "appliance-dataplane")
# Some growth is normal. Three receive queues and the NIC's send queue each take or return 32 buffers at a time, and
# Python collects its garbage only after 50,000 allocations. The link-flap tests in tests/dataplane and tests/unit count
# buffers and objects more strictly.
SLACK = {"buffers": 128, "large buffers": 32, "applianced kB": 8192, "appliance-dataplane kB": 1024}
# On one CPU asyncio's pool has up to five threads, and starts each only when all the others are busy.
SLACK["applianced threads"] = 4
STACK_KILOBYTES = 8192  # Each thread reserves this much, but uses very little of it.

JOIN_AND_LEAVE = """python3 -IS -c '
import socket, struct, time
from pathlib import Path
members = [socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) for _ in range(10)]
for number in range(200):
    group = socket.inet_pton(socket.AF_INET6, "ff05::db8:{batch}:%x" % number)
    request = group + struct.pack("i", socket.if_nametoindex("ib0"))
    members[number % 10].setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, request)
Path("/run/member").touch()
while Path("/run/member").exists():
    time.sleep(0.2)' &"""


def holdings(gateway, manager):
    gauges = gateway.counters()["gauges"]
    [verbs] = json.loads(gateway.guest.run("rdma -j resource"))
    held = {name: verbs[name] for name in ("pd", "cq", "qp", "mr", "srq")}
    held |= {"buffers": -gauges["free_buffers"], "large buffers": -gauges["free_large_buffers"]}
    held |= {"peers": gauges["peers"], "memberships": len(manager.gateways_groups())}
    for unit in UNITS:
        process = f"/proc/{gateway.unit(unit, 'MainPID')}"
        # Read VmData, because resident memory grows by itself when the kernel merges pages into huge pages.
        read = f"ls {process}/fd | wc -l; awk '/^(VmData|Threads):/ {{print $2}}' {process}/status"
        descriptors, kilobytes, threads = map(int, gateway.guest.run(read).split())
        held |= {f"{unit} descriptors": descriptors, f"{unit} threads": threads}
        held[f"{unit} kB"] = kilobytes - threads * STACK_KILOBYTES
    return held


@pytest.fixture
def baseline(gateway, hosts, manager, watch):
    processes = [gateway.unit(unit, "MainPID") for unit in UNITS]
    hosts.fill_send_ring()
    with watch():
        before = holdings(gateway, manager)
    yield

    grown = {}

    def is_back():
        grown.update({name: held - before[name] for name, held in holdings(gateway, manager).items()})
        return all(growth <= SLACK.get(name, 0) for name, growth in grown.items())

    try:
        wait_until(is_back, "the baseline; build/gaps/ says what has grown")
    finally:
        watch.note(f"grown: {grown}")
    assert [gateway.unit(unit, "MainPID") for unit in UNITS] == processes


def wait_for_carrier(guest, interface, is_up, prefix=""):
    command = f"until grep -qx {int(is_up)} /sys/class/net/{interface}/carrier; do sleep 0.05; done"
    guest.run(f"{prefix} timeout 120 sh -c '{command}'")


def flap(lab, manager, node, guest, prefix=""):
    for _ in range(100):
        lab.link("down", node.port)
        wait_for_carrier(guest, node.interface, False, prefix)
        lab.link("up", node.port)
        # Force a sweep, because OpenSM soon ignores the traps of a switch that sends so many.
        manager.sweep()
        wait_for_carrier(guest, node.interface, True, prefix)


def test_a_hundred_flaps_of_our_infiniband_cable(lab, manager, watch, baseline):
    with watch() as pings:
        flap(lab, manager, GATEWAY_INFINIBAND, lab.gateway)
        pings.mark()


def test_a_hundred_flaps_of_a_connected_hosts_cable_cost_others_nothing(lab, manager, watch, baseline):
    with watch(CONNECTED_APART) as pings:
        flap(lab, manager, CONNECTED, lab.hosts, f"ip netns exec {CONNECTED}")
        pings.mark()
    assert pings.losers == {CONNECTED.ipv6}


def test_a_hundred_flaps_of_the_ethernet_cable(lab, watch, baseline):
    with watch() as pings:
        for is_up in [False, True] * 100:
            lab.ethernet_cable(is_up)
            wait_for_carrier(lab.gateway, "eth0", is_up)
        pings.mark()


def test_two_thousand_groups_are_joined_and_left(gateway, manager, watch, baseline):
    usual = manager.gateways_groups()
    with watch() as pings:
        for batch in range(10):
            gateway.guest.run(JOIN_AND_LEAVE.format(batch=batch))
            wait_until(lambda: len(manager.gateways_groups()) == len(usual) + 200, "the groups to be joined")
            gateway.guest.run("until rm /run/member; do sleep 0.1; done")
            wait_until(lambda: manager.gateways_groups() == usual, "the groups to be left")
    assert not pings.losers
