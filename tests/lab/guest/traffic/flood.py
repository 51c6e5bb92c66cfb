"""Sends a given number of packets at a given rate.

The packets either sweep a range of addresses, or flood the gateway with pings, ARP requests or CM REQs.
"""

import ctypes
import os
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from announce import arp_asker
from endpoints import open_socket

BATCH = 20
CM_CLASS, REQ = 7, 0x10

type Send = Callable[[int], object]


def sweep(source: str, first: str) -> Send:
    sender, start = open_socket(source, first, socket.SOCK_DGRAM), ip_address(first)
    return lambda number: sender.sendto(b"sweep", (str(start + number), 9))


def ping(source: str, address: str) -> Send:
    sender = open_socket(source, address, socket.SOCK_RAW, socket.IPPROTO_ICMP)
    return lambda _: sender.sendto(b"\x08\x00\xf7\xff" + bytes(60), (address, 0))


def arp(source: str, interface: str, first: str, address: str) -> Send:
    """Sends ARP requests, each from a different IP address and a different made-up InfiniBand port."""
    ask, start = arp_asker(source, interface), ip_address(first)
    return lambda number: ask(struct.pack(">IQQ", 0x50, 0xFE80 << 48, 0x0300 << 48 | number), start + number, address)


def req(adapter: str, lid: int, link_address: str) -> Send:
    """Sends valid connection requests, and never confirms any of the connections."""
    umad = ctypes.CDLL("libibumad.so.3")
    port = umad.umad_open_port(adapter.encode(), 1)
    agent = umad.umad_register(port, CM_CLASS, 2, 0, None)
    if min(port, agent) < 0:
        raise OSError(f"cannot send MADs on {adapter}")
    own_lid = int(Path("/sys/class/infiniband", adapter, "ports/1/lid").read_text(), 16)
    target = bytes.fromhex(link_address.replace(":", ""))

    def send(number: int) -> None:
        body = bytearray(232)
        body[0:4], body[8:24] = os.urandom(4), b"\x10" + bytes(4) + target[1:4] + (0x0300 << 48).to_bytes(8)
        body[32:35], body[48:56] = (0x1000 + number).to_bytes(3), struct.pack(">HBxHH", 0xFFFF, 4 << 4, own_lid, lid)
        body[56:88] = struct.pack(">QQ", 0xFE80 << 48, 0x0300 << 48) + target[4:]
        header = struct.pack(">20xIIH34x", 1, 0x8001_0000, lid) + struct.pack(
            ">4B4xQH6x", 1, CM_CLASS, 2, 3, number, REQ
        )
        umad.umad_send(port, agent, ctypes.create_string_buffer(header + body), 256, 0, 0)

    return send


def run(of: str, count: int, rate: int, **settings: object) -> dict[str, object]:
    send = {"sweep": sweep, "ping": ping, "arp": arp, "req": req}[of](**settings)
    start = time.monotonic()
    for number in range(count):
        if number % BATCH == 0:
            time.sleep(max(0, start + number / rate - time.monotonic()))
        with suppress(BlockingIOError):
            send(number)
    return {"seconds": round(time.monotonic() - start, 1)}
