"""Finds witnesses for the ports that have too few. Any host that answers one of these probes becomes one."""

import random

from appliance.core.timers import now
from appliance.features.liveness.evidence import FEW, Evidence
from appliance.features.liveness.prober import Prober
from appliance.features.liveness.watched import Place, Watched, ethernet_of, place_of, watched_ports
from appliance.gateway.gateway import Gateway
from appliance.linux.mirror import NeighbourKey

_CANDIDATES = 32
# The witnesses may all have been switched off together, so other hosts are asked well before the port is called dead.
_ALL_IN_DOUBT_AFTER = 0.75


def _room_at(watched: Watched) -> int:
    # A host may need the subnet manager to answer a first probe, and be cut off if there is none.
    if not watched.carries or (watched.own and not (watched.own.subnet and watched.own.subnet.is_answered)):
        return 0
    if watched.evidence.is_silent_since(now() - _ALL_IN_DOUBT_AFTER):
        return FEW
    return max(0, FEW - sum(host.misses <= 1 for host in watched.evidence.hosts))


def recruit(gateway: Gateway, prober: Prober, evidence: dict[Place, Evidence]) -> None:
    for key in gateway.runtime.pairing.partner_addresses():
        if key not in gateway.mirror.neighbours:
            gateway.resolver.resolve(key)
    ports = (each for link in gateway.links.values() for each in watched_ports(link, evidence))
    room = {each.place: count for each in ports if (count := _room_at(each))}
    neighbours: dict[str, list[NeighbourKey]] = {gateway.links[name].twinned.name: [] for name, _ in room}
    for key in gateway.runtime.pairing.partner_witnesses():
        if key[0] in neighbours and key not in gateway.mirror.neighbours and gateway.is_on_link(key):
            gateway.resolver.resolve(key)
    for key in gateway.mirror.neighbours if room else ():
        if key[0] in neighbours:
            neighbours[key[0]].append(key)
    for twin, keys in neighbours.items():
        ethernet = next(((each.name, 0) for each in ethernet_of(gateway.find(twin)) if (each.name, 0) in room), None)
        # IPv4 comes first, because a host in connected mode may open a connection to answer ND.
        for key in sorted(random.sample(keys, min(len(keys), _CANDIDATES)), key=lambda each: each[1].version):
            mac = gateway.mirror.neighbours[key].mac or ""
            place = place_of(gateway, twin, mac) if mac in gateway.peers.by_mac else ethernet
            if place is None or not room.get(place):
                continue
            # A witness that is silent may only have given up one of its addresses.
            known = evidence[place].witnesses.get(gateway.name_of(mac))
            if known is None or (known.address != key[1] and (known.misses > 1 or known.address.is_link_local)):
                room[place] -= 1
                prober.ask(key)
