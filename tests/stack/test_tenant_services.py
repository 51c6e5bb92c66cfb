"""Tests DHCP and DNS for tenants that have the same addresses as each other and as the default VRF."""

import contextlib
import struct
from dataclasses import replace
from ipaddress import ip_address

import pytest

from tests.stack.site import PORT
from tests.support.stack.dhcp import DISCOVER, OFFER, REPLY, bootp, broadcast, dnsmasq, provoke, take_lease
from tests.support.stack.gateway import sh
from tests.support.stack.network import ETHERNET, PARTITION, vlan
from tests.support.stack.packets import SYN, tcp, udp

pytestmark = pytest.mark.needs("vrf")

OWN = "10.0.0.1"
LINKS = f"""version: 1
ethernet:
  eth0: {{port: {PORT}, addresses: 192.0.2.1/24}}
  plain: {{port: {PORT}, vlan: 7, addresses: {OWN}/24}}
  blue-eth: {{port: {PORT}, vlan: 8, vrf: blue, addresses: {OWN}/24}}
  red-up: {{port: {PORT}, vlan: 10, vrf: red, addresses: 192.0.2.1/24}}
  blue-up: {{port: {PORT}, vlan: 11, vrf: blue, addresses: 192.0.2.1/24}}
infiniband:
  red-ib: {{pkey: 0x8001, vrf: red, addresses: {OWN}/24}}
"""
INSIDE = {None: vlan(7), "blue": vlan(8), "red": PARTITION}
OUTSIDE = {None: ETHERNET, "red": vlan(10), "blue": vlan(11)}


@contextlib.contextmanager
def serving(gateway):
    with contextlib.ExitStack() as stack:
        yield {vrf: stack.enter_context(dnsmasq(gateway, vrf)) for vrf in INSIDE}


def query(host, name):
    labels = b"".join(bytes([len(each)]) + each.encode() for each in name.split("."))
    return udp(host[4], OWN, 53, payload=struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + labels + b"\0\0\1\0\1")


def look_up(gateway, host, name, server=None, address=None):
    """Returns the address that the host is told. With `server`, that one must be asked, and it answers `address`."""
    sender, packet = host, query(host, name)
    if server:
        asked = provoke(gateway, host, packet, server.segment, 53)
        record = struct.pack("!3HIH", 0xC00C, 1, 1, 300, 4) + ip_address(address).packed
        answer = asked.payload[:2] + struct.pack("!5H", 0x8180, 1, 1, 0, 0) + packet.payload[12:] + record
        sender, packet = server, replace(asked.answer(), payload=answer)
    return str(ip_address(provoke(gateway, sender, packet, host.segment, 5000).payload[-4:]))


def test_each_vrf_has_its_own_leases_names_and_cache(boot):
    gateway = boot(f"""{LINKS}
dhcp: {{plain: {{range: 10.0.0.50-50}}, red-ib: {{range: 10.0.0.50-50}}, blue-eth: {{range: 10.0.0.51-51}}}}
dns:
  links: [plain, red-ib, blue-eth]
  servers: 192.0.2.53
  tenants: [{{vrf: red, servers: 192.0.2.53}}, {{vrf: blue, servers: 192.0.2.53, domains: blue.example}}]
""")
    given = {None: "10.0.0.50", "red": "10.0.0.50", "blue": "10.0.0.51"}
    clients = {vrf: gateway.host(segment, given[vrf]) for vrf, segment in INSIDE.items()}
    servers = {vrf: gateway.host(segment, "192.0.2.53") for vrf, segment in OUTSIDE.items()}
    with serving(gateway) as files:
        assert {vrf: take_lease(gateway, client, "node") for vrf, client in clients.items()} == given
        assert {vrf: look_up(gateway, client, "node") for vrf, client in clients.items()} == given
        assert {vrf: file.read_text().split()[2::5] for vrf, file in files.items()} == {x: [given[x]] for x in given}
        assert len(sh("ss -Hltn sport 53 | grep 10.0.0.1").splitlines()) == 3

        asked = {None: (None, "203.0.113.1"), "red": ("red", "203.0.113.2"), "blue": (None, "203.0.113.3")}
        for vrf, (place, address) in asked.items():
            assert look_up(gateway, clients[vrf], "www.example", servers[place], address) == address
        for vrf, (_, address) in asked.items():
            assert look_up(gateway, clients[vrf], "www.example") == address
        assert look_up(gateway, clients["blue"], "a.blue.example", servers["blue"], "203.0.113.4") == "203.0.113.4"
    gateway.is_dropped(servers["red"], udp("192.0.2.53", "192.0.2.1", 53), "host_firewall")


def test_each_relay_reaches_the_server_of_its_own_vrf(boot):
    gateway = boot(LINKS + "dhcp: {plain: &relay {relay: 192.0.2.67}, red-ib: *relay, blue-eth: *relay}\n")
    with serving(gateway):
        for number, vrf in enumerate(INSIDE):
            client, server = gateway.host(INSIDE[vrf]), gateway.host(OUTSIDE[vrf], "192.0.2.67")
            relayed = provoke(gateway, client, broadcast(client, DISCOVER), server.segment, 67, to_all=True)
            assert (relayed.destination, relayed.payload[24:28]) == ("192.0.2.67", ip_address(OWN).packed)
            offer = udp("192.0.2.67", OWN, 67, 67, payload=bootp(REPLY, client, OFFER, f"10.0.0.5{number}", OWN))
            assert provoke(gateway, server, offer, client.segment, 68).payload[19] == 50 + number
    assert len([each for each in gateway.network.arrivals if each.packet.port in {67, 68}]) == 2 * len(INSIDE)


def test_a_query_by_tcp_goes_on_to_the_tenants_server(boot, family):
    links = LINKS.replace(f"{OWN}/24", f'[{OWN}/24, "2001:db8::1/64"]')
    gateway = boot(links + "dns: {links: red-ib, tenants: [{vrf: red, servers: 192.0.2.53}]}\n")
    client, server = gateway.host(PARTITION, "10.0.0.50", "2001:db8::50"), gateway.host(OUTSIDE["red"], "192.0.2.53")
    question = query(client, "www.example").payload
    with dnsmasq(gateway, "red"):
        own = {4: OWN, 6: "2001:db8::1"}[family]
        accepted = provoke(gateway, client, tcp(client[family], own, 53), PARTITION, 40000)
        asking = replace(accepted.answer(), payload=len(question).to_bytes(2) + question)
        assert provoke(gateway, client, asking, server.segment, 53).flags == SYN
