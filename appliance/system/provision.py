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

from appliance import features
from appliance.config.values import parse_host
from appliance.core.backups import MAX_BACKUP_SIZE
from appliance.core.errors import Refused
from appliance.core.files import StagedFile, read_attribute, remove
from appliance.core.programs import run
from appliance.system import console, image, password
from appliance.system.seeds import (
    BACKUP,
    BACKUP_PORTS,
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


def _wanted_seeds() -> list[Seed]:
    """A backup is only for a gateway that has no config yet."""
    return [seed for seed in SEEDS if seed not in {BACKUP, BACKUP_PORTS} or _is_lacking(CONFIG)]


def _from_urls(wanted: list[Seed], faults: dict[Seed, str]) -> Iterator[tuple[str, Found]]:
    options = ((seed, seed.kernel_option) for seed in wanted if _is_lacking(seed))
    if urls := {seed: url for seed, option in options if option and (url := image.kernel_option(option))}:
        from appliance.system import netboot

        with netboot.borrowed_network():
            for seed, url in urls.items():
                try:
                    yield (
                        url,
                        {seed: netboot.fetch_bytes(url, MAX_BACKUP_SIZE) if seed is BACKUP else netboot.fetch(url)},
                    )
                except Refused as refusal:
                    print(f"<2>{refusal}")
                    # The URL is left out, because it may hold a secret and anyone at the console can see this message.
                    faults[seed] = str(refusal).replace(url, f"the URL in {seed.kernel_option}")


def _sources(wanted: list[Seed], faults: dict[Seed, str]) -> Iterator[tuple[str, Found]]:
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
    yield from _from_urls(wanted, faults)


def adopt(seed: Seed, text: str | bytes) -> None:
    if seed is HOST_NAME and isinstance(text, str):
        name = parse_host(text.strip())
        if len(name) > _LONGEST_HOST_NAME:
            raise Refused(f"the host name {name} is longer than {_LONGEST_HOST_NAME} characters")
        socket.sethostname(name)
        text = f"{name}\n"
    elif seed is PASSWORD and isinstance(text, str):
        text = f"{password.parse_hash(text)}\n"
    destination = image.DATA / seed.destination
    StagedFile(destination, text).commit()
    destination.chmod(seed.mode)


def _tell_console(faults: dict[Seed, str]) -> None:
    """Records the faults that must keep the console locked.

    An owner who supplied a password, a key or a backup expects the console to be protected, even if that failed.
    """
    guards = [PASSWORD, BACKUP, BACKUP_PORTS]
    if not password.is_set():
        guards += [ROOT_KEYS] if _is_lacking(ROOT_KEYS) else [CONFIG]
    StagedFile(console.FAULTS, "".join(f"{faults[seed]}\n" for seed in guards if seed in faults)).commit()


def _restore_backup(faults: dict[Seed, str]) -> None:
    """The copies are removed even if the backup is refused, so that the next boot takes the mended files."""
    backup, ports = (image.DATA / seed.destination for seed in (BACKUP, BACKUP_PORTS))
    try:
        for unpack in (
            features.collect("first_boot", "unpack") if backup.exists() and BACKUP_PORTS not in faults else ()
        ):
            pairs = (line.partition("#")[0].strip() for line in read_attribute(ports).splitlines())
            for warning in unpack(backup.read_bytes(), [*filter(None, pairs)]):
                print(f"<4>{warning}")
            print("restored the backup")
    except (Refused, OSError) as refusal:
        faults[BACKUP] = f"cannot restore {BACKUP.file}: {' '.join(str(refusal).split())}"
        print(f"<3>{faults[BACKUP]}")
    for each in backup, ports:
        remove(each)


def main() -> int:
    faults: dict[Seed, str] = {}
    wanted = _wanted_seeds()
    for source, found in _sources(wanted, faults):
        for seed, text in found.items():
            replaces = seed is PASSWORD and source == _FAT
            if not (replaces or (seed in wanted and _is_lacking(seed))):
                continue
            try:
                if isinstance(text, Refused):
                    raise text
                adopt(seed, text)
                if replaces:  # If the file stayed, the next boot would undo a later change of the password.
                    remove(image.ESP / seed.file)
                    console.RECOVERING.touch()
                faults.pop(seed, None)
                print(f"took {seed.file} from {source}")
            except Refused as refusal:
                faults[seed] = f"cannot take {seed.file} from {source}: {refusal}"
                print(f"<3>{faults[seed]}")
    _restore_backup(faults)
    _tell_console(faults)
    return 0


if __name__ == "__main__":
    sys.exit(main())
