"""Asks a whole link who has an address, where Linux would ask only the host that it knows.

Linux takes the answer as it would any other. Until then its entry stands, so a needless question costs no packet.
"""

import struct
from collections.abc import Iterable

from appliance.addresses import IPAddress, IPInterface
from appliance.linux import frames
from appliance.linux.memberships import solicited_node

_SOLICITATION = 135


def solicitation(mac: bytes, source: IPAddress, target: IPAddress) -> bytes:
    if target.version == 4:
        return frames.arp_request(mac, source, target)
    body = struct.pack("!4x16sBB6s", target.packed, 1, 1, mac)
    return frames.discovery(mac, source, solicited_node(target), _SOLICITATION, body)


def solicit(twin: str, own: Iterable[IPInterface], target: IPAddress) -> None:
    sources = [each for each in own if each.version == target.version]
    if not sources:
        return
    source = next((each for each in sources if target in each.network), sources[0]).ip
    frames.send(twin, lambda mac: [solicitation(mac, source, target)])
