"""Starts and stops the SNMP agent, which is a separate process without privileges."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from appliance.api.interfaces import read_interfaces
from appliance.config.gateways import host_name
from appliance.core.varlink import Json
from appliance.features.snmp.config import SNMP, UNIT
from appliance.features.snmp.snmpd_conf import engine_id, snmpd_conf
from appliance.gateway.feature import Feature, Method, Status, Wanted
from appliance.linux import listeners, units
from appliance.runtime.varlink import Disconnected


class Snmp(Feature):
    async def follow(self, wanted: Wanted) -> None:
        snmp = SNMP.of(wanted.config)
        text = snmpd_conf(snmp, host_name()) if snmp else None
        await asyncio.to_thread(units.keep, self.runtime.run_directory / f"{UNIT}.conf", text)

    def methods(self) -> Iterable[Method]:
        return [Method("ListInterfaces", self._list_interfaces)]

    async def _list_interfaces(self) -> list[Json]:
        with suppress(Disconnected):
            return await read_interfaces(self.running.config, self.sessions.gateway)
        return await read_interfaces(self.running.config, None)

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
