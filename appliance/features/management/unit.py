"""Applies the section `management`, at boot and after a change.

appliance-management.service runs it as `python3 -m appliance.features.management.unit`.
"""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from appliance.config.leases import read_leases, with_leases
from appliance.config.model import Config
from appliance.config.scalars import EthernetPort, MacPort
from appliance.config.startup import current_config
from appliance.core import locations
from appliance.core.errors import Refused, Waiting
from appliance.core.programs import run
from appliance.features.management import service_files
from appliance.features.management.config import MANAGEMENT, ManagementConfig

_STATE = "management.json"
_NETWORKD = "systemd-networkd.service"


def _settings(run_directory: Path, config: Config) -> dict[str, Any]:
    rules = service_files.routing_rules(with_leases(config, read_leases(run_directory, config)))
    return {"section": repr(MANAGEMENT.of(config)), "rules": rules}


def _read_state(run_directory: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads((run_directory / _STATE).read_text()))
    return _settings(run_directory, Config())


def is_in_force(run_directory: Path, config: Config) -> bool:
    return _read_state(run_directory) == _settings(run_directory, config)


def _by_mac(port: EthernetPort) -> EthernetPort:
    """Returns the port by its MAC, if the NIC can be found.

    That is the surest match, because a name may change and a ConnectX-3 has two ports at one PCI address.
    """
    from appliance.hardware.nics import Nics

    with suppress(Waiting):
        if mac := Nics(Path("/sys"), locations.RUN_DIRECTORY / locations.TAKEN_NICS).find(port).mac:
            return MacPort(mac)
    return port


def _keep(unit: str, file: str, text: str | None) -> None:
    """Writes a service's file and restarts the service, or removes the file and stops it if `text` is None.

    Nothing is done if the file is already as wanted.
    """
    path = Path("/run", file)
    if text == (path.read_text() if path.exists() else None):
        return
    if text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    else:
        path.unlink()
    # networkd is reloaded even when its file is removed, because stopping it would leave the port configured.
    verb = "reload-or-restart" if unit == _NETWORKD else "restart" if text else "stop"
    run("systemctl", "--no-block", verb, unit)


def _set_rules(old: list[str], new: list[str]) -> None:
    """Replaces the routing rules. It adds the new ones first, so that no login is cut off in between.

    An earlier run may have failed halfway, so it is no error if a rule is already there or already gone.
    """
    for verb, rules, harmless in (("add", new, "File exists"), ("del", set(old) - set(new), "No such file")):
        for family, *words in map(str.split, rules):
            try:
                run("ip", family, "rule", verb, *words)
            except Refused as refusal:
                if harmless not in refusal.message:
                    raise


def put_in_force(config: Config) -> None:
    wanted, port = MANAGEMENT.of(config), MANAGEMENT.of(config).port
    is_used = wanted != ManagementConfig()
    settings = _settings(locations.RUN_DIRECTORY, config)
    _set_rules(_read_state(locations.RUN_DIRECTORY)["rules"], settings["rules"])
    for unit, file, text in (
        (
            _NETWORKD,
            "systemd/network/10-management.network",
            port and service_files.network_file(wanted, _by_mac(port)),
        ),
        (
            "systemd-resolved.service",
            "systemd/resolved.conf.d/management.conf",
            is_used and service_files.resolver_file(wanted),
        ),
        (
            "systemd-timesyncd.service",
            "systemd/timesyncd.conf.d/management.conf",
            is_used and service_files.time_file(wanted),
        ),
        (
            "appliance-syslog.service",
            "appliance-syslog.conf",
            wanted.syslog and service_files.syslog_file(wanted.syslog),
        ),
    ):
        _keep(unit, file, text or None)
    (locations.RUN_DIRECTORY / _STATE).write_text(json.dumps(settings))


def main() -> int:
    try:
        put_in_force(current_config())
    except Refused as refusal:
        print(f"<3>{refusal}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
