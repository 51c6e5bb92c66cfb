"""Tests the config sections `bgp` and `frr`, the file that is written for FRR, and how `status` shows FRR's answers."""

import json
import re
import socket
import threading
from contextlib import suppress

import pytest

from appliance.config.reader import read_config
from appliance.config.store import IncludedFiles
from appliance.config.syntax.document import InvalidConfig
from appliance.features.frr import bgpd, frr_conf
from appliance.features.frr import config as frr_sections
from appliance.features.netfilter import base_table
from tests.support.daemon.rig import CONFIG
from tests.support.system import eventually, sh

BGP = "bgp: {as: 64512, neighbours: [{address: 192.0.2.254, as: 64496}]}\n"


def lines_for(sections, included=""):
    return [
        line.strip() for line in frr_conf.config_file(read_config(CONFIG + sections, "test"), included).splitlines()
    ]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("as: 64512, ", "", 'bgp has no "as"'),
        ("{address: 192.0.2.254, as: 64496}", "", 'bgp has no "neighbours"'),
        (", as: 64496", "", 'this neighbour has no "as"'),
        ("64512", "0", "not a valid AS number"),
        ("64512", "1.65536", "not a valid AS number"),
        ("192.0.2.254", "203.0.113.1", "not in a subnet"),
        ("192.0.2.254", "192.0.2.1", "own address"),
        ("64496}", "64496}, {address: 192.0.2.254, as: 1}", "a neighbour already"),
        ("64496}", "64496, bfd: maybe}", "neither on nor off"),
        ("neighbours", "neighbors", 'did you mean "neighbours"'),
        ("as: 64512", "as: 64512, announce: ib1", "ib1"),
        ("as: 64512", "as: 64512, router_id: '2001:db8::1'", "cannot be a router ID"),
        ("}]}", "}]}\nfrr: {links: eth0}", 'frr has no "include"'),
        ("}]}", "}]}\nfrr: {include: frr.conf}", "full path"),
    ],
)
def test_mistakes_are_named_once(old, new, words):
    with pytest.raises(InvalidConfig, match=words) as refusal:
        read_config(CONFIG + BGP.replace(old, new), "test")
    assert len(refusal.value.mistakes) == 1


@pytest.mark.parametrize("written", ["65546", "1.10", "AS65546"])
def test_an_as_number_may_be_written_in_the_usual_ways(written):
    assert frr_sections.BGP.of(read_config(CONFIG + BGP.replace("64512", written), "test")).number == 65546


def test_only_infiniband_is_announced_unless_the_config_says_otherwise():
    def announced(more):
        return [line for line in lines_for(BGP.replace("as: 64512", f"as: 64512{more}")) if line.startswith("network")]

    assert announced("") == ["network 198.51.100.0/24"]
    assert announced(", announce: [eth0, ib0]") == ["network 192.0.2.0/24", "network 198.51.100.0/24"]
    assert announced(", announce: []") == []


def test_only_the_daemons_with_work_are_started():
    def daemons(*arguments):
        return lines_for(*arguments)[0].removeprefix("! daemons: zebra mgmtd staticd").split()

    assert frr_conf.config_file(read_config(CONFIG, "test")) is None
    assert daemons(BGP) == ["bgpd"]
    assert daemons(BGP.replace("64496", "64496, bfd: on")) == ["bgpd", "bfdd"]
    assert daemons("frr: {include: /a}", "! no bfd here\nrouter ospf6\n") == ["ospf6d"]


def test_ospfv3_accepts_a_smaller_mtu_only_where_the_dataplane_fits_it():
    section = "frr: {include: /a, links: [eth0, ib0]}"
    assert lines_for(section, "router ospf6")[2:] == ["interface ib0", "ipv6 ospf6 mtu-ignore", "exit", "router ospf6"]
    assert lines_for(section, "router ospf")[2:] == ["router ospf"]


def test_only_the_neighbour_is_let_in():
    assert base_table.openings(read_config(CONFIG + BGP, "test")) == (
        'iifname "eth0" ip saddr 192.0.2.254 tcp dport 179 accept'
    )


def test_a_link_local_neighbour_may_open_the_session_only_if_the_gateway_never_would(tmp_path):
    settings = {
        "FE80::0:1": "remote-as 1",
        "fe80::2": "passive",
        "fe80::3": "peer-group quiet",
        "quiet": "passive",
        "2001:db8::1": "remote-as 1",
        "beef": "interface remote-as 1",
    }
    (site := tmp_path / "site.conf").write_text("".join(f" neighbor {a} {b}\n" for a, b in settings.items()))
    config = read_config(f"{CONFIG}frr: {{include: {site}, links: eth0}}", "test")
    assert base_table.openings(frr_sections.FRR.with_included(config, IncludedFiles())).splitlines()[:2] == [
        'meta iifkind != "vrf" ip6 saddr fe80::1 tcp dport 179 counter reject with tcp reset',
        'iifname "eth0" tcp dport 179 accept',
    ]


@pytest.fixture
def orders(monkeypatch):
    given = []
    monkeypatch.setattr("appliance.linux.units.run", lambda *words: given.append(words[2:]))
    monkeypatch.setattr("appliance.features.frr.feature.run", lambda *_: "")
    monkeypatch.setattr("appliance.features.frr.feature.shutil.which", lambda name, path=None: name)
    return given


@pytest.fixture
def peer(tmp_path, monkeypatch):
    """Runs a stand-in for bgpd, and yields what it reports about the neighbour, which a test may change."""
    said = {"remoteAs": 64496, "state": "Active", "peerUptimeMsec": 0, "pfxRcd": 0, "pfxSnt": 0}

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as asker:
                    asker.recv(100)
                    asker.sendall(
                        json.dumps({"default": {"ipv4Unicast": {"peers": {"192.0.2.254": said}}}}).encode() + bytes(4)
                    )

    monkeypatch.setattr(bgpd, "BGP_SOCKET", tmp_path / "bgpd.vty")
    with socket.create_server(str(bgpd.BGP_SOCKET), family=socket.AF_UNIX) as listener:
        (server := threading.Thread(target=serve)).start()
        yield said
        listener.shutdown(socket.SHUT_RDWR)
        server.join()


def test_status_follows_the_session(rig, orders, peer):
    rig.start()
    assert rig.apply(CONFIG + BGP.replace("64496", "64496, bfd: on")).exit_code == 0
    eventually(lambda: orders == [("reload-or-restart", "appliance-frr.service")])
    assert rig.json("status")["problems"][0].startswith("bgp: no session with 192.0.2.254 (active)")
    peer |= {"state": "Established", "peerUptimeMsec": 7000, "pfxRcd": 3, "pfxSnt": 1}
    rig.wait_until_healthy()
    assert "192.0.2.254 in AS 64496 is established; 3 routes learnt, 1 announced." in rig.run("status").stdout
    bgpd.BGP_SOCKET.unlink()
    assert rig.json("status")["problems"] == ['bgp: FRR does not answer; see "systemctl status appliance-frr"']
    assert rig.apply(CONFIG).exit_code == 0
    eventually(lambda: orders[1:] == [("stop", "appliance-frr.service")])


def test_a_sites_file_is_read_again_and_its_loss_changes_nothing(rig, orders, peer):
    site, ours = rig.directory / "site.conf", rig.directory / "appliance-frr.conf"
    config = f"{CONFIG}{BGP}frr: {{include: {site}, links: eth0}}\n"
    rig.start()
    assert f"cannot read {site}" in rig.apply(config).stderr
    for text in "router ospf\n", "router ospf6\n":
        site.write_text(text)
        assert rig.apply(config).exit_code == 0
        eventually(lambda: ours.exists() and ours.read_text().endswith(text))  # noqa: B023
    assert ours.stat().st_mode & 0o077 == 0
    rig.stop()
    site.unlink()
    rig.start(healthy=False)
    eventually(lambda: "so routing stays as it was" in " ".join(rig.json("status")["problems"]))
    assert ours.read_text().endswith("router ospf6\n")


def test_an_edit_of_the_sites_file_goes_live_only_when_the_config_is_applied(rig, orders, peer):
    site, ours = rig.directory / "site.conf", rig.directory / "appliance-frr.conf"
    config = f"{CONFIG}{BGP}frr: {{include: {site}}}\nredundancy: {{id: 1, addresses: 192.0.2.9}}\n"
    site.write_text("router ospf\n")
    rig.start()
    assert rig.apply(config).exit_code == 0
    site.write_text("router ospf6\n")

    rig.stop_dataplane()
    eventually(lambda: not rig.json("status")["ready"])
    rig.start_dataplane()
    eventually(lambda: rig.json("status")["ready"])
    rig.run("drain --force")
    assert "  network " not in ours.read_text()
    assert ours.read_text().endswith("router ospf\n")
    assert rig.apply(config).exit_code == 0
    assert ours.read_text().endswith("router ospf6\n")


def test_a_sites_file_that_has_gone_since_it_was_applied_does_not_stop_other_changes(rig, orders, peer):
    site = rig.directory / "site.conf"
    config = f"{CONFIG}frr: {{include: {site}}}\n"
    site.write_text("router ospf\n")
    rig.start()
    assert rig.apply(config).exit_code == 0
    site.unlink()
    assert rig.run("set-mtu eth0 1500").exit_code == 0
    assert "cannot read" in rig.apply(config).stderr


def test_the_rules_for_a_sites_neighbours_follow_the_file_only_when_the_config_is_applied(rig, orders, peer):
    def rejected():
        return re.findall(r"ip6 saddr (\S+) tcp dport 179 .*reject", sh("nft list ruleset"))

    site = rig.directory / "site.conf"
    config = f"{CONFIG}frr: {{include: {site}}}\n"
    site.write_text("neighbor fe80::1 remote-as 1\n")
    rig.start()
    assert rig.apply(config).exit_code == 0
    assert rejected() == ["fe80::1"]
    site.write_text("neighbor fe80::2 remote-as 1\n")

    assert rig.run("set-mtu eth0 1500").exit_code == 0
    assert rejected() == ["fe80::1"]
    rig.stop_dataplane()
    eventually(lambda: not rig.json("status")["ready"])
    rig.start_dataplane()
    eventually(lambda: rig.json("status")["ready"])
    assert rejected() == ["fe80::1"]
    assert rig.apply(config).exit_code == 0
    assert rejected() == ["fe80::2"]
