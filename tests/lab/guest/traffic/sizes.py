"""Sends one UDP packet of each given IP size, and reports what became of it.

The packets have DF set, and the sender ignores any path MTU that it has learnt.
"""

import errno
import os
import select
import socket
import struct

from endpoints import PATIENCE, PMTUDISC_PROBE, udp_pair

IP_RECVERR, IPV6_RECVERR = 11, 25
ORIGIN_LOCAL = 1


def queued_error(sender: socket.socket) -> str:
    _, [(_, _, details)], _, _ = sender.recvmsg(0, 256, socket.MSG_ERRQUEUE)
    number, origin, mtu = struct.unpack_from("=IB3xI", details)
    if number != errno.EMSGSIZE:
        return os.strerror(number)
    return f"{'above own MTU' if origin == ORIGIN_LOCAL else 'too big for'} {mtu}"


def fate(sender: socket.socket, receiver: socket.socket, payload: bytes) -> str:
    try:
        sender.send(payload)
    except OSError:
        return queued_error(sender)
    ready, _, _ = select.select([sender, receiver], [], [], PATIENCE)
    if receiver in ready:
        return "arrived" if receiver.recv(65536) == payload else "damaged"
    return queued_error(sender) if ready else "lost"


def run(source: str, destination: str, address: str, sizes: list[int]) -> list[str]:
    sender, receiver = udp_pair(source, destination, address, PMTUDISC_PROBE)
    sender.settimeout(None)
    if sender.family == socket.AF_INET:
        headers = 28
        sender.setsockopt(socket.IPPROTO_IP, IP_RECVERR, 1)
    else:
        headers = 48
        sender.setsockopt(socket.IPPROTO_IPV6, IPV6_RECVERR, 1)
        sender.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_DONTFRAG, 1)
    return [fate(sender, receiver, os.urandom(size - headers)) for size in sizes]
