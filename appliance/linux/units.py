"""Controls the systemd units that run while their file in the run directory exists. Every function here blocks."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from appliance.core import files
from appliance.core.errors import Refused, abridged
from appliance.core.files import StagedFile
from appliance.core.logs import log
from appliance.core.programs import run

_PACKAGES = {"dnsmasq": "dnsmasq-base", "wg": "wireguard-tools"}


def keep(file: Path, wanted: str | None, can_reload: bool = False, must_restart: bool = False) -> None:
    """Writes a unit's file and restarts or reloads the unit. Without `wanted`, it removes the file and stops the unit.

    The file is named after its unit. If the text is unchanged, nothing happens unless `must_restart` is set.
    """
    try:
        if not must_restart and wanted == (file.read_text() if file.exists() else None):
            return
        if wanted:
            StagedFile(file, wanted).commit()
        else:
            files.remove(file)
        renew = "reload-or-restart" if can_reload else "restart"
        run("systemctl", "--no-block", renew if wanted else "stop", f"{file.stem}.service")
    except (Refused, OSError) as error:
        log.warning("cannot set up a service", unit=file.stem, reason=error)


def instances(run_directory: Path, template: str) -> set[str]:
    return {file.stem.partition("@")[2] for file in run_directory.glob(f"{template}@*")}


def is_active(unit: str) -> bool:
    try:
        run("systemctl", "is-active", f"{unit}.service")
    except Refused:
        return False
    return True


def inactive(names: Sequence[str]) -> list[str]:
    """Returns those of the units that do not run. It asks about all at once, since there may be one for each VRF."""
    if not names:
        return []
    try:
        states = run("systemctl", "show", "--value", "--property=ActiveState", *(f"{x}.service" for x in names))
    except Refused:
        return list(names)
    return [name for name, state in zip(names, states.split(), strict=False) if state not in {"active", "reloading"}]


def erase_state(names: Sequence[str]) -> None:
    """Stops the units, and has systemd delete their state directories, which applianced may not write to."""
    try:
        for order in ["stop"], ["clean", "--what=state"]:
            run("systemctl", *order, *(f"{name}.service" for name in names))
    except Refused as error:
        log.warning("cannot delete the state of a service", units=abridged(names), reason=error)


def why_not_installed(program: str) -> str | None:
    if shutil.which(program, path="/usr/sbin:/usr/bin") is None:
        return f"{program} is not installed; install the package {_PACKAGES.get(program, program)}"
    return None


def why_not_running(unit: str, program: str) -> str | None:
    if fault := why_not_installed(program):
        return fault
    return None if is_active(unit) else f'{program} is not running; see "systemctl status {unit}"'
