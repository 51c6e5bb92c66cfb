"""Judges a series of pings, and tells a path that loses packets from a host that limits the rate of ICMP."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from math import ceil, log
from statistics import median

from appliance.core.findings import About, Cause, Finding
from appliance.core.varlink import Json
from appliance.linux.probes import Series

# So many pings find a loss of 2% in 98 runs of 100, and one of 1% in 87.
PINGS = 200
INTERVAL = 0.01
# A bad cable loses more large packets than small ones, but a connection would hide that by sending them again.
LARGEST_PING = 1500

_FEWEST_LOST_TO_A_LIMIT = 8
_CHANCE_OF_EXCUSING_LOSS = 0.001
_FEWEST_SLOW_PINGS = 4
_SLOWEST_INTERVAL = 1.5
_LONGEST_SLOW_SERIES = 6.0


@dataclass(frozen=True, slots=True)
class Loss:
    fast: Series
    slow: Series | None = None  # It is sent only if the first looks as if it had met a limit.
    lost_before: int = 0  # the very first pings, which were lost before the host answered at all

    @property
    def is_rate_limited(self) -> bool:
        return self.slow is not None and not self.slow.lost

    @property
    def totals(self) -> tuple[int, int]:
        """How many pings were sent and lost. Under a limit, only the slower ones count."""
        if self.slow and self.is_rate_limited:
            return len(self.slow.times), 0
        return len(self.fast.times) + self.lost_before, self.fast.lost + self.lost_before

    @property
    def is_lossy(self) -> bool:
        return self.totals[1] > 0


def slower_series(fast: Series) -> tuple[int, float] | None:
    """Returns the count and the interval of pings that would all be answered, if a limit caused the loss.

    It returns None if no limit can have. Once a limit is reached, it goes on losing pings until they stop. The slower
    pings come at half the rate of the answers, and are so many that a path with that much loss would lose one too.
    """
    if fast.lost < _FEWEST_LOST_TO_A_LIMIT:
        return None
    limited = fast.times[fast.times.index(None) :]
    gaps = sum(is_lost for is_lost, _ in groupby(each is None for each in limited))
    if None not in fast.times[len(fast.times) // 2 :] or (gaps == 1 and limited[-1] is not None):
        return None
    answered = 1 - fast.lost / len(limited)
    if not answered:
        return _FEWEST_SLOW_PINGS, _SLOWEST_INTERVAL
    interval = min(2 * fast.interval / answered, _SLOWEST_INTERVAL)
    count = min(ceil(log(_CHANCE_OF_EXCUSING_LOSS, answered)), int(_LONGEST_SLOW_SERIES / interval))
    return max(count, _FEWEST_SLOW_PINGS), interval


def milliseconds(seconds: float) -> float:
    return round(1000 * seconds, 2)


def _round_trips(loss: Loss) -> Json | None:
    times = [each for series in (loss.fast, loss.slow) if series for each in series.times if each is not None]
    figures = {"min": min(times), "median": median(times), "max": max(times)} if times else {}
    return {name: milliseconds(each) for name, each in figures.items()} or None


def describe_loss(loss: Loss | None) -> Json:
    if loss is None:
        return dict.fromkeys(("sent", "lost", "loss_percent", "rtt_ms", "limits_icmp"))
    sent, lost = loss.totals
    return {
        "sent": sent,
        "lost": lost,
        "loss_percent": round(100 * lost / sent, 1),
        "rtt_ms": _round_trips(loss),
        "limits_icmp": loss.is_rate_limited,
    }


def check_loss(about: About, loss: Loss, cure: str) -> Iterator[Finding]:
    fast, slow, (sent, lost) = loss.fast, loss.slow, loss.totals
    if loss.is_rate_limited:
        yield about.ok(
            "loss", f"none of {sent} slow pings; it limits ICMP, and ignored {fast.lost} of {PINGS} fast ones"
        )
    elif lost:
        again = f", and {slow.lost} of {len(slow.times)} slower ones" if slow else ""
        # A single ping may have met a passing accident, and the very first ones a path that was not ready.
        make = about.problem if fast.lost > 1 else about.warning
        yield make("loss", Cause.PACKET_LOSS, f"{lost} of {sent} pings got no answer ({lost / sent:.1%}){again}", cure)
    else:
        yield about.ok("loss", f"none of {sent} pings")
    if times := _round_trips(loss):
        yield about.ok("delay", "{median:g} ms there and back, from {min:g} to {max:g}".format(**times))
