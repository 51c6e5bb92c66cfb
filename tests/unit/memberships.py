"""Builds the IGMP and MLD packets that hosts send to join multicast groups."""

from scapy.contrib.igmpv3 import IGMPv3, IGMPv3mr
from scapy.layers.inet import IP, IPOption_Router_Alert
from scapy.layers.inet6 import (
    IPv6,
    IPv6ExtHdrHopByHop,
    RouterAlert,
)

IGMP_HEADER = IP(src="192.0.2.10", dst="224.0.0.22", ttl=1, options=[IPOption_Router_Alert()])


MLD_HEADER = IPv6(src="fe80::10", dst="ff02::16", hlim=1) / IPv6ExtHdrHopByHop(options=[RouterAlert()])


def igmp_report(*records):
    return bytes(IGMP_HEADER / IGMPv3(type=0x22) / IGMPv3mr(records=list(records)))
