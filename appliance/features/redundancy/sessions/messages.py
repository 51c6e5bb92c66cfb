"""Sorts conntrackd's messages by their zone, and moves them from a partner's zones to ours.

A datagram holds several messages. Each has a header and then attributes, of which the zone is the last.
"""

import struct
from collections.abc import Callable, Container
from typing import NamedTuple

# The netfilter feature sets these bits in the marks of the flows that it has forwarded or translated. All other flows
# end at the gateway itself, and are not carried. Addresses could not tell the two apart, since VRFs may share them.
CARRIED_MARKS = 0x1000_0000, 0x2000_0000

_CARRIED = sum(CARRIED_MARKS)
_HEADER = struct.Struct("!2xH4x")  # the message's length
_ATTRIBUTE = struct.Struct("!HH")  # its length and kind
_MARK, _ZONE = 7, 32
_ZONE_ATTRIBUTE = struct.Struct("!4xH2x")


class Sorted(NamedTuple):
    plain: bytes  # These messages mean the same on every gateway.
    of_tenants: bytes  # Each of these ends in the zone of a VRF.
    withheld: set[int]  # Messages in these zones were left out.


def sort_out(datagram: bytes, tenants_zones: range, named: Container[int]) -> Sorted:
    """Returns the messages to carry. A tenant's is carried only if the partners know the name of its zone."""
    plain, of_tenants, withheld, end = [], [], set(), 0
    while end < len(datagram):
        start, at = end, end + _HEADER.size
        end += _HEADER.unpack_from(datagram, start)[0]
        mark = zone = 0
        while at < end:
            length, kind = _ATTRIBUTE.unpack_from(datagram, at)
            if kind == _MARK:
                mark = int.from_bytes(datagram[at + 4 : at + 8])
            elif kind == _ZONE:
                [zone] = _ZONE_ATTRIBUTE.unpack_from(datagram, at)
                end_of_zone = at + _ZONE_ATTRIBUTE.size
            at += (length + 3) & ~3
        if not mark & _CARRIED:
            continue
        if zone not in tenants_zones:
            plain.append(datagram[start:end])
        elif zone in named:
            assert end_of_zone == end, "conntrackd puts the zone last"
            of_tenants.append(datagram[start:end])
        else:
            withheld.add(zone)
    return Sorted(b"".join(plain), b"".join(of_tenants), withheld)


def rezone(of_tenants: bytes, our_zone: Callable[[int], int | None]) -> bytes:
    """Returns a partner's messages with our zones. Those for which we have none are left out."""
    parts, end = list[bytes](), 0
    while end < len(of_tenants):
        start = end
        end += _HEADER.unpack_from(of_tenants, start)[0]
        if zone := our_zone(int.from_bytes(of_tenants[end - 4 : end - 2])):
            parts += of_tenants[start : end - 4], zone.to_bytes(2), bytes(2)
    return b"".join(parts)
