import io
import os

import pytest
import structlog
from hypothesis import HealthCheck, settings

from tests.unit.rig import Rig
from tests.unit.system import sh

# The same examples on every run, however busy the machine.
settings.register_profile(
    "unit",
    derandomize="FUZZ_SECONDS" not in os.environ,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("unit")


@pytest.fixture
def namespace():
    """Moves the test, and the threads and processes that it starts, into a new network namespace."""
    original = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    os.unshare(os.CLONE_NEWNET)
    try:
        sh("ip link set lo up")
        yield
    finally:
        os.setns(original, os.CLONE_NEWNET)
        os.close(original)


@pytest.fixture
def rig(namespace, tmp_path, monkeypatch):
    rig = Rig(tmp_path)
    monkeypatch.setattr("appliance.fabric.discovery.read_ports", lambda: rig.ports)
    monkeypatch.setattr("appliance.daemon.mads.Umad", lambda port: rig.fabric)
    monkeypatch.setattr("appliance.linux.hardware.allowed_cpus", lambda: {0, 1, 2, 3})
    # The CLI's runner takes over the standard streams, so the daemon's thread must not write to them.
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(log := io.StringIO()))
    yield rig
    print(log.getvalue())
    rig.close()
