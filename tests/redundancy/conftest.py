import pytest

from tests.lab.driver import Lab
from tests.lab.hosts import Hosts
from tests.lab.paths import lab_directory
from tests.support.lab import evidence
from tests.support.lab.gaps import Record

LAB = Lab(lab_directory("redundancy"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return evidence.attach((yield), item, LAB)


@pytest.fixture(scope="module")
def lab():
    """Yields a stopped lab, because each test module starts it with its own hardware and configs."""
    LAB.down()
    yield LAB
    LAB.down()


@pytest.fixture(scope="module")
def hosts(lab):
    return Hosts(lab)


@pytest.fixture
def record(request):
    return Record(request.node.name)
