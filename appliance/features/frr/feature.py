"""Runs FRR while the config needs it, and reports on its BGP sessions."""

import asyncio
import shutil
from collections.abc import Iterable, Set
from pathlib import Path
from tempfile import TemporaryDirectory

from appliance.config.model import Config
from appliance.config.store import IncludedFiles
from appliance.core.errors import Refused
from appliance.core.findings import About, Cause, Finding, cause_and_cure
from appliance.core.programs import Failed, run
from appliance.core.varlink import Json
from appliance.features.frr import CONFIG_FILE, bgpd, frr_conf
from appliance.features.frr.config import BGP, FRR, BgpNeighbour
from appliance.features.frr.site_file import read_site_file
from appliance.gateway.feature import Feature, Question, Status, Wanted
from appliance.gateway.sessions import Sessions
from appliance.linux import units
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime

_UNIT = "appliance-frr"
_WATCH_INTERVAL = 1.0
_OVER_ITS_LIMIT = "idle (pfxct)"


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
        await asyncio.to_thread(self._keep_unit, wanted)

    def _keep_unit(self, wanted: Wanted) -> None:
        config = wanted.config
        try:
            included = read_site_file(wanted.files, frr.include) if (frr := FRR.of(config)) else ""
        # FRR's config stays as it is. Without the site's filters, our part alone might announce what the site forbids.
        except Refused as refusal:
            self._problem = f"frr: {refusal.message}, so routing stays as it was; mend it, and apply the config again"
            return
        self._problem = None
        units.keep(self._file, frr_conf.config_file(config, included, wanted.is_inactive), can_reload=True)

    async def run(self) -> None:
        """Reports the sessions of a gateway in a group, so that it gives way when it has lost all its routers."""
        while True:
            await asyncio.sleep(_WATCH_INTERVAL)
            config = self.running.config
            bgp = BGP.of(config) if config.virtual_groups else None
            established = await asyncio.to_thread(_established) if bgp else set()
            if gateway := self.sessions.gateway:
                gateway.next_hops.bgp_neighbours = {
                    (each.link, each.address): _name_of(each) in established
                    for each in (bgp.neighbours if bgp else ())
                    if gateway.is_on_link((each.link, each.address))
                }

    async def status(self) -> Status:
        sessions, problems = await asyncio.to_thread(self._describe, self.running.config)
        return Status({"bgp": sessions}, problems)

    async def diagnose(self, question: Question) -> Iterable[Finding]:
        """Reports FRR's problems if a route is missing, because a BGP session that is down may be the cause."""
        if not question.lacks_route:
            return ()
        # A tenant may leave through the default VRF, but never through another tenant's.
        vrfs = {"default", *map(question.config.vrf_of, question.links)}
        _, problems = await asyncio.to_thread(self._describe, question.config, vrfs)
        return [About("Gateway").problem("route", Cause.GATEWAY, *cause_and_cure(each)) for each in problems]

    def _describe(self, config: Config, only: Set[str | None] = frozenset()) -> tuple[list[Json], list[str]]:
        """Returns the BGP sessions, and the problems of all VRFs or of those in `only`. This call blocks."""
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
        states = dict.fromkeys(map(_name_of, bgp.neighbours if bgp else ()), "not set up yet")
        states |= {(session["vrf"], session["address"]): session["state"] for session in sessions}
        return sessions, [
            _no_session(vrf, address, state)
            for (vrf, address), state in states.items()
            if state != "established" and (not only or vrf in only)
        ]


def _name_of(neighbour: BgpNeighbour) -> tuple[str, str]:
    """Returns the neighbour's VRF and address as bgpd writes them."""
    return neighbour.vrf or "default", str(neighbour.address)


def _no_session(vrf: str, address: str, state: str) -> str:
    who, instance = (address, "bgp") if vrf == "default" else (f"{address} in the VRF {vrf}", f"bgp vrf {vrf}")
    if state == _OVER_ITS_LIMIT:
        return f'bgp: no session with {who}, which offered too many routes; have it send fewer, or raise "max_routes:"'
    return f"bgp: no session with {who} ({state}); see \"vtysh -c 'show {instance} neighbor {address}'\""


def _established() -> set[tuple[str, str]]:
    try:
        sessions = bgpd.read_sessions(bgpd.BGP_SOCKET)
        return {(each["vrf"], each["address"]) for each in sessions if each["state"] == "established"}
    except (OSError, ValueError):
        return set()


FEATURE = Frr
