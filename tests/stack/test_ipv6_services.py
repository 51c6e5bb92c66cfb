"""Tests router advertisements and the DHCPv6 relay."""

import struct
from ipaddress import ip_address, ip_network

import pytest

from tests.stack.site import PORT
from tests.support.stack.dhcp import dnsmasq, provoke
from tests.support.stack.network import ETHERNET, FABRIC, PARTITION, option_of, vlan
from tests.support.stack.packets import ICMP, Packet, udp

IN_EACH_VRF = pytest.mark.parametrize("vrf", ["default", pytest.param("red", marks=pytest.mark.needs("vrf"))])
LINKS = f"""version: 1
ethernet:
  eth0: {{port: {PORT}, vrf: VRF, mtu: 9000, addresses: "2001:db8:e::1/64"}}
  eth1: {{port: {PORT}, vlan: 7, mtu: 9000}}
infiniband:
  ib0: {{vrf: VRF, addresses: ["2001:db8:b::1/64", "2001:db8:c::1/80"]}}
  ib1: {{pkey: 0x8001}}
bridges:
  br0: {{links: [eth1, ib1], vrf: VRF, addresses: "2001:db8:7::1/64"}}
"""
SOLICITATION, ADVERTISEMENT = (133, 0), (134, 0)
HOST = "fe80::11"


def read(packet):
    """Returns what an advertisement says. Each prefix comes with its flags and its preferred lifetime."""
    assert (ip_address(packet.source).is_link_local, packet.destination, packet.ttl) == (True, "ff02::1", 255)
    found, rest = {"flags": packet.source_port & 255, "lifetime": packet.port}, packet.payload[8:]
    while rest:
        option, rest = rest[: 8 * rest[1]], rest[8 * rest[1] :]
        if option[0] == 3:
            found[str(ip_network((option[16:], option[2])))] = option[3], int.from_bytes(option[8:12])
        elif option[0] == 5:
            found["mtu"] = int.from_bytes(option[4:])
        else:
            assert option[0] == 25
            found["dns"] = str(ip_address(option[8:])), int.from_bytes(option[4:8])
    return found


def heard(gateway, segment):
    arrivals = gateway.network.arrivals
    return [read(each.packet) for each in arrivals if (each.segment, each.packet.kind) == (segment, ADVERTISEMENT)]


def test_each_kind_of_link_is_advertised_and_changes_are_told(boot):
    others = "dhcpv6: {br0: {relay: '2001:db8:e::547'}}\ndns: {links: ib0}\n"
    links = LINKS.replace("VRF", "default") + others
    gateway = boot(links + "router_advertisements: {eth0: {default_route: off}, ib0: , br0: {slaac: off}}\n")

    def wait_to_hear(segment, wanted):
        gateway.wait_for(lambda: heard(gateway, segment)[-1:] == [wanted], f"{wanted} on {segment}")

    ethernet = {"flags": 0, "lifetime": 0, "mtu": 9000, "2001:db8:e::/64": (0xC0, 14400)}
    wait_to_hear(ETHERNET, ethernet)
    subnets = {"2001:db8:b::/64": (0xC0, 14400), "2001:db8:c::/80": (0x80, 14400)}
    wait_to_hear(FABRIC, {"flags": 0, "lifetime": 9000, "mtu": 2044, "dns": ("2001:db8:b::1", 9000), **subnets})
    for segment in vlan(7), PARTITION:
        wait_to_hear(segment, {"flags": 0xC0, "lifetime": 9000, "mtu": 2044, "2001:db8:7::/64": (0x80, 14400)})

    gateway.apply(links.replace(":e::1/", ":f::1/") + "router_advertisements: {eth0: {default_route: off}}\n")
    gateway.ask("SetMtu", target="eth0", mtu="4000")
    expired = {prefix: (flags, 0) for prefix, (flags, _) in subnets.items()}
    wait_to_hear(FABRIC, {"flags": 0, "lifetime": 0, "dns": ("2001:db8:b::1", 0), **expired})
    wait_to_hear(ETHERNET, ethernet | {"mtu": 4000, "2001:db8:e::/64": (0xC0, 0), "2001:db8:f::/64": (0xC0, 14400)})
    assert [(x["link"], x["mtu"]) for x in gateway.status()["router_advertisements"]] == [("eth0", 4000)]


@pytest.mark.slow
@IN_EACH_VRF
def test_a_solicitation_is_answered(boot, vrf):
    """The next unsolicited advertisement is minutes away, once the first three have been sent."""
    gateway = boot(LINKS.replace("VRF", vrf) + "router_advertisements: {eth0: , ib0: , br0: }\n")
    segments = ETHERNET, FABRIC, PARTITION
    gateway.wait_for(lambda: all(len(heard(gateway, each)) >= 3 for each in segments), "the first advertisements")
    for _ in range(4):
        before = [len(heard(gateway, each)) for each in segments]
        for host in (gateway.host(each, HOST) for each in segments):
            options = {"kind": SOLICITATION, "ttl": 255, "payload": option_of(host, 1)}
            gateway.network.send(host, Packet(HOST, "ff02::2", ICMP, 0, 0, **options))
        for segment, count in zip(segments, before, strict=True):
            gateway.wait_for(lambda: len(heard(gateway, segment)) > count, f"an answer on {segment}")  # noqa: B023


@IN_EACH_VRF
def test_dhcpv6_is_relayed(boot, vrf):
    gateway = boot(LINKS.replace("VRF", vrf) + "dhcpv6: {ib0: &relay {relay: '2001:db8:e::547'}, br0: *relay}\n")
    server = gateway.host(ETHERNET, "2001:db8:e::547")
    with dnsmasq(gateway, None if vrf == "default" else vrf):
        for segment, own in (FABRIC, "2001:db8:b::1"), (vlan(7), "2001:db8:7::1"):
            solicit = udp(HOST, "ff02::1:2", 547, 546, payload=b"\1abc", ttl=1)
            relayed = provoke(gateway, gateway.host(segment, HOST), solicit, ETHERNET, 547)
            assert relayed.payload[:34] == bytes([12, 0]) + ip_address(own).packed + ip_address(HOST).packed
            reply = b"\15" + relayed.payload[1:34] + struct.pack("!HH", 9, 4) + b"\2abc"
            # A server may answer from another of its addresses.
            answer = udp("2001:db8:e::548", relayed.source, 547, 547, payload=reply)
            passed_on = provoke(gateway, server, answer, segment, 546)
            assert (passed_on.destination, passed_on.payload) == (HOST, b"\2abc")
