"""Tests what the image stores besides the config: the slots, the record of an upgrade, and the first boot's files."""

import re
from pathlib import Path

import pytest

from tests.released.disks import as_released, machine_with, show_slots
from tests.released.machine import BUILDS, CHECKOUT
from tests.released.programs import applianctl, run_trial, run_unit
from tests.support.system import sh

OPEN = [{"name": name, "link_address": "02:00:00:00:00:07", "reason": None} for name in ("eth0", "ib0")]
SOUND = {"ready": True, "config_problem": None, "links": OPEN}


def states():
    return {slot["slot"]: slot["state"] for slot in show_slots()["slots"]}


def files_in(top):
    return {file.relative_to(top): file.read_bytes() for file in top.rglob("*") if file.is_file()}


@pytest.mark.parametrize("stage", ["next", "on-trial", "passed", "failed"])
def test_the_slots_show_as_they_did(release, stage):
    with machine_with(release / f"disks/upgrade-{stage}") as disk:
        assert as_released(show_slots(), disk.shown) == disk.shown


def test_an_upgrade_that_the_release_began_passes_its_trial_and_is_undone(release):
    with machine_with(release / "disks/upgrade-on-trial"):
        assert run_trial(SOUND).status == 0
        assert states() == {"a": "previous", "b": "running"}
        assert applianctl("upgrade --undo --no-reboot")["build"] == BUILDS["a"]
        assert states() == {"a": "next", "b": "running"}
        assert "kernel_options=isolcpus=2-5" in sh("grub-editenv /efi/grub/grubenv list")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"config_problem": "line 3"}, "line 3"),
        ({"links": [OPEN[0], {"name": "ib0", "link_address": None, "reason": "no adapter"}]}, "no adapter"),
    ],
    ids=["config", "port"],
)
def test_the_trial_asks_for_what_the_release_noted_as_working(release, fault, words):
    with machine_with(release / "disks/upgrade-on-trial"):
        outcome = run_trial(SOUND | fault)
        assert (outcome.status, words in outcome.stdout) == (1, True)
        assert states()["b"] == "on trial"


@pytest.mark.parametrize("is_first_boot", [True, False], ids=["taken", "kept"])
def test_the_files_of_the_first_boot_end_up_where_the_release_put_them(release, is_first_boot):
    with machine_with(release / "disks/provisioned") as disk:
        stored = files_in(disk.folder / "data")
        if is_first_boot:
            for name in stored:
                Path("/data", name).unlink()
        else:
            for name in files_in(disk.folder / "efi"):
                Path("/efi", name).write_text("other\n")
        assert run_unit("appliance-provision").status == 0
        assert stored.items() <= files_in(Path("/data")).items()


def test_sshd_reads_the_stored_keys(release):
    settings = (CHECKOUT / "image/files/etc/ssh/sshd_config.d/appliance.conf").read_text()
    stored = {f"/data/ssh/{file.name}" for file in (release / "disks/provisioned/data/ssh").iterdir()}
    # The host key is added by name, because the samples hold no private key.
    assert {*stored, "/data/ssh/host_ed25519_key"} <= set(re.findall(r"/data/\S+", settings))
