"""Decides from the answers to our probes whether a port is alive, and which hosts to ask next.

A witness is a host that has answered ARP or ND through the port. Only the silence of witnesses counts, so an idle or
empty network is never taken for a dead one.
"""

import math
from dataclasses import dataclass
from enum import StrEnum

from appliance.core.addresses import IPAddress

DEAD_AFTER = 3.0
# A host that shuts down stops answering some seconds before the subnet manager sees its port go.
DESERTED_AFTER = 15.0
MOST_WITNESSES = 8
FEW = 3  # So many witnesses are asked at once while there is doubt.
# Time alone proves nothing, because applianced may have been too busy to ask.
_LEAST_ROUNDS = 4
_MOST_MISSES = 3
# The subnet manager is asked at least once a second, so it has missed an answer if the last one is older than this.
_MANAGER_LAG = 1.5
# One silent witness is no cause for doubt, as others are asked after a second.
_UNPROVEN_AFTER = 1.25


class Verdict(StrEnum):
    ALIVE = "alive"
    DESERTED = "deserted"  # The subnet manager answers, but none of the hosts that it lists does.
    DEAD = "dead"


@dataclass(slots=True)
class Witness:
    address: IPAddress
    is_partner: bool = False  # Its answer shows life, but it may be switched off for maintenance.
    contacted: float = -math.inf  # when it was last asked or heard
    misses: int = 0


def _rank(address: IPAddress) -> tuple[int, bool]:
    """IPv4 is preferred, as asking the whole link for it needs no further group. People know no link-local address."""
    return address.version, address.is_link_local


class Evidence:
    def __init__(self) -> None:
        self.witnesses: dict[str, Witness] = {}  # by MAC or GUID, with the latest to answer last
        self.verdict = Verdict.ALIVE
        self._rounds = 0  # the rounds of probes since a witness last answered
        self._first_round = math.inf
        self._manager_heard = -math.inf
        self._own_manager_heard = -math.inf
        self._outdone_since = math.inf

    @property
    def hosts(self) -> list[Witness]:
        return [each for each in self.witnesses.values() if not each.is_partner]

    @property
    def is_in_doubt(self) -> bool:
        return self._rounds > 0 or self.verdict is not Verdict.ALIVE

    def is_silent_since(self, time: float) -> bool:
        return self._first_round <= time

    def hears_manager(self, now: float) -> bool:
        return now - self._manager_heard < _MANAGER_LAG

    def is_proven(self, now: float) -> bool:
        """Returns whether something has answered lately. This turns well before a port is called dead."""
        return self.hears_manager(now) or (bool(self.witnesses) and not self.is_silent_since(now - _UNPROVEN_AFTER))

    def shows_a_manager(self, now: float) -> bool:
        """Returns whether any port of the fabric should hear a subnet manager.

        The answers of one that runs on this port show that only while hosts answer here too.
        """
        is_reachable = now - self._own_manager_heard < _MANAGER_LAG and bool(self.witnesses) and not self.is_in_doubt
        return is_reachable or self.hears_manager(now)

    def on_own_manager(self, now: float) -> None:
        self._own_manager_heard = now

    def add(self, name: str, witness: Witness) -> None:
        self.witnesses[name] = witness
        if len(self.witnesses) > MOST_WITNESSES:
            del self.witnesses[next(iter(self.witnesses))]

    def on_answer(self, name: str, address: IPAddress, is_partner: bool, now: float) -> None:
        if old := self.witnesses.pop(name, None):
            is_kept = _rank(old.address) < _rank(address) and old.misses <= 1
            address, is_partner = old.address if is_kept else address, is_partner or old.is_partner
        self.add(name, Witness(address, is_partner, now))
        self.acquit()

    def on_manager(self, now: float) -> None:
        self._manager_heard, self._outdone_since = now, math.inf
        if self.verdict is Verdict.DEAD:
            self.acquit()

    def on_gone(self, name: str) -> None:
        if self.witnesses.pop(name, None) and not self.hosts:
            self.acquit()

    def acquit(self) -> None:
        if self.verdict is not Verdict.ALIVE:
            self.start_over()
        self.verdict, self._rounds, self._first_round, self._outdone_since = Verdict.ALIVE, 0, math.inf, math.inf

    def start_over(self) -> None:
        """Discounts the silence so far, for which the witnesses were not to blame. A verdict stands until an answer."""
        self._rounds, self._first_round = 0, math.inf
        for each in self.witnesses.values():
            each.misses = 0

    def judge_hosts(self, now: float) -> None:
        if not self._rounds:
            self.witnesses = {
                name: each for name, each in self.witnesses.items() if self.is_in_doubt or each.misses < _MOST_MISSES
            }
        if self._rounds < _LEAST_ROUNDS:
            return
        if self.hosts and now - max(self._first_round, self._manager_heard) >= DEAD_AFTER:
            self.verdict = Verdict.DEAD
        elif self.verdict is not Verdict.DEAD and now - self._first_round >= DESERTED_AFTER:
            if len(self.hosts) > 1:
                self.verdict = Verdict.DESERTED
            else:  # One silent host says more about that host than about the port.
                self.witnesses.clear()
                self.acquit()

    def judge_manager(self, is_heard_elsewhere: bool, now: float) -> None:
        """Judges a port without hosts. It is dead if the subnet manager answers only through the link's other ports."""
        if not is_heard_elsewhere or self.hears_manager(now):
            self._outdone_since = math.inf
        elif now - self._outdone_since >= DEAD_AFTER:
            self.verdict = Verdict.DEAD
        else:
            self._outdone_since = min(self._outdone_since, now)

    def next_round(self, among: dict[str, Witness], now: float) -> dict[str, Witness]:
        """Returns the witnesses to ask now. They take turns, so that those that have gone are found out and dropped."""
        turn = sorted(among.items(), key=lambda each: each[1].contacted)[: FEW if self.is_in_doubt else 1]
        for _, each in turn:
            each.contacted, each.misses = now, each.misses + 1
        if turn:
            self._rounds, self._first_round = self._rounds + 1, min(self._first_round, now)
        else:
            self.start_over()
        return dict(turn)
