"""An LACP bond spreads flows by their ports, and keeps each flow on one member, fragments included."""

import pytest
from scapy.contrib.lacp import LACP, SlowProtocol
from scapy.layers.inet import UDP, fragment
from scapy.layers.inet6 import IPv6ExtHdrFragment, fragment6
from scapy.layers.l2 import Ether

from tests.support.dataplane.packets import HOST, PEER, ethertype_of, filled, ip
from tests.support.dataplane.process import wait_for
from tests.support.dataplane.wires import Message, drain

from .nics import gateway_with

SLOW_PROTOCOLS, READY, FAST_RATE = b"\x88\x09", 0x3D, 0x02
FLOWS = 64


def take_as_switch(gateway, member):
    """Returns the IP packets that the member has sent, and agrees to every LACP frame."""
    frames = drain(gateway.ethernet.queues[member].near)
    for own in (Ether(frame)[LACP] for frame in frames if frame[12:14] == SLOW_PROTOCOLS):
        assert own.actor_state & FAST_RATE
        names = "system_priority", "system", "key", "port_priority", "port_number", "state"
        partner = {f"partner_{name}": getattr(own, f"actor_{name}") for name in names}
        actor = {"actor_system": "02:00:00:00:00:77", "actor_key": 1, "actor_port_number": member + 1}
        answer = Ether(src="02:00:00:00:00:77") / SlowProtocol() / LACP(actor_state=READY, **actor, **partner)
        gateway.ethernet.send([bytes(answer)], queue=member)
    return [frame[14:] for frame in frames if frame[12:14] != SLOW_PROTOCOLS]


@pytest.fixture(scope="module")
def bonded(tmp_path_factory):
    with gateway_with(tmp_path_factory.mktemp("run"), (1, 2), ETHERNET_TWO_PORTS="1") as gateway:
        gateway.call("RemoveLink", name="eth0")
        gateway.call("AddLink", name="eth0", kind="ethernet", device="lacp:net_null0+net_null1")
        gateway.set_link("eth0", 1500)
        gateway.set_routes({"to": "192.0.2.0/24", "link": "eth0"}, {"to": "2001:db8:e::/64", "link": "eth0"})
        gateway.limit_host(1500)

        def is_bonded():
            assert [take_as_switch(gateway, member) for member in range(2)] == [[], []]
            return gateway.link("eth0")["bond"] == ["active"] * 2 and gateway.link("eth0")["up"]

        wait_for(is_bonded, "LACP to agree")
        yield gateway


def packets_of(family, flow):
    """Returns a whole datagram, a fragmented one and another whole one. The TTL tells the flow."""
    header, ports = ip(family, PEER[family], HOST[family]), UDP(sport=1000 + flow, dport=2049)
    if family == 4:
        header.ttl, header.flags, header.id = 100 + flow, 0, flow
        pieces = fragment(filled(header / ports, 3000), 1200)
    else:
        header.hlim = 100 + flow
        pieces = fragment6(filled(header / IPv6ExtHdrFragment(id=flow) / ports, 3000), 1280)
    return [bytes(each) for each in (filled(header / ports, 100), *pieces, filled(header / ports, 200))]


def test_flows_between_two_hosts_use_both_members_and_each_stays_on_one_in_order(bonded, family):
    flows = [packets_of(family, flow) for flow in range(FLOWS)]
    packets = [packet for step in zip(*flows, strict=True) for packet in step]
    bonded.infiniband.send([Message(bonded.qpn, ethertype_of(each) + bytes(2) + each) for each in packets])
    sent = [], []

    def are_all_out():
        for member, own in enumerate(sent):
            own.extend(take_as_switch(bonded, member))
        return sum(map(len, sent)) == len(packets)

    wait_for(are_all_out, "the packets")
    for own in sent:
        sizes = {}
        for packet in own:
            sizes.setdefault(packet[8 if family == 4 else 7] - 99, []).append(len(packet))
        assert len(sizes) >= FLOWS // 4
        assert sizes == {flow: [len(each) for each in flows[flow]] for flow in sizes}


def test_a_member_that_receives_nothing_is_not_used_until_it_does(bonded):
    def is_in(states, answering):
        for member in answering:
            take_as_switch(bonded, member)
        return bonded.link("eth0")["bond"] == states

    def all_have_left_by_the_second():
        sent.extend(take_as_switch(bonded, 1))
        return len(sent) == FLOWS

    wait_for(lambda: is_in(["active"] * 2, [0, 1]), "both members")
    wait_for(lambda: is_in(["silent", "active"], [1]), "the first member to be silent")
    sent, packets = [], (packets_of(4, flow)[0] for flow in range(FLOWS))
    bonded.infiniband.send([Message(bonded.qpn, ethertype_of(each) + bytes(2) + each) for each in packets])
    wait_for(all_have_left_by_the_second, "the flows")
    wait_for(lambda: is_in(["active"] * 2, [0, 1]), "the first member to return")
