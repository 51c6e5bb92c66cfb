"""Opens sockets in the hosts' network namespaces."""

import os
import socket
from pathlib import Path

PATIENCE = 60  # A packet counts as lost after this many seconds of silence.
SO_RCVBUFFORCE = 33

IP_MTU_DISCOVER, IPV6_MTU_DISCOVER = 10, 23
PMTUDISC_DONT, PMTUDISC_PROBE = 0, 3


def family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def open_socket(namespace: str, address: str, kind: socket.SocketKind, protocol: int = 0) -> socket.socket:
    """Opens a socket in that namespace. The calling thread stays in the namespace afterwards."""
    with Path("/run/netns", namespace).open() as handle:
        os.setns(handle, os.CLONE_NEWNET)
    endpoint = socket.socket(family(address), kind, protocol)
    endpoint.settimeout(PATIENCE)
    # The buffer is large, so that a slow reader does not look like a gateway that loses packets.
    if kind != socket.SOCK_STREAM:
        endpoint.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 256 << 20)
    return endpoint


def udp_pair(source: str, destination: str, address: str, discovery: int) -> tuple[socket.socket, socket.socket]:
    """Returns a UDP sender, and the receiver that it is connected to."""
    receiver = open_socket(destination, address, socket.SOCK_DGRAM)
    receiver.bind((address, 0))
    sender = open_socket(source, address, socket.SOCK_DGRAM)
    if sender.family == socket.AF_INET:
        sender.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, discovery)
    else:
        sender.setsockopt(socket.IPPROTO_IPV6, IPV6_MTU_DISCOVER, discovery)
    sender.connect(receiver.getsockname())
    return sender, receiver
