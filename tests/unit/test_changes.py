"""Tests dry runs, the confirmation of a change, and rollback."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from appliance.cli import client
from appliance.config import history
from appliance.config.reader import read_config
from tests.support.daemon.rig import CONFIG
from tests.support.system import eventually, ip

NARROW = CONFIG.replace("9000", "1500")
CHANGING = "SetLink", "SetPeer", "UpdateNeighbours", "UpdateRoutes", "CreateConnection", "RemoveLink", "ClearFabric"


@pytest.fixture
def gateway(rig):
    rig.start()
    rig.add_host(11)
    (rig.directory / "narrow.yaml").write_text(NARROW)
    return rig


def files(rig):
    found = [*rig.directory.glob("*.yaml*"), *rig.directory.glob("fallback*"), *rig.directory.glob("history/*")]
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in found}


def changes(rig):
    return [each["change"] for each in rig.json("config history")]


def mtu(rig):
    return rig.dataplane.settings["eth0"]["mtu"]


def move_deadline(rig, seconds):
    note = rig.directory / "fallback.json"
    note.write_text(json.dumps(json.loads(note.read_text()) | {"deadline": time.time() + seconds}))


@pytest.mark.parametrize(
    "command", ["set-mtu eth0 1500", "set-mtu 198.51.100.11 1500", "set-mode ib0 ud", "set-mode 198.51.100.11 cm"]
)
def test_a_dry_run_foretells_the_figures_and_touches_nothing(gateway, command):
    before, peer = files(gateway), gateway.peer(11)
    gateway.dataplane.calls.clear()
    foretold = gateway.json(f"{command} --dry-run --confirm-within 60")
    assert (foretold["changed"], foretold["dry_run"], foretold["unconfirmed"]) == (True, True, None)
    assert (files(gateway), gateway.peer(11), gateway.calls(*CHANGING)) == (before, peer, [])
    done = gateway.json(command)
    assert (foretold["after"], foretold["diff"]) == (done["after"], done["diff"])
    assert done["after"] != done["before"]


def test_a_dry_run_of_a_whole_config_shows_the_difference_or_the_refusal(gateway):
    before = files(gateway)
    done = gateway.run(f"config apply {gateway.directory}/narrow.yaml -n")
    assert "-    mtu: 9000  # jumbo\n+    mtu: 1500  # jumbo\n" in done.stdout
    assert "use 9100 or less" in gateway.run("set-mtu eth0 9200 --dry-run").stderr
    assert (files(gateway), mtu(gateway)) == (before, 9000)


def test_a_second_apply_changes_nothing_and_says_so(gateway):
    command = f"config apply {gateway.directory}/narrow.yaml"
    gateway.dataplane.calls.clear()
    assert gateway.json(command)["changed"] is True
    assert not gateway.calls("AddLink", "RemoveLink", "ClearFabric", "SetFabric", "SetPeer", "CloseConnection")
    before = files(gateway)
    assert gateway.json(f"{command} --confirm-within 60").items() >= {"changed": False, "unconfirmed": None}.items()
    assert gateway.run(command).stdout == "Nothing changed: this config was already running.\n"
    assert files(gateway) == before


def test_diff_exits_1_exactly_when_apply_would_change_something(gateway):
    assert (gateway.run("config diff").exit_code, gateway.run("config diff").stdout) == (0, "")
    done = gateway.run(f"config diff {gateway.directory}/narrow.yaml")
    assert (done.exit_code, "+    mtu: 1500" in done.stdout) == (1, True)
    gateway.config_file.write_text("# a remark\n" + CONFIG)
    done = gateway.run("config diff")
    assert (done.exit_code, done.stdout.splitlines()[-1]) == (1, "Only comments, layout or spelling differ.")
    gateway.apply(NARROW)
    assert (gateway.run("config diff 0").exit_code, gateway.run("config diff 1").exit_code) == (0, 1)


def test_history_and_rollback(gateway, monkeypatch):
    assert "holds no earlier config" in gateway.run("config rollback").stderr
    monkeypatch.setenv("SSH_CLIENT", "192.0.2.9 50000 22")
    monkeypatch.delenv("SUDO_USER", raising=False)
    gateway.run("set-mtu eth0 4000")
    gateway.run("set-mode ib0 cm")
    assert changes(gateway) == ["set-mode ib0 connected", "set-mtu eth0 4000", "found at start"]
    assert gateway.json("config history")[0]["user"] == "root@192.0.2.9"
    assert gateway.run("config show 2").stdout == CONFIG
    assert "goes back to revision 2" in gateway.run("config rollback 3").stderr

    assert gateway.json("config rollback 2")["changed"] is True
    assert (gateway.config_file.read_text(), mtu(gateway)) == (CONFIG, 9000)
    gateway.stop()
    gateway.start()
    gateway.run("config rollback")
    assert (mtu(gateway), len(changes(gateway))) == (4000, 5)


def test_the_history_is_bounded_and_passes_over_a_spoilt_file(gateway, monkeypatch):
    monkeypatch.setattr(history, "MAX_REVISIONS", 3)
    for size in range(2000, 2005):
        gateway.run(f"set-mtu eth0 {size}")
    oldest, middle, _ = sorted(gateway.directory.glob("history/*"))
    assert read_config(oldest.read_text(), "").link("eth0").mtu == 2002
    middle.write_bytes(b"\xff\0")
    gateway.run("config rollback")
    assert mtu(gateway) == 2002


def test_a_boot_with_a_spoilt_file_runs_the_last_good_config_and_rollback_mends_it(gateway):
    gateway.run("set-mtu eth0 1500")
    gateway.stop()
    gateway.config_file.write_text("version: one\n")
    (gateway.directory / "running.yaml").unlink()
    gateway.start(healthy=False)
    assert (gateway.run("config show").stdout, changes(gateway)[0]) == (NARROW, "set-mtu eth0 1500")
    assert "so the last good config runs" in gateway.json("status")["problems"][0]
    eventually(lambda: gateway.run("config rollback 0").exit_code == 0)
    gateway.wait_until_healthy()
    assert (gateway.directory / "config.yaml.unapplied").read_text() == "version: one\n"
    assert gateway.config_file.read_text() == NARROW


def test_apply_warns_when_it_undoes_a_local_change(gateway):
    gateway.run("set-mtu 198.51.100.11 1500")
    gateway.run("set-mtu eth0 4000")
    gateway.run("set-mtu eth0 1500")
    warning = 'this config undoes "set-mtu 198.51.100.11 1500", which was run on the gateway'
    for command in ("diff", "apply --dry-run", "apply"):
        assert gateway.json(f"config {command} {gateway.directory}/narrow.yaml")["warnings"] == [warning]
    # The applied file had the same MTU for eth0, so that MTU no longer counts as a local change.
    assert "undoes" not in gateway.apply(CONFIG).stdout


def test_edits_that_never_ran_are_set_aside(gateway):
    gateway.config_file.write_text(CONFIG + "mss: off\n")
    assert "config.yaml.unapplied" in gateway.apply(CONFIG).stdout
    assert gateway.config_file.read_text() == CONFIG
    assert (gateway.directory / "config.yaml.unapplied").read_text() == CONFIG + "mss: off\n"


def test_edit_applies_the_copy_or_keeps_it(gateway, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(gateway.directory))
    monkeypatch.setenv("VISUAL", "sed -i s/9000/1500/")
    assert gateway.run("config edit").stdout == "Applied and saved.\n"
    assert (gateway.config_file.read_text(), mtu(gateway)) == (NARROW, 1500)
    assert "Nothing changed" in gateway.run("config edit").stdout
    assert not list(gateway.directory.glob("config-*"))

    for editor, words in {
        "sed -i s/1500/15oo/": '"15oo" is not an MTU',
        f"echo '# theirs' >> {gateway.config_file}; sed -i s/1500/2000/": "someone else has changed",
    }.items():
        monkeypatch.setenv("VISUAL", editor)
        done = gateway.run("config edit")
        [draft] = gateway.directory.glob("config-*")
        assert (done.exit_code, words in done.stderr, str(draft) in done.stderr, mtu(gateway)) == (1, True, True, 1500)
        draft.unlink()
    monkeypatch.setenv("VISUAL", "false")
    assert "failed, so nothing has changed" in gateway.run("config edit").stderr


@pytest.mark.parametrize("command", ["set-mtu eth0 1500", "config apply {}/narrow.yaml"])
def test_a_change_that_is_not_confirmed_is_undone(gateway, command):
    assert gateway.json(f"{command.format(gateway.directory)} --confirm-within 1")["changed"] is True
    eventually(lambda: changes(gateway)[0].startswith("undo of the unconfirmed") and mtu(gateway) == 9000)
    assert (gateway.config_file.read_text(), ip("link show eth0")[0]["mtu"]) == (CONFIG, 9000)
    assert gateway.run("config show 1").stdout == NARROW
    assert "not confirmed in time" in gateway.run("events undone -n 1").stdout
    done = gateway.run("confirm")
    assert (done.exit_code, "too late" in done.stderr) == (1, True)


def test_a_confirmed_change_stays_and_others_wait_their_turn(gateway):
    assert 'Run "applianctl confirm" within' in gateway.run("set-mtu eth0 1500 --confirm-within 1h").stdout
    status = gateway.json("status")
    assert (status["health"], status["unconfirmed"]["change"]) == ("ok", "set-mtu eth0 1500")
    assert "has yet to be confirmed" in gateway.run("set-mtu ib0 9000").stderr
    assert gateway.run("confirm").stdout == "Confirmed: set-mtu eth0 1500\n"
    assert gateway.json("confirm")["changed"] is False
    assert not list(gateway.directory.glob("fallback*"))
    assert gateway.run("set-mtu ib0 9000").exit_code == 0


def test_rollback_ends_the_wait(gateway):
    gateway.run("set-mtu eth0 1500 --confirm-within 1h")
    assert gateway.json("config rollback")["unconfirmed"] is None
    assert (mtu(gateway), list(gateway.directory.glob("fallback*"))) == (9000, [])


def test_a_refused_change_starts_no_timer(gateway):
    (gateway.directory / "bad.yaml").write_text(NARROW.replace("ethernet:", "ethernet:\n  eth1: {port: 00:0b.0}"))
    assert gateway.run(f"config apply {gateway.directory}/bad.yaml --confirm-within 1h").exit_code == 1
    for wait in ("0", "soon", "2d"):
        assert gateway.run(f"set-mtu eth0 1500 --confirm-within {wait}").exit_code == 1
    assert (gateway.json("status")["unconfirmed"], changes(gateway), mtu(gateway)) == (None, ["found at start"], 9000)


def test_the_timer_outlives_the_daemon(gateway):
    gateway.run("set-mtu eth0 1500 --confirm-within 1h")
    gateway.stop()
    move_deadline(gateway, 10**6)  # This looks as if the clock had been set back.
    gateway.start()
    assert 3000 < gateway.json("status")["unconfirmed"]["seconds_left"] <= 3600
    gateway.stop()
    move_deadline(gateway, -1)
    gateway.config_file.write_text(NARROW + "# by hand\n")
    gateway.dataplane.calls.clear()
    gateway.start()
    assert {settings["mtu"] for _, settings in gateway.calls("SetLink") if settings["name"] == "eth0"} == {9000}
    assert gateway.config_file.read_text() == CONFIG
    assert (gateway.directory / "config.yaml.unapplied").read_text() == NARROW + "# by hand\n"
    assert changes(gateway)[0] == 'undo of the unconfirmed "set-mtu eth0 1500"'


def test_the_timer_needs_no_dataplane(gateway):
    gateway.run("set-mtu eth0 1500 --confirm-within 1h")
    gateway.stop()
    gateway.stop_dataplane()
    move_deadline(gateway, 2)
    gateway.start(healthy=False)
    eventually(lambda: gateway.config_file.read_text() == CONFIG)
    gateway.start_dataplane()
    gateway.wait_until_healthy()
    assert mtu(gateway) == 9000


def test_changes_at_once_take_turns_and_none_is_lost(gateway):
    def call(method, **parameters):
        return client.call(gateway.directory / "control.sock", method, **parameters)["changed"]

    hosts = [f"198.51.100.{number}" for number in range(20, 32)]
    with ThreadPoolExecutor(12) as threads:
        assert all(threads.map(lambda host: call("SetMtu", target=host, mtu="1500"), hosts))
        assert {str(rule.match[0]) for rule in read_config(gateway.config_file.read_text(), "").rules} == set(hosts)
        texts = [CONFIG.replace("9000", str(size)) for size in range(2000, 2006)]
        assert all(threads.map(lambda text: call("ApplyConfig", text=text, file="new"), texts))
    saved = gateway.config_file.read_text()
    assert saved == gateway.run("config show").stdout == texts[mtu(gateway) - 2000]
    assert len(changes(gateway)) == 1 + len(hosts) + len(texts)
