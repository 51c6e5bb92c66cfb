"""How often a test looks at what it is waiting for."""

import time


def pauses(shortest=0.001, longest=0.05):
    """Sleeps, and yields the seconds waited so far. The pauses grow, since each look takes CPU from what is awaited."""
    start = time.monotonic()
    while True:
        time.sleep(max(shortest, min((time.monotonic() - start) / 5, longest)))
        yield time.monotonic() - start
