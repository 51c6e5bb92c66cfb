"""Copies a new gateway's seeds to the data partition. It runs at boot as `python3 -m appliance.system.provision`.

A seed never replaces a file that is already there. The exception is a password hash on the FAT partition, which is how
an owner recovers from a lost password.
"""

import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from appliance.config.values import parse_host
from appliance.core.errors import Refused
from appliance.core.files import StagedFile, remove
from appliance.core.programs import run
from appliance.system import console, image, password
from appliance.system.seeds import (
    CONFIG,
    HOST_NAME,
    PASSWORD,
    ROOT_KEYS,
    SEEDS,
    Found,
    Seed,
    read_directory,
    read_volume,
)

_LONGEST_HOST_NAME = 64
_VOLUMES = Path("/dev/disk/by-label")
_FAT = "the FAT partition"


def _is_lacking(seed: Seed) -> bool:
    return not (image.DATA / seed.destination).exists()


def _from_urls(faults: dict[Seed, str]) -> Iterator[tuple[str, Found]]:
    options = ((seed, seed.kernel_option) for seed in SEEDS if _is_lacking(seed))
    if urls := {seed: url for seed, option in options if option and (url := image.kernel_option(option))}:
        from appliance.system import netboot

        with netboot.borrowed_network():
            for seed, url in urls.items():
                try:
                    yield url, {seed: netboot.fetch(url)}
                except Refused as refusal:
                    print(f"<2>{refusal}")
                    # The URL is left out, because it may hold a secret and anyone at the console can see this message.
                    faults[seed] = str(refusal).replace(url, f"the URL in {seed.kernel_option}")


def _sources(faults: dict[Seed, str]) -> Iterator[tuple[str, Found]]:
    """Yields each source's name and seeds. If several sources have the same seed, the first wins."""
    if credentials := os.environ.get("CREDENTIALS_DIRECTORY"):
        yield "systemd's credentials", read_directory(Path(credentials), lambda seed: seed.credential)
    for volume in _VOLUMES.glob("cidata", case_sensitive=False):
        with tempfile.TemporaryDirectory() as directory:
            try:
                run("mount", "-o", "ro,nodev,noexec,nosuid", volume, directory)
            except Refused as refusal:
                print(f"<3>cannot read the cidata volume: {refusal}")
                continue
            try:
                yield "the cidata volume", read_volume(Path(directory))
            finally:
                run("umount", directory)
    yield _FAT, read_volume(image.ESP)
    yield from _from_urls(faults)


def adopt(seed: Seed, text: str) -> None:
    if seed is HOST_NAME:
        name = parse_host(text.strip())
        if len(name) > _LONGEST_HOST_NAME:
            raise Refused(f"the host name {name} is longer than {_LONGEST_HOST_NAME} characters")
        socket.sethostname(name)
        text = f"{name}\n"
    elif seed is PASSWORD:
        text = f"{password.parse_hash(text)}\n"
    destination = image.DATA / seed.destination
    StagedFile(destination, text).commit()
    destination.chmod(seed.mode)


def _tell_console(faults: dict[Seed, str]) -> None:
    """Records the faults that must keep the console locked.

    An owner who supplied a password or a key expects the console to be protected, even if a seed could not be used.
    """
    guards = [PASSWORD]
    if not password.is_set():
        guards += [ROOT_KEYS] if _is_lacking(ROOT_KEYS) else [CONFIG]
    StagedFile(console.FAULTS, "".join(f"{faults[seed]}\n" for seed in guards if seed in faults)).commit()


def main() -> int:
    faults: dict[Seed, str] = {}
    for source, found in _sources(faults):
        for seed, text in found.items():
            replaces = seed is PASSWORD and source == _FAT
            if not (replaces or _is_lacking(seed)):
                continue
            try:
                if isinstance(text, Refused):
                    raise text
                adopt(seed, text)
                if replaces:  # If the file stayed, the next boot would undo a later change of the password.
                    remove(image.ESP / seed.file)
                faults.pop(seed, None)
                print(f"took {seed.file} from {source}")
            except Refused as refusal:
                faults[seed] = f"cannot take {seed.file} from {source}: {refusal}"
                print(f"<3>{faults[seed]}")
    _tell_console(faults)
    return 0


if __name__ == "__main__":
    sys.exit(main())
