"""Controls the systemd units that run while their file in the run directory exists. Every function here blocks."""

import shutil
from pathlib import Path

from appliance.core import files
from appliance.core.errors import Refused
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


def why_not_running(unit: str, program: str) -> str | None:
    if shutil.which(program, path="/usr/sbin:/usr/bin") is None:
        return f"{program} is not installed; install the package {_PACKAGES.get(program, program)}"
    return None if is_active(unit) else f'{program} is not running; see "systemctl status {unit}"'
