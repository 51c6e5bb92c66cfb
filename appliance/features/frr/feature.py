"""Runs FRR while the config needs it, and reports on its BGP sessions."""

import asyncio
import shutil
from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from appliance.config.model import Config
from appliance.config.store import IncludedFiles
from appliance.core.errors import Refused
from appliance.core.findings import About, Cause, Finding, cause_and_cure
from appliance.core.programs import Failed, run
from appliance.core.varlink import Json
from appliance.features.frr import CONFIG_FILE, bgpd, frr_conf
from appliance.features.frr.config import BGP, FRR
from appliance.features.frr.site_file import read_site_file
from appliance.gateway.feature import Feature, Question, Status, Wanted
from appliance.gateway.sessions import Sessions
from appliance.linux import units
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime

_UNIT = "appliance-frr"
_WATCH_INTERVAL = 1.0


class Frr(Feature):
    def __init__(self, runtime: Runtime, running: RunningConfig, sessions: Sessions) -> None:
        super().__init__(runtime, running, sessions)
        self._file = runtime.run_directory / CONFIG_FILE
        self._problem: str | None = None

    async def check(self, config: Config, files: IncludedFiles) -> None:
        if frr := FRR.of(config):
            await asyncio.to_thread(self._check_site_file, config, files, frr.include)

    def _check_site_file(self, config: Config, files: IncludedFiles, file: str) -> None:
        """Checks the site's file with a dry run of vtysh, unless FRR is already running with this config."""
        included = read_site_file(files, file)
        if self._file.exists() and self._file.read_text() == frr_conf.config_file(config, included):
            return
        with TemporaryDirectory(dir=self.runtime.run_directory) as directory:
            (Path(directory) / "vtysh.conf").touch()
            (copy := Path(directory) / "frr.conf").write_text(included)
            try:
                run("vtysh", "--config_dir", directory, "--dryrun", "--inputfile", copy)
            except Failed as failure:
                reason = failure.output.partition("\n")[0] or failure.last_line
                raise Refused(f"FRR refuses {file}: {reason}", "mend that file") from None

    async def follow(self, wanted: Wanted) -> None:
        config = wanted.config
        if wanted.is_inactive and (bgp := BGP.of(config)):
            config = BGP.changed(config, replace(bgp, announce=()))
        await asyncio.to_thread(self._keep_unit, config, wanted.files)

    def _keep_unit(self, config: Config, files: IncludedFiles) -> None:
        try:
            included = read_site_file(files, frr.include) if (frr := FRR.of(config)) else ""
        # FRR's config stays as it is. Without the site's filters, our part alone might announce what the site forbids.
        except Refused as refusal:
            self._problem = f"frr: {refusal.message}, so routing stays as it was; mend it, and apply the config again"
            return
        self._problem = None
        units.keep(self._file, frr_conf.config_file(config, included), can_reload=True)

    async def run(self) -> None:
        """Reports the sessions of a gateway in a group, so that it gives way when it has lost all its routers."""
        while True:
            await asyncio.sleep(_WATCH_INTERVAL)
            config = self.running.config
            bgp = BGP.of(config) if config.virtual_groups else None
            established = await asyncio.to_thread(_established) if bgp else set()
            if gateway := self.sessions.gateway:
                keys = product(config.links_in(None), (each.address for each in bgp.neighbours)) if bgp else ()
                gateway.next_hops.bgp_neighbours = {
                    key: str(key[1]) in established for key in keys if gateway.is_on_link(key)
                }

    async def status(self) -> Status:
        sessions, problems = await asyncio.to_thread(self._describe, self.running.config)
        return Status({"bgp": sessions}, problems)

    async def diagnose(self, question: Question) -> Iterable[Finding]:
        """Reports FRR's problems if a route is missing, because a BGP session that is down may be the cause."""
        if not question.lacks_route:
            return ()
        _, problems = await asyncio.to_thread(self._describe, question.config)
        return [About("Gateway").problem("route", Cause.GATEWAY, *cause_and_cure(each)) for each in problems]

    def _describe(self, config: Config) -> tuple[list[Json], list[str]]:
        """Returns the BGP sessions and the problems for `status`. This call blocks."""
        bgp = BGP.of(config)
        if self._problem or not (bgp or FRR.of(config)):
            return [], [*filter(None, [self._problem])]
        section = "bgp" if bgp else "frr"
        if shutil.which("vtysh") is None:
            return [], [f"{section}: FRR is not installed; install the packages frr and frr-pythontools"]
        try:
            sessions = bgpd.read_sessions(bgpd.BGP_SOCKET)
        except (OSError, ValueError):
            if bgp or not units.is_active(_UNIT):
                return [], [f'{section}: FRR does not answer; see "systemctl status {_UNIT}"']
            return [], []
        states = {str(each.address): "not set up yet" for each in bgp.neighbours} if bgp else {}
        states |= {session["address"]: session["state"] for session in sessions}
        return sessions, [
            f"bgp: no session with {address} ({state}); see \"vtysh -c 'show bgp neighbor {address}'\""
            for address, state in states.items()
            if state != "established"
        ]


def _established() -> set[str]:
    try:
        return {each["address"] for each in bgpd.read_sessions(bgpd.BGP_SOCKET) if each["state"] == "established"}
    except (OSError, ValueError):
        return set()


FEATURE = Frr
