"""The Ethernet host as a bridge needs it: in the IPoIB hosts' subnet."""

from dataclasses import replace

from tests.lab.topology import ETHERNET, GATEWAY_ETHERNET

NEAR = replace(ETHERNET, ipv4="198.51.100.10", ipv6="2001:db8:b::10")


def renumber(hosts, node):
    """To NEAR, which has no default route, or back to ETHERNET."""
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
