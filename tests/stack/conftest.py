import contextlib

import pytest

from tests.stack import guest
from tests.support.stack.gateway import running


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Moves the tests that run in the guest to the end.

    pytest keeps the fixtures that the next test needs. If that test runs in the guest, nothing here tears them down, so
    no local test may follow it.
    """
    items.sort(key=guest.needs_guest)


def pytest_runtest_protocol(item):
    return guest.run_there_if_need_be(item)


def pytest_runtest_logreport(report):
    guest.pass_to_host(report)


@pytest.fixture
def boot():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(running(*arguments))


@pytest.fixture(params=[4, 6], ids=["ipv4", "ipv6"])
def family(request):
    return request.param
