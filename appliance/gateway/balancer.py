"""Watches the load on the workers and the ports, and moves a heavy host away from an overloaded worker."""

import asyncio
from collections import Counter

from appliance.core.addresses import Gid, format_guid, guid_of
from appliance.core.logs import log
from appliance.core.timers import now
from appliance.gateway.gateway import Gateway
from appliance.gateway.load import load_between
from appliance.links.infiniband import InfinibandLink
from appliance.policy.relief import Relief

_INTERVAL = 2.0


async def keep_balanced(gateway: Gateway) -> None:
    relief, old, then = Relief(), None, now()
    while True:
        await asyncio.sleep(_INTERVAL)
        new = await gateway.dataplane.call("GetCounters")
        if old:
            gateway.load = load_between(old, new, now() - then)
            _note_overload(gateway)
        old, then = new, now()
        for worker in relief.observe(gateway.load.workers):
            await _relieve(gateway, relief, worker)


def _note_overload(gateway: Gateway) -> None:
    overload, before = gateway.overload, set(gateway.overload.steady)
    overload.observe(gateway.load.heavy_losses)
    for loss in overload.steady.keys() - before:
        log.warning("overloaded", reason=overload.steady[loss])
    if before and not overload.steady:
        log.info("no longer overloaded")


async def _relieve(gateway: Gateway, relief: Relief, worker: int) -> None:
    senders = (await gateway.dataplane.call("TakeSenders", worker=worker))["peers"]
    sent: Counter[Gid] = Counter()
    links: dict[Gid, InfinibandLink] = {}
    for each in senders:
        peer = gateway.peers.by_mac.get(each["mac"])
        # A host in connected mode would have to open its connection anew, which can reorder or lose packets.
        if peer and not peer.address.offers_connected and links.setdefault(peer.address.gid, peer.link) is peer.link:
            sent[peer.address.gid] += each["datagrams"]
    movable = {
        gid: (count, port.offer.workers) for gid, count in sent.items() if (port := links[gid].paths.port_of(gid))
    }
    total = sum(each["datagrams"] for each in senders)
    if chosen := relief.choose(worker, gateway.load.workers, total, movable, now()):
        gid, target = chosen
        links[gid].paths.change_worker(gid, target)
        gateway.peers.path_found(links[gid].name, gid)
        gateway.runtime.counters["heavy_hosts_moved"] += 1
        log.info("moved a heavy host", link=links[gid].name, guid=format_guid(guid_of(gid)), worker=target)
