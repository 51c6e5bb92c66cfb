"""Joins groups on a twin on behalf of listeners on other links.

Linux then sends IGMP and MLD reports from that twin, so that switches and routers deliver the groups to us.
"""

import socket
import struct
from collections import Counter
from contextlib import suppress

from appliance.core.addresses import IPAddress

type Membership = tuple[int, IPAddress]  # a twin's interface index and a group

# By default, Linux lets an IPv4 socket join this many groups.
_PER_SOCKET = 20


class Proxy:
    def __init__(self) -> None:
        self._sockets: dict[Membership, socket.socket] = {}
        self._loads: Counter[socket.socket] = Counter()

    def join(self, membership: Membership) -> None:
        """Raises OSError if Linux refuses the join. The caller must still call `leave` later."""
        family = socket.AF_INET if membership[1].version == 4 else socket.AF_INET6
        usable = (each for each, load in self._loads.items() if each.family == family and load < _PER_SOCKET)
        holder = next(usable, None) or socket.socket(family, socket.SOCK_DGRAM)
        self._sockets[membership] = holder
        self._loads[holder] += 1
        _change(holder, membership, join=True)

    def leave(self, membership: Membership) -> None:
        if (holder := self._sockets.pop(membership, None)) is None:
            return
        with suppress(OSError):  # The twin has gone, or the join had failed.
            _change(holder, membership, join=False)
        self._loads[holder] -= 1
        if not self._loads[holder]:
            del self._loads[holder]
            holder.close()

    def close(self) -> None:
        for holder in self._loads:
            holder.close()


def _change(holder: socket.socket, membership: Membership, join: bool) -> None:
    index, group = membership
    if group.version == 4:
        option = socket.IP_ADD_MEMBERSHIP if join else socket.IP_DROP_MEMBERSHIP
        holder.setsockopt(socket.IPPROTO_IP, option, struct.pack("=4s4xi", group.packed, index))
    else:
        option = socket.IPV6_JOIN_GROUP if join else socket.IPV6_LEAVE_GROUP
        holder.setsockopt(socket.IPPROTO_IPV6, option, struct.pack("=16si", group.packed, index))
