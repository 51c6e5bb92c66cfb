import time
from collections.abc import Callable

from .errors import LabError

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


def wait_until[T](condition: Callable[[], T], what: str, timeout: float = 120) -> T:
    """Polls the condition, and returns its first true value.

    The timeout only keeps a failing test from hanging. It is not meant as a bound on speed.
    """
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        if waited > timeout:
            raise LabError(f"waited {timeout:.0f} s in vain for {what}")
        # Each poll takes the guest's only CPU away from the work that we wait for, so a long wait polls less often.
        time.sleep(min(_SHORTEST_PAUSE + waited / 8, _LONGEST_PAUSE))
    return value
