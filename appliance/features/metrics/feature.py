"""Starts and stops the two services that Prometheus scrapes, which are our exporter and node_exporter.

They run as separate processes, without privileges.
"""

import asyncio

from appliance.config.model import Config
from appliance.features.metrics.config import METRICS, UNITS
from appliance.gateway.feature import Feature, Status, Wanted
from appliance.linux import listeners, units


class Exporters(Feature):
    async def follow(self, wanted: Wanted) -> None:
        await asyncio.to_thread(self._keep_units, wanted.config)

    def _keep_units(self, config: Config) -> None:
        """Starts, restarts or stops each service whose address or port has changed. This call blocks."""
        wanted = {each.unit: f"LISTEN={each}\n" for each in METRICS.listeners(config)}
        for unit in UNITS:
            units.keep(self.runtime.run_directory / f"{unit}.env", wanted.get(unit))

    async def status(self) -> Status:
        return Status({}, *listeners.complaints(self.running.config, METRICS.listeners(self.running.config)))


FEATURE = Exporters
