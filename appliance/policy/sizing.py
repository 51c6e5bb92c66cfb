"""Plans how many workers and buffers the dataplane gets and on which CPUs it runs, and gives the reason."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import cycle, islice
from math import ceil

from appliance.config.model import MIN_BUFFERS, DataplaneConfig
from appliance.core.errors import Refused, counted, listed
from appliance.core.limits import MAX_WORKERS
from appliance.policy.buffers import MOST_ON_A_NODE, ample_buffers, buffers_for, buffers_within, memory_mb
from appliance.policy.machine import Attachment, Cpu, Layout, Machine, Size

_GBPS_PER_WORKER = 50
_MAX_PORT_GBPS = 400


@dataclass(frozen=True, slots=True)
class Plan:
    size: Size
    reason: str
    enough_buffers: int | None  # This is None if the config sets their number.

    def is_met_by(self, size: Size) -> bool:
        """Whether a dataplane of that size is so near the plan that a restart would not be worth its interruption."""
        if self.enough_buffers is None:
            return size == self.size
        return size.cpus == self.size.cpus and size.buffers >= self.enough_buffers


def default_size(machine: Machine) -> Size:
    """Returns the size that the dataplane takes when it is started without options."""
    allowed = [cpu.number for cpu in machine.cpus if cpu.is_allowed]
    return Size((allowed[0], allowed[-1]), MIN_BUFFERS)


def plan(wanted: DataplaneConfig, machine: Machine, links: list[Attachment]) -> Plan:
    """Plans the dataplane's size.

    What the config leaves on `auto` is fitted to the machine. What the config sets is either kept or refused.
    """
    named = _named_cpus(wanted, machine)
    node = named[0].node if named else _best_node(machine, links)
    weights = {node: 1.0} if named else _node_weights(machine, links, node)
    cpus = {n: [cpu for cpu in machine.cpus if cpu.node == n and (cpu.is_allowed or cpu in named)] for n in weights}
    cores = {n: max(1, len({cpu.core for cpu in own}) - (n == node)) for n, own in cpus.items()}
    reserved = machine.hugepage_mb.get(node, 0)

    def fits(layout: Layout) -> bool:
        needed = buffers_for(layout.total(), links)
        return needed <= (wanted.buffers or needed) <= buffers_within(layout, machine.hugepage_mb)

    def suits(layout: Layout) -> bool:
        return fits(layout) and all(count <= cores[n] for n, count in layout.items())

    def lay_out(workers: int) -> Layout:
        """If the other nodes have too few hugepages, all memory comes from the first."""
        spread = Counter(cpu.node for cpu in islice(cycle(named), workers)) or _deal(workers, weights, cores)
        return spread if fits(spread) else Counter({node: workers})

    if workers := wanted.workers or len(named):
        reasons = [f"the config sets {counted(workers, 'worker')}"]
    else:
        workers, reasons = _workers_for_speed(links, cores)
        if workers > 1 and not suits(lay_out(workers)):
            workers = next((fewer for fewer in range(workers, 1, -1) if suits(lay_out(fewer))), 1)
            limit = _what_limits(
                wanted, buffers_for(workers + 1, links), {n: machine.hugepage_mb.get(n, 0) for n in cpus}
            )
            reasons.append(f"{limit} allow only {workers}")

    layout, buffers = lay_out(workers), wanted.buffers or buffers_for(workers, links)
    if wanted.buffers:
        reasons.append(f"the config sets {buffers} buffers")
    if not fits(layout) and (wanted.buffers or workers > 1):
        raise _lack_of_room(workers, buffers, links, reserved, node)
    if not fits(layout) and buffers > MIN_BUFFERS:
        buffers = max(MIN_BUFFERS, buffers_within(layout, machine.hugepage_mb))
        reasons.append(f"the {reserved} MB of hugepages on node {node} allow only {buffers} buffers")
    enough = None
    if not wanted.buffers:
        # Buffers that are not needed leave a margin, since the memory that a NIC's driver takes is only estimated.
        room = buffers_within(layout, {n: megabytes * 7 // 8 for n, megabytes in machine.hugepage_mb.items()})
        ample = min(ample_buffers(layout, links), room)
        buffers, enough = max(buffers, ample), max(buffers, ample * 9 // 10)

    is_one_node = len({cpu.node for cpu in machine.cpus}) == 1
    if workers == 1 and not named and (is_one_node or not links):
        return Plan(Size(default_size(machine).cpus, buffers), "; ".join(reasons), enough)
    if far := sorted({link.device for link in links if link.node not in {None, *layout}}):
        reasons.append(f"memory is on {_nodes(layout)}, away from {listed(far)}")
    chosen = _place_named(workers, named, cpus[node]) if named else _place(layout, cpus)
    return Plan(Size(chosen, buffers), "; ".join(reasons), enough)


def _what_limits(wanted: DataplaneConfig, needed: int, hugepage_mb: Mapping[int, int]) -> str:
    if wanted.buffers and wanted.buffers < needed:
        return "the config's buffers"
    if needed > MOST_ON_A_NODE * len(hugepage_mb):
        return f"the {MOST_ON_A_NODE} buffers that a node can have"
    return f"the {sum(hugepage_mb.values())} MB of hugepages on {_nodes(hugepage_mb)}"


def _nodes(nodes: Collection[int]) -> str:
    return f"node{'s' * (len(nodes) > 1)} {listed(sorted(nodes))}"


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


def _node_weights(machine: Machine, links: list[Attachment], first: int) -> dict[int, float]:
    """Returns the nodes that are to have workers, beginning with `first`, each with the speed of its ports."""
    usable = {cpu.node for cpu in machine.cpus if cpu.is_allowed and machine.hugepage_mb.get(cpu.node, 0)}
    nodes = [first, *sorted(usable.intersection(link.node for link in links) - {first})]
    return {node: _total_gbps(link for link in links if link.node == node) or 1 for node in nodes}


def _deal(workers: int, weights: Mapping[int, float], cores: Mapping[int, int]) -> Layout:
    """Gives each node one worker, and then more by its weight for as long as it has free cores."""
    layout: Layout = Counter()
    for _ in range(workers):
        layout[
            min(
                weights,
                key=lambda n: (layout[n] > 0, layout[n] >= cores[n], layout[n] and (layout[n] + 1) / weights[n]),
            )
        ] += 1
    return layout


def _total_gbps(links: Iterable[Attachment]) -> float:
    ports = {(link.device, link.port): link for link in links}.values()
    counts = Counter(port.card for port in ports)
    cards = {port.card: port.pcie_gbps for port in ports if port.pcie_gbps}
    return sum(min(gbps, _MAX_PORT_GBPS * counts[card]) for card, gbps in cards.items())


def _workers_for_speed(links: list[Attachment], cores: Mapping[int, int]) -> tuple[int, list[str]]:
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
    reasons = [f"PCIe lets the {side} side carry {gbps:.0f} Gb/s, which takes {counted(workers, 'worker')}"]
    if workers > (spare := sum(cores.values())):
        return spare, [*reasons, f"the cores of {_nodes(cores)} allow only {spare}"]
    return workers, reasons


def _lack_of_room(workers: int, buffers: int, links: list[Attachment], reserved: int, node: int) -> Refused:
    if buffers < (needed := buffers_for(workers, links)):
        return Refused(
            f"dataplane: {buffers} buffers are too few for {counted(workers, 'worker')} and these links",
            f'use {needed} or more, or "buffers: auto"',
        )
    if memory_mb(workers, buffers) <= reserved:
        return Refused(
            f"dataplane: {buffers} buffers are more than the {MOST_ON_A_NODE} that one NUMA node can have",
            "ask for fewer workers or buffers",
        )
    return Refused(
        f"dataplane: {counted(workers, 'worker')} and {buffers} buffers need {memory_mb(workers, buffers)} MB "
        f"of hugepages, but node {node} has {reserved} MB",
        "ask for fewer workers or buffers, or give the machine more memory",
    )


# Both return the main thread's CPU, and then each worker's. The main thread is on the first node, because the
# dataplane's tables come from the node that it runs on.


def _place_named(workers: int, named: list[Cpu], local: list[Cpu]) -> tuple[int, ...]:
    chosen = list(islice(cycle(named), workers))
    cores = {cpu.core for cpu in chosen}
    main = min(local, key=lambda cpu: (cpu in chosen, cpu.core in cores))
    return main.number, *(cpu.number for cpu in chosen)


def _place(layout: Layout, cpus: Mapping[int, list[Cpu]]) -> tuple[int, ...]:
    main = cpus[next(iter(layout))][0]

    def reluctance(cpu: Cpu) -> tuple[bool, int, int]:
        """Ranks free cores first, from the last down, then their other threads, then the main thread's core."""
        thread = sum(other.core == cpu.core and other.number < cpu.number for other in cpus[cpu.node])
        return (True, -thread, 0) if cpu.core == main.core else (False, thread, -cpu.number)

    chosen = (cpu for node, count in layout.items() for cpu in islice(cycle(sorted(cpus[node], key=reluctance)), count))
    return main.number, *sorted(cpu.number for cpu in chosen)
