"""Searches CHANGELOG.md, because a test allows an incompatible change only if the upgrade step is given there."""

from tests.released.machine import CHECKOUT


def says(words):
    return words in " ".join((CHECKOUT / "CHANGELOG.md").read_text().split())
