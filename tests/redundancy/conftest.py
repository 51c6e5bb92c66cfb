import shutil

import pytest

from tests.lab import evidence
from tests.lab.driver import Lab
from tests.lab.hosts import Hosts
from tests.lab.paths import BUILT
from tests.lab.watch import Watcher

LAB = Lab(BUILT / "redundancy")
FAILURES = BUILT / "redundancy-failures"
GAPS = BUILT / "failover-gaps.txt"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and LAB.switch.pid:
        evidence.attach(report, item.name, LAB, (), FAILURES)
    return report


@pytest.fixture(scope="package", autouse=True)
def fresh_records():
    shutil.rmtree(FAILURES, ignore_errors=True)
    GAPS.unlink(missing_ok=True)


@pytest.fixture(scope="module")
def lab():
    """Each module brings it up in its own way."""
    LAB.down()
    yield LAB
    LAB.down()


@pytest.fixture(scope="module")
def hosts(lab):
    return Hosts(lab)


@pytest.fixture
def record(request, hosts):
    """Keeps a measured figure in build/lab/failover-gaps.txt."""
    return Watcher(hosts, GAPS, request.node.name).note
