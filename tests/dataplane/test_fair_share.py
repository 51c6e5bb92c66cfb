"""When a port is full, tenants share it evenly, and the gateway's control traffic still passes."""

from collections import Counter

import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import ARP, Ether

from tests.support.dataplane.more_links import add_partition, add_vlan
from tests.support.dataplane.network import HOST_MAC, Peer
from tests.support.dataplane.packets import GATEWAY_ETHERNET, GATEWAY_INFINIBAND, HOST, PEER, ip, to_peer, udp
from tests.support.dataplane.process import wait_for
from tests.support.dataplane.wires import Kind, Message

TAG = b"\x81\x00\x00\x07"


@pytest.fixture
def slow_ethernet(gateway):
    gateway.ethernet.set_slow(True)
    yield
    gateway.ethernet.set_slow(False)


def add_red(gateway):
    """Adds a tenant that has the addresses of the default VRF. Returns its partition's QPN, and its peer."""
    add_vlan(gateway, vrf="red")
    qpn, peer = add_partition(gateway, vrf="red")
    routes = [{"to": "192.0.2.0/24", "link": "eth1"}, {"to": "198.51.100.0/24", "link": "ib1"}]
    gateway.call("UpdateRoutes", vrf="red", set=[each | {"type": "forward"} for each in routes])
    gateway.set_neighbours("eth1", [HOST[4]], HOST_MAC, 9000)
    gateway.set_neighbours("ib1", [PEER[4]], peer.mac, 4092)
    return qpn, peer


def send_and_wait(gateway, link, send, count):
    before = gateway.counters()["links"][link]["rx_packets"]
    send()
    wait_for(lambda: gateway.counters()["links"][link]["rx_packets"] == before + count, f"{link} to receive")


def bgp(source, destination):
    return IP(src=source, dst=destination) / TCP(sport=179, dport=40000, flags="A")


@pytest.mark.usefixtures("slow_ethernet")
def test_tenants_share_an_ethernet_port_by_bytes_however_many_hosts_they_have(gateway):
    qpn, _ = add_red(gateway)
    crowd = [bytes(udp(ip(4, f"198.51.100.{100 + number}", HOST[4]), 2000)) for number in range(40)]
    flood = [Message(gateway.qpn, b"\x08\x00\0\0" + each) for each in crowd * 30]
    send_and_wait(gateway, "ib0", lambda: gateway.infiniband.send(flood), 1200)
    lost = gateway.counted("drops")["ethernet_queue_full"]
    quiet = [Message(qpn, b"\x08\x00\0\0" + bytes(udp(ip(4, PEER[4], HOST[4]), 500)))] * 200
    send_and_wait(gateway, "ib1", lambda: gateway.infiniband.send(quiet), 200)
    own = Ether(src=gateway.mac, dst=HOST_MAC)
    for frame in own / ARP(), own / bgp(GATEWAY_ETHERNET[4], HOST[4]):
        gateway.twins["eth0"].send(frame)
    wait_for(lambda: gateway.counters()["links"]["eth0"]["tx_packets"] == 1202 - lost, "Linux's frames")

    frames = gateway.collect(1402 - lost).frames
    assert gateway.counted("drops") == {"ethernet_queue_full": lost}
    reds = [place for place, frame in enumerate(frames) if frame[12:16] == TAG]
    sizes = Counter(map(len, frames[reds[0] : reds[-1] + 1]))
    assert (sizes[518], sizes[2014]) == (200, pytest.approx(50, abs=3))
    assert max(place for place, frame in enumerate(frames) if len(frame) < 100) < reds[10]
    assert len({frame[26:30] for frame in frames[reds[0] : reds[-1]] if len(frame) == 2014}) >= 20


def test_bgp_and_arp_pass_a_peers_backlog_and_a_full_ud_queue(gateway):
    gateway.infiniband.command(Kind.FREEZE, gateway.qpn)
    gateway.from_ethernet(*[bytes(udp(to_peer(4)))] * 2200)
    lost = gateway.counted("drops")["hold_full"]
    held, own = gateway.counters()["gauges"]["held_packets"], Ether(src=gateway.mac, dst=gateway.peer.mac)
    request = ARP(hwsrc="02:00:00:00:0b:01", psrc=GATEWAY_INFINIBAND[4], pdst=PEER[4])
    for frame in own / bgp(GATEWAY_INFINIBAND[4], PEER[4]), own / request, Ether(dst="ff:ff:ff:ff:ff:ff") / request:
        gateway.twins["ib0"].send(frame)
    wait_for(lambda: gateway.counters()["links"]["ib0"]["tx_packets"] == 2204 - lost - held, "Linux's packets")
    gateway.infiniband.command(Kind.THAW, gateway.qpn)
    gateway.collect(2203 - lost)
    assert gateway.counted("drops") == {"hold_full": lost}


def test_a_tenant_with_many_connections_takes_turns_while_another_waits(gateway):
    """The adapter is stepped by hand. In each step, every connection sends what has been posted on it."""
    qpn, _ = add_red(gateway)
    crowd = [gateway.meet(Peer(number=30 + number)) for number in range(4)]
    for peer in crowd:
        gateway.set_peer(peer)
        gateway.set_neighbours("ib0", [f"198.51.100.{peer.number}"], peer.mac, 9000)
    connections = [gateway.connect(peer).qpn for peer in crowd]
    for each in qpn, *connections:
        gateway.infiniband.command(Kind.FREEZE, each)
    for peer in crowd:
        gateway.from_ethernet(*[bytes(udp(ip(4, HOST[4], f"198.51.100.{peer.number}"), 4000))] * 600)
    frame = gateway.frame(udp(to_peer(4)))
    send_and_wait(gateway, "eth1", lambda: gateway.ethernet.send([frame[:12] + TAG + frame[12:]] * 1800), 1800)

    sent = Counter()

    def step():
        """Returns how many sends the worker then has in flight on the connections."""
        for each in qpn, *connections:
            gateway.infiniband.command(Kind.STEP, each)
        sent.update(each.qpn for each in gateway.infiniband.take())
        gateway.counters()  # The worker's next round sees all the completions.
        posted = gateway.counters()["links"]["ib0"]["tx_packets"] - gateway.baseline["links"]["ib0"]["tx_packets"]
        return posted - sum(sent[each] for each in connections)

    in_flight = [step() for _ in range(4)]
    before = sent.copy()
    step(), step()
    for each in qpn, *connections:
        gateway.infiniband.command(Kind.THAW, each)
    assert 0 < in_flight[-1] <= 64, in_flight
    assert len((sent - before).keys() - {qpn}) > 1, "the hosts do not take turns"
    wait_for(lambda: not gateway.counters()["gauges"]["held_packets"], "the rest to leave")
    assert not gateway.counted("drops")
