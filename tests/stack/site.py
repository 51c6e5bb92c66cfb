"""Defines the config that most tests start from, and the hosts on its links."""

from tests.support.stack.network import ETHERNET, FABRIC, vlan

PORT = '"0000:03:00.0"'
LINKS = f"""version: 1
ethernet:
  eth0: {{port: {PORT}, addresses: [192.0.2.1/24, "2001:db8:e::1/64"]}}
  eth1: {{port: {PORT}, vlan: 7, addresses: [198.18.7.1/24, "2001:db8:7::1/64"]}}
infiniband:
  ib0: {{addresses: [198.51.100.1/24, "2001:db8:b::1/64"]}}
"""
OWN = {4: "192.0.2.1", 6: "2001:db8:e::1"}
FAR = {4: "203.0.113.5", 6: "2001:db8:f::5"}
NAT = "nat: [{from: 198.51.100.0/24, out: eth0%s}]\n"
RULES = "firewall: {rules: [%s]}\n"
OUTBOUND_ONLY = "firewall: {outbound_only: ib0}\n"


def hosts(gateway):
    """Returns three hosts: one on eth0, one on ib0 and one on eth1."""
    return (
        gateway.host(ETHERNET, "192.0.2.10", "2001:db8:e::10"),
        gateway.host(FABRIC, "198.51.100.11", "2001:db8:b::11"),
        gateway.host(vlan(7), "198.18.7.10", "2001:db8:7::10"),
    )
