"""Tells each link what the evidence says of its ports, and makes a link with several ports leave a dead one."""

import math

from appliance.config.scalars import Bond
from appliance.core.addresses import IPAddress, address_order
from appliance.core.errors import Refused, listed
from appliance.core.logs import log
from appliance.core.timers import now
from appliance.features.liveness.evidence import DEAD_AFTER, FEW, Evidence, Verdict
from appliance.features.liveness.watched import Place, Watched, watched_ports
from appliance.gateway.gateway import Gateway
from appliance.links.ethernet import EthernetLink
from appliance.links.infiniband import InfinibandLink
from appliance.links.link import Life

_CURE = "check the cable and the switch port"
# Once every NIC of a bond has been tried in vain, the hosts are the likelier cause.
_PAUSE_AFTER_ROUND = 60.0


def _complaint(watched: Watched) -> str | None:
    evidence, port = watched.evidence, watched.port
    if evidence.verdict is Verdict.ALIVE:
        return None
    subject, hosts = f"port {port.name} is up" if port else "it has carrier", [each.address for each in evidence.hosts]
    if not watched.has_hosts:
        return f"{subject}, but passes nothing; {_CURE}"
    named = listed([*hosts[:FEW], *[f"{len(hosts) - FEW} more"] * (len(hosts) > FEW)])
    gone = f'or if {"they have" if hosts[1:] else "it has"} gone for good, run "applianctl forget {watched.link.name}"'
    if evidence.verdict is Verdict.DESERTED:
        cause = f"the subnet manager answers on {port and port.name}, but {named} no longer do"
        return f"{cause}; check them and the switch, {gone}"
    if port and not watched.is_manager:
        return f"{subject}, but nothing answers there, neither the subnet manager nor {named}; {_CURE}"
    return f"{subject}, but nothing answers there, not even {named}; {_CURE}, {gone}"


class Verdicts:
    def __init__(self, gateway: Gateway, evidence: dict[Place, Evidence]) -> None:
        self._gateway = gateway
        self._evidence = evidence
        self._logged: dict[Place, Verdict] = {}
        # These are the NIC that each Ethernet bond has last left, by its slot, and when.
        self._left: dict[str, tuple[int, float]] = {}
        self._tries: dict[str, tuple[int, float]] = {}  # how often each has changed NICs in vain, and when last

    def forget(self, link: EthernetLink | InfinibandLink) -> list[IPAddress]:
        """Forgets the link's witnesses, and returns their addresses."""
        for each in watched_ports(link, self._evidence):
            if each.port and not each.is_manager and each.evidence.verdict is Verdict.DEAD:
                cause = f"the subnet manager does not answer on {each.port.name} either, so the hosts are not to blame"
                raise Refused(cause, f"{_CURE}, and that the subnet manager is running")
        addresses: list[IPAddress] = []
        for place in [place for place in self._evidence if place[0] == link.name]:
            addresses += (each.address for each in self._evidence.pop(place).witnesses.values())
            self._logged.pop(place, None)
        self._left.pop((link.attached or {}).get("device", ""), None)
        self.publish()
        return addresses

    def publish(self) -> None:
        for link in self._gateway.links.values():
            ports = list(watched_ports(link, self._evidence))
            dead = [each for each in ports if each.evidence.verdict is Verdict.DEAD]
            carrying = [each for each in ports if each.carries]
            link.silence = _complaint(carrying[0]) if carrying and all(each in dead for each in carrying) else None
            answering = (host.address for each in carrying for host in each.evidence.hosts if host.misses <= 1)
            link.witnesses = sorted(answering, key=address_order)
            if (life := self._life([each for each in ports if each.carries or each.stands_by])) is not link.life:
                link.life = life
                self._gateway.runtime.link_news.set()
            link.complaints = list(filter(None, map(_complaint, ports)))
            if isinstance(link, InfinibandLink):
                link.silent_ports = {each.port.guid for each in dead if each.port}
            elif (slot := self._left_slot(link)) is not None:
                link.complaints.append(f"port {link.config.ports[slot]} of the bond passed nothing; {_CURE}")
            for each in ports:
                self._log(each)

    def _life(self, ports: list[Watched]) -> Life:
        verdicts = {each.evidence.verdict for each in ports}
        if ports and Verdict.ALIVE not in verdicts:
            return Life.DESERTED if Verdict.DESERTED in verdicts else Life.DEAD
        return Life.PROVEN if any(map(self._is_proven, ports)) else Life.UNPROVEN

    def _is_proven(self, watched: Watched) -> bool:
        if watched.carries:
            return watched.evidence.is_proven(now())
        if watched.port:
            return watched.evidence.hears_manager(now())
        return bool(self._gateway.load.received.get((watched.link.name, None)))

    def _log(self, watched: Watched) -> None:
        place, verdict = watched.place, watched.evidence.verdict
        if self._logged.get(place, Verdict.ALIVE) is verdict:
            return
        self._logged[place], where = verdict, {"link": watched.link.name, "port": watched.port and watched.port.name}
        if verdict is Verdict.ALIVE:
            log.info("traffic passes again", **where)
        else:
            log.warning("no traffic passes", **where, reason=_complaint(watched))
            self._gateway.runtime.counters["ports_silent"] += 1
            # A backup port reports no events, so it may just have lost its cable.
            self._gateway.reconcile_wanted.set()

    def leave_dead_ports(self) -> None:
        bonds: dict[str, list[EthernetLink]] = {}  # the links on each device
        for link in self._gateway.links.values():
            if isinstance(link, InfinibandLink):
                self._leave_infiniband(link, list(watched_ports(link, self._evidence)))
            elif link.config.bond is Bond.ACTIVE_BACKUP and link.attached:
                bonds.setdefault(link.attached["device"], []).append(link)
        for device, links in bonds.items():
            self._leave_ethernet(device, links)

    def _leave_infiniband(self, link: InfinibandLink, ports: list[Watched]) -> None:
        """Hosts can move only with a subnet manager. If ours runs on the dead port, it moves along."""
        living = [
            each for each in ports if each.evidence.verdict is not Verdict.DEAD and (each.carries or not each.own)
        ]
        for dead in [each for each in ports if each not in living and each.carries]:
            assert dead.own
            if any(dead.is_manager or each.is_manager or each.evidence.hears_manager(now()) for each in living):
                log.warning("leaving a port that passes nothing", link=link.name, port=str(dead.own.place))
                link.abandon(dead.own)
                self._gateway.reconcile_wanted.set()

    def _leave_ethernet(self, device: str, links: list[EthernetLink]) -> None:
        """A backup NIC cannot be probed, so the NICs are tried in turn while no VLAN of the bond has an answer."""
        sharing = (self._evidence.get((each.name, 0)) for each in links)
        verdicts = {each.verdict for each in sharing if each and each.hosts}
        if verdicts != {Verdict.DEAD}:
            self._tries.pop(device, None)
            return
        link = next((each for each in links if each.silence), links[0])
        states, (tries, tried_at) = list(link.port_states.values()), self._tries.get(device, (0, -math.inf))
        pause = DEAD_AFTER if tries < len(states) else _PAUSE_AFTER_ROUND
        if link.silence and {"active", "backup"} <= {*states} and now() - tried_at > pause:
            slot = states.index("active")
            log.warning("leaving a port that passes nothing", link=link.name, port=str(link.config.ports[slot]))
            self._left[device], self._tries[device] = (slot, now()), (tries + 1, now())
            self._gateway.dataplane.post("UseNextPort", link=link.name)

    def _left_slot(self, link: EthernetLink) -> int | None:
        """Returns the NIC that the link's bond has left, until it receives again or its state changes."""
        device = (link.attached or {}).get("device", "")
        if device not in self._left:
            return None
        (slot, left_at), states = self._left[device], list(link.port_states.values())
        receives = self._gateway.load.received.get((link.name, slot))
        if now() - left_at > DEAD_AFTER and (receives or states[slot : slot + 1] != ["backup"]):
            del self._left[device]
            return None
        return slot
