"""Tests what real cards, hosts and subnet managers do, and the lab's do not."""

from dataclasses import replace
from ipaddress import ip_address

import pytest

from appliance.cli import client
from appliance.config import values
from appliance.core.addresses import Gid
from appliance.fabric import loopback
from appliance.fabric.cm.actions import CreateQp, PathStale, StartQp
from appliance.fabric.cm.manager import NOT_READY
from appliance.fabric.cm.messages import Drep, Dreq
from appliance.fabric.discovery import choose_port
from appliance.fabric.sa import groups
from appliance.fabric.sa.events import GroupGone, GroupJoined, PathFound
from appliance.fabric.sa.records import mgid_for
from appliance.linux.memberships import solicited_node
from tests.support.daemon.fabric import PORT, STRICT_GROUP_LIMIT, gid, guid, path_to
from tests.support.daemon.rig import CONFIG, mac
from tests.support.system import eventually
from tests.unit.conversation import Conversation
from tests.unit.wire import PEER, Wire, accept

SDR, QDR, FDR_1X, FDR, EDR, NDR = 3, 7, 11, 12, 16, 21
NDR_PORT = replace(PORT, rate_gbps=400)
SHARED_CONNECTX3 = replace(PORT, driver="mlx4_core", drops_group_queries=True)


def soliciting(number):
    return mgid_for(solicited_node(ip_address(f"2001:db8:b::{number}")), 0xFFFF)


@pytest.mark.parametrize(
    ("name", "number"), [("0000:41:00.0", 1), ("41:00.0/2", 2), ("0000:C1:00.1", 3), ("ibp193s0f1", 3)]
)
def test_a_pci_address_names_a_port_whatever_udev_calls_the_adapter(name, number):
    ports = [
        replace(PORT, device="ibp65s0", pci_address="0000:41:00.0"),
        replace(PORT, device="ibp65s0", pci_address="0000:41:00.0", number=2, gid=gid(2)),
        replace(PORT, device="ibp193s0f1", pci_address="0000:c1:00.1", gid=gid(3)),
    ]
    assert choose_port(ports, [values.parse_infiniband_port(name)]).guid == guid(number)


@pytest.mark.parametrize(
    ("driver", "port_gbps", "path_rate", "paced_at"),
    [
        ("mlx5_core", 100, EDR, 0),
        ("mlx5_core", 100, FDR, FDR),
        ("mlx5_core", 100, 63, 0),
        ("mlx5_core", 200, QDR, 0),
        ("mlx4_core", 56, FDR, 0),
        ("mlx4_core", 56, QDR, QDR),
        ("mlx4_core", 56, FDR_1X, SDR),
    ],
    ids=["as wide", "narrower", "unknown code", "perhaps NDR", "FDR on mlx4", "narrower on mlx4", "not on mlx4"],
)
def test_only_a_narrower_path_is_paced_and_with_a_code_that_the_card_knows(driver, port_gbps, path_rate, paced_at):
    port = replace(PORT, driver=driver, rate_gbps=port_gbps)
    assert path_to(3, rate=path_rate).path_from(port).rate == paced_at


def test_known_paths_are_reported_again_when_the_manager_turns_out_to_understate_our_port():
    talk = Conversation(NDR_PORT)
    talk.sa.own_rate = NDR
    talk.subnet.paths.want(gid(3), 0)
    talk.register()
    assert talk.subnet.paths.understated_gbps is None
    talk.sa.own_rate = QDR
    assert (talk.register(), talk.subnet.paths.understated_gbps) == ([PathFound(gid(3))], 40)


@pytest.mark.parametrize(("own_rate", "paced_at", "causes"), [(NDR, FDR, []), (QDR, 0, ["link_rate"])])
def test_a_manager_that_understates_our_port_is_not_believed(rig, own_rate, paced_at, causes):
    rig.ports, rig.fabric.administrator.own_rate = [NDR_PORT], own_rate
    rig.fabric.administrator.paths[gid(11)] = path_to(11, rate=FDR)
    rig.start()
    rig.add_host(11)
    rig.emit("connection_wanted", link="ib0", mac=mac(11))
    [(_, started)] = eventually(lambda: rig.calls("StartConnection"))
    assert rig.dataplane.peer_settings[mac(11)]["path"]["rate"] == started["path"]["rate"] == paced_at
    assert [each["cause"] for each in rig.json("doctor")["findings"] if each["cause"]] == causes


def test_a_p_key_table_is_read_only_for_the_port_in_use_and_after_an_event(rig):
    rig.ports = [PORT, replace(PORT, number=2, gid=gid(2))]
    config = CONFIG.replace("  ib0:\n", "  ib1: {port: mlx5_0/1, pkey: 0x8002}\n  ib0:\n    port: mlx5_0/1\n")
    rig.config_file.write_text(config.replace("pkey: 0x8002", "pkey: 0x8002, addresses: [198.18.0.1/24]"))
    rig.start(healthy=False)

    def reason():
        return next((link["reason"] for link in rig.json("status")["links"] if link["name"] == "ib1"), None) or ""

    eventually(lambda: "is not in partition" in reason())
    assert rig.run("set-mtu eth0 1500").exit_code == 0
    rig.pkey_reads.clear()
    assert rig.run("set-mtu eth0 9000").exit_code == 0
    assert rig.pkey_reads == []

    rig.ports[0] = replace(PORT, pkeys=(0xFFFF, 0x8002))
    rig.emit("port_changed", device="mlx5_0", port=1, reason="pkey_change")
    eventually(lambda: "is not in partition" not in reason())
    assert rig.pkey_reads == ["mlx5_0/1"]


def test_more_links_do_not_read_the_ports_more_often(rig):
    def reads_in_a_change():
        counts = []
        for mtu in (1500, 9000, 1500):  # The fewest counts, since a periodic reconcile may come in between.
            before = rig.port_reads
            assert rig.run(f"set-mtu eth0 {mtu}").exit_code == 0
            counts.append(rig.port_reads - before)
        return min(counts)

    rig.start()
    with_one = reads_in_a_change()
    more = "".join(f"  ib{n}: {{pkey: 0x801{n}, addresses: [198.18.{n}.1/24]}}\n" for n in range(1, 5))
    assert rig.apply(CONFIG + more).exit_code == 0
    assert reads_in_a_change() == with_one > 0


def break_for_lack_of_buffers(wire):
    request = wire.establish()
    wire.manager.on_failed(max(wire.qps), NOT_READY, wire.now)
    wire.sends(Drep(local_id=wire.expects(Dreq).remote_id, remote_id=request.local_id))


def test_a_peer_that_had_no_buffer_is_connected_to_again_at_once():
    wire = Wire()
    for _ in range(10):
        break_for_lack_of_buffers(wire)
        assert wire.outbound.fallback(PEER) is None
        wire.wait(4)
    assert (len(wire.did(CreateQp)), wire.did(PathStale)) == (10, [])


def test_a_peer_that_keeps_having_no_buffer_gets_datagrams_for_a_while():
    wire = Wire()
    for _ in range(4):
        break_for_lack_of_buffers(wire)
    assert "running out of receive buffers" in wire.outbound.fallback(PEER)
    wire.wait(5)
    assert wire.outbound.fallback(PEER) is None


def test_a_host_waits_30_ms_for_our_buffers_but_tries_again_before_the_worker_idles():
    wire = Wire()
    reply = accept(wire)
    [start] = wire.did(StartQp)
    milliseconds = {14: 1.28, 16: 2.56, 18: 5.12, 20: 10.24, 22: 20.48}[start.min_rnr_timer]
    assert reply.rnr_retry * milliseconds >= 30
    assert milliseconds < 6


def test_a_virtual_function_that_goes_takes_no_connection_of_the_others_on_its_port():
    wire, other = Wire(), Gid("fe80::f1")
    accept(wire)
    accept(wire, local_id=71, qpn=701, ca_guid=0xF1, local_gid=other, hop_limit=1)
    wire.manager.port_gone("ib0", 3, other)
    assert [each.remote_gid for each in wire.manager.connections if each.is_open] == [gid(3)]


def test_many_hosts_are_solicited_at_once_within_a_strict_managers_limit_of_groups():
    talk = Conversation()
    talk.sa.is_strict = True
    talk.register()
    wanted = [soliciting(number) for number in range(8 * STRICT_GROUP_LIMIT)]
    talk.sa.mlids = {mgid: 0xC100 + number for number, mgid in enumerate(wanted)}
    for mgid in wanted:
        talk.subnet.groups.want_to_send(mgid, talk.now)
    joined = []
    for _ in range(300):
        for event in talk.run(0.01):
            if isinstance(event, GroupJoined):
                joined.append(event.record.mgid)
                talk.subnet.groups.done_sending(event.record.mgid, talk.now)
    assert joined == wanted


def test_a_solicited_node_group_is_left_sooner_than_another():
    talk, other = Conversation(), mgid_for(ip_address("ff05::1:3"), 0xFFFF)
    talk.register()
    talk.sa.mlids = {soliciting(1): 0xC101, other: 0xC102}
    for mgid in talk.sa.mlids:
        talk.subnet.groups.want_to_send(mgid, 0)
    assert [each for each in talk.run(groups.SOLICITING_LIFETIME) if isinstance(each, GroupGone)] == [
        GroupGone(soliciting(1))
    ]


def test_a_solicited_node_group_is_left_once_linux_has_the_address(rig):
    rig.start()
    mgid, administrator = soliciting(11), rig.fabric.administrator
    administrator.mlids[mgid] = 0xC200
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(groups, "SOLICITING_LIFETIME", 3600)
        rig.emit("group_wanted", link="ib0", mgid=str(mgid))
        eventually(lambda: ("ib0", str(mgid)) in rig.dataplane.groups)
        rig.add_host(11)
        eventually(lambda: mgid not in administrator.members)


def test_a_connectx3_under_sr_iov_stays_joined_and_still_notices_a_silent_manager():
    talk = Conversation(SHARED_CONNECTX3)
    talk.sa.misses_group_queries = True
    talk.subnet.paths.want(gid(3), 0)
    talk.register(seconds=50)
    talk.register()
    queries, talk.prompted = talk.sa.path_queries, []
    for _ in range(50):
        talk.run(1)
        assert talk.subnet.is_answered
    assert (talk.sa.path_queries, bool(talk.prompted)) == (queries, True)
    talk.sa.silent = True
    talk.run(20)
    assert talk.subnet.problem


def test_a_connectx3_under_sr_iov_sees_the_sites_manager(rig, monkeypatch):
    monkeypatch.setattr("appliance.runtime.inquiries._TIMEOUT", 0.5)
    monkeypatch.setattr("appliance.linux.units.shutil.which", lambda name, path: name)
    rig.ports, rig.fabric.administrator.misses_group_queries = [SHARED_CONNECTX3], True
    rig.config_file.write_text(CONFIG + "subnet_manager: {}\n")
    rig.start()
    eventually(lambda: [each["state"] for each in rig.json("status")["subnet_manager"]] == ["standby"])
    assert "no_sm" not in [each["cause"] for each in rig.json("doctor")["findings"]]
    [port] = client.call(rig.directory / "control.sock", "Survey")["infiniband"]
    assert (port["has_subnet_manager"], port["partitions"][0]["obstacle"]) == (True, None)


def test_selftest_finds_no_fault_with_a_strict_manager(rig, monkeypatch):
    monkeypatch.setattr("appliance.runtime.inquiries._TIMEOUT", 0.5)
    monkeypatch.setattr(loopback, "try_port", lambda _: ())
    rig.fabric.administrator.is_strict = True
    rig.start()
    levels = {each["step"]: each["level"] for each in rig.json("selftest")["findings"]}
    assert (levels["SA"], levels["node records"]) == ("ok", "skipped")


def test_selftest_tells_a_limited_member_what_it_lacks(monkeypatch):
    for step in ("open", "register", "make_queues", "make_lean_queue", "start_datagrams"):
        monkeypatch.setattr(loopback._Trial, step, lambda _: "")
    *_, last = loopback.try_port(replace(PORT, pkeys=(0x7FFF, 0x8000, 0)))
    assert (last.level, last.cause) == ("warning", "limited_member")
