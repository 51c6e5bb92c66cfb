"""Runs an Ethernet link. It takes the link's NICs from Linux, and has the dataplane open them."""

import asyncio
from collections.abc import Sequence

from appliance.config.leases import read_lease
from appliance.config.model import EthernetConfig
from appliance.config.scalars import Bond, EthernetPort, Pause
from appliance.core.errors import Refused, Waiting
from appliance.core.limits import MAX_ETHERNET_MTU
from appliance.core.logs import log
from appliance.core.varlink import Json
from appliance.hardware.nic_survey import Nic
from appliance.hardware.nics import device_of
from appliance.links.link import Link
from appliance.linux.twins import ethernet_link_local
from appliance.policy.binding import Binding

REPORT_CURE = 'report this with the output of "applianctl selftest"'
_CABLE_CURE = "check the cable and the switch port"
_RESTART_CURE = 'once it is back, run "systemctl restart appliance-dataplane"'
_LACP_CURE = 'put the switch\'s ports in one LACP group, or use "bond: active-backup"'
_REASONS_TO_POLL = {
    "driver": "its driver's interrupts can leave a frame waiting",
    "uio": "it has no interrupt for each queue without an IOMMU",
    "bond": "a bond has no interrupts",
    "vectors": "it has no interrupt for each queue",
    "missed": "its interrupts have failed to come",
}


class EthernetLink(Link[EthernetConfig]):
    KIND = "ethernet"
    HAS_SEATS = False
    nics: Sequence[Nic] = ()
    management_port: EthernetPort | None = None

    @property
    def nic(self) -> Nic | None:
        """The link's NIC, or the first NIC of a bond."""
        return self.nics[0] if self.nics else None

    @property
    def port_states(self) -> dict[str, str]:
        """The state of each port of a bond. It is empty for any other link."""
        waiting = "negotiating" if self.config.bond is Bond.LACP else "backup"
        states = (self.attached or {}).get("bond") or ()
        return {
            str(port): waiting if state == "waiting" else state
            for port, state in zip(self.config.ports, states, strict=False)
        }

    @property
    def why_polled(self) -> str | None:
        """Why idle workers poll the port, or None if its interrupts wake them."""
        return _REASONS_TO_POLL.get((self.attached or {}).get("polled", ""))

    @property
    def has_missed_interrupts(self) -> bool:
        return (self.attached or {}).get("polled") == "missed"

    @property
    def failure(self) -> str | None:
        """What has happened to a port that must be opened again: it was "removed", "reset" or "stalled"."""
        return (self.attached or {}).get("failure")

    @property
    def max_mtu(self) -> int:
        return (self.attached or {}).get("max_mtu") or MAX_ETHERNET_MTU

    @property
    def mtu(self) -> int:
        return min(self.config.mtu, self.max_mtu)

    @property
    def reason(self) -> str | None:
        if self.attached is None or self.twinned.index is None:
            return str(self.error)
        if self.failure:
            return f"its port was {self.failure}, and is being opened again"
        if self.attached["up"]:
            return None
        return (
            f"no LACP partner; {_LACP_CURE}"
            if "negotiating" in self.port_states.values()
            else f"no carrier; {_CABLE_CURE}"
        )

    def problems(self) -> list[str]:
        found = super().problems()
        for port, state in () if self.reason else self.port_states.items():
            if state == "down":
                found.append(f"port {port} of the bond has no carrier; {_CABLE_CURE}")
            elif state == "failed":
                found.append(f"port {port} of the bond was removed or reset; {_RESTART_CURE}")
            elif state == "silent":
                found.append(f"port {port} of the bond has carrier, but receives nothing; {_CABLE_CURE}")
            elif state == "negotiating":
                found.append(f"port {port} of the bond has no LACP partner; {_LACP_CURE}")
        if self.config.uses_dhcp and not self.reason:
            lease = read_lease(self._runtime.run_directory, self.name)
            if lease is None:
                found.append(f'waiting for an address from DHCP; see "journalctl -u appliance-dhcp-client@{self.name}"')
            elif lease.address not in self.config.addresses:
                found.append(
                    f"{lease.address} from DHCP is not in force; it must overlap no other subnet of the config"
                )
        return found

    def warnings(self) -> list[str]:
        found = []
        if self.attached and self.nic and self.nic.why_slow:
            found.append(f"runs through AF_PACKET, which is far slower, because {self.nic.why_slow}")
        if self.has_missed_interrupts:
            found.append(f"is polled, because {self.why_polled}; {REPORT_CURE}")
        if self.pause_complaint:
            found.append(self.pause_complaint)
        return found

    @property
    def pause_complaint(self) -> str | None:
        if error := (self.attached or {}).get("pause_error"):
            return f'its NIC refuses "pause: {self.config.pause}" ({error}); remove "pause:"'
        return None

    def check_mtu(self, wanted: EthernetConfig) -> None:
        """Refuses an MTU that this link's port cannot carry. `wanted` may also be another link on the same port."""
        if wanted.mtu > self.max_mtu:
            raise Refused(f"MTU {wanted.mtu} is too large for the port of {wanted.name}", f"use {self.max_mtu} or less")

    def on_state(self, attached: Json) -> None:
        was_up, former_states, self.attached = self.reason is None, self.port_states, attached
        if self.port_states != former_states:
            log.info("bond changed", link=self.name, ports=self.port_states)
        # When the link comes up or its bond changes, the switches must learn where our MAC is.
        if self.reason is None and (not was_up or self.port_states != former_states):
            self.announce()
        self.log_state()

    def on_detached(self) -> None:
        """Call this when a failed link has been removed from the dataplane. Its next reconcile adds it again."""
        self.error, self.attached = Waiting(self.reason or ""), None

    async def _reconcile(self) -> None:
        if not self.nics or self.attached is None:
            self.nics = await asyncio.to_thread(self._runtime.nics.find_all_for, self.config, self.management_port)
        attached = self.attached
        if attached is None:
            # The NIC is taken before the twin is made, because the twin may need the name that the NIC has in Linux.
            for nic in self.nics:
                await self._runtime.kernel.run(self._runtime.nics.take, nic)
            self.mac = self.mac or self.nics[0].mac
            await self._set_up_twin()
            attached = await self._attach(
                device_of(self.config, self.nics),
                vlan=self.config.vlan,
                probe=[await asyncio.to_thread(self._runtime.nics.probe_arguments, nic) for nic in self.nics],
                uio=any(nic.binding is Binding.UIO for nic in self.nics) or None,
            )
            self.announce()
        self.mac, self.link_local = attached["mac"], ethernet_link_local(attached["mac"])
        await self._set_up_twin()
        await self._send_settings()
        await self._send_pause(attached)
        self.check_mtu(self.config)

    async def _send_pause(self, attached: Json) -> None:
        if attached.get("pause", Pause.AUTO) != (wanted := self.config.pause):
            reply = await self._dataplane.call("SetPause", link=self.name, pause=wanted)
            self.attached = (self.attached or attached) | {"pause": wanted, "pause_error": reply.get("pause_error")}
