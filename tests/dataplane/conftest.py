import pytest

from tests.support.dataplane.gateway import ONE_WORKER, Gateway
from tests.support.dataplane.rig import FINDS_RACES, start_rig


def pytest_collection_modifyitems(items):
    """ThreadSanitizer is for the tests that have two workers."""
    if FINDS_RACES:
        items[:] = [
            item
            for item in items
            if getattr(item, "callspec", None) and item.callspec.params.get("shape", ONE_WORKER) != ONE_WORKER
        ]


@pytest.fixture(scope="package")
def rigs(tmp_path_factory):
    """The tests share a dataplane of each shape, built with sanitizers."""
    started = {}

    def rig(shape):
        if shape not in started:
            started[shape] = start_rig(tmp_path_factory.mktemp("run"), *shape)
        return started[shape]

    yield rig
    assert [dataplane.stop() for dataplane, *_ in started.values()] == [0] * len(started)


@pytest.fixture
def shape():
    """The number of workers, and of the Ethernet port's queues, then any quirks. A test may parametrize it."""
    return ONE_WORKER


@pytest.fixture
def gateway(rigs, shape):
    """Fresh links for each test. Afterwards every buffer and every object of the adapter must be back."""
    dataplane, _, infiniband, _ = rig = rigs(shape)
    before = dataplane.call("GetCounters")["gauges"]
    gateway = Gateway(*rig)
    yield gateway
    gateway.dismantle()
    # Translated flows outlive links: they go when their time is up.
    assert gateway.counters()["gauges"] | {"translated_flows": 0} == before | {"translated_flows": 0}
    assert infiniband.census == {"queue_pairs": 0, "handles": 0, "attachments": 0}


@pytest.fixture(params=[4, 6], ids=["ipv4", "ipv6"])
def family(request):
    return request.param
