"""Decides when loss from overload is steady enough to be a problem, and names its cause."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from appliance.policy.relief import OVERLOADED, WorkerLoad

# TCP loses a little whenever it fills a path, so only more than both of these counts.
LEAST_SHARE, LEAST_RATE = 0.01, 10
# Of the last five readings, so many must show loss for a problem to begin, and at most so many for it to end.
_READINGS, _TO_BEGIN, _TO_END = 5, 4, 1
# A worker that finds a full burst this often is never catching up.
_ALWAYS_LATE = 0.99

_MORE_WORKERS = 'see the workers\' load in "applianctl top", and raise "workers" under "dataplane"'
QUEUE_DROPS = {
    "ethernet_queue_full": "an Ethernet port cannot send this fast; add a port to its bond, or look for pause frames",
    "ib_queue_full": "an InfiniBand port cannot send this fast; look for congestion, or add ports to its bond",
    "worker_queue_full": f"a worker is too far behind; {_MORE_WORKERS}",
    "twin_policed": 'Linux is sent more than it accepts; "applianctl counters" shows who sends it',
    "twin_queue_full": 'Linux cannot take its packets this fast; "applianctl counters" shows who sends them',
    "no_buffer": 'the packet buffers have run out; raise "buffers" under "dataplane"',
}


class Loss(NamedTuple):
    counter: str
    where: str = ""  # a link's name, or a worker's number


def _explain(loss: Loss, rate: float) -> str:
    if loss.counter == "behind":
        return f"worker {loss.where} never catches up, so the adapter discards datagrams; {_MORE_WORKERS}"
    cause = QUEUE_DROPS.get(loss.counter) or f"{loss.where} receives more than the workers take; {_MORE_WORKERS}"
    return f"{rate:.0f} packets a second are lost as {loss.counter}, because {cause}"


def heavy_losses(losses: Mapping[Loss, float], received: float, workers: Sequence[WorkerLoad]) -> dict[Loss, float]:
    """Returns the losses that count as overload. `losses` and `received` are in packets a second."""
    found = {loss: rate for loss, rate in losses.items() if rate >= max(LEAST_RATE, LEAST_SHARE * received)}
    # An adapter discards the datagrams for which a worker has no buffer, and tells us of none.
    behind = (number for number, each in enumerate(workers) if each.busy > OVERLOADED and each.late > _ALWAYS_LATE)
    return found | {Loss("behind", str(number)): 0 for number in behind}


class Overload:
    def __init__(self) -> None:
        self.steady: dict[Loss, str] = {}  # each steady loss, and its explanation
        self._readings: deque[set[Loss]] = deque(maxlen=_READINGS)

    def observe(self, found: Mapping[Loss, float]) -> None:
        """Takes a reading of the heavy losses."""
        self._readings.append(set(found))
        for loss in found.keys() | self.steady.keys():
            count = sum(loss in each for each in self._readings)
            if count <= _TO_END:
                self.steady.pop(loss, None)
            elif loss in found and (count >= _TO_BEGIN or loss in self.steady):
                self.steady[loss] = _explain(loss, found[loss])
