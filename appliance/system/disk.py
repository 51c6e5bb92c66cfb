"""Writes the image to a disk or a file. The build runs it as `python3 -m appliance.system.disk SYSTEM LOADER FILE`."""

import json
import os
import struct
import sys
from pathlib import Path
from typing import BinaryIO

from appliance.core.errors import Refused
from appliance.core.programs import run

_MB = 2**20
# GRUB finds the slots by their partition numbers. The data partition is last on the disk, so that it can grow.
_TABLE = """
label: gpt
first-lba: {gap}
1: name=esp, type=uefi, start=1MiB, size=300MiB
2: name=root-a, type=4F68BCE3-E8CD-4DB1-96E7-FBCAF984B709, start=301MiB, size=1024MiB
3: name=root-b, type=4F68BCE3-E8CD-4DB1-96E7-FBCAF984B709, start=1325MiB, size=1024MiB
4: name=data, type=linux, start=2349MiB, size=512MiB
5: name=bios, type=21686148-6449-6E6F-744E-656564454649, start={gap}, size=768KiB
"""
_BIOS_START = 64
DISK_BYTES = 2862 * _MB


def write_disk(disk: Path, system: Path, loader: Path, data: Path | None = None) -> None:
    """Partitions the disk and fills it.

    `system` is a file or device that starts with a squashfs. `data` is a directory with the data partition's first
    contents.
    """
    table = _TABLE.format(gap=_BIOS_START)
    run("sfdisk", "--quiet", "--wipe=always", "--no-reread", "--no-tell-kernel", disk, given=table)
    found = json.loads(run("sfdisk", "--json", disk))["partitiontable"]
    sector = found["sectorsize"]
    start, size = ({each["name"]: each[key] * sector for each in found["partitions"]} for key in ("start", "size"))

    shape = "-F", 32, "-S", sector, "-s", 1, "--offset", start["esp"] // sector
    run("mkfs.vfat", "-I", "--mbr=no", "-n", "APPLIANCE", *shape, disk, size["esp"] // 1024)
    run("mcopy", "-s", "-i", f"{disk}@@{start['esp']}", *sorted((loader / "esp").iterdir()), "::")
    contents = ("-d", data) if data else ()
    place = "-b", 4096, "-E", f"offset={start['data']},nodiscard"
    run(
        "mke2fs",
        "-qF",
        "-t",
        "ext4",
        "-T",
        "default",
        "-L",
        "data",
        *place,
        *contents,
        disk,
        f"{size['data'] // 1024}k",
    )
    with disk.open("r+b") as target:
        _copy_system(system, target, start["root-a"], size["root-a"])
        target.seek(start["root-b"])
        target.write(bytes(_MB))  # This wipes the start of any earlier system in slot b, so that it cannot be booted.
        if sector == 512:  # No BIOS boots from a disk with larger sectors.
            _write_bios_loader(loader, target)
        target.flush()
        os.fsync(target.fileno())


def _copy_system(system: Path, target: BinaryIO, start: int, room: int) -> None:
    with system.open("rb") as source:
        magic, used = struct.unpack("<4s36xQ", source.read(48))
        if magic != b"hsqs" or used > room:
            raise Refused(f"{system} holds no system that fits a slot")
        source.seek(0)
        target.seek(start)
        target.writelines(source.read(_MB) for _ in range(0, used, _MB))


def _write_bios_loader(loader: Path, target: BinaryIO) -> None:
    """Installs GRUB for BIOS, and tells each stage the sector of the next. grub-bios-setup cannot work on a file."""
    first, core = (bytearray((loader / name).read_bytes()) for name in ("boot.img", "core.img"))
    struct.pack_into("<Q", first, 0x5C, _BIOS_START)
    first[0x66:0x68] = b"\x90\x90"  # This turns on GRUB's workaround for a BIOS that takes the disk for a floppy.
    struct.pack_into("<Q", core, 0x1F4, _BIOS_START + 1)
    target.seek(0)
    target.write(first[:440])
    target.seek(_BIOS_START * 512)
    target.write(core)


if __name__ == "__main__":
    squashfs, loader_directory, file = map(Path, sys.argv[1:])
    with file.open("wb") as empty:
        empty.truncate(DISK_BYTES)
    write_disk(file, squashfs, loader_directory)
