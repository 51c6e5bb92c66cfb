"""Runs a DHCP client for each link with `addresses: dhcp`. config/leases.py writes their leases into the config."""

import asyncio

from appliance.config.leases import read_leases
from appliance.config.model import uses_dhcp
from appliance.core.timers import wait_for
from appliance.gateway.feature import Feature, Status, Wanted
from appliance.gateway.sessions import Sessions
from appliance.linux import units
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime

_UNIT = "appliance-dhcp-client"
_LEASE_POLL = 1.0


class DhcpClients(Feature):
    """Uses the interface of a feature, but belongs to the gateway itself, because `addresses` is a link's key."""

    def __init__(self, runtime: Runtime, running: RunningConfig, sessions: Sessions) -> None:
        super().__init__(runtime, running, sessions)
        self._config_changed = asyncio.Event()

    async def follow(self, wanted: Wanted) -> None:
        await asyncio.to_thread(self._keep_units, wanted)
        self._config_changed.set()

    def _keep_units(self, wanted: Wanted) -> None:
        """Starts and stops the clients' units.

        A DHCP server knows a client by its MAC. So a client starts only once its port is open, and restarts if the link
        moves to another port.
        """
        directory, names = self.runtime.run_directory, {link.name for link in wanted.config.links if uses_dhcp(link)}
        for name in (units.instances(directory, _UNIT) - names) | (names & wanted.macs.keys()):
            units.keep(directory / f"{_UNIT}@{name}.env", f"MAC={wanted.macs[name]}\n" if name in names else None)

    async def status(self) -> Status:
        """A link keeps its address for a while after its client has died, and then loses it."""
        links = {f"{_UNIT}@{name}": name for name in sorted(units.instances(self.runtime.run_directory, _UNIT))}
        dead = [links[unit] for unit in await asyncio.to_thread(units.inactive, list(links))]
        cure = 'see "systemctl status {}@{}"'
        return Status(problems=[f"the DHCP client of {x} is not running; {cure.format(_UNIT, x)}" for x in dead])

    async def run(self) -> None:
        """Asks for a reconcile whenever a lease has changed."""
        known = None
        while True:
            config = self.running.config
            leases = read_leases(self.runtime.run_directory, config)
            if self.sessions.gateway and known is not None and leases != known:
                self.sessions.gateway.reconcile_wanted.set()
            known = leases
            await wait_for(self._config_changed, _LEASE_POLL if any(map(uses_dhcp, config.links)) else None)
