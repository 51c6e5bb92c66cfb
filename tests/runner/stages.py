"""What each goal is made of."""

import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    name: str
    command: tuple[str, ...]
    has_lab: bool = False  # Then a core that would be idle may start a second lab, and share the stage's modules.


def make(name: str, *targets: str) -> Stage:
    return Stage(name, ("make", *targets))


def level(name: str, markers: str, has_lab: bool = False) -> Stage:
    return Stage(name, (sys.executable, "-m", "pytest", "--verbose", "-m", markers, f"tests/{name}"), has_lab)


def plan(goal: str) -> tuple[Stage, list[Stage]]:
    """What must be built first, and then the stages. The long ones come first, so that the short ones fill the end."""
    markers = "" if goal == "test-all" else "not slow"
    check = [make("lint", "lint"), *(level(name, markers) for name in ("unit", "dataplane", "fuzz", "released"))]
    if goal == "check":
        return make("build", "for-check"), check
    labs = [level(name, markers, has_lab=True) for name in ("integration", "system", "redundancy")]
    races = [make("races", "races")] if goal == "test-all" else []
    return make("build", f"for-{goal}"), [*labs, level("stack", markers), *check, *races]
