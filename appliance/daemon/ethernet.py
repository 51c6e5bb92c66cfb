"""An Ethernet link."""

import asyncio

from appliance.config.model import MAX_ETHERNET_MTU, EthernetConfig, EthernetPort
from appliance.daemon.link import Link
from appliance.daemon.varlink import Json
from appliance.errors import Refused
from appliance.linux.nic_survey import Nic
from appliance.linux.twins import ethernet_link_local
from appliance.services.dhcp_client import read_lease


class EthernetLink(Link[EthernetConfig]):
    KIND = "ethernet"
    nic: Nic | None = None
    management_port: EthernetPort | None = None

    @property
    def max_mtu(self) -> int:
        return (self.attached or {}).get("max_mtu") or MAX_ETHERNET_MTU

    @property
    def mtu(self) -> int:
        return min(self.config.mtu, self.max_mtu)

    @property
    def reason(self) -> str | None:
        if self.attached is None or self.twinned.index is None:
            return str(self.obstacle)
        return None if self.attached["up"] else "no carrier; check the cable and the switch port"

    def problems(self) -> list[str]:
        found = super().problems()
        if self.config.uses_dhcp and not self.reason:
            lease = read_lease(self._host.run_directory, self.name)
            if lease is None:
                found.append(f'waiting for an address from DHCP; see "journalctl -u appliance-dhcp-client@{self.name}"')
            elif lease.address not in self.config.addresses:
                found.append(
                    f"{lease.address} from DHCP is not in force; it must overlap no other subnet of the config"
                )
        return found

    def warnings(self) -> list[str]:
        if self.attached and self.nic and self.nic.why_slow:
            return [f"runs through AF_PACKET, which is far slower, because {self.nic.why_slow}"]
        return []

    def check_mtu(self, mtu: int) -> None:
        if mtu > self.max_mtu:
            raise Refused(f"MTU {mtu} is too large for the port of {self.name}", f"use {self.max_mtu} or less")

    def on_state(self, attached: Json) -> None:
        was_up, self.attached = self.reason is None, attached
        if self.reason is None and not was_up:
            self.announce()
        self.log_state()

    async def _reconcile(self) -> None:
        if self.nic is None or self.attached is None:
            self.nic = await asyncio.to_thread(self._host.nics.find_for, self.config, self.management_port)
        attached = self.attached
        if attached is None:
            # The NIC first: its kernel name may be the one that the twin needs.
            await self._host.kernel.run(self._host.nics.take, self.nic)
            self.mac = self.mac or self.nic.mac
            await self._set_up_twin()
            attached = await self._attach(self.nic.device, vlan=self.config.vlan)
            self.announce()
        self.mac, self.link_local = attached["mac"], ethernet_link_local(attached["mac"])
        await self._set_up_twin()
        await self._send_settings()
        self.check_mtu(self.config.mtu)
