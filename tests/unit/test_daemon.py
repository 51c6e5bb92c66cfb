"""Tests the whole daemon: how it starts, mirrors Linux's tables, follows changes on the fabric, and restarts."""

import gc
import os
from collections import Counter
from dataclasses import replace
from unittest.mock import Mock

from scapy.layers.inet6 import ICMPv6ND_NA
from scapy.layers.l2 import ARP, Ether

from appliance.fabric.cm import messages
from appliance.fabric.mad import MadClass, Path, Remote
from appliance.fabric.port import PortState
from appliance.peers import peers
from tests.support.daemon.fabric import BROADCAST, PORT, gid, guid
from tests.support.daemon.rig import CONFIG, mac
from tests.support.daemon.stand_ins import ETHERNET_MAC
from tests.support.system import eventually, ip, sh
from tests.unit.frames import frames


def test_links_come_up_and_announce_themselves(rig):
    rig.start()
    assert ip("link show eth0")[0]["address"] == ETHERNET_MAC
    assert rig.dataplane.settings["ib0"].pop("routers") == ["198.51.100.1", "2001:db8:b::1", "fe80::200:0:0:101"]
    assert rig.dataplane.settings == {
        "eth0": {"mtu": 9000, "ipv4_source": "192.0.2.1", "ipv6_source": "2001:db8:e::1"},
        "ib0": {"mtu": 65520, "ipv4_source": "198.51.100.1", "ipv6_source": "2001:db8:b::1"},
    }
    assert rig.dataplane.fabrics["ib0"] == {
        "gid": "fe80::200:0:0:101",
        "pkey_index": 0,
        "qkey": 0xB1B,
        "broadcast": str(BROADCAST),
        "datagram_mtu": 2044,
        "offer_connected": True,
    }
    groups = {"401b:ffff::1", "401b:ffff::2", "601b:ffff::1", "601b:ffff::2", "601b:ffff::1:ff00:1"}
    eventually(lambda: {("ib0", f"ff12:{group}") for group in groups} <= rig.dataplane.groups.keys())
    eventually(lambda: rig.dataplane.routes.get("2001:db8:b::1/128", {}).get("type") == "local")
    assert rig.dataplane.routes["198.51.100.0/24"] == {"to": "198.51.100.0/24", "type": "forward", "link": "ib0"}
    eventually(lambda: [each for each in frames(rig, "ib0", ARP) if each.psrc == each.pdst == "198.51.100.1"])
    eventually(lambda: [each for each in frames(rig, "ib0", ICMPv6ND_NA) if each.tgt == "2001:db8:b::1"])


def test_it_says_what_it_waits_for_and_comes_up_unaided(rig, monkeypatch):
    monkeypatch.setattr("appliance.gateway.supervisor._POLL_WHILE_WAITING", 0.05)
    rig.ports = []
    rig.start(healthy=False)

    def waits_for(words):
        eventually(lambda: words in rig.json("links")[1]["reason"])
        assert rig.run("status").exit_code == 1

    waits_for("InfiniBand adapter")
    assert rig.json("status")["health"] == "degraded"
    rig.ports = [replace(PORT, state=PortState.DOWN)]
    waits_for("check the cable")
    rig.ports = [replace(PORT, state=PortState.INIT)]
    waits_for("subnet manager")
    rig.ports = [PORT]
    rig.wait_until_healthy()


def test_without_a_config_there_are_no_links_until_one_is_applied(rig):
    rig.config_file.unlink()
    rig.start(healthy=False)
    eventually(lambda: len(rig.json("status")["problems"]) == 1)
    status = rig.json("status")
    assert (status["health"], status["links"]) == ("down", [])
    assert "there is no" in status["problems"][0]
    assert rig.apply(CONFIG).exit_code == 0
    rig.wait_until_healthy()
    assert rig.config_file.read_text() == CONFIG


def test_linux_resolves_a_wanted_neighbour_or_fails_it(rig):
    rig.start()
    sh("ip ntable change name arp_cache dev eth0 retrans 300")
    rig.emit("neighbour_wanted", link="eth0", address="192.0.2.10")
    eventually(lambda: [each for each in frames(rig, "eth0", ARP) if each.pdst == "192.0.2.10"])
    host = "52:54:00:00:00:10"
    reply = Ether(src=host, dst=ETHERNET_MAC) / ARP(op=2, hwsrc=host, psrc="192.0.2.10", pdst="192.0.2.1")
    os.write(rig.dataplane.taps["eth0"], bytes(reply))
    entry = eventually(lambda: rig.dataplane.neighbours.get("192.0.2.10"))
    assert entry == {"link": "eth0", "address": "192.0.2.10", "mac": host, "mtu": 9000}

    rig.emit("neighbour_wanted", link="eth0", address="192.0.2.99")
    eventually(lambda: ("FailNeighbour", {"link": "eth0", "address": "192.0.2.99"}) in rig.dataplane.calls)


def test_only_neighbours_in_use_are_kept_fresh(rig, monkeypatch):
    monkeypatch.setattr("appliance.peers.resolver._FRESHNESS_INTERVAL", 0.02)
    rig.start()
    for host, state in ((10, "stale"), (11, "permanent"), (12, "stale")):
        sh(f"ip neigh add 192.0.2.{host} lladdr {mac(host)} dev eth0 nud {state}")
    eventually(lambda: len(rig.dataplane.neighbours) == 3)
    rig.dataplane.used = [{"link": "eth0", "address": f"192.0.2.{host}"} for host in (11, 10)]
    eventually(lambda: ip("neigh show 192.0.2.10")[0]["state"] != ["STALE"])
    assert [ip(f"neigh show 192.0.2.{host}")[0]["state"] for host in (11, 12)] == [["PERMANENT"], ["STALE"]]


def test_a_path_is_asked_for_only_when_needed_and_unused_peers_are_forgotten(rig, monkeypatch):
    rig.start()
    rig.on_loop(rig.dataplane.see_peer, mac(20), "80:00:00:50:" + gid(20).packed.hex(":"))
    rig.add_host(11)
    assert rig.fabric.administrator.path_queries == 1
    rig.emit("path_wanted", link="ib0", mac=mac(20))
    assert eventually(lambda: rig.dataplane.peer_settings.get(mac(20)))["path"]["dlid"] == 20

    rig.on_loop(rig.dataplane.see_peer, mac(250), "80:00:00:50:" + gid(250).packed.hex(":"))
    rig.emit("path_wanted", link="ib0", mac=mac(250))
    eventually(lambda: rig.calls("FailPeer") == [("FailPeer", {"mac": mac(250)})])

    monkeypatch.setattr("appliance.peers.peers.FORGET_AFTER", 0)
    rig.emit("port_changed", device="other", port=1, reason="port_active")
    eventually(lambda: list(rig.dataplane.peers) == [mac(11)])


def test_link_and_peers_follow_a_new_group_mtu(rig):
    rig.start()
    rig.add_host(11)
    rig.add_host(13, offers_connected=False)
    assert (rig.mtus(11), rig.mtus(13)) == ((65520, 65520), (2044, 2044))
    administrator = rig.fabric.administrator
    administrator.broadcast = replace(administrator.broadcast, mtu=5, mlid=0xC00F, qkey=7)
    rig.emit("port_changed", device=PORT.device, port=1, reason="client_reregister")
    eventually(lambda: rig.mtus(13) == (4092, 4092))
    assert (rig.dataplane.fabrics["ib0"]["datagram_mtu"], rig.dataplane.fabrics["ib0"]["qkey"]) == (4092, 7)
    assert rig.dataplane.groups["ib0", str(BROADCAST)]["mlid"] == 0xC00F
    assert rig.dataplane.peer_settings[mac(11)]["datagram_mtu"] == 4092
    assert not rig.calls("ClearFabric")


def test_a_pulled_cable_takes_the_link_down_and_it_returns(rig):
    rig.start()
    rig.add_host(11)
    rig.run("set-mode 198.51.100.11 connected")
    rig.ports = [replace(PORT, state=PortState.DOWN)]
    rig.emit("port_changed", device=PORT.device, port=1, reason="port_error")
    eventually(lambda: not (rig.dataplane.fabrics or rig.dataplane.connections or rig.dataplane.neighbours))
    rig.ports = [PORT]
    rig.emit("port_changed", device=PORT.device, port=1, reason="port_active")
    rig.wait_until_healthy()
    rig.add_host(11)


def test_a_hundred_flaps_leave_no_object_behind(rig):
    def objects_after(flaps):
        for _ in range(flaps):
            rig.add_host(11)
            rig.ports = [replace(PORT, state=PortState.DOWN)]
            rig.emit("port_changed", device=PORT.device, port=1, reason="port_error")
            eventually(lambda: not (rig.dataplane.fabrics or rig.dataplane.neighbours))
            rig.ports = [PORT]
            rig.emit("port_changed", device=PORT.device, port=1, reason="port_active")
            eventually(lambda: rig.dataplane.fabrics)
        gc.collect()
        return Counter(kind for kind in map(type, gc.get_objects()) if str(kind.__module__).startswith("appliance."))

    rig.start()
    before = objects_after(5)
    # A few more objects are allowed, because a request may be under way at one count and not at the other.
    assert {kind: count for kind, count in (objects_after(100) - before).items() if count > 20} == {}


def test_a_link_that_the_dataplane_has_lost_is_removed_and_added_again_once_its_adapter_is_back(rig):
    rig.start()
    rig.add_host(11)
    rig.run("set-mode 198.51.100.11 connected")
    rig.dataplane.calls.clear()
    ports, rig.ports = rig.ports, []
    rig.emit("port_failed", link="ib0", slot=0, reason="local catastrophic error")
    eventually(lambda: "waiting for an InfiniBand adapter" in (rig.json("links")[1]["reason"] or ""))
    assert (list(rig.dataplane.links), rig.dataplane.connections) == (["eth0"], {})
    rig.ports = ports
    with rig.hurried():
        rig.wait_until_healthy()
    rig.add_host(11)
    eventually(lambda: rig.dataplane.routes.get("198.51.100.0/24", {}).get("link") == "ib0")


def test_a_datagram_link_takes_its_mtu_from_the_group(rig):
    rig.config_file.write_text(CONFIG + "    mode: datagram\n")
    rig.start()
    eventually(lambda: rig.dataplane.settings["ib0"]["mtu"] == ip("link show ib0")[0]["mtu"] == 2044)


def test_connections_open_on_demand_idle_out_and_are_accepted(rig):
    rig.config_file.write_text(CONFIG + "connections: {idle_timeout: 1}\n")
    rig.start()
    rig.add_host(11)
    assert (rig.peer(11)["mode"], rig.peer(11)["mtu"]) == ("datagram", 65520)
    rig.fabric.receive_mtu = 8192
    rig.emit("connection_wanted", link="ib0", mac=mac(11))
    eventually(lambda: rig.mtus(11) == (8188, 8188) and rig.calls("UseConnection"))
    assert rig.calls("UseConnection") == [("UseConnection", {"id": 1, "mac": mac(11), "mtu": 8188})]
    rig.dataplane.connections[1]["idle_ms"] = 60_000
    eventually(lambda: isinstance(rig.fabric.heard[-1], messages.Dreq))

    sender = Remote(PORT.guid, 0, Path(11))
    ends = {"local_lid": 11, "remote_lid": 1, "local_gid": gid(11), "remote_gid": gid(1), "ca_guid": guid(11)}
    req = messages.Req(local_id=9, service_id=messages.SERVICE_ID | 0x48, qpn=77, pkey=0xFFFF, path_mtu=4, **ends)
    for mad_class, mad in ((MadClass.CM, b"junk"), (MadClass.SA, b"junk"), (MadClass.CM, req.to_mad(1))):
        rig.on_loop(rig.fabric.deliver, mad_class, sender, mad)
    eventually(lambda: isinstance(rig.fabric.heard[-1], messages.Rep))
    assert rig.json("counters")["control"]["mads_malformed"] == 2


def test_a_restarted_daemon_disturbs_nothing(rig):
    rig.answer_for("eth0", "192.0.2.254")
    rig.config_file.write_text(CONFIG + "routes: [{to: default, via: 192.0.2.254}]\n")
    rig.start()
    rig.add_host(11)
    rig.run("set-mode 198.51.100.11 connected")
    rig.stop()
    routes, neighbours = dict(rig.dataplane.routes), dict(rig.dataplane.neighbours)
    rig.dataplane.routes["203.0.113.0/24"] = {"to": "203.0.113.0/24", "type": "blackhole"}
    rig.dataplane.calls.clear()
    rig.config_file.write_text("spoilt: [")

    rig.start(healthy=False)
    eventually(lambda: rig.calls("Sweep"))
    assert (rig.dataplane.routes, rig.dataplane.neighbours) == (routes, neighbours)
    assert all(route in routes.values() for _, call in rig.calls("UpdateRoutes") for route in call["set"])
    assert not rig.calls("AddLink", "RemoveLink", "ClearFabric", "CloseConnection", "RemoveGroup")
    assert rig.peer(11)["mode"] == "connected"
    assert "the last good config runs" in rig.json("status")["problems"][0]


def test_a_restarted_dataplane_is_set_up_again_and_peers_are_told(rig):
    rig.start()
    rig.add_host(11)
    rig.run("set-mode 198.51.100.11 connected")
    rig.stop_dataplane()
    eventually(lambda: rig.json("status")["health"] == "down")
    assert "dataplane is not running" in rig.run("set-mtu eth0 1500").stderr
    assert "192.0.2.1" in sh("ip address show eth0")

    rig.start_dataplane()
    rig.wait_until_healthy()
    eventually(lambda: isinstance(rig.fabric.heard[-1], messages.Dreq))
    assert eventually(lambda: rig.dataplane.routes.get("192.0.2.0/24"))["link"] == "eth0"
    assert not sh("ip neigh show dev ib0 nud reachable")


def test_the_connection_to_a_host_that_has_restarted_idles_out_in_connected_mode(rig):
    rig.config_file.write_text(CONFIG + "connections: {idle_timeout: 1}\n")
    rig.start()
    rig.add_host(11)
    rig.run("set-mode ib0 connected")
    rig.dataplane.connections[1]["idle_ms"] = 60_000
    rig.on_loop(rig.dataplane.see_peer, mac(99), "80:00:00:51:" + gid(11).packed.hex(":"))
    for address in ("198.51.100.11", "2001:db8:b::11"):
        sh(f"ip neigh replace {address} lladdr {mac(99)} dev ib0 nud reachable")
    eventually(lambda: not rig.dataplane.connections)


def test_a_peers_new_address_costs_nothing_for_its_others(rig, monkeypatch):
    rig.start()
    rig.add_host(11)
    monkeypatch.setattr(peers, "decide", decide := Mock(wraps=peers.decide))
    for number in range(130, 100, -1):
        sh(f"ip neigh add 198.51.100.{number} lladdr {mac(11)} dev ib0 nud reachable")
        eventually(lambda: f"198.51.100.{number}" in rig.dataplane.neighbours)  # noqa: B023
    assert decide.call_count <= 2 * 30
    assert rig.peer(11)["addresses"][:3] == ["198.51.100.11", "198.51.100.101", "198.51.100.102"]


def test_refused_routes_are_a_problem_until_there_is_room(rig):
    rig.start()
    sh("ip route add 203.0.113.1 via 192.0.2.9")
    eventually(lambda: "203.0.113.1/32" in rig.dataplane.routes)
    rig.dataplane.route_limit = len(rig.dataplane.routes)
    sh("ip route add 203.0.113.2 via 192.0.2.9")
    problem = "the dataplane refused the route to 203.0.113.2/32: the table is full"
    eventually(lambda: rig.json("status")["problems"] == [problem])
    assert [route["to"] for route in rig.json("routes") if route["refused"]] == ["203.0.113.2/32"]
    sh("ip route del 203.0.113.1")
    eventually(lambda: "203.0.113.2/32" in rig.dataplane.routes)
    rig.wait_until_healthy()
