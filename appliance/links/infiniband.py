"""Runs an InfiniBand link. It follows the port's state, and carries out what the link's SA state machine decides."""

import asyncio
from typing import Protocol

from appliance.config.model import InfinibandConfig
from appliance.config.scalars import DevicePort, Guid, Mode
from appliance.core.addresses import FULL_MEMBER, PARTITION_MASK, Gid, IPAddress, LinkAddress, format_guid
from appliance.core.errors import Refused, Waiting
from appliance.core.logs import log
from appliance.core.timers import Alarm, now
from appliance.core.varlink import Json
from appliance.fabric import discovery
from appliance.fabric.cm.connection import Endpoint
from appliance.fabric.mad import MadClass
from appliance.fabric.port import Port, PortState
from appliance.fabric.sa import events
from appliance.fabric.sa.notices import Notice
from appliance.fabric.sa.records import MemberRecord, PathRecord, mgid_for
from appliance.fabric.sa.subnet import Subnet
from appliance.links.link import Link
from appliance.linux.memberships import memberships, solicited_node
from appliance.linux.mirror import Mirror
from appliance.linux.neighbours import flush_neighbours
from appliance.linux.twins import infiniband_link_local, made_up_mac
from appliance.policy.decide import link_mtu
from appliance.runtime.dataplane import Dataplane
from appliance.runtime.runtime import Runtime
from appliance.runtime.varlink import Disconnected


class Listener(Protocol):
    def claim_partition(self, link: "InfinibandLink", port: Port, pkey: int) -> None: ...
    def fabric_changed(self, link: "InfinibandLink") -> None: ...
    def fabric_lost(self, link: str) -> None: ...
    def path_found(self, link: str, gid: Gid) -> None: ...
    def path_failed(self, link: str, gid: Gid) -> None: ...
    def prompt_hosts(self, link: str, gids: tuple[Gid, ...]) -> None: ...
    async def detach(self, link: str) -> None: ...


def partition_is_taken(holder: str, port: Port, pkey: int) -> Refused:
    return Refused(
        f"{holder} already uses partition {pkey & PARTITION_MASK:#06x} on {port.name}",
        'give each link its own "port:" or "pkey:"',
    )


class InfinibandLink(Link[InfinibandConfig]):
    KIND = "infiniband"
    STARTING = "joining the broadcast group"

    def __init__(
        self,
        config: InfinibandConfig,
        runtime: Runtime,
        dataplane: Dataplane,
        mirror: Mirror,
        attached: Json | None,
        listener: Listener,
    ) -> None:
        super().__init__(config, runtime, dataplane, mirror, attached)
        self.port: Port | None = None
        # `endpoint` and `subnet` are set only while the port is active and in the link's partition.
        self.endpoint: Endpoint | None = None
        self.subnet: Subnet | None = None
        # The dataplane already had these groups when applianced started.
        self.inherited_groups: set[Gid] = set()
        self._listener = listener
        self._all_ports: list[Port] = []
        self._received: set[IPAddress] = set()
        self._sent: set[IPAddress] = set()
        self._proxied: set[IPAddress] = set()
        self._alarm = Alarm(self._on_timer)
        self._fabric: Json | None = None  # the parameters of the last SetFabric
        self._must_register = self._must_rebuild = False
        runtime.ports.doubt()

    @property
    def broadcast(self) -> MemberRecord | None:
        return self.subnet.broadcast if self.subnet else None

    @property
    def mtu(self) -> int:
        return link_mtu(self.config, self.broadcast.ip_mtu if self.broadcast else None)

    @property
    def link_address(self) -> LinkAddress | None:
        if self.port is None or self.attached is None:
            return None
        return LinkAddress(self.attached["qpn"], self.port.gid, self.config.mode is not Mode.DATAGRAM)

    @property
    def port_states(self) -> dict[str, str]:
        """The state of each configured port when it was last read. Only the port in use reports its changes."""
        found = {str(each): discovery.find_port(self._all_ports, each) for each in self.config.ports}
        in_use = self.port and self.port.guid
        return {
            name: "down" if not port or port.state < PortState.ACTIVE else "active" if port.guid == in_use else "backup"
            for name, port in found.items()
        }

    @property
    def guids(self) -> set[int]:
        """The GUIDs of all the machine's ports, and those that the link's config names even if they are absent."""
        return {port.guid for port in self._all_ports} | {
            each.value for each in self.config.ports if isinstance(each, Guid)
        }

    @property
    def reason(self) -> str | None:
        if self.subnet is None or self._fabric is None:
            return str(self.error or (self.subnet and self.subnet.problem) or self.STARTING)
        return None

    def problems(self) -> list[str]:
        found = super().problems()
        if self.subnet and self.reason is None:
            for name in (name for name, state in self.port_states.items() if state == "down"):
                found.append(
                    f"backup port {name} is not active; check the cable, the switch port and the subnet manager"
                )
            for mgid, problem in self.subnet.groups.missing().items():
                found.append(f"cannot join group {mgid}: {problem}" if problem else f"joining group {mgid}")
        return found

    def warnings(self) -> list[str]:
        """Returns what the administrator should look at, although the link works."""
        if self.reason or self.subnet is None or self.endpoint is None:
            return []
        found = [f"{self.subnet.problem}; known peers carry on"] if self.subnet.problem else []
        if not self.subnet.port.pkeys[self.endpoint.pkey_index] & FULL_MEMBER:
            found.append(
                f"we are a limited member of partition {self.endpoint.pkey & PARTITION_MASK:#06x} and reach only "
                f"its full members; add {format_guid(self.subnet.port.guid)}=full to it in partitions.conf"
            )
        return found

    def close(self) -> None:
        super().close()
        self._alarm.cancel()
        self.subnet = self.endpoint = None

    # The port

    def on_port_event(self, reason: str) -> None:
        """Handles an event of the port. The caller must then ask for a reconcile, which reads the port again."""
        log.info("port event", link=self.name, reason=reason)
        self._must_register = True
        self._runtime.ports.doubt()
        if reason == "port_error":
            self._take_down()

    def wants(self, port: Port, pkey: int) -> bool:
        """Returns whether the link's config, which may just have changed, asks for this partition on this port."""
        is_named = not self.config.ports or any(discovery.find_port([port], each) for each in self.config.ports)
        return is_named and (self.config.pkey or port.pkeys[0]) | FULL_MEMBER == pkey

    def leave(self) -> None:
        if self.subnet:
            self.subnet.leave()
            self._carry_out()
        self._take_down()

    async def _reconcile(self) -> None:
        try:
            port = await self._find_port()
            endpoint = self._endpoint_on(port)
        except (Refused, Waiting):
            self._take_down()
            raise
        if self.endpoint and _identity(self.endpoint) != _identity(endpoint):
            self.leave()
        self.endpoint = endpoint
        if self.subnet is None:
            self.subnet = Subnet(port, endpoint.pkey, self._runtime.tids, self._runtime.counters)
            self._must_register = True
            if self.attached and self.attached["up"] and not self.subnet.resume(self.attached.pop("saved_state", "")):
                self._clear_fabric()
        if self._must_register or port.subnet_manager != self.subnet.port.subnet_manager:
            self._must_register = False
            self.subnet.register(now())
        self.subnet.port = port
        self.sync_memberships()
        self._send_fabric()

    async def _find_port(self) -> Port:
        """Chooses the link's port, and opens it both for MADs and in the dataplane."""
        if self.attached and self._must_rebuild:
            await self._listener.detach(self.name)
            self.attached = None
        self._must_rebuild = False
        self._all_ports = await self._runtime.ports.all()
        in_use = DevicePort(self.attached["device"], self.attached["port"]) if self.attached else None
        chosen = discovery.choose_port(self._all_ports, self.config.ports, in_use)
        port = self.port = await self._runtime.ports.with_pkeys(chosen)
        self.mac, self.link_local = made_up_mac(port.guid, self.name), infiniband_link_local(port.guid)
        if in_use not in {None, DevicePort(port.device, port.number)}:
            log.info("moving to another port", link=self.name, port=port.name)
            self._take_down()
            await self._listener.detach(self.name)
            self.attached = None
        await self._set_up_twin()
        self._runtime.mads.open(port)
        if self.attached is None:
            # The twin's neighbours have MACs that an earlier dataplane made up. A member has no twin, and its bridge
            # flushes the neighbours itself.
            if self.index:
                await self._runtime.kernel.run(flush_neighbours, self.index)
            receives = self._runtime.receive_rings.get(self.name)
            await self._attach(port.device, port=port.number, mac=self.mac, receives=receives)
            self._runtime.ports.doubt()  # The dataplane reports the port's events only from now on.
            port = self.port = await self._runtime.ports.with_pkeys(chosen)
        await self._send_settings()
        return port

    def _endpoint_on(self, port: Port) -> Endpoint:
        assert self.attached, "the port has been found"
        if port.state <= PortState.DOWN:
            raise Waiting(f"port {port.name} is down; check the cable and the switch port")
        if port.state < PortState.ACTIVE:
            raise Waiting(f"waiting for a subnet manager to activate port {port.name}; check that one is running")
        pkey = (self.config.pkey or port.pkeys[0]) | FULL_MEMBER
        index = port.pkey_index(pkey) if pkey & PARTITION_MASK else None
        if index is None:
            raise Waiting(
                f"port {port.name} is not in partition {pkey & PARTITION_MASK:#06x}; "
                f"add {format_guid(port.guid)}=full to it in the subnet manager's partitions.conf"
            )
        self._listener.claim_partition(self, port, pkey)
        return Endpoint(self.name, port, pkey, index, self.attached["qpn"])

    def _take_down(self) -> None:
        self._alarm.cancel()
        self.subnet = self.endpoint = None
        self._clear_fabric()

    def _clear_fabric(self) -> None:
        if self.attached and (self._fabric or self.attached["up"]):
            self._listener.fabric_lost(self.name)
            self._dataplane.post("ClearFabric", link=self.name)
            self.attached["up"] = False
        self._fabric = None
        self.inherited_groups.clear()

    def _send_fabric(self) -> None:
        if self.subnet is None or self.broadcast is None or self.endpoint is None:
            return
        fabric = {
            "gid": self.endpoint.port.gid,
            "pkey_index": self.endpoint.pkey_index,
            "qkey": self.broadcast.qkey,
            "broadcast": self.broadcast.mgid,
            "datagram_mtu": self.broadcast.ip_mtu,
            "offer_connected": self.config.mode is not Mode.DATAGRAM,
            "saved_state": self.subnet.saved_state,
        }
        if fabric != self._fabric:
            self._fabric = fabric
            self._dataplane.post("SetFabric", link=self.name, **fabric).add_done_callback(self._on_fabric_answer)
            self._listener.fabric_changed(self)
            self.announce()

    def _on_fabric_answer(self, answer: asyncio.Future[Json]) -> None:
        if (error := answer.exception()) and not isinstance(error, Disconnected):
            self.on_queue_pair_failed(str(error))

    def on_queue_pair_failed(self, reason: str) -> None:
        """Takes the link down, so that the next reconcile removes it from the dataplane and adds it again."""
        self._must_rebuild = True
        self._take_down()
        self.error = Refused(f"the dataplane cannot run the link: {reason}")
        self.log_state()

    # Groups and paths

    def forward_groups(self, received: set[IPAddress], sent: set[IPAddress], proxied: set[IPAddress]) -> None:
        """Sets the multicast groups that the link receives and sends for forwarding.

        The twin has joined the `proxied` groups on behalf of other hosts, and perhaps only for another member of its
        bridge. So the link does not join a group just for being among them.
        """
        if (received, sent, proxied) != (self._received, self._sent, self._proxied):
            self._received, self._sent, self._proxied = received, sent, proxied
            self.sync_memberships()

    def sync_memberships(self) -> None:
        if self.subnet and self.endpoint and self.twinned.index:
            # The groups of the virtual addresses are joined too, so that a takeover needs no subnet manager.
            own = [address.ip for address in self._runtime.own_addresses[self.twinned.name]] + self.twinned.virtual
            groups = memberships(self.twinned.index, own) - self._proxied | self._received
            self.subnet.groups.steady = {mgid_for(group, self.endpoint.pkey) for group in self._sent}
            self.subnet.groups.set_memberships({mgid_for(group, self.endpoint.pkey) for group in groups}, now())
            self._carry_out()

    def want_group(self, mgid: Gid) -> None:
        if self.broadcast and mgid == self.broadcast.mgid:
            self._set_group(self.broadcast, receive=True)
        elif self.subnet:
            self.subnet.groups.want_to_send(mgid, now())
            self._carry_out()

    def done_soliciting(self, address: IPAddress) -> None:
        """Leaves the group through which the address was resolved, since a subnet manager may allow a port few."""
        if address.version == 6 and self.subnet and self.endpoint:
            self.subnet.groups.done_sending(mgid_for(solicited_node(address), self.endpoint.pkey), now())
            self._carry_out()

    def _set_group(self, group: MemberRecord, receive: bool) -> None:
        assert self.port, "a group is joined on a port"
        self._dataplane.post("SetGroup", link=self.name, path=group.path_from(self.port), receive=receive)

    @property
    def understated_gbps(self) -> float | None:
        """The rate that the subnet manager gives our port, if that is too low. Its paths are then not paced."""
        return self.subnet.paths.understated_gbps if self.subnet else None

    def path_to(self, gid: Gid) -> PathRecord | None:
        return self.subnet.paths.record(gid) if self.subnet else None

    def want_path(self, gid: Gid) -> None:
        if self.subnet:
            self.subnet.paths.want(gid, now())
            self._carry_out()

    def refresh_path(self, gid: Gid) -> None:
        if self.subnet:
            self.subnet.paths.refresh(gid, now())
            self._carry_out()

    def invalidate_path(self, gid: Gid) -> None:
        if self.subnet:
            self.subnet.paths.invalidate(gid, now())
            self._carry_out()

    def adopt_path(self, record: PathRecord) -> None:
        if self.subnet and self.subnet.is_resumed:
            self.subnet.paths.adopt(record, now())
            self._carry_out()

    def on_notice(self, notice: Notice) -> None:
        if self.subnet:
            self.subnet.on_notice(notice, now())
            self._carry_out()

    def on_mad(self, mad: bytes) -> bool:
        """Handles a MAD from the SA, and returns whether it was for this link."""
        ours = self.subnet is not None and self.subnet.on_mad(mad, now())
        if ours:
            self._carry_out()
        return ours

    def _on_timer(self, time: float) -> None:
        if self.subnet:
            self.subnet.on_timer(time)
            self._carry_out()

    def _carry_out(self) -> None:
        while self.subnet and self.subnet.events:
            match self.subnet.events.popleft():
                case events.SendToSa(mad):
                    self._runtime.mads.send(MadClass.SA, self.subnet.port.subnet_manager, mad)
                case events.LinkJoined(broadcast):
                    self._on_joined(self.subnet, broadcast)
                case events.LinkLost():
                    self._clear_fabric()
                case events.GroupJoined(record, receive):
                    self._set_group(record, receive)
                case events.GroupGone(mgid):
                    self._dataplane.post("RemoveGroup", link=self.name, mgid=mgid)
                case events.PathFound(gid):
                    self._listener.path_found(self.name, gid)
                case events.PathFailed(gid):
                    self._listener.path_failed(self.name, gid)
                case events.PromptHosts(gids):
                    self._listener.prompt_hosts(self.name, gids)
        if self.subnet:
            self._alarm.set(self.subnet.deadline)
        if self.error is None:
            self.log_state()

    def _on_joined(self, subnet: Subnet, broadcast: MemberRecord) -> None:
        log.info("joined the broadcast group", link=self.name, mtu=broadcast.ip_mtu, mlid=f"{broadcast.mlid:#06x}")
        for mgid in self.inherited_groups - subnet.groups.missing().keys() - {broadcast.mgid}:
            self._dataplane.post("RemoveGroup", link=self.name, mgid=mgid)
        self.inherited_groups.clear()
        self._set_group(broadcast, receive=True)
        self._send_fabric()


def _identity(endpoint: Endpoint) -> tuple[object, ...]:
    """Returns the values on which all of a link's groups, paths and connections depend. A change invalidates them."""
    return endpoint.port.gid, endpoint.port.lid, endpoint.port.lmc, endpoint.pkey, endpoint.pkey_index
