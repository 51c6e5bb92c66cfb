"""Plugs into pytest to record each result, skip the tests that have passed, and divide modules among processes."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, groupby, pairwise

import pytest

from .journal import Entry, Journal


class Journalling:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._reports: dict[str, list[pytest.TestReport]] = defaultdict(list)

    def _our_share(self, items: list[pytest.Item]) -> Iterator[pytest.Item]:
        """Yields the tests that have not yet passed, from the modules that this process claims.

        A module stays in one process, because its tests share fixtures that are slow to set up.
        """
        passed = self._journal.passed()
        for _, group in groupby(items, lambda item: item.path):
            module = list(group)
            if self._journal.claim(module[0].nodeid):
                yield from (item for item in module if item.nodeid not in passed)

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed:
            raise session.Interrupted("a module cannot be loaded")
        for item, following in pairwise(chain(self._our_share(session.items), [None])):
            session.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports[report.nodeid].append(report)
        if report.when == "teardown":
            phases = self._reports.pop(report.nodeid)
            seconds, has_failed = sum(each.duration for each in phases), any(each.failed for each in phases)
            self._journal.add(Entry(report.nodeid, is_stage=False, seconds=seconds, has_passed=not has_failed))
