"""Lists the ports that are watched, and says through which of them a host is reached."""

from collections.abc import Iterator
from dataclasses import dataclass

from appliance.core.addresses import Gid
from appliance.fabric.port import Port, PortState
from appliance.features.liveness.evidence import Evidence, Verdict
from appliance.gateway.gateway import Gateway
from appliance.links.bridge import Bridge
from appliance.links.ethernet import EthernetLink
from appliance.links.infiniband import InfinibandLink
from appliance.links.infiniband_port import LinkPort

type Place = tuple[str, int]  # a link's name, and the GUID of its port or 0 on Ethernet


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
        return self._works_as("open")

    @property
    def stands_by(self) -> bool:
        """Whether it would carry, were its bridge the master. Hosts cannot be asked through it."""
        return self.link.bridge is not None and self._works_as("leaving", "standby")

    def _works_as(self, *states: str) -> bool:
        bridge = self.link.bridge
        if self.link.reason or (isinstance(bridge, Bridge) and bridge.states.get(self.link.name) not in states):
            return False
        return self.port is None or bool(self.own and self.own.fabric)

    @property
    def place(self) -> Place:
        return self.link.name, self.port.guid if self.port else 0

    @property
    def has_hosts(self) -> bool:
        """Whether it is judged by its hosts. Those of a port that the link has left have gone to another."""
        return bool(self.evidence.hosts) and (self.carries or self.port is None or bool(self.link.reason))

    @property
    def is_urgent(self) -> bool:
        return self.evidence.is_in_doubt and self.evidence.verdict is Verdict.ALIVE

    @property
    def is_manager(self) -> bool:
        """The subnet manager on the port itself answers without the cable, so its answers prove nothing."""
        return bool(self.port and self.port.is_same_port(self.port.lid, self.port.sm_lid))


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


def place_of(gateway: Gateway, twin: str, mac: str) -> Place | None:
    """Returns None for a bridge with several Ethernet members, since only the dataplane knows which has the MAC."""
    link, peer = gateway.find(twin), gateway.peers.by_mac.get(mac)
    if peer and peer.link.twinned is link:
        return seat_of(peer.link, peer.address.gid)
    ethernet = ethernet_of(link)
    return (ethernet[0].name, 0) if len(ethernet) == 1 else None


def ethernet_of(link: EthernetLink | InfinibandLink | Bridge | None) -> list[EthernetLink]:
    links = link.members if isinstance(link, Bridge) else (link,)
    return [each for each in links if isinstance(each, EthernetLink)]


def seat_of(link: InfinibandLink, gid: Gid) -> Place | None:
    own = link.ports[0] if len(link.ports) == 1 else link.paths.port_of(gid)
    return (link.name, own.port.guid) if own and own.port else None


def gid_of(name: str, port: Port) -> Gid:
    """A witness on InfiniBand is named by its GUID, and shares our subnet's prefix."""
    return Gid(int(port.gid) >> 64 << 64 | int(name, 16))
