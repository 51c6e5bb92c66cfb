"""Runs OpenSM on each InfiniBand port of the config, for as long as the fabric has no other subnet manager."""

import asyncio
from pathlib import Path

from appliance.addresses import format_guid
from appliance.config.model import Config, SubnetManagerConfig
from appliance.daemon import units
from appliance.daemon.gateway import Gateway
from appliance.daemon.inquiries import Inquiries
from appliance.daemon.logs import log
from appliance.daemon.timers import now
from appliance.daemon.varlink import Json
from appliance.fabric.port import Port, PortState
from appliance.fabric.sa.managers import ManagerQuery, ManagerRecord
from appliance.policy.deputy import Deputy, Heard
from appliance.services.opensm import partitions_file

REVIEW_INTERVAL = 3.0

_UNIT = "appliance-opensm"


class SubnetManagers:
    def __init__(self, inquiries: Inquiries, run_directory: Path) -> None:
        self._inquiries = inquiries
        self._run_directory = run_directory
        self._deputies: dict[str, tuple[Port, Deputy]] = {}  # by the port's GUID

    async def review(self, config: Config, gateway: Gateway | None) -> None:
        """While the dataplane is away, the fabric keeps what it has."""
        running = await asyncio.to_thread(units.instances, self._run_directory, _UNIT)
        if config.subnet_manager and gateway is None:
            return
        links = [link for link in gateway.infiniband_links if link.port] if gateway and config.subnet_manager else []
        ports = {format_guid(link.port.guid): link.port for link in links if link.port}
        self._deputies = {
            guid: (port, self._deputies[guid][1] if guid in self._deputies else Deputy(runs=guid in running))
            for guid, port in ports.items()
        }
        for guid in running - ports.keys():
            await self._keep(guid, None)
        for guid, (port, deputy) in self._deputies.items():
            state = deputy.state
            deputy.observe(await self._listen(port), now())
            if deputy.state != state:
                log.info("our subnet manager", port=port.name, state=deputy.state)
            pkeys = (link.config.pkey for link in links if link.port and link.port.guid == port.guid)
            settings = config.subnet_manager or SubnetManagerConfig()
            await self._keep(guid, partitions_file(settings, pkeys) if deputy.runs else None)

    async def _keep(self, guid: str, partitions: str | None) -> None:
        await asyncio.to_thread(units.keep, self._run_directory / f"{_UNIT}@{guid}.conf", partitions)

    async def _listen(self, port: Port) -> Heard:
        if port.state < PortState.ACTIVE:
            return Heard.NO_CABLE if port.state <= PortState.DOWN else Heard.NOBODY
        try:
            only = await self._inquiries.ask(port, ManagerQuery(), ManagerRecord)
        except TimeoutError:
            return Heard.NOBODY
        if port.sm_lid != port.lid:
            return Heard.ANOTHER
        return Heard.ONLY_OURS if only else Heard.OURS_AND_ANOTHER

    def describe(self) -> list[Json]:
        return [{"port": port.name, "guid": guid, "state": each.state} for guid, (port, each) in self._deputies.items()]

    def problems(self) -> list[str]:
        """Blocks."""
        silent = [guid for guid, (_, deputy) in list(self._deputies.items()) if deputy.state == "starting"]
        faults = (units.why_not_running(f"{_UNIT}@{guid}", "opensm") for guid in silent)
        return [f"subnet_manager: {fault}" for fault in faults if fault]
