"""Decides when our OpenSM runs as a fallback manager, which gives way to any other subnet manager.

Ours has the lowest priority. But a site's OpenSM has that priority by default too, and between equals the lower GUID
wins. So ours starts only when no other manager answers, and stops if it is still master some time after another has
appeared.
"""

from dataclasses import dataclass
from enum import Enum, auto

# We wait this many seconds before ours first starts, because another manager may be about to activate the port.
_FIRST_TIMEOUT = 15.0
# Once we have seen another manager we wait longer, because a standby OpenSM takes up to a minute to replace its master.
_LATER_TIMEOUT = 90.0
# When another manager appears, ours runs on for this long. OpenSM hands over to a higher priority by itself, and that
# leaves no gap.
_HANDOVER_TIME = 20.0


class Heard(Enum):
    NO_CABLE = auto()
    NOBODY = auto()
    ONLY_OURS = auto()
    OURS_AND_ANOTHER = auto()
    ANOTHER = auto()


@dataclass(slots=True)
class FallbackManager:
    runs: bool = False
    heard: Heard = Heard.NO_CABLE
    since: float = 0.0
    has_met_another: bool = False

    def observe(self, heard: Heard, now: float) -> None:
        if heard is not self.heard:
            self.heard, self.since = heard, now
        self.has_met_another |= heard in {Heard.OURS_AND_ANOTHER, Heard.ANOTHER}
        if heard is Heard.NOBODY:
            self.runs |= now - self.since >= (_LATER_TIMEOUT if self.has_met_another else _FIRST_TIMEOUT)
        elif heard is Heard.OURS_AND_ANOTHER and now - self.since >= _HANDOVER_TIME:
            self.runs = False

    @property
    def state(self) -> str:
        if self.heard is Heard.ANOTHER:
            return "standby"
        if self.runs:
            return "master" if self.heard in {Heard.ONLY_OURS, Heard.OURS_AND_ANOTHER} else "starting"
        return "waiting"
