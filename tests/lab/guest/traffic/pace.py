"""Decides how many packets or blocks a sender sends, and when."""

import time
from collections.abc import Iterator
from pathlib import Path

INTERVAL = 0.05
LONGEST_STREAM = 20_000


def beats(count: int, flag: str | None) -> Iterator[int]:
    """Yields the numbers of the packets to send.

    Without `flag`, it yields `count` numbers with no pause. Otherwise it creates the file that `flag` names, and yields
    numbers slowly until the test removes that file.
    """
    if flag is None:
        yield from range(count)
        return
    yield 0
    Path(flag).touch()
    for number in range(1, LONGEST_STREAM):
        time.sleep(INTERVAL)
        yield number
        if not Path(flag).exists():
            return
    raise TimeoutError(f"nobody removed {flag}")
