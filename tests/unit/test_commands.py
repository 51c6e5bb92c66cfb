"""Tests applianctl against the running daemon."""

import json
from unittest.mock import Mock

import pytest

from appliance.fabric.cm import messages
from appliance.linux import route_writing, routes, rtnetlink
from tests.support.daemon.fabric import gid
from tests.support.daemon.rig import CONFIG, mac
from tests.support.system import eventually, ip, sh


@pytest.fixture
def gateway(rig):
    rig.start()
    rig.add_host(11)
    rig.add_host(13, offers_connected=False)
    return rig


def test_set_mtu_of_an_address_a_guid_and_a_link(gateway):
    done = gateway.run("set-mtu 198.51.100.11 1500")
    assert done.stdout == "198.51.100.11: MTU 65520 -> 1500, IPv4 MSS 65480 -> 1460\nSaved.\n"
    assert (gateway.mtus(11), gateway.mtus(13)) == ((1500, 65520), (2044, 2044))
    assert gateway.config_file.read_text() == CONFIG + 'peers:\n  - {match: "198.51.100.11", mtu: 1500}\n'
    assert gateway.json("set-mtu 198.51.100.11 1500")["changed"] is False
    assert gateway.json("set-mtu 198.51.100.11 auto")["changed"] is True
    assert gateway.config_file.read_text() == CONFIG

    gateway.run("set-mtu 02:00:00:00:00:00:01:0b 1500")
    assert gateway.mtus(11) == (1500, 1500)
    assert (gateway.peer(11)["mss_ipv4"], gateway.peer(11)["mss_ipv6"]) == (1460, 1440)

    assert "198.51.100.13 stays at 2044: the peer does not offer" in gateway.run("set-mtu ib0 9k").stdout
    gateway.run("set-mtu eth0 1500")
    assert (gateway.dataplane.settings["eth0"]["mtu"], ip("link show eth0")[0]["mtu"]) == (1500, 1500)
    assert "    mtu: 1500  # jumbo\n" in gateway.config_file.read_text()
    assert len(gateway.calls("AddLink", "RemoveLink", "ClearFabric")) == 2


def test_rules_reach_destinations_behind_a_router(gateway):
    assert gateway.apply(CONFIG + "routes: [{to: default, via: 192.0.2.254, mtu: 4000}]\n").exit_code == 0
    assert gateway.run("set-mtu 203.0.113.0/24 1500").stdout.startswith("203.0.113.0/24: MTU 4000 -> 1500")
    route = {"to": "203.0.113.0/24", "type": "forward", "link": "eth0", "via": "192.0.2.254", "mtu": 1500}
    assert gateway.dataplane.routes["203.0.113.0/24"] == route
    sh("ip route add 203.0.0.0/16 via 198.51.100.11")
    eventually(lambda: gateway.dataplane.routes["203.0.113.0/24"]["link"] == "ib0")


def test_refused_commands_change_nothing(gateway):
    gateway.dataplane.calls.clear()
    for command, words in {
        "set-mtu ib0 65536": "too large",
        "set-mtu ib0 0": "too small",
        "set-mtu ib0 -5": "not an MTU",
        "set-mtu ib0 abc": "not an MTU",
        "set-mtu ib9 1500": "no link called ib9",
        "set-mtu eth0 9300": "too large for Ethernet",
        "set-mtu eth0 9200": "use 9100 or less",
        "set-mtu eth0 1200": "2001:db8:e::1",
        "set-mtu 2001:db8:b::/64 1200": "2001:db8:b::/64",
        "set-mtu 0x020000000000010b 1200": "2001:db8:b::11",
        "set-mtu 192.0.2.1 1500": "own address",
        "set-mode eth0 cm": "no modes",
        "set-mode 192.0.2.10 cm": "no modes",
        "set-mode ib0 conected": 'did you mean "connected"?',
        "peers ib9": "no link called ib9",
    }.items():
        done = gateway.run(command)
        assert (done.exit_code, done.stdout) == (1, ""), command
        assert words in done.stderr
        assert "hint: " in done.stderr
    assert gateway.json("set-mtu ib0 0")["changed"] is False
    assert gateway.config_file.read_text() == CONFIG
    assert not gateway.calls("SetLink", "UpdateNeighbours", "SetPeer")


def test_set_mode_returns_when_the_switch_is_done(gateway):
    assert gateway.json("set-mode 198.51.100.11 cm")["after"]["mode"] == "connected"
    assert [each["state"] for each in gateway.dataplane.connections.values()] == ["sending"]

    gateway.dataplane.calls.clear()
    assert gateway.json("set-mode 198.51.100.11 ud")["after"]["mode"] == "datagram"
    (_, peer), close = gateway.calls("SetPeer", "CloseConnection")
    assert (peer["mac"], peer["mode"], close) == (mac(11), "datagram", ("CloseConnection", {"id": 1, "drain": True}))
    assert isinstance(gateway.fabric.heard[-1], messages.Dreq)
    assert gateway.mtus(11) == (2044, 2044)

    gateway.fabric.rejects = True
    assert "(reason 28)" in " ".join(gateway.run("set-mode 198.51.100.11 connected").stdout.split())
    assert gateway.dataplane.peer_settings[mac(11)]["mode"] == "datagram"
    assert "fallen back" in gateway.json("status")["warnings"][0]

    gateway.run("set-mode ib0 datagram")
    assert gateway.dataplane.fabrics["ib0"]["offer_connected"] is False
    gateway.run("set-mode 198.51.100.11 datagram")
    assert gateway.dataplane.settings["ib0"]["mtu"] == 2044


def test_set_mode_reaches_a_peer_that_was_only_heard(gateway):
    gateway.on_loop(gateway.dataplane.see_peer, mac(20), "80:00:00:50:" + gid(20).packed.hex(":"))
    eventually(lambda: gateway.json("peers 0x0200000000000114"))
    assert gateway.json("set-mode 0x0200000000000114 connected")["after"]["mode"] == "connected"


def test_the_least_recently_used_connection_gives_way(gateway):
    gateway.apply(CONFIG + "connections: {limit: 1}\n")
    gateway.add_host(12)
    for number in (11, 12):
        gateway.emit("connection_wanted", link="ib0", mac=mac(number))
        eventually(lambda: gateway.peer(number)["mode"] == "connected")  # noqa: B023
    assert "least recently used" in gateway.peer(11)["reason"]
    eventually(lambda: gateway.mtus(11) == (2044, 2044))


def test_a_failed_apply_leaves_the_running_config_and_the_file(gateway):
    sh("ip tuntap add mgmt0 mode tap")
    lowered = CONFIG.replace("9000", "1500")
    for text, words in {
        lowered.replace("1500", "15oo"): "new.yaml:5:10: ",
        lowered.replace("ib0", "mgmt0"): "already has an interface called mgmt0",
        lowered.replace("ethernet:", "ethernet:\n  eth1: {port: 00:0a.0}")
        + "management: {port: ens10}": "is the management port",
        lowered.replace("ethernet:", "ethernet:\n  eth1: {port: 00:0b.0}"): "no driver for it",
    }.items():
        done = gateway.apply(text)
        assert done.exit_code == 1
        assert words in done.stderr
        assert gateway.config_file.read_text() == gateway.run("config show").stdout == CONFIG
        assert gateway.dataplane.settings["eth0"]["mtu"] == 9000
        assert {each["ifname"] for each in ip("link")} >= {"eth0", "ib0", "mgmt0"}
        assert "eth1" not in sh("ip link")
    assert not gateway.calls("RemoveLink")
    assert not list(gateway.directory.glob(".*.new"))


def test_apply_renumbers_renames_and_removes(gateway):
    gateway.run("set-mode 198.51.100.11 connected")
    sh("ip address add 192.0.2.77/32 dev eth0")
    assert gateway.apply(CONFIG.replace("192.0.2.1/", "192.0.2.2/").replace("ib0", "fabric")).exit_code == 0
    gateway.wait_until_healthy()
    assert {each["local"] for each in ip("-4 address show eth0")[0]["addr_info"]} == {"192.0.2.2", "192.0.2.77"}
    assert gateway.dataplane.routes["198.51.100.0/24"]["link"] == "fabric"
    assert gateway.json("peers") == []

    assert gateway.apply("version: 1\n").exit_code == 0
    assert not gateway.dataplane.links
    assert "tun" not in sh("ip -details link")
    assert not gateway.fabric.administrator.members
    assert "Nothing changed" in gateway.apply("version: 1\n").stdout


def test_edits_to_the_file_are_not_overwritten(gateway):
    gateway.config_file.write_text(CONFIG + "mss: off\n")
    assert "has edits that are not running" in gateway.run("set-mtu eth0 1500").stderr
    gateway.config_file.write_text("# a remark\n" + CONFIG)
    assert gateway.run("set-mtu eth0 1500").exit_code == 0
    assert gateway.config_file.read_text().startswith("# a remark\n")


def test_what_the_commands_show(gateway):
    assert gateway.peer(13).items() >= {
        "addresses": ["198.51.100.13", "2001:db8:b::13"],
        "link": "ib0",
        "link_address": "00:00:00:50:fe:80:00:00:00:00:00:00:02:00:00:00:00:00:01:0d",
        "guid": "0x020000000000010d",
        "lid": 13,
        "mode": "datagram",
        "mtu": 2044,
        "mss_ipv4": 2004,
        "mss_ipv6": 1984,
    }.items()  # fmt: skip
    ib0 = {"kind": "infiniband", "state": "up", "mode": "auto", "lid": 1, "pkey": "0xffff", "datagram_mtu": 2044}
    assert gateway.json("links")[1].items() >= ib0.items()
    assert gateway.json("counters").keys() >= {"links", "drops", "events", "gauges", "control"}
    for command, words in {
        "status": "Health: ok",
        "links": "0x0200000000000101",
        "peers": "does not offer connected mode",
        "routes": "2001:db8:b::/64",
        "counters": "no_route: 3",
    }.items():
        done = gateway.run(command)
        assert done.exit_code == 0
        assert words in done.stdout
        assert max(map(len, done.stdout.splitlines())) <= 80


def test_json_may_stand_anywhere(gateway):
    for command in ("--json config show", "config --json show", "config show --json"):
        assert json.loads(gateway.run(command).stdout)["text"] == CONFIG


def test_an_ipv6_address_added_by_hand_is_in_the_way_of_a_small_mtu(gateway):
    sh("ip address add 2001:db8:f::1/64 dev eth0")
    narrow = CONFIG.replace(', "2001:db8:e::1/64"', "").replace("9000", "1000")
    eventually(lambda: "2001:db8:f::1/128" in gateway.dataplane.routes)
    assert "2001:db8:f::1 on eth0" in gateway.apply(narrow).stderr
    sh("ip address del 2001:db8:f::1/64 dev eth0")
    eventually(lambda: gateway.apply(narrow).exit_code == 0)


def test_a_link_that_stays_below_its_mtu_says_why(gateway):
    gateway.run("set-mode ib0 datagram")
    assert "\n  in datagram mode the broadcast group allows 2044\n" in gateway.run("set-mtu ib0 4092").stdout


def test_a_change_of_mtu_does_not_read_the_routing_table(gateway, monkeypatch):
    gateway.apply(CONFIG + "routes: [{to: default, via: 192.0.2.254}]\n")
    monkeypatch.setattr(rtnetlink, "dump", dump := Mock(wraps=rtnetlink.dump))
    assert gateway.run("set-mtu eth0 1500").exit_code == 0
    assert routes.RTM_GETROUTE not in [call.args[0] for call in dump.call_args_list]


def test_an_unforeseen_error_undoes_the_change_too(gateway, monkeypatch):
    def install_routes(wanted, indexes, tables):
        if wanted:
            raise ValueError
        return []

    monkeypatch.setattr(route_writing, "install_routes", install_routes)
    done = gateway.apply(CONFIG.replace("9000", "1500") + "routes: [{to: default, via: 192.0.2.254}]\n")
    assert "internal error" in done.stderr
    assert gateway.dataplane.settings["eth0"]["mtu"] == 9000
    assert not list(gateway.directory.glob(".*.new"))


def test_a_saved_mode_is_reported_as_changed_though_the_dataplane_dies(gateway, monkeypatch):
    gateway.fabric.rejects = True
    gateway.run("set-mode 198.51.100.11 connected")

    def die_at_the_end_of_the_fallback(**_):
        gateway.dataplane.stop()

    monkeypatch.setattr("appliance.api.changes._MODE_TIMEOUT", 0.2)
    monkeypatch.setattr(gateway.dataplane, "_set_peer", die_at_the_end_of_the_fallback)
    assert gateway.json("set-mode 198.51.100.11 auto")["changed"] is True
    assert "mode: connected" not in gateway.config_file.read_text()
