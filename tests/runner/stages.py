"""What each goal is made of."""

import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    name: str
    command: tuple[str, ...]
    # How many gateways its lab has. With a lab, cores that would be idle may start a second, and share its modules.
    gateways: int = 0


def make(name: str, *targets: str) -> Stage:
    return Stage(name, ("make", *targets))


def level(name: str, markers: str, gateways: int = 0) -> Stage:
    return Stage(name, (sys.executable, "-m", "pytest", "--verbose", "-m", markers, f"tests/{name}"), gateways)


def plan(goal: str) -> tuple[Stage, list[Stage]]:
    """What must be built first, and then the stages. The long ones come first, so that the short ones fill the end."""
    markers = "" if goal == "test-all" else "not slow"
    check = [make("lint", "lint"), *(level(name, markers) for name in ("unit", "dataplane", "fuzz", "released"))]
    if goal == "check":
        return make("build", "for-check"), check
    labs = [level("integration", markers, 1), level("system", markers, 1), level("redundancy", markers, 2)]
    races = [make("races", "races")] if goal == "test-all" else []
    return make("build", f"for-{goal}"), [*labs, level("stack", markers), *check, *races]
