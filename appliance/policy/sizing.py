"""Plans how many workers and buffers the dataplane gets and on which CPUs it runs, and gives the reason."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import cycle, islice
from math import ceil, log2

from appliance.config.model import MIN_BUFFERS, DataplaneConfig
from appliance.core.errors import Refused, listed
from appliance.core.limits import MAX_DATAGRAM_RECEIVES, MAX_WORKERS, MIN_DATAGRAM_RECEIVES, SPARE_RING_DIVISOR

_GBPS_PER_WORKER = 50
_MAX_PORT_GBPS = 400

# These are the numbers of buffers that one worker may have posted, in flight or waiting.
_PER_ETHERNET_PORT = 1024 + 1344
_PER_INFINIBAND_LINK = 1024
_PER_ADAPTER = 256
_HOLDS, _CONNECTION_SENDS, _CACHE = 4096, 2048, 512
# These numbers of buffers do not depend on the number of workers.
_DATAGRAM_RECEIVES, _TWINS = 1024, 1024
_BUFFERS_PER_TAIL = 16
# A datagram that finds the ring empty is lost. At this speed, this many slots last half a millisecond.
_DEEP_RING, _GBPS_PER_DEEP_RING = 4096, 128

_BUFFER_MB = 13.5 / 1024  # This includes the buffer's share of a tail buffer.
_WORKER_MB, _TABLES_MB = 7, 380


@dataclass(frozen=True, slots=True)
class Cpu:
    number: int
    node: int
    core: int  # The hyper-threads of one core have the same number here.
    is_allowed: bool = True  # This is false for an online CPU that we may use only if the config names it.


@dataclass(frozen=True, slots=True)
class Machine:
    cpus: tuple[Cpu, ...]  # in order
    hugepage_mb: Mapping[int, int]  # by NUMA node


@dataclass(frozen=True, slots=True)
class Attachment:
    """Where a link's port sits in the machine."""

    is_ethernet: bool
    device: str  # On InfiniBand, this names the adapter.
    port: int = 1
    card: str | None = None  # The ports of one card share its PCIe link.
    node: int | None = None
    pcie_gbps: float | None = None
    is_further_port: bool = False  # It is a port of a bond, and not the first.


@dataclass(frozen=True, slots=True)
class Size:
    cpus: tuple[int, ...]  # the main thread's CPU, then each worker's
    buffers: int

    @property
    def workers(self) -> int:
        return len(self.cpus) - 1

    def __str__(self) -> str:
        cpus = sorted(set(self.cpus[1:]))
        return f"{_count(self.workers)} on CPU{'s' * (len(cpus) > 1)} {listed(cpus)}, with {self.buffers} buffers"


@dataclass(frozen=True, slots=True)
class Plan:
    size: Size
    reason: str


def default_size(machine: Machine) -> Size:
    """Returns the size that the dataplane takes when it is started without options."""
    allowed = [cpu.number for cpu in machine.cpus if cpu.is_allowed]
    return Size((allowed[0], allowed[-1]), MIN_BUFFERS)


def _worst_case(workers: int, links: Iterable[Attachment]) -> int:
    """Returns the most buffers that can be in use at once, with UD receive rings of the plain size."""
    links = list(links)
    infiniband = [link for link in links if not link.is_ethernet]
    ports = {(link.device, link.port) for link in links if link.is_ethernet}  # The VLANs of one port share its buffers.
    of_links = _PER_ETHERNET_PORT * len(ports) + _PER_INFINIBAND_LINK * len(infiniband)
    each = of_links + _connection_receives(links) + _HOLDS + _CONNECTION_SENDS + _CACHE
    return workers * each + _DATAGRAM_RECEIVES * len(infiniband) + _TWINS


def _connection_receives(links: list[Attachment]) -> int:
    return _PER_ADAPTER * len({link.device for link in links if not link.is_ethernet})


def buffers_for(workers: int, links: list[Attachment]) -> int:
    """Returns the fewest buffers that these workers and links may be given."""
    # Each posted RC receive holds a tail buffer, and half of the tails must stay free for packets in flight.
    for_tails = 2 * workers * _connection_receives(links) * _BUFFERS_PER_TAIL
    return max(MIN_BUFFERS, _worst_case(workers, (link for link in links if not link.is_further_port)), for_tails)


def _deep_ring(link: Attachment) -> int:
    """Returns the size of UD receive ring that lasts about as long at the port's speed as any other's."""
    doublings = max(0, ceil(log2((link.pcie_gbps or 1) / _GBPS_PER_DEEP_RING)))
    return min(_DEEP_RING << doublings, MAX_DATAGRAM_RECEIVES)


def _cost_of_deep_rings(workers: int, links: Iterable[Attachment]) -> int:
    slots = sum(_deep_ring(link) - _DATAGRAM_RECEIVES for link in links if not link.is_ethernet)
    return slots + (workers - 1) * slots // SPARE_RING_DIVISOR


def _ample_buffers(workers: int, links: list[Attachment]) -> int:
    """Returns the buffers that allow a deep ring for each InfiniBand port, which the port's links then share."""
    ports = {(link.device, link.port): link for link in links}.values()
    return _worst_case(workers, ports) + _cost_of_deep_rings(workers, ports)


def receive_ring(link: Attachment, size: Size, links: list[Attachment]) -> int:
    """Returns the size of an InfiniBand link's UD receive ring. It is deep as far as the spare buffers allow."""
    spare = size.buffers - _worst_case(size.workers, links)
    more = (_deep_ring(link) - _DATAGRAM_RECEIVES) * spare // _cost_of_deep_rings(size.workers, links)
    slots = max(MIN_DATAGRAM_RECEIVES, min(_DATAGRAM_RECEIVES + more, _deep_ring(link)))
    return 1 << (slots.bit_length() - 1)


def memory_mb(workers: int, buffers: int) -> int:
    return ceil(_TABLES_MB + workers * _WORKER_MB + buffers * _BUFFER_MB)


def _buffers_within(megabytes: int, workers: int) -> int:
    return int((megabytes - memory_mb(workers, 0)) / _BUFFER_MB)


def plan(wanted: DataplaneConfig, machine: Machine, links: list[Attachment]) -> Plan:
    """Plans the dataplane's size.

    What the config leaves on `auto` is fitted to the machine. What the config sets is either kept or refused.
    """
    named = _named_cpus(wanted, machine)
    node = named[0].node if named else _best_node(machine, links)
    local = [cpu for cpu in machine.cpus if cpu.node == node and (cpu.is_allowed or cpu in named)]
    reserved = machine.hugepage_mb.get(node, 0)

    def fits(workers: int) -> bool:
        needed = buffers_for(workers, links)
        buffers = wanted.buffers or needed
        return needed <= buffers and memory_mb(workers, buffers) <= reserved

    if workers := wanted.workers or len(named):
        reasons = [f"the config sets {_count(workers)}"]
    else:
        workers, reasons = _workers_for_speed(links, len({cpu.core for cpu in local}), node)
        if workers > 1 and not fits(workers):
            workers = next((fewer for fewer in range(workers, 1, -1) if fits(fewer)), 1)
            lacks_buffers = wanted.buffers and wanted.buffers < buffers_for(workers + 1, links)
            limit = "the config's buffers" if lacks_buffers else f"the {reserved} MB of hugepages on node {node}"
            reasons.append(f"{limit} allow only {workers}")

    buffers = wanted.buffers or buffers_for(workers, links)
    if wanted.buffers:
        reasons.append(f"the config sets {buffers} buffers")
    if wanted.buffers or workers > 1:
        _check_room(workers, buffers, links, reserved, node)
    elif buffers > MIN_BUFFERS and not fits(workers):
        buffers = max(MIN_BUFFERS, _buffers_within(reserved, workers))
        reasons.append(f"the {reserved} MB of hugepages on node {node} allow only {buffers} buffers")
    if not wanted.buffers:
        # Buffers that are not needed leave a margin, since the memory that a NIC's driver takes is only estimated.
        buffers = max(buffers, min(_ample_buffers(workers, links), _buffers_within(reserved * 7 // 8, workers)))

    is_one_node = len({cpu.node for cpu in machine.cpus}) == 1
    if workers == 1 and not named and (is_one_node or not links):
        return Plan(Size(default_size(machine).cpus, buffers), "; ".join(reasons))
    if far := sorted({link.device for link in links if link.node not in {None, node}}):
        reasons.append(f"memory is on node {node}, away from {listed(far)}")
    return Plan(Size(_place(workers, named, local), buffers), "; ".join(reasons))


def _count(workers: int) -> str:
    return "1 worker" if workers == 1 else f"{workers} workers"


def _named_cpus(wanted: DataplaneConfig, machine: Machine) -> list[Cpu]:
    online = {cpu.number: cpu for cpu in machine.cpus}
    for number in wanted.cpus:
        if number not in online:
            raise Refused(
                f"dataplane: this machine has no CPU {number} online",
                'use CPUs that "lscpu" lists as on-line, or remove "cpus:"',
            )
    return [online[number] for number in wanted.cpus]


def _best_node(machine: Machine, links: list[Attachment]) -> int:
    """Returns the NUMA node with the fastest ports, preferring nodes with enough hugepages for the dataplane."""

    def merit(node: int) -> tuple[bool, float, int]:
        near = [link for link in links if link.node == node]
        return machine.hugepage_mb.get(node, 0) >= memory_mb(1, MIN_BUFFERS), _total_gbps(near), len(near)

    return max(sorted({cpu.node for cpu in machine.cpus if cpu.is_allowed}), key=merit)


def _total_gbps(links: Iterable[Attachment]) -> float:
    ports = {(link.device, link.port): link for link in links}.values()
    counts = Counter(port.card for port in ports)
    cards = {port.card: port.pcie_gbps for port in ports if port.pcie_gbps}
    return sum(min(gbps, _MAX_PORT_GBPS * counts[card]) for card, gbps in cards.items())


def _workers_for_speed(links: list[Attachment], cores: int, node: int) -> tuple[int, list[str]]:
    sides = {
        "Ethernet": [link for link in links if link.is_ethernet],
        "InfiniBand": [link for link in links if not link.is_ethernet],
    }
    if not links:
        return 1, ["there are no links"]
    gbps, side = min((_total_gbps(ports), name) for name, ports in sides.items() if ports)
    if not gbps:
        return 1, [f"the speed of the {side} side is not known"]
    workers = min(ceil(gbps / _GBPS_PER_WORKER), MAX_WORKERS)
    reasons = [f"PCIe lets the {side} side carry {gbps:.0f} Gb/s, which takes {_count(workers)}"]
    if workers > (spare := max(1, cores - 1)):
        return spare, [*reasons, f"the cores of node {node} allow only {spare}"]
    return workers, reasons


def _check_room(workers: int, buffers: int, links: list[Attachment], reserved: int, node: int) -> None:
    if buffers < (needed := buffers_for(workers, links)):
        raise Refused(
            f"dataplane: {buffers} buffers are too few for {_count(workers)} and these links",
            f'use {needed} or more, or "buffers: auto"',
        )
    if (memory := memory_mb(workers, buffers)) > reserved:
        raise Refused(
            f"dataplane: {_count(workers)} and {buffers} buffers need {memory} MB of hugepages, "
            f"but node {node} has {reserved} MB",
            "ask for fewer workers or buffers, or give the machine more memory",
        )


def _place(workers: int, named: list[Cpu], local: list[Cpu]) -> tuple[int, ...]:
    """Returns the main thread's CPU, and then each worker's.

    The main thread stays on the workers' node, because the dataplane's memory comes from the node that it runs on.
    """
    if named:
        chosen = list(islice(cycle(named), workers))
        cores = {cpu.core for cpu in chosen}
        main = min(local, key=lambda cpu: (cpu in chosen, cpu.core in cores))
    else:
        main = local[0]

        def reluctance(cpu: Cpu) -> tuple[bool, int, int]:
            """Ranks free cores first, from the last down, then their other threads, then the main thread's core."""
            thread = sum(other.core == cpu.core and other.number < cpu.number for other in local)
            return (True, -thread, 0) if cpu.core == main.core else (False, thread, -cpu.number)

        chosen = sorted(islice(cycle(sorted(local, key=reluctance)), workers), key=lambda cpu: cpu.number)
    return main.number, *(cpu.number for cpu in chosen)
