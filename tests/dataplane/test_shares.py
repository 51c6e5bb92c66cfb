"""Only the hosts of our shares are told our link address for a balanced address, and never by a broadcast."""

import pytest
from scapy.layers.inet6 import ICMPv6ND_NA, ICMPv6ND_NS, ICMPv6NDOptSrcLLAddr, IPv6
from scapy.layers.l2 import ARP, Ether

from appliance.features.redundancy.shares import mask_of, share_of
from tests.support.dataplane.network import TWIN_MAC, Peer
from tests.support.dataplane.packets import EVERYONE, GATEWAY_ETHERNET
from tests.support.dataplane.process import Refused, wait_for

from .seats import REPLY, REQUEST, ROUTER, Hosts, address_of

OURS = 1, 4, 11


def balance(gateway, link, addresses, owned=OURS):
    gateway.call("SetLink", name=link, mtu=2044, routers=addresses, balanced=addresses)
    for address in addresses:
        gateway.call("SetShares", link=link, address=address, owned=mask_of(owned, 0))


def is_ours(peer):
    return share_of(int.from_bytes(peer.link_address[-8:])) in OURS


def left_to_owner(gateway):
    return gateway.counters()["events"]["left_to_owner"] - gateway.baseline["events"]["left_to_owner"]


def test_infiniband_hosts_of_our_shares_are_told_and_answered_and_no_others(gateway):
    hosts, peers = Hosts(gateway), [gateway.meet(Peer(number, flags=0)) for number in range(20, 44)]
    ours, others = [each for each in peers if is_ours(each)], [each for each in peers if not is_ours(each)]
    for peer in *others, *ours[1:]:
        gateway.set_peer(peer)
    heard = []

    def wait_until_heard(wanted, kind):
        left = {(peer.lid, kind) for peer in wanted}
        hosts.wait_for(lambda word: heard.append(word) or left.discard((word.to, word.kind)) or not left)

    balance(gateway, "ib0", [ROUTER[4]])
    wait_until_heard(ours[1:], "request")
    gateway.set_peer(ours[0])  # This host is met only after its share has moved.
    wait_until_heard(ours[:1], "request")
    hosts.linux_sends_arp(REQUEST, ROUTER[4])
    wait_until_heard(ours, "request")
    hosts.linux_sends_arp(REQUEST, "198.51.100.99")
    for peer in *others, *ours:
        hosts.linux_sends_arp(REPLY, address_of(peer), peer.mac)
    wait_until_heard(ours, "reply")
    assert {word.to for word in heard} - {gateway.peer.lid} == {peer.lid for peer in ours}
    assert left_to_owner(gateway) == len(others) + 1


def test_a_crowd_on_ethernet_is_told_without_loss(gateway):
    macs = [f"02:00:00:01:{number >> 8:02x}:{number & 255:02x}" for number in range(6000)]
    entries = [
        {"link": "eth0", "address": f"2001:db8:e::1:{n:x}", "mac": mac, "mtu": 1500} for n, mac in enumerate(macs)
    ]
    gateway.call("UpdateNeighbours", set=entries[12:])
    ours, told = {mac for mac in macs if share_of(int(mac.replace(":", ""), 16)) in OURS}, set()

    def are_told(wanted):
        told.update(frame[:6].hex(":") for frame in gateway.output().frames)
        return told >= wanted

    balance(gateway, "eth0", [GATEWAY_ETHERNET[4]])
    wait_for(lambda: are_told(ours.intersection(macs[12:])), "the known hosts to be told")
    gateway.call("UpdateNeighbours", set=entries[:12])
    wait_for(lambda: are_told(ours), "the new hosts to be told")
    assert told.intersection([*macs, EVERYONE]) == ours


def test_linux_may_solicit_from_a_balanced_address_but_not_confirm_it_to_anothers_host(gateway):
    balance(gateway, "eth0", [GATEWAY_ETHERNET[6]], owned=())
    header = IPv6(src=GATEWAY_ETHERNET[6], dst="2001:db8:e::10", hlim=255)
    gateway.twins["eth0"].send(Ether(dst="02:00:00:00:00:10") / header / ICMPv6ND_NA(tgt=header.src, S=1))
    header.dst = "ff02::1:ff00:10"
    asking = ICMPv6ND_NS(tgt="2001:db8:e::10") / ICMPv6NDOptSrcLLAddr(lladdr=TWIN_MAC)
    gateway.twins["eth0"].send(Ether(dst="33:33:ff:00:00:10") / header / asking)
    [frame] = gateway.collect(1).frames
    assert (ICMPv6ND_NS in Ether(frame), left_to_owner(gateway)) == (True, 1)


def test_other_addresses_are_announced_as_ever_and_have_no_shares(gateway):
    balance(gateway, "eth0", ["192.0.2.9"], owned=())
    own = GATEWAY_ETHERNET[4]
    gateway.twins["eth0"].send(Ether(dst=EVERYONE) / ARP(psrc=own, pdst=own))
    assert [Ether(frame).dst for frame in gateway.collect(1).frames] == [EVERYONE]
    with pytest.raises(Refused, match="not balanced"):
        gateway.call("SetShares", link="eth0", address=own, owned=1)
