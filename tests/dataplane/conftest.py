import subprocess

import pytest

from .gateway import Gateway
from .process import BUILD, Dataplane, create_twin, own_network
from .wires import EthernetWire, InfinibandWire, Twin


@pytest.fixture(scope="package")
def rig(tmp_path_factory):
    """One dataplane for all the tests, built with the address and undefined-behaviour sanitizers."""
    build = BUILD / "dataplane-sanitized"
    sanitizer = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    ethernet, infiniband = EthernetWire(), InfinibandWire()
    wires = {"ETHERNET_WIRE": ethernet.far.fileno(), "INFINIBAND_WIRE": infiniband.far.fileno()}
    with own_network():
        twins = {}
        for name in "eth0", "ib0":
            create_twin(name)
            twins[name] = Twin(name)
        dataplane = Dataplane(build, tmp_path_factory.mktemp("run"), [sanitizer, build / "libtest_devices.so"], wires)
    yield dataplane, ethernet, infiniband, twins
    assert dataplane.stop() == 0


@pytest.fixture
def gateway(rig):
    """Fresh links for each test. Afterwards every buffer and every object of the adapter must be back."""
    dataplane, _, infiniband, _ = rig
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
