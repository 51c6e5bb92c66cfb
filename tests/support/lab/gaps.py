"""Sets how long an outage may last in a test, and records the gaps that were measured."""

import re

from tests.lab.paths import CHECKOUT

GAPS = CHECKOUT / "build/gaps"


def allowed(figure: float) -> float:
    """Returns the seconds that a gap may last, given the manual's figure for it. The margin is for a busy machine."""
    return 3 * figure + 2


class Record:
    """Writes a test's measurements to a file, where they replace those of its last run."""

    def __init__(self, test: str) -> None:
        GAPS.mkdir(exist_ok=True)
        self._file = GAPS / re.sub(r"[^\w.-]+", "-", test).strip("-")
        self._file.write_text("")

    def note(self, text: str) -> None:
        with self._file.open("a") as file:
            print(text, file=file)
