"""Keeps the services in line with the config and the links, and reports their state and the leases."""

import asyncio
from collections.abc import Iterable
from ipaddress import ip_address

from appliance.config.model import Config
from appliance.config.scalars import Guid
from appliance.core.addresses import IPAddress
from appliance.core.timers import wait_for
from appliance.core.varlink import Json
from appliance.features.dhcp import instances, leases
from appliance.features.dhcp.config.dhcp import DHCP
from appliance.features.dhcp.config.dns import DNS
from appliance.features.dhcp.plan import plans
from appliance.gateway.feature import Feature, Method, Status, Wanted
from appliance.gateway.gateway import Gateway
from appliance.gateway.hooks import SessionHooks
from appliance.gateway.sessions import Sessions
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime

_CONFIRMATION_POLL = 1.0


class _Hooks(SessionHooks):
    """Tells of changes to the links that the config does not show."""

    def __init__(self, news: asyncio.Event) -> None:
        self._news = news

    async def commit(self, config: Config, thorough: bool) -> list[str]:
        self._news.set()
        return []


class HostServices(Feature):
    def __init__(self, runtime: Runtime, running: RunningConfig, sessions: Sessions) -> None:
        super().__init__(runtime, running, sessions)
        self._instances = instances.Instances(runtime.run_directory)
        self._wanted: Wanted | None = None
        self._news = asyncio.Event()

    async def follow(self, wanted: Wanted) -> None:
        self._wanted = wanted
        await self._keep(wanted)
        self._news.set()

    def join(self, gateway: Gateway, state: Json) -> SessionHooks:
        return _Hooks(self._news)

    async def run(self) -> None:
        while True:
            await wait_for(self._news, _CONFIRMATION_POLL if self.running.fallback.waiting else None)
            async with self.running.lock:
                if self._wanted:
                    await self._keep(self._wanted)

    async def _keep(self, wanted: Wanted) -> None:
        await asyncio.to_thread(self._instances.keep, plans(wanted.config, wanted.leases))
        # A tenant is not gone for good while the change may be undone, or while the config file cannot be read.
        is_final = not (self.running.fallback.waiting or self.running.problem)
        if is_final and (gone := leases.stored_tenants() - wanted.config.vrfs):
            await asyncio.to_thread(instances.erase_leases, gone)

    async def status(self) -> Status:
        config = self.running.config
        roles = {each.link: "relay" if each.relay else "server" for each in DHCP.of(config)}
        faults = await asyncio.to_thread(list, instances.faults(plans(config, {})))
        return Status({"dhcp": roles, "dns": DNS.of(config).links}, faults)

    def methods(self) -> Iterable[Method]:
        return [Method("ListLeases", self._list_leases)]

    async def host_names(self) -> list[tuple[str, Guid | IPAddress]]:
        """A fixed lease counts even while its host is off. A tenant's host is called NAME.VRF."""
        config = self.running.config
        found: list[tuple[str, str, Guid | IPAddress]] = [
            (x.name, config.vrf_of(each.link) or "default", x.match if isinstance(x.match, Guid) else x.address)
            for each in DHCP.of(config)
            for x in each.leases
            if x.name
        ]
        taken = {(name, vrf) for name, vrf, _ in found}
        for lease in await self._list_leases():
            if lease["name"] and (lease["name"].lower(), lease["vrf"]) not in taken:
                client = Guid(int(lease["guid"], 16)) if lease["guid"] else ip_address(lease["address"])
                found.append((lease["name"], lease["vrf"], client))
        # An address alone would not say in which VRF the host is.
        tenants = [(f"{name}.{vrf}", x) for name, vrf, x in found if vrf != "default" and isinstance(x, Guid)]
        return [*((name, client) for name, vrf, client in found if vrf == "default"), *tenants]

    async def _list_leases(self) -> list[Json]:
        config = self.running.config
        serving = {config.vrf_of(each.link) for each in DHCP.of(config) if not each.relay}

        def read() -> list[Json]:
            by_vrf = map(leases.read, sorted(serving, key=lambda vrf: vrf or ""))
            return [lease for each in by_vrf for lease in sorted(each, key=lambda x: ip_address(x["address"]))]

        return await asyncio.to_thread(read)


FEATURE = HostServices
