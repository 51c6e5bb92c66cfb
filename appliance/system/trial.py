"""Checks a slot at its first boot, and marks it good if the gateway works.

It runs as `python3 -m appliance.system.trial`. If it fails, systemd reboots into the previous slot.
"""

import json
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from typing import Any

from appliance.core.errors import listed
from appliance.core.programs import run
from appliance.system import slots
from appliance.system.slots import Record

SERVICES = "appliance-dataplane.service", "applianced.service"
MANAGEMENT = "appliance-management.service", "ssh.socket"
TIMEOUT = 300.0
STEADY_FOR = 15.0
MOST_RESTARTS = 5
_INTERVAL = 3.0


@dataclass(frozen=True, slots=True)
class Unit:
    name: str
    state: str
    restarts: int


def failure_reason(units: list[Unit], status: dict[str, Any], before: Record) -> str | None:
    """Returns why the new system is not working, or None if it is.

    Only the new system's own faults count. A missing cable or subnet manager does not, nor what was already wrong.
    """
    if idle := [unit.name for unit in units if unit.state != "active"]:
        return f"{listed(idle)} did not start"
    if not status.get("ready"):
        return "applianced did not finish configuring the dataplane"
    if before.had_sound_config and status["config_problem"]:
        return f"it could not read the config: {status['config_problem']}"
    for link in status["links"]:
        if link["name"] in before.links_with_ports and not link["link_address"]:
            return f"it could not open the port of {link['name']}: {link['reason']}"
    return None


class Trial:
    def __init__(self, before: Record, now: float) -> None:
        self.failure: str | None = None
        self._before = before
        self._deadline = now + TIMEOUT
        self._steady_since = now
        self._units: list[Unit] = []

    def is_over(self, units: list[Unit], status: dict[str, Any], now: float) -> bool:
        """Returns whether the trial has ended. If it has, `failure` says why it failed, or is None if it passed."""
        self.failure = failure_reason(units, status, self._before)
        if self.failure or units != self._units:
            self._steady_since, self._units = now, units
        if restless := [unit.name for unit in units if unit.restarts >= MOST_RESTARTS]:
            self.failure = f"{listed(restless)} kept restarting"
            return True
        return now >= self._deadline if self.failure else now - self._steady_since >= STEADY_FOR


def _read_units() -> list[Unit]:
    shown = run("systemctl", "show", "--property=Id,ActiveState,NRestarts", *SERVICES, *MANAGEMENT, timeout=None)
    units = (dict(line.split("=", 1) for line in block.splitlines()) for block in shown.split("\n\n"))
    return [Unit(each["Id"], each["ActiveState"], int(each.get("NRestarts", 0))) for each in units]


def _read_status() -> Any:
    """Gets the status through applianctl, as an administrator would, so that applianctl is checked too."""
    done = subprocess.run(["applianctl", "status", "--json"], capture_output=True, check=False)
    return json.loads(done.stdout or "{}")


def main() -> int:
    slot, record = slots.require_running("a trial"), slots.read_record()
    trial = Trial(record, time.monotonic())
    while True:
        units = _read_units()
        status = _read_status() if all(unit.state == "active" for unit in units) else {}
        if trial.is_over(units, status, time.monotonic()):
            break
        time.sleep(_INTERVAL)
    if trial.failure:
        print(f"<2>slot {slot} is rolled back, because {trial.failure}", flush=True)
        slots.write_record(replace(record, failure=trial.failure))
        return 1
    slots.mark_good(slot)
    print(f"slot {slot} has passed its trial")
    return 0


if __name__ == "__main__":
    sys.exit(main())
