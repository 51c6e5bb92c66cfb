"""Tests that what the dataplane tells applianced about tenants with the same addresses keeps them apart."""

from scapy.contrib.igmp import IGMP
from scapy.layers.l2 import Dot1Q, Ether

from tests.support.dataplane.more_links import add_vlan
from tests.support.dataplane.network import HOST_MAC
from tests.support.dataplane.packets import HOST, ip, to_peer, udp
from tests.support.dataplane.process import wait_for


def test_top_talkers_are_counted_by_vrf(gateway):
    add_vlan(gateway, vrf="red")
    gateway.call("TakeTopTalkers")
    gateway.from_ethernet(udp(to_peer(4), 1000))
    gateway.ethernet.send([bytes(Ether(src=HOST_MAC, dst=gateway.mac) / Dot1Q(vlan=7) / udp(to_peer(4), 300))])
    wait_for(lambda: gateway.counted("drops"), "the tenant's packet, which has no route")
    hosts = [each for each in gateway.call("TakeTopTalkers")["hosts"] if each["address"] == HOST[4]]
    assert {each.get("vrf"): each["sent_bytes"] for each in hosts} == {None: 1000, "red": 300}


def test_a_flood_of_multicast_reports_loses_none_of_another_vrf(gateway):
    add_vlan(gateway, vrf="red")
    for link in "eth0", "eth1":
        gateway.call("SetLink", name=link, mtu=9000, learn_groups=True)
    header = Ether(src=HOST_MAC, dst="01:00:5e:01:02:03")
    report = ip(4, HOST[4], "239.1.2.3", ttl=1) / IGMP(type=0x16, gaddr="239.1.2.3")
    frames = [bytes(header / report)] * 200 + [bytes(header / Dot1Q(vlan=7) / report)]

    def flood():
        gateway.ethernet.send(frames)
        while gateway.event("report_heard")["link"] != "eth1":
            pass
        return gateway.counted("events").get("reports_lost", 0) > 2000

    wait_for(flood, "the flood to pass its limit")
