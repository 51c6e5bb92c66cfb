"""Keeps our own subnet manager in charge of the fabric while it keeps tenants apart.

Ours starts as a fallback manager (see fallback.py). A site's master therefore stays master, and OpenSM's own election
decides between gateways that start together. Once ours is master it insists, which means that it ignores all other
managers. From then on only a gateway may manage the fabric. If any other manager becomes master, ours restarts and so
takes the fabric back. Two managers that both insist would never agree, so ours stops when it finds that another
gateway's manager is master.
"""

from dataclasses import dataclass, field

from appliance.core.addresses import format_guid
from appliance.features.opensm.fallback import FallbackManager, Heard

# When the master falls silent, ours starts after the first of these times, and insists after the second. Both are
# shorter than the 40 seconds or more that a standby OpenSM on a host takes to replace a silent master.
_STAND_AFTER = 6.0
_INSIST_AFTER = 18.0
# Another master must be seen for this long before we take the fabric back. A single look could mislead, because it
# takes several queries.
_TAKE_BACK_AFTER = 5.0
# Two gateways can each see the other as master. The one with the higher GUID stops at once, and the other stops only if
# that view lasts this long.
_YIELD_AFTER = 12.0
# Ours stops insisting once its cable has been out this long, because another gateway may be master when it is back.
_UNPLUGGED_FOR = 6.0
# We pause between restarts. The pause doubles each time, so that even a large fabric's first sweep can finish.
_FIRST_PAUSE, _LONGEST_PAUSE = 30.0, 480.0


@dataclass(frozen=True, slots=True)
class View:
    """What one port shows about the fabric's subnet manager."""

    heard: Heard
    sm_lid: int = 0
    names_us: bool = False  # The port's SM LID is its own LID, whether or not our manager answers.
    master: int | None = None  # the master's GUID, if the master is not ours
    fingerprint: int | None = None  # the fingerprint of the master's tenants, if the master is a gateway's


@dataclass(slots=True)
class Mastership:
    """Decides, for one port, when our OpenSM runs and whether it insists on being master."""

    guid: int
    fallback: FallbackManager = field(default_factory=FallbackManager)
    insists: bool = False
    has_claim: bool = False  # A gateway's manager has been master, so no other kind of manager may be.
    view: View = View(Heard.NO_CABLE)
    _since: float | None = None
    _next_start: float = 0.0
    _pause: float = _FIRST_PAUSE

    def stand_down(self, view: View, now: float) -> None:
        """Lets ours act as a plain fallback manager. It replaces `observe` while there are no tenants to keep apart."""
        self.insists = self.has_claim = False
        self.view, self._since = view, None
        self.fallback.observe(view.heard, now)

    def observe(self, view: View, now: float) -> bool:
        """Takes in a new view of the fabric, and returns whether our running OpenSM must be restarted.

        A restart is needed because only OpenSM's first sweep overwrites all that another manager has set.
        """
        if view != self.view or self._since is None:
            self.view, self._since = view, now
        lasted = now - self._since
        self.fallback.observe(Heard.ONLY_OURS if view.heard is Heard.OURS_AND_ANOTHER else view.heard, now)
        if self.is_master or view.fingerprint is not None:
            self.has_claim = True
            self._pause = _FIRST_PAUSE if lasted >= _LONGEST_PAUSE else self._pause
        if self.is_master:
            self.insists = True
        elif view.fingerprint is not None:
            if not self.insists or (view.master or 0) < self.guid or lasted >= _YIELD_AFTER:
                self.fallback.runs = self.insists = False
        elif view.heard is Heard.NO_CABLE:
            self.insists &= lasted < _UNPLUGGED_FOR
        elif view.heard is Heard.ANOTHER and self.has_claim:
            return lasted >= _TAKE_BACK_AFTER and self._start_afresh(now)
        elif view.heard is Heard.NOBODY and self.has_claim:
            self.fallback.runs |= lasted >= _STAND_AFTER
            is_sweeping = self.insists and view.names_us
            return lasted >= _INSIST_AFTER and not is_sweeping and self._start_afresh(now)
        return False

    def _start_afresh(self, now: float) -> bool:
        if now < self._next_start:
            return False
        self._next_start, self._pause = now + self._pause, min(2 * self._pause, _LONGEST_PAUSE)
        has_run, self.fallback.runs, self.insists = self.fallback.runs, True, True
        return has_run

    @property
    def is_master(self) -> bool:
        return self.fallback.state == "master"

    @property
    def is_displaced(self) -> bool:
        return self.has_claim and self.view.heard is Heard.ANOTHER and self.view.fingerprint is None

    def complaint(self, port: str, fingerprint: int) -> str | None:
        """Returns why the tenants with this fingerprint are not kept apart on the port's fabric, or None."""
        if self.view.heard is not Heard.ANOTHER or self.view.fingerprint == fingerprint:
            return None
        where = "" if self.view.master is None else f" on {format_guid(self.view.master)}"
        if self.is_displaced:
            return (
                f"a manager{where} has taken over the fabric of {port}, and tenants are not kept apart until ours "
                "has taken it back; stop that manager"
            )
        if self.view.fingerprint is None:
            return (
                f"tenants are not kept apart by us on {port}, since a manager{where} was master before ours; "
                "stop that manager, or keep them apart in its partitions.conf"
            )
        return (
            f"tenants are not kept apart by us on {port}, since another gateway{where} is master with other "
            'partitions; make "subnet_manager:" and the VRFs the same on both'
        )
