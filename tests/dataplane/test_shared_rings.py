"""Tests many tenants on one port, whose partitions share their receive rings."""

import pytest

from tests.support.dataplane.gateway import with_one_and_two_workers
from tests.support.dataplane.packets import HOST, after_a_hop, to_host, to_peer, udp
from tests.support.dataplane.process import wait_for
from tests.support.dataplane.tenants import add_tenant, bring_up, twins_for
from tests.support.dataplane.wires import Kind, Message

RING = 1024


def assert_all_forward(gateway, tenants):
    inward, outward = udp(to_peer(4)), udp(to_host(4))
    for _ in range(2):  # The second turn takes the fast path.
        gateway.ethernet.send([tenant.frame(gateway, inward) for tenant in tenants])
        messages = gateway.collect(len(tenants)).messages
        assert sorted(each.lid for each in messages) == [tenant.peer.lid for tenant in tenants]
        gateway.infiniband.send([tenant.message(outward) for tenant in tenants])
        frames = gateway.collect(len(tenants)).frames
        assert sorted(frame[12:] for frame in frames) == [x.tag + b"\x08\0" + after_a_hop(outward) for x in tenants]


def wait_for_full_ring(gateway, tenant):
    """Buffers are posted 32 at a time, so a whole ring may lack up to 31."""
    gateway.output()
    wait_for(lambda: gateway.infiniband.describe(tenant.qpn)["receives"] > RING - 32, "the ring to be filled")


@with_one_and_two_workers
@pytest.mark.parametrize("count", [3, pytest.param(255, marks=pytest.mark.slow)])
def test_each_tenant_gets_its_own_packets_and_a_further_one_takes_no_buffers(gateway, count):
    with twins_for(gateway, count):
        tenants = [add_tenant(gateway, 0)]
        wait_for_full_ring(gateway, tenants[0])
        free = gateway.counters()["gauges"]["free_buffers"]
        tenants += (add_tenant(gateway, number) for number in range(1, count))
        assert_all_forward(gateway, tenants)
        assert free - gateway.counters()["gauges"]["free_buffers"] < 128
        links = gateway.counters()["links"]
        assert {links[tenant.partition]["rx_packets"] for tenant in tenants} == {3}


@with_one_and_two_workers
def test_a_tenant_that_flaps_under_traffic_costs_another_no_packet_and_the_ring_no_buffer(gateway):
    with twins_for(gateway, 2):
        steady, flapping = add_tenant(gateway, 0), add_tenant(gateway, 1)
        messages = [tenant.message(udp(to_host(4))) for tenant in (steady, flapping)] * 400
        for _ in range(10):
            gateway.infiniband.send(messages)
            gateway.call("ClearFabric", link=flapping.partition)
            bring_up(gateway, flapping)
            arrived = 0
            while arrived < 400:
                arrived += sum(frame[12:16] == steady.tag for frame in gateway.collect(1).frames)
        wait_for_full_ring(gateway, steady)
        assert "datagram_queue_resets" not in gateway.counted("events")


@pytest.mark.parametrize("fault", ["oversized datagram", "failed send"])
def test_a_queue_pair_that_fails_is_restarted_and_the_others_go_on(gateway, fault):
    with twins_for(gateway, 2):
        tenants = [add_tenant(gateway, 0), add_tenant(gateway, 1)]
        if fault == "oversized datagram":
            gateway.infiniband.send([Message(tenants[0].qpn, bytes(5000))])
        else:
            gateway.infiniband.command(Kind.REFUSE, tenants[0].qpn)
            gateway.output()
            gateway.ethernet.send([tenants[0].frame(gateway, udp(to_peer(4)))])
        wait_for(lambda: gateway.counted("events").get("datagram_queue_resets"), "the restart")
        assert_all_forward(gateway, tenants)
        assert gateway.counted("events")["datagram_queue_resets"] == 1


def test_adding_and_removing_a_tenant_keeps_the_others_on_the_fast_path(gateway):
    def forward():
        gateway.forget_counts()
        assert gateway.from_ethernet(udp(to_peer(4))).messages
        assert gateway.from_infiniband(udp(to_host(4))).frames
        return gateway.slow_path_count()

    # Adjacencies are forgotten by the neighbour's MAC, so this host must not have that of the tenant's.
    gateway.set_neighbours("eth0", [HOST[4]], "02:00:00:00:00:77", 9000)
    forward()
    with twins_for(gateway, 1):
        add_tenant(gateway, 0)
        assert forward() == 0
    assert forward() == 0
