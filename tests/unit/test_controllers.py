"""Tests which disks `install` accepts, on a fake sysfs that has the paths of real machines."""

from pathlib import Path

import pytest

from appliance.core.errors import Refused
from appliance.system import controllers, image

# Each path leads from /sys/devices to a disk. A part such as "0000:03:00.0=hpsa" also names the module that drives it.
BRIDGE = "pci0000:00/0000:00:01.0=pcieportdrv"
SCSI = "host0/target0:0:0/0:0:0:0=sd_mod/block/disk"
SUBSYSTEM = "virtual/nvme-subsystem/nvme-subsys0"
BUILT_IN = {"pcieportdrv"}


@pytest.fixture(autouse=True)
def initrd(tmp_path, monkeypatch):
    monkeypatch.setattr(image, "INITRD_MODULES", tmp_path / "initrd-modules")
    image.INITRD_MODULES.write_text("hpsa\nnvme\nsd_mod\nxen_blkfront\n")


def add_device(sysfs, path):
    device = sysfs / "devices"
    for name, _, module in (part.partition("=") for part in path.split("/")):
        device /= name
        device.mkdir(parents=True, exist_ok=True)
        if module:
            (sysfs / "module" / module).mkdir(parents=True)
            (device / "driver").mkdir()
            (device / "driver/module").symlink_to(sysfs / "module" / module)
            if module not in BUILT_IN:
                (sysfs / "module" / module / "initstate").write_text("live\n")
    return device


def refusal(sysfs, path, controller=None):
    (sysfs / "class/block").mkdir(parents=True)
    (sysfs / "class/block/disk").symlink_to(disk := add_device(sysfs, path))
    if controller:
        (disk.parent / "nvme0").symlink_to(add_device(sysfs, controller))
        (disk.parent / "nvme0/transport").touch()
    try:
        controllers.require_reachable(Path("/dev/disk"), sysfs)
    except Refused as refused:
        return str(refused)
    return None


@pytest.mark.parametrize(
    ("path", "controller"),
    [
        (f"{BRIDGE}/0000:03:00.0=hpsa/{SCSI}", None),
        (f"{BRIDGE}/0000:03:00.0=nvme/nvme/nvme0/disk", None),
        (f"{SUBSYSTEM}/disk", f"{BRIDGE}/0000:03:00.0=nvme/nvme/nvme0"),
        ("vbd-51712=xen_blkfront/block/disk", None),
    ],
    ids=["sas", "nvme", "dual-ported nvme", "xen"],
)
def test_a_disk_whose_drivers_are_in_the_initrd_is_accepted(tmp_path, path, controller):
    assert refusal(tmp_path, path, controller) is None


@pytest.mark.parametrize(
    ("path", "controller", "words"),
    [
        (f"{BRIDGE}/0000:03:00.0=lpfc/{SCSI}", None, "lacks lpfc"),
        ("pci0000:00/0000:00:0e.0=vmd/pci10000:00/10000:01:00.0=nvme/nvme/nvme0/disk", None, "lacks vmd"),
        (f"platform/{SCSI}", None, "not attached"),
        (f"{SUBSYSTEM}/disk", "virtual/nvme-fabrics/ctl/nvme0", "not attached"),
        ("virtual/block/disk", None, "not attached"),
    ],
    ids=["fibre channel", "behind a bridge", "iscsi", "nvme over tcp", "software raid"],
)
def test_any_other_is_refused(tmp_path, path, controller, words):
    assert words in refusal(tmp_path, path, controller)
