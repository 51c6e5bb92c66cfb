"""While no subnet manager answers, avoids ARP exchanges with the hosts that send to us over a connection.

Such a host may have marked its path to us as invalid. Its next unicast ARP, whether a request or a reply, would make it
ask for a new path, fail, and close its connection. Its packets already prove that it is alive. So we tell our own Linux
that the host is reachable, and send the host the ARP replies that it would soon ask for.
"""

import asyncio
from itertools import batched

from appliance.core.timers import now
from appliance.gateway.gateway import Gateway
from appliance.linux.mirror import NeighbourKey
from appliance.linux.neighbours import confirm_neighbours
from appliance.linux.solicit import reassurances

_POLL = 1.0
# Linux probes a neighbour five seconds after it has used a stale entry.
_READ_INTERVAL = 2.0
# Linux trusts a confirmation for at least fifteen seconds.
_REPEAT_AFTER = 8.0
_BATCH = 256


async def keep_vouching(gateway: Gateway) -> None:
    # This says when we last vouched for each neighbour. It cannot grow larger than the neighbour table.
    vouched: dict[NeighbourKey, float] = {}
    while True:
        senders = await _find_senders(gateway)
        gateway.resolver.spared = set(senders)
        gateway.resolver.spared_are_known.set()
        vouched = {key: time for key, time in vouched.items() if now() - time < _REPEAT_AFTER}
        for batch in batched((key for key in senders if key not in vouched), _BATCH, strict=False):
            await _vouch_for(gateway, batch)
            vouched |= dict.fromkeys(batch, now())
        await asyncio.sleep(_READ_INTERVAL if senders else _POLL)


async def _find_senders(gateway: Gateway) -> list[NeighbourKey]:
    """Returns the neighbours to vouch for. A host that sends datagrams has a valid path, so only connections count."""
    links = {
        link.name
        for link in gateway.infiniband_links
        for port in link.ports
        if port.subnet and not port.subnet.is_answered
    }
    connections = gateway.connections.manager.connections
    if not links or not any(each.link in links and each.peer is None for each in connections):
        return []
    await gateway.connections.read_usage()
    return gateway.peers.sending_on(links)


async def _vouch_for(gateway: Gateway, keys: tuple[NeighbourKey, ...]) -> None:
    gateway.resolver.send(keys, reassurances)
    known = filter(None, map(gateway.mirror.neighbours.get, keys))
    await gateway.runtime.kernel.run(
        confirm_neighbours, [(each.index, each.address) for each in known if not each.is_static]
    )
