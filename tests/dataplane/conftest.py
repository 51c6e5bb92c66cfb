import os
import subprocess
from pathlib import Path

import pytest

from .gateway import ONE_WORKER, Gateway
from .process import BUILD, Dataplane, create_twin, own_network
from .wires import EthernetWire, InfinibandWire, Twin

FINDS_RACES = os.environ.get("SANITIZER") == "thread"


def pytest_collection_modifyitems(items):
    """ThreadSanitizer is for the tests that have two workers."""
    if FINDS_RACES:
        items[:] = [
            item
            for item in items
            if getattr(item, "callspec", None) and item.callspec.params.get("shape", ONE_WORKER) != ONE_WORKER
        ]


def sanitized():
    """The program, and its environment."""
    build, library = (
        (BUILD / "dataplane-races", "libtsan.so") if FINDS_RACES else (BUILD / "dataplane-sanitized", "libasan.so")
    )
    runtime = subprocess.check_output(["cc", f"-print-file-name={library}"], text=True).strip()
    return [build / "appliance-dataplane"], {
        "LD_PRELOAD": f"{runtime}:{build / 'libtest_devices.so'}",
        "TSAN_OPTIONS": f"suppressions={Path(__file__).with_name('races.txt')}",
    }


def start_rig(directory, workers, queues, *quirks, host=None):
    """`host` is the command of a program that has the dataplane and the devices in it, and plays both wires."""
    command, environment = (host, {}) if host else sanitized()
    environment |= dict.fromkeys(quirks, "1")
    ethernet, infiniband = EthernetWire(queues), InfinibandWire()
    wires = {f"ETHERNET_WIRE_{number}": queue.far.fileno() for number, queue in enumerate(ethernet.queues)}
    wires["INFINIBAND_WIRE"] = infiniband.far.fileno()
    with own_network():
        twins = {}
        for name in "eth0", "ib0", "eth1", "ib1", "br0":
            create_twin(name)
            twins[name] = Twin(name)
        if host:
            wires |= {"NEAR_ETHERNET": ethernet.queues[0].near.fileno(), "NEAR_INFINIBAND": infiniband.near.fileno()}
        dataplane = Dataplane(command, directory, environment, wires, workers)
    return dataplane, ethernet, infiniband, twins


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
