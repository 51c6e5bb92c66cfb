"""`make bench`: our packet path beside l3fwd's, in one run. docs/performance.md gives the method."""

import contextlib
import json
import statistics
import tempfile
from pathlib import Path

from tests.dataplane.process import BUILD, own_network

from . import l3fwd
from .cases import CASES
from .ours import Ours

ROUNDS = 5


def compare(case, ours, peers):
    """The runs alternate, so that a busy moment of the machine costs all contenders alike."""
    rounds = [(ours.measure(case), [peer.measure(case) for peer in peers]) for _ in range(ROUNDS)]
    best = max(range(len(peers)), key=lambda index: statistics.median(rates[index] for _, rates in rounds))
    ratios = [rate / rates[best] for rate, rates in rounds]
    return {
        "case": case.name,
        "mpps": round(statistics.median(rate for rate, _ in rounds), 2),
        "peer": peers[best].name,
        "peer_mpps": round(statistics.median(rates[best] for _, rates in rounds), 2),
        "ratio": round(statistics.median(ratios), 2),
        "ratio_range": [round(min(ratios), 2), round(max(ratios), 2)],
    }


def main():
    l3fwd.build()
    results = []
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(own_network())
        ours = Ours(directory)
        stack.callback(ours.stop)
        peers = []
        for lookup in l3fwd.LOOKUPS:
            peers.append(l3fwd.L3fwd(directory, lookup))
            stack.callback(peers[-1].stop)
            peers[-1].measure(CASES[0])
        print(f"\n{'Mpps on one core':34}{'ours':>7}{'peer':>7}  {'':10}{'ratio':>6}  range")
        for case in CASES:
            results.append(row := compare(case, ours, peers))
            rates = f"{row['case']:34}{row['mpps']:7.1f}{row['peer_mpps']:7.1f}  {row['peer']:10}"
            print(f"{rates}{row['ratio']:6.2f}  {row['ratio_range'][0]:.2f}-{row['ratio_range'][1]:.2f}", flush=True)
    print("\nThe ports are in memory: no real adapter is in these figures.")
    (BUILD / "bench.json").write_text(json.dumps(results, indent=2) + "\n")


main()
