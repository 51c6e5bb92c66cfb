"""Runs lldpd on the Ethernet twins, for `lldp`. All of this blocks."""

import json
from pathlib import Path

from appliance.config.model import Config, EthernetConfig
from appliance.daemon import units
from appliance.daemon.varlink import Json
from appliance.errors import Refused
from appliance.programs import run
from appliance.text import plain

_UNIT = "appliance-lldpd"
_SOCKET = "/run/appliance-lldpd/socket"


def _twins(config: Config) -> list[str]:
    """LLDP is never tagged. On a bridge it leaves by the Ethernet members."""
    untagged = (link for link in config.links if isinstance(link, EthernetConfig) and link.vlan is None)
    return list(dict.fromkeys(link.bridge or link.name for link in untagged)) if config.lldp else []


def keep(run_directory: Path, config: Config) -> None:
    twins = ",".join(_twins(config))
    units.keep(run_directory / f"{_UNIT}.env", f"TWINS={twins}\n" if twins else None)


def neighbours_in(report: str) -> list[Json]:
    """`report` is lldpcli's, in which every value is a list."""

    def first(part: Json, *keys: str) -> str:
        return plain(next((str(part[key][0]["value"]) for key in keys if key in part), "unknown"))

    return [
        {"link": each["name"], "system": first(each["chassis"][0], "name", "id"), "port": first(each["port"][0], "id")}
        for each in json.loads(report)["lldp"][0].get("interface", ())
    ]


def describe(config: Config) -> tuple[list[Json], list[str]]:
    """The neighbours, and the warnings."""
    if not _twins(config):
        return [], ["lldp: no Ethernet link is untagged, so there is none to speak it on"] if config.lldp else []
    if failure := units.why_not_running(_UNIT, "lldpd"):
        return [], [f"lldp: {failure}"]
    try:
        return neighbours_in(run("lldpcli", "-u", _SOCKET, "-f", "json0", "show", "neighbors")), []
    except (Refused, ValueError, LookupError):
        return [], [f'lldp: lldpd does not answer; see "systemctl status {_UNIT}"']
