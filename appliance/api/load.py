"""Supplies the counters and the busiest hosts that `applianctl top` polls for."""

import asyncio
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from ipaddress import ip_address
from weakref import WeakKeyDictionary

from appliance.api import reports, shares
from appliance.core.timers import now
from appliance.core.varlink import Json
from appliance.gateway.descriptions import Descriptions
from appliance.gateway.gateway import Gateway
from appliance.gateway.sessions import Sessions
from appliance.runtime.running import RunningConfig

_LISTED = 50
# Viewers that ask within the shorter time share one sample. After the longer time, the dataplane stops sampling.
_SHORTEST_SAMPLE = 0.4
_LONGEST_SAMPLE = 15.0


@dataclass
class _Sample:
    taken: float = -_LONGEST_SAMPLE
    hosts: list[Json] = field(default_factory=list)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


_samples: WeakKeyDictionary[Gateway, _Sample] = WeakKeyDictionary()


async def load(running: RunningConfig, sessions: Sessions, descriptions: Descriptions) -> Json:
    gateway, _ = sessions.running()
    sample = _samples.setdefault(gateway, _Sample())
    async with sample.lock:
        if now() - sample.taken >= _SHORTEST_SAMPLE:
            found = (await gateway.dataplane.call("TakeTopTalkers"))["hosts"]
            seconds, sample.taken = now() - sample.taken, now()
            sample.hosts = _rates(descriptions, gateway, found, seconds) if seconds < _LONGEST_SAMPLE else []
    return await shares.read_counters(gateway) | {
        "time": now(),
        "session": gateway.runtime.counters["dataplane_sessions"],
        "hosts": sample.hosts,
        "states": {link["name"]: link["state"] for link in reports.links(running.config, gateway)},
    }


def _rates(descriptions: Descriptions, gateway: Gateway, found: list[Json], seconds: float) -> list[Json]:
    sums: defaultdict[tuple[str | None, str], Counter[str]] = defaultdict(Counter)
    for host in found:  # A host appears once for each worker that saw it.
        sums[host.pop("vrf", None), host.pop("address")].update(host)
    busiest = sorted(sums.items(), key=lambda each: -each[1]["sent_bytes"] - each[1]["received_bytes"])
    return [
        {
            "address": address,
            "vrf": vrf or "default",
            "description": _description(descriptions, gateway, vrf, address),
            "sent_bps": round(8 * counts["sent_bytes"] / seconds),
            "received_bps": round(8 * counts["received_bytes"] / seconds),
            "pps": round(counts["packets"] / seconds, 1),
        }
        for (vrf, address), counts in busiest[:_LISTED]
    ]


def _description(descriptions: Descriptions, gateway: Gateway, vrf: str | None, text: str) -> str | None:
    address = ip_address(text)
    known = (gateway.mirror.neighbours.get((twin, address)) for twin in gateway.config.links_in(vrf))
    peers = (gateway.peers.by_mac.get(neighbour.mac) for neighbour in known if neighbour and neighbour.mac)
    return next((descriptions.of(peer.address.guid) for peer in peers if peer), None)
