"""Renews shim and GRUB under Secure Boot, and replays the disk's writes to see what each power cut would leave."""

import re
import struct
import subprocess
from dataclasses import replace

import pytest

from tests.lab.hardware import Hardware
from tests.lab.paths import IMAGE

from .machines import BUILD, copy_of, sh, start
from .upgrading import LOADER_IS_RENEWED

pytestmark = pytest.mark.slow

NEW = BUILD / "image/work/root/usr/share/appliance/loader/esp/EFI/BOOT"
SECTOR, ESP_START, ESP_SIZE = 512, 2**20, 300 * 2**20
FLUSH, DISCARD = 1, 4


def files_in(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


def loader_on(volume, scratch):
    sh("rm", "-rf", scratch / "BOOT")
    sh("mcopy", "-s", "-i", volume, "::EFI/BOOT", scratch)
    return files_in(scratch / "BOOT")


def make_old(volume, scratch):
    """Gives the disk a loader that boots, but is older and differs in two more files."""
    (scratch / "versions").write_text("grub-efi-amd64-signed 1\nshim-signed 1\n")
    (scratch / "mmx64.efi").write_text("old")
    for_cd = BUILD / "image/base/usr/lib/grub/x86_64-efi-signed/gcdx64.efi.signed"
    (scratch / "grubx64.efi").write_bytes(for_cd.read_bytes())
    sh(
        "mcopy",
        "-o",
        "-i",
        volume,
        *(scratch / name for name in ("versions", "mmx64.efi", "grubx64.efi")),
        "::EFI/BOOT",
    )
    sh("mmd", "-i", volume, "::boot", "::boot/grub")
    sh("mcopy", "-i", volume, NEW.parent / "debian/grub.cfg", "::boot/grub")
    return loader_on(volume, scratch)


def batches_in(log):
    """Returns the writes to the FAT partition as offsets and data, in batches that each end with a flush."""
    batches = [[]]
    with log.open("rb") as file:
        [count] = struct.unpack_from("<16xQ", file.read(SECTOR))
        for _ in range(count):
            sector, length, flags = struct.unpack_from("<QQQ", file.read(SECTOR))
            offset, data = sector * SECTOR - ESP_START, b"" if flags & DISCARD else file.read(length * SECTOR)
            if flags & FLUSH:
                batches.append([])
            elif data and 0 <= offset < ESP_SIZE:
                batches[-1].append((offset, data))
    return [batch for batch in batches if batch]


def power_cuts(volume, batches, order):
    """Replays the writes on the volume, and yields after each. A disk may reorder those between two flushes."""
    with volume.open("r+b", buffering=0) as file:
        for batch in batches:
            for offset, data in order(batch):
                file.seek(offset)
                file.write(data)
                yield
            for offset, data in batch:  # After the flush, the last write to each place counts.
                file.seek(offset)
                file.write(data)


def repaired(volume):
    """Returns a copy of the volume after the initrd's repair, which must leave no fault."""
    sh("cp", "--sparse=always", volume, copy := volume.with_suffix(".repaired"))
    if "STAGED" in sh("mdir", "-b", "-i", copy, "::EFI"):
        subprocess.run(["fsck.vfat", "-a", copy], capture_output=True, check=False)
        subprocess.run(["mdeltree", "-i", copy, "::EFI/STAGED"], capture_output=True, check=False)
    found = subprocess.run(["fsck.vfat", "-n", copy], capture_output=True, text=True, check=False).stdout
    assert not re.search("share clusters|free cluster \\(|beyond|Truncating", found), found
    return copy


def test_no_power_cut_leaves_half_a_loader_and_the_next_boot_finishes_the_renewal(lab, tmp_path):
    disk = copy_of(lab, IMAGE)
    file, log = lab.directory / disk.file, lab.directory / "disk-log"
    log.write_bytes(b"")
    old, new = make_old(f"{file}@@1M", tmp_path), files_in(NEW)
    before, volume, worst = (tmp_path / name for name in ("before", "volume", "worst"))
    sh("dd", f"if={file}", f"of={before}", "bs=1M", "skip=1", "count=300", "conv=sparse")

    gateway = start(lab, Hardware((replace(disk, write_log=log.name),), has_secure_boot=True))
    gateway.guest.run(LOADER_IS_RENEWED)
    lab.crash()

    for order in list, reversed:
        sh("cp", "--sparse=always", before, volume)
        outcomes = []
        for _ in power_cuts(volume, batches_in(log), order):
            found = loader_on(volume, tmp_path)
            assert [found == old, found == new].count(True) == 1
            assert (loader_on(repaired(volume), tmp_path) == found) is True
            outcomes.append(found == new)
            if found == old:
                sh("cp", "--sparse=always", volume, worst)
        assert (outcomes[0], outcomes[-1], outcomes) == (False, True, sorted(outcomes))

    # The gateway boots from the last moment before the swap, and then once more with the new loader.
    assert "STAGED" in sh("mdir", "-b", "-i", worst, "::EFI")
    sh("dd", f"if={worst}", f"of={file}", "bs=1M", "seek=1", "conv=notrunc")
    for _ in range(2):
        gateway = start(lab, Hardware((disk,), has_secure_boot=True))
        gateway.guest.run(LOADER_IS_RENEWED)
