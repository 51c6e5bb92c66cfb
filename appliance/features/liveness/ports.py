"""Probes through each port of each link, and keeps the evidence."""

import asyncio
from contextlib import suppress
from ipaddress import ip_interface

from appliance.core.addresses import IPAddress
from appliance.core.errors import Refused
from appliance.core.timers import now
from appliance.fabric.sa.links import LinkQuery, LinkRecord
from appliance.fabric.sa.records import PathRecord, Query, find_path
from appliance.features.liveness.ear import Heard
from appliance.features.liveness.evidence import Evidence, Verdict
from appliance.features.liveness.partners import PartnerMacs
from appliance.features.liveness.prober import Prober
from appliance.features.liveness.watched import Place, Watched, ethernet_of, gid_of, place_of, seat_of, watched_ports
from appliance.gateway.gateway import Gateway
from appliance.gateway.load import Load
from appliance.links.ethernet import EthernetLink
from appliance.links.infiniband import InfinibandLink

# After so many seconds of silence, one witness in each round is asked by broadcast, as it may have a new link address.
_ASK_ALL_AFTER = 1.5
# A host that was asked so recently has had to renew its path to us already, so another probe cannot cut it off.
_HAS_FRESH_PATH = 10.0
_MOST_LOCATED = 256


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
        return any(each.is_urgent for link in self._gateway.links.values() for each in self.ports_of(link))

    # Answers

    async def on_answers(self, answers: list[tuple[str, Heard]]) -> None:
        gateway, latest = self._gateway, {}
        for twin, heard in answers:
            # A link that is spread over ports asks the whole link by its primary port, and is answered there. That says
            # nothing of the host's own port. Only ND is answered like that, and only then with a link address.
            peer = gateway.peers.by_mac.get(heard.mac or "")
            if peer and heard.address.version == 6 and len(peer.link.ports) > 1:
                continue
            known = gateway.mirror.neighbours.get((twin, heard.address))
            if (mac := heard.mac or (known and known.mac)) and not self._is_ours(twin, heard.address):
                latest[twin, mac] = heard.address
        partners, members = PartnerMacs(gateway), await self._locate(list(latest))
        for (twin, mac), address in latest.items():
            if place := members.get((twin, mac)) or place_of(gateway, twin, mac):
                name = gateway.name_of(mac)
                for member in ethernet_of(gateway.bridges.get(twin)):  # The host may have moved between members.
                    if member.name != place[0] and (other := self._evidence.get((member.name, 0))):
                        other.on_gone(name)
                self._evidence.setdefault(place, Evidence()).on_answer(name, address, partners.has(twin, mac), now())

    def _is_ours(self, twin: str, address: IPAddress) -> bool:
        """A host that has one of our addresses is expected to give it up, so it is no witness."""
        link = self._gateway.find(twin)
        if link is None or address in link.virtual or ip_interface(address) in link.pool:
            return True
        return any(address == each.ip for each in link.config.addresses)

    async def _locate(self, hosts: list[tuple[str, str]]) -> dict[tuple[str, str], Place]:
        found: dict[tuple[str, str], Place] = {}
        for bridge in [each for each in self._gateway.bridges.values() if len(ethernet_of(each)) > 1]:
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
            if is_due or any(each.is_urgent for each in ports):
                # A port without hosts is judged by comparing it with the others.
                compares = len(ports) > 1 and any(each.evidence.is_in_doubt or not each.has_hosts for each in ports)
                for each in ports:
                    self._probe(each, ports, compares)

    def _follow_seats(self, link: InfinibandLink, ports: list[Watched]) -> None:
        for each in ports if len(ports) > 1 else ():
            assert each.port
            for name in list(each.evidence.witnesses):
                place = seat_of(link, gid_of(name, each.port))
                if place in self._evidence and place and place[1] != each.port.guid:
                    self._evidence[place].add(name, each.evidence.witnesses.pop(name))

    def _judge(self, watched: Watched, ports: list[Watched], recent: Load) -> None:
        evidence, port = watched.evidence, watched.port
        if watched.carries and evidence.witnesses:
            place = watched.link.name, watched.own.slot if watched.own else None
            # While no subnet manager answers, hosts that send on a connection are not asked, and their packets count.
            has_senders = any(twin == watched.link.twinned.name for twin, _ in self._gateway.resolver.spared)
            if port and has_senders and recent.received.get(place):
                evidence.acquit()
            if recent.may_lose_probes(place):
                evidence.start_over()
            evidence.judge_hosts(now())
        # The master's adverts arrive on an Ethernet member that stands by, and nothing else can show its recovery.
        if watched.stands_by and not port and self._gateway.load.received.get((watched.link.name, None)):
            evidence.acquit()
        if watched.has_hosts:
            return
        if watched.is_manager or (watched.carries and len(ports) == 1):
            if evidence.verdict is not Verdict.ALIVE:
                evidence.acquit()
        elif port:
            others = (each for each in ports if each.port and each.port.sm_lid == port.sm_lid)
            evidence.judge_manager(any(each.evidence.shows_a_manager(now()) for each in others), now())

    def _probe(self, watched: Watched, ports: list[Watched], compares: bool) -> None:
        evidence, twin, spared = watched.evidence, watched.link.twinned.name, self._gateway.resolver.spared
        among = {
            name: each
            for name, each in evidence.witnesses.items()
            if watched.carries and ((twin, each.address) not in spared or now() - each.contacted < _HAS_FRESH_PATH)
        }
        is_in_doubt, asked = evidence.is_in_doubt, evidence.next_round(among, now())
        asks_all = evidence.is_silent_since(now() - _ASK_ALL_AFTER) and sum(each.carries for each in ports) == 1
        for number, each in enumerate(asked.values()):
            self._prober.ask((twin, each.address), is_to_all=asks_all and number == 0)
        if watched.port and (is_in_doubt or compares or watched.stands_by):
            for name in asked if is_in_doubt and asked else (None,):
                self._gateway.runtime.counters["probes_sent"] += 1
                self._tasks.create_task(self._ask_manager(watched, ports, name))

    async def _ask_manager(self, watched: Watched, ports: list[Watched], host: str | None) -> None:
        """Asks whether a silent host is still on the fabric, or else only whether the subnet manager answers."""
        port, inquiries = watched.port, self._gateway.runtime.inquiries
        broadcast = watched.own.broadcast if watched.own else None
        assert port
        with suppress(TimeoutError):
            if not (host and broadcast):
                await inquiries.test_for_life(port)
            elif await self._has_gone(watched, find_path(gid_of(host, port), port.gid, broadcast)):
                watched.evidence.on_gone(host)
            if watched.is_manager:
                watched.evidence.on_own_manager(now())
                return
            # If the manager runs on another port of the link, its answer has passed both cables.
            for each in ports:
                if each is watched or (each.is_manager and each.port and each.port.sm_lid == port.sm_lid):
                    each.evidence.on_manager(now())

    async def _has_gone(self, watched: Watched, path_query: Query) -> bool:
        port, inquiries = watched.port, self._gateway.runtime.inquiries
        assert port
        if await inquiries.ask(port, path_query, PathRecord):
            return False
        # A manager on this port loses every host when the cable passes nothing, and the switch with them.
        return not watched.is_manager or await inquiries.ask(port, LinkQuery(port.lid), LinkRecord) is not None
