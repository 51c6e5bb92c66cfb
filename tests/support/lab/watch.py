"""Keeps pings from the Ethernet host running through a fault, and records the gap that it made."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tests.lab.hosts import Hosts
from tests.lab.topology import CONNECTED, DATAGRAM, ENHANCED, ETHERNET, IPOIB_HOSTS

from .gaps import Record, allowed

# Addresses and sizes. The large ones need a connection: both ways for the first, and toward the host for the second.
EVERY_KIND = {CONNECTED.ipv4: 8000, DATAGRAM.ipv4: 3000, CONNECTED.ipv6: 100, ENHANCED.ipv4: 100, ENHANCED.ipv6: 100}
# For when the connected host cannot send. The hosts share a kernel, and with it one socket for the echo replies of each
# family, which its replies would fill.
CONNECTED_APART = {CONNECTED.ipv6: 8000, DATAGRAM.ipv4: 3000, ENHANCED.ipv4: 100}
_MARK = "/run/watch-mark"


@dataclass
class Pings:
    hosts: Hosts
    by_address: dict[str, Any] = field(default_factory=dict)  # filled in at the end, like the next
    unsent: list[int] = field(default_factory=list)  # by each IPoIB host

    def mark(self) -> None:
        """Recovery is timed from here."""
        self.hosts.guest.run(f"touch {_MARK}")

    @property
    def losers(self) -> set[str]:
        """Leaves out what a host has dropped itself, as Linux does with a packet or two while it re-registers."""
        lost = {address: each["lost"] for address, each in self.by_address.items()}
        for host, unsent in zip(IPOIB_HOSTS, self.unsent, strict=True):
            if lost.get(host.ipv4, 0) + lost.get(host.ipv6, 0) <= unsent:
                lost |= {host.ipv4: 0, host.ipv6: 0}
        return {address for address, count in lost.items() if count}

    def assert_gap(self, figure: float, ipv6: float | None = None) -> None:
        """The figures are the manual's."""
        self._assert_within("longest_gap", figure, ipv6)

    def assert_back_after_mark(self, figure: float, ipv6: float | None = None, wait: float = 0) -> None:
        """`wait` is what the manual says may come on top."""
        assert any("back_after_mark" in each for each in self.by_address.values()), "the fault made no gap to time"
        self._assert_within("back_after_mark", figure, ipv6, wait)

    def _assert_within(self, measure: str, figure: float, ipv6: float | None, wait: float = 0) -> None:
        for address, measured in self.by_address.items():
            assert measured.get(measure, 0) <= allowed(ipv6 if ipv6 and ":" in address else figure) + wait, address


class Watcher:
    def __init__(self, hosts: Hosts, record: Record) -> None:
        self._hosts = hosts
        self.note = record.note

    def _unsent(self) -> list[int]:
        counter = "ip netns exec {0} cat /sys/class/net/{0.interface}/statistics/tx_dropped"
        return [*map(int, self._hosts.guest.run("; ".join(map(counter.format, IPOIB_HOSTS))).split())]

    @contextmanager
    def __call__(self, sizes: dict[str, int] = EVERY_KIND) -> Iterator[Pings]:
        """Every address answers before the block, and must do so again after it."""
        pings = Pings(self._hosts)

        def run(flag: str) -> Any:
            return self._hosts.call("watch", source=ETHERNET.name, sizes=sizes, flag=flag, mark=_MARK)

        with self._hosts.stream(run) as report:
            before = self._unsent()
            yield pings
        pings.by_address = report.result()
        pings.unsent = [later - earlier for earlier, later in zip(before, self._unsent(), strict=True)]
        self.note(f"dropped by the hosts themselves: {pings.unsent}")
        for address, figures in pings.by_address.items():
            self.note(f"{address} {figures}")
