"""Tests that the gateway's own OSPF packets are adapted to each neighbour's MTU, which differs from the twin's."""

import pytest
from scapy.contrib.ospf import OSPF_DBDesc, OSPF_Hdr, OSPF_LSReq, OSPFv3_DBDesc, OSPFv3_Hdr
from scapy.layers.inet6 import IPv6, IPv6ExtHdrFragment
from scapy.layers.l2 import Ether

from tests.support.dataplane.network import BRIDGE_MAC, HOST_MAC, TWIN_MAC, path_to
from tests.support.dataplane.packets import GATEWAY_ETHERNET, HOST, PEER, filled, ip
from tests.support.dataplane.packets import GATEWAY_INFINIBAND as OWN

from .bridged import NEAR, BridgedGateway

OTHER = {4: "198.51.100.12", 6: "2001:db8:b::12"}
ALL_ROUTERS = {4: "224.0.0.5", 6: "ff02::5"}
GROUP_MAC = {4: "01:00:5e:00:00:05", 6: "33:33:00:00:00:05"}
MGID = {4: "ff12:401b:ffff::5", 6: "ff12:601b:ffff::5"}


def description(family, source, destination, mtu, **more):
    body = OSPF_Hdr(**more) / OSPF_DBDesc(mtu=mtu) if family == 4 else OSPFv3_Hdr() / OSPFv3_DBDesc(mtu=mtu, **more)
    return ip(family, source, destination) / body


def hear(gateway, packet):
    gateway.from_infiniband(packet)
    assert gateway.twins["ib0"].receive()[14:] == bytes(packet)


def say(gateway, packet, mac=None, count=1):
    gateway.twins["ib0"].send(Ether(src=TWIN_MAC, dst=mac or gateway.peer.mac) / packet)
    return gateway.collect(count).infiniband


def test_each_neighbour_is_told_its_own_mtu(gateway, family):
    def is_told(address, mtu, mac=None):
        expected = description(family, OWN[family], address, mtu)
        return say(gateway, description(family, OWN[family], address, 65520), mac) == [bytes(expected)]

    # A neighbour that has not yet sent its own MTU is told the datagram MTU.
    assert is_told({4: "198.51.100.99", 6: "2001:db8:b::99"}[family], 2044)
    gateway.call("SetGroup", link="ib0", path=path_to(0xC005, dgid=MGID[family]), receive=False)
    for mtu in 2044, 65520, 1500:
        hear(gateway, description(family, PEER[family], OWN[family], mtu))
        assert is_told(ALL_ROUTERS[family], mtu, GROUP_MAC[family])
        hear(gateway, description(family, OTHER[family], OWN[family], 9000))
        assert is_told(PEER[family], mtu)
        assert is_told(OTHER[family], 9000)
    gateway.set_link("ib0", 4000)
    assert is_told(OTHER[family], 4000)


def test_nothing_else_is_changed(gateway):
    for family in 4, 6:
        hear(gateway, description(family, PEER[family], OWN[family], 2044))
        packet = description(family, GATEWAY_ETHERNET[family], HOST[family], 65520)
        gateway.twins["eth0"].send(Ether(src=gateway.mac, dst=HOST_MAC) / packet)
        assert gateway.collect(1).ethernet == [bytes(packet)]
    for packet in (
        description(4, OWN[4], PEER[4], 65520, authtype=2),
        description(6, OWN[6], PEER[6], 65520, options=0x400),  # This has an authentication trailer.
        description(4, OWN[4], PEER[4], 0),  # MTU 0 marks a virtual link.
        ip(4, OWN[4], PEER[4]) / OSPF_Hdr() / OSPF_LSReq() / (b"\xff" * 12),
    ):
        assert say(gateway, packet) == [bytes(packet)]
    with_password = {"authtype": 1, "authdata": 0x736563726574}
    assert say(gateway, description(4, OWN[4], PEER[4], 65520, **with_password)) == [
        bytes(description(4, OWN[4], PEER[4], 2044, **with_password))
    ]


def test_a_router_on_a_bridges_ethernet_is_told_that_members_mtu(gateway, family):
    bridge = BridgedGateway(gateway)
    bridge.twins["br0"].send(
        Ether(src=BRIDGE_MAC, dst=HOST_MAC) / description(family, OWN[family], NEAR[family], 65520)
    )
    assert bridge.collect(1).ethernet == [bytes(description(family, OWN[family], NEAR[family], 9000))]


@pytest.mark.parametrize(("size", "count"), [(2045, 2), (40 + 2 * 1992, 2), (65520, 33)])
def test_large_ospfv3_packets_leave_in_fragments(gateway, size, count):
    packet = bytes(filled(ip(6, OWN[6], PEER[6], nh=89, hlim=1), size))
    pieces = say(gateway, IPv6(packet[:40]) / packet[40:], count=count)
    headers = [IPv6ExtHdrFragment(piece[40:48]) for piece in pieces]
    assert b"".join(piece[48:] for piece in pieces) == packet[40:]
    assert [(each.nh, each.id, 8 * each.offset, each.m) for each in headers] == [
        (89, headers[0].id, 1992 * number, number < count - 1) for number in range(count)
    ]
    for piece in pieces:
        assert piece[:40] == bytes(ip(6, OWN[6], PEER[6], nh=44, hlim=1, plen=len(piece) - 40))
    assert not gateway.counted("drops")
