"""Tests how the dataplane's size is read from the config, planned for a machine, and put into effect."""

from dataclasses import replace

import pytest

from appliance.config.model import DataplaneConfig
from appliance.config.reader import read_config
from appliance.core.errors import Refused
from appliance.hardware import topology
from appliance.policy.buffers import buffers_for, receive_ring
from appliance.policy.machine import Attachment, Size, workers_by_node
from appliance.policy.sizing import plan
from tests.support.daemon.rig import CONFIG
from tests.support.system import add_cpus, add_nic, eventually, set_pcie, write_files

AUTO = DataplaneConfig()
TWO_WORKERS = CONFIG + "dataplane: {workers: 2}\n"
FAST_OPTIONS = "--cpus 0,2,3 --buffers 22656"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def build(allowed=range(1024), **shape):
        monkeypatch.setattr(topology, "allowed_cpus", lambda: set(allowed))
        add_cpus(tmp_path, **{"hugepage_mb": 4096} | shape)
        return topology.read_machine(tmp_path)

    return build


def ports(ethernet=None, infiniband=None, node=0):
    return [Attachment(True, "nic", 1, "a", node, ethernet), Attachment(False, "mlx5_0", 1, "b", node, infiniband)]


def section(text):
    return read_config(f"version: 1\ndataplane: {text}\n", "test").dataplane


def test_the_section_is_read():
    assert section("{workers: 3, cpus: [8, 2-4, '10-11,1'], buffers: 65536}") == DataplaneConfig(
        3, (8, 2, 3, 4, 10, 11, 1), 65536
    )
    assert section("{cpus: 2-3}").cpus == (2, 3)
    assert section("{workers: auto, cpus: auto, buffers: auto}") == section("") == AUTO


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{workers: 0}", "from 1 to 64, or auto"),
        ("{workers: 65}", "from 1 to 64, or auto"),
        ("{buffers: 4096}", "from 16384"),
        ("{cpus: [5-2]}", "not a CPU"),
        ("{cpus: [1024]}", "not a CPU"),
        ("{cpus: [1-3, 2]}", "CPU 2 is named twice"),
        ("{cpus: [0-64]}", "65 CPUs are more than"),
        ("{worker: 2}", 'did you mean "workers"'),
    ],
)
def test_mistakes_in_the_section(text, words):
    with pytest.raises(Refused, match=words):
        section(text)


def test_a_ports_speed_is_that_of_its_pcie_link(tmp_path):
    def attachment(address, vendor="0x8086", **pcie):
        set_pcie(add_nic(tmp_path, address, "ice", vendor=vendor), **pcie)
        return topology.ethernet_attachment(tmp_path, address, 1)

    fast = attachment("0000:81:00.1", node=1)
    assert (round(fast.pcie_gbps), fast.node, fast.card) == (252, 1, "0000:81:00")
    old = attachment("0000:02:00.0", speed="5.0 GT/s PCIe", lanes=8, node=-1)
    assert (old.pcie_gbps, old.node) == (32, None)
    assert attachment("0000:03:00.0", speed="Unknown").pcie_gbps is None
    assert attachment("0000:04:00.0", vendor="0x1af4").pcie_gbps is None
    assert topology.infiniband_attachment(tmp_path, "software0", 1).pcie_gbps is None


@pytest.mark.parametrize(
    ("ethernet", "infiniband", "workers"), [(None, 252, 1), (32, 252, 1), (252, 126, 3), (252, 252, 6), (504, 504, 8)]
)
def test_workers_follow_the_slower_side(machine, ethernet, infiniband, workers):
    assert plan(AUTO, machine(cores=32), ports(ethernet, infiniband)).size.workers == workers


@pytest.mark.parametrize(
    ("gbps", "workers", "ring"),
    [
        (None, 1, 4096),
        (126, 2, 4096),
        (252, 2, 8192),
        (504, 2, 16384),
        (2000, 2, 16384),
        (252, 4, 4096),
        (126, 16, 1024),
    ],
)
def test_the_receive_ring_follows_the_ports_speed_and_its_workers(machine, gbps, workers, ring):
    links = ports(gbps, gbps)
    size = plan(DataplaneConfig(workers=workers), machine(cores=32, hugepage_mb=16384), links).size
    assert receive_ring(links[1], size, links, {}) == ring


def test_rings_are_only_as_deep_as_the_buffers_allow(machine):
    links = ports(252, 252)
    fewest = DataplaneConfig(workers=4, buffers=buffers_for(4, links))
    assert receive_ring(links[1], plan(fewest, machine(cores=32), links).size, links, {}) == 512

    nic, adapter = ports()
    rings = [receive_ring(adapter, Size((0, 1), 16384), [nic, *[adapter] * count], {}) for count in (1, 2, 9)]
    assert rings == [4096, 1024, 512]


def test_a_bonds_further_ports_get_buffers_but_do_not_raise_the_least(machine):
    nic, adapter = links = ports(100, 100)
    bonded = [nic, replace(nic, device="other", is_further_port=True), adapter]
    single, double = (plan(AUTO, machine(cores=32), each).size for each in (links, bonded))
    assert double.buffers - single.buffers == single.workers * (1024 + 256)
    assert buffers_for(2, bonded) == buffers_for(2, links)


def test_a_link_is_opened_with_its_ring(rig):
    rig.start()
    assert [each["receives"] for _, each in rig.calls("AddPort")] == [4096]


def test_ports_add_up_unless_they_share_a_card(machine):
    large, [nic, adapter] = machine(cores=32, hugepage_mb=16384), ports(100, 504)
    assert plan(AUTO, large, [nic, replace(nic, device="other"), adapter]).size.workers == 2
    assert plan(AUTO, large, [nic, replace(nic, device="other", card="c"), adapter]).size.workers == 4
    many = [replace(adapter, device=name, card=name) for name in "xyz"]
    assert plan(AUTO, large, many).size.workers == 24


def test_one_worker_on_one_node_is_the_dataplanes_own_default(machine):
    assert plan(AUTO, machine(threads=2, hugepage_mb=0), ports()).size == Size((0, 7), 16384)


def test_workers_get_whole_cores_on_the_ports_node(machine):
    two_sockets = machine(nodes=2, threads=2)
    assert plan(AUTO, two_sockets, ports(32, 32, node=1)).size.cpus == (4, 7)
    short = plan(AUTO, two_sockets, ports(252, 252, node=1))
    assert short.size.cpus == (4, 5, 6, 7)
    assert "the cores of node 1 allow only 3" in short.reason
    assert plan(DataplaneConfig(workers=5), two_sockets, ports(node=1)).size.cpus == (4, 5, 6, 7, 14, 15)


def large_server(ethernet_nodes, infiniband_nodes):
    nics = [Attachment(True, f"nic{n}", 1, f"e{n}", node, 126, n > 0) for n, node in enumerate(ethernet_nodes)]
    return nics + [Attachment(False, f"mlx5_{n}", 1, f"i{n}", node, 126) for n, node in enumerate(infiniband_nodes)]


@pytest.mark.parametrize(("nodes", "workers"), [([0, 1] * 4, [11, 10]), ([0] * 6 + [1] * 2, [16, 5]), ([1] * 8, [18])])
def test_each_node_gets_workers_for_its_ports(machine, nodes, workers):
    server, links = machine(nodes=2, cores=32, hugepage_mb=32768), large_server(nodes, nodes)
    size = plan(AUTO, server, links).size
    near = workers_by_node(server, size)
    assert [len(each) for each in near.values()] == workers
    assert receive_ring(links[-1], size, links, near) >= 1024


def test_a_node_without_hugepages_gets_no_workers(machine):
    server = replace(machine(nodes=2, cores=32), hugepage_mb={0: 32768, 1: 0})
    planned = plan(AUTO, server, large_server([0, 1], [0, 1]))
    assert [*workers_by_node(server, planned.size)] == [0]
    assert "away from mlx5_1 and nic1" in planned.reason


def test_workers_never_share_cores_because_one_node_has_few_hugepages(machine):
    server = replace(machine(nodes=2, cores=8), hugepage_mb={0: 1024, 1: 4096})
    cpus = plan(AUTO, server, [replace(each, pcie_gbps=400) for each in large_server([0, 1], [0, 1])]).size.cpus
    assert len({*cpus}) == len(cpus) == 7


def test_one_node_gets_no_more_buffers_than_dpdk_can_hold_in_one_piece(machine):
    server = machine(cores=64, hugepage_mb=65536)
    links = [replace(each, pcie_gbps=252) for each in large_server([0] * 8, [0] * 8)]
    planned = plan(AUTO, server, links)
    assert 1_000_000 < planned.size.buffers <= 1_200_000
    assert "the 1200000 buffers that a node can have allow only" in planned.reason
    with pytest.raises(Refused, match="that one NUMA node can have"):
        plan(DataplaneConfig(workers=2, buffers=2_000_000), server, links)


def test_a_ports_hosts_go_to_the_workers_of_its_node(rig):
    add_cpus(rig.directory / "sys", nodes=2, cores=2, hugepage_mb=4096)
    set_pcie(rig.directory / "sys/bus/pci/devices/0000:00:09.0", node=0)
    set_pcie(rig.directory / "sys/class/infiniband/mlx5_0/device", node=1)
    rig.start()
    assert (rig.dataplane.cpus, rig.dataplane.port("ib0")["workers"]) == ([0, 1, 2, 3], [1, 2])


def test_cpus_that_are_kept_from_us_are_used_only_by_name(machine):
    isolated = machine(cores=8, allowed={1, 2, 3})
    assert plan(AUTO, isolated, ports(252, 252)).size.cpus == (1, 2, 3)
    assert plan(DataplaneConfig(cpus=(6, 1)), isolated, ports()).size.cpus == (2, 6, 1)


def test_buffers_cover_the_queues_and_the_tails():
    assert [buffers_for(workers, ports()) for workers in (1, 2, 8)] == [16384, 22656, 84480]
    assert buffers_for(4, [Attachment(False, f"mlx5_{number}") for number in range(4)]) == 4 * 4 * 256 * 16 * 2


def test_an_automatic_plan_shrinks_to_what_there_is(machine):
    small = machine(cores=16, hugepage_mb=768)
    shrunk = plan(AUTO, small, ports(252, 252))
    assert shrunk.size.workers == 2
    assert "the 768 MB of hugepages on node 0 allow only 2" in shrunk.reason
    assert "buffers allow only 1" in plan(DataplaneConfig(buffers=20000), small, ports(252, 252)).reason
    assert plan(AUTO, small, ports() * 16).size.buffers == 28899


def test_two_workers_fit_the_smallest_machine(machine):
    assert plan(DataplaneConfig(workers=2), machine(cores=1, hugepage_mb=768), ports()).size == Size((0, 0, 0), 22656)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("{workers: 3}", "need 836 MB of hugepages, but node 0 has 768 MB"),
        ("{buffers: 65536}", "but node 0 has 768 MB"),
        ("{workers: 2, buffers: 16384}", "use 22656 or more"),
        ("{cpus: [3-4]}", "no CPU 4"),
    ],
)
def test_what_cannot_fit_is_refused_before_anything_changes(rig, settings, words):
    rig.start()
    done = rig.apply(CONFIG.replace("9000", "1500") + f"dataplane: {settings}\n")
    assert (done.exit_code, words in done.stderr, "hint: " in done.stderr) == (1, True, True), done.stderr
    assert (rig.starts, rig.config_file.read_text(), rig.dataplane.settings["eth0"]["mtu"]) == ([""], CONFIG, 9000)


def test_a_change_of_the_section_restarts_the_dataplane(rig):
    rig.start()
    done = rig.apply(TWO_WORKERS)
    assert "Forwarding paused while the dataplane restarted.\nDataplane: 2 workers on CPUs 2, 3" in done.stdout
    assert (rig.starts, set(rig.dataplane.links)) == (["", FAST_OPTIONS], {"eth0", "ib0"})
    rig.wait_until_healthy()
    assert "22656 buffers.\n  the config sets 2 workers\n" in rig.run("status").stdout
    assert rig.json("links")[0]["receive_queues"] == 2
    counters = [line.split() for line in rig.run("counters").stdout.splitlines()]
    assert ["1", "1001"] in counters
    assert ["eth0", "12", "34000", "5", "600", "77"] in counters

    assert "paused" not in rig.apply(TWO_WORKERS.replace("2}", "2, cpus: [2-3]}")).stdout
    assert "paused" in rig.apply(CONFIG).stdout
    assert rig.starts == ["", FAST_OPTIONS, ""]


def make_ports_fast(rig):
    set_pcie(rig.directory / "sys/bus/pci/devices/0000:00:09.0", "8.0 GT/s PCIe", 8)
    set_pcie(rig.directory / "sys/class/infiniband/mlx5_0/device")


def test_a_dataplane_without_links_is_resized_at_once(rig):
    make_ports_fast(rig)
    first = rig.dataplane
    rig.start()
    assert rig.starts == ["", FAST_OPTIONS]
    assert [method for method, _ in first.calls] == ["GetState", "Exit"]
    assert "Ethernet side carry 63 Gb/s" in rig.json("status")["dataplane"]["reason"]


def test_the_first_config_resizes_it_too(rig):
    make_ports_fast(rig)
    rig.config_file.write_text("version: 1\n")
    rig.start(healthy=False)
    eventually(lambda: rig.calls("Sweep"))
    assert "paused" in rig.apply(CONFIG).stdout
    assert rig.starts == ["", FAST_OPTIONS]


def test_a_few_more_buffers_are_not_worth_a_restart(rig):
    rig.start()
    assert rig.apply(CONFIG.replace("  ib0:\n", "  ib0:\n    pkey: 0x8005\n")).exit_code == 0
    status = rig.json("status")
    assert status["dataplane"]["planned"]["buffers"] > status["dataplane"]["buffers"]
    assert status["warnings"] == []


def test_buffers_that_the_links_need_are_worth_a_restart(rig):
    rig.start()
    more = 'ethernet:\n  eth1: {port: "0000:00:0e.0"}\n  eth2: {port: "0000:00:0c.0"}\n  eth3: {port: "0000:00:0d.0"}\n'
    assert rig.apply(CONFIG.replace("ethernet:\n", more)).exit_code == 0
    assert "would bring 1 worker" in str(rig.json("status")["warnings"])


def test_a_dataplane_that_forwards_is_left_alone(rig):
    rig.start()
    rig.stop()
    make_ports_fast(rig)
    rig.start()
    assert rig.apply(CONFIG + "mss: off\n").exit_code == 0
    [warning] = rig.json("status")["warnings"]
    assert "would bring 2 workers on CPUs 2 and 3" in warning
    assert rig.starts == [""]
    rig.stop_dataplane()
    rig.start_dataplane()
    eventually(lambda: rig.starts == ["", "", FAST_OPTIONS] and rig.dataplane.fabrics)


@pytest.mark.parametrize(
    ("fault", "words", "starts"),
    [("starts_with_options", "failed to start", ["", FAST_OPTIONS, ""]), ("reads_options", "did not take", ["", ""])],
)
def test_options_that_do_not_work_are_tried_once(rig, fault, words, starts):
    setattr(rig, fault, False)
    rig.start()
    assert words in rig.apply(TWO_WORKERS).stdout
    assert (rig.starts, set(rig.dataplane.links)) == (starts, {"eth0", "ib0"})

    rig.stop()
    rig.stop_dataplane()
    rig.start_dataplane()
    rig.start(healthy=False)
    eventually(lambda: rig.dataplane.fabrics)
    assert rig.starts == [*starts, ""]
    assert any(words in problem for problem in rig.json("status")["problems"])
    rig.apply(CONFIG)
    rig.wait_until_healthy()


def test_saved_settings_that_no_longer_fit_give_way(rig):
    rig.config_file.write_text(CONFIG + "dataplane: {cpus: [7]}\n")
    rig.start(healthy=False)
    eventually(lambda: rig.dataplane.fabrics)
    assert any("no CPU 7" in problem for problem in rig.json("status")["problems"])
    assert rig.starts == [""]


def test_workers_that_share_a_cpu_are_a_warning(rig):
    write_files(rig.directory / "sys", {"devices/system/cpu/online": 0})
    rig.config_file.write_text(TWO_WORKERS)
    rig.start()
    assert rig.dataplane.cpus == [0, 0, 0]
    assert "workers share CPU 0" in rig.json("status")["warnings"][0]
