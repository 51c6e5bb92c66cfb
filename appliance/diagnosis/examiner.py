"""Gathers the facts for `diagnose` and `doctor`, from applianced's state, the subnet manager and live probes."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from ipaddress import IPv4Address, ip_address, ip_network

from appliance.config.model import Config
from appliance.config.scalars import ReversePath
from appliance.core.addresses import IPAddress, IPInterface
from appliance.core.errors import Refused
from appliance.diagnosis.hints import Hint
from appliance.diagnosis.host_routes import HostRoute, find_route
from appliance.diagnosis.hosts import USUAL_MTUS, HostFacts, PeerState
from appliance.diagnosis.links import FabricFacts, LinkFacts
from appliance.diagnosis.loss import INTERVAL, LARGEST_PING, PINGS, Loss, slower_series
from appliance.diagnosis.services import ServiceFacts, Trial
from appliance.fabric.port import Port, PortState
from appliance.fabric.sa import records
from appliance.fabric.sa.refusals import explain
from appliance.gateway.descriptions import Descriptions
from appliance.gateway.gateway import Gateway
from appliance.links.bridge import Bridge
from appliance.links.ethernet import EthernetLink
from appliance.links.infiniband import InfinibandLink
from appliance.linux import port_probes, probes
from appliance.linux.mirror import AddressState
from appliance.policy.routes import covering_route, why_limited

_SM_TRIES = 2
_AT_ONCE = 4
_running: set[object] = set()


@contextmanager
def examining(gateway: Gateway, config: Config, descriptions: Descriptions) -> Iterator["Examiner"]:
    """Provides an Examiner, unless too many are running.

    Users who may only read can start one too, so this limits the probes that they can make the gateway send.
    """
    if len(_running) >= _AT_ONCE:
        raise Refused(f"{_AT_ONCE} examinations are running already", "try again in a moment")
    _running.add(examiner := Examiner(gateway, config, descriptions))
    try:
        yield examiner
    except OSError as error:
        raise Refused(f"cannot probe: {error.strerror}", 'a link may have changed; see "applianctl status"') from None
    finally:
        _running.remove(examiner)


class Examiner:
    def __init__(self, gateway: Gateway, config: Config, descriptions: Descriptions) -> None:
        self.gateway = gateway
        self.config = config
        self.descriptions = descriptions
        self._silent_routers = set(self.gateway.next_hops.silent())
        self.links: dict[str, LinkFacts] = {}  # the links that have been examined

    def host_route(self, vrf: str | None, address: IPAddress) -> HostRoute:
        return find_route(self.config, self.gateway.mirror.routes, vrf, address, self._silent_routers)

    # Links

    def members(self, name: str) -> list[str]:
        """Returns the members of a bridge. For any other link, it returns just that link."""
        return list(bridge.config.links) if (bridge := self.gateway.bridges.get(name)) else [name]

    async def examine_links(self, names: Iterable[str]) -> None:
        """Gathers the facts about these links, and about the members of any bridge among them."""
        wanted = [link for name in names for each in (name, *self.members(name)) if (link := self.gateway.find(each))]
        ports = {link.port.guid: link.port for link in wanted if isinstance(link, InfinibandLink) and link.port}
        answers = dict(zip(ports, await asyncio.gather(*map(self._sm_answers, ports.values())), strict=True))
        self.links |= {link.name: _link_facts(link, answers) for link in wanted}

    async def _sm_answers(self, port: Port) -> bool:
        for _ in range(_SM_TRIES if port.state >= PortState.ACTIVE else 0):
            with suppress(TimeoutError):
                await self.gateway.runtime.inquiries.test_for_life(port)
                return True
        return False

    # Hosts

    def own_address(self, link: str, toward: IPAddress, or_link_local: bool = False) -> IPInterface | None:
        usable = [
            own
            for own, state in self.gateway.mirror.addresses.get(link, {}).items()
            if state is AddressState.USABLE and own.version == toward.version
            if or_link_local or own.version == 4 or not own.is_link_local
        ]
        return min(usable, key=lambda own: (toward not in own.network, own.is_link_local)) if usable else None

    def name_of(self, mac: str) -> str:
        peer = self.gateway.peers.by_mac.get(mac)
        description = peer and self.descriptions.of(peer.address.guid)
        return self.gateway.name_of(mac) + (f' "{description}"' if description else "")

    async def who_has(self, link: str, address: IPAddress) -> list[str]:
        own = self.own_address(link, address, or_link_local=True)
        if own is None and address.version == 6:
            return []
        with probes.asker(link, own.ip if own else IPv4Address(0)) as asker:
            return await asker.who_has(address)

    async def ping(self, host_route: HostRoute, size: int, source: IPInterface | None = None) -> probes.Echo | None:
        """Pings the host. It returns None if the gateway has no address to send from."""
        assert host_route.link, "only hosts with a route are probed"
        if (own := source or self.own_address(host_route.link, host_route.address)) is None:
            return None
        with probes.pinger(host_route.link, own.ip) as pinger:
            return await pinger.ping(host_route.address, size)

    async def find_host(self, host_route: HostRoute) -> HostFacts:
        assert host_route.link, "only hosts with a route are probed"
        host = HostFacts(host_route, [self.links[name] for name in self.members(host_route.link)])
        macs, echo = await asyncio.gather(
            self.who_has(host_route.link, host_route.router or host_route.address), self.ping(host_route, probes.SMALL)
        )
        host.claimants, host.answers_ping = [*map(self.name_of, macs)], bool(echo.fragment) if echo else None
        host.first_pings_lost = echo.lost_before if echo else 0
        known = self.gateway.mirror.neighbours.get((host_route.link, host_route.router or host_route.address))
        if known and known.is_static and macs and known.mac not in macs:
            host.static_mac = known.mac
        self.read_state(host, macs[0] if macs else None)
        return host

    def _mac_of(self, host_route: HostRoute) -> str | None:
        known = self.gateway.mirror.neighbours.get((host_route.link or "", host_route.router or host_route.address))
        return known.mac if known else None

    def read_state(self, host: HostFacts, mac: str | None = None) -> None:
        # After a rejected connection the host is resolved again, so Linux may lack its MAC just when there is a fault
        # to report. The last known MAC is used then.
        if (mac := mac or self._mac_of(host.host_route) or host.mac) is None:
            return
        host.mac = mac
        peer, outbound = self.gateway.peers.by_mac.get(mac), self.gateway.connections.manager.outbound
        if host.claimants or host.answers_ping:
            places = [each for each in host.links if (each.name == peer.link.name if peer else not each.fabric)]
            host.links = places or host.links
        host.mtu, host.mtu_reason = self.mtu_toward(host.host_route, mac) or (None, "")
        if peer and peer.link.bond.primary:
            path, decision = peer.link.paths.record(peer.address.gid), self.gateway.peers.decide(peer)
            # The limit of the link's datagram mode does not hold for a host with a mode of its own.
            if decision and decision.is_offered_connected:
                host.links = [replace(self.links[peer.link.name], mtu=peer.link.largest_mtu)]
            host.peer = PeerState(
                lid=path.dlid if path else None,
                path_problem=peer.link.paths.problem(peer.address.gid),
                offers_connected=peer.address.offers_connected,
                is_connected=outbound.is_connected(mac),
                fallback=outbound.fallback(mac) or (host.peer.fallback if host.peer else None),
                datagram_mtu=decision.datagram_mtu if decision else None,
            )

    def mtu_toward(self, host_route: HostRoute, mac: str | None = None) -> tuple[int, str] | None:
        """Returns the MTU toward the host and the reason for it, or None if that is not decided yet."""
        mac = mac or self._mac_of(host_route)
        decision = (
            self.gateway.decide((host_route.link, host_route.router or host_route.address), mac)
            if mac and host_route.link
            else None
        )
        if decision is None:
            return None
        table = self.gateway.fib.vrfs.get(host_route.vrf)
        route = covering_route(table.routes, ip_network(host_route.address)) if table else None
        if route and route.mtu and route.mtu < decision.mtu:
            source = why_limited(
                self.gateway.mirror.routes[host_route.vrf], self.gateway.peers.rules.within(host_route.vrf), route
            )
            return route.mtu, f"{source} sets it"
        return decision.mtu, decision.reason

    async def probe_size(self, host: HostFacts, size: int) -> None:
        """Pings the host with `size` bytes, and records the largest size that passes and the host's own MTU.

        The first ping may open a connection, or show that there can be none. If that lowers the MTU, the ping is
        repeated at the new one.
        """
        echo = await self.ping(host.host_route, size)
        self.read_state(host)
        if host.mtu and host.mtu < size:
            size, echo = host.mtu, await self.ping(host.host_route, host.mtu)
        if echo is None:
            return
        host.probed, host.is_told_too_big = size, echo.is_too_big
        if echo.fragment:
            host.passes = size
        elif not echo.is_too_big:
            smaller = [each for each in USUAL_MTUS if each < size]
            echoes = await asyncio.gather(*(self.ping(host.host_route, each) for each in smaller))
            host.passes = max(
                (s for s, each in zip(smaller, echoes, strict=True) if each and each.fragment), default=None
            )
        if (
            host.passes == size
            and host.host_route.is_on_link
            and (huge := await self.ping(host.host_route, probes.HUGE))
        ):
            host.fragment = huge.fragment

    async def probe_loss(self, host: HostFacts) -> None:
        """Sends a series of pings. If the host seems to limit their rate, it then sends a slower one."""
        link, address = host.host_route.link, host.host_route.address
        if not link or (own := self.own_address(link, address)) is None:
            return
        size = min(host.passes or probes.SMALL, LARGEST_PING)
        with probes.pinger(link, own.ip) as pinger:
            fast = await pinger.series(address, size, PINGS, INTERVAL)
            slower = slower_series(fast)
            slow = await pinger.series(address, size, *slower) if slower else None
        # The first ping may have waited for a connection that failed, which has a finding of its own.
        host.loss = Loss(fast, slow, 0 if host.peer and host.peer.fallback else host.first_pings_lost)

    def _address_beside(self, other: HostRoute, host_route: HostRoute) -> IPInterface | None:
        """Returns our address in the subnet of the other host, unless that is on the link of `host_route` too."""
        if not other.link or other.link == host_route.link:
            return None
        own = self.own_address(other.link, other.address)
        return own if own and other.address in own.network else None

    async def probe_service(self, host: HostFacts, client: HostRoute | None, protocol: str, port: int) -> None:
        """Tries a port of the host. `client` is the host that wants it, or None if NAT hides that one.

        A firewall usually admits whole subnets, so our address in the client's subnet stands in for the client.
        """
        link, address = host.host_route.link, host.host_route.address
        if not link or (near := self.own_address(link, address)) is None:
            return
        far = self._address_beside(client, host.host_route) if client and not host.lacks_route else None
        sources = [*dict.fromkeys([client.address if client and client.is_own else (far or near).ip, near.ip])]
        answers = await asyncio.gather(*(port_probes.try_port(link, each, address, protocol, port) for each in sources))
        trial, *control = map(Trial, sources, answers)
        is_cut_off = host.host_route.router is not None or (host.peer is not None and host.peer.lid is None)
        may_be_down = is_cut_off and not host.answers_ping
        host.service = ServiceFacts(address, protocol, port, trial, next(iter(control), None), may_be_down)

    async def probe_return_route(self, host: HostFacts, other: HostRoute) -> None:
        """Checks that the host has a route to the other host, by pinging it from our address in that host's subnet."""
        host_route = host.host_route
        if not host_route.link:
            return
        near = self.own_address(host_route.link, host_route.router or host_route.address)
        if near and (far := self._address_beside(other, host_route)):
            echo = await self.ping(host_route, probes.SMALL, far)
            router = next(
                (each for each in self.gateway.config.virtual_on(host_route.link) if each in near.network), near.ip
            )
            host.lacks_route = None if echo and echo.fragment else (far.network, router)

    async def hints(self) -> list[Hint]:
        """Returns the dataplane's hints for the links that have been examined."""
        found = []
        for hint in (await self.gateway.dataplane.call("GetHints"))["hints"]:
            if (link := self.gateway.find(hint["link"])) and link.name in self.links:
                vrf, destination = link.config.vrf, ip_address(to) if (to := hint.get("destination")) else None
                limit = self.mtu_toward(self.host_route(vrf, destination)) if destination else None
                host_route, ages = (
                    self.host_route(vrf, ip_address(hint["source"])),
                    tuple(age / 1000 for age in hint["ages_ms"]),
                )
                facts = self.links[link.name]
                found.append(Hint(hint["type"], facts, host_route, hint["size"], ages, destination, limit and limit[0]))
        return found


def _link_facts(link: EthernetLink | InfinibandLink | Bridge, sm_answers: dict[int, bool]) -> LinkFacts:
    fabric, gbps = None, (link.attached or {}).get("speed_mbps", 0) / 1000
    if isinstance(link, InfinibandLink) and link.port and (lead := link.lead):
        problem, gbps = lead.subnet.problem if lead.subnet else None, link.gbps
        fabric = FabricFacts(
            port=link.port,
            pkey=link.config.pkey or link.port.pkeys[0],
            sm_answers=sm_answers.get(link.port.guid, True),
            refusal=problem if problem and explain(records.Status.SILENT) not in problem else None,
            datagram_mtu=link.broadcast.ip_mtu if link.broadcast else None,
            understated_gbps=lead.subnet.paths.understated_gbps if lead.subnet else None,
            lacks=tuple(dict.fromkeys(each for port in link.ports for each in port.attached["lacks"])),
        )
    return LinkFacts(
        name=link.name,
        mtu=link.mtu,
        reason=link.reason,
        silence=link.silence,
        complaints=tuple(link.problems()),
        gbps=gbps or None,
        vlan=link.config.vlan if isinstance(link, EthernetLink) else None,
        bridge=link.bridge.name if link.bridge else None,
        is_strict=link.config.reverse_path is ReversePath.STRICT,
        fabric=fabric,
    )
