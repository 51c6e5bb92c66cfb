"""Runs lldpd on the Ethernet twins."""

import asyncio
import json

from appliance.config.model import Config, EthernetConfig
from appliance.core.errors import Refused
from appliance.core.programs import run
from appliance.core.text import plain
from appliance.core.varlink import Json
from appliance.features.lldp.config import LLDP
from appliance.gateway.feature import Feature, Status, Wanted
from appliance.linux import units

_UNIT = "appliance-lldpd"
_SOCKET = "/run/appliance-lldpd/socket"


def _twins(config: Config) -> list[str]:
    """Returns the twins on which lldpd should run.

    LLDP frames are never tagged, so VLAN links are left out. What lldpd sends on a bridge's twin leaves by the bridge's
    Ethernet members.
    """
    untagged = (link for link in config.links if isinstance(link, EthernetConfig) and link.vlan is None)
    return list(dict.fromkeys(link.bridge or link.name for link in untagged)) if LLDP.of(config) else []


def neighbours_in(report: str) -> list[Json]:
    """Returns the neighbours in a report from `lldpcli -f json0`. In that format, every value is a list."""

    def first(part: Json, *keys: str) -> str:
        return plain(next((str(part[key][0]["value"]) for key in keys if key in part), "unknown"))

    return [
        {"link": each["name"], "system": first(each["chassis"][0], "name", "id"), "port": first(each["port"][0], "id")}
        for each in json.loads(report)["lldp"][0].get("interface", ())
    ]


def _describe() -> tuple[list[Json], list[str]]:
    """Returns the neighbours and the problems for `status`. This call blocks."""
    if failure := units.why_not_running(_UNIT, "lldpd"):
        return [], [f"lldp: {failure}"]
    try:
        return neighbours_in(run("lldpcli", "-u", _SOCKET, "-f", "json0", "show", "neighbors")), []
    except (Refused, ValueError, LookupError):
        return [], [f'lldp: lldpd does not answer; see "systemctl status {_UNIT}"']


class Lldp(Feature):
    async def follow(self, wanted: Wanted) -> None:
        twins = ",".join(_twins(wanted.config))
        await asyncio.to_thread(
            units.keep, self.runtime.run_directory / f"{_UNIT}.env", f"TWINS={twins}\n" if twins else None
        )

    async def status(self) -> Status:
        if not _twins(self.running.config):
            idle = ["lldp: no Ethernet link is untagged, so there is none to speak it on"]
            return Status({"lldp": []}, warnings=idle if LLDP.of(self.running.config) else [])
        neighbours, problems = await asyncio.to_thread(_describe)
        return Status({"lldp": neighbours}, problems)


FEATURE = Lldp
