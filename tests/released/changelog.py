"""An exception to a promise holds only while CHANGELOG.md gives its upgrade step."""

from tests.released.machine import CHECKOUT


def says(words):
    return words in " ".join((CHECKOUT / "CHANGELOG.md").read_text().split())
