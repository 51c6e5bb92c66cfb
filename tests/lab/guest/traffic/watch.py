"""Pings several addresses ten times a second, and reports the loss and the longest gap for each.

Once all addresses answer, it creates the flag file and starts to measure. It stops when the test has removed that file
and all addresses answer again.
"""

import select
import socket
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from endpoints import PATIENCE, family, open_socket

INTERVAL = 0.1
STEADY = 5  # An address is steady once it has answered this many pings in a row.
STRAGGLERS = 3.0  # We wait this many seconds for the last answers.
SO_SNDBUFFORCE = 32
LONGEST_WATCH = 30_000


class Target:
    def __init__(self, source: str, address: str, size: int) -> None:
        is_ipv4 = family(address) == socket.AF_INET
        protocol, self.request = (socket.IPPROTO_ICMP, 8) if is_ipv4 else (socket.IPPROTO_ICMPV6, 128)
        self.endpoint = open_socket(source, address, socket.SOCK_DGRAM, protocol)
        self.endpoint.setblocking(False)
        # While the lab's own cable stalls, pings queue up in this host. The send buffer must hold them all, because a
        # ping that could not be sent would count as lost.
        self.endpoint.setsockopt(socket.SOL_SOCKET, SO_SNDBUFFORCE, 16 << 20)
        self.address, self.filling = address, bytes(size - (28 if is_ipv4 else 48))
        self.answered: dict[int, float] = {}

    def fileno(self) -> int:
        return self.endpoint.fileno()

    def is_steady(self, since: int) -> bool:
        last = max(self.answered, default=0)
        return last - STEADY >= since and all(last - back in self.answered for back in range(STEADY))


class Pinger:
    def __init__(self, targets: list[Target]) -> None:
        self.targets = targets
        self.sent: list[float] = []

    def listen(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while ready := select.select(self.targets, [], [], max(0, end - time.monotonic()))[0]:
            for target in ready:
                with suppress(OSError):
                    target.answered.setdefault(int.from_bytes(target.endpoint.recv(8)[6:]), time.time())

    def beat(self) -> None:
        for target in self.targets:
            with suppress(OSError):  # A ping that cannot be sent counts as lost.
                packet = bytes([target.request]) + len(self.sent).to_bytes(7) + target.filling
                target.endpoint.sendto(packet, (target.address, 0))
        self.sent.append(time.time())
        self.listen(INTERVAL)

    def until_steady(self) -> None:
        since, deadline = len(self.sent), time.monotonic() + 2 * PATIENCE
        while silent := [target.address for target in self.targets if not target.is_steady(since)]:
            if time.monotonic() > deadline:
                raise TimeoutError(f"no steady answers from {silent}")
            self.beat()


def figures(target: Target, numbers: range, marked: float | None) -> dict[str, object]:
    lost = [number for number in numbers if number not in target.answered]
    times = sorted(moment for number, moment in target.answered.items() if number >= numbers.start - STEADY)
    gap = max(later - earlier for earlier, later in pairwise(times))
    found: dict[str, object] = {"sent": len(numbers), "lost": len(lost), "longest_gap": round(gap, 1)}
    if lost and marked:
        back = min((moment for number, moment in target.answered.items() if number > lost[-1]), default=time.time())
        found["back_after_mark"] = round(back - marked, 1)
    return found


def run(source: str, sizes: dict[str, int], flag: str, mark: str) -> dict[str, object]:
    open_socket(source, "::", socket.SOCK_DGRAM).close()  # This moves the thread into the namespace.
    Path("/proc/sys/net/ipv4/ping_group_range").write_text("0 0")
    Path(mark).unlink(missing_ok=True)
    pinger = Pinger([Target(source, address, size) for address, size in sizes.items()])
    pinger.until_steady()
    first = len(pinger.sent)
    Path(flag).touch()
    while Path(flag).exists():
        if len(pinger.sent) > LONGEST_WATCH:
            raise TimeoutError(f"nobody removed {flag}")
        pinger.beat()
    pinger.until_steady()

    numbers, deadline = range(first, len(pinger.sent)), time.monotonic() + STRAGGLERS
    while time.monotonic() < deadline and any(numbers[-1] not in target.answered for target in pinger.targets):
        pinger.listen(INTERVAL)
    marked = Path(mark).stat().st_mtime if Path(mark).exists() else None
    return {target.address: figures(target, numbers, marked) for target in pinger.targets}
