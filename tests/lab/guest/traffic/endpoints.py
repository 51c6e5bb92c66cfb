"""Sockets in the hosts' namespaces."""

import os
import socket
from pathlib import Path

PATIENCE = 60  # seconds of silence after which a packet counts as lost
SO_RCVBUFFORCE = 33

IP_MTU_DISCOVER, IPV6_MTU_DISCOVER = 10, 23
PMTUDISC_DONT, PMTUDISC_PROBE = 0, 3


def family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def open_socket(namespace: str, address: str, kind: socket.SocketKind, protocol: int = 0) -> socket.socket:
    """Leaves the calling thread in that namespace."""
    with Path("/run/netns", namespace).open() as handle:
        os.setns(handle, os.CLONE_NEWNET)
    endpoint = socket.socket(family(address), kind, protocol)
    endpoint.settimeout(PATIENCE)
    if kind != socket.SOCK_STREAM:  # a slow reader must not look like a lossy gateway
        endpoint.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 256 << 20)
    return endpoint


def udp_pair(source: str, destination: str, address: str, discovery: int) -> tuple[socket.socket, socket.socket]:
    """A sender connected to a receiver."""
    receiver = open_socket(destination, address, socket.SOCK_DGRAM)
    receiver.bind((address, 0))
    sender = open_socket(source, address, socket.SOCK_DGRAM)
    if sender.family == socket.AF_INET:
        sender.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, discovery)
    else:
        sender.setsockopt(socket.IPPROTO_IPV6, IPV6_MTU_DISCOVER, discovery)
    sender.connect(receiver.getsockname())
    return sender, receiver
