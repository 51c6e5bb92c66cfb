"""Prints the control plane's figures beside their targets, and writes them to build/bench-control.json."""

import json
from functools import partial
from statistics import median

from tests.support import large_configs
from tests.support.dataplane.process import BUILD

from . import cases
from .rig import running

ROUTES, PEERS, CONNECTIONS, RULES = 100_000, 10_000, 1_000, 1_000
GROWTH = 12
RUNS = 3


def measure(divisor):
    with running() as rig:
        routes = cases.routes(rig, ROUTES // divisor)
    with running() as rig:
        peers = cases.peers(rig, PEERS // divisor)
        listed = median(cases.listing(rig) for _ in range(RUNS))
        seconds = cases.connections(rig, CONNECTIONS // divisor)
        return routes | {"peers": peers, "listed": listed, "connections": seconds, "peers_mb": rig.peak_mb()}


def rules():
    shapes = {shape: partial(cases.rules_in, shape) for shape in cases.RULE_SHAPES}
    shapes["50 addresses each"] = lambda count: large_configs.firewall_rules(number=count, addresses=50)
    with running() as rig:
        for shape, section in shapes.items():
            full, tenth = (
                median(cases.apply(rig, section(count)) for _ in range(RUNS)) for count in (RULES, RULES // 10)
            )
            yield f"{RULES:,} rules, {shape}", full, "s", 3
            yield f"{RULES:,} rules, {shape}, over a tenth of that", full / tenth, "x", GROWTH


def largest_configs():
    for what, section in (
        ("routes", large_configs.routes),
        ("peers", large_configs.peers),
        ("rules", large_configs.firewall_rules),
    ):
        with running() as rig:
            yield f"Applying 16 MB of {what}", cases.apply(rig, section()), "s", None
            yield f"set-mtu with 16 MB of {what}", cases.set_mtu(rig), "s", 2


def medians(runs):
    return {name: median(run[name] for run in runs) for name in runs[0]}


def main():
    # The two sizes take turns, so that a busy moment on the machine slows both alike.
    full, tenth = map(medians, zip(*((measure(1), measure(10)) for _ in range(RUNS)), strict=True))
    rows = []
    for name, case, target in (
        ("added", f"{ROUTES:,} routes, as they are added", 10),
        ("found", f"{ROUTES:,} routes, at a start of applianced", 10),
        ("peers", f"{PEERS:,} peers, with paths and neighbours", None),
        ("listed", f"{PEERS:,} peers, filtered, sorted and printed", 1),
        ("connections", f"{CONNECTIONS:,} connections", 5),
    ):
        growth = full[name] / tenth[name]
        rows += [(case, full[name], "s", target), (f"{case}, over a tenth of that", growth, "x", GROWTH)]
    rows.append((f"Peak memory with {PEERS:,} peers and {CONNECTIONS:,} connections", full["peers_mb"], "MB", 300))
    rows.append((f"Peak memory with {ROUTES:,} routes", full["mb"], "MB", None))
    rows += [*rules(), *largest_configs()]

    width = max(len(case) for case, *_ in rows)
    print(f"{'Control plane':{width}}  {'Measured':>9}  {'At most':>7}")
    for case, value, unit, target in rows:
        verdict = f"{target:4} {unit:2}  {'met' if value <= target else 'MISSED'}" if target else ""
        print(f"{case:{width}}  {value:6.2f} {unit:2}  {verdict}".rstrip())
    print("The kernel, applianced and the dataplane are real. The adapter, the SA and the peers answer at once.")
    results = [dict(zip(("case", "value", "unit", "target"), row, strict=True)) for row in rows]
    (BUILD / "bench-control.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
