"""Checks that the benchmark's set-up code still works with the gateway. Nothing here is timed."""

from tests.bench.cases import CASES, HostRoute
from tests.bench.control import cases, rig
from tests.bench.ours import Ours


def test_the_control_plane_runs_on_in_memory_devices():
    with rig.running() as running:
        cases.peers(running, 10)
        cases.connections(running, 10)
        assert running.gauge("connections") == 10


def test_each_of_100_000_flows_finds_a_place_in_both_directions(tmp_path):
    case = next(each for each in CASES if each.way is HostRoute.TRANSLATED and each.to_infiniband)
    ours = Ours(tmp_path, case.tables, case.workers, case.way)
    try:
        with ours.prepared(case):
            assert ours.network.call("GetCounters")["gauges"]["offloads"] == 200_000
    finally:
        ours.stop()
