"""Holds the parts of the gateway for one session with the dataplane, and passes events between them."""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from ipaddress import ip_address, ip_interface

from appliance.config.claims import Pool, VirtualAddress, VirtualGroup
from appliance.config.model import Config, EthernetConfig
from appliance.config.scalars import DevicePort
from appliance.core.addresses import Gid, IPAddress, IPNetwork, LinkAddress, format_guid
from appliance.core.errors import Refused
from appliance.core.timers import wait_until
from appliance.core.varlink import Json
from appliance.fabric.cm.connection import Endpoint
from appliance.fabric.port import Port
from appliance.fabric.umad import Received
from appliance.gateway.fib_sync import FibSync
from appliance.gateway.hooks import SessionHooks
from appliance.gateway.load import Load
from appliance.gateway.next_hop_monitor import NextHopMonitor
from appliance.links.bridge import Bridge
from appliance.links.ethernet import EthernetLink
from appliance.links.infiniband import InfinibandLink, partition_is_taken
from appliance.linux.mirror import Mirror, NeighbourKey
from appliance.peers import dispatch
from appliance.peers.peers import Peers
from appliance.peers.resolver import Resolver
from appliance.policy.addresses import pool_groups, pools_by_link
from appliance.policy.decide import Decision, decide
from appliance.policy.overload import Overload
from appliance.runtime.dataplane import Dataplane
from appliance.runtime.runtime import Runtime
from appliance.runtime.varlink import Disconnected

_CLOSE_TIMEOUT = 15.0
# A failed link is rebuilt after this delay, so that an adapter that keeps failing does not keep us busy.
_REBUILD_DELAY = 0.2
_FABRIC_EVENTS = {"peer_seen", "path_wanted", "connection_wanted", "port_failed", "group_wanted", "memberships_changed"}


class Gateway:
    def __init__(self, runtime: Runtime, dataplane: Dataplane) -> None:
        self.runtime = runtime
        self.dataplane = dataplane
        self.config = Config()
        self.links: dict[str, EthernetLink | InfinibandLink] = {}
        self.bridges: dict[str, Bridge] = {}
        self.mirror = Mirror(runtime.kernel, runtime.counters)
        self.resolver = Resolver(runtime, dataplane, self.mirror, self.vrf_of)
        self.fib = FibSync(dataplane, self.mirror, self.decide)
        self.next_hops = NextHopMonitor(runtime, self.mirror, self.resolver, self._down_links)
        self.peers = Peers(runtime, dataplane, self.resolver, self.fib.revise_neighbours)
        self.connections = self.peers.connections
        self.hosts_on_workers: Counter[int] = Counter()
        self.load = Load()
        self.overload = Overload()
        self._partitions: dict[tuple[int, int], str] = {}  # the link that last claimed each port's GUID and P_Key
        self.reconcile_wanted = asyncio.Event()
        self.drift_suspected = asyncio.Event()
        self.unrestored: str | None = None  # what was removed by hand, and could not be put back
        self.served: set[str] = set()  # the links and bridges whose routes and neighbours the dataplane has been given
        self.hooks: Sequence[SessionHooks] = ()
        self.held_pools: list[Pool] = []  # the pools that we answer for
        # Hosts may be using us for these virtual addresses. It is None until the feature `redundancy` has decided.
        self.served_addresses: set[VirtualAddress] | None = None
        self.management_index: int | None = None  # the interface index of the management port
        self.learning_links: Collection[str] = ()  # On these, the dataplane passes IGMP and MLD reports to us.

    @property
    def infiniband_links(self) -> Iterable[InfinibandLink]:
        return [link for link in self.links.values() if isinstance(link, InfinibandLink)]

    @property
    def infiniband_ports(self) -> list[Port]:
        """The ports that links have open, each once."""
        return list(
            {own.port.guid: own.port for link in self.infiniband_links for own in link.ports if own.port}.values()
        )

    @property
    def infiniband_guids(self) -> frozenset[int]:
        return frozenset(guid for link in self.infiniband_links for guid in link.guids if guid)

    @property
    def links_and_bridges(self) -> dict[str, EthernetLink | InfinibandLink | Bridge]:
        return {**self.links, **self.bridges}

    @property
    def is_refilling(self) -> bool:
        """Whether a link that has just been opened, as after a reset of its port, still lacks its routes."""
        return any(link.attached and name not in self.served for name, link in self.links_and_bridges.items())

    def find(self, name: str) -> EthernetLink | InfinibandLink | Bridge | None:
        return self.links.get(name) or self.bridges.get(name)

    def vrf_of(self, name: str) -> str | None:
        link = self.find(name)
        return link.config.vrf if link else None

    def _down_links(self) -> frozenset[str]:
        return frozenset(name for name, link in self.links_and_bridges.items() if link.reason)

    def name_of(self, mac: str) -> str:
        """Returns a neighbour's name for messages. That is the GUID for a peer, since its MAC is made up."""
        peer = self.peers.by_mac.get(mac)
        return format_guid(peer.address.guid) if peer else mac

    def is_on_link(self, key: NeighbourKey) -> bool:
        """Returns whether a neighbour could have this address: it is in a subnet of the twin, and is not ours."""
        own, address = self.mirror.addresses.get(key[0], ()), key[1]
        return any(address in each.network for each in own) and all(address != each.ip for each in own)

    def witnesses_on(self, twin: str) -> list[IPAddress]:
        found = self.find(twin)
        links = found.members if isinstance(found, Bridge) else [found] if found else []
        return [each for link in links for each in link.witnesses]

    def partner_macs(self) -> set[str | None]:
        known = map(self.mirror.neighbours.get, self.runtime.pairing.partner_addresses())
        return {each.mac for each in known if each}

    def virtual_addresses(self, group: VirtualGroup) -> set[VirtualAddress]:
        """Returns those of the group's addresses that we hold as its master."""
        if group.is_balanced:
            return {each for each in group.addresses if each.address in self.mirror.loopback}
        present = {
            VirtualAddress(each.ip, name) for name in group.links for each in self.mirror.addresses.get(name, ())
        }
        return present.intersection(group.addresses)

    @property
    def mastered(self) -> set[int]:
        """The IDs of the groups of which we are master."""
        return {group.id for group in self.config.virtual_groups if self.virtual_addresses(group)}

    @property
    def standing_by(self) -> set[str]:
        """The twins whose first group of virtual addresses we do not hold."""
        first = {name: group for group in reversed(self.config.virtual_groups) for name in group.links}
        mastered = self.mastered
        return {name for name, group in first.items() if group.id not in mastered}

    async def hold_pools(self) -> None:
        """Puts NAT pools and balanced addresses on their twins. In a group, only the master holds a NAT pool."""
        config, mastered = self.config, self.mastered
        self.held_pools = [
            pool
            for pool in config.pools
            if not config.virtual_groups or any(group.id in mastered for group in pool_groups(config, pool))
        ]
        held = pools_by_link(self.held_pools)
        for link in [link for link in self.links_and_bridges.values() if link.pool]:
            balanced = (ip_interface(each) for each in link.balanced if self._serves(VirtualAddress(each, link.name)))
            await link.hold_pool(config.pool_on(link.name, held[link.name]).union(balanced))

    def _serves(self, virtual: VirtualAddress) -> bool:
        if self.served_addresses is None:
            return ip_interface(virtual.address) in self.mirror.addresses.get(virtual.link, ())
        return virtual in self.served_addresses

    async def follow_roles(self) -> None:
        """Updates the pools and tells the features. Call it whenever the virtual addresses may have moved."""
        with suppress(Refused):  # If a twin has gone, the next reconcile restores it.
            await self.hold_pools()
        for hooks in self.hooks:
            hooks.on_roles_changed()

    def on_announce(self, twin: str) -> None:
        for hooks in self.hooks:
            hooks.on_announce(twin)

    def close(self) -> None:
        for hooks in self.hooks:
            hooks.close()
        for link in self.links_and_bridges.values():
            link.close()

    def decide(self, key: NeighbourKey, mac: str) -> Decision | None:
        name, address = key
        if ethernet := self._ethernet_with(name, mac):
            return decide(self.peers.rules, ethernet, address)
        peer = self.peers.by_mac.get(mac)
        return self.peers.decide(peer, address) if peer and peer.link.twinned is self.find(name) and peer.sent else None

    def _ethernet_with(self, name: str, mac: str) -> EthernetConfig | None:
        """Returns the config of the Ethernet link that applies to a neighbour, or None if it is not on Ethernet."""
        link = self.find(name)
        if isinstance(link, Bridge) and mac not in self.peers.by_mac:
            return link.widest_ethernet
        return link.config if isinstance(link, EthernetLink) else None

    # Events from the dataplane

    async def follow_events(self) -> None:
        async for event in self.dataplane.events():
            link = self.find(event.get("link") or "")
            match event["type"]:
                case "link_changed":
                    await self._read_carrier(event["link"])
                    if link and link.bridge:
                        await self._read_carrier(link.bridge.name)
                case "neighbour_wanted" if link:
                    self._on_neighbour_wanted((link.name, ip_address(event["address"])))
                case "neighbour_stale" if link:
                    self.resolver.resolve_anew((link.name, ip_address(event["address"])))
                case "port_changed":
                    self._on_port_changed(event)
                case "connection_established" | "connection_failed" | "connection_closed":
                    self.connections.on_event(event)
                case kind if kind in _FABRIC_EVENTS:
                    if isinstance(link, InfinibandLink):
                        self._on_fabric_event(link, event)
                case _:
                    for hooks in self.hooks:
                        hooks.on_event(event)
        raise Disconnected

    async def _read_carrier(self, name: str) -> None:
        attached, link = (await self.dataplane.call("GetLink", name=name)).get("link"), self.find(name)
        if not (attached and link and link.attached):
            return
        if isinstance(link, EthernetLink):
            had_failed = link.failure
            link.on_state(attached)
            if link.failure and not had_failed:
                self._on_port_failure(attached)
        elif isinstance(link, Bridge):
            for address, mac in (await link.on_state(attached)).items():
                if mac not in self.peers.by_mac:
                    self.resolver.resolve((link.name, address))

    def _on_port_failure(self, failed: Json) -> None:
        """A port is opened again only after all its links have gone, so this does not wait for their own events."""
        for link in self.links.values():
            if isinstance(link, EthernetLink) and link.attached and link.attached["device"] == failed["device"]:
                link.on_state(link.attached | {"up": False, "failure": failed["failure"]})
        self._rebuild_soon()

    def _rebuild_soon(self) -> None:
        asyncio.get_running_loop().call_later(_REBUILD_DELAY, self.reconcile_wanted.set)

    def _on_neighbour_wanted(self, key: NeighbourKey) -> None:
        known = self.mirror.neighbours.get(key)
        if key not in self.fib.neighbours and not self.fib.has_room_in(self.vrf_of(key[0])):
            self.runtime.counters["neighbour_overflows"] += 1
            self.dataplane.post("FailNeighbour", link=key[0], address=key[1])
        elif known is None or known.mac is None:
            self.resolver.resolve(key)
        elif self._ethernet_with(key[0], known.mac):
            self.fib.resend_neighbour(key)
        elif peer := self.peers.by_mac.get(known.mac):
            self.peers.update(peer)
            self.fib.resend_neighbour(key)
        else:
            self.resolver.resolve_anew(key)  # Linux still has the MAC of a peer that we have forgotten.

    def _on_port_changed(self, event: Json) -> None:
        for link in self.infiniband_links:
            link.on_port_event(DevicePort(event["device"], event["port"]), event["reason"])
        self.reconcile_wanted.set()

    def _on_fabric_event(self, link: InfinibandLink, event: Json) -> None:
        peer = self.peers.by_mac.get(event.get("mac") or "")
        match event["type"]:
            case "peer_seen":
                self.peers.seen(link, event["mac"], LinkAddress.parse(event["link_address"]), event.get("lid"))
            case "path_wanted" if peer:
                self.peers.path_wanted(peer)
            case "connection_wanted" if peer:
                self.peers.connect(peer)
            case "port_failed":
                link.on_port_failed(event["slot"], event["reason"])
                self._rebuild_soon()
            case "group_wanted":
                link.groups.want(Gid(event["mgid"]))
            case "memberships_changed":
                link.groups.sync()

    # Events from the fabric

    def on_mad(self, received: Received) -> None:
        dispatch.on_mad(received, self.runtime, self.peers, self.links)

    # Calls from the InfiniBand links

    def claim_partition(self, link: InfinibandLink, port: Port, pkey: int) -> None:
        other = self.links.get(self._partitions.get((port.guid, pkey), ""))
        if isinstance(other, InfinibandLink) and other is not link:
            for own in other.ports:
                if own.endpoint and (own.endpoint.port.guid, own.endpoint.pkey) == (port.guid, pkey):
                    if other.wants(port, pkey):
                        raise partition_is_taken(other.name, port, pkey)
                    other.leave([own])  # The other link is about to move, but its reconcile has not run yet.
        self._partitions[port.guid, pkey] = link.name

    def has_adapter_open(self, device: str) -> bool:
        ports = (port for link in self.links.values() if isinstance(link, InfinibandLink) for port in link.ports)
        return any(port.place.device == device and not port.must_rebuild for port in ports)

    def fabric_changed(self, link: InfinibandLink) -> None:
        for peer in self.peers.on_link(link.name):
            self.peers.update(peer)
        if link.mtu_has_changed:  # In datagram mode, the link's MTU follows the broadcast group's.
            self.reconcile_wanted.set()

    def port_up(self, endpoint: Endpoint) -> None:
        self.connections.manager.port_up(endpoint)

    def port_lost(self, link: str, slot: int, hosts: list[Gid]) -> None:
        if isinstance(found := self.links.get(link), InfinibandLink):
            self.peers.port_lost(found, slot, hosts)

    def path_found(self, link: str, gid: Gid) -> None:
        self.peers.path_found(link, gid)

    def path_failed(self, link: str, gid: Gid) -> None:
        self.peers.path_failed(link, gid)

    def prompt_hosts(self, link: str, gids: tuple[Gid, ...]) -> None:
        self.peers.prompt_hosts(link, gids)

    async def close_connections(self, link: str, slot: int | None = None) -> None:
        manager = self.connections.manager
        manager.link_down(link, slot)
        self.connections.carry_out()
        await wait_until(lambda: not manager.has_qps(link, slot), self.connections.progress, _CLOSE_TIMEOUT)

    async def detach(self, link: str) -> None:
        """Removes a link from the dataplane, with its connections, peers, routes and neighbours."""
        await self.close_connections(link)
        for peer in self.peers.on_link(link):
            self.peers.forget(peer)
        for hooks in self.hooks:
            hooks.on_link_removed(link)
        self.fib.forget_link(link)
        self.served.discard(link)
        await self.dataplane.call("RemoveLink", name=link)

    # Events from Linux

    def route_changed(self, vrf: str | None, prefix: IPNetwork) -> None:
        self.fib.revise_route(vrf, prefix)

    def neighbour_changed(self, key: NeighbourKey, old_mac: str | None, new_mac: str | None) -> None:
        if not isinstance(self.links.get(key[0]), EthernetLink):
            self.peers.neighbour_changed(key, old_mac, new_mac)
        self.fib.revise_neighbours([key])
        self.next_hops.on_resolved(key)

    def on_mac_stale(self, mac: str) -> None:
        # The peer may have a new LID. Datagrams to the old one are lost without an error.
        self.peers.on_path_stale(mac)

    def neighbour_is_silent(self, key: NeighbourKey) -> None:
        link = self.find(key[0])
        if link and link.has_just_come_back:
            self.resolver.resolve(key)  # The host may never have been asked, so its packets wait on.
        elif link and link.attached:
            self.dataplane.post("FailNeighbour", link=link.name, address=key[1])
        self.next_hops.on_silent(key)

    def addresses_changed(self, link: str) -> None:
        if found := self.find(link):
            found.addresses_changed()
            if found.twin and not self.mirror.addresses.get(link, {}).keys() >= {*found.twin.possible_addresses}:
                self.drift_suspected.set()

    def loopback_changed(self) -> None:
        self.runtime.link_news.set()
