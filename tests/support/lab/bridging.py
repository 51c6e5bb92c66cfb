"""Moves the Ethernet host into the IPoIB hosts' subnet, where the tests of a bridge need it."""

from dataclasses import replace

from tests.lab.topology import ETHERNET, GATEWAY_ETHERNET

NEAR = replace(ETHERNET, ipv4="198.51.100.10", ipv6="2001:db8:b::10")


def renumber(hosts, node):
    """Gives the Ethernet host the addresses of `node`: either NEAR, which has no default route, or ETHERNET again."""
    routers = () if node is NEAR else (GATEWAY_ETHERNET.ipv4, GATEWAY_ETHERNET.ipv6)
    commands = [
        "address flush dev eth1 scope global",
        f"address add {node.ipv4}/24 dev eth1",
        f"address add {node.ipv6}/64 dev eth1 nodad",
        *(f"route replace default via {router}" for router in routers),
    ]
    hosts.guest.run(
        "ip -n ethernet -6 route flush default; " + " && ".join(f"ip -n ethernet {each}" for each in commands)
    )
