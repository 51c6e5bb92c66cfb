"""Defines the notes in which a gateway tells its partners about the links on which it sends no hellos.

Those are the tenants' links. A note travels on the election links, so that no tenant can read or forge one, and the
links take turns, so that hundreds of them cost little.
"""

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from ipaddress import ip_address
from itertools import batched

from appliance.core.addresses import IPAddress
from appliance.core.limits import MAX_PEERS
from appliance.features.redundancy.hello import HOSTS_PER_HELLO, WITNESSES_PER_HELLO
from appliance.features.redundancy.standing import LinkState

PREFIX = b"notes "
NOTES_PER_TURN = 32
_NOTES_PER_DATAGRAM = 4
_MEMORY = 90.0  # This is longer than it takes to tell of the most links and hosts in turn.
_MAX_SENDERS = 8  # for one link


@dataclass(frozen=True, slots=True)
class Note:
    link: str  # its `common_name`
    address: IPAddress  # the sender's own there
    state: LinkState
    witnesses: tuple[IPAddress, ...] = ()  # These two are as in a hello.
    hosts: tuple[IPAddress, ...] = ()


def _addresses(said: Sequence[object], most: int) -> tuple[IPAddress, ...]:
    return tuple(ip_address(str(each)) for each in said[:most])


def encode(notes: Iterable[Note]) -> bytes:
    return PREFIX + json.dumps(list(map(asdict, notes)), default=str, separators=(",", ":")).encode()


def decode(datagram: bytes) -> list[Note] | None:
    """Returns the notes, or None if they are malformed. Unknown keys are ignored, so later releases can add some."""
    try:
        return [
            Note(
                str(each["link"]),
                ip_address(str(each["address"])),
                LinkState(each["state"]),
                _addresses(each["witnesses"], WITNESSES_PER_HELLO),
                _addresses(each["hosts"], HOSTS_PER_HELLO),
            )
            for each in json.loads(datagram.removeprefix(PREFIX))[:_NOTES_PER_DATAGRAM]
        ]
    except (ValueError, TypeError, KeyError, RecursionError):
        return None


class Round:
    """Deals our notes out over as many turns as they need."""

    def __init__(self) -> None:
        self._waiting: deque[Note] = deque()

    def take_turn(self, notes: Callable[[], Iterable[Note]]) -> list[bytes]:
        """Returns the datagrams to send now. `notes` is asked when a round begins, and may name many hosts."""
        for note in () if self._waiting else notes():
            shares = [*batched(note.hosts, HOSTS_PER_HELLO, strict=False)] or [()]
            self._waiting += (replace(note, witnesses=note.witnesses[:WITNESSES_PER_HELLO], hosts=x) for x in shares)
        turn = [self._waiting.popleft() for _ in range(min(NOTES_PER_TURN, len(self._waiting)))]
        return [encode(some) for some in batched(turn, _NOTES_PER_DATAGRAM, strict=False)]


class Notebook:
    """Keeps what the partners have lately said about the links that we have too."""

    def __init__(self) -> None:
        self._twins: Mapping[str, str] = {}  # by `common_name`
        self._notes: dict[str, dict[str, tuple[Note, float]]] = {}  # by twin, and then by sender
        self._hosts: dict[str, dict[IPAddress, float]] = {}  # by twin, with the oldest first

    def follow(self, twins: Mapping[str, str]) -> None:
        if twins != self._twins:
            kept = {twin for name, twin in twins.items() if self._twins.get(name) == twin}
            self._notes = {twin: each for twin, each in self._notes.items() if twin in kept}
            self._hosts = {twin: each for twin, each in self._hosts.items() if twin in kept}
            self._twins = twins

    def add(self, sender: str, note: Note, now: float) -> None:
        if (twin := self._twins.get(note.link)) is None:
            return
        _remember(self._notes.setdefault(twin, {}), sender, (note, now), _MAX_SENDERS)
        for host in note.hosts:
            _remember(self._hosts.setdefault(twin, {}), host, now, MAX_PEERS)

    def notes(self, now: float) -> Iterator[tuple[str, str, Note]]:
        """Yields the twin, the sender and the sender's latest note."""
        for twin, latest in self._notes.items():
            yield from ((twin, sender, note) for sender, (note, time) in latest.items() if now - time < _MEMORY)

    def hosts(self, twin: str, now: float) -> list[IPAddress]:
        return [address for address, time in self._hosts.get(twin, {}).items() if now - time < _MEMORY]


def _remember[K, V](table: dict[K, V], key: K, value: V, most: int) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]
