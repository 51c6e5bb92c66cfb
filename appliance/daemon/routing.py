"""Runs FRR for `bgp` and `frr`. All of this blocks."""

import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from appliance.config.model import Config
from appliance.daemon import units
from appliance.daemon.varlink import Json
from appliance.errors import Refused
from appliance.locations import FRR_CONFIG
from appliance.programs import Failed, run
from appliance.services import frr

_UNIT = "appliance-frr"


class Routing:
    def __init__(self, run_directory: Path) -> None:
        self._run_directory = run_directory
        self._file = run_directory / FRR_CONFIG
        self._problem: str | None = None

    def check(self, config: Config) -> None:
        """Has FRR read a site's file, unless it runs with it already."""
        included = frr.included_text(config)
        if config.frr is None or (self._file.exists() and self._file.read_text() == frr.config_file(config, included)):
            return
        with TemporaryDirectory(dir=self._run_directory) as directory:
            (Path(directory) / "vtysh.conf").touch()
            (copy := Path(directory) / "frr.conf").write_text(included)
            try:
                run("vtysh", "--config_dir", directory, "--dryrun", "--inputfile", copy)
            except Failed as failure:
                reason = failure.output.partition("\n")[0] or failure.last_words
                raise Refused(f"FRR refuses {config.frr.include}: {reason}", "mend that file") from None

    def keep(self, config: Config, is_resting: bool) -> None:
        if is_resting and config.bgp:
            config = replace(config, bgp=replace(config.bgp, announce=()))
        try:
            included = frr.included_text(config)
        except Refused as refusal:  # Without its filters, our own part might announce what the site forbids.
            self._problem = f"frr: {refusal.message}, so routing stays as it was; mend it, and apply the config again"
            return
        self._problem = None
        units.keep(self._file, frr.config_file(config, included), can_reload=True)

    def describe(self, config: Config) -> tuple[list[Json], list[str]]:
        """The BGP sessions, and the problems."""
        if self._problem or not (config.bgp or config.frr):
            return [], [*filter(None, [self._problem])]
        section = "bgp" if config.bgp else "frr"
        if shutil.which("vtysh") is None:
            return [], [f"{section}: FRR is not installed; install the packages frr and frr-pythontools"]
        try:
            sessions = frr.read_sessions(frr.BGP_SOCKET)
        except (OSError, ValueError):
            if config.bgp or not units.is_active(_UNIT):
                return [], [f'{section}: FRR does not answer; see "systemctl status {_UNIT}"']
            return [], []
        states = {str(each.address): "not set up yet" for each in config.bgp.neighbours} if config.bgp else {}
        states |= {session["address"]: session["state"] for session in sessions}
        return sessions, [
            f"bgp: no session with {address} ({state}); see \"vtysh -c 'show bgp neighbor {address}'\""
            for address, state in states.items()
            if state != "established"
        ]
