"""Runs an InfiniBand link. It opens the ports that the config names, and follows their states."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Protocol

from appliance.config.model import InfinibandConfig
from appliance.config.scalars import DevicePort, Guid, InfinibandBond, Mode
from appliance.core.addresses import FULL_MEMBER, PARTITION_MASK, Gid, IPAddress, LinkAddress, Seat
from appliance.core.errors import Refused, Waiting
from appliance.core.limits import MAX_PORTS
from appliance.core.logs import log
from appliance.core.varlink import Json
from appliance.fabric import discovery
from appliance.fabric.port import Port, PortState
from appliance.fabric.sa.records import MemberRecord
from appliance.hardware import topology
from appliance.links import infiniband_bond
from appliance.links.infiniband_port import LinkPort
from appliance.links.link import Link
from appliance.linux.mirror import Mirror
from appliance.linux.neighbours import flush_neighbours
from appliance.linux.twins import infiniband_link_local, made_up_mac
from appliance.policy.buffers import shares_rings
from appliance.policy.decide import explicit_mtu, link_mtu
from appliance.runtime.dataplane import Dataplane
from appliance.runtime.runtime import Runtime
from appliance.runtime.varlink import Disconnected


class Listener(infiniband_bond.Listener, Protocol):
    def claim_partition(self, link: "InfinibandLink", port: Port, pkey: int) -> None: ...
    def has_adapter_open(self, device: str) -> bool: ...
    def fabric_changed(self, link: "InfinibandLink") -> None: ...
    async def close_connections(self, link: str, slot: int) -> None: ...
    async def detach(self, link: str) -> None: ...


def partition_is_taken(holder: str, port: Port, pkey: int) -> Refused:
    return Refused(
        f"{holder} already uses partition {pkey & PARTITION_MASK:#06x} on {port.name}",
        'give each link its own "port:" or "pkey:"',
    )


def _place(port: Port) -> DevicePort:
    return DevicePort(port.device, port.number)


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
        self.bond = infiniband_bond.PortBond(
            self.name, config.vrf, runtime, dataplane, listener, self._own_groups, self._on_change
        )
        self.paths, self.groups = self.bond.paths, self.bond.groups
        self.backups: list[Port] = []  # Under active-backup, these ports are open only for asking the subnet manager.
        self.silent_ports: set[int] = set()  # the GUIDs of the ports that pass nothing
        self._abandoned: set[int] = set()  # those of them that the link has left
        self.has_connecting_hosts = False  # Some hosts may connect although the link is in datagram mode.
        self._listener = listener
        self._all_ports: list[Port] = []
        self._wanted: list[Port] = []
        self._told: object = None  # what hosts and peers were last told about the link, while it is up
        for port in attached["ports"] if attached else ():
            self.bond.add(port)

    def inherit(self, groups: Iterable[Json], peers: Iterable[Json]) -> None:
        """Takes over the groups and the seats that the dataplane had when applianced started."""
        for group in groups:
            self.groups.inherited.add(Gid(group["mgid"]))
            self.bond.inherited_primary = group["slot"]
        for peer in (peer for peer in peers if "slot" in peer):
            self.paths.seats.place(LinkAddress.parse(peer["link_address"]).gid, Seat(peer["slot"], peer["worker"]))

    @property
    def ports(self) -> list[LinkPort]:
        return list(self.bond.ports.values())

    @property
    def lead(self) -> LinkPort | None:
        """The port that stands for the link: the primary, or else the one that has come furthest."""
        read = ((port.port.state, port) for port in self.ports if port.port)
        return self.bond.primary or max(read, key=lambda each: each[0], default=(0, None))[1]

    @property
    def port(self) -> Port | None:
        return self.lead.port if self.lead else next(iter(self._wanted), None)

    @property
    def gbps(self) -> float:
        """The speed of the ports that are up, or while there are none, of the port that stands for the link."""
        return sum(port.offer.gbps for port in self.ports if port.fabric) or (self.port.rate_gbps if self.port else 0)

    @property
    def has_told_its_hosts(self) -> bool:
        """Whether the link that we have inherited has spread its hosts, and has told them all that the config says."""
        attached, addresses = self.attached or {}, {str(each.ip) for each in self.twinned.config.addresses}
        return (
            sum(len(port.attached["qpns"]) for port in self.ports) > 1
            and attached["up"]
            and attached["offer_connected"] == self._offers_connected
            and addresses.issubset(attached["routers"])
        )

    @property
    def broadcast(self) -> MemberRecord | None:
        return self.bond.primary.broadcast if self.bond.primary else None

    @property
    def mtu(self) -> int:
        return link_mtu(self.config, self.broadcast.ip_mtu if self.broadcast else None)

    @property
    def largest_mtu(self) -> int:
        return explicit_mtu(self.config) if self.has_connecting_hosts else self.mtu

    @property
    def link_address(self) -> LinkAddress | None:
        """The address that the link's broadcasts name."""
        return self._address(self.lead, self.lead.attached["qpn"]) if self.lead else None

    def link_address_of(self, seat: Seat) -> LinkAddress | None:
        own = self.bond.ports[seat.slot]
        return self._address(own, own.attached["qpns"][seat.worker])

    def _address(self, own: LinkPort, qpn: int) -> LinkAddress | None:
        return LinkAddress(qpn, own.port.gid, self._offers_connected) if own.port else None

    @property
    def _offers_connected(self) -> bool:
        return self.config.mode is not Mode.DATAGRAM

    @property
    def port_states(self) -> dict[str, str]:
        """The state of each configured port when it was last read. Only an open port reports its changes."""
        return {str(each): self._state_of(discovery.find_port(self._all_ports, each)) for each in self.config.ports}

    @property
    def absent_ports(self) -> list[str]:
        """The ports that the link should have open beside its others, but has not."""
        wanted = self.config.ports if self.config.bond is InfinibandBond.BALANCE else ()
        opened = [own.port for own in self.ports if own.port]
        return [str(each) for each in wanted if not discovery.find_port(opened, each)]

    def state_of(self, own: LinkPort) -> str:
        return "silent" if own.port and own.port.guid in self.silent_ports else own.state

    def _state_of(self, port: Port | None) -> str:
        if self.config.bond is InfinibandBond.BALANCE:
            return next((self.state_of(own) for own in self.ports if port and own.place == _place(port)), "down")
        if not port or port.state < PortState.ACTIVE:
            return "down"
        if port.guid in self.silent_ports:
            return "silent"
        return "active" if self.port and port.guid == self.port.guid else "backup"

    @property
    def guids(self) -> set[int]:
        """The GUIDs of all the machine's ports, and those that the link's config names even if they are absent."""
        return {port.guid for port in self._all_ports} | {
            each.value for each in self.config.ports if isinstance(each, Guid)
        }

    @property
    def reason(self) -> str | None:
        if self.bond.is_up:
            return None
        if self.bond.primary:
            return str(self.error or self.bond.primary.problem or self.STARTING)
        # A foreign port never takes over, which is the first thing to know if the link is down beside one.
        problems = *(port.foreign for port in self.ports), self.error, *(port.problem for port in self.ports)
        return str(next(filter(None, problems), self.STARTING))

    def problems(self) -> list[str]:
        found = super().problems()
        return found if self.reason else list(dict.fromkeys(found + self._port_problems() + self.groups.problems()))

    def _port_problems(self) -> list[str]:
        if self.config.bond is InfinibandBond.BALANCE:
            absent = [each for each in self.config.ports if not discovery.find_port(self._all_ports, each)]
            return [
                *(
                    f"port {each} is missing; check that its adapter is present and set to InfiniBand"
                    for each in absent
                ),
                *(port.problem or f"joining on port {port.place}" for port in self._heard_ports if not port.fabric),
            ]
        return [
            f"backup port {name} is not active; check the cable, the switch port and the subnet manager"
            for name, state in self.port_states.items()
            if state == "down"
        ]

    def warnings(self) -> list[str]:
        """Returns what the administrator should look at, although the link works."""
        return list(dict.fromkeys(warning for port in self._heard_ports for warning in port.warnings()))

    @property
    def _heard_ports(self) -> list[LinkPort]:
        """Leaves out the ports that pass nothing, since the subnet manager is not to blame for its silence there."""
        return [port for port in self.ports if self.state_of(port) != "silent"]

    def close(self) -> None:
        super().close()
        self.bond.close()

    # Events

    def on_port_event(self, place: DevicePort, reason: str) -> None:
        """Handles an event of any port. The caller must then ask for a reconcile, which reads the port again."""
        for port in (port for port in self.ports if port.place == place):
            log.info("port event", link=self.name, port=str(place), reason=reason)
            port.must_register = True
            self._runtime.ports.doubt()
            if reason == "port_error":
                self.bond.take_down(port)
                port.error = Waiting(f"port {place} is down; check the cable and the switch port")
                self.bond.review()

    def on_port_failed(self, slot: int, reason: str) -> None:
        if port := self.bond.ports.get(slot):
            self.bond.fail(port, reason)
            self.bond.review()

    def _on_change(self) -> None:
        """Hosts need a broadcast only when the link comes up or changes as a whole. The rest is done by unicast."""
        broadcast = self.broadcast if self.bond.is_up else None
        told, self._told = self._told, broadcast and (broadcast.qkey, broadcast.ip_mtu, self.bond.offers_connected)
        if self._told is None:
            self.twinned.is_quiet = False
        elif self._told != told:
            self._listener.fabric_changed(self)
            self.announce()
        if self.error is None or self.bond.is_up or told:
            self.log_state()

    def _own_groups(self) -> set[IPAddress] | None:
        # The groups of the virtual addresses are joined too, so that a takeover needs no subnet manager.
        own = [address.ip for address in self._runtime.own_addresses[self.twinned.name]] + self.twinned.virtual
        index = self.twinned.index
        return self._runtime.memberships.of(index, own, self.groups.sync) if index else None

    def wants(self, port: Port, pkey: int) -> bool:
        """Returns whether the link's config, which may just have changed, asks for this partition on this port."""
        is_named = not self.config.ports or any(discovery.find_port([port], each) for each in self.config.ports)
        return is_named and (self.config.pkey or port.pkeys[0]) | FULL_MEMBER == pkey

    def leave(self, ports: Iterable[LinkPort]) -> None:
        for port in ports:
            self.bond.leave(port)
        self.bond.review()

    def abandon(self, own: LinkPort) -> None:
        """Moves the hosts off a port that passes nothing. The caller must then ask for a reconcile.

        A port of a balanced link goes on trying to join, and so comes back by itself.
        """
        if self.config.bond is InfinibandBond.BALANCE:
            self.bond.take_down(own)
            self.bond.review()
        elif own.port:
            self._abandoned.add(own.port.guid)

    # Reconciling

    async def _reconcile(self) -> None:
        try:
            refusals = await self._open_ports()
        except Disconnected:
            raise
        except (Refused, Waiting):
            for port in self.ports:
                self.bond.take_down(port)
            self.bond.review()
            raise
        self.bond.offers_connected = self._offers_connected
        for port in self.ports:
            self._follow(port)
        self.bond.review()
        self.groups.sync()
        if refusals := refusals + [port.error for port in self.ports if isinstance(port.error, Refused)]:
            raise refusals[0]
        if not any(port.subnet for port in self.ports) and self.lead and self.lead.error:
            raise self.lead.error

    def _follow(self, port: LinkPort) -> None:
        if port.must_rebuild:  # It has failed while the ports were being read.
            return
        try:
            endpoint = port.endpoint_in(self.name, self.config.pkey)
            self._listener.claim_partition(self, endpoint.port, endpoint.pkey)
        except (Refused, Waiting) as error:
            self.bond.take_down(port)
            port.error = error
        else:
            self.bond.follow(port, endpoint)

    async def _open_ports(self) -> list[Refused]:
        """Opens the wanted ports, for MADs and in the dataplane, and closes the others. Returns what has failed."""
        await self._close_ports([port for port in self.ports if port.must_rebuild])
        self._all_ports = await self._runtime.ports.all()
        self._abandoned &= self.silent_ports
        in_use = [port.place for port in self.ports]
        self._wanted = discovery.choose_ports(self._all_ports, self.config, in_use, self._abandoned)
        places = [*map(_place, self._wanted)]
        unwanted = [port for port in self.ports if port.place not in places]
        if unwanted:
            log.info("leaving a port", link=self.name, port=str(unwanted[0].place))
            for port in self.ports:  # The port that they could not reach may be the one that goes.
                port.foreign = None
        await self._close_ports(unwanted)
        await self._attach_link()

        refusals = []
        for wanted in self._wanted:
            try:
                self._runtime.mads.open(wanted)
                if _place(wanted) not in (port.place for port in self.ports):
                    await self._add_port(wanted)
            except Disconnected:
                raise
            except (Refused, Waiting) as error:
                if len(self._wanted) == 1:
                    raise
                refusals.append(Refused(str(error)))
        for port in self.ports:
            port.port = await self._runtime.ports.with_pkeys(self._wanted[places.index(port.place)])
        await self._open_backups()
        await self._send_settings()
        return refusals

    async def _open_backups(self) -> None:
        named = filter(None, (discovery.find_port(self._all_ports, each) for each in self.config.ports))
        backups = []
        for port in (port for port in named if port not in self._wanted and port.state >= PortState.ACTIVE):
            with suppress(Refused, Waiting):  # It will say why once the link needs it.
                self._runtime.mads.open(port)
                backups.append(await self._runtime.ports.with_pkeys(port))
        self.backups = backups

    async def _close_ports(self, ports: list[LinkPort]) -> None:
        if not ports:
            return
        self.leave(ports)
        if len(ports) == len(self.ports):
            await self._listener.detach(self.name)
            self.bond.ports.clear()
            self.attached = None
            return
        for port in ports:
            await self._listener.close_connections(self.name, port.slot)
            await self._dataplane.call("RemovePort", link=self.name, slot=port.slot)
            del self.bond.ports[port.slot]

    async def _attach_link(self) -> None:
        """The twin's MAC and link-local address come from one port's GUID, and stay the same when that port goes."""
        guid = int(self.attached["saved_state"]) if self.attached else self._wanted[0].guid
        self.mac, self.link_local = made_up_mac(guid, self.name), infiniband_link_local(guid)
        await self._set_up_twin()
        if self.attached is None:
            # The twin's neighbours have MACs that an earlier dataplane made up. A member has no twin, and its bridge
            # flushes the neighbours itself.
            if self.index:
                await self._runtime.kernel.run(flush_neighbours, self.index)
            await self._attach(self.name, mac=self.mac, saved_state=str(guid))

    async def _add_port(self, wanted: Port) -> None:
        runtime = self._runtime
        place = await asyncio.to_thread(topology.infiniband_attachment, runtime.sysfs, wanted.device, wanted.number)
        slot = min(set(range(MAX_PORTS)) - self.bond.ports.keys())
        rings = {
            "workers": runtime.workers_by_node.get(place.node),
            "receives": runtime.receive_rings.get(self.name),
            "shares_rings": shares_rings(self.config),
        }
        try:
            added = await self._dataplane.call(
                "AddPort", link=self.name, slot=slot, device=wanted.device, port=wanted.number, **rings
            )
        except Disconnected:
            raise
        except Refused as refusal:
            raise Refused(f"the dataplane cannot open {wanted.device}: {refusal.message}") from None
        is_first = not self._listener.has_adapter_open(wanted.device)
        self.bond.add(added["port"])
        if is_first:
            runtime.ports.doubt()  # The dataplane reports the adapter's events only from now on.
