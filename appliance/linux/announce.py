"""Announces the gateway's addresses on a link, with gratuitous ARP and unsolicited neighbour advertisements."""

import struct
from collections.abc import Iterable
from ipaddress import IPv6Address

from appliance.core.addresses import IPAddress
from appliance.linux import frames

_ALL_NODES = IPv6Address("ff02::1")
_ADVERTISEMENT = 136
_ROUTER_AND_OVERRIDE = 0xA000_0000


def announcement(mac: bytes, address: IPAddress) -> bytes:
    if address.version == 4:
        return frames.arp_request(mac, address, address)
    body = struct.pack("!I16sBB6s", _ROUTER_AND_OVERRIDE, address.packed, 2, 1, mac)
    return frames.discovery(mac, address, _ALL_NODES, _ADVERTISEMENT, body)


def announce(twin: str, addresses: Iterable[IPAddress]) -> None:
    frames.send(twin, lambda mac: (announcement(mac, address) for address in addresses))
