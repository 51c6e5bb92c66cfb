"""Decides how often a test polls for what it is waiting for."""

import time


def pauses(shortest=0.001, longest=0.05):
    """Sleeps, and then yields the seconds waited so far.

    The pauses grow, because each poll takes CPU time from the work that the test waits for.
    """
    start = time.monotonic()
    while True:
        time.sleep(max(shortest, min((time.monotonic() - start) / 5, longest)))
        yield time.monotonic() - start
