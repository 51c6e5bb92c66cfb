"""Moves an address to another host, which announces it, and measures how soon a third host reaches it there."""

import socket
import subprocess
import time

from endpoints import PATIENCE, open_socket


def ip(namespace: str, *words: str) -> None:
    subprocess.run(["ip", "-n", namespace, *words], check=True)


def announce(namespace: str, interface: str, address: str) -> None:
    """Sends a gratuitous ARP, as `arping -U` does. Linux announces an IPv6 address itself if ndisc_notify is set."""
    open_socket(namespace, address, socket.SOCK_DGRAM).close()  # This moves the thread into the namespace.
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as sender:
        sender.bind((interface, 0))
        _, _, _, kind, own = sender.getsockname()
        packed = socket.inet_aton(address)
        arp = kind.to_bytes(2) + b"\x08\x00" + bytes([len(own), 4, 0, 1]) + own + packed + bytes(len(own)) + packed
        sender.sendto(arp, (interface, 0x0806, 0, 0, b"\xff" * 6))


def run(old: list[str], new: list[str], source: str, prefix: str) -> float:
    """Moves the address, and returns the seconds that passed until `source` reached it.

    `old` and `new` each name a namespace and its interface. This announces an IPv4 address only if the new host is on
    Ethernet.
    """
    address = prefix.partition("/")[0]
    receiver = open_socket(new[0], address, socket.SOCK_DGRAM)
    receiver.bind(("", 0))
    receiver.settimeout(0.1)
    sender = open_socket(source, address, socket.SOCK_DGRAM)
    ip(old[0], "address", "del", prefix, "dev", old[1])
    ip(new[0], "address", "add", prefix, "dev", new[1])
    start = time.monotonic()
    if ":" not in address and new[1].startswith("eth"):
        announce(*new, address)
    while time.monotonic() < start + PATIENCE:
        sender.sendto(b"there?", (address, receiver.getsockname()[1]))
        try:
            receiver.recv(64)
        except TimeoutError:
            continue
        return round(time.monotonic() - start, 2)
    raise TimeoutError(f"{address} was not reached")
