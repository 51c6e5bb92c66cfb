"""Decides whether a returning gateway must stay out of an election until it has learnt the master's sessions."""

from dataclasses import dataclass

# A hello can be forged, and a master's relay can be dead, so no gateway waits longer than this many seconds for
# sessions that are not arriving.
LONGEST_WAIT = 60.0


@dataclass(frozen=True, slots=True)
class Master:
    """A partner that has our key, and that has just said that it is the group's master."""

    name: str
    is_learning: bool
    has_learnt: bool


class Readiness:
    """Follows one group. A gateway that is ready stays so, because a backup with some sessions is better than none."""

    def __init__(self) -> None:
        self.is_waiting = False
        self._is_ready = False
        self._deadline: float | None = None

    def on_master(self) -> None:
        self.is_waiting, self._is_ready = False, True

    def on_absent(self) -> None:
        """Called while the gateway cannot take part for another reason, during which it may miss sessions."""
        self.is_waiting, self._is_ready, self._deadline = False, False, None

    def why_wait(self, master: Master | None, now: float) -> str | None:
        self.is_waiting = False
        if self._is_ready or master is None:
            return None
        if self._deadline is None or master.is_learning:
            self._deadline = now + LONGEST_WAIT
        self._is_ready = master.has_learnt or now >= self._deadline
        self.is_waiting = not self._is_ready
        return f"learning the sessions of {master.name}" if self.is_waiting else None
