"""The load on the workers and the ports, as worked out from two readings of the dataplane's counters."""

from dataclasses import dataclass, field

from appliance.core.varlink import Json
from appliance.policy.overload import QUEUE_DROPS, Loss, heavy_losses
from appliance.policy.relief import WorkerLoad

type Place = tuple[str, int | None]  # a link, and a port's slot or None for the whole link

# A port that receives fewer packets a second than this is not the one that overloads the gateway.
_TRICKLE = 100


@dataclass(frozen=True)
class Load:
    workers: list[WorkerLoad] = field(default_factory=list)
    # These are the bits per second that each port, by link and slot, has received and sent.
    ports: dict[tuple[str, int], tuple[int, int]] = field(default_factory=dict)
    # These two are in packets per second.
    received: dict[Place, float] = field(default_factory=dict)
    heavy_losses: dict[Loss, float] = field(default_factory=dict)

    def may_lose_probes(self, place: Place) -> bool:
        """Returns whether packets pour in there during overload, so that an unanswered probe proves nothing."""
        return bool(self.heavy_losses) and self.received.get(place, 0) >= _TRICKLE


def load_between(old: Json, new: Json, seconds: float) -> Load:
    def rate(earlier: Json, later: Json, key: str) -> float:
        return float(max(0, later.get(key, 0) - earlier.get(key, 0)) / seconds)

    workers = [
        WorkerLoad(
            busy=min(1.0, rate(earlier, later, "busy_us") / 1e6),
            late=rate(earlier, later, "late_datagrams") / (rate(earlier, later, "datagrams") or 1),
        )
        for earlier, later in zip(old["workers"], new["workers"], strict=True)
    ]
    before, after = ({(each["link"], each["slot"]): each for each in when["link_ports"]} for when in (old, new))
    ports = {key: (before[key], after[key]) for key in before.keys() & after.keys()}
    links = {name: (old["links"][name], new["links"][name]) for name in old["links"].keys() & new["links"].keys()}
    places: dict[Place, tuple[Json, Json]] = {**ports, **{(name, None): pair for name, pair in links.items()}}
    # An adapter loops our own multicast back, even if its cable passes nothing.
    echoes = rate(old["drops"], new["drops"], "own_multicast")
    received = {place: max(0.0, rate(*pair, "rx_packets") - echoes) for place, pair in places.items()}
    losses = {Loss(name): rate(old["drops"], new["drops"], name) for name in QUEUE_DROPS}
    losses |= {Loss("rx_missed", name): rate(*pair, "rx_missed") for name, pair in links.items()}
    bits = {key: (round(8 * rate(*x, "rx_bytes")), round(8 * rate(*x, "tx_bytes"))) for key, x in ports.items()}
    total = sum(received[name, None] for name in links)
    return Load(workers, bits, received, heavy_losses(losses, total, workers))
