"""Tests the parts of the image that need no guest: the first boot's files, the slots' states, and the boot trial."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from appliance.core.errors import Refused
from appliance.system import image, netboot, seeds, slots, trial
from appliance.system.trial import Trial, Unit
from tests.support.daemon.terminal import ROOT
from tests.support.system import write_files

BEFORE = slots.Record(links_with_ports=["eth0"], had_sound_config=True)
RUNNING = [Unit("applianced.service", "active", 0)]
NO_CABLE = {"name": "eth0", "link_address": "02:00:00:00:00:07", "reason": "no carrier"}
NO_PORT = {"name": "eth0", "link_address": None, "reason": "waiting for its port"}


def status(**changes):
    return {"ready": True, "config_problem": None, "links": [NO_CABLE]} | changes


def verdict(observe, before=BEFORE):
    """Runs a trial, and returns the second at which it ends and its failure, if any."""
    judge = Trial(before, now=0)
    return next((now, judge.failure) for now in range(1000) if judge.is_over(*observe(now), now))


def test_a_trial_passes_once_it_is_steady_whatever_the_cables_do():
    assert verdict(lambda now: (RUNNING, status(ready=now > 40))) == (40 + trial.STEADY_FOR, None)


def test_what_was_wrong_before_does_not_count():
    broken = status(config_problem="line 3", links=[NO_PORT])
    assert verdict(lambda _: (RUNNING, broken), slots.Record()) == (trial.STEADY_FOR, None)


@pytest.mark.parametrize(
    ("units", "found", "words"),
    [
        ([Unit("ssh.socket", "failed", 0)], status(), "ssh.socket did not start"),
        (RUNNING, {"health": "down"}, "did not finish configuring"),
        (RUNNING, status(config_problem="line 3"), "could not read the config"),
        (RUNNING, status(links=[NO_PORT]), "could not open the port of eth0"),
    ],
)
def test_a_trial_fails_when_its_time_is_up(units, found, words):
    when, failure = verdict(lambda _: (units, found))
    assert (when, words in failure) == (trial.TIMEOUT, True)


def test_a_service_that_keeps_dying_fails_it_early():
    assert verdict(lambda now: ([Unit("a", "active", now // 10)], status())) == (50, "a kept restarting")


@pytest.mark.parametrize(
    ("variables", "states"),
    [
        ("ORDER=a b,a_OK=1,b_OK=0", ["running", "empty"]),
        ("ORDER=b a,a_OK=1,b_OK=1,b_TRY=0", ["running", "next"]),
        ("ORDER=b a,a_OK=1,b_OK=1,b_TRY=1", ["running", "failed"]),
        ("ORDER=a b,a_OK=1,a_TRY=1,b_OK=1", ["on trial", "previous"]),
        ("", ["running", "empty"]),
    ],
)
def test_the_slots_are_described_from_grubs_variables_and_a_stored_record(tmp_path, monkeypatch, variables, states):
    monkeypatch.setattr(image, "DATA", tmp_path)
    monkeypatch.setattr(image, "ESP", tmp_path)
    monkeypatch.setattr(slots, "running", lambda: "a")
    shutil.copy(ROOT / "tests/unit/samples/upgrade.json", tmp_path)
    write_files(tmp_path, {"grub/grubenv": variables.replace(",", "\n")})
    described = slots.describe()
    assert [slot["state"] for slot in described] == states
    assert described[1]["build"] == (None if states[1] == "empty" else "0.1.0+20270104.093000")
    assert slots.read_record().links_with_ports == ["eth0"]


@pytest.mark.parametrize(
    ("files", "name", "keys"),
    [
        ({"hostname": "ours", "meta-data": "local-hostname: theirs"}, "ours\n", None),
        (
            {"meta-data": '{"local-hostname": "a", "public-keys": "key 1"}', "user-data": "#!/bin/sh\n[ ["},
            "a",
            "key 1\n",
        ),
        ({"user-data": "hostname: 007\nssh_authorized_keys: [key 1, key 2]"}, "007", "key 1\nkey 2\n"),
        ({"user-data": "hostname: [a]\nusers: [{name: guest, ssh_authorized_keys: [key]}]"}, None, None),
    ],
)
def test_a_volume_gives_our_files_or_cloud_inits(tmp_path, files, name, keys):
    write_files(tmp_path, files)
    found = seeds.read_volume(tmp_path)
    assert (found.get(seeds.HOST_NAME), found.get(seeds.ROOT_KEYS)) == (name, keys)


def test_a_fetch_outlasts_a_busy_server_and_takes_no_part_for_the_whole(namespace):
    answers = [(503, b""), (200, b"version: 1"), (200, b"version: 1\nmss: off\n"), (404, b"")]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            code, body = answers.pop(0)
            self.wfile.write(b"HTTP/1.0 %d x\r\nContent-Length: 20\r\n\r\n%s" % (code, body))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/config.yaml"
            assert netboot.fetch(url) == "version: 1\nmss: off\n"
            with pytest.raises(Refused, match="404"):
                netboot.fetch(url)
        finally:
            server.shutdown()
