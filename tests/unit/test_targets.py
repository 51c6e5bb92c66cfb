"""Tests the targets of set-mtu and set-mode, and what those commands say when they are held back."""

import json
import re
import shlex
import time

import pytest
from click.testing import CliRunner

from appliance.api import targets
from appliance.cli import client
from appliance.cli.commands import applianctl
from appliance.core.errors import Refused
from appliance.peers.resolver import Resolver
from tests.support.daemon.fabric import gid, guid
from tests.support.daemon.rig import CONFIG, mac
from tests.support.system import eventually, ip, sh

ROUTES = 'routes:\n  - {to: default, via: 192.0.2.254%s}\n  - {to: default, via: "2001:db8:e::fe"%s}\n'
DESCRIPTIONS = {11: "gpu001 mlx5_0", 12: "gpu001 mlx5_1", 13: "gpu002 HCA-1", 14: "gpu003 HCA-1"}
DATAGRAM = CONFIG + "    mode: datagram\n"


@pytest.fixture
def gateway(rig):
    rig.fabric.administrator.descriptions = {guid(number): text.encode() for number, text in DESCRIPTIONS.items()}
    rig.start()
    for number in DESCRIPTIONS:
        rig.add_host(number, offers_connected=number != 13)
    return rig


def run(gateway, command, status=0, **variables):
    """Runs a command line with the shell's quoting, and returns all that it printed."""
    words = ["--socket", str(gateway.directory / "control.sock"), *shlex.split(command)]
    done = CliRunner().invoke(applianctl, words, catch_exceptions=False, env={"COLUMNS": "200", **variables})
    assert done.exit_code == status, done.output
    return done.output


def apply(gateway, text):
    done = gateway.apply(text)
    assert done.exit_code == 0, done.stderr


def route_mtus(gateway, *prefixes):
    return [gateway.dataplane.routes[each].get("mtu") for each in prefixes or ("0.0.0.0/0", "::/0")]


def changes(gateway):
    return [each["change"] for each in gateway.json("config history")]


# The default routes


def test_default_limits_both_default_routes_and_nothing_else(gateway):
    apply(gateway, text := CONFIG + ROUTES % ("", "") + "  - {to: 203.0.113.0/24, via: 192.0.2.254}\n")
    predicted = gateway.json("set-mtu default 1500 --dry-run")["after"]
    assert route_mtus(gateway) == [None, None]
    assert run(gateway, "set-mtu default 1500") == (
        "default: MTU 9000 -> 1500, IPv4 MSS 8960 -> 1460, IPv6 MSS 8940 -> 1440\nSaved.\n"
    )
    assert gateway.json("set-mtu default 1500")["after"] == predicted
    assert route_mtus(gateway, "0.0.0.0/0", "::/0", "203.0.113.0/24", "192.0.2.0/24") == [1500, 1500, None, None]
    assert gateway.mtus(11) == (65520, 65520)
    assert 'undoes "set-mtu default 1500"' in gateway.json(f"config diff {gateway.directory}/new.yaml")["warnings"][0]

    run(gateway, "set-mtu default auto")
    assert (route_mtus(gateway), gateway.config_file.read_text()) == ([None, None], text)


def test_a_narrower_rule_overrides_default_or_inherits_from_it(gateway):
    rules = "peers: [{match: 10.1.0.0/16, mtu: 4000}, {match: 10.2.0.0/16, mss: off}, {match: 0.0.0.0/0, mtu: 8000}]\n"
    apply(gateway, CONFIG + "routes: [{to: default, via: 192.0.2.254}]\n" + rules)
    run(gateway, "set-mtu default 1500")
    assert route_mtus(gateway, "0.0.0.0/0", "10.1.0.0/16", "10.2.0.0/16") == [1500, 4000, 1500]


def test_default_covers_a_route_without_a_router(gateway):
    apply(gateway, CONFIG + "routes: [{to: default, link: eth0}]\n")
    run(gateway, "set-mtu default 1500")
    assert route_mtus(gateway, "0.0.0.0/0") == [1500]


def test_default_takes_the_place_of_the_mtu_that_the_default_routes_share(gateway):
    apply(gateway, CONFIG + ROUTES % (", mtu: 1500", ", mtu: 1500"))
    predicted = gateway.json("set-mtu default 4000 --dry-run")
    assert (predicted["after"]["mtu"], predicted["held_back"]) == (4000, [])
    assert 'replaces the "mtu: 1500" that the config had on the route to ::/0' in run(gateway, "set-mtu default 4000")
    assert route_mtus(gateway) == [4000, 4000]
    assert gateway.config_file.read_text() == CONFIG + ROUTES % ("", "") + 'peers:\n  - {match: "default", mtu: 4000}\n'


def test_default_routes_that_differ_keep_their_own_mtu(gateway):
    apply(gateway, CONFIG + ROUTES % (", mtu: 1400", "") + "  - {to: default, via: 192.0.2.253, metric: 200}\n")
    said = run(gateway, "set-mtu default 1500")
    assert 'the route to 0.0.0.0/0 sets 1400\n    To lift that, run "applianctl config edit".' in said
    assert route_mtus(gateway) == [1400, 1500]


def test_a_rule_for_all_addresses_counts_the_hosts_that_it_lowers(gateway):
    sh(f"ip neigh add 192.0.2.10 lladdr {mac(10)} dev eth0")
    eventually(lambda: "192.0.2.10" in gateway.dataplane.neighbours)
    run(gateway, "set-mtu gpu003 1500")
    for command in "set-mtu 0.0.0.0/0 4000 --dry-run", "set-mtu 0.0.0.0/0 4000", "set-mtu 0.0.0.0/0 4000":
        [warning] = gateway.json(command)["warnings"]
        assert "lowers 3 hosts" in warning
        assert '"applianctl set-mtu default 4000"' in warning
    assert "lowers 3 hosts" in gateway.json("set-mtu ::/0 2000")["warnings"][0]
    assert gateway.mtus(11) == (4000, 2000)
    assert gateway.json("set-mtu ::/0 auto")["warnings"] == []


# A host's own mode


@pytest.mark.parametrize("mode", ["connected", "auto"])
def test_a_hosts_own_mode_lifts_the_limit_for_it_alone(gateway, mode):
    def offered():
        return [number for number in DESCRIPTIONS if gateway.dataplane.peer_settings[mac(number)]["offer_connected"]]

    def link_mtus():
        return gateway.json("links")[1]["mtu"], gateway.dataplane.settings["ib0"]["mtu"], ip("link show ib0")[0]["mtu"]

    run(gateway, "set-mode ib0 datagram")
    assert gateway.json(f"set-mode 198.51.100.11 {mode} --dry-run")["after"]["mtu"] == 65520
    assert (offered(), link_mtus()) == ([], (2044, 2044, 2044))
    run(gateway, f"set-mode 198.51.100.11 gpu002 {mode}")
    assert [*map(gateway.mtus, (11, 12, 13))] == [(65520, 65520), (2044, 2044), (2044, 2044)]
    assert (offered(), link_mtus()) == ([11], (2044, 65520, 65520))
    assert gateway.dataplane.fabrics["ib0"]["offer_connected"] is False

    run(gateway, "set-mtu ib0 4000")
    assert (gateway.mtus(11), link_mtus()) == ((4000, 4000), (2044, 4000, 4000))
    run(gateway, "set-mode 198.51.100.11 gpu002 datagram")
    assert (offered(), link_mtus()) == ([], (2044, 2044, 2044))


def test_a_bridge_lets_the_packets_of_such_a_host_pass(rig):
    links = "ethernet: {eth0: {port: '0000:00:09.0'}}\ninfiniband: {ib0: {mode: datagram}}\n"
    rig.config_file.write_text(f"version: 1\n{links}bridges: {{br0: {{links: [eth0, ib0], addresses: 10.0.0.1/24}}}}\n")
    rig.start()
    run(rig, "set-mode 10.0.0.7 connected")
    assert [rig.dataplane.settings[name]["mtu"] for name in ("eth0", "ib0", "br0")] == [1500, 65520, 65520]


# What holds a request back

RULES = "peers: [%s]\n"
GPU3 = "0x020000000000010e"


@pytest.mark.parametrize(
    ("config", "command", "reason", "cures"),
    [
        (DATAGRAM, "set-mtu gpu003 9000", "the mode of ib0 is datagram", ["set-mode gpu003 auto"]),
        (DATAGRAM, "set-mtu gpu001 gpu003 9000", "gpu[001,003] stay at 2044", ["set-mode 'gpu[001,003]' auto"]),
        (DATAGRAM, "set-mtu ib0 4092", "the broadcast group allows 2044", ["set-mode ib0 auto"]),
        (DATAGRAM, "set-mtu 198.51.100.8/30 9000", "the mode of ib0", ["set-mode 198.51.100.8/30 auto"]),
        (DATAGRAM + "    mtu: 2000\n", "set-mode gpu003 cm", "the MTU of ib0 sets 2000", ["set-mtu ib0 auto"]),
        (
            DATAGRAM + "    mtu: 2000\n",
            "set-mtu gpu003 9000",
            "the MTU of ib0 sets 2000; the mode of ib0 is datagram",
            ["set-mtu ib0 auto", "set-mode gpu003 auto"],
        ),
        (CONFIG + "    mtu: 4000\n", "set-mtu gpu003 9000", "the MTU of ib0 sets 4000", ["set-mtu ib0 9000"]),
        (CONFIG.replace("9000", "1500"), "set-mtu 192.0.2.10 9000", "the MTU of eth0", ["set-mtu eth0 9000"]),
        (CONFIG.replace("9000", "1500") + ROUTES % ("", ""), "set-mtu default 9000", "eth0", ["set-mtu eth0 9000"]),
        (
            CONFIG + ROUTES % (", mtu: 1500", ""),
            "set-mtu 10.0.0.0/8 9000",
            "the route to 0.0.0.0/0 sets 1500",
            ["set-mtu default 1500"],
        ),
        (
            CONFIG + ROUTES % ("", "") + RULES % "{match: 192.0.2.128/25, mtu: 1500}",
            "set-mtu 10.0.0.0/8 9000",
            "the rule for 192.0.2.128/25 sets 1500",
            ["set-mtu 192.0.2.254 9000"],
        ),
        (
            CONFIG + RULES % f"{{match: {GPU3}, mtu: 1500}}",
            "set-mtu 198.51.100.14 9000",
            f"the rule for {GPU3} sets 1500",
            [f"set-mtu {GPU3} 9000"],
        ),
        (
            CONFIG + RULES % "{match: 198.51.100.14, mtu: 1500}",
            "set-mtu gpu003 auto",
            "the rule for 198.51.100.14 sets 1500",
            ["set-mtu 198.51.100.14 auto"],
        ),
        (
            CONFIG + RULES % "{match: 198.51.100.0/24, mode: ud}",
            "set-mtu 198.51.100.14 9000",
            "the rule for 198.51.100.0/24 is datagram",
            ["set-mode 198.51.100.14 auto"],
        ),
        (
            CONFIG + RULES % f"{{match: {GPU3}, mode: ud}}",
            "set-mode 198.51.100.14 cm",
            f"the rule for {GPU3} sets datagram",
            [f"set-mode {GPU3} connected"],
        ),
        (
            CONFIG + RULES % f"{{match: {GPU3}, mode: cm}}",
            "set-mode ib0 ud",
            "198.51.100.14 stays in connected mode",
            [f"set-mode {GPU3} datagram"],
        ),
    ],
    ids=lambda value: value if str(value).startswith("set-") else "",
)
def test_the_commands_that_are_offered_lift_what_holds_a_request_back(gateway, config, command, reason, cures):
    apply(gateway, config)
    if "mode: cm" in config:
        run(gateway, f"set-mode {GPU3} cm")
    predicted = gateway.json(f"{command} --dry-run")["held_back"]
    said = run(gateway, command)
    assert reason in said
    assert re.findall('run "applianctl (.*)"', said) == cures
    assert gateway.json(command)["held_back"] == predicted

    for cure in cures:
        run(gateway, cure)
    result = gateway.json(command)
    assert [each for each in result["held_back"] if each["hosts"] != ["198.51.100.13"]] == []
    if isinstance(result["requested"], int):
        assert result["after"]["mtu"] == result["requested"]


def test_no_command_is_offered_that_would_not_help(gateway):
    apply(gateway, DATAGRAM)
    for command in "set-mtu gpu002 9000", "set-mode gpu002 connected":
        [held] = gateway.json(command)["held_back"]
        assert (held["commands"], "does not offer connected mode" in held["reason"]) == ([], True)
    assert "the port of eth0 allows 9100" in run(gateway, "set-mtu 192.0.2.10 20000")
    assert gateway.json("set-mtu 192.0.2.10 20000")["held_back"][0]["commands"] == ["applianctl set-mtu eth0 9100"]


def test_peers_that_find_no_room_for_a_connection_are_counted(gateway):
    apply(gateway, CONFIG + "connections: {limit: 1}\n")
    assert "No connection is open yet to 2 peers" in run(gateway, "set-mode ib0 connected")


def test_only_the_first_reasons_are_printed(gateway, monkeypatch):
    monkeypatch.setattr("appliance.cli.set._MAX_REASONS", 1)
    run(gateway, "set-mtu gpu001 1500")
    said = run(gateway, "set-mtu ib0 9000")
    assert (said.count(" stays at "), "2 more are held back" in said) == (1, True)


def test_a_links_mode_and_mtu_that_exclude_each_other_are_refused_with_the_cure(gateway):
    run(gateway, "set-mtu ib0 9000")
    assert 'first run "applianctl set-mtu ib0 auto"' in run(gateway, "set-mode ib0 datagram", 1)
    apply(gateway, DATAGRAM)
    assert 'first run "applianctl set-mode ib0 auto"' in run(gateway, "set-mtu ib0 9000", 1)


# Names, and several targets


def test_several_targets_are_one_change_and_one_revision(gateway):
    before = changes(gateway)
    assert run(gateway, "set-mtu 'gpu[001-002]' eth0 192.0.2.7,192.0.2.9 1500").splitlines() == [
        "gpu001 (2 interfaces): MTU 65520 -> 1500, IPv4 MSS 65480 -> 1460, IPv6 MSS 65460 -> 1440",
        "gpu002 (0x020000000000010d): MTU 2044 -> 1500, IPv4 MSS 2004 -> 1460, IPv6 MSS 1984 -> 1440",
        "eth0: MTU 9000 -> 1500, IPv4 MSS 8960 -> 1460, IPv6 MSS 8940 -> 1440",
        "192.0.2.7 and 192.0.2.9: MTU 9000 -> 1500, IPv4 MSS 8960 -> 1460",
        "Saved.",
    ]
    assert [*map(gateway.mtus, DESCRIPTIONS)] == [(1500, 1500)] * 3 + [(65520, 65520)]
    assert changes(gateway) == ["set-mtu gpu[001-002] eth0 192.0.2.7 192.0.2.9 1500", *before]
    assert '  - {match: "0x020000000000010d", mtu: 1500}  # gpu002\n' in gateway.config_file.read_text()

    result = gateway.json("set-mtu gpu[001-002] 192.0.2.[7,9] auto")
    assert (result["before"]["mtu"], result["after"]["mtu"], len(result["peers"])) == (1500, None, 3)
    assert [(each["name"], each["after"]["mtu"]) for each in result["targets"][2:4]] == [("gpu002", 2044), (None, 1500)]
    assert gateway.config_file.read_text() == CONFIG.replace("9000", "1500")


def test_set_mode_connects_to_all_that_are_named(gateway):
    said = run(gateway, "set-mode 'gpu001 mlx5_1' 'GPU[002-003]' connected")
    assert "GPU002 stays in datagram mode: the peer does not offer connected mode" in said
    assert [gateway.peer(number)["mode"] for number in DESCRIPTIONS] == ["datagram", "connected"] * 2


def test_a_wrong_target_changes_nothing_and_gets_a_suggestion(gateway):
    gateway.fabric.administrator.descriptions |= {guid(15): b"clone HCA-1", guid(16): b"clone HCA-1"}
    gateway.add_host(15)
    gateway.add_host(16)
    before = changes(gateway)
    for command, words in {
        "set-mtu gpu001 ibo 1500": 'did you mean "ib0"?',
        "set-mtu eht0 1500": 'did you mean "eth0"?',
        "set-mtu defualt 1500": 'did you mean "default"?',
        "set-mode gpu02 cm": 'did you mean "gpu002"?',
        "set-mtu 'gpu[001-006]' 1500": "called gpu[004-006]; of those named, only gpu[001-003] can be found",
        "set-mtu storage 1500": "give its address or GUID",
        "set-mtu '' 1500": 'no link called ""',
        "set-mtu clone 1500": "several hosts are called clone",
        "set-mtu gpu001 198.51.100.300 1500": "is not an IP address",
        "set-mtu gpu001 198.51.100.1 1500": "own address",
        "set-mtu 'gpu[1-99999]' 1500": "more than 16384",
        "set-mtu 'a[1-9999]' 'b[1-9999]' 1500": "only 16384 targets",
        "set-mtu ib0 eth0 9300": "too large for Ethernet",
        "set-mtu gpu001 gpu002": '"gpu002" is not an MTU',
        "set-mtu default 1000": "too small for IPv6",
        "set-mode gpu001 eth0 cm": "no modes",
        "set-mode default auto": "no mode",
        "peers default": "no peers",
    }.items():
        assert words in run(gateway, command, 1), command
    assert "give one or more targets, and then MTU|auto" in run(gateway, "set-mtu ib0", 2)
    assert (gateway.config_file.read_text(), changes(gateway)) == (CONFIG, before)
    with pytest.raises(Refused, match="InvalidParameter"):
        client.call(gateway.directory / "control.sock", "SetMtu", target="ib0", mtu="1500", more_targets=[7])


def test_a_host_that_was_only_heard_or_was_renamed_is_found(gateway):
    run(gateway, "set-mtu gpu003 4000")
    gateway.fabric.administrator.descriptions |= {guid(14): b"oss1 HCA-1", guid(20): b"oss2 HCA-1"}
    gateway.on_loop(gateway.dataplane.see_peer, mac(20), "80:00:00:50:" + gid(20).packed.hex(":"))
    eventually(lambda: gateway.json("peers 0x0200000000000114"))
    assert [each["mode"] for each in gateway.json("set-mode oss[1-2] connected")["peers"]] == ["connected"] * 2


def test_a_silent_manager_delays_a_refusal_only_briefly(gateway, monkeypatch):
    monkeypatch.setattr("appliance.gateway.descriptions._CATCH_UP_TIME", 0.05)
    gateway.fabric.administrator.is_strict = True
    assert "no host of that name" in run(gateway, "set-mtu gpu009 1500", 1)


def test_a_lease_names_a_host_that_is_off_or_on_ethernet(gateway, monkeypatch):
    monkeypatch.setattr("appliance.features.dhcp.leases.DIRECTORY", gateway.directory)
    leases = gateway.directory / "leases"
    until, identifier = int(time.time()) + 99, "20:" + guid(11).to_bytes(8).hex(":")
    leases.write_text(
        f"{until} 20- 198.51.100.11 by-guid {identifier}\n{until} 20- 198.51.100.12 by-address ff:01\n"
        f"{until} {mac(7)} 192.0.2.7 gpu003 *\n{until} {mac(8)} 192.0.2.8 off *\n"
    )
    fixed = "{match: 0x0002c90300a1b2c3, address: 198.51.100.9, name: 'off'}"
    apply(gateway, CONFIG + f"dhcp: {{ib0: {{leases: [{fixed}]}}, eth0: {{range: 192.0.2.7-8}}}}\n")

    def meant(command):
        return [each["target"] for each in gateway.json(command)["targets"]]

    assert meant("set-mtu by-guid by-address off 1500") == [
        f"{guid(11):#018x}",
        f"{guid(12):#018x}",
        "0x0002c90300a1b2c3",
    ]
    assert (meant("set-mtu gpu003 1500"), meant("set-mode gpu003 ud")) == ([GPU3, "192.0.2.7"], [GPU3])


def test_what_a_host_calls_itself_stays_text(gateway):
    texts = b"ib0", b"198.51.100.300", b"$(reboot) x,y", b'a"}\nmss: off'
    gateway.fabric.administrator.descriptions = {guid(11 + number): text for number, text in enumerate(texts)}
    apply(gateway, DATAGRAM)
    held = json.loads(run(gateway, "set-mtu '$(reboot) x,y' 1500 --json"))
    assert held["targets"][0]["target"] == f"{guid(13):#018x}"
    [held] = json.loads(run(gateway, """set-mtu 'a"}\\nmss: off' 9000 --json"""))["held_back"]
    assert shlex.split(held["commands"][0]) == ["applianctl", "set-mode", 'a"}\\nmss: off', "auto"]
    assert (gateway.json("status")["mss"], run(gateway, "config diff --json").count("true")) == ("clamp", 0)
    assert gateway.json("set-mtu ib0 2000")["targets"][0]["name"] is None
    assert "is not an IP address" in run(gateway, "set-mtu 198.51.100.300 1500", 1)
    completed = client.call(gateway.directory / "control.sock", "ListTargets")
    assert [word for word in completed if not re.fullmatch(r"[\w.:-]+", word)] == []


def test_peers_and_completion_know_the_names(gateway):
    def completed(line):
        variables = {"COMP_WORDS": f"applianctl --socket {gateway.directory}/control.sock {line}"}
        variables |= {"COMP_CWORD": str(2 + len(line.split())), "_APPLIANCTL_COMPLETE": "bash_complete"}
        return run(gateway, "", **variables).replace("plain,", "").split()

    run(gateway, "set-mtu gpu001 1500 --dry-run")
    assert [each["lid"] for each in gateway.json("peers gpu[003,001]")] == [11, 12, 14]
    assert completed("set-mtu gpu001 gpu") == ["gpu001", "gpu002", "gpu003"]
    assert (completed("set-mtu d"), completed("set-mode d")) == (["default"], [])
    assert completed("set-mtu gpu001 gpu002 15") == ["1500"]


def test_targets_that_overlap_have_a_bound(gateway, monkeypatch):
    monkeypatch.setattr(targets, "_MAX_COVERED", 8)
    run(gateway, "peers ib0,198.51.100.0/24")
    assert "overlap too much" in run(gateway, "peers ib0,198.51.100.0/24,198.51.100.11", 1)


def test_a_config_that_undoes_many_settings_lists_a_few(gateway):
    apply(gateway, CONFIG)
    run(gateway, "set-mtu " + " ".join(f"10.0.0.{number}" for number in range(1, 101)) + " 1500")
    assert len(changes(gateway)[0]) < 220
    warnings = gateway.json(f"config diff {gateway.directory}/new.yaml")["warnings"]
    assert (len(warnings), warnings[-1]) == (21, "it also undoes 80 more such settings")


def test_a_name_that_has_passed_to_another_node_changes_that_node(gateway):
    run(gateway, "set-mtu gpu003 1500 --dry-run")
    gateway.fabric.administrator.descriptions |= {guid(13): b"gpu003 HCA-1", guid(14): b"gpu002 HCA-1"}
    run(gateway, "set-mtu gpu003 1500")
    assert (gateway.mtus(13)[0], gateway.mtus(14)[0]) == (1500, 65520)


def test_hosts_that_change_although_their_link_does_not_are_named(gateway):
    apply(gateway, DATAGRAM)
    run(gateway, "set-mode gpu003 connected")
    assert "198.51.100.14 changes to MTU 4000." in run(gateway, "set-mtu ib0 4000")


def test_an_address_outside_every_subnet_is_pointed_out(gateway):
    assert "198.51.10.12; check for a typo" in run(gateway, "set-mtu 198.51.10.12 198.51.100.12 1500")
    assert "typo" not in run(gateway, "set-mtu 198.51.100.12 4000")


@pytest.mark.parametrize("address", ["198.51.100.11", "2001:db8:b::11"])
def test_a_host_with_its_own_mode_is_looked_for_after_each_announcement(gateway, monkeypatch, address):
    """The first question is lost if Linux has not noticed the twin's carrier yet."""
    apply(gateway, DATAGRAM)
    run(gateway, f"set-mode {address} connected")
    gateway.stop_dataplane()
    asked = []
    monkeypatch.setattr(Resolver, "resolve", lambda _, key: asked.append(str(key[1])))
    gateway.start_dataplane()
    gateway.wait_out(lambda: asked.count(address) >= 3)
    assert "198.51.100.12" not in asked
