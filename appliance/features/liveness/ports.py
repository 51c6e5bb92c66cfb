"""Probes through each port of each link, and keeps the evidence."""

import asyncio
import random
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from appliance.core.addresses import Gid, IPAddress
from appliance.core.errors import Refused
from appliance.core.timers import now
from appliance.fabric.port import Port, PortState
from appliance.fabric.sa.records import PathRecord, find_path
from appliance.features.liveness.ear import Heard
from appliance.features.liveness.evidence import FEW, Evidence, Verdict
from appliance.features.liveness.prober import Prober
from appliance.gateway.gateway import Gateway
from appliance.gateway.load import Load
from appliance.links.bridge import Bridge
from appliance.links.ethernet import EthernetLink
from appliance.links.infiniband import InfinibandLink
from appliance.links.infiniband_port import LinkPort
from appliance.linux.mirror import NeighbourKey

type Place = tuple[str, int]  # a link's name, and the GUID of its port or 0 on Ethernet

# After so many seconds of silence, one witness in each round is asked by broadcast, as it may have a new link address.
_ASK_ALL_AFTER = 1.5
# A host that was asked so recently has had to renew its path to us already, so another probe cannot cut it off.
_HAS_FRESH_PATH = 10.0
_CANDIDATES = 32
_MOST_LOCATED = 256


@dataclass(frozen=True, slots=True)
class Watched:
    """A port as it is in this round."""

    link: EthernetLink | InfinibandLink
    evidence: Evidence
    port: Port | None = None  # Only InfiniBand has these two, and a backup port has only the first.
    own: LinkPort | None = None

    @property
    def carries(self) -> bool:
        """Whether our own parts say that packets can pass."""
        bridge = self.link.bridge
        if self.link.reason or (isinstance(bridge, Bridge) and bridge.states.get(self.link.name) != "open"):
            return False
        return self.port is None or bool(self.own and self.own.fabric)

    @property
    def is_manager(self) -> bool:
        """The subnet manager on the port itself answers without the cable, so its answers prove nothing."""
        return bool(self.port and self.port.is_same_port(self.port.lid, self.port.sm_lid))


class PortWatch:
    def __init__(
        self, gateway: Gateway, prober: Prober, evidence: dict[Place, Evidence], tasks: asyncio.TaskGroup
    ) -> None:
        self._gateway = gateway
        self._prober = prober
        self._evidence = evidence
        self._tasks = tasks

    def ports_of(self, link: EthernetLink | InfinibandLink) -> list[Watched]:
        return list(watched_ports(link, self._evidence))

    @property
    def is_in_doubt(self) -> bool:
        return any(each.is_in_doubt and each.verdict is Verdict.ALIVE for each in self._evidence.values())

    # Answers

    async def on_answers(self, answers: list[tuple[str, Heard]]) -> None:
        gateway, latest = self._gateway, {}
        for twin, heard in answers:
            known = gateway.mirror.neighbours.get((twin, heard.address))
            if (mac := heard.mac or (known and known.mac)) and not self._is_ours(twin, heard.address):
                latest[twin, mac] = heard.address
        partners, members = gateway.partner_macs(), await self._locate(list(latest))
        for (twin, mac), address in latest.items():
            if place := members.get((twin, mac)) or self._place_of(twin, mac):
                name = gateway.name_of(mac)
                for (link, _), other in self._evidence.items():
                    if link != place[0] and (each := gateway.links.get(link)) and each.twinned.name == twin:
                        other.on_gone(name)
                self._evidence.setdefault(place, Evidence()).on_answer(name, address, mac in partners, now())

    def _is_ours(self, twin: str, address: IPAddress) -> bool:
        """A host that has one of our addresses is expected to give it up, so it is no witness."""
        link = self._gateway.find(twin)
        return not link or address in link.virtual or any(address == x.ip for x in (*link.config.addresses, *link.pool))

    def _place_of(self, twin: str, mac: str) -> Place | None:
        link, peer = self._gateway.find(twin), self._gateway.peers.by_mac.get(mac)
        if peer and peer.link.twinned is link:
            return _seat_of(peer.link, peer.address.gid)
        ethernet = _ethernet_of(link)
        return (ethernet[0].name, 0) if len(ethernet) == 1 else None

    async def _locate(self, hosts: list[tuple[str, str]]) -> dict[tuple[str, str], Place]:
        """Only the dataplane knows on which of a bridge's Ethernet members a MAC is."""
        found: dict[tuple[str, str], Place] = {}
        for bridge in [each for each in self._gateway.bridges.values() if len(_ethernet_of(each)) > 1]:
            macs = [mac for twin, mac in hosts if twin == bridge.name and mac not in self._gateway.peers.by_mac]
            for mac in macs[:_MOST_LOCATED] if bridge.attached else ():
                with suppress(Refused):  # The bridge has just been removed.
                    reply = await self._gateway.dataplane.call("FindMember", link=bridge.name, mac=mac)
                    found |= {(bridge.name, mac): (reply["member"], 0)} if "member" in reply else {}
        return found

    # Probes

    def take_turn(self, recent: Load, is_due: bool) -> None:
        """Judges each port, and probes again. A port that is not in doubt is probed only if `is_due`."""
        for link in self._gateway.links.values():
            ports = self.ports_of(link)
            if isinstance(link, InfinibandLink):
                self._follow_seats(link, ports)
            for each in ports:
                self._judge(each, ports, recent)
            is_urgent = any(each.evidence.is_in_doubt and each.evidence.verdict is Verdict.ALIVE for each in ports)
            if is_due or is_urgent:
                # A port without hosts is judged by comparing it with the others.
                compares = len(ports) > 1 and any(each.evidence.is_in_doubt or not _has_hosts(each) for each in ports)
                for each in ports:
                    self._probe(each, compares)

    def _follow_seats(self, link: InfinibandLink, ports: list[Watched]) -> None:
        for each in ports if len(ports) > 1 else ():
            assert each.port
            for name in list(each.evidence.witnesses):
                place = _seat_of(link, _gid_of(name, each.port))
                if place in self._evidence and place and place[1] != each.port.guid:
                    self._evidence[place].add(name, each.evidence.witnesses.pop(name))

    def _judge(self, watched: Watched, ports: list[Watched], recent: Load) -> None:
        evidence, port = watched.evidence, watched.port
        if watched.carries and evidence.witnesses:
            place = watched.link.name, watched.own.slot if watched.own else None
            # While no subnet manager answers, hosts that send on a connection are not asked, and their packets count.
            has_senders = any(twin == watched.link.twinned.name for twin, _ in self._gateway.resolver.spared)
            if recent.may_lose_probes(place) or (port and has_senders and recent.received.get(place)):
                evidence.start_over()
            evidence.judge_hosts(now())
        if _has_hosts(watched):
            return
        if watched.is_manager or (watched.carries and len(ports) == 1):
            if evidence.verdict is not Verdict.ALIVE:
                evidence.acquit()
        elif port:
            others = (each for each in ports if each.port and each.port.sm_lid == port.sm_lid)
            evidence.judge_manager(any(each.evidence.hears_manager(now()) for each in others), now())

    def _probe(self, watched: Watched, compares: bool) -> None:
        evidence, twin, spared = watched.evidence, watched.link.twinned.name, self._gateway.resolver.spared
        is_in_doubt, asked = evidence.is_in_doubt, {}
        if watched.carries:
            among = {
                name: each
                for name, each in evidence.witnesses.items()
                if (twin, each.address) not in spared or now() - each.contacted < _HAS_FRESH_PATH
            }
            asked = evidence.next_round(among, now())
            for number, each in enumerate(asked.values()):
                self._prober.ask((twin, each.address), number == 0 and evidence.is_silent_since(now() - _ASK_ALL_AFTER))
        elif evidence.witnesses:
            evidence.start_over()
        if watched.port and (is_in_doubt or compares):
            for name in asked if is_in_doubt and asked else (None,):
                self._gateway.runtime.counters["probes_sent"] += 1
                self._tasks.create_task(self._ask_manager(watched, name))

    async def _ask_manager(self, watched: Watched, host: str | None) -> None:
        """Asks whether a silent host is still on the fabric, or else only whether the subnet manager answers."""
        port, inquiries, broadcast = (
            watched.port,
            self._gateway.runtime.inquiries,
            watched.own and watched.own.broadcast,
        )
        assert port
        with suppress(TimeoutError):
            if not (host and broadcast):
                await inquiries.test_for_life(port)
            elif not await inquiries.ask(port, find_path(_gid_of(host, port), port.gid, broadcast), PathRecord):
                watched.evidence.on_gone(host)
            if not watched.is_manager:
                watched.evidence.on_manager(now())

    def recruit(self) -> None:
        """Asks the partner, and a few known neighbours of each port that has too few witnesses that answer."""
        gateway, room = self._gateway, {}
        for key in gateway.runtime.pairing.partner_addresses():
            if key not in gateway.mirror.neighbours:
                gateway.resolver.resolve(key)
        for each in (each for link in gateway.links.values() for each in self.ports_of(link)):
            answering = sum(host.misses <= 1 for host in each.evidence.hosts)
            # A host may need the subnet manager to answer a first probe, and be cut off if there is none.
            if each.carries and answering < FEW and (not each.own or (each.own.subnet and each.own.subnet.is_answered)):
                room[each.link.name, each.port.guid if each.port else 0] = FEW - answering
        neighbours: dict[str, list[NeighbourKey]] = {gateway.links[name].twinned.name: [] for name, _ in room}
        for key in gateway.mirror.neighbours if room else ():
            if key[0] in neighbours:
                neighbours[key[0]].append(key)
        for twin, keys in neighbours.items():
            wanting = [(each.name, 0) for each in _ethernet_of(gateway.find(twin)) if room.get((each.name, 0))]
            # IPv4 comes first, because a host in connected mode may open a connection to answer ND.
            for key in sorted(random.sample(keys, min(len(keys), _CANDIDATES)), key=lambda each: each[1].version):
                mac = gateway.mirror.neighbours[key].mac or ""
                place = self._place_of(twin, mac) if mac in gateway.peers.by_mac else next(iter(wanting), None)
                known = self._evidence[place].witnesses.get(gateway.name_of(mac)) if place in room else None
                # A witness that is silent may only have given up one of its addresses.
                if place and room.get(place) and (known is None or (known.misses > 1 and known.address != key[1])):
                    room[place] -= 1
                    self._prober.ask(key)


def watched_ports(link: EthernetLink | InfinibandLink, evidence: dict[Place, Evidence]) -> Iterator[Watched]:
    """Yields the link's ports that have a cable, and on InfiniBand a LID. Their state says enough about the others."""
    if isinstance(link, EthernetLink):
        yield Watched(link, evidence.setdefault((link.name, 0), Evidence()))
        return
    for port, own in [*((own.port, own) for own in link.ports), *((port, None) for port in link.backups)]:
        if port and port.state >= PortState.ACTIVE:
            yield Watched(link, evidence.setdefault((link.name, port.guid), Evidence()), port, own)
        elif port and (known := evidence.get((link.name, port.guid))):
            known.start_over()


def _has_hosts(watched: Watched) -> bool:
    return bool(watched.evidence.hosts) and (watched.carries or watched.port is None or bool(watched.link.reason))


def _ethernet_of(link: EthernetLink | InfinibandLink | Bridge | None) -> list[EthernetLink]:
    links = link.members if isinstance(link, Bridge) else (link,)
    return [each for each in links if isinstance(each, EthernetLink)]


def _seat_of(link: InfinibandLink, gid: Gid) -> Place | None:
    own = link.ports[0] if len(link.ports) == 1 else link.paths.port_of(gid)
    return (link.name, own.port.guid) if own and own.port else None


def _gid_of(name: str, port: Port) -> Gid:
    """A witness on InfiniBand is named by its GUID, and shares our subnet's prefix."""
    return Gid(int(port.gid) >> 64 << 64 | int(name, 16))
