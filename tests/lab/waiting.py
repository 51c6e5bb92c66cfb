import time
from collections.abc import Callable

from .errors import LabError


def wait_until[T](condition: Callable[[], T], what: str, timeout: float = 120) -> T:
    """Returns the condition's first true value. The deadline is there to end a failure, not to measure speed."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {timeout:.0f} s in vain for {what}")
        time.sleep(0.1)
    return value
