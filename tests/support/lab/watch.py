"""Keeps pings from the Ethernet host running through a fault, and records the gap that it made."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tests.lab.hosts import Hosts
from tests.lab.topology import CONNECTED, DATAGRAM, ENHANCED, ETHERNET, IPOIB_HOSTS

from .gaps import Record, allowed

# This maps each address to the size of its pings. The large pings need an RC connection: those of 8000 bytes in both
# directions, and those of 3000 bytes only toward the host.
EVERY_KIND = {CONNECTED.ipv4: 8000, DATAGRAM.ipv4: 3000, CONNECTED.ipv6: 100, ENHANCED.ipv4: 100, ENHANCED.ipv6: 100}
# Use this when the connected host will be unable to send. The hosts share a kernel, which has one socket for the echo
# replies of each IP family. That host's unsent replies would fill the socket, so it is the only one pinged over IPv6.
CONNECTED_APART = {CONNECTED.ipv6: 8000, DATAGRAM.ipv4: 3000, ENHANCED.ipv4: 100}
_MARK = "/run/watch-mark"


@dataclass
class Pings:
    hosts: Hosts
    # This field and the next are filled in when the watch ends.
    by_address: dict[str, Any] = field(default_factory=dict)
    unsent: list[int] = field(default_factory=list)  # This counts the packets that each IPoIB host dropped itself.

    def mark(self) -> None:
        """Marks the moment from which recovery is timed."""
        self.hosts.guest.run(f"touch {_MARK}")

    @property
    def losers(self) -> set[str]:
        """Returns the addresses that lost pings.

        It leaves out a host that dropped at least as many packets itself, as Linux does with one or two while it
        re-registers with the subnet manager.
        """
        lost = {address: each["lost"] for address, each in self.by_address.items()}
        for host, unsent in zip(IPOIB_HOSTS, self.unsent, strict=True):
            if lost.get(host.ipv4, 0) + lost.get(host.ipv6, 0) <= unsent:
                lost |= {host.ipv4: 0, host.ipv6: 0}
        return {address for address, count in lost.items() if count}

    def assert_gap(self, figure: float, ipv6: float | None = None) -> None:
        """Asserts that no gap was much longer than the manual's figure. `ipv6` overrides that figure for IPv6."""
        self._assert_within("longest_gap", figure, ipv6)

    def assert_back_after_mark(self, figure: float, ipv6: float | None = None, wait: float = 0) -> None:
        """Asserts that every address answered again soon enough after mark() was called.

        `wait` is a further delay that the manual allows on top of its figure, such as the time until the next retry.
        """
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
        """Pings the addresses throughout the block. Each must answer before the block, and again after it."""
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
