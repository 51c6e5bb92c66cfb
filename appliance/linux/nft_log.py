"""A socket that becomes readable when an nftables rule logs a packet to a group."""

import socket
import struct

from appliance.linux import rtnetlink

_CONFIGURE = 4 << 8 | 1  # NFULNL_MSG_CONFIG
_COMMAND, _QUEUE_THRESHOLD = 1, 5
_BIND = 1


def listen(group: int) -> socket.socket:
    listener = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, rtnetlink.NETFILTER)
    # Linux would otherwise gather packets for a second.
    settings = rtnetlink.attribute(_COMMAND, bytes([_BIND])) + rtnetlink.attribute(_QUEUE_THRESHOLD, (1).to_bytes(4))
    listener.send(rtnetlink.packed(_CONFIGURE, 0, struct.pack("!xxH", group) + settings))
    return listener
