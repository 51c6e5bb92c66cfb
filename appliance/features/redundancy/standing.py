"""Decides whether a gateway that has lost a link gives way to a partner that is better off.

A gateway gives way by leaving the election, so it is still VRRP that picks the next master.
"""

import math
from collections.abc import Iterable, Mapping
from enum import StrEnum

# A fault that hits all gateways takes a moment to show in the partners' hellos. This wait delays no failover, since a
# backup needs longer to miss three adverts.
_AFTER_OWN_LOSS = 0.4
# Gateways notice a dead router, or the end of a fault that they shared, some seconds apart.
_OTHERWISE = 5.0
_OWN_LOSS_IS_NEW = 1.5


class LinkState(StrEnum):
    ALIVE = "alive"
    UNPROVEN = "unproven"  # Nothing has answered there lately, but it has not been found silent.
    NO_ROUTER = "no_router"  # It has routers, and all of them are dead.
    # It is unproven, and a partner that finds it alive is heard only on other links. A port that was frozen at our
    # start has no witnesses, so nothing else would show that.
    UNHEARD = "unheard"
    DESERTED = "deserted"  # The subnet manager answers, but no host does.
    SILENT = "silent"
    DOWN = "down"

    @property
    def is_lost(self) -> bool:
        return self not in {LinkState.ALIVE, LinkState.UNPROVEN}


type States = Mapping[str, LinkState]  # by a name for each link that is the same on all gateways


def _cost(states: Iterable[LinkState]) -> tuple[int, int]:
    lost = [each for each in states if each.is_lost]
    return sum(each in {LinkState.SILENT, LinkState.DOWN} for each in lost), len(lost)


def is_better_off(theirs: States, ours: States) -> bool:
    """Compares the links that both have. Where ours is silent, theirs counts as silent too unless something answers."""
    pairs = [(state, theirs[name]) for name, state in ours.items() if name in theirs]
    doubted = (own if (own, other) == (LinkState.SILENT, LinkState.UNPROVEN) else other for own, other in pairs)
    return _cost(doubted) < _cost(own for own, _ in pairs)


class Standing:
    """Follows how we compare with the partners of one group."""

    def __init__(self) -> None:
        self.better: str | None = None  # the partner that we give way to
        self.due = math.inf  # when we will give way, unless something changes
        # This stays set when the partner falls silent, as it may still be serving with its applianced stopped.
        self.has_given_way = False
        self._ports_lost = 0
        self._lost_at = -math.inf

    def review(self, ours: States, able: Mapping[str, States], is_master: bool, now: float) -> None:
        """`able` has the partners that could take over, by name."""
        ports_lost, _ = _cost(ours.values())
        if ports_lost > self._ports_lost:
            self._lost_at = now
        self._ports_lost = ports_lost
        better = next((name for name, theirs in able.items() if is_better_off(theirs, ours)), None)
        if better is None:
            self.better, self.due = None, math.inf
            self.has_given_way &= not able and any(each.is_lost for each in ours.values())
            return
        is_plain = now - self._lost_at < _OWN_LOSS_IS_NEW or not is_master
        self.due = min(self.due, now + (_AFTER_OWN_LOSS if is_plain else _OTHERWISE))
        if now >= self.due:
            self.better, self.has_given_way = better, True
