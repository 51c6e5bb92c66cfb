"""Runs OpenSM on each InfiniBand port of the config. A `Mastership` for each port decides when and how it runs."""

import asyncio
from collections.abc import Collection
from pathlib import Path

from appliance.config.model import Config
from appliance.config.scalars import InfinibandBond
from appliance.core.addresses import format_guid
from appliance.core.errors import Refused
from appliance.core.files import StagedFile, read_attribute
from appliance.core.logs import log
from appliance.core.timers import now, wait_for
from appliance.core.varlink import Json
from appliance.fabric.port import Port, PortState
from appliance.fabric.sa.managers import GATEWAY_GROUP, ManagerQuery, ManagerRecord
from appliance.features.opensm import fabric_memory, partitions
from appliance.features.opensm.config import SUBNET_MANAGER
from appliance.features.opensm.fabric_memory import FabricMemory
from appliance.features.opensm.fallback import FallbackManager, Heard
from appliance.features.opensm.mastership import Mastership, View
from appliance.features.opensm.opensm_files import options_file, partitions_file
from appliance.gateway.feature import Feature, Status, Wanted
from appliance.gateway.gateway import Gateway
from appliance.gateway.sessions import Sessions
from appliance.linux import units
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime

REVIEW_INTERVAL = 3.0

_UNIT = "appliance-opensm"


class SubnetManagers(Feature):
    def __init__(self, runtime: Runtime, running: RunningConfig, sessions: Sessions) -> None:
        super().__init__(runtime, running, sessions)
        self._inquiries = runtime.inquiries
        self._run_directory = runtime.run_directory
        self._review_wanted = asyncio.Event()
        self._memory_file = running.file.parent / fabric_memory.FILE
        self._memory = FabricMemory.load(self._memory_file)
        self._masterships: dict[str, tuple[Port, Mastership]] = {}  # by the port's GUID
        self._guids: dict[str, str] = {}  # by link
        self._fingerprint: int | None = None  # set while there are tenants to keep apart

    async def follow(self, wanted: Wanted) -> None:
        self._review_wanted.set()

    async def run(self) -> None:
        while True:
            await self._review(self.running.config, self.sessions.filled)
            await wait_for(self._review_wanted, REVIEW_INTERVAL if SUBNET_MANAGER.of(self.running.config) else None)

    async def _review(self, config: Config, gateway: Gateway | None) -> None:
        """Looks at each port's fabric, and starts, restarts or stops our OpenSM there.

        While the dataplane is away, our managers are left as they are, unless the config no longer has any.
        """
        running = await asyncio.to_thread(units.instances, self._run_directory, _UNIT)
        if SUBNET_MANAGER.of(config) and gateway is None:
            return
        links = gateway.infiniband_links if gateway and SUBNET_MANAGER.of(config) else ()
        balanced = {link.name for link in links if link.config.bond is InfinibandBond.BALANCE}
        self._follow_links({link.name: link.port for link in links if link.port}, running, balanced)
        self._fingerprint = partitions.fingerprint(config) if partitions.keeps_tenants_apart(config) else None
        for guid in running - self._masterships.keys():
            await asyncio.to_thread(self._stop, guid)
        await self._remember(config)
        if gateway is None or not self._masterships:
            return
        gateways = gateway.infiniband_guids.union(*self._memory.partner_ports.values())
        text = partitions_file(partitions.partition_members(config, gateways), self._fingerprint)
        tenants = partitions.tenant_ports(config) - gateways
        restarts = await asyncio.gather(*(self._observe(*each, tenants) for each in self._masterships.values()))
        for (guid, (_, mastership)), must_restart in zip(self._masterships.items(), restarts, strict=True):
            if mastership.fallback.runs:
                await asyncio.to_thread(self._run, guid, options_file(mastership.insists), text, must_restart)
            else:
                await asyncio.to_thread(self._stop, guid)

    def _follow_links(self, ports: dict[str, Port], running: Collection[str], balanced: Collection[str]) -> None:
        """Keeps one `Mastership` for each port in use. `ports` gives each link's port.

        When a link moves to its backup port, the new port's mastership inherits `has_claim`. The ports of a `balanced`
        link are known to be on one fabric, so there our manager moves along without waiting for another.
        """
        fallbacks = {link: self._masterships[guid][1].fallback for link, guid in self._guids.items()}
        managed = {link for link, own in fallbacks.items() if own.runs and own.heard is not Heard.ANOTHER}
        claimants = {link for link, guid in self._guids.items() if self._masterships[guid][1].has_claim}
        self._guids = {link: format_guid(port.guid) for link, port in ports.items()}
        masterships = {guid: mastership for guid, (_, mastership) in self._masterships.items()}
        for link, guid in self._guids.items():
            if guid not in masterships:
                insists = guid in running and read_attribute(self._options(guid)) == options_file(insists=True).strip()
                runs = guid in running or (link in managed and link in balanced)
                masterships[guid] = Mastership(ports[link].guid, FallbackManager(runs), insists, has_claim=insists)
            masterships[guid].has_claim |= link in claimants
        self._masterships = {guid: (ports[link], masterships[guid]) for link, guid in self._guids.items()}

    async def _remember(self, config: Config) -> None:
        has_kept = self._memory.has_kept_tenants_apart or any(each.has_claim for _, each in self._masterships.values())
        pairing = self.runtime.pairing
        memory = FabricMemory(
            has_kept and self._fingerprint is not None,
            partitions.partner_ports(
                config, pairing.port_claims(), self._memory.partner_ports, pairing.misses_a_partner(config)
            )
            if SUBNET_MANAGER.of(config)
            else {},
        )
        if memory != self._memory:
            self._memory = memory
            await asyncio.to_thread(memory.save, self._memory_file)

    async def _observe(self, port: Port, mastership: Mastership, tenants: Collection[int]) -> bool:
        before, view, must_restart = (mastership.fallback.state, mastership.insists), await self._look(port), False
        if self._fingerprint is None:
            mastership.stand_down(view, now())
        else:
            # A manager that took over while we were off may be the site's own, so we leave it alone. But if it runs on
            # a tenant's host, we take the fabric back.
            mastership.has_claim |= self._memory.has_kept_tenants_apart and view.master in tenants
            must_restart = mastership.observe(view, now())
        if (mastership.fallback.state, mastership.insists) != before or must_restart:
            log.info("our subnet manager", port=port.name, state=mastership.fallback.state, insists=mastership.insists)
        return must_restart

    async def _look(self, port: Port) -> View:
        if port.state <= PortState.DOWN:
            return View(Heard.NO_CABLE)
        silence = View(Heard.NOBODY, port.sm_lid, names_us=port.sm_lid == port.lid != 0)
        if port.state < PortState.ACTIVE:
            return silence
        try:
            if silence.names_us:
                only = await self._inquiries.ask(port, ManagerQuery(), ManagerRecord)
                return View(Heard.ONLY_OURS if only else Heard.OURS_AND_ANOTHER, port.sm_lid, names_us=True)
            # This question also shows that a manager is alive, because even the strictest answers about groups.
            group = await self._inquiries.find_group(port, GATEWAY_GROUP)
        except TimeoutError:
            return silence
        if self._fingerprint is None:
            return View(Heard.ANOTHER, port.sm_lid)
        try:
            master = await self._inquiries.ask(port, ManagerQuery(port.sm_lid), ManagerRecord)
        except TimeoutError:
            # UFM can be set to ignore this question. A gateway's manager answers it for as long as it lives.
            return silence if group else View(Heard.ANOTHER, port.sm_lid)
        return View(
            Heard.ANOTHER,
            port.sm_lid,
            master=master.guid if master else None,
            fingerprint=group.qkey if group else None,
        )

    # The methods below control OpenSM's systemd unit, and they block.

    def _options(self, guid: str) -> Path:
        return self._run_directory / f"opensm-{guid}.options"

    def _run(self, guid: str, options: str, text: str, must_restart: bool) -> None:
        try:
            if read_attribute(self._options(guid)) != options.strip():
                StagedFile(self._options(guid), options).commit()
        except Refused as refusal:
            log.warning("cannot set up a service", unit=f"{_UNIT}@{guid}", reason=refusal.message)
        units.keep(self._run_directory / f"{_UNIT}@{guid}.conf", text, must_restart=must_restart)

    def _stop(self, guid: str) -> None:
        units.keep(self._run_directory / f"{_UNIT}@{guid}.conf", None)
        self._options(guid).unlink(missing_ok=True)

    # The methods below report to `status`.

    async def status(self) -> Status:
        fields, warnings = {"subnet_manager": self._describe()}, self._warnings(self.running.config)
        return Status(fields, await asyncio.to_thread(self._problems), warnings)

    def _describe(self) -> list[Json]:
        return [
            {
                "port": port.name,
                "guid": guid,
                "state": mastership.fallback.state,
                "keeps_tenants_apart": mastership.is_master and mastership.insists,
            }
            for guid, (port, mastership) in self._masterships.items()
        ]

    def _problems(self) -> list[str]:
        """Returns the problems for `status`. This call blocks."""
        running = [guid for guid, (_, mastership) in list(self._masterships.items()) if mastership.fallback.runs]
        faults = [units.why_not_running(f"{_UNIT}@{guid}", "opensm") for guid in running]
        return [f"subnet_manager: {fault}" for fault in faults + self._complaints(displaced=True) if fault]

    def _warnings(self, config: Config) -> list[str]:
        found = *self._complaints(displaced=False), *partitions.open_tenants(config)
        return [f"subnet_manager: {each}" for each in found if each]

    def _complaints(self, displaced: bool) -> list[str | None]:
        if (fingerprint := self._fingerprint) is None:
            return []
        masterships = list(self._masterships.values())
        return [each.complaint(port.name, fingerprint) for port, each in masterships if each.is_displaced == displaced]


FEATURE = SubnetManagers
