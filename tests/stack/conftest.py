import contextlib

import pytest

from tests.stack import guest
from tests.stack.gateway import running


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
