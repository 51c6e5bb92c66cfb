"""Resolves a port's addresses again after its host has restarted.

The host then has a new QPN. Datagrams to the old one are lost without an error, so nothing else would tell us.
"""

from collections.abc import Callable, Iterable
from itertools import islice

from appliance.core.addresses import Gid
from appliance.core.timers import Alarm, now
from appliance.fabric.deadlines import Repeats
from appliance.linux.mirror import NeighbourKey
from appliance.peers.resolver import Resolver

type PortKey = tuple[str, Gid]  # the link's name and the port's GID

# We ask again after each of these waits, because a port is active some time before its host joins the broadcast group.
_WAITS = (0.5, 1.0, 1.0, 2.0, 4.0)
# Each request is a broadcast, and a whole cluster may come back at once, so these limit the rate.
_PORTS_PER_TURN = 25
_ADDRESSES_PER_PORT = 64
_TURN = 0.1


class Reprobe:
    def __init__(self, resolver: Resolver, neighbours_at: Callable[[PortKey], Iterable[NeighbourKey]]) -> None:
        self._resolver = resolver
        self._neighbours_at = neighbours_at
        self._due: Repeats[PortKey] = Repeats(_WAITS)
        self._next_turn = 0.0
        self._alarm = Alarm(self._on_timer)

    def begin(self, port: PortKey) -> None:
        if not self._due.has_just_begun(port):
            self._due.begin(port, now())
            self._set_alarm()

    def _on_timer(self, time: float) -> None:
        ports = self._due.take_due(time, _PORTS_PER_TURN)
        self._resolver.ask_again(
            key for port in ports for key in islice(self._neighbours_at(port), _ADDRESSES_PER_PORT)
        )
        self._next_turn = time + _TURN
        self._set_alarm()

    def _set_alarm(self) -> None:
        if (due := self._due.earliest) is not None:
            self._alarm.set(max(due, self._next_turn))
