"""Keeps the services in line with the config and the links, and reports their state and the leases."""

import asyncio
from collections.abc import Iterable
from ipaddress import ip_address

from appliance.config.scalars import Guid
from appliance.core.addresses import IPAddress
from appliance.core.timers import wait_for
from appliance.core.varlink import Json
from appliance.features.dhcp import advertiser, instances, leases
from appliance.features.dhcp.config.dhcp import DHCP, DhcpConfig
from appliance.features.dhcp.config.dns import DNS
from appliance.features.dhcp.config.ipv6 import DHCPV6
from appliance.features.dhcp.hooks import Hooks
from appliance.features.dhcp.mtus import mtus_of
from appliance.features.dhcp.plan import plans
from appliance.gateway.feature import Feature, Method, Status, Wanted
from appliance.gateway.gateway import Gateway
from appliance.gateway.hooks import SessionHooks
from appliance.gateway.sessions import Sessions
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime

_CONFIRMATION_POLL = 1.0


class HostServices(Feature):
    COUNTERS = advertiser.COUNTERS

    def __init__(self, runtime: Runtime, running: RunningConfig, sessions: Sessions) -> None:
        super().__init__(runtime, running, sessions)
        self._instances = instances.Instances(runtime.run_directory)
        self._wanted: Wanted | None = None
        self._news = asyncio.Event()
        self._hooks: Hooks | None = None
        self._mtus: dict[str, int | None] = {}  # what DHCP announces, by link

    async def follow(self, wanted: Wanted) -> None:
        self._wanted = wanted
        await self._keep(wanted)
        self._news.set()

    def join(self, gateway: Gateway, state: Json) -> SessionHooks:
        self._hooks = Hooks(gateway, self._news)
        return self._hooks

    async def run(self) -> None:
        while True:
            await wait_for(self._news, _CONFIRMATION_POLL if self.running.fallback.waiting else None)
            async with self.running.lock:
                if self._wanted:
                    await self._keep(self._wanted)

    def _mtu_for(self, dhcp: DhcpConfig) -> int | None:
        """The last one stands while the link's MTU is unknown, so that dnsmasq does not restart with each outage."""
        mtus = mtus_of(self.sessions.gateway, dhcp.link) if self.sessions.gateway else None
        return mtus.told(dhcp.mtu) if mtus else self._mtus.get(dhcp.link)

    async def _keep(self, wanted: Wanted) -> None:
        self._mtus = {each.link: self._mtu_for(each) for each in DHCP.of(wanted.config) if each.mtu}
        await asyncio.to_thread(self._instances.keep, plans(wanted.config, wanted.leases, self._mtus))
        # A tenant is not gone for good while the change may be undone, or while the config file cannot be read.
        is_final = not (self.running.fallback.waiting or self.running.problem)
        if is_final and (gone := leases.stored_tenants() - wanted.config.vrfs):
            await asyncio.to_thread(instances.erase_leases, gone)

    async def status(self) -> Status:
        config = self.running.config
        advertisers = self._hooks.advertisers if self._hooks else {}
        fields = {
            "dhcp": {each.link: "relay" if each.relay else "server" for each in DHCP.of(config)},
            "dhcpv6": {each.link: "relay" for each in DHCPV6.of(config)},
            "dns": DNS.of(config).links,
            "router_advertisements": [each.describe() for each in advertisers.values()],
        }
        faults = [
            f"{name}: cannot send router advertisements: {x.failure}" for name, x in advertisers.items() if x.failure
        ]
        planned = plans(self._wanted.config, self._wanted.leases) if self._wanted else {}
        faults += await asyncio.to_thread(list, instances.faults(planned))
        return Status(fields, faults, [*instances.warnings(planned)])

    def methods(self) -> Iterable[Method]:
        return [Method("ListLeases", self._list_leases)]

    async def host_names(self, vrf: str) -> list[tuple[str, Guid | IPAddress]]:
        """A fixed lease counts even while its host is off."""
        config = self.running.config
        found: list[tuple[str, Guid | IPAddress]] = [
            (x.name, x.match if isinstance(x.match, Guid) else x.address)
            for each in DHCP.of(config)
            if (config.vrf_of(each.link) or "default") == vrf
            for x in each.leases
            if x.name
        ]
        taken = {name for name, _ in found}
        for lease in await self._list_leases():
            if lease["vrf"] == vrf and lease["name"] and lease["name"].lower() not in taken:
                client = Guid(int(lease["guid"], 16)) if lease["guid"] else ip_address(lease["address"])
                found.append((lease["name"], client))
        return found

    async def _list_leases(self) -> list[Json]:
        config = self.running.config
        serving = {config.vrf_of(each.link) for each in DHCP.of(config) if not each.relay}

        def read() -> list[Json]:
            by_vrf = map(leases.read, sorted(serving, key=lambda vrf: vrf or ""))
            return [lease for each in by_vrf for lease in sorted(each, key=lambda x: ip_address(x["address"]))]

        return await asyncio.to_thread(read)


FEATURE = HostServices
