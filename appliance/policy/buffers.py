"""Works out how many packet buffers the workers and links need, and how many the hugepages can hold."""

from collections import Counter
from collections.abc import Iterable, Mapping
from math import ceil, log2

from appliance.config.model import MIN_BUFFERS, InfinibandConfig
from appliance.core.addresses import DEFAULT_PKEY
from appliance.core.limits import MAX_DATAGRAM_RECEIVES, MIN_DATAGRAM_RECEIVES, SPARE_RING_DIVISOR
from appliance.policy.machine import Attachment, Layout, Size

# These are the numbers of buffers that one worker may have posted, in flight or waiting.
_PER_ETHERNET_PORT = 1024 + 1344
_PER_FURTHER_PORT = 1024 + 256  # The ports of a bond share the queue in front of them.
_DATAGRAM_SENDS = 1024  # Links that share their rings may have twice as many together.
_PER_ADAPTER = 256
_HOLDS, _CONNECTION_SENDS, _CACHE = 4096, 2048, 512
# These numbers of buffers do not depend on the number of workers.
_DATAGRAM_RECEIVES, _TWINS = 1024, 1024
_BUFFERS_PER_TAIL = 16
_FOREIGN_CACHE = 384  # A node gets this many more buffers for each worker of another node.
# A datagram that finds the ring empty is lost. At this speed, this many slots last half a millisecond.
_DEEP_RING, _GBPS_PER_DEEP_RING = 4096, 128

_BUFFER_MB = 13.5 / 1024  # This includes the buffer's share of a tail buffer.
MOST_ON_A_NODE = 1_200_000  # A node's buffers lie in one piece of memory, and DPDK's largest is 16 GB.
_WORKER_MB, _TABLES_MB = 7, 380


def shares_rings(link: InfinibandConfig) -> bool:
    """Returns whether the link shares its receive rings. That of the default partition keeps its own."""
    return link.pkey not in {None, DEFAULT_PKEY}


def distinct(links: Iterable[Attachment]) -> list[Attachment]:
    """Leaves out the links that need no buffers of their own, because they use another's port or rings."""
    found: dict[object, Attachment] = {}
    for place, link in enumerate(links):
        found.setdefault(link if link.is_ethernet or link.shares_rings else place, link)
    return list(found.values())


def _worst_case(workers: int, links: Iterable[Attachment]) -> int:
    """Returns the most buffers that can be in use at once, with UD receive rings of the plain size."""
    links = list(links)
    infiniband = [link for link in links if not link.is_ethernet]
    # The VLANs of one port share its buffers.
    ports = {(link.device, link.port): link for link in links if link.is_ethernet}.values()
    of_links = sum(_PER_FURTHER_PORT if port.is_further_port else _PER_ETHERNET_PORT for port in ports)
    of_links += _DATAGRAM_SENDS * sum(1 + link.shares_rings for link in infiniband)
    each = of_links + _connection_receives(links) + _HOLDS + _CONNECTION_SENDS + _CACHE
    return workers * each + _DATAGRAM_RECEIVES * len(infiniband) + _TWINS


def _connection_receives(links: list[Attachment]) -> int:
    """A worker posts these only on the adapters whose hosts it has, which are those of its own node."""
    adapters = Counter({link.device: link.node for link in links if not link.is_ethernet}.values())
    return _PER_ADAPTER * (adapters.pop(None, 0) + max(adapters.values(), default=0))


def buffers_for(workers: int, links: list[Attachment]) -> int:
    """Returns the fewest buffers that these workers and links may be given."""
    # Each posted RC receive holds a tail buffer, and half of the tails must stay free for packets in flight.
    for_tails = 2 * workers * _connection_receives(links) * _BUFFERS_PER_TAIL
    return max(MIN_BUFFERS, _worst_case(workers, (link for link in links if not link.is_further_port)), for_tails)


def _deep_ring(link: Attachment, workers: int) -> int:
    """Returns the size of UD receive ring that lasts about as long at the port's speed as any other's.

    The more workers share the port's hosts, the less of a burst each gets, though never quite an even part.
    """
    doublings = max(0, ceil(log2((link.pcie_gbps or 1) / _GBPS_PER_DEEP_RING))) - max(0, workers.bit_length() - 2)
    return int(max(_DATAGRAM_RECEIVES, min(_DEEP_RING * 2.0**doublings, MAX_DATAGRAM_RECEIVES)))


def _cost_of_deep_rings(workers: int, links: Iterable[Attachment], near: Mapping[int | None, int]) -> int:
    """`near` has the number of workers on each node."""
    rings = [(link, near.get(link.node, workers)) for link in links if not link.is_ethernet]
    return sum(
        _deep_ring(link, own) * own + _deep_ring(link, own) * (workers - own) // SPARE_RING_DIVISOR
        for link, own in rings
    )


def _besides_rings(workers: int, links: list[Attachment]) -> int:
    return _worst_case(workers, links) - _DATAGRAM_RECEIVES * sum(not link.is_ethernet for link in links)


def ample_buffers(layout: Layout, links: list[Attachment]) -> int:
    """Returns the buffers that allow deep rings for each InfiniBand port, which the port's links then share."""
    ports, workers = list({(link.device, link.port): link for link in links}.values()), layout.total()
    return _besides_rings(workers, ports) + _cost_of_deep_rings(workers, ports, dict(layout.items()))


def receive_ring(link: Attachment, size: Size, links: list[Attachment], workers: Mapping[int | None, list[int]]) -> int:
    """Returns the size of the UD receive rings on an InfiniBand port. They are deep as far as the buffers allow."""
    near = {node: len(own) for node, own in workers.items()}
    deep = _deep_ring(link, near.get(link.node, size.workers))
    allowed = (
        deep * (size.buffers - _besides_rings(size.workers, links)) // _cost_of_deep_rings(size.workers, links, near)
    )
    return 1 << (max(MIN_DATAGRAM_RECEIVES, min(allowed, deep)).bit_length() - 1)


def memory_mb(workers: int, buffers: int) -> int:
    return ceil(_TABLES_MB + workers * _WORKER_MB + buffers * _BUFFER_MB)


def buffers_within(layout: Layout, hugepage_mb: Mapping[int, int]) -> int:
    """Returns how many buffers the nodes can hold. They share them by their workers, and the first has the tables."""
    total, limits = layout.total(), []
    for place, (node, workers) in enumerate(layout.items()):
        fixed = memory_mb(total, 0) if place == 0 else workers * _WORKER_MB
        own = min((hugepage_mb.get(node, 0) - fixed) / _BUFFER_MB, MOST_ON_A_NODE) - (total - workers) * _FOREIGN_CACHE
        limits.append(int(own * total / workers))
    return min(limits)
