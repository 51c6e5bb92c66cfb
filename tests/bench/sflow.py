"""Measures what sFlow's sampling costs the packet path. See docs/performance.md."""

import re
import statistics
import time
from base64 import b64decode

from appliance.features.sflow.datagrams import SAMPLE

from .cases import Case
from .ours import Ours

RATE, MOST_COST = 10_000, 0.02
# A difference of a per cent needs many more turns than the other rows, so that the machine's own swings cancel out.
TURNS, SECONDS = 100, 0.05


def _packet_rate(ours, sampling):
    ours.network.call("SetSampling", rate=sampling)
    packets, start = ours.load.packets_sent, time.perf_counter()
    time.sleep(SECONDS)
    return (ours.load.packets_sent - packets) / (time.perf_counter() - start)


def cost(ours):
    """Returns the ratio of the packet rate with sampling to that without, and how many packets made one sample."""
    ratios, samples, packets = [], 0, 0
    ours.load.start(ours.source)
    for _ in range(TURNS):
        free = _packet_rate(ours, 0)
        before = ours.load.packets_sent
        sampled = _packet_rate(ours, RATE)
        found = ours.network.call("TakeSamples")
        packets += ours.load.packets_sent - before
        samples += len(b64decode(found["samples"])) // SAMPLE.size + found["lost"]
        ratios.append(sampled / free)
    ours.load.stop()
    return statistics.median(ratios), packets / samples


def show_all(new_field, pattern):
    for case in Case("sFlow"), Case("sFlow", to_infiniband=False):
        if re.search(pattern, case.name):
            with new_field() as field:
                ratio, spacing = cost(field.start(Ours, case))
            text = f"{ratio:.3f} of the packet rate without, at one sample in {spacing:.0f}"
            print(f"{case.name:45}{text}{'  MISSED' * (ratio < 1 - MOST_COST)}", flush=True)
