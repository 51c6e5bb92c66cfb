"""Tests the packets that the gateway answers itself."""

import contextlib
import struct
import subprocess
from ipaddress import ip_address

import pytest

from tests.stack.site import LINKS, OWN, hosts
from tests.support.stack.gateway import sh
from tests.support.stack.network import ETHERNET, FABRIC, vlan
from tests.support.stack.packets import PORT_UNREACHABLE, udp

COOKIE = bytes([99, 130, 83, 99])
REQUEST, REPLY = 1, 2
DISCOVER, OFFER = 1, 2


def test_a_udp_traceroute_ends_at_the_gateway(boot, family):
    gateway = boot(LINKS)
    outside, *_ = hosts(gateway)
    for port, ttl in (33434, 1), (33440, 3), (44444, 1):
        error = gateway.is_answered(outside, udp(outside[family], OWN[family], port, ttl=ttl))
        assert (error.source, error.kind) == (OWN[family], PORT_UNREACHABLE[family])
    gateway.is_dropped(outside, udp(outside[family], OWN[family], 53), "host_firewall")


def bootp(operation, client, kind, offered="0.0.0.0", relay="0.0.0.0"):
    addresses = bytes(4) + ip_address(offered).packed + bytes(4) + ip_address(relay).packed
    fixed = (
        struct.pack("!4BIHH", operation, 1, 6, 0, 0x1234, 0, 0x8000) + addresses + client.link_address.ljust(208, b"\0")
    )
    return fixed + COOKIE + bytes([53, 1, kind, 55, 2, 3, 6, 255]).ljust(60, b"\0")


def options_of(message):
    found, rest = {}, message[240:]
    while rest[0] != 255:
        found[rest[0]], rest = rest[2 : 2 + rest[1]], rest[2 + rest[1] :]
    return found


@contextlib.contextmanager
def dnsmasq(gateway):
    """Runs dnsmasq with the config that applianced has written for it."""
    file = gateway.directory / "appliance-dnsmasq.conf"
    gateway.wait_for(file.exists, "dnsmasq's config")
    lines = [line for line in file.read_text().splitlines() if not line.startswith("dhcp-leasefile")]
    options = [f"--{line}" for line in (*lines, "leasefile-ro", "no-ping", "conf-file=/dev/null", "no-daemon")]
    with subprocess.Popen(["dnsmasq", *options]) as process:
        try:
            gateway.wait_for(lambda: ":67 " in sh("ss -lun"), "dnsmasq")
            yield
        finally:
            process.terminate()


def discover(gateway, client):
    gateway.network.send(
        client, udp("0.0.0.0", "255.255.255.255", 67, 68, payload=bootp(REQUEST, client, DISCOVER)), True
    )


def received(gateway, segment, port):
    arrivals = gateway.network.arrivals
    return gateway.wait_for(
        lambda: [x.packet for x in arrivals if (x.segment, x.packet.port) == (segment, port)], "DHCP"
    )[0]


def test_a_relayed_server_may_answer_from_another_address(boot):
    gateway = boot(LINKS + "dhcp: {eth1: {relay: 192.0.2.67}}\n")
    server, client = gateway.host(ETHERNET, "192.0.2.67", "192.0.2.68"), gateway.host(vlan(7))
    with dnsmasq(gateway):
        discover(gateway, client)
        assert received(gateway, ETHERNET, 67).destination == "192.0.2.67"
        offer = bootp(REPLY, client, OFFER, "198.18.7.50", "198.18.7.1")
        gateway.network.send(server, udp("192.0.2.68", "198.18.7.1", 67, 67, payload=offer))
        assert received(gateway, vlan(7), 68).payload[16:20] == ip_address("198.18.7.50").packed
    gateway.is_dropped(gateway.host(FABRIC), udp("198.51.100.11", "198.18.7.1", 67, 67), "host_firewall")


@pytest.mark.parametrize("subnet", ["198.18.7", "198.18.8"])
def test_a_pair_offers_the_shared_address_of_the_hosts_subnet(boot, subnet):
    config = LINKS.replace("198.18.7.1/24", "198.18.7.2/24, 198.18.8.2/24")
    config += "redundancy: {id: 51, addresses: [198.18.7.1, 198.18.8.1]}\ndns: {links: eth1, servers: 192.0.2.53}\n"
    gateway = boot(config + f"dhcp: {{eth1: {{range: {subnet}.100-199}}}}\n")
    with dnsmasq(gateway):
        discover(gateway, gateway.host(vlan(7)))
        options = options_of(received(gateway, vlan(7), 68).payload)
    assert [str(ip_address(options[code])) for code in (3, 6)] == [f"{subnet}.1"] * 2
