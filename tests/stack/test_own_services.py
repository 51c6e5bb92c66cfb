"""Tests the packets that the gateway answers itself."""

from ipaddress import ip_address

import pytest

from tests.stack.site import LINKS, OWN, hosts
from tests.support.stack.dhcp import DISCOVER, OFFER, REPLY, bootp, broadcast, dnsmasq, offer_for, options_of, provoke
from tests.support.stack.network import ETHERNET, FABRIC, vlan
from tests.support.stack.packets import PORT_UNREACHABLE, udp


def test_a_udp_traceroute_ends_at_the_gateway(boot, family):
    gateway = boot(LINKS)
    outside, *_ = hosts(gateway)
    for port, ttl in (33434, 1), (33440, 3), (44444, 1):
        error = gateway.is_answered(outside, udp(outside[family], OWN[family], port, ttl=ttl))
        assert (error.source, error.kind) == (OWN[family], PORT_UNREACHABLE[family])
    gateway.is_dropped(outside, udp(outside[family], OWN[family], 53), "host_firewall")


def test_a_relayed_server_may_answer_from_another_address(boot):
    gateway = boot(LINKS + "dhcp: {eth1: {relay: 192.0.2.67}}\n")
    server, client = gateway.host(ETHERNET, "192.0.2.67", "192.0.2.68"), gateway.host(vlan(7))
    with dnsmasq(gateway):
        relayed = provoke(gateway, client, broadcast(client, DISCOVER), ETHERNET, 67, to_all=True)
        assert relayed.destination == "192.0.2.67"
        offer = bootp(REPLY, client, OFFER, "198.18.7.50", "198.18.7.1")
        passed_on = provoke(gateway, server, udp("192.0.2.68", "198.18.7.1", 67, 67, payload=offer), vlan(7), 68)
        assert passed_on.payload[16:20] == ip_address("198.18.7.50").packed
    gateway.is_dropped(gateway.host(FABRIC), udp("198.51.100.11", "198.18.7.1", 67, 67), "host_firewall")


@pytest.mark.parametrize("subnet", ["198.18.7", "198.18.8"])
def test_a_pair_offers_the_shared_address_of_the_hosts_subnet(boot, subnet):
    config = LINKS.replace("198.18.7.1/24", "198.18.7.2/24, 198.18.8.2/24")
    config += "redundancy: {id: 51, addresses: [198.18.7.1, 198.18.8.1]}\ndns: {links: eth1, servers: 192.0.2.53}\n"
    gateway = boot(config + f"dhcp: {{eth1: {{range: {subnet}.100-199}}}}\n")
    with dnsmasq(gateway):
        options = options_of(offer_for(gateway, gateway.host(vlan(7))))
    assert [str(ip_address(options[code])) for code in (3, 6)] == [f"{subnet}.1"] * 2
