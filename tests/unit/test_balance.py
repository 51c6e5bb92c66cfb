"""Tests an InfiniBand link that spreads its hosts over two workers and several ports."""

from dataclasses import replace

import pytest

from appliance.fabric.cm import messages
from appliance.fabric.mad import MadClass, Path, Remote
from appliance.fabric.port import PortState
from tests.support.daemon.fabric import further_port, gid, path_to
from tests.support.daemon.rig import CONFIG, mac
from tests.support.daemon.stand_ins import Fabric
from tests.support.system import add_cpus, eventually
from tests.unit.wire import req

BALANCED = CONFIG + "    port: [mlx5_0/1, mlx5_1/1, mlx5_2/1]\n    bond: balance\ndataplane: {workers: 2}\n"
HOSTS = range(11, 17)


@pytest.fixture
def bonded(rig):
    add_cpus(rig.directory / "sys", hugepage_mb=4096)
    rig.ports = [further_port(number) for number in range(3)]
    rig.fabrics = {port.name: Fabric() for port in rig.ports}
    for fabric in rig.fabrics.values():
        fabric.administrator.paths |= {port.gid: path_to(port.lid) for port in rig.ports}
    rig.config_file.write_text(BALANCED)
    return rig


@pytest.fixture
def spread(bonded):
    bonded.start()
    for number in HOSTS:
        bonded.add_host(number, offers_connected=number != 11)
    return bonded


def seats(rig):
    peers = rig.dataplane.peers
    return {number: (peers[mac(number)].get("slot"), peers[mac(number)].get("worker")) for number in HOSTS}


def plug(rig, number, is_plugged):
    rig.ports[number] = replace(rig.ports[number], state=PortState.ACTIVE if is_plugged else PortState.DOWN)
    rig.emit("port_changed", device=f"mlx5_{number}", port=1, reason="port_active" if is_plugged else "port_error")


def states(rig):
    return [*rig.json("links")[1].get("ports", {}).values()]


def group_slots(rig):
    return {group["slot"] for group in rig.dataplane.groups.values()}


def announcements(rig):
    """Returns the ARP broadcasts that would move the hosts. One from 0.0.0.0 moves nobody."""
    frames = (frame for name, frame in rig.dataplane.frames if name == "ib0" and frame[12:14] == b"\x08\x06")
    return [frame for frame in frames if frame[0] & 1 and any(frame[28:32])]


def test_each_host_has_a_seat_of_its_own_and_every_view_shows_it(spread):
    assert sorted(seats(spread).values()) == [(slot, worker) for slot in range(3) for worker in range(2)]
    assert group_slots(spread) == {0}
    assert len({spread.peer(number)["seat"]["link_address"] for number in HOSTS}) == 6
    assert "on port mlx5_1/1 and worker 1" in spread.run("peers").stdout
    assert ["mlx5_2/1", "active", "0", "0", "2", "1", "1"] in map(str.split, spread.run("links").stdout.splitlines())
    assert spread.json("links")[1]["speed_mbps"] == 120_000
    status = " ".join(spread.run("status").stdout.split())
    assert "Workers' hosts: 3, 3." in status
    assert "mlx5_1/1 is active, with 2 hosts" in status
    top = spread.json("top -i 0.5")
    assert [each["hosts"] for each in top["ports"] + top["workers"]] == [2, 2, 2, 3, 3]


@pytest.mark.parametrize("slot", [0, 1], ids=["primary", "other"])
def test_only_a_failed_ports_hosts_move_and_they_return_once_it_is_steady(spread, slot):
    before, first_call = seats(spread), len(spread.dataplane.calls)
    moving = {mac(number) for number, seat in before.items() if seat[0] == slot}
    plug(spread, slot, False)
    eventually(lambda: {seat[0] for seat in seats(spread).values()} == {0, 1, 2} - {slot})
    eventually(lambda: group_slots(spread) == {int(slot == 0)} and len(spread.dataplane.groups) > 1)
    eventually(lambda: len(spread.json("status")["problems"]) == 1)
    status = spread.json("status")
    assert (status["health"], f"port mlx5_{slot}/1 is down" in status["problems"][0]) == ("degraded", True)

    plug(spread, slot, True)
    eventually(lambda: states(spread)[slot] == "settling")
    assert slot not in {seat[0] for seat in seats(spread).values()}
    spread.wait_out(lambda: seats(spread) == before)
    calls = spread.dataplane.calls[first_call:]
    assert {each["mac"] for method, each in calls if method == "SetPeer"} == moving
    assert not [each for method, each in calls if method == "UpdateNeighbours" and each["remove"]]


def test_a_restart_keeps_every_seat_and_broadcasts_nothing(spread):
    before = seats(spread)
    spread.wait_out(lambda: len(announcements(spread)) >= 3)
    spread.stop()
    spread.dataplane.frames.clear()
    for fabric in spread.fabrics.values():
        fabric.administrator.silent = True
    spread.start(healthy=False)
    eventually(lambda: spread.json("status")["ready"])
    spread.wait_out(lambda: spread.json("status")["warnings"])
    assert (seats(spread), announcements(spread), spread.calls("ClearFabric")) == (before, [], [])
    assert [each["hosts"] for each in spread.json("status")["workers"]] == [3, 3]


def test_a_port_on_another_fabric_gets_no_hosts_even_when_the_others_fail(bonded):
    for port in bonded.ports[:2]:
        del bonded.fabrics["mlx5_2/1"].administrator.paths[port.gid]
    bonded.start(healthy=False)
    bonded.wait_out(lambda: states(bonded) == ["active", "active", "foreign"])
    assert "port mlx5_2/1 cannot reach mlx5_0/1" in str(bonded.json("status")["problems"])
    plug(bonded, 0, False)
    plug(bonded, 1, False)
    eventually(lambda: bonded.json("links")[1]["state"] == "down")
    assert 2 not in {each["slot"] for _, each in bonded.calls("SetFabric", "SetGroup")}
    assert 'take the wrong one out of "port:"' in bonded.json("links")[1]["reason"]
    assert bonded.apply(BALANCED.replace("mlx5_0/1, ", "")).exit_code == 0
    eventually(lambda: states(bonded) == ["down", "active"])


def test_a_port_with_another_first_partition_is_not_mixed_in(bonded):
    bonded.ports[1] = replace(bonded.ports[1], pkeys=(0x8001, 0xFFFF))
    bonded.start(healthy=False)
    eventually(lambda: states(bonded) == ["active", "foreign", "active"])
    assert bonded.apply(BALANCED.replace("    bond:", "    pkey: 0x7fff\n    bond:")).exit_code == 0
    eventually(lambda: states(bonded) == ["active"] * 3)


def test_a_failed_adapter_is_opened_again_without_touching_the_others(spread):
    spread.emit("port_failed", link="ib0", slot=1, reason="local catastrophic error")
    eventually(lambda: len(spread.calls("AddPort")) == 4 and spread.dataplane.port("ib0", 1)["up"])
    assert (len(spread.calls("RemovePort")), spread.calls("RemoveLink")) == (1, [])
    spread.wait_out(lambda: len({*seats(spread).values()}) == 6)


def test_ports_are_added_and_removed_while_the_link_runs(spread):
    assert spread.apply(BALANCED.replace("mlx5_0/1, ", "")).exit_code == 0
    eventually(lambda: {seat[0] for seat in seats(spread).values()} == {1, 2})
    assert spread.apply(BALANCED.replace("balance", "active-backup")).exit_code == 0
    eventually(lambda: {seat[0] for seat in seats(spread).values()} == {1})
    assert spread.apply(BALANCED).exit_code == 0
    spread.wait_out(lambda: len({*seats(spread).values()}) == 6)
    assert not spread.calls("RemoveLink")


def test_connections_are_made_at_the_hosts_seat_and_follow_it(spread):
    def connections():
        return [(each["slot"], each["worker"], each["state"]) for each in spread.dataplane.connections.values()]

    slot, worker = seats(spread)[12]
    own, fabric = spread.ports[slot], spread.fabrics[f"mlx5_{slot}/1"]
    spread.emit("connection_wanted", link="ib0", mac=mac(12))
    eventually(lambda: connections() == [(slot, worker, "sending")])
    assert (fabric.heard[0].ud_qpn, fabric.heard[0].local_gid) == (0x48 + worker, own.gid)

    ends = {"local_lid": 12, "local_gid": gid(12), "remote_lid": own.lid, "remote_gid": own.gid}
    request = req(service_id=messages.SERVICE_ID | 0x48 + worker, **ends)
    spread.on_loop(fabric.deliver, MadClass.CM, Remote(own.guid, 0, Path(12, 0, 0, 0)), request.to_mad(1))
    eventually(lambda: connections()[1:] == [(slot, worker, "started")])
    plug(spread, slot, False)
    eventually(lambda: connections() == [])


def test_a_heavy_datagram_host_leaves_an_overloaded_worker_for_another_of_its_port(spread):
    before = seats(spread)
    slot, worker = before[11]
    connected = next(number for number in HOSTS[1:] if before[number][1] == worker)
    spread.dataplane.overloaded, spread.dataplane.senders = worker, {mac(11): 400, mac(connected): 600}
    spread.wait_out(lambda: seats(spread) != before)
    assert seats(spread) == before | {11: (slot, 1 - worker)}
    assert spread.json("status")["workers"][worker]["load"] > 0.9


def test_a_port_that_is_settling_takes_the_hosts_if_all_others_fail(spread):
    plug(spread, 1, False)
    plug(spread, 2, False)
    eventually(lambda: {seat[0] for seat in seats(spread).values()} == {0})
    plug(spread, 1, True)
    eventually(lambda: states(spread)[1] == "settling")
    plug(spread, 0, False)
    eventually(lambda: {seat[0] for seat in seats(spread).values()} == {1})


def test_hosts_spread_back_later_if_the_subnet_manager_gave_no_paths_at_first(spread):
    before, administrator = seats(spread), spread.fabrics["mlx5_1/1"].administrator
    plug(spread, 1, False)
    eventually(lambda: {seat[0] for seat in seats(spread).values()} == {0, 2})
    paths = {gid(number): administrator.paths.pop(gid(number)) for number in HOSTS}
    plug(spread, 1, True)
    spread.wait_out(lambda: spread.json("counters")["control"]["sa_path_failures"])
    administrator.paths |= paths
    spread.wait_out(lambda: seats(spread) == before)
    assert spread.json("counters")["control"]["hosts_spread_back"] == 2


@pytest.mark.parametrize("change", [("    bond:", "    mode: datagram\n    bond:"), ("100.1/24", "100.2/24")], ids=str)
def test_what_has_changed_while_applianced_was_stopped_is_announced(spread, change):
    spread.stop()
    spread.dataplane.frames.clear()
    spread.config_file.write_text(BALANCED.replace(*change))
    spread.start()
    eventually(lambda: announcements(spread))


def test_a_missing_adapter_is_shown_as_a_port_that_is_down(bonded):
    del bonded.ports[1]
    bonded.start(healthy=False)
    eventually(lambda: states(bonded) == ["active", "down", "active"])
    assert "port mlx5_1/1 is missing" in str(bonded.json("status")["problems"])
    assert {each["port"]: each["state"] for each in bonded.json("counters")["link_ports"]}["mlx5_1/1"] == "down"
