import os

from hypothesis import HealthCheck, settings

from tests.support.daemon.fixtures import namespace, rig  # noqa: F401

# The same examples on every run, however busy the machine.
settings.register_profile(
    "unit",
    derandomize="FUZZ_SECONDS" not in os.environ,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("unit")
