"""Tests that the SA and CM state machines converge after any trouble in a cluster, and then release everything."""

from collections import deque

import pytest

from appliance.config.model import ConnectionLimits
from appliance.core.addresses import Gid
from appliance.fabric.cm.connection import Phase
from appliance.fabric.deadlines import Deadlines
from appliance.fabric.sa.lanes import BURST, Lane
from appliance.fabric.sa.window import LINK_WINDOW
from tests.support.daemon.fabric import BROADCAST, gid
from tests.unit.simulation import Simulation

GROUP = Gid("ff12:601b:ffff::1:ff00:0")


def traffic(cluster, connected, seconds):
    """Sends every host a packet. The hosts in `connected` also need a connection in each direction."""
    cluster.manager.outbound.limits = ConnectionLimits(limit=4096)
    cluster.break_dead_connections()
    cluster.report_usage()
    for host in cluster.hosts:
        cluster.after(cluster.random.uniform(0, seconds), cluster.send_to, host, host.number in connected)
        if host.number in connected:
            cluster.after(cluster.random.uniform(0, seconds), cluster.open_from, host)
    cluster.run(seconds)


def schedule_trouble(cluster, seconds):
    def sometime(function, *arguments):
        cluster.after(cluster.random.uniform(0, seconds), function, *arguments)

    for host in cluster.random.sample(cluster.hosts, len(cluster.hosts) // 5):
        sometime(cluster.reboot, host, cluster.random.random() < 0.5)
    for number in range(len(cluster.hosts) // 5):
        cluster.administrator.mlids[GROUP + 1000 + 2 * number] = 0xD000 + number
        sometime(lambda mgid=GROUP + 1000 + number: cluster.subnet.groups.want_to_send(mgid, cluster.now))
    for _ in range(2):
        sometime(cluster.restart_daemon)
        sometime(lambda: setattr(cluster.administrator, "silent", True))
    sometime(cluster.restart_dataplane)
    sometime(cluster.restart_manager, True)
    cluster.after(seconds, cluster.restart_manager, False)


def leftovers(machine, seen):
    """Returns every non-empty table in a state machine. It searches for them, so that a new table is checked too."""
    if id(machine) in seen:
        return {}
    seen.add(id(machine))
    found = {}
    for name, value in vars(machine).items():
        if isinstance(value, Deadlines):
            found |= {name: value} if value.earliest is not None else {}
        elif isinstance(value, dict | set | list | deque):
            found |= {name: value} if len(value) else {}
        elif type(value).__module__.startswith("appliance.") and hasattr(value, "__dict__"):
            found |= leftovers(value, seen)
    return found


@pytest.mark.parametrize(
    ("seed", "size"), [*((seed, 150) for seed in range(8)), pytest.param(8, 10_000, marks=pytest.mark.slow)]
)
def test_a_troubled_cluster_converges_and_everything_is_released(seed, size):
    cluster = Simulation(seed, size)
    connected = {host.number for host in cluster.random.sample(cluster.hosts, size * 2 // 5)}
    cluster.memberships |= {GROUP + number for number in range(20)}
    cluster.loss, cluster.duplication = 0.1, 0.05
    schedule_trouble(cluster, 100)
    for _ in range(10):
        traffic(cluster, connected, 10)
    assert all(cluster.counters[name] for name in ("cm_opened", "cm_accepted", "cm_repeated_requests", "mads_stray"))

    cluster.loss = cluster.duplication = 0
    for _ in range(8):  # Together these rounds last longer than the longest back-off.
        traffic(cluster, connected, 60)
    assert cluster.paths == cluster.administrator.paths
    assert cluster.administrator.members.keys() == cluster.memberships | {BROADCAST}
    assert all(cluster.groups[mgid] == cluster.administrator.mlids[mgid] for mgid in cluster.memberships)
    in_use = set()
    for host in (host for host in cluster.hosts if host.number in connected):
        ours = cluster.manager.connection_to(str(host.number))
        assert (ours.phase, ours.remote.path.dlid) == (Phase.ESTABLISHED, host.lid)
        assert host.accepted[ours.remote_id].remote_id == ours.local_id
        in_use |= {ours.qp, host.reply.qpn}
    cluster.run(1000)
    cluster.report_usage()
    cluster.run(10)
    assert cluster.qps.keys() == in_use
    assert max(cluster.sa_requests.values()) <= sum(lane.value for lane in Lane) * (1 + BURST) + LINK_WINDOW

    cluster.manager.link_down("ib0")
    cluster.subnet.groups.set_memberships(set(), cluster.now)
    for host in cluster.hosts:
        cluster.subnet.paths.forget(gid(host.number))
        cluster.manager.outbound.forget(str(host.number))
    cluster.run(10)
    assert (cluster.qps, list(cluster.administrator.members)) == ({}, [BROADCAST])
    assert not [host for host in cluster.hosts if host.reply]
    assert leftovers(cluster.manager, set()).keys() == {"counters"}
    # `_absent_until` drops its expired groups only when another group is found absent. The other tables have a fixed
    # size.
    fixed = {"links", "by_vrf", "_counters", "_waiting", "_turns", "_next_at", "_absent_until"}
    assert leftovers(cluster.subnet, set()).keys() <= fixed
