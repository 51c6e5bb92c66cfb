"""Installs the running system on another disk."""

import errno
import json
import os
import stat
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from appliance.core.errors import Refused
from appliance.core.programs import run
from appliance.system import boot_menu, controllers, image, password
from appliance.system.disk import DISK_BYTES, write_disk

# These files are copied to the new disk. The ssh host key and the machine ID are not, because one USB stick may install
# many machines.
_CARRIED_OVER = (
    "appliance",
    "hostname",
    password.FILE,
    "ssh/authorized_keys",
    "ssh/observer_keys",
    "var/lib/extensions",
)
_SEE_DISKS = '"lsblk" lists the disks'


@dataclass(frozen=True, slots=True)
class Target:
    path: str
    model: str | None
    bytes: int
    contents: list[str]


def examine(disk: Path) -> Target:
    """Describes a disk that is about to be overwritten. Raises Refused if it cannot or must not be written."""
    if not disk.exists() or not stat.S_ISBLK(disk.stat().st_mode):
        raise Refused(f"{disk} is not a disk", _SEE_DISKS)
    columns = "PATH,TYPE,SIZE,RO,LOG-SEC,MODEL,FSTYPE,LABEL"
    whole, *parts = json.loads(run("lsblk", "--json", "--list", "--bytes", "--output", columns, disk))["blockdevices"]
    if whole["type"] == "part":
        raise Refused(f"{disk} is a partition", f"name a whole disk; {_SEE_DISKS}")
    if disk.resolve() == (image.DEVICES / "disk").resolve():
        raise Refused(f"{disk} is the disk that this system runs from", f"name another; {_SEE_DISKS}")
    if whole["ro"]:
        raise Refused(f"{disk} is write-protected")
    if whole["size"] < DISK_BYTES:
        raise Refused(
            f"{disk} holds only {whole['size'] // 10**6} MB", f"use one of {DISK_BYTES // 10**6 + 1} MB or more"
        )
    # A loop device is a file, and nothing here tells how the machine that boots it will attach it.
    if whole["type"] != "loop":
        controllers.require_reachable(disk)
        if whole["log-sec"] != 512 and not boot_menu.exists():
            raise Refused(
                f"a BIOS cannot boot from {disk}, which has sectors of {whole['log-sec']} bytes",
                "set the firmware to UEFI and boot again, or choose another disk",
            )
    try:
        os.close(os.open(disk, os.O_RDONLY | os.O_EXCL))
    except OSError as error:
        if error.errno == errno.EBUSY:
            raise Refused(f"{disk} is in use", "unmount it, or name another") from None
        raise
    contents = [
        " ".join(filter(None, (each["path"], f"{each['size'] / 1e9:.1f} GB", each["fstype"], each["label"])))
        for each in (whole, *parts)
        if each is not whole or each["fstype"]
    ]
    return Target(whole["path"], whole["model"], whole["size"], contents)


def install(target: Target) -> str | None:
    """Writes the disk, and puts it first in the firmware's boot menu. If it is not there afterwards, returns why."""
    kind, *erased = run("lsblk", "--noheadings", "--raw", "--output", "TYPE,PARTUUID", target.path).split()
    _write(target)
    if kind == "loop":
        return "it is a file"
    if not boot_menu.exists():
        return "this machine was booted by a BIOS"
    try:
        boot_menu.add(target.path, erased)
    except Refused as refusal:
        return refusal.message
    return None


def _write(target: Target) -> None:
    with tempfile.TemporaryDirectory() as data:
        Path(data).chmod(0o755)
        if kept := [name for name in _CARRIED_OVER if (image.DATA / name).exists()]:
            run("env", "--chdir", image.DATA, "cp", "--archive", "--parents", *kept, data, timeout=None)
        write_disk(Path(target.path), image.DEVICES / "system", image.LOADER, Path(data))
    with suppress(Refused):  # A failure matters only to someone who looks at the disk before the reboot.
        run("blockdev", "--rereadpt", target.path)
