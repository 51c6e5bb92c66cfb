import contextlib

import pytest

from tests.stack import guest
from tests.support.stack.gateway import running


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """pytest tears a test down with the next one in mind, so none may follow one that has run elsewhere."""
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
