"""Runs the open ports of an InfiniBand link, and carries out what their SA state machines decide.

One port is the primary. It has the link's multicast groups, and it defines the link's fabric: another port comes up
only once its subnet manager knows a path to the primary.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Protocol

from appliance.core.addresses import Gid, IPAddress
from appliance.core.errors import Refused
from appliance.core.logs import log
from appliance.core.timers import Alarm, now
from appliance.core.varlink import Json
from appliance.fabric.cm.connection import Endpoint
from appliance.fabric.mad import MadClass
from appliance.fabric.sa import events
from appliance.fabric.sa.subnet import Subnet
from appliance.fabric.sa.window import Window
from appliance.links.infiniband_groups import LinkGroups
from appliance.links.infiniband_paths import SeatedPaths
from appliance.links.infiniband_port import STEADY_AFTER, LinkPort
from appliance.runtime.dataplane import Dataplane
from appliance.runtime.runtime import Runtime
from appliance.runtime.varlink import Disconnected

# A host stays where it is if the subnet manager gives no path from its new port. So the spread is checked again after a
# pause that grows from the first of these times to the second.
_FIRST_CHECK, _LAST_CHECK = 20.0, 600.0


class Listener(Protocol):
    hosts_on_workers: Counter[int]

    def port_up(self, endpoint: Endpoint) -> None: ...
    def port_lost(self, link: str, slot: int, hosts: list[Gid]) -> None: ...
    def path_found(self, link: str, gid: Gid) -> None: ...
    def path_failed(self, link: str, gid: Gid) -> None: ...
    def prompt_hosts(self, link: str, gids: tuple[Gid, ...]) -> None: ...


class PortBond:
    def __init__(
        self,
        link: str,
        vrf: str | None,
        runtime: Runtime,
        dataplane: Dataplane,
        listener: Listener,
        read_own_groups: Callable[[], set[IPAddress] | None],
        on_change: Callable[[], None],
    ) -> None:
        self.ports: dict[int, LinkPort] = {}  # by slot
        self.paths = SeatedPaths(self.ports, listener.hosts_on_workers, runtime.counters, self.carry_out)
        self.groups = LinkGroups(link, dataplane, read_own_groups, self.carry_out)
        self.offers_connected = False
        self.inherited_primary: int | None = None
        self._link = link
        self._vrf = vrf
        self._runtime = runtime
        self._dataplane = dataplane
        self._listener = listener
        self._on_change = on_change
        self._check_at, self._check_after = math.inf, _FIRST_CHECK
        self._alarm = Alarm(lambda _: self.review())

    @property
    def primary(self) -> LinkPort | None:
        return self.groups.port

    @property
    def is_up(self) -> bool:
        return any(port.fabric for port in self.ports.values())

    def add(self, attached: Json) -> None:
        self.ports[attached["slot"]] = LinkPort(attached, self._on_timer)

    def close(self) -> None:
        self._alarm.cancel()
        for port in self.ports.values():
            port.forget_subnet()

    # Changes of one port. The caller must then call `review`.

    def follow(self, port: LinkPort, endpoint: Endpoint) -> None:
        """Registers an active port with the subnet manager, unless it is registered as it is now."""
        if port.is_changed_by(endpoint):
            self.leave(port)
        port.endpoint, port.error = endpoint, None
        if port.subnet is None:
            window = Window(self._runtime.sa_requests[endpoint.port.guid], self._link, self._vrf)
            port.subnet = Subnet(endpoint.port, endpoint.pkey, self._runtime.tids, window, self._runtime.counters)
            port.must_register = True
            port.is_trusted = port.attached["up"] and port.subnet.resume(port.attached.pop("saved_state", ""))
            if not port.is_trusted:
                self._clear_fabric(port)
        if port.must_register or endpoint.port.subnet_manager != port.subnet.port.subnet_manager:
            port.must_register = False
            port.subnet.register(now())
        port.subnet.port = endpoint.port

    def leave(self, port: LinkPort) -> None:
        if port.subnet:
            port.subnet.leave()
            self.carry_out(port)
        self.take_down(port)

    def take_down(self, port: LinkPort) -> None:
        port.forget_subnet()
        self._clear_fabric(port)

    def fail(self, port: LinkPort, reason: str) -> None:
        """Takes the port down, so that the next reconcile removes it from the dataplane and adds it again."""
        port.must_rebuild = True
        self.take_down(port)
        port.error = Refused(f"the dataplane cannot run port {port.place}: {reason}")

    def _clear_fabric(self, port: LinkPort) -> None:
        if port is self.primary:
            self.groups.move_to(None)
        if port.attached["up"]:
            port.attached["up"], port.fabric, port.steady_at, port.has_failed = False, None, None, True
            self._listener.port_lost(self._link, port.slot, self.paths.close_port(port.slot))
            self._dataplane.post("ClearFabric", link=self._link, slot=port.slot)
            if port.slot == self.inherited_primary:
                self.groups.inherited.clear()

    # All ports together

    def review(self) -> None:
        """Chooses the primary, brings up the ports that are ready, and decides which of them take hosts."""
        primary = self._choose_primary()
        if primary is not self.primary:
            self.groups.move_to(primary)
        if primary and primary.subnet and primary.broadcast:
            primary.is_trusted = True
            primary.subnet.look_for(None, now())
            for port in self.ports.values():
                port.compare_with(primary, now())
                self._send_fabric(port)
        self._offer_ports()
        self._on_change()
        for port in list(self.ports.values()):
            self.carry_out(port)

    def _choose_primary(self) -> LinkPort | None:
        """The first port decides the fabric, so at a start the others wait for it unless it cannot join."""
        if self.primary and self.primary.broadcast:
            return self.primary

        def rank(port: LinkPort) -> tuple[bool, ...]:
            is_stuck = not port.broadcast and bool(port.subnet and port.subnet.problem)
            return not (port.is_trusted and port.broadcast), is_stuck, port.slot != self.inherited_primary

        candidates = [port for port in self.ports.values() if port.subnet and not port.foreign]
        return min(candidates, key=rank) if candidates else None

    def _send_fabric(self, port: LinkPort) -> None:
        if not (port.is_trusted and port.subnet and port.broadcast and port.endpoint):
            return
        fabric = {
            "gid": port.endpoint.port.gid,
            "pkey_index": port.endpoint.pkey_index,
            "qkey": port.broadcast.qkey,
            "broadcast": port.broadcast.mgid,
            "datagram_mtu": port.broadcast.ip_mtu,
            "offer_connected": self.offers_connected,
            "saved_state": port.subnet.saved_state,
        }
        if fabric == port.fabric:
            return
        if port.fabric is None and not self.paths.seats.on_ports[port.slot]:
            port.steady_at = now() + STEADY_AFTER
        port.fabric, port.attached["up"] = fabric, True
        answer = self._dataplane.post("SetFabric", link=self._link, slot=port.slot, **fabric)
        answer.add_done_callback(partial(self._on_fabric_answer, port))
        self._listener.port_up(port.endpoint)

    def _on_fabric_answer(self, port: LinkPort, answer: asyncio.Future[Json]) -> None:
        if (error := answer.exception()) and not isinstance(error, Disconnected) and port.subnet:
            self.fail(port, str(error))
            self.review()

    def _offer_ports(self) -> None:
        up = [port for port in self.ports.values() if port.fabric]
        steadied = [port for port in up if port.steady_at is not None and port.steady_at <= now()]
        for port in steadied:
            port.steady_at = None
        # If every port is on trial, there is nothing better to wait for.
        if all(port.is_on_trial for port in up):
            for port in up:
                port.has_failed = False
        self.paths.seats.offers = {port.slot: port.offer for port in up if not port.is_on_trial}
        for gid in self.paths.seats.stranded() if up else ():
            self.paths.want(gid)
        if steadied or self._check_at <= now():
            self._even_out(_FIRST_CHECK if steadied else min(2 * self._check_after, _LAST_CHECK))
        deadlines = [self._check_at, *(port.steady_at for port in up if port.steady_at is not None)]
        self._alarm.set(min(deadlines) if min(deadlines) < math.inf else None)

    def _even_out(self, check_after: float) -> None:
        self._check_at, self._check_after = math.inf, check_after
        if count := self.paths.even_out():
            self._check_at = now() + check_after
            log.info("spreading hosts over the ports", link=self._link, hosts=count)

    # The subnet manager

    def on_mad(self, mad: bytes) -> bool:
        """Handles a MAD from the SA, and returns whether it was for this link."""
        for port in self.ports.values():
            if port.subnet and port.subnet.on_mad(mad, now()):
                self.carry_out(port)
                return True
        return False

    def _on_timer(self, port: LinkPort, time: float) -> None:
        if port.subnet:
            port.subnet.on_timer(time)
            self.carry_out(port)

    def carry_out(self, port: LinkPort) -> None:
        while port.subnet and port.subnet.events:
            self._perform(port, port.subnet, port.subnet.events.popleft())
        if port.subnet:
            port.alarm.set(port.subnet.deadline)
        if port.subnet and port.subnet.problem != port.reviewed_problem:
            port.reviewed_problem = port.subnet.problem
            self.review()

    def _perform(self, port: LinkPort, subnet: Subnet, event: events.SaEvent) -> None:
        match event:
            case events.SendToSa(mad):
                self._runtime.mads.send(MadClass.SA, subnet.port.subnet_manager, mad)
            case events.LinkJoined(broadcast):
                details = {"port": subnet.port.name, "mtu": broadcast.ip_mtu, "mlid": f"{broadcast.mlid:#06x}"}
                log.info("joined the broadcast group", link=self._link, **details)
                if port is self.primary:
                    self.groups.on_joined(broadcast)
                self.review()
            case events.LinkLost():
                self._clear_fabric(port)
                self.review()
            case events.LookedFor(is_found) if self.primary:
                port.on_looked_for(self.primary, is_found)
                self.review()
            case events.GroupJoined(record, receive) if port is self.primary:
                self.groups.put(record, receive)
            case events.GroupGone(mgid) if port is self.primary:
                self.groups.remove(mgid)
            case events.PathFound(gid) if self.paths.on_answer(port, gid, is_found=True):
                self._listener.path_found(self._link, gid)
            case events.PathFailed(gid) if self.paths.on_answer(port, gid, is_found=False):
                self._listener.path_failed(self._link, gid)
            case events.PromptHosts(gids):
                self._listener.prompt_hosts(self._link, gids)
