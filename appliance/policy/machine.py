"""Describes a machine's CPUs, memory and ports, and the part of them that the dataplane takes."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from appliance.core.errors import counted, listed

type Layout = Counter[int]  # the number of workers on each node, beginning with the main thread's node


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
    shares_rings: bool = False  # It receives into the same rings as the port's other links that have this set.


@dataclass(frozen=True, slots=True)
class Size:
    cpus: tuple[int, ...]  # the main thread's CPU, then each worker's
    buffers: int

    @property
    def workers(self) -> int:
        return len(self.cpus) - 1

    def __str__(self) -> str:
        cpus, workers = sorted(set(self.cpus[1:])), counted(self.workers, "worker")
        return f"{workers} on CPU{'s' * (len(cpus) > 1)} {listed(cpus)}, with {self.buffers} buffers"


def workers_by_node(machine: Machine, size: Size) -> dict[int | None, list[int]]:
    nodes, found = {cpu.number: cpu.node for cpu in machine.cpus}, defaultdict(list)
    for worker, cpu in enumerate(size.cpus[1:]):
        found[nodes.get(cpu, 0)].append(worker)
    return dict(found.items())
