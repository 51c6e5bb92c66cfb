"""Sends numbered pings. Unlike ping(8), it waits for the last reply even if that is late."""

import socket
from pathlib import Path

from endpoints import family, open_socket
from numbered import exchange
from pace import beats


def run(source: str, address: str, count: int = 0, flag: str | None = None) -> dict[str, object]:
    protocol, request = (socket.IPPROTO_ICMP, 8) if family(address) == socket.AF_INET else (socket.IPPROTO_ICMPV6, 128)
    open_socket(source, address, socket.SOCK_DGRAM).close()  # This moves the thread into the namespace.
    Path("/proc/sys/net/ipv4/ping_group_range").write_text("0 0")
    endpoint = open_socket(source, address, socket.SOCK_DGRAM, protocol)
    return exchange(
        beats(count, flag),
        lambda number: endpoint.sendto(bytes([request]) + number.to_bytes(7) + bytes(56), (address, 0)),
        endpoint,
        lambda reply: int.from_bytes(reply[6:8]),
    )
