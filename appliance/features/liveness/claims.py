"""Decides when another host's claim to one of our addresses is a conflict, and when to defend it (RFC 5227)."""

import math
from dataclasses import dataclass

DEFEND_INTERVAL = 10.0
# A claimant is asked every second, and has gone once it has been silent for this long.
OVER_AFTER = 4.0
# In a failover, both gateways have an address for a moment. To defend it then would take it from the new master.
HANDOVER_TIME = 2.0


@dataclass(slots=True)
class Claim:
    is_shared: bool  # The address may move to the partner.
    first: float
    last: float
    mac: str | None = None
    is_partner: bool = False
    defended: float = -math.inf

    @property
    def is_conflict(self) -> bool:
        """One claim may be a stray packet. It is a conflict if the claimant still has the address when it is asked."""
        return self.last > self.first + HANDOVER_TIME * self.is_shared

    def is_over(self, now: float) -> bool:
        return now - self.last >= OVER_AFTER

    def is_to_defend(self, now: float) -> bool:
        """Returns whether to announce the address now. Between partners, the election decides who keeps it.

        It is announced once more when the claimant has gone, since some hosts will have learnt its MAC.
        """
        if self.is_shared and self.is_partner:
            return self.is_over(now)
        if self.is_shared and now - self.first < HANDOVER_TIME:
            return False
        return self.is_over(now) or now - self.defended >= DEFEND_INTERVAL
