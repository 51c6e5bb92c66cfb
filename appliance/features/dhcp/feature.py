"""Runs dnsmasq while the config needs it, and reports its state and its leases."""

import asyncio
from collections.abc import Iterable
from ipaddress import ip_address

from appliance.config.scalars import Guid
from appliance.core.addresses import IPAddress
from appliance.core.varlink import Json
from appliance.features.dhcp import dnsmasq
from appliance.features.dhcp.config import DHCP, DNS
from appliance.gateway.feature import Feature, Method, Status, Wanted
from appliance.linux import units

_UNIT = "appliance-dnsmasq"


class Dnsmasq(Feature):
    async def follow(self, wanted: Wanted) -> None:
        offered = [server for lease in wanted.leases.values() for server in lease.name_servers]
        text = await asyncio.to_thread(dnsmasq.config_file, wanted.config, offered)
        await asyncio.to_thread(units.keep, self.runtime.run_directory / f"{_UNIT}.conf", text)

    async def status(self) -> Status:
        dhcp, dns = DHCP.of(self.running.config), DNS.of(self.running.config)
        fields = {"dhcp": {each.link: "relay" if each.relay else "server" for each in dhcp}, "dns": dns.links}
        if (dhcp or dns.links) and (fault := await asyncio.to_thread(units.why_not_running, _UNIT, "dnsmasq")):
            return Status(fields, [f"{'dhcp' if dhcp else 'dns'}: {fault}"])
        return Status(fields)

    def methods(self) -> Iterable[Method]:
        return [Method("ListLeases", self._list_leases)]

    async def host_names(self) -> list[tuple[str, Guid | IPAddress]]:
        """A fixed lease counts even while its host is off."""
        fixed = [lease for each in DHCP.of(self.running.config) for lease in each.leases]
        found = [(x.name, x.match if isinstance(x.match, Guid) else x.address) for x in fixed if x.name]
        taken = {name for name, _ in found}
        for lease in await self._list_leases():
            if lease["name"] and lease["name"].lower() not in taken:
                found.append(
                    (lease["name"], Guid(int(lease["guid"], 16)) if lease["guid"] else ip_address(lease["address"]))
                )
        return found

    async def _list_leases(self) -> list[Json]:
        is_serving = any(not each.relay for each in DHCP.of(self.running.config))
        found = await asyncio.to_thread(dnsmasq.read_leases, dnsmasq.LEASES) if is_serving else []
        return sorted(found, key=lambda lease: ip_address(lease["address"]))


FEATURE = Dnsmasq
