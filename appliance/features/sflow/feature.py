"""Starts an exporter for each session with the dataplane, and reports on it in `status`."""

from collections.abc import Mapping
from typing import ClassVar

from appliance.core.timers import now
from appliance.core.varlink import Json
from appliance.features.sflow.config import SFLOW
from appliance.features.sflow.exporter import Exporter
from appliance.gateway.feature import Feature, Status
from appliance.gateway.gateway import Gateway
from appliance.gateway.hooks import SessionHooks


class Sflow(Feature):
    COUNTERS: ClassVar[Mapping[str, str]] = {
        "sflow_datagrams": "datagrams sent to sFlow collectors",
        "sflow_datagrams_lost": "datagrams that could not be sent to an sFlow collector",
    }
    _exporter: Exporter | None = None

    def join(self, gateway: Gateway, state: Json) -> SessionHooks:
        self._exporter = Exporter(gateway, state)
        return self._exporter

    async def status(self) -> Status:
        if not ((settings := SFLOW.of(self.running.config)) and self._exporter):
            return Status({"sflow": None})
        collectors = self._exporter.collectors
        described = {"collectors": [*map(str, collectors)], "sampling": settings.sampling}
        warnings = [
            f"sflow: cannot send to {each}: {why}; check the collector, and the route to it"
            for each in collectors
            if (why := each.failure(now()))
        ]
        return Status({"sflow": described | {"sampling_now": self._exporter.rate}}, warnings=warnings)


FEATURE = Sflow
