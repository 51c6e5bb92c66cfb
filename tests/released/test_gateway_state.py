"""Tests that a gateway that boots from a released disk carries on where the release left off."""

import contextlib
import json
import re
import time
from pathlib import Path

import pytest

from tests.released import gateway, site
from tests.released.disks import as_released, machine_with, show_events, show_gateway, started
from tests.released.programs import applianctl
from tests.support.system import eventually


@pytest.fixture
def open_whole(release):
    """Yields a function that boots from a sample, and checks that the commands show what they did in the release."""
    with contextlib.ExitStack() as stack:

        def boot(name, after=0):
            disk = stack.enter_context(machine_with(release / "disks" / name))
            services = stack.enter_context(started(disk, after))
            assert as_released(show_gateway(), disk.shown) == disk.shown
            return disk, services

        yield boot


def assert_runs(text):
    assert applianctl("config show")["text"] == gateway.CONFIG.read_text() == text


def role():
    return gateway.status()["redundancy"][0]["role"]


def test_the_history_rolls_back_to_each_revision_and_grows_from_its_end(open_whole):
    disk, _ = open_whole("in-service")
    texts, history = disk.shown["texts"], disk.shown["history"]
    for number in range(1, len(texts)):
        added = len(applianctl("config history")) - len(history)
        applianctl(f"config rollback {number + added}")
        assert_runs(texts[number])
    now = applianctl("config history")
    assert len(now) > len(history)
    assert [each["time"] for each in now[-len(history) :]] == [each["time"] for each in history]


def test_dnsmasq_is_given_the_stored_leases_and_edits_that_were_set_aside_stay(open_whole):
    disk, _ = open_whole("in-service")
    settings = eventually(lambda: next(gateway.RUN.glob("*dnsmasq.conf"), None)).read_text()
    leases = Path(re.search("dhcp-leasefile=(.*)", settings)[1])
    assert leases.read_text() == (disk.folder / "data/var/lib/appliance-dnsmasq/leases").read_text()
    unapplied = "data/appliance/config.yaml.unapplied"
    assert Path("/", unapplied).read_text() == (disk.folder / unapplied).read_text()


def test_events_are_recalled_from_the_journal(release):
    with machine_with(release / "disks/in-service") as disk:
        events = json.loads((disk.folder / "events.json").read_text())
        assert as_released(show_events(disk), events) == events


def test_a_pending_change_keeps_its_deadline_and_is_confirmed(open_whole):
    began = time.monotonic()
    disk, _ = open_whole("pending", after=3600)
    deadline = json.loads((disk.folder / "data/appliance/fallback.json").read_text())["deadline"]
    at_start, left = deadline - disk.time - 3600, gateway.status()["unconfirmed"]["seconds_left"]
    assert at_start - (time.monotonic() - began) <= left <= at_start + 1

    assert applianctl("confirm")["change"] == disk.shown["unconfirmed"]["change"]
    assert gateway.status()["unconfirmed"] is None
    assert_runs(disk.shown["texts"][0])


def test_a_pending_change_is_rolled_back(open_whole):
    disk, _ = open_whole("pending")
    applianctl("config rollback")
    assert gateway.status()["unconfirmed"] is None
    assert_runs(disk.shown["texts"][1])


def test_a_pending_change_whose_time_has_passed_is_undone_at_the_start(release):
    with machine_with(release / "disks/pending") as disk, started(disk, after=86400):
        assert_runs(disk.shown["texts"][1])
        assert gateway.status()["unconfirmed"] is None
        assert disk.shown["unconfirmed"]["change"] in applianctl("config history")[0]["change"]
        assert show_gateway()["texts"] == [disk.shown["texts"][1], *disk.shown["texts"]]
        assert applianctl("confirm", status=1)["changed"] is False


@pytest.mark.parametrize(("state", "command"), [("drained", "undrain"), ("standby", "takeover")])
def test_a_resting_gateway_rests_until_it_is_told_otherwise(open_whole, state, command):
    _, services = open_whole(state)
    with site.ethernet_host(services):
        eventually(lambda: gateway.status()["redundancy"][0]["partner"])
        assert role() == state
        assert applianctl(command)["changed"]
        assert role() == "backup"
