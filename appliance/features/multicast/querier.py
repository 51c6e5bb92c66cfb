"""Finds out which links have listeners for each group, by IGMP and MLD queries. It does no I/O itself.

We send queries even where there is another querier, because a snooping switch passes reports only to queriers.
"""

from collections import Counter, deque
from dataclasses import dataclass

from appliance.core.addresses import IPAddress
from appliance.core.quotas import table_has_room
from appliance.fabric.deadlines import Deadlines
from appliance.features.multicast.messages import QUERY_INTERVAL, ROBUSTNESS, Report

MAX_GROUPS, MAX_GROUPS_OF_VRF = 12288, 2048
RESPONSE_TIME = 10.0
LIFETIME = ROBUSTNESS * QUERY_INTERVAL + RESPONSE_TIME

# These are the first queries on a link that has just come up. Each pair is the wait before the query and its response
# time, in seconds. They are repeated because Linux takes up to a second to notice the twin's carrier.
_FIRST_QUERIES = ((0.2, 1.0), (1.3, 1.0), (2.0, RESPONSE_TIME))
# After a host leaves a group, we send this many queries for it, each with this response time. We then wait one more
# response time for answers that are still on their way.
_LAST_QUERIES, _LAST_RESPONSE_TIME = 3, 1.0


@dataclass(frozen=True, slots=True)
class Ask:
    link: str
    group: IPAddress | None  # None asks about all groups.
    response_time: float


@dataclass(frozen=True, slots=True)
class Changed:
    group: IPAddress


@dataclass(slots=True)
class Quota:
    """Counts the groups that the queriers of all VRFs have learnt."""

    used: int = 0
    vrfs: int = 1  # those that learn groups

    def has_room(self, own: int) -> bool:
        return own < MAX_GROUPS_OF_VRF and table_has_room(MAX_GROUPS, self.used, own, self.vrfs)


class Querier:
    """Serves the links of one VRF."""

    def __init__(self, counters: Counter[str], quota: Quota) -> None:
        self.listeners: dict[IPAddress, set[str]] = {}
        self.events: deque[Ask | Changed] = deque()
        self._counters = counters
        self._quota = quota
        self._queries: Deadlines[str] = Deadlines()
        self._asked: dict[str, int] = {}
        self._expiries: Deadlines[tuple[str, IPAddress]] = Deadlines()
        self._queries_left: dict[tuple[str, IPAddress], int] = {}  # for the groups that a host has just left

    @property
    def deadline(self) -> float | None:
        return min(
            (each for each in (self._queries.earliest, self._expiries.earliest) if each is not None), default=None
        )

    def begin(self, link: str, now: float) -> None:
        """Starts the queries on a link. If they are running already, they start again from the first."""
        self._asked[link] = 0
        self._queries.set(link, now + _FIRST_QUERIES[0][0])

    def end(self, link: str) -> None:
        self._asked.pop(link, None)
        self._queries.discard(link)

    def forget(self, link: str) -> None:
        for group in [group for group, links in self.listeners.items() if link in links]:
            self._remove(link, group)

    def on_report(self, link: str, report: Report, now: float) -> None:
        key, links = (link, report.group), self.listeners.get(report.group, set())
        if not report.listens:
            if link in links and key not in self._queries_left:
                self._queries_left[key] = _LAST_QUERIES
                self._follow_up(key, now)
        elif not links and not self._quota.has_room(len(self.listeners)):
            self._counters["multicast_overflows"] += 1
        else:
            self._queries_left.pop(key, None)
            self._expiries.set(key, now + LIFETIME)
            if link not in links:
                self._quota.used += not links
                self.listeners[report.group] = links | {link}
                self.events.append(Changed(report.group))

    def on_timer(self, now: float) -> None:
        for link in self._queries.take_due(now):
            asked = self._asked[link]
            self._asked[link] += 1
            self.events.append(
                Ask(link, None, _FIRST_QUERIES[asked][1] if asked < len(_FIRST_QUERIES) else RESPONSE_TIME)
            )
            wait = _FIRST_QUERIES[asked + 1][0] if asked + 1 < len(_FIRST_QUERIES) else QUERY_INTERVAL
            self._queries.set(link, now + wait)
        for key in self._expiries.take_due(now):
            if self._queries_left.get(key):
                self._follow_up(key, now)
            else:
                self._remove(*key)

    def _follow_up(self, key: tuple[str, IPAddress], now: float) -> None:
        self._queries_left[key] -= 1
        self.events.append(Ask(*key, _LAST_RESPONSE_TIME))
        self._expiries.set(key, now + _LAST_RESPONSE_TIME * (1 if self._queries_left[key] else 2))

    def _remove(self, link: str, group: IPAddress) -> None:
        self._expiries.discard((link, group))
        self._queries_left.pop((link, group), None)
        self.listeners[group].remove(link)
        if not self.listeners[group]:
            del self.listeners[group]
            self._quota.used -= 1
        self.events.append(Changed(group))
