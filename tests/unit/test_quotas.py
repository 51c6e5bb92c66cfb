"""Tests the limits on tenants, and that no VRF can use up what the others need."""

import asyncio
from collections import Counter
from dataclasses import replace
from ipaddress import IPv4Address
from itertools import count
from types import SimpleNamespace

import pytest

from appliance.config.reader import read_config
from appliance.config.syntax.document import InvalidConfig
from appliance.core.quotas import table_has_room
from appliance.fabric.sa import records
from appliance.fabric.sa.lanes import Lane
from appliance.fabric.sa.requests import Requests
from appliance.fabric.sa.window import LINK_WINDOW, PortRequests, Window
from appliance.peers.resolver import MAX_QUEUED, Resolver
from tests.support.daemon.fabric import PORT
from tests.support.daemon.rig import CONFIG
from tests.support.system import eventually


@pytest.mark.parametrize(("vrfs", "taken"), [(1, [1024]), (2, [768, 128]), (4, [768, 64, 64, 64])])
def test_each_vrf_finds_room_in_a_table_that_all_before_it_have_flooded(vrfs, taken):
    own = [0] * vrfs
    for vrf in range(vrfs):
        while table_has_room(1024, sum(own), own[vrf], vrfs):
            own[vrf] += 1
    assert own == taken


def flood_manager(vrfs):
    """Has a link in each of the VRFs ask a silent manager without end. Returns the links and what each has sent."""
    port, tids, sent = PortRequests(), count(), [[] for _ in vrfs]
    links = [Requests(tids, Window(port, f"ib{n}", vrf), sent[n].append) for n, vrf in enumerate(vrfs)]
    for link in links:
        for key in range(100):
            link.submit(key, records.LIFE_TEST, None, Lane.PATH, 0)
    return port, links, [*map(len, sent)]


def test_a_vrf_with_many_links_leaves_room_at_the_subnet_manager():
    port, links, sent = flood_manager(["red"] * 5 + ["blue"])
    assert sent == [32, 32, 32, 1, 1, 23]
    assert links[3].deadline == 1.0  # It waits for its answer, and does not spin on its backlog.
    for link in links:
        link.close()
    assert port == PortRequests()


def test_the_links_of_a_single_vrf_do_not_limit_each_other():
    assert flood_manager([None] * 6)[2] == [LINK_WINDOW] * 6


def test_a_scan_neither_fills_the_resolvers_queue_nor_goes_ahead_of_another_vrf():
    asked, done = [], asyncio.Event()

    async def run(_job, wanted):
        asked.extend(index for index, _ in wanted)
        done.set()
        return []

    runtime = SimpleNamespace(counters=Counter(), kernel=SimpleNamespace(run=run))
    resolver = Resolver(runtime, None, SimpleNamespace(neighbours={}, twins={1: "red", 2: "blue"}), lambda link: link)
    resolver.vrf_count = 2
    for number in range(MAX_QUEUED):
        resolver.resolve(("red", IPv4Address(number)))
    resolver.resolve(("blue", IPv4Address(0)))

    async def serve():
        task = asyncio.create_task(resolver.serve())
        await done.wait()
        task.cancel()

    asyncio.run(serve())
    assert (asked[:3], runtime.counters["neighbour_overflows"]) == ([1, 2, 1], MAX_QUEUED // 4)


def test_a_257th_vrf_is_refused():
    def config(vrfs):
        links = (f"  v{n}: {{port: eno1, vlan: {n + 1}, vrf: t{n}}}\n" for n in range(vrfs))
        return "version: 1\nethernet:\n" + "".join(links)

    assert len(read_config(config(256), "").vrfs) == 256
    with pytest.raises(InvalidConfig, match="there can be only 256 VRFs") as refusal:
        read_config(config(258), "")
    assert len(refusal.value.mistakes) == 1


def test_a_33rd_member_of_a_bridge_is_refused():
    links = "".join(f"  v{n}: {{port: eno1, vlan: {n + 1}}}\n" for n in range(33))
    bridge = f"br0: {{links: [{', '.join(f'v{n}' for n in range(33))}], addresses: [192.0.2.1/24]}}"
    with pytest.raises(InvalidConfig, match="a bridge can have only 32 links"):
        read_config(f"version: 1\nethernet:\n{links}bridges: {{{bridge}}}\n", "")


def partitions(*pkeys):
    return CONFIG + "".join(f"  ib{pkey}: {{pkey: {0x8000 + pkey:#x}}}\n" for pkey in pkeys)


def test_more_partitions_than_a_ports_table_holds_are_refused_by_its_name(rig):
    rig.ports = [replace(PORT, pkeys=(0xFFFF, 0x8001, 0x8002))]
    rig.start()
    refusal = rig.apply(partitions(1, 2, 3))
    assert refusal.exit_code != 0
    assert "P_Key table of mlx5_0/1 has room for only 3 partitions" in " ".join(refusal.stderr.split())
    rig.apply(partitions(1, 3))
    eventually(lambda: "all 3 entries of its P_Key table are in use" in "".join(rig.json("status")["problems"]))


def test_further_partitions_share_rings_and_cost_no_buffers_nor_readings_of_the_table(rig):
    def after_applying(*pkeys):
        rig.apply(partitions(*pkeys))
        return rig.json("status")["dataplane"]["planned"], len(rig.pkey_reads)

    rig.start()
    assert after_applying(1) == after_applying(*range(1, 21))
    assert [each["shares_rings"] for _, each in rig.calls("AddPort")] == [False] + [True] * 20
