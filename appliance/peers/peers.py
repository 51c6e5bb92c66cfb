"""Keeps what is known of each peer, asks the policy for its mode and MTU, and tells the dataplane.

A peer gets its mode in these steps:

1. The dataplane hears the peer's ARP or ND, and `seen` records its link address. That address says whether the peer
   offers connected mode.
2. Once Linux has an IP address for the peer, `update` asks the subnet manager for a path to it.
3. With the path known, `decide` passes the facts to policy/decide.py, and `update` sends the result to the dataplane.
4. When the dataplane has a packet that needs a connection, it asks for one, and `connect` opens it.

`update` runs again whenever the config or one of the facts changes. If a connection fails, for example, the connection
manager (fabric/cm/outbound.py) puts the peer in fallback, and it gets datagrams until a back-off has passed.
"""

from bisect import insort
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from appliance.config.scalars import Mode
from appliance.core.addresses import Gid, IPAddress, LinkAddress, address_order, format_guid
from appliance.core.limits import MAX_PEERS
from appliance.core.logs import log
from appliance.core.timers import now
from appliance.core.varlink import Json
from appliance.fabric.cm.outbound import Target
from appliance.fabric.sa.records import PathRecord
from appliance.links.infiniband import InfinibandLink
from appliance.linux.mirror import NeighbourKey
from appliance.linux.solicit import prompts
from appliance.peers.connections import Connections
from appliance.peers.reprobe import PortKey, Reprobe
from appliance.peers.resolver import Resolver
from appliance.policy.decide import Decision, PeerFacts, Sending, decide
from appliance.policy.rules import Rules
from appliance.runtime.dataplane import Dataplane
from appliance.runtime.runtime import Runtime

FORGET_AFTER = 300.0
# This shorter time applies when the table is nearly full, because a flood of ARP leaves peers that never existed.
CROWDED_FORGET_AFTER = 10.0
_PROMPTS_PER_PORT = 64


@dataclass(eq=False)
class Peer:
    link: InfinibandLink
    mac: str
    address: LinkAddress
    last_needed: float
    receive_mtu: int | None = None
    sent: Json | None = None  # the parameters of the last SetPeer, or None if the dataplane needs them anew
    logged: tuple[bool, str | None] = (False, None)  # as last logged: whether it is connected, and why it fell back


class Peers:
    def __init__(
        self,
        runtime: Runtime,
        dataplane: Dataplane,
        resolver: Resolver,
        revise: Callable[[Iterable[NeighbourKey]], None],
    ) -> None:
        """`revise` is called with the neighbours whose entries in the dataplane may have to change."""
        self.rules = Rules(())
        self.by_mac: dict[str, Peer] = {}
        self.connections = Connections(runtime, dataplane, self)
        self._outbound = self.connections.manager.outbound
        self._offered = runtime.offered_hosts
        self._dataplane = dataplane
        self._resolver = resolver
        self._revise = revise
        self._by_port: dict[PortKey, set[Peer]] = {}
        self._reprobe = Reprobe(resolver, self._neighbours_at)
        # These are the sorted IP addresses for each twin and MAC. They are kept apart from the peers, because Linux may
        # report a MAC before the dataplane does.
        self._addresses: dict[tuple[str, str], list[IPAddress]] = {}

    def addresses_of(self, peer: Peer) -> list[IPAddress]:
        return list(self._addresses.get((peer.link.twinned.name, peer.mac), ()))

    def on_link(self, link: str) -> list[Peer]:
        return [peer for peer in self.by_mac.values() if peer.link.name == link]

    def sending_on(self, links: Container[str]) -> list[NeighbourKey]:
        """Returns the addresses of the peers on these links whose packets are arriving over a connection."""
        senders: dict[tuple[str, int], set[int]] = {}
        for each in self.connections.manager.senders(now()):
            if each.link in links:
                senders.setdefault((each.link, each.remote_ud_qpn), set()).add(each.remote.path.dlid)
        found = []
        for peer in self.by_mac.values():
            path, port = peer.link.paths.record(peer.address.gid), peer.link.port
            lids = senders.get((peer.link.name, peer.address.qpn))
            if lids and path and port and not lids.isdisjoint(port.lids_with(path.dlid)):
                found += self._neighbours_of(peer)
        return found

    def facts(self, peer: Peer) -> PeerFacts | None:
        """Returns None until the path is known."""
        path, broadcast = peer.link.paths.record(peer.address.gid), peer.link.broadcast
        if path is None or broadcast is None:
            return None
        return PeerFacts(
            guid=peer.address.guid,
            addresses=tuple(self.addresses_of(peer)),
            offers_connected=peer.address.offers_connected,
            group_mtu=broadcast.ip_mtu,
            path_mtu=path.ip_mtu,
            receive_mtu=peer.receive_mtu,
            fallback=self._outbound.fallback(peer.mac),
        )

    def decide(self, peer: Peer, address: IPAddress | None = None) -> Decision | None:
        """Asks the policy how to send to the peer, or to one of its addresses. Returns None until the path is known."""
        facts = self.facts(peer)
        return decide(self.rules, peer.link.config, address, facts) if facts else None

    def update(self, peer: Peer) -> None:
        """Decides the peer's mode and MTUs again, tells the dataplane, and closes a connection that is now unwanted.

        SetPeer is sent before the connection closes, so that no packet asks for a new one.
        """
        decision, target = self.decide(peer), self._target(peer)
        own = peer.link.paths.port_of(peer.address.gid)
        if decision is None or target is None or own is None or own.port is None:
            if self.addresses_of(peer):
                peer.link.paths.want(peer.address.gid)
            return
        path = target.path
        settings = {
            "slot": target.seat.slot,
            "worker": target.seat.worker,
            "path": path.path_from(own.port, target.may_pace),
            "mode": decision.sending,
            "datagram_mtu": decision.datagram_mtu,
            "connected_mtu": decision.connected_mtu,
            "offer_connected": decision.is_offered_connected,
            "service_levels": [{"dscp": dscp, "to": level} for dscp, level in peer.link.config.service_levels] or None,
            "saved_state": path,
        }
        self._note_offer(peer, decision.is_offered_connected)
        if settings != peer.sent:
            peer.sent = settings
            self._dataplane.post("SetPeer", mac=peer.mac, **settings | {"saved_state": path.pack().hex()})
            self._revise(self._neighbours_of(peer))

        # A pinned connection is never closed for being idle. A host that restarts leaves a peer without addresses
        # behind, and that peer's connection must not last for ever.
        if decision.sending is Sending.CONNECTED and self.addresses_of(peer):
            self._outbound.pinned.add(peer.mac)
        elif peer.mac in self._outbound.pinned:
            self._outbound.pinned.remove(peer.mac)
            self.connections.review_usage()
        if self.connections.is_changing(peer.mac) or self._outbound.is_connected(peer.mac):
            self._outbound.follow_path(peer.mac, path, target.seat)
            # A peer that has asked for more time to accept gets datagrams meanwhile, but our request stays open.
            if decision.sending is Sending.DATAGRAM and not self._is_only_delayed(peer, decision):
                self.connections.disconnect(peer.mac)
            self.connections.carry_out()

    def _is_only_delayed(self, peer: Peer, decision: Decision) -> bool:
        return self._outbound.fallback(peer.mac) is not None and decision.mode is not Mode.DATAGRAM

    def _target(self, peer: Peer) -> Target | None:
        gid, paths = peer.address.gid, peer.link.paths
        path, seat, own = paths.record(gid), paths.seat_of(gid), paths.port_of(gid)
        if not (path and seat and own and own.subnet):
            return None
        return Target(peer.mac, peer.link.name, peer.address, path, seat, not own.subnet.paths.understated_gbps)

    def connect(self, peer: Peer) -> None:
        decision, target = self.decide(peer), self._target(peer)
        if decision and target and decision.sending is not Sending.DATAGRAM:
            self.connections.connect(target)

    def _note_offer(self, peer: Peer, is_offered: bool) -> None:
        """A rule by address stops matching when a lost carrier empties Linux's table. That does not end the offer."""
        host, neighbours = (peer.link.name, peer.address.guid), set(self._neighbours_of(peer))
        if is_offered and neighbours:
            self._offered[host] = neighbours
        elif host in self._offered and self._offered[host] <= neighbours:
            del self._offered[host]

    def renew_offers(self, twin: str) -> None:
        """Finds the hosts with an offer of their own again, because the twin's announcement takes that offer away."""
        for key in chain.from_iterable(self._offered.values()):
            if key[0] == twin and key not in self._resolver.spared:
                self._resolver.resolve(key)

    def at_port(self, link: str, gid: Gid) -> list[Peer]:
        return list(self._by_port.get((link, gid), ()))

    def reset_back_off(self, peer: Peer) -> None:
        """Forgets the peer's failed connections, so that connected mode may be tried again at once."""
        self._outbound.reset_back_off(peer.mac)
        if not self._outbound.is_connected(peer.mac):
            peer.receive_mtu = None
        self.update(peer)

    def forget_unused(self) -> None:
        # A tenant's peers may fill only three quarters of the table, so with tenants it is crowded sooner.
        crowd = MAX_PEERS * (5 / 8 if any(peer.link.config.vrf for peer in self.by_mac.values()) else 7 / 8)
        timeout = CROWDED_FORGET_AFTER if len(self.by_mac) >= crowd else FORGET_AFTER
        for peer in list(self.by_mac.values()):
            if self.addresses_of(peer) or self.connections.manager.connection_to(peer.mac):
                peer.last_needed = now()
            elif now() - peer.last_needed >= timeout:
                self.forget(peer)
                self._offered.pop((peer.link.name, peer.address.guid), None)
                self._dataplane.post("RemovePeer", mac=peer.mac)

    def forget(self, peer: Peer) -> None:
        del self.by_mac[peer.mac]
        self._outbound.forget(peer.mac)
        key = peer.link.name, peer.address.gid
        self._by_port[key].remove(peer)
        if not self._by_port[key]:
            del self._by_port[key]
            peer.link.paths.forget(peer.address.gid)

    def _neighbours_of(self, peer: Peer) -> list[NeighbourKey]:
        return [(peer.link.twinned.name, address) for address in self.addresses_of(peer)]

    def _neighbours_at(self, port: PortKey) -> Iterator[NeighbourKey]:
        for peer in self._by_port.get(port, ()):
            yield from self._neighbours_of(peer)

    def _check_lid(self, link: InfinibandLink, gid: Gid, lid: int) -> bool:
        """Returns whether `lid` agrees with our path to the port. If not, it asks the subnet manager again."""
        path = link.paths.record(gid)
        if path and link.port and not link.port.is_same_port(path.dlid, lid):
            link.paths.invalidate(gid)
            return False
        return True

    # Events from the dataplane

    def resume(self, held_peers: list[Json]) -> None:
        """Takes over the paths that the dataplane had at our start, so that known peers need no subnet manager."""
        for held in held_peers:
            peer = self.by_mac.get(held["mac"])
            if peer and held.get("saved_state") and self.addresses_of(peer):
                peer.link.paths.adopt(PathRecord.unpack(bytes.fromhex(held["saved_state"])))

    def seen(self, link: InfinibandLink, mac: str, address: LinkAddress, lid: int | None = None) -> None:
        peer = self.by_mac.get(mac)
        if peer and (peer.link, peer.address.gid) != (link, address.gid):
            self.forget(peer)
            peer = None
        if peer is None:
            peer = self.by_mac[mac] = Peer(link, mac, address, now())
            self._by_port.setdefault((link.name, address.gid), set()).add(peer)
            if connection := self.connections.manager.connection_to(mac):
                peer.receive_mtu = connection.mtu or None
            # If we know this port under another QPN, its host may have restarted. It has told us of only one address,
            # so we ask again for its path and its other addresses.
            if len(self._by_port[link.name, address.gid]) > 1:
                link.paths.invalidate(address.gid)
                self._reprobe.begin((link.name, address.gid))
        peer.address = address
        if lid:
            self._check_lid(link, address.gid, lid)
        if self.addresses_of(peer):
            self.update(peer)

    def path_wanted(self, peer: Peer) -> None:
        peer.last_needed, peer.sent = now(), None
        peer.link.paths.want(peer.address.gid)
        self.update(peer)

    # Events from Linux

    def neighbour_changed(self, key: NeighbourKey, old_mac: str | None, new_mac: str | None) -> None:
        link, address = key
        if old_mac and address in (addresses := self._addresses.get((link, old_mac), [])):
            addresses.remove(address)
            if not addresses:
                del self._addresses[link, old_mac]
        if new_mac and address not in (addresses := self._addresses.setdefault((link, new_mac), [])):
            insort(addresses, address, key=address_order)
        # A mode rule for one address covers the whole peer, so the mode of both peers may change.
        for mac in (old_mac, new_mac):
            if mac and (peer := self.by_mac.get(mac)):
                self.update(peer)
        if new_mac and (peer := self.by_mac.get(new_mac)):
            peer.link.groups.done_soliciting(address)

    # Events from the SA

    def path_found(self, link: str, gid: Gid) -> None:
        for peer in self.at_port(link, gid):
            path = peer.link.paths.record(gid)
            if path and peer.sent and peer.sent["path"].dlid != path.dlid:
                self._outbound.reset_back_off(peer.mac)  # The failures happened on the old path.
            self.update(peer)

    def port_came(self, link: str, gid: Gid) -> None:
        if peers := self._by_port.get((link, gid)):
            self._reprobe.begin((link, gid))
            for peer in list(peers):
                self._outbound.reset_back_off(peer.mac)
                self.update(peer)

    def prompt_hosts(self, link: str, gids: Iterable[Gid]) -> None:
        """Sends ARP or ND to the hosts at these ports, which makes them refresh their paths to us.

        One address of each peer is enough. IPv4 is preferred, because a host can answer ND over a connection, without a
        path.
        """
        peers = (peer for gid in gids for peer in islice(self._by_port.get((link, gid), ()), _PROMPTS_PER_PORT))
        self._resolver.send((key for peer in peers if peer.sent for key in self._neighbours_of(peer)[:1]), prompts)

    def path_failed(self, link: str, gid: Gid) -> None:
        for peer in self.at_port(link, gid):
            if peer.sent:
                self._on_gone(peer, peer.sent["path"].dlid)
            self._dataplane.post("FailPeer", mac=peer.mac)
            for key in self._neighbours_of(peer):
                self._dataplane.post("FailNeighbour", link=key[0], address=key[1])
                # The host may have moved, and no packet will make Linux check on it.
                self._resolver.resolve(key)

    def _on_gone(self, peer: Peer, lid: int) -> None:
        peer.sent = None
        self.connections.manager.port_gone(peer.link.name, lid, peer.address.gid)
        self.connections.carry_out()
        self._revise(self._neighbours_of(peer))
        self.on_address_stale(peer.mac)

    def port_lost(self, link: InfinibandLink, slot: int, hosts: list[Gid]) -> None:
        """Closes a port's connections. The dataplane holds the packets for its hosts until they have new seats."""
        peers = [peer for gid in hosts for peer in self.at_port(link.name, gid)]
        for peer in peers:
            peer.sent = None
            self._outbound.reset_back_off(peer.mac)
            if not link.bond.is_up:
                self._revise(self._neighbours_of(peer))
        self.connections.manager.link_down(link.name, slot)
        self.connections.carry_out()

    # Events from the connection manager

    def connection_changed(self, mac: str) -> None:
        if peer := self.by_mac.get(mac):
            self.update(peer)
            self._log_mode(peer)

    def receive_mtu_learnt(self, link: str, gid: Gid, qpn: int, mtu: int, lid: int) -> None:
        for peer in self.at_port(link, gid):
            if peer.address.qpn == qpn and self._check_lid(peer.link, gid, lid) and peer.receive_mtu != mtu:
                peer.receive_mtu = mtu
                self.update(peer)

    def on_address_stale(self, mac: str) -> None:
        if peer := self.by_mac.get(mac):
            for key in self._neighbours_of(peer):
                self._resolver.resolve_anew(key)

    def on_path_stale(self, mac: str) -> None:
        if peer := self.by_mac.get(mac):
            peer.link.paths.refresh(peer.address.gid)

    def _log_mode(self, peer: Peer) -> None:
        state = connected, fallback = self._outbound.is_connected(peer.mac), self._outbound.fallback(peer.mac)
        if state == peer.logged:
            return
        who = {"link": peer.link.name, "guid": format_guid(peer.address.guid)}
        if fallback:
            log.warning("peer falls back to datagrams", **who, reason=fallback)
        elif connected != peer.logged[0]:
            log.info("peer connected" if connected else "peer disconnected", **who)
        peer.logged = state
