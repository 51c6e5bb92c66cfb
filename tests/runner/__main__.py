"""Runs the stages of one goal. Run it in the checkout as `python3 -m tests.runner GOAL`."""

import argparse
import os
import signal
import sys
import time
from pathlib import Path

from . import times
from .journal import Journal, fingerprint
from .running import run
from .stages import plan

BUILD = Path("build")


def main() -> str | None:
    parser = argparse.ArgumentParser()
    parser.add_argument("goal", choices=["check", "test", "test-all"])
    goal = parser.parse_args().goal
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)

    journal = Journal((BUILD / "tests" / goal).absolute())
    journal.begin(fingerprint(Path()) if goal == "test-all" else None)
    if passed := journal.passed():
        print(f"The tree is unchanged, so the last run goes on. To start anew, remove {journal.directory}.")
    build, stages = plan(goal)
    cores = len(os.sched_getaffinity(0))
    began = time.monotonic()
    try:
        failed = run([build], journal, 1) or run([each for each in stages if each.name not in passed], journal, cores)
    except KeyboardInterrupt:
        return "Interrupted."
    times.write(goal, time.monotonic() - began, journal.entries(), BUILD / "test-times.json")
    if failed:
        return f"Failed: {', '.join(failed)}."
    journal.finish()
    return None


sys.exit(main())
