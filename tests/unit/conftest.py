import os

from hypothesis import HealthCheck, settings

from tests.support.daemon.fixtures import namespace, rig  # noqa: F401

# Unless FUZZ_SECONDS is set, Hypothesis tries the same examples on every run. Its time limits are off, so that a busy
# machine fails no test.
settings.register_profile(
    "unit",
    derandomize="FUZZ_SECONDS" not in os.environ,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("unit")
