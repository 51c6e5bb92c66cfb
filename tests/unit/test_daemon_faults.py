"""Tests the whole daemon while peers move, the subnet manager is away, or another program changes Linux's state."""

import asyncio
import os

from scapy.layers.inet6 import ICMPv6ND_NA, ICMPv6ND_NS, ICMPv6NDOptDstLLAddr, IPv6
from scapy.layers.l2 import ARP, Ether

from appliance.core.addresses import LinkAddress
from appliance.fabric.cm.messages import Rep, Rtu
from appliance.fabric.mad import MadClass, Path, Remote
from appliance.fabric.sa.notices import Trap
from appliance.linux.mirror import Mirror
from tests.support.daemon.fabric import PORT, gid, path_to, report
from tests.support.daemon.rig import CONFIG, mac
from tests.support.system import eventually, ip, sh
from tests.unit.frames import frames
from tests.unit.wire import Wire, accept, req


def tell(rig, mad, mad_class=MadClass.SA, lid=PORT.sm_lid):
    rig.on_loop(rig.fabric.deliver, mad_class, Remote(PORT.guid, 0, Path(lid)), mad)


def counted(rig, name):
    return rig.json("counters")["control"][name]


def lid_of(rig, number):
    return rig.dataplane.peer_settings[mac(number)]["path"]["dlid"]


def test_a_port_that_is_reported_gone_and_back_gets_its_new_lid_and_keeps_its_rule(rig):
    rig.start()
    rig.add_host(11)
    rig.run("set-mtu 0x020000000000010b 4000")
    rig.run("set-mode 0x020000000000010b connected")
    administrator = rig.fabric.administrator
    del administrator.paths[gid(11)]
    tell(rig, report(Trap.PORT_WENT, gid(11), tid=7 << 40))
    eventually(lambda: not (rig.dataplane.connections or rig.dataplane.neighbours))
    eventually(lambda: [each for each in frames(rig, "ib0", ARP) if each.pdst == "198.51.100.11"])

    administrator.paths[gid(11)] = path_to(11, dlid=77)
    tell(rig, report(Trap.PORT_CAME, gid(11), tid=8))
    rig.add_host(11)
    assert (lid_of(rig, 11), rig.mtus(11), administrator.acknowledged) == (77, (4000, 4000), [7 << 40, 8])


def test_only_the_subnet_manager_is_believed_and_a_malformed_report_is_counted(rig):
    rig.start()
    rig.add_host(11)
    del rig.fabric.administrator.paths[gid(11)]
    tell(rig, report(Trap.PORT_WENT, gid(11)), lid=12)
    tell(rig, report(Trap.PORT_WENT, gid(11))[:100])
    eventually(lambda: counted(rig, "mads_malformed") == 1)
    assert (counted(rig, "mads_stray"), counted(rig, "sa_notices"), rig.peer(11)["lid"]) == (1, 0, 11)


def test_a_peers_new_lid_shows_in_its_arp_or_its_request(rig):
    rig.start()
    rig.add_host(11)
    rig.fabric.administrator.paths[gid(11)] = path_to(11, dlid=77)
    rig.emit("peer_seen", link="ib0", mac=mac(11), link_address=str(LinkAddress(0x50, gid(11), True)), lid=77)
    eventually(lambda: lid_of(rig, 11) == 77)

    rig.fabric.administrator.paths[gid(11)] = path_to(11, dlid=78)
    tell(rig, req(local_gid=gid(11), local_lid=78).to_mad(1), MadClass.CM, lid=78)
    eventually(lambda: lid_of(rig, 11) == 78)


def test_a_request_from_another_port_does_not_lower_a_peers_mtu(rig):
    rig.start()
    rig.add_host(11)
    tell(rig, req(local_gid=gid(11), local_lid=12, receive_mtu=3000).to_mad(1), MadClass.CM, lid=12)
    eventually(lambda: rig.fabric.heard and isinstance(rig.fabric.heard[-1], Rep))
    assert rig.peer(11)["mtu"] == 65520


def test_a_restarted_host_that_speaks_of_one_address_is_asked_for_its_others(rig):
    rig.start()
    rig.add_host(11)
    rig.on_loop(rig.dataplane.see_peer, mac(99), str(LinkAddress(0x51, gid(11), True)))
    [question, *_] = eventually(lambda: [each for each in frames(rig, "ib0", ICMPv6ND_NS) if each.tgt.endswith(":11")])
    assert (question[IPv6].src, question[IPv6].dst) == ("2001:db8:b::1", "ff02::1:ff00:11")
    rebuilt = question.copy()
    del rebuilt[ICMPv6ND_NS].cksum
    assert bytes(rebuilt) == bytes(question)
    assert rig.dataplane.neighbours["2001:db8:b::11"]["mac"] == mac(11)

    twin = ip("link show ib0")[0]["address"]
    answer = Ether(src=mac(99), dst=twin) / IPv6(src=question.tgt, dst=question[IPv6].src)
    answer /= ICMPv6ND_NA(tgt=question.tgt, R=0, S=1, O=1) / ICMPv6NDOptDstLLAddr(lladdr=mac(99))
    os.write(rig.dataplane.taps["ib0"], bytes(answer))
    eventually(lambda: rig.dataplane.neighbours.get("2001:db8:b::11", {}).get("mac") == mac(99))


def test_an_address_that_moves_away_and_back_while_a_path_is_pending_ends_where_it_began(rig):
    rig.start()
    rig.add_host(11)
    rig.fabric.administrator.silent = True
    rig.on_loop(rig.dataplane.see_peer, mac(12), str(LinkAddress(0x50, gid(12), False)))
    sh(f"ip neigh replace 198.51.100.11 lladdr {mac(12)} dev ib0 nud reachable")
    eventually(lambda: "198.51.100.11" not in rig.dataplane.neighbours)
    sh(f"ip neigh replace 198.51.100.11 lladdr {mac(11)} dev ib0 nud reachable")
    eventually(lambda: "198.51.100.11" in rig.dataplane.neighbours)
    rig.fabric.administrator.silent = False
    eventually(lambda: mac(12) in rig.dataplane.peer_settings)
    assert rig.peer(11)["lid"] == 11
    assert (rig.dataplane.neighbours["198.51.100.11"]["mac"], rig.mtus(11)) == (mac(11), (65520, 65520))


def test_a_daemon_that_restarts_without_a_subnet_manager_keeps_its_peers_and_connects_to_them(rig):
    rig.start()
    rig.add_host(11)
    rig.stop()
    neighbours = dict(rig.dataplane.neighbours)
    rig.dataplane.calls.clear()
    rig.fabric.administrator.silent = True
    rig.start(healthy=False)
    eventually(lambda: rig.calls("Sweep"))
    assert (rig.dataplane.neighbours, rig.calls("ClearFabric", "RemoveGroup")) == (neighbours, [])
    assert not [call for _, call in rig.calls("UpdateNeighbours") if call["remove"]]
    rig.emit("connection_wanted", link="ib0", mac=mac(11))
    eventually(lambda: rig.peer(11)["mode"] == "connected")
    rig.fabric.administrator.silent = False
    rig.wait_until_healthy()


def sent_to(rig, number, layer):
    return [frame for frame in frames(rig, "ib0", layer) if frame.dst == mac(number)]


def ask_to_reregister(rig):
    rig.emit("port_changed", device=PORT.device, port=PORT.number, reason="client_reregister")


def test_after_a_new_manager_each_host_is_asked_what_it_can_only_answer_with_a_path(rig):
    rig.start()
    rig.add_host(11)
    rig.add_host(12)
    sh("ip neigh del 198.51.100.12 dev ib0")
    eventually(lambda: "198.51.100.12" not in rig.dataplane.neighbours)
    ask_to_reregister(rig)
    [arp, *_] = eventually(lambda: sent_to(rig, 11, ARP))
    assert (arp.op, arp.psrc, arp.pdst) == (1, "198.51.100.1", "198.51.100.11")
    [solicitation, *_] = eventually(lambda: sent_to(rig, 12, ICMPv6ND_NS))
    assert (solicitation[IPv6].dst, solicitation.tgt) == ("2001:db8:b::12", "2001:db8:b::12")
    assert not sent_to(rig, 11, ICMPv6ND_NS)


def test_without_a_manager_a_host_whose_packets_arrive_is_not_probed_and_need_not_probe_us(rig):
    rig.start()
    rig.add_host(11)
    rig.add_host(12)
    tell(rig, req(local_gid=gid(11), local_lid=11, ud_qpn=0x50).to_mad(1), MadClass.CM, lid=11)
    [reply] = eventually(lambda: rig.fabric.heard)
    tell(rig, Rtu(local_id=reply.remote_id, remote_id=reply.local_id).to_mad(1), MadClass.CM, lid=11)
    eventually(lambda: counted(rig, "cm_accepted") == 1)
    rig.fabric.administrator.silent = True
    sh("ip address add 198.51.100.254/32 dev ib0; ip address add 203.0.113.1/24 dev ib0")

    # This acts as if Linux had sent each host a packet, as it does under NAT. It would probe them in five seconds.
    for number in 11, 12:
        sh(f"ip neigh change 198.51.100.{number} dev ib0 nud stale; ip neigh replace 198.51.100.{number} dev ib0 use")
    ask_to_reregister(rig)
    eventually(lambda: [each for each in sent_to(rig, 12, ARP) if each.op == 1])
    assert {(each.op, each.psrc) for each in sent_to(rig, 11, ARP)} == {(2, "198.51.100.1"), (2, "198.51.100.254")}
    assert ip("neigh show 198.51.100.11")[0]["state"] == ["REACHABLE"]

    # When another interface appears on a host's port, the re-probe also skips the host whose packets arrive.
    rig.on_loop(rig.dataplane.see_peer, mac(98), str(LinkAddress(0x51, gid(11), True)))
    rig.on_loop(rig.dataplane.see_peer, mac(99), str(LinkAddress(0x51, gid(12), True)))
    eventually(lambda: "2001:db8:b::12" in {each.tgt for each in frames(rig, "ib0", ICMPv6ND_NS)})
    assert "2001:db8:b::11" not in {each.tgt for each in frames(rig, "ib0", ICMPv6ND_NS)}


def test_packets_count_as_arriving_only_on_a_peers_connection_and_for_ten_seconds():
    wire = Wire()
    accept(wire)
    wire.establish(4)
    wire.wait(60)
    for idle, senders in (11, []), (9, [3]):
        wire.report_idle({1: idle, 2: 0})
        assert [each.remote.path.dlid for each in wire.manager.senders(wire.now)] == senders


def test_a_neighbour_without_a_path_does_not_delay_the_sweep(rig):
    rig.start()
    rig.on_loop(rig.dataplane.see_peer, mac(250), str(LinkAddress(0x50, gid(250), False)))
    sh(f"ip neigh add 198.51.100.250 lladdr {mac(250)} dev ib0 nud permanent")
    rig.stop()
    rig.dataplane.calls.clear()
    rig.start()
    eventually(lambda: rig.calls("Sweep"))


def test_a_twin_that_is_set_down_comes_back_with_its_routes(rig):
    rig.answer_for("eth0", "192.0.2.254")
    rig.config_file.write_text(CONFIG + "routes: [{to: default, via: 192.0.2.254}]\n")
    rig.start()
    sh("ip link set eth0 down")
    eventually(lambda: "192.0.2.254" in sh("ip route show default"))
    eventually(lambda: rig.dataplane.routes.get("0.0.0.0/0", {}).get("via") == "192.0.2.254")
    rig.wait_until_healthy()


def test_past_the_limit_a_neighbour_is_refused_at_once_and_status_says_so(rig, monkeypatch):
    monkeypatch.setattr("appliance.gateway.fib_sync.MAX_NEIGHBOURS", 2)
    rig.start()
    rig.add_host(11)
    sh(f"ip neigh add 192.0.2.10 lladdr {mac(10)} dev eth0 nud reachable")
    rig.emit("neighbour_wanted", link="eth0", address="192.0.2.10")
    eventually(lambda: rig.calls("FailNeighbour") == [("FailNeighbour", {"link": "eth0", "address": "192.0.2.10"})])
    assert (len(rig.dataplane.neighbours), counted(rig, "neighbour_overflows")) == (2, 1)
    assert "neighbours is reached, so new ones are unreachable" in rig.json("status")["problems"][0]

    sh("ip neigh del 198.51.100.11 dev ib0")
    rig.wait_until_healthy()
    rig.emit("neighbour_wanted", link="eth0", address="192.0.2.10")
    eventually(lambda: "192.0.2.10" in rig.dataplane.neighbours)


def test_a_full_table_of_peers_is_a_problem_until_the_unused_are_forgotten(rig, monkeypatch):
    for module in ("peers.peers", "api.health"):
        monkeypatch.setattr(f"appliance.{module}.MAX_PEERS", 2)
    rig.start()
    rig.add_host(11)
    rig.on_loop(rig.dataplane.see_peer, mac(250), str(LinkAddress(0x50, gid(250), False)))
    eventually(lambda: "the limit of 2 peers is reached" in "".join(rig.json("status")["problems"]))
    monkeypatch.setattr("appliance.peers.peers.CROWDED_FORGET_AFTER", 0)
    rig.emit("port_changed", device="other", port=1, reason="port_active")
    rig.wait_until_healthy()
    eventually(lambda: list(rig.dataplane.peers) == [mac(11)])


def test_an_address_is_called_missing_only_once_its_twin_has_been_read(rig, monkeypatch):
    may_read, catch_up = asyncio.Event(), Mirror.catch_up_on_links

    async def held_back(mirror, twins):
        await may_read.wait()
        await catch_up(mirror, twins)

    monkeypatch.setattr(Mirror, "catch_up_on_links", held_back)
    rig.start(healthy=False)
    eventually(lambda: [link["state"] for link in rig.json("status")["links"]] == ["up", "up"])
    assert rig.json("status")["problems"] == ["eth0: starting", "ib0: starting"]
    rig.on_loop(may_read.set)
    rig.wait_until_healthy()
