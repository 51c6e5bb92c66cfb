"""Restarts the dataplane when it needs other workers or buffers, and takes care never to restart it in a loop."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from appliance.config.model import Config, DataplaneConfig, EthernetConfig, InfinibandConfig
from appliance.config.scalars import Bond, InfinibandBond
from appliance.config.store import read_text
from appliance.core.errors import Refused, Waiting, listed
from appliance.core.files import StagedFile
from appliance.core.locations import DATAPLANE_OPTIONS, FAILED_DATAPLANE_OPTIONS
from appliance.core.logs import log
from appliance.core.varlink import Json
from appliance.fabric import discovery
from appliance.fabric.port import Port
from appliance.hardware import topology
from appliance.policy import sizing
from appliance.policy.buffers import distinct, receive_ring, shares_rings
from appliance.policy.machine import Attachment, Machine, Size, workers_by_node
from appliance.policy.sizing import Plan
from appliance.runtime.dataplane import Dataplane
from appliance.runtime.runtime import Runtime
from appliance.runtime.varlink import Disconnected

_NO_OPTIONS = "OPTIONS=\n"


class Sizer:
    def __init__(self, runtime: Runtime) -> None:
        self.running: Size | None = None
        self._runtime = runtime
        self._options_file = runtime.run_directory / DATAPLANE_OPTIONS
        # If the dataplane cannot start with its options, its unit renames the options file to this.
        self._failed_file = runtime.run_directory / FAILED_DATAPLANE_OPTIONS
        self._plan: Plan | None = None
        self._options = _NO_OPTIONS  # the text of the options file for the plan
        self._is_explicit = False
        self._config_error: str | None = None  # why the machine cannot meet the config's `dataplane` settings
        self._error: str | None = None  # why a restart would not give the dataplane the planned size
        self._write_failure: str | None = None
        self._has_just_restarted = False

    async def check(self, config: Config) -> None:
        """Refuses `dataplane` settings that this machine cannot meet, unless the running config has the same fault."""
        machine, links = await self._survey(config)
        try:
            sizing.plan(config.dataplane, machine, links)
        except Refused as refusal:
            if str(refusal) != self._config_error:
                raise

    async def review(self, config: Config) -> None:
        """Makes a new plan for the config. It does not touch the dataplane."""
        machine, links = await self._survey(config)
        try:
            plan, self._config_error = sizing.plan(config.dataplane, machine, links), None
        except Refused as refusal:
            plan, self._config_error = sizing.plan(DataplaneConfig(), machine, links), str(refusal)
        self._plan, self._is_explicit = plan, config.dataplane != DataplaneConfig()
        options = f"OPTIONS=--cpus {','.join(map(str, plan.size.cpus))} --buffers {plan.size.buffers}\n"
        self._options = _NO_OPTIONS if plan.size == sizing.default_size(machine) else options
        if self._options == _contents(self._failed_file):
            self._error = 'it failed to start with those settings; see "journalctl -u appliance-dataplane"'
        elif self._options == (_contents(self._options_file) or _NO_OPTIONS):
            self._error = f"it did not take its options from {self._options_file}"
        else:
            self._error = self._write_failure

    async def on_session(self, config: Config, dataplane: Dataplane, state: Json) -> bool:
        """Restarts a dataplane that has no links yet if its size is not as planned, and returns whether it did.

        A dataplane that we have just restarted is left running, whatever its size.
        """
        self.running = Size(tuple(state["cpus"]), state["buffers"])
        is_ours, self._has_just_restarted = self._has_just_restarted, False
        await self.review(config)
        return not (state["links"] or is_ours or self._error) and await self._restart(dataplane)

    async def on_change(self, old: Config, new: Config, dataplane: Dataplane, had_links: bool) -> bool:
        """Restarts the dataplane if a change of the config calls for another size, and returns whether it did.

        A dataplane that had links is restarted only if the `dataplane` section has changed. Options that have failed
        before are then tried again.
        """
        is_asked = old.dataplane != new.dataplane
        if is_asked:
            self._failed_file.unlink(missing_ok=True)
        await self.review(new)
        return (is_asked or not (had_links or self._error)) and await self._restart(dataplane)

    async def _restart(self, dataplane: Dataplane) -> bool:
        assert self._plan, "a review comes first"
        if self._plan.size == self.running:
            return False
        try:
            await asyncio.to_thread(lambda: StagedFile(self._options_file, self._options).commit())
        except Refused as refusal:
            self._error = self._write_failure = str(refusal)
            return False
        self._write_failure, self._has_just_restarted = None, True
        log.info("restarting the dataplane", size=str(self._plan.size), reason=self._plan.reason)
        with suppress(Disconnected):
            await dataplane.call("Exit")
        return True

    async def _survey(self, config: Config) -> tuple[Machine, list[Attachment]]:
        """Finds the links' ports in the machine, and notes the receive ring that each InfiniBand link should get."""
        machine, by_link = await asyncio.to_thread(self._read, config)
        links = distinct(port for ports in by_link.values() for port in ports)
        if size := self.running:
            near = self._runtime.workers_by_node = workers_by_node(machine, size)
            rings = {port: receive_ring(port, size, links, near) for port in links if not port.is_ethernet}
            self._runtime.receive_rings = {
                name: min(rings[port] for port in ports) for name, ports in by_link.items() if not ports[0].is_ethernet
            }
        return machine, links

    def _read(self, config: Config) -> tuple[Machine, dict[str, list[Attachment]]]:
        ports = []
        with suppress(Waiting):
            ports = discovery.read_ports() if any(isinstance(link, InfinibandConfig) for link in config.links) else []
        # Each look at sysfs is slow, and hundreds of links may have the same ports.
        places: dict[object, list[Attachment]] = {}
        by_link = {}
        for link in config.links:
            key = type(link), link.ports, link.bond, isinstance(link, InfinibandConfig) and shares_rings(link)
            if key not in places:
                places[key] = (
                    self._ethernet(link) if isinstance(link, EthernetConfig) else self._infiniband(link, ports)
                )
            by_link[link.name] = places[key]
        return topology.read_machine(self._runtime.sysfs), by_link

    # A link reports a missing port itself. That port will still need its buffers.

    def _ethernet(self, link: EthernetConfig) -> list[Attachment]:
        found: list[Attachment] = []
        for port in link.ports:
            try:
                nic = self._runtime.nics.find(port)
                place = topology.ethernet_attachment(self._runtime.sysfs, nic.address, nic.number)
            except (Refused, Waiting):
                place = Attachment(True, str(port))
            if found:  # A backup port needs buffers, but adds no speed.
                place = replace(
                    place, is_further_port=True, pcie_gbps=place.pcie_gbps if link.bond is Bond.LACP else None
                )
            found.append(place)
        return found

    def _infiniband(self, link: InfinibandConfig, ports: list[Port]) -> list[Attachment]:
        chosen = []
        with suppress(Refused, Waiting):
            chosen = discovery.choose_ports(ports, link)
        found = [topology.infiniband_attachment(self._runtime.sysfs, port.device, port.number) for port in chosen]
        if link.bond is InfinibandBond.BALANCE:
            found += [Attachment(False, str(each)) for each in link.ports if not discovery.find_port(ports, each)]
        return [replace(each, shares_rings=shares_rings(link)) for each in found or [Attachment(False, str(link.port))]]

    # For `status`

    def describe(self) -> Json | None:
        if self.running is None or self._plan is None:
            return None
        plan = self._plan
        reason = plan.reason if plan.size == self.running else "it was started with these settings"
        return _figures(self.running) | {"reason": reason, "planned": _figures(plan.size) | {"reason": plan.reason}}

    def problems(self) -> list[str]:
        """Returns a problem for each `dataplane` setting of the config that is not in force."""
        found = [self._config_error] if self._config_error else []
        return found + self._shortfall() if self._is_explicit and self._error else found

    def warnings(self) -> list[str]:
        found = [] if self._is_explicit and self._error else self._shortfall()
        uses = Counter(self.running.cpus[1:] if self.running else ())
        if shared := [cpu for cpu, count in uses.items() if count > 1]:
            found.append(f"dataplane: workers share CPU {listed(shared)}, which is slower than one worker on each")
        return found

    def _shortfall(self) -> list[str]:
        if self._plan is None or self.running is None or self._plan.is_met_by(self.running):
            return []
        if self._error:
            return [f"dataplane: it should run {self._plan.size}, but {self._error}"]
        return [f'dataplane: "systemctl restart appliance-dataplane" would bring {self._plan.size}']


def _figures(size: Size) -> Json:
    return {"workers": size.workers, "cpus": size.cpus[1:], "main_cpu": size.cpus[0], "buffers": size.buffers}


def _contents(path: Path) -> str | None:
    try:
        return read_text(path)
    except Refused:
        return None
