"""Renews shim and GRUB on the FAT partition, because firmware revokes old ones.

It runs as `python3 -m appliance.system.loader`, at boot and after a trial. A new shim may refuse an old GRUB, so both
change at once: they are written to a second directory, which then swaps places with the first. If the power fails on
the way, the initrd repairs the FAT and removes that directory, and the renewal starts again.
"""

import ctypes
import os
import shutil
import sys
from pathlib import Path

from appliance.core.errors import Refused
from appliance.core.programs import Failed, run
from appliance.system import image, secure_boot, slots

_IN_USE, _STAGED = "EFI/BOOT", "EFI/STAGED"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def _versions(directory: Path) -> dict[str, str]:
    """Returns the version of each package in a loader. The unsigned loader of the first release lists none."""
    try:
        return dict(map(str.split, (directory / "versions").read_text().splitlines()))
    except (FileNotFoundError, ValueError):
        return {}


def _is_at_least(version: str, other: str) -> bool:
    try:
        run("dpkg", "--compare-versions", version, "ge", other)
    except Failed:
        return False
    return True


def _is_newer(offered: dict[str, str], present: dict[str, str]) -> bool:
    """A loader never goes back with its system, since a newer shim may have revoked the older one for good."""
    if not present or offered == present:
        return False
    return all(name in offered and _is_at_least(offered[name], version) for name, version in present.items())


def _flush(directory: Path) -> None:
    """Writes out the whole file system, and then the disk's own cache, which on FAT only fsync does."""
    run("sync", "--file-system", directory)
    run("sync", directory)


def _swap(first: Path, second: Path) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def renew() -> bool:
    """Replaces the disk's loader if the running system has a newer one, and returns whether it did."""
    offered, in_use, staged = image.LOADER / "esp" / _IN_USE, image.ESP / _IN_USE, image.ESP / _STAGED
    if not _is_newer(_versions(offered), _versions(in_use)):
        return False
    secure_boot.require_trusted(offered / "BOOTX64.EFI")
    try:
        staged.mkdir()
        _flush(staged.parent)  # The initrd must find this directory whenever the FAT may be half written.
        for file in offered.iterdir():
            shutil.copyfile(file, staged / file.name)
        _flush(staged.parent)
        _swap(staged, in_use)
        _flush(staged.parent)
    except OSError as error:
        raise Refused(f"{image.ESP} cannot be written: {error.strerror}", "make room there, and reboot") from None
    for file in staged.iterdir():
        file.unlink()
    _flush(staged.parent)
    staged.rmdir()
    _flush(staged.parent)
    return True


def main() -> int:
    slot = slots.running()
    if slot is None or slots.state_of(slot, slot, slots.read_variables()) is slots.State.ON_TRIAL:
        return 0
    try:
        if renew():
            print("renewed shim and GRUB")
    except Refused as refusal:
        print(f"<4>the boot loader was not renewed, because {refusal}")
        slots.LOADER_FAULT.write_text(str(refusal))
    return 0


if __name__ == "__main__":
    sys.exit(main())
