"""Sends numbered datagrams to a group or a broadcast address, slowly enough that no queue in the lab overflows."""

import ipaddress
import select
import socket
import struct
import time

from endpoints import IP_MTU_DISCOVER, PATIENCE, PMTUDISC_DONT, open_socket

WINDOW = 64
HELLO = b"\xff" * 4
IP_RECVTTL = 12


def interface_index() -> int:
    """Returns the index of the only interface, apart from loopback, in the thread's current namespace."""
    return next(index for index, name in socket.if_nameindex() if name != "lo")


def listen(namespace: str, address: str) -> socket.socket:
    receiver = open_socket(namespace, address, socket.SOCK_DGRAM)
    receiver.bind(("", 0))
    group = ipaddress.ip_address(address)
    if group.version == 6:
        receiver.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVHOPLIMIT, 1)
        receiver.setsockopt(
            socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, group.packed + struct.pack("i", interface_index())
        )
        return receiver
    receiver.setsockopt(socket.IPPROTO_IP, IP_RECVTTL, 1)
    if group.is_multicast:
        receiver.setsockopt(
            socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, group.packed + struct.pack("4xi", interface_index())
        )
    return receiver


def speak(namespace: str, address: str, port: int, hops: int) -> socket.socket:
    sender = open_socket(namespace, address, socket.SOCK_DGRAM)
    if sender.family == socket.AF_INET6:
        sender.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, hops)
        sender.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_IF, interface_index())
        sender.connect((address, port, 0, interface_index()))
        return sender
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
    sender.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, PMTUDISC_DONT)
    sender.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, hops)
    sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, hops)
    sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, struct.pack("8xi", interface_index()))
    sender.connect((address, port))
    return sender


def greet(sender: socket.socket, receiver: socket.socket) -> int:
    """Sends datagrams until one arrives, which shows that the joins have taken effect. Returns its remaining TTL."""
    deadline = time.monotonic() + PATIENCE
    while not select.select([receiver], [], [], 0.2)[0]:
        if time.monotonic() > deadline:
            raise TimeoutError("nothing arrives")
        sender.send(HELLO)
    _, [(_, _, hops)], _, _ = receiver.recvmsg(65536, 64)
    return int(struct.unpack("i", hops)[0])


def run(source: str, destination: str, address: str, count: int, size: int = 100, hops: int = 8) -> dict[str, object]:
    """Sends the datagrams, and reports how they arrived.

    `out_of_order` lists the numbers of the first 20 datagrams that differed from the one expected at their position.
    """
    receiver = listen(destination, address)
    sender = speak(source, address, receiver.getsockname()[1], hops)
    hops_left, sent, received, out_of_order = greet(sender, receiver), 0, 0, []
    while received < count:
        while sent < min(count, received + WINDOW):
            sender.send(sent.to_bytes(4) + bytes(size - 4))
            sent += 1
        if (datagram := receiver.recv(65536)) != HELLO:
            if datagram != received.to_bytes(4) + bytes(size - 4):
                out_of_order.append(int.from_bytes(datagram[:4]))
            received += 1
    extra = bool(select.select([receiver], [], [], 0.2)[0])
    return {"received": received + extra, "out_of_order": out_of_order[:20], "hops_left": hops_left}
