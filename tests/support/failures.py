"""Makes the directories that keep the evidence of failed tests.

A new test run does not clear them. The oldest are deleted only when there are more than MOST_KEPT.
"""

import re
import shutil
import time
from pathlib import Path

FAILURES = Path(__file__).resolve().parents[2] / "build/failures"
MOST_KEPT = 100


def new_directory(name: str) -> Path:
    directory = FAILURES / re.sub(r"[^\w.-]+", "-", f"{time.strftime('%Y%m%d-%H%M%S')}-{name}")
    directory.mkdir(parents=True, exist_ok=True)
    for old in sorted(FAILURES.iterdir())[:-MOST_KEPT]:
        shutil.rmtree(old, ignore_errors=True)
    return directory
