"""Limits the requests that are open at the SA, for each link and for all links of a port together."""

from collections import Counter
from dataclasses import dataclass, field

from appliance.core.quotas import queue_has_room

LINK_WINDOW, PORT_WINDOW = 32, 128


@dataclass
class PortRequests:
    """What the links of one port have in common."""

    links: Counter[str | None] = field(default_factory=Counter)  # how many there are, by VRF
    by_vrf: Counter[str | None] = field(default_factory=Counter)  # the open requests
    total: int = 0
    askers: dict[int, str] = field(default_factory=dict)  # the link that waits for each transaction ID


class Window:
    """One link's part in the requests of its port."""

    def __init__(self, port: PortRequests, link: str, vrf: str | None) -> None:
        self._port = port
        self._link = link
        self._vrf = vrf
        self._open = 0
        port.links[vrf] += 1

    @property
    def has_room(self) -> bool:
        """A link may always have one request open, so it never waits for an answer that goes to another link."""
        port = self._port
        if self._open == 0 or len(port.links) == 1:
            return self._open < LINK_WINDOW
        own = port.by_vrf[self._vrf]
        return self._open < LINK_WINDOW and queue_has_room(PORT_WINDOW, port.total, own, len(port.links))

    def on_sent(self, tid: int, is_first_try: bool) -> None:
        self._port.askers[tid] = self._link
        self._count(is_first_try)

    def on_ended(self, tids: list[int]) -> None:
        for tid in tids:
            del self._port.askers[tid]
        self._count(-1)

    def close(self) -> None:
        """Call this once the link's requests have ended."""
        self._port.links[self._vrf] -= 1
        if not self._port.links[self._vrf]:
            del self._port.links[self._vrf], self._port.by_vrf[self._vrf]

    def _count(self, change: int) -> None:
        self._open += change
        self._port.by_vrf[self._vrf] += change
        self._port.total += change
