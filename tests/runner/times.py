"""Reports how long each stage and each test took."""

import json
from collections import Counter
from pathlib import Path

from .journal import Entry

SLOWEST = 10


def write(goal: str, seconds: float, entries: list[Entry], path: Path) -> None:
    """Writes the times to `path`, and prints the slowest tests.

    Stages run in parallel, so their times add up to more than the total.
    """
    stages: Counter[str] = Counter()
    for entry in entries:
        if entry.is_stage:
            stages[entry.name] += round(entry.seconds)
    tests = Counter({entry.name: round(entry.seconds, 2) for entry in entries if not entry.is_stage})
    times = {"goal": goal, "seconds": round(seconds), "stages": stages, "tests": dict(tests.most_common())}
    path.write_text(json.dumps(times, indent=2) + "\n")
    print(f"\nThe slowest of {len(tests)} tests, with their set-up:")
    for name, taken in tests.most_common(SLOWEST):
        print(f"{taken:7.0f} s  {name}")
    print(f"\nmake {goal} took {seconds / 60:.1f} minutes. The times of all stages and tests are in {path}.")
