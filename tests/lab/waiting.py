import time
from collections.abc import Callable

from .errors import LabError

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


def wait_until[T](condition: Callable[[], T], what: str, timeout: float = 120) -> T:
    """Returns the condition's first true value. The deadline is there to end a failure, not to measure speed."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        if waited > timeout:
            raise LabError(f"waited {timeout:.0f} s in vain for {what}")
        # Asking takes a guest's one CPU from the work that is awaited, so a long wait asks less often.
        time.sleep(min(_SHORTEST_PAUSE + waited / 8, _LONGEST_PAUSE))
    return value
