import pytest

from tests.support.dataplane.gateway import ONE_WORKER, Gateway
from tests.support.dataplane.rig import FINDS_RACES, start_rig


def pytest_collection_modifyitems(items):
    """Under ThreadSanitizer, keeps only the tests that run two workers."""
    if FINDS_RACES:
        items[:] = [
            item
            for item in items
            if getattr(item, "callspec", None) and item.callspec.params.get("shape", ONE_WORKER) != ONE_WORKER
        ]


@pytest.fixture(scope="package")
def rigs(tmp_path_factory):
    """Starts one dataplane for each shape, built with sanitizers, and shares it between the tests."""
    started = {}

    def rig(shape):
        if shape not in started:
            started[shape] = start_rig(tmp_path_factory.mktemp("run"), *shape)
        return started[shape]

    yield rig
    assert [dataplane.stop() for dataplane, *_ in started.values()] == [0] * len(started)


@pytest.fixture
def shape():
    """Returns the number of workers, the number of Ethernet queues, and then any quirks of the fake devices.

    A test may parametrize this fixture.
    """
    return ONE_WORKER


@pytest.fixture
def gateway(rigs, shape):
    """Gives each test new links, and checks afterwards that every buffer and every verbs object has been released."""
    dataplane, _, infiniband, _ = rig = rigs(shape)
    before = dataplane.call("GetCounters")["gauges"]
    gateway = Gateway(*rig)
    yield gateway
    gateway.dismantle()
    # MSS sessions (the gauge translated_flows) outlive their links, and are removed only when they time out.
    assert gateway.counters()["gauges"] | {"translated_flows": 0} == before | {"translated_flows": 0}
    assert infiniband.census == {"queue_pairs": 0, "handles": 0, "attachments": 0}


@pytest.fixture(params=[4, 6], ids=["ipv4", "ipv6"])
def family(request):
    return request.param
