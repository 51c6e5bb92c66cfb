"""Builds the inputs that each fuzzer starts from: one valid input of every kind."""

import json
import struct

from scapy.contrib.igmp import IGMP
from scapy.layers.inet import ICMP, TCP, UDP, IPOption_Router_Alert
from scapy.layers.inet6 import (
    ICMPv6ND_NA,
    ICMPv6ND_NS,
    ICMPv6ND_RA,
    ICMPv6NDOptMTU,
    ICMPv6NDOptSrcLLAddr,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
)
from scapy.layers.l2 import ARP, Dot1Q, Ether

from tests.support.dataplane.network import BROADCAST, GID, HOST_MAC, TWIN_MAC, Peer, ipoib_arp, path_to
from tests.support.dataplane.offloading import envelopes, unfinished
from tests.support.dataplane.packets import (
    ARP_TYPE,
    EVERYONE,
    GATEWAY_ETHERNET,
    HOST,
    PEER,
    ethertype_of,
    ip,
    nd_option,
    to_host,
    to_peer,
    udp,
)

ON_INFINIBAND, TO_GROUP = 4, 8  # These flags must match those in packets.c.
GROUP = "233.252.0.1"
BRIDGED = {4: "203.0.113.5", 6: "2001:db8:f::5"}
SYN_OPTIONS = [("MSS", 8960), ("SAckOK", b""), ("Timestamp", (1, 0)), ("NOP", None), ("WScale", 7)]


def segments():
    headers = [to_peer(4), to_peer(6), to_peer(4, options=[IPOption_Router_Alert()]), to_peer(6) / IPv6ExtHdrDestOpt()]
    return [header / TCP(flags=flags, options=SYN_OPTIONS) for header in headers for flags in ("S", "A")]


def unfinished_frames():
    headers = [Ether(src=HOST_MAC, dst=HOST_MAC) / each for family in (4, 6) for each in envelopes(family)]
    frames = [header / transport / bytes(50) for header in headers for transport in (TCP(), UDP(sport=7, dport=7))]
    return [unfinished(frame, step) for frame in frames for step in (0, 20)]


def resolutions():
    """Returns two lists of ARP and ND packets: one in Ethernet's format, and one in IPoIB's."""
    peer, subject = Peer().link_address, BRIDGED[6]
    bodies = [ICMPv6ND_NS(tgt=subject), ICMPv6ND_NA(tgt=subject), ICMPv6ND_RA() / ICMPv6NDOptMTU()]
    discovery = [ip(6, "fe80::10", to, hlim=255) / body for to in (subject, "ff02::1") for body in bodies]
    arp = [(operation, sender) for operation in (1, 2) for sender in ("203.0.113.6", "0.0.0.0")]
    return (
        [ARP(op=operation, hwsrc=HOST_MAC, psrc=sender, pdst=BRIDGED[4]) for operation, sender in arp]
        + [each / ICMPv6NDOptSrcLLAddr(lladdr=HOST_MAC) for each in discovery],
        [ipoib_arp(operation, peer, sender, bytes(20), BRIDGED[4]) for operation, sender in arp]
        + [bytes(each / nd_option(1, peer)) for each in discovery],
    )


def lead(flags, data, padding=0):
    return struct.pack("<BBH", flags, padding, len(data)) + bytes(data)


def message(packet):
    return (ARP_TYPE if bytes(packet)[0] == 0 else ethertype_of(packet)) + bytes(2) + bytes(packet)


def packets(gateway):
    own, everyone = (Ether(src=HOST_MAC, dst=mac) for mac in (gateway.mac, EVERYONE))
    on_ethernet, on_infiniband = resolutions()
    outward = [
        *segments(),
        udp(to_peer(4, flags=0)),
        udp(to_peer(6) / IPv6ExtHdrFragment()),
        to_peer(4, ttl=1) / ICMP(),
        udp(ip(4, HOST[4], GATEWAY_ETHERNET[4])),
        *(udp(ip(family, HOST[family], BRIDGED[family])) for family in (4, 6)),
    ]
    groups = [
        udp(ip(4, HOST[4], GROUP, flags=0)),
        udp(ip(4, HOST[4], "255.255.255.255")),
        ip(4, HOST[4], GROUP) / IGMP(),
    ]
    seeds = [lead(0, own / packet, padding) for packet in outward for padding in (0, 30)]
    seeds += [lead(0, header / packet) for header in (everyone, own / Dot1Q(vlan=7)) for packet in groups + on_ethernet]
    inward = [udp(to_host(4)), to_host(6) / TCP(flags="A"), udp(ip(4, PEER[4], GROUP)), *on_infiniband]
    seeds += [lead(ON_INFINIBAND | way, message(packet)) for packet in inward for way in (0, 1, 2, 2 | TO_GROUP)]
    seeds += [lead(ON_INFINIBAND | 1, message(packet), 200) for packet in inward[:2]]

    # This seed opens a TCP connection whose MSS is translated, so that the segments that follow are merged.
    flow = lead(0, own / to_peer(4) / TCP(flags="S", options=SYN_OPTIONS))
    replies = [TCP(sport=80, dport=20, flags="SA", options=[("MSS", 2004)])]
    replies += [TCP(sport=80, dport=20, flags="A", seq=number * 8) / b"12345678" for number in range(3)]
    return [*seeds, flow + b"".join(lead(ON_INFINIBAND, message(to_host(4) / reply)) for reply in replies)]


def calls(gateway):
    mac, path = gateway.peer.mac, path_to(0xC005, dgid="ff12:401b:ffff::5", hop_limit=1)
    route = {"to": "198.18.0.0/15", "type": "forward", "link": "eth1", "via": HOST[4], "mtu": 1500, "mss": "off"}
    neighbour = {"link": "ib0", "address": PEER[6], "mac": mac, "mtu": 2044}
    numbers = dict.fromkeys(["path_mtu", "remote_qpn", "send_psn", "receive_psn", "ack_timeout", "retry_count"], 4)
    fabric = {"gid": GID, "pkey_index": 1, "qkey": 7, "broadcast": BROADCAST, "datagram_mtu": 2044}
    side = {"links": ["ib0", "eth1"], "within": ["198.18.0.0/15"], "except": ["::/0"]}
    lifetimes = (f"{state}_seconds" for state in ("tcp", "half_closed", "udp", "unanswered"))
    vrfs = [{"name": "default", "zone": 0, "digest": 1, "pools": [{"first": "192.0.2.8", "last": "192.0.2.9"}]}]
    offload = dict.fromkeys(["packets_per_second", "flow_limit", "mark", "mark_mask", *lifetimes], 1)
    flow = {"protocol": 6, "source": HOST[4], "source_port": 1, "destination": PEER[4], "destination_port": 2}
    spans = dict.fromkeys(("sources", "destinations", "services"), ("1", "ff"))
    rule = {"number": 1, "denies": True, "from_links": "1", "to_links": "1", **spans}
    mtus = {"datagram_mtu": 2044, "connected_mtu": 9000}
    stories = [
        [
            ("AddLink", {"name": "eth1", "kind": "ethernet", "device": "net_null0", "vlan": 9, "vrf": "red"}),
            ("SetPause", {"link": "eth1", "pause": "on"}),
            ("InspectPort", {"link": "eth1"}),
            ("SetLink", {"name": "eth1", "mtu": 1500, "ipv4_source": HOST[4], "strict": True, "routers": [HOST[6]]}),
            ("SetLink", {"name": "eth1", "mtu": 1500, "balanced": [HOST[6]]}),
            ("SetShares", {"link": "eth1", "address": HOST[6], "owned": 5}),
            ("UpdateRoutes", {"vrf": "red", "set": [route], "remove": ["::/0"]}),
            ("SetListeners", {"vrf": "red", "group": GROUP, "links": ["eth1"], "routed": []}),
            ("RemoveLink", {"name": "eth1"}),
        ],
        [
            ("AddLink", {"name": "br0", "kind": "bridge", "mac": TWIN_MAC}),
            ("AddLink", {"name": "ib1", "kind": "infiniband", "mac": mac, "bridge": "br0"}),
            ("AddPort", {"link": "ib1", "slot": 3, "device": "memory0", "port": 1, "workers": [0], "receives": 512}),
            ("RemovePort", {"link": "ib1", "slot": 3}),
            ("UpdateNeighbours", {"set": [neighbour | {"link": "br0"}]}),
            ("GetState", {}),
            ("RemoveLink", {"name": "ib1"}),
            ("RemoveLink", {"name": "br0"}),
        ],
        [
            ("SetPeer", {"mac": mac, "worker": 0, "path": path, "mode": "on_demand", **mtus}),
            ("TakeSenders", {"worker": 0}),
            ("CreateConnection", {"link": "ib0", "worker": 0, "sends": True}),
            (
                "StartConnection",
                {"id": "@", "path": path, "rnr_retry": 0, "min_rnr_timer": 1, "saved_state": "a", **numbers},
            ),
            ("UseConnection", {"id": "@", "mac": mac, "mtu": 9000}),
            ("CloseConnection", {"id": "@", "drain": True}),
        ],
        [("ClearFabric", {"link": "ib0"}), ("SetFabric", {"link": "ib0", "offer_connected": True, **fabric})],
        [
            ("SetGroup", {"link": "ib0", "path": path, "receive": True}),
            ("RemoveGroup", {"link": "ib0", "mgid": path["dgid"]}),
        ],
        [("UpdateNeighbours", {"set": [neighbour], "remove": [neighbour]}), ("TakeUsedNeighbours", {})],
        [("UpdateRoutes", {"set": [route | {"link": "ib0"}, {"to": "2001:db8::/33", "type": "local"}]})],
        [("FailNeighbour", neighbour), ("FailPeer", {"mac": mac}), ("SetOptions", {"mss": "translate"})],
        [
            (
                "SetNetfilter",
                {"punt_filters": [{"one": side, "other": side}], "vrfs": vrfs, "offload": offload, "saved_state": "a"},
            ),
            (
                "SetNetfilter",
                {"punt_filters": [], "filters": [{"scope": "bridged", "links": ["eth0"], "rules": [rule]}]},
            ),
            ("SetProofs", {"proofs": [mac]}),
            ("GetOffloads", {"tuples": [flow]}),
        ],
        [("Mark", {}), ("Sweep", {}), ("GetCounters", {})],
    ]
    lines = ("\n".join(method + json.dumps(parameters) for method, parameters in story) for story in stories)
    return [line.replace('"@"', "@").encode() for line in lines]
