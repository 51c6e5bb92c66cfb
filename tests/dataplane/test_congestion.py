"""When one side is slower, queues stay bounded and a small flow does not wait behind a bulk one."""

import pytest

from tests.support.dataplane.network import HOST_MAC, Peer
from tests.support.dataplane.packets import HOST, PEER, after_a_hop, ip, to_host, to_peer, udp
from tests.support.dataplane.wires import Kind


@pytest.fixture
def slow_ethernet(gateway):
    gateway.ethernet.set_slow(True)
    yield
    gateway.ethernet.set_slow(False)


@pytest.mark.usefixtures("slow_ethernet")
def test_a_slow_ethernet_port_serves_hosts_in_turns_and_drops_only_the_bulk(gateway):
    gateway.set_neighbours("eth0", ["192.0.2.20"], HOST_MAC, 9000)
    bulk, small = bytes(udp(to_host(4), 2000)), udp(ip(4, PEER[4], "192.0.2.20"))
    first = gateway.from_infiniband(*[bulk] * 2000, small).ethernet
    dropped = gateway.counted("drops")["ethernet_queue_full"]
    assert 2000 - dropped < 600
    assert gateway.counted("events")["forwarded"] == 2001 - dropped

    sent = first + gateway.collect(2001 - dropped - len(first)).ethernet
    assert sent.index(after_a_hop(small)) <= len(first) + 64
    assert gateway.counters()["links"]["eth0"]["tx_bytes"] == sum(map(len, sent))


def test_a_bulk_flow_keeps_only_a_short_part_of_the_ud_queue(gateway):
    other = gateway.meet(Peer(number=20))
    gateway.set_peer(other)
    gateway.set_neighbours("ib0", ["198.51.100.20"], other.mac, 2044)
    bulk, small = bytes(udp(to_peer(4), 2000)), udp(ip(4, HOST[4], "198.51.100.20"))
    gateway.infiniband.command(Kind.FREEZE, gateway.qpn)
    gateway.output()
    gateway.from_ethernet(*[bulk] * 1800)

    # The adapter sends what is already posted, and then stalls again. The rest of the bulk flow is still queued.
    gateway.infiniband.command(Kind.STEP, gateway.qpn)
    earlier = gateway.collect(865).infiniband
    gateway.from_ethernet(small)
    gateway.infiniband.command(Kind.THAW, gateway.qpn)
    later = gateway.collect(1801 - len(earlier)).infiniband
    assert later.index(after_a_hop(small)) <= 128
    assert not gateway.counted("drops")
