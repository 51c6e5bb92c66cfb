"""Makes one TCP transfer. Reports the MSS that each end was offered, and digests of what was sent and received."""

import hashlib
import os
import socket
import threading
from collections.abc import Iterable

from endpoints import open_socket
from pace import beats

BLOCK = 20_000
SYN = 0x02
END, NOP, MSS = 0, 1, 2


def offered_mss(sniffer: socket.socket, port: int) -> int | None:
    """Returns the MSS option of the SYN that reached a port.

    The socket cannot tell us this, because the MSS that it reports has already been lowered by other limits.
    """
    while True:
        segment = sniffer.recv(256)
        if sniffer.family == socket.AF_INET:
            segment = segment[4 * (segment[0] & 0xF) :]
        if segment[13] & SYN and int.from_bytes(segment[2:4]) == port:
            break
    options = segment[20 : 4 * (segment[12] >> 4)]
    while options and options[0] != END:
        if options[0] == MSS:
            return int.from_bytes(options[2:4])
        options = options[1 if options[0] == NOP else options[1] :]
    return None


def send(connection: socket.socket, blocks: Iterable[int], report: dict[str, object]) -> None:
    digest, size, filling = hashlib.md5(), 0, os.urandom(BLOCK - 4)
    for number in blocks:
        block = number.to_bytes(4) + filling
        connection.sendall(block)
        digest.update(block)
        size += BLOCK
    connection.shutdown(socket.SHUT_WR)
    report["sent"] = {"size": size, "digest": digest.hexdigest()}


def receive(connection: socket.socket, report: dict[str, object]) -> None:
    digest, size = hashlib.md5(), 0
    while data := connection.recv(1 << 20):
        digest.update(data)
        size += len(data)
    report["received"] = {"size": size, "digest": digest.hexdigest()}


def run(source: str, destination: str, address: str, size: int = 0, flag: str | None = None) -> dict[str, object]:
    """The source connects and sends `size` bytes, rounded up to whole blocks."""
    with (
        open_socket(destination, address, socket.SOCK_STREAM) as listener,
        open_socket(destination, address, socket.SOCK_RAW, socket.IPPROTO_TCP) as at_destination,
        open_socket(source, address, socket.SOCK_RAW, socket.IPPROTO_TCP) as at_source,
    ):
        listener.bind((address, 0))
        listener.listen()
        client = open_socket(source, address, socket.SOCK_STREAM)
        client.connect(listener.getsockname())
        server, _ = listener.accept()
        server.settimeout(listener.gettimeout())
        report: dict[str, object] = {
            "mss_at_source": offered_mss(at_source, client.getsockname()[1]),
            "mss_at_destination": offered_mss(at_destination, server.getsockname()[1]),
        }

    sender = threading.Thread(target=send, args=(client, beats(-(-size // BLOCK), flag), report), daemon=True)
    sender.start()
    receive(server, report)
    sender.join()
    server.close()
    client.recv(1)  # This waits for the last FIN, so that no packet of this connection crosses the gateway later.
    return report
