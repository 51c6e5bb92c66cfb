"""Puts a newly installed disk first in the boot menu of a UEFI firmware."""

import re
from pathlib import Path

from appliance.core.programs import run

_LABEL = "IPoIB gateway"
_LOADER = r"\EFI\BOOT\BOOTX64.EFI"


def exists() -> bool:
    return Path("/sys/firmware/efi").exists()


def add(disk: str, erased: list[str]) -> None:
    """Adds an entry for the disk, and removes those of ours that led to the partitions with the UUIDs in `erased`."""
    for number, partition in re.findall(rf"(?m)^Boot(\w{{4}})\*? {_LABEL}\tHD\(1,GPT,([\w-]+),", run("efibootmgr")):
        if partition in erased:
            run("efibootmgr", "--delete-bootnum", "--bootnum", number)
    run("efibootmgr", "--create", "--disk", disk, "--part", 1, "--label", _LABEL, "--loader", _LOADER)
