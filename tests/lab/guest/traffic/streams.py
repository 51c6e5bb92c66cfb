"""Runs a TCP transfer and a numbered UDP stream along each given path, until the test removes the flag file."""

import hashlib
import os
import select
import socket
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from endpoints import PATIENCE, PMTUDISC_DONT, open_socket, udp_pair

INTERVAL = 0.1
BLOCK = 3000
STEADY = 5  # A stream is steady once this many datagrams in a row have arrived.
LONGEST = 900.0


class Numbered:
    def __init__(self, source: str, destination: str, address: str) -> None:
        self.sender, self.receiver = udp_pair(source, destination, address, PMTUDISC_DONT)
        self.sender.setblocking(False)
        self.sent = 0
        self.arrivals: dict[int, float] = {}
        self.duplicates = 0

    def fileno(self) -> int:
        return self.receiver.fileno()

    def beat(self) -> None:
        with suppress(OSError):  # A datagram that cannot be sent counts as lost.
            self.sender.send(self.sent.to_bytes(4))
        self.sent += 1

    def read(self) -> None:
        number = int.from_bytes(self.receiver.recv(4))
        self.duplicates += number in self.arrivals
        self.arrivals.setdefault(number, time.monotonic())

    def is_steady(self, since: int) -> bool:
        last = max(self.arrivals, default=0)
        return last - STEADY >= since and all(last - back in self.arrivals for back in range(STEADY))

    def figures(self, first: int) -> dict[str, float]:
        times = sorted(moment for number, moment in self.arrivals.items() if number >= first - 1)
        return {
            "lost": sum(number not in self.arrivals for number in range(first, max(self.arrivals))),
            "duplicates": self.duplicates,
            "gap": round(max(later - earlier for earlier, later in pairwise(times)), 1),
        }


class Transfer:
    def __init__(self, source: str, destination: str, address: str) -> None:
        with open_socket(destination, address, socket.SOCK_STREAM) as listener:
            listener.bind((address, 0))
            listener.listen()
            self.sender = open_socket(source, address, socket.SOCK_STREAM)
            self.sender.connect(listener.getsockname())
            self.receiver, _ = listener.accept()
        self.sender.setblocking(False)
        self.digests, self.on_the_way = (hashlib.md5(), hashlib.md5()), 0

    def fileno(self) -> int:
        return self.receiver.fileno()

    def beat(self) -> None:
        with suppress(BlockingIOError):
            block = os.urandom(BLOCK)
            size = self.sender.send(block)
            self.digests[0].update(block[:size])
            self.on_the_way += size

    def read(self) -> None:
        data = self.receiver.recv(1 << 20)
        self.digests[1].update(data)
        self.on_the_way -= len(data)


def listen(flows: list[Numbered | Transfer]) -> None:
    end = time.monotonic() + INTERVAL
    while (left := end - time.monotonic()) > 0:
        for flow in select.select(flows, [], [], left)[0]:
            flow.read()


def run(ways: list[list[str]], flag: str) -> dict[str, object]:
    """Runs the streams. Each entry of `ways` names a source host, a destination host and the destination's address."""
    streams, transfers = [Numbered(*way) for way in ways], [Transfer(*way) for way in ways]
    flows: list[Numbered | Transfer] = [*streams, *transfers]

    def beat(deadline: float) -> None:
        if time.monotonic() > deadline:
            raise TimeoutError(f"the last numbers to arrive were {[max(each.arrivals, default=0) for each in streams]}")
        for flow in flows:
            flow.beat()
        listen(flows)

    def until_steady() -> int:
        since, deadline = streams[0].sent, time.monotonic() + PATIENCE
        while not all(each.is_steady(since) for each in streams):
            beat(deadline)
        return streams[0].sent

    first, deadline = until_steady(), time.monotonic() + LONGEST
    Path(flag).touch()
    while Path(flag).exists():
        beat(deadline)
    until_steady()
    deadline = time.monotonic() + PATIENCE
    while any(each.on_the_way for each in transfers) and time.monotonic() < deadline:
        listen(flows)
    return {
        f"{way[0]} to {way[2]}": stream.figures(first) | {"intact": len({d.digest() for d in transfer.digests}) == 1}
        for way, stream, transfer in zip(ways, streams, transfers, strict=True)
    }
