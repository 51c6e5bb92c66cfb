"""Describes how hosts and load are spread over the ports and the workers."""

from appliance.core.addresses import Seat
from appliance.core.limits import MAX_PORTS
from appliance.core.varlink import Json
from appliance.gateway.gateway import Gateway
from appliance.links.ethernet import EthernetLink
from appliance.links.infiniband import InfinibandLink
from appliance.links.infiniband_port import LinkPort
from appliance.peers.peers import Peer

_SILENCE = dict.fromkeys(("rx_packets", "rx_bytes", "tx_packets", "tx_bytes"), 0)


def _open_port(link: InfinibandLink, port: LinkPort) -> Json:
    by_worker = [link.paths.seats.count_at(Seat(port.slot, each)) for each in range(len(port.attached["qpns"]))]
    return {
        "port": str(port.place),
        "state": link.state_of(port),
        "hosts": sum(by_worker),
        "hosts_by_worker": by_worker,
    }


def _ports(gateway: Gateway, name: str) -> dict[int, Json]:
    """Returns an InfiniBand link's ports, or a bond's NICs, by slot. A port that is not open gets a spare number."""
    link = gateway.links.get(name)
    if isinstance(link, InfinibandLink):
        found = {port.slot: _open_port(link, port) for port in link.ports}
        absent = ({"port": name, "state": "down", "hosts": 0, "hosts_by_worker": []} for name in link.absent_ports)
        return found | dict(enumerate(absent, MAX_PORTS))
    states = link.port_states if isinstance(link, EthernetLink) and link.config.bond else {}
    return {
        slot: {"port": port, "state": state, "hosts": None, "hosts_by_worker": None}
        for slot, (port, state) in enumerate(states.items())
    }


def of_link(gateway: Gateway, name: str) -> list[Json]:
    return [
        port | dict(zip(("rx_bps", "tx_bps"), gateway.load.ports.get((name, slot), (0, 0)), strict=True))
        for slot, port in _ports(gateway, name).items()
    ]


def of_workers(gateway: Gateway | None, count: int) -> list[Json]:
    if gateway is None:
        return []
    busy = dict(enumerate(round(each.busy, 2) for each in gateway.load.workers))
    return [{"hosts": gateway.hosts_on_workers[worker], "load": busy.get(worker, 0.0)} for worker in range(count)]


def seat_of(peer: Peer) -> Json | None:
    seat, port = peer.link.paths.seat_of(peer.address.gid), peer.link.paths.port_of(peer.address.gid)
    if seat is None or port is None:
        return None
    return {"port": str(port.place), "worker": seat.worker, "link_address": peer.link.link_address_of(seat)}


async def read_counters(gateway: Gateway) -> Json:
    """Returns the dataplane's counters, with each port's name and with the hosts of each port and worker."""
    found = await gateway.dataplane.call("GetCounters")
    traffic = {(each.pop("link"), each.pop("slot")): each for each in found["link_ports"]}
    found["link_ports"] = [
        {"link": link, **{key: port[key] for key in ("port", "state", "hosts")}, **traffic.get((link, slot), _SILENCE)}
        for link in gateway.links
        for slot, port in _ports(gateway, link).items()
    ]
    for worker, each in enumerate(found["workers"]):
        each["hosts"] = gateway.hosts_on_workers[worker]
    return found
