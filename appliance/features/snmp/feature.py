"""Starts and stops the SNMP agent, which is a separate process without privileges."""

import asyncio
import time
from collections.abc import Iterable

from appliance.api.interfaces import read_interfaces
from appliance.config.gateways import host_name
from appliance.core.varlink import Json
from appliance.features.snmp.config import SNMP, UNIT
from appliance.features.snmp.snmpd_conf import engine_id, snmpd_conf
from appliance.gateway.feature import Feature, Method, Status, Wanted
from appliance.gateway.sessions import Sessions
from appliance.linux import listeners, units
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime
from appliance.runtime.varlink import Disconnected

_GRACE = 5.0  # the seconds in which a new applianced should have reached the dataplane


class Snmp(Feature):
    def __init__(self, runtime: Runtime, running: RunningConfig, sessions: Sessions) -> None:
        super().__init__(runtime, running, sessions)
        self._started = time.monotonic()

    async def follow(self, wanted: Wanted) -> None:
        snmp = SNMP.of(wanted.config)
        text = snmpd_conf(snmp, host_name()) if snmp else None
        await asyncio.to_thread(units.keep, self.runtime.run_directory / f"{UNIT}.conf", text)

    def methods(self) -> Iterable[Method]:
        return [Method("ListInterfaces", self._list_interfaces)]

    async def _list_interfaces(self) -> list[Json]:
        """While applianced starts it takes every link for down, although the dataplane may be forwarding."""
        config, sessions = self.running.config, self.sessions
        is_starting = not self.runtime.counters["dataplane_sessions"] and time.monotonic() < self._started + _GRACE
        try:
            found = await read_interfaces(config, sessions.gateway)
        except Disconnected:
            found = await read_interfaces(config, None)
        return [each | {"is_up": None} for each in found] if is_starting or sessions.is_filling else found

    async def status(self) -> Status:
        config = self.running.config
        if (snmp := SNMP.of(config)) is None:
            return Status({"snmp": None})
        [listener] = SNMP.listeners(config)
        versions = ["v3"] * bool(snmp.users) + ["v2c"] * bool(snmp.community)
        fields = {"snmp": {"address": str(listener), "versions": versions, "engine_id": engine_id(snmp, host_name())}}
        if fault := units.why_not_installed("snmpd"):
            return Status(fields, [f"snmp: {fault}"])
        return Status(fields, *listeners.complaints(config, [listener]))


FEATURE = Snmp
