"""Opens a socket that becomes readable when an nftables rule logs a packet to an nflog group."""

import socket
import struct

from pyroute2.netlink import NLM_F_ACK, NLMSG_ERROR

from appliance.linux import rtnetlink

_CONFIGURE = 4 << 8 | 1  # NFULNL_MSG_CONFIG
_COMMAND, _QUEUE_THRESHOLD = 1, 5
_BIND = 1


def listen(group: int) -> tuple[socket.socket, bool]:
    """Returns the socket, and whether it could bind to the group. A group can have only one listener."""
    listener = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, rtnetlink.NETFILTER)
    # Without a queue threshold of 1, Linux would collect packets for a second before it sends them.
    settings = rtnetlink.attribute(_COMMAND, bytes([_BIND])) + rtnetlink.attribute(_QUEUE_THRESHOLD, (1).to_bytes(4))
    listener.send(rtnetlink.packed(_CONFIGURE, NLM_F_ACK, struct.pack("!xxH", group) + settings))
    answer = next(rtnetlink.messages(listener.recv(65536)))
    return listener, answer.kind != NLMSG_ERROR or not any(answer.body[:4])
