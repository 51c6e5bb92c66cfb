"""Lists the stages of each goal."""

import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    name: str
    command: tuple[str, ...]
    # This is the number of gateways in the stage's lab. If cores would be idle, a stage with a lab may start a second
    # lab, and divide its modules between the two.
    gateways: int = 0


def make(name: str, *targets: str) -> Stage:
    return Stage(name, ("make", *targets))


def level(name: str, markers: str, gateways: int = 0) -> Stage:
    return Stage(name, (sys.executable, "-m", "pytest", "--verbose", "-m", markers, f"tests/{name}"), gateways)


def plan(goal: str) -> tuple[Stage, list[Stage]]:
    """Returns the build that must run first, and the goal's stages.

    The long stages come first, so that the short ones keep the cores busy at the end.
    """
    markers = "" if goal == "test-all" else "not slow"
    check = [make("lint", "lint"), *(level(name, markers) for name in ("unit", "dataplane", "fuzz", "released"))]
    if goal == "check":
        return make("build", "for-check"), check
    labs = [level("integration", markers, 1), level("system", markers, 1), level("redundancy", markers, 2)]
    races = [make("races", "races")] if goal == "test-all" else []
    return make("build", f"for-{goal}"), [*labs, level("stack", markers), *check, *races]
