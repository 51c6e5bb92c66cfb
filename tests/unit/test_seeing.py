"""Tests the commands `peers`, `events` and `support-bundle`."""

import json
import tarfile

import pytest

from appliance.cli.support_bundle import without_secrets
from appliance.core.logs import log
from appliance.gateway import descriptions
from tests.support.daemon.fabric import guid
from tests.support.daemon.rig import CONFIG
from tests.support.daemon.terminal import Terminal
from tests.support.system import eventually

HOSTILE = "a\x1b[2J\nb\u202e[bold]".encode() + b"\x9b\xff"


@pytest.fixture
def gateway(rig, monkeypatch):
    monkeypatch.setattr(descriptions, "_ROUND", 0.02)
    names = {11: b"node10 HCA-1", 12: b"node9 HCA-1", 13: HOSTILE}
    rig.fabric.administrator.descriptions = {guid(number): name for number, name in names.items()}
    rig.start()
    for number in (11, 12, 13, 14):
        rig.add_host(number, offers_connected=number != 12)
    eventually(lambda: sum(bool(peer["description"]) for peer in rig.json("peers")) == 3)
    return rig


@pytest.mark.parametrize(
    ("options", "lids"),
    [
        ("", [11, 12, 13, 14]),
        ("--sort description", [13, 12, 11, 14]),
        ("--sort description --reverse", [11, 12, 13, 14]),
        ("--sort mtu", [12, 11, 13, 14]),
        ("--grep NODE*hca", [11, 12]),
        ("--grep not?offer", [12]),
        ("--mtu 2044 --mode ud", [12]),
        ("--mode cm", []),
        ("198.51.100.12-14 -r", [14, 13, 12]),
    ],
)
def test_peers_are_filtered_and_sorted(gateway, options, lids):
    assert [peer["lid"] for peer in gateway.json(f"peers {options}")] == lids


def test_text_from_the_fabric_stays_plain(gateway):
    spelt_out = r"a\x1b[2J\nb\u202e[bold]\x9b\xff"
    assert gateway.peer(13)["description"] == spelt_out
    assert f'\n  "{spelt_out}", also 2001:db8:b::13\n' in gateway.run("peers").stdout
    assert gateway.run("peers --brief").stdout.splitlines()[3].endswith(spelt_out)
    gateway.on_loop(log.info, "heard of", reason="a\x1b[2J\nb")
    assert gateway.run("events -n 1").stdout.endswith("heard of: a\\x1b[2J\\nb\n")


def test_a_changed_description_is_noticed_and_a_known_one_outlasts_the_sa(rig, monkeypatch):
    for name in ("_ROUND", "_FIRST_LIFETIME", "_LONGEST_LIFETIME"):
        monkeypatch.setattr(descriptions, name, 0.02)
    rig.start()
    rig.add_host(11)
    for name in ("MT4123 ConnectX6", "node11"):
        rig.fabric.administrator.descriptions[guid(11)] = name.encode()
        eventually(lambda: rig.peer(11)["description"] == name)  # noqa: B023
    rig.fabric.administrator.descriptions.clear()
    sent = rig.json("counters")["control"]["mads_sent"]
    eventually(lambda: rig.json("counters")["control"]["mads_sent"] > sent + 2)
    assert rig.peer(11)["description"] == "node11"


def test_events_say_what_changed_and_are_followed_through_a_restart(rig):
    rig.start()
    rig.run("set-mtu eth0 1500")
    [event] = rig.json("events -n 1")
    assert (event["event"], event["details"]["target"], event["details"]["mtu"]) == ("MTU set", "eth0", "1500")
    assert rig.json("events -n 0") == []
    assert event not in rig.json("events --warnings")
    with Terminal(rig.directory, "applianctl events --follow -n 1") as terminal:
        terminal.expect("MTU set by ")
        rig.stop()
        terminal.expect("waiting for it")
        rig.start()
        terminal.expect("ib0: link up", "\x03")
        assert terminal.finish() == 0
    assert terminal.output.count("MTU set") == 1


def test_a_sound_start_warns_of_no_link(rig):
    rig.start()
    eventually(lambda: [each["event"] for each in rig.json("events")].count("link up") == 2)
    assert "link down" not in [each["event"] for each in rig.json("events --warnings")]


def test_a_bundle_has_the_state_and_no_secret_and_needs_no_daemon(rig, monkeypatch):
    def bundle(name):
        made = rig.json(f"support-bundle {rig.directory / name}")
        with tarfile.open(made["file"]) as archive:
            return {each.name.partition("/")[2]: archive.extractfile(each).read().decode() for each in archive}

    monkeypatch.setattr("appliance.core.locations.CONFIG_FILE", rig.config_file)
    rig.config_file.write_text(CONFIG + "# switch password: hunter2\n")
    rig.start()
    parts = bundle("up.tar.gz")
    assert json.loads(parts["gateway/status.json"])["health"] == "ok"
    assert "198.51.100.1/24" in parts["machine/links.txt"]
    assert parts["gateway/config.yaml"] == CONFIG + "# switch password: (removed)\n"
    assert not [name for name, text in parts.items() if "hunter2" in text]
    assert (rig.directory / "up.tar.gz").stat().st_mode & 0o777 == 0o600
    assert "File exists" in rig.run(f"support-bundle {rig.directory}/up.tar.gz").stderr

    rig.stop()
    (rig.directory / "appliance-frr.conf").write_text(" ip ospf message-digest-key 1 md5 hunter2\n")
    parts = bundle("down.tar.gz")
    assert not [name for name, text in parts.items() if "hunter2" in text]
    assert json.loads(parts["index.json"])["missing"]["gateway/status.json"] == "applianced is not running"
    assert {"gateway/config.yaml", "machine/routes.txt"} <= parts.keys()


@pytest.mark.parametrize(
    "text",
    [
        "ro systemd.set_credential=passwd.plaintext-password.root:hunter2",
        "sm_key = hunter2",
        "x\n-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n-----END OPENSSH PRIVATE KEY-----",
    ],
)
def test_secrets(text):
    assert "hunter2" not in without_secrets(text)
    assert without_secrets(f"pkey: 0x8001\n{text}\nmtu: 9000").startswith("pkey: 0x8001\n")
    assert without_secrets(f"{text}\nmtu: 9000").endswith("\nmtu: 9000")
