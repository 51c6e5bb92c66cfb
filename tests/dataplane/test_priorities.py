"""Tests how a packet's DSCP chooses its VLAN priority and its service level."""

from tests.support.dataplane.more_links import add_vlan
from tests.support.dataplane.network import HOST_MAC, path_to
from tests.support.dataplane.packets import HOST, PEER, ip, to_host, to_peer, udp

DSCPS = 46, 0, 26, 46, 10


def marked(header, family, size=100):
    return [udp(header(family, **{"tos" if family == 4 else "tc": dscp << 2 | 1}), size) for dscp in DSCPS]


def set_levels(gateway, levels):
    settings = {"mode": "datagram", "datagram_mtu": 2044, "connected_mtu": 65520, "worker": 0}
    entries = [{"dscp": dscp, "to": level} for dscp, level in levels.items()]
    gateway.call("SetPeer", mac=gateway.peer.mac, path=path_to(11, sl=2), service_levels=entries, **settings)


def test_a_dscp_chooses_the_vlans_priority(gateway, family):
    add_vlan(gateway)
    gateway.set_routes({"to": f"{HOST[family]}/{32 if family == 4 else 128}", "link": "eth1"})
    gateway.set_neighbours("eth1", [HOST[family]], HOST_MAC, 9000)
    gateway.call("SetSharing", links=[{"name": "eth1", "priorities": [{"dscp": 46, "to": 5}, {"dscp": 26, "to": 3}]}])
    frames = gateway.from_infiniband(*marked(to_host, family)).frames
    assert [divmod(int.from_bytes(each[14:16]), 1 << 13) for each in frames] == [(x, 7) for x in (5, 0, 3, 5, 0)]
    assert gateway.slow_path_count() == 1


def test_a_dscp_chooses_a_datagrams_service_level_and_the_paths_is_the_default(gateway, family):
    def levels():
        return [each.service_level for each in gateway.from_ethernet(*marked(to_peer, family)).messages]

    set_levels(gateway, {46: 5, 26: 0})
    assert levels() == [5, 2, 0, 5, 2]
    assert gateway.slow_path_count() == 1
    set_levels(gateway, {})
    assert levels() == [2] * 5


def test_a_connection_keeps_the_level_of_its_path(gateway):
    set_levels(gateway, {46: 5})
    connection = gateway.connect(gateway.peer)
    sent = gateway.from_ethernet(*marked(to_peer, 4)).messages
    assert [(each.qpn, each.service_level) for each in sent] == [(connection.qpn, 0)] * 5


def test_vlans_that_share_a_burst_keep_their_own_tags_counts_and_settings(gateway):
    add_vlan(gateway)
    gateway.call("RemoveLink", name="eth0")
    gateway.call("AddLink", name="eth0", kind="ethernet", device="net_null0", vlan=8)
    packets = []
    for link, address in ("eth0", "203.0.113.8"), ("eth1", "203.0.113.7"):
        gateway.set_routes({"to": f"{address}/32", "link": link})
        gateway.set_neighbours(link, [address], HOST_MAC, 9000)
        packets.append(udp(ip(4, PEER[4], address, tos=46 << 2), 200 if link == "eth0" else 100))

    def tags():
        return sorted(each[12:16].hex() for each in gateway.from_infiniband(*packets * 2).frames)

    assert tags() == tags() == ["81000007"] * 2 + ["81000008"] * 2
    assert [gateway.counters()["links"][link]["tx_bytes"] for link in ("eth0", "eth1")] == [800, 400]
    gateway.call("SetSharing", links=[{"name": "eth1", "priorities": [{"dscp": 46, "to": 5}]}])
    assert tags() == ["81000008"] * 2 + ["8100a007"] * 2
