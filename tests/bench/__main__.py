"""Measures our packet path and other packet forwarders in one run. See docs/performance.md."""

import argparse
import contextlib
import dataclasses
import json
import re
import statistics
import tempfile
from pathlib import Path

from tests.support.dataplane.process import BUILD

from . import grout, sflow, sharing
from .cases import CASES, HEADERS, MSS, ONE_FLOW, Case, Setting, Traffic, Work
from .changes import changing
from .ours import LOG, Ours
from .peers import Baseline, L3fwd, build_l3fwd
from .settings import times_to_offload

ROUNDS = 7
LIBRARIES = {Work.CUT: ("gso", "rte_gso"), Work.MERGE: ("gro", "rte_gro"), Work.FRAGMENT: ("fragment", "rte_ip_frag")}
HEADING = f"{'':45}{'Mpps':>6}{'cycles':>7}{'p50 µs':>7}{'p99':>6}  {'peer':12}{'Mpps':>6}{'ratio':>6}  range"


class Field(contextlib.ExitStack):
    """Starts the contenders of one case, and stops them at the end."""

    def start(self, kind, *arguments):
        contender = kind(Path(self.enter_context(tempfile.TemporaryDirectory())), *arguments)
        self.callback(contender.stop)
        return contender

    def peers_of(self, ours):
        case = ours.case
        if case.change:
            return {"at rest": ours.measure}
        if case.workers > 1:
            peers = [self.start(Ours, dataclasses.replace(case, workers=1), "one worker")]
        elif case.is_against_one_vrf:
            peers = [self.start(Ours, dataclasses.replace(case, vrfs=1), "one tenant")]
        elif case.work in LIBRARIES:
            peers = [self.start(Baseline, case, *LIBRARIES[case.work])]
        else:
            build_l3fwd()
            peers = [self.start(L3fwd, case, lookup) for lookup in ("lpm", "fib")]
        return {peer.name: peer.measure for peer in peers}


def measurer_of(ours):
    def measure():
        with changing(ours) if ours.case.change else contextlib.nullcontext():
            return ours.measure()

    return measure


def has_grout_row(case):
    return (case.setting, case.work, case.change, case.workers) == (Setting.PLAIN, Work.FORWARD, None, 1)


def comparison(own, other):
    ratios = [a / b for a, b in zip(own, other, strict=True)]
    return {
        "mpps": round(statistics.median(other), 2),
        "ratio": round(statistics.median(ratios), 2),
        "ratio_range": [round(min(ratios), 2), round(max(ratios), 2)],
    }


def compare(case, field, options):
    """Measures one case on our dataplane and on the other programs, and returns its row of the results.

    The contenders take turns, so that a busy moment on the machine slows them all alike.
    """
    ours = field.start(Ours, case)
    peers = field.peers_of(ours)
    others = {path.name: measurer_of(field.start(Ours, case, path.name, path)) for path in options.against}
    if options.grout and has_grout_row(case):
        others["grout"] = field.start(grout.Grout, case).measure
    everyone = peers | others | {"ours": measurer_of(ours)}
    # The first rounds are not counted. With a cold pool, they go on until every page has been touched.
    rounds = [{name: measure() for name, measure in everyone.items()} for _ in range(ROUNDS + 1 + 4 * case.is_cold)]
    rates = {name: [each[name] for each in rounds[-ROUNDS:]] for name in everyone}
    mpps, outflow = statistics.median(rates["ours"]), ours.outflow
    best = max(peers, key=lambda name: statistics.median(rates[name]))
    figures = comparison(rates["ours"], rates[best])
    # A packet carries its time of arrival in its payload, so only a packet that is forwarded whole can be timed.
    is_timed = (
        case.work is Work.FORWARD and case.workers == 1 and (case.family == 4 or case.traffic is Traffic.DATAGRAMS)
    )
    is_timed &= not case.is_against_one_vrf
    p50, p99 = (
        (round(each, 2) for each in ours.load.latencies(ours.source, mpps / 2 * 1e6)) if is_timed else (None, None)
    )
    row = {
        "case": case.name,
        "traffic": case.traffic,
        "mpps": round(mpps, 2),
        "peer": best,
        "peer_mpps": figures.pop("mpps"),
        **figures,
        "cycles": round(case.workers * ours.load.shared.cycles_per_second / mpps / 1e6),
        "p50_us": p50,
        "p99_us": p99,
        "packets_per_post": round(outflow.packets_per_second / outflow.posts_per_second, 1),
        "others": {name: comparison(rates["ours"], rates[name]) for name in others},
    }
    if case.work is Work.MERGE:
        row["segments_per_frame"] = round((outflow.bytes_per_second / outflow.packets_per_second - HEADERS) / MSS, 1)
    return row


def show(row):
    times = f"{row['p50_us']:7.2f}{row['p99_us']:6.1f}" if row["p50_us"] else f"{'':13}"
    peer = "{peer:12}{peer_mpps:6.1f}{ratio:6.2f}  {ratio_range[0]:.2f}-{ratio_range[1]:.2f}".format(**row)
    more = [f"{each['ratio']:.2f} x {name} ({each['mpps']:.1f})" for name, each in row["others"].items()]
    if "segments_per_frame" in row:
        more.append(f"{row['segments_per_frame']} segments in a frame")
    print(f"{row['case']:45}{row['mpps']:6.1f}{row['cycles']:7}{times}  {peer}", *more, sep="  ", flush=True)


def show_time_to_offload(field):
    case = next(each for each in CASES if each.name == "UD>Ethernet IPv4 NAT, 100k flows")
    times = [1000 * each for each in times_to_offload(field.start(Ours, case), light=50, heavy=250, count=20)]
    figures = f"{statistics.median(times):.0f} ms, at most {max(times):.0f}"
    print(f"A flow that speeds up from 50 to 250 packets a second is offloaded after {figures}")


def show_ports_own_cost(field):
    for mode, name in ("ethernet", "Ethernet"), ("verbs", "verbs"):
        port = field.start(Baseline, Case("", **ONE_FLOW), mode, name)
        mpps = statistics.median(port.measure() for _ in range(ROUNDS))
        cycles = port.load.shared.cycles_per_second / mpps / 1e6
        print(f"{f'The {name} port alone, in and out':45}{mpps:6.1f}{cycles:7.0f}")


def main():
    parser = argparse.ArgumentParser("python3 -m tests.bench", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases whose names match this")
    parser.add_argument("--grout", action="store_true", help="add grout, whose root `make bench-grout` builds")
    parser.add_argument("--against", type=Path, action="append", default=[], help="add another build of the dataplane")
    options = parser.parse_args()

    LOG.unlink(missing_ok=True)
    if options.grout:
        print(f"grout is Debian's build of {grout.version()}")
    print(f"\n{HEADING}")
    results = []
    for case in CASES:
        if re.search(options.pattern, case.name):
            with Field() as field:
                results.append(compare(case, field, options))
            show(results[-1])
    (BUILD / "bench.json").write_text(json.dumps(results, indent=2) + "\n")
    sharing.show_all(Field, options.pattern)
    sflow.show_all(Field, options.pattern)
    if not options.pattern:
        with Field() as field:
            show_time_to_offload(field)
            show_ports_own_cost(field)
    print("\nCycles include the ports', which are in memory: no real adapter is in these figures.")


main()
