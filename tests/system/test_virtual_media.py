"""Boots what a BMC can offer as virtual media: the ISO as a CD, and the disk image as a write-protected stick."""

import re
from dataclasses import replace

import pytest

from tests.lab.hardware import Disk, Hardware
from tests.lab.paths import IMAGE
from tests.lab.topology import CONNECTED

from .console import PASSWORD, assert_opens_with, hash_of
from .machines import BUILD, CONFIG, assert_forwards, blank, copy_of, put_files, sh, start

ISO = Disk(str(BUILD / "appliance.iso"), "scsi-cd", "usb-bot", is_read_only=True)


@pytest.mark.slow
def test_the_iso_installs_a_disk_that_the_firmware_then_prefers(lab, hosts):
    machine = Hardware((ISO, blank(lab, "new", 4 * 2**30, "nvme")), has_secure_boot=True)
    gateway = start(lab, machine)
    assert gateway.ctl("version")["form"] == "memory"
    lab.gateway.tell_qemu("eject", device="disk0", force=True)
    for _ in range(2):
        assert gateway.ctl("install --yes /dev/nvme0n1")["boot_entry_problem"] is None
    [entry] = re.findall(r"Boot(\w{4})\* IPoIB gateway", gateway.guest.run("efibootmgr"))

    gateway = start(lab, replace(machine, follows_boot_menu=True, gets_config=False))
    assert f"BootCurrent: {entry}" in gateway.guest.run("efibootmgr")
    assert gateway.ctl("version")["form"] == "disk"
    assert_forwards(gateway, hosts)
    gateway.guest.run(f"efibootmgr --delete-bootnum --bootnum {entry}")


def test_the_iso_boots_by_bios_too(lab):
    gateway = start(lab, Hardware((replace(ISO, device="ide-cd", controller=None),), has_uefi=False))
    assert gateway.ctl("version")["form"] == "memory"
    gateway.wait_until_healthy()


@pytest.mark.slow
def test_a_write_protected_stick_runs_with_what_it_holds_and_can_install(lab, hosts, tmp_path):
    stick = replace(copy_of(lab, IMAGE, "usb-storage"), is_read_only=True)
    file = lab.directory / stick.file
    put_files(f"{file}@@1M", {"config.yaml": CONFIG, "password_hash": hash_of(PASSWORD)})
    (tmp_path / "hostname").write_text("protected\n")
    sh("debugfs", "-wR", f"write {tmp_path}/hostname hostname", f"{file}?offset={2349 * 2**20}")

    gateway = start(lab, Hardware((stick, blank(lab, "new", 4 * 2**30, "nvme")), gets_config=False))
    assert gateway.guest.run("hostname") == "protected\n"
    assert_forwards(gateway, hosts)
    assert_opens_with(lab)
    assert gateway.complaints() == ""
    assert gateway.ctl(f"set-mtu {CONNECTED.ipv4} 9000")["persists"] is False
    assert "runs from memory" in gateway.guest.attempt("applianctl upgrade --undo").stderr
    gateway.ctl("install --yes /dev/nvme0n1")
    stored = gateway.guest.run("debugfs -R 'cat appliance/config.yaml' /dev/nvme0n1p4")
    assert stored == gateway.saved_config() != CONFIG
    gateway.guest.run("efibootmgr --delete-bootnum --label 'IPoIB gateway'")
