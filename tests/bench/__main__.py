"""Measures our packet path and other packet forwarders in one run. See docs/performance.md.

Run it as `python3 -m tests.bench [PATTERN]`.
"""

import contextlib
import itertools
import json
import re
import statistics
import sys
import tempfile
from pathlib import Path

from tests.support.dataplane.process import BUILD

from .cases import CASES, HostRoute, Work
from .ours import LOG, Ours
from .peers import Baseline, L3fwd, build_l3fwd

ROUNDS = 5
LIBRARIES = {Work.CUT: ("gso", "rte_gso"), Work.MERGE: ("gro", "rte_gro"), Work.FRAGMENT: ("fragment", "rte_ip_frag")}
HEADING = f"{'':41}{'Mpps':>7}{'cycles':>7}{'p50 µs':>7}{'p99':>6}  {'peer':12}{'Mpps':>7}{'ratio':>6}  range"


class Field(contextlib.ExitStack):
    """Starts each contender when it is first needed, and stops them all at the end."""

    def __init__(self):
        super().__init__()
        self._started = {}

    def get(self, kind, *arguments):
        if (kind, arguments) not in self._started:
            contender = kind(Path(self.enter_context(tempfile.TemporaryDirectory())), *arguments)
            self.callback(contender.stop)
            self._started[kind, arguments] = contender
        return self._started[kind, arguments]

    def peers_for(self, case):
        if case.workers > 1:
            return [self.get(Ours, case.tables, 1, case.way)]
        if case.work in LIBRARIES:
            return [self.get(Baseline, *LIBRARIES[case.work])]
        return [self.get(L3fwd, case.tables, lookup) for lookup in ("lpm", "fib")]


def compare(case, ours, peers):
    """Measures one case on our dataplane and on the other programs, and returns its row of the results.

    The contenders take turns, so that a busy moment on the machine slows them all alike.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(ours.prepared(case))
        for peer in peers:
            stack.enter_context(peer.prepared(case.routed))
        rounds = [(ours.measure(case), [peer.measure(case.routed) for peer in peers]) for _ in range(ROUNDS)]
        mpps = statistics.median(rate for rate, _ in rounds)
        # A packet carries its time of arrival in its payload, so only a packet that is forwarded whole can be timed.
        is_timed = case.work is Work.FORWARD and case.workers == 1
        p50, p99 = (round(each, 2) for each in ours.latencies(case, mpps / 2)) if is_timed else (None, None)
    best = max(range(len(peers)), key=lambda index: statistics.median(rates[index] for _, rates in rounds))
    ratios = [rate / rates[best] for rate, rates in rounds]
    return {
        "case": case.name,
        "mpps": round(mpps, 2),
        "peer": peers[best].name,
        "peer_mpps": round(statistics.median(rates[best] for _, rates in rounds), 2),
        "ratio": round(statistics.median(ratios), 2),
        "ratio_range": [round(min(ratios), 2), round(max(ratios), 2)],
        "cycles": round(case.workers * ours.load.shared.cycles_per_second / mpps / 1e6),
        "p50_us": p50,
        "p99_us": p99,
    }


def show(row):
    times = f"{row['p50_us']:7.2f}{row['p99_us']:6.1f}" if row["p50_us"] else f"{'':13}"
    least, most = row["ratio_range"]
    peer = f"{row['peer']:12}{row['peer_mpps']:7.1f}{row['ratio']:6.2f}  {least:.2f}-{most:.2f}"
    print(f"{row['case']:41}{row['mpps']:7.1f}{row['cycles']:7}{times}  {peer}", flush=True)


def show_time_to_offload(ours):
    times = [1000 * each for each in ours.times_to_offload(light=50, heavy=250, count=20)]
    figures = f"{statistics.median(times):.0f} ms, at most {max(times):.0f}"
    print(f"A flow that speeds up from 50 to 250 packets a second is offloaded after {figures}")


def show_ports_own_cost(field):
    case = CASES[0]
    for mode, name in ("ethernet", "Ethernet"), ("verbs", "verbs"):
        port = field.get(Baseline, mode, name)
        with port.prepared(case):
            mpps = statistics.median(port.measure(case) for _ in range(ROUNDS))
        cycles = port.load.shared.cycles_per_second / mpps / 1e6
        print(f"{f'The {name} port alone, in and out':41}{mpps:7.1f}{cycles:7.0f}")


def main():
    build_l3fwd()
    LOG.unlink(missing_ok=True)
    chosen = [case for case in CASES if re.search("".join(sys.argv[1:]), case.name)]
    results = []
    print(f"\n{HEADING}")
    for _, group in itertools.groupby(chosen, key=lambda case: case.tables):
        cases = list(group)
        with Field() as field:
            for case in cases:
                results.append(
                    compare(case, field.get(Ours, case.tables, case.workers, case.way), field.peers_for(case))
                )
                show(results[-1])
            if translated := [case for case in cases if case.way is HostRoute.TRANSLATED]:
                show_time_to_offload(field.get(Ours, translated[0].tables, 1, HostRoute.TRANSLATED))
    with Field() as field:
        show_ports_own_cost(field)
    print("\nCycles include the ports', which are in memory: no real adapter is in these figures.")
    (BUILD / "bench.json").write_text(json.dumps(results, indent=2) + "\n")


main()
