"""Runs a bridge, which is one twin for several links. The dataplane relays between them and guards against loops."""

import asyncio
import socket
from collections.abc import Iterable
from pathlib import Path

from appliance.config.model import DEFAULT_ETHERNET_MTU, BridgeConfig, EthernetConfig
from appliance.core.addresses import IPAddress
from appliance.core.errors import listed
from appliance.core.logs import log
from appliance.core.varlink import Json
from appliance.links.ethernet import EthernetLink
from appliance.links.infiniband import InfinibandLink
from appliance.links.link import Link
from appliance.linux import sysctl
from appliance.linux.mirror import Mirror
from appliance.linux.neighbours import flush_neighbours
from appliance.linux.twins import ethernet_link_local, made_up_mac
from appliance.runtime.dataplane import Dataplane
from appliance.runtime.runtime import Runtime

_MACHINE_ID = Path("/etc/machine-id")


def _machine() -> str:
    """Returns a text that is unique to this machine, so that two gateways with one config get different MACs.

    The bridge's link-local address is made from its MAC, and the two must not share that.
    """
    return (_MACHINE_ID.read_text() if _MACHINE_ID.exists() else "") or socket.gethostname()


class Bridge(Link[BridgeConfig]):
    KIND = "bridge"
    STARTING = "listening for a loop"

    def __init__(
        self, config: BridgeConfig, runtime: Runtime, dataplane: Dataplane, mirror: Mirror, attached: Json | None
    ) -> None:
        super().__init__(config, runtime, dataplane, mirror, attached)
        self.members: list[EthernetLink | InfinibandLink] = []
        self.learns_groups = True
        self._former_neighbours: dict[IPAddress, str | None] = {}

    @property
    def mtu(self) -> int:
        return max((member.mtu for member in self.members), default=DEFAULT_ETHERNET_MTU)

    @property
    def largest_mtu(self) -> int:
        return max((member.largest_mtu for member in self.members), default=self.mtu)

    @property
    def widest_ethernet(self) -> EthernetConfig | None:
        """The config of the Ethernet member with the largest MTU, which stands for all Ethernet neighbours.

        Only the dataplane knows which member a MAC is on, so it lowers the MTU to that member's.
        """
        ethernet = [member.config for member in self.members if isinstance(member, EthernetLink)]
        return max(ethernet, key=lambda config: config.mtu) if ethernet else None

    @property
    def states(self) -> dict[str, str]:
        """The state of each member, as the dataplane's loop guard reports it."""
        known = (self.attached or {}).get("members", {})
        return {name: known.get(name, "down") for name in self.config.links}

    @property
    def unready_members(self) -> list[str]:
        return self._with_state("down", "listening", "looped")

    @property
    def _role(self) -> str | None:
        if not self.virtual:
            return None
        # Just after a start, the mirror has not read the twin yet, so the dataplane keeps the role that it has.
        if (present := self._mirror.addresses.get(self.name)) is None:
            return str((self.attached or {}).get("role", "standby"))
        return "master" if any(each.ip in self.virtual for each in present) else "standby"

    async def follow_role(self, hosts: Iterable[IPAddress]) -> None:
        """Tells the dataplane if we have become master or standby. The partner has been answering for `hosts`."""
        if self.attached and self._settings and self._settings.get("role") != self._role:
            subnets = [each.network for each in self.config.addresses]
            ours = (each for each in hosts if each.is_link_local or any(each in subnet for subnet in subnets))
            own = {each.ip for each in self._mirror.addresses.get(self.name, ())}
            self._former_neighbours = dict.fromkeys(set(ours) - own)
            await self._send_settings(self._role)

    @property
    def reason(self) -> str | None:
        if self.attached is None or self.index is None:
            return str(self.error)
        if self.attached["up"]:
            return None
        return "none of its links is up" if self._with_state("down") == [*self.states] else self.STARTING

    def problems(self) -> list[str]:
        found = super().problems()
        if self.reason:
            return found
        if (rival := (self.attached or {}).get("rival")) is not None:
            other = f"another gateway ({rival})" if rival else "another gateway"
            blocked = self._with_state("yielding")
            outcome = f"we keep {listed(blocked)} blocked" if blocked else "it has given way"
            found.append(f"{other} bridges the same networks, so {outcome}; remove one of the two bridges")
        for name in self._with_state("looped"):
            found.append(f"{name} is blocked, since it is joined to another member elsewhere; remove that connection")
        for member in self.members:
            if self.states[member.name] in {"down", "listening"} and member.reason is None:
                found.append(f"listening for a loop on {member.name}")
        return found

    async def on_state(self, attached: Json) -> dict[IPAddress, str | None]:
        """Takes the bridge's new state from the dataplane, and returns the hosts to resolve again, with their MACs.

        The dataplane announces each of those hosts that answers.
        """
        were_open, old, self.attached = self._with_state("open", "leaving"), self.attached or {}, attached
        self._runtime.link_news.set()
        if attached.get("rival") is not None and old.get("rival") is None:
            log.warning("another gateway bridges the same networks", link=self.name, mac=attached["rival"])
        self.log_state()
        is_taking_over = "leaving" in old.get("members", {}).values() and attached.get("role") == "master"
        if (self._with_state("open", "leaving") == were_open and not is_taking_over) or self.index is None:
            return {}
        # Some neighbours may be behind a member that has closed, or have MACs that an earlier dataplane made up.
        flushed = await self._runtime.kernel.run(flush_neighbours, self.index)
        former = self._former_neighbours | {each.address: None if self.virtual else each.mac for each in flushed}
        self._former_neighbours = {} if self._with_state("open") == [*self.states] else former
        if set(self._with_state("open")) <= set(were_open) and not is_taking_over:
            if self.virtual:  # Hosts on the far side reach us through the master from now on.
                self.announce()
            return {}
        self.announce()
        return former

    def _with_state(self, *wanted: str) -> list[str]:
        return [name for name, state in self.states.items() if state in wanted]

    async def _reconcile(self) -> None:
        if self.mac is None:
            self.mac = made_up_mac(await asyncio.to_thread(_machine), self.name)
            self.link_local = ethernet_link_local(self.mac)
        await self._set_up_twin()
        # Linux must keep the twin's neighbours while the dataplane is down, so that we can resolve them again later.
        await asyncio.to_thread(sysctl.keep_neighbours_without_carrier, self.name)
        if self.attached is None:
            await self._attach(self.name, mac=self.mac)
        await self._send_settings(self._role)
