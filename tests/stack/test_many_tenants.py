"""Tests the most tenants that a gateway can have, all with the same addresses."""

import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest

from appliance.core.limits import MAX_VRFS
from tests.support.stack import gateway as stack
from tests.support.stack.network import ETHERNET, Segment, vlan
from tests.support.stack.packets import UDP, Packet
from tests.support.tenants import pool_of, tenants, whole_tenants

PATIENCE = 900  # An emulated guest takes most of a second for each tenant.

pytestmark = [pytest.mark.needs("vrf"), pytest.mark.slow]


def ends_of(gateway, number):
    near = gateway.host(Segment(False, 0x8000 + number), "198.51.100.11")
    far = gateway.host(vlan(number), "192.0.2.11")
    return near, far, Packet(near[4], far[4], UDP, 5000, 7)


def processor_time(gateway):
    """Returns the clock ticks that applianced, its children and the dataplane have used, in and outside the kernel."""
    stats = (Path(f"/proc/{each.pid}/stat").read_text() for each in (gateway.daemon, gateway.dataplane.process))
    return sum(int(ticks) for stat in stats for ticks in stat.rpartition(")")[2].split()[11:15])


def cost_of_applying(gateway, config, count):
    before, started = processor_time(gateway), time.monotonic()
    # The simulated hosts would have the dataplane list all links whenever a new one speaks.
    with patch.object(gateway.network, "find_links"):
        gateway.apply(config(count), timeout=PATIENCE)
    cost = processor_time(gateway) - before
    print(f"{count} {config.__name__}: {time.monotonic() - started:.1f} s, {cost} ticks")
    gateway.network.find_links()
    return cost


@pytest.fixture
def grow(boot, monkeypatch):
    """Gives a function that returns a gateway with the most tenants, and checks what applying them has cost."""

    def grown(config):
        gateway, few = boot(config(1)), MAX_VRFS // 8
        cost_of_few = cost_of_applying(gateway, config, few)
        gateway.apply(config(1))
        cost_of_most = cost_of_applying(gateway, config, MAX_VRFS)
        # Work that grew with the square would give a ratio of 8.
        assert cost_of_most / (MAX_VRFS - 1) < 1.5 * cost_of_few / (few - 1)
        return gateway

    monkeypatch.setattr(stack, "DEADLINE", PATIENCE)
    return grown


def test_the_most_tenants_apply_at_no_higher_cost_each_than_few(grow):
    gateway = grow(tenants)
    for number in 1, MAX_VRFS:
        gateway.converse(*ends_of(gateway, number))


def test_so_do_tenants_that_share_an_uplink(grow):
    gateway = grow(whole_tenants)
    world = gateway.host(ETHERNET, "198.18.0.10")
    for number in 1, MAX_VRFS:
        near, _, packet = ends_of(gateway, number)
        assert gateway.converse(near, world, replace(packet, destination=world[4])).source == pool_of(number)
        gateway.is_dropped(near, replace(packet, destination=world[4], port=25), "firewall_rejected")


def test_adding_and_removing_tenants_loses_no_others_packet(boot):
    gateway = boot(tenants(1))
    near, far, packet = ends_of(gateway, 1)
    gateway.converse(near, far, packet)
    with gateway.streaming(near, packet), gateway.streaming(far, packet.answer()):
        for count in 4, 2, 3, 1:
            gateway.apply(tenants(count))
