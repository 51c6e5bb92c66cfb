"""The first boot: python3 -m appliance.system.provision. Nothing that the data partition has is ever replaced."""

import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from appliance.config.store import StagedFile
from appliance.config.values import parse_host
from appliance.errors import Refused
from appliance.programs import run
from appliance.system import image
from appliance.system.seeds import HOST_NAME, SEEDS, Seed, read_directory, read_volume

_LONGEST_HOST_NAME = 64


def _is_lacking(seed: Seed) -> bool:
    return not (image.DATA / seed.destination).exists()


def _from_urls() -> Iterator[tuple[str, dict[Seed, str]]]:
    options = ((seed, seed.kernel_option) for seed in SEEDS if _is_lacking(seed))
    if urls := {seed: url for seed, option in options if option and (url := image.kernel_option(option))}:
        from appliance.system import netboot

        with netboot.borrowed_network():
            for seed, url in urls.items():
                try:
                    yield url, {seed: netboot.fetch(url)}
                except Refused as refusal:
                    print(f"<2>{refusal}")


def _sources() -> Iterator[tuple[str, dict[Seed, str]]]:
    """The first that has a seed wins."""
    if credentials := os.environ.get("CREDENTIALS_DIRECTORY"):
        yield "systemd's credentials", read_directory(Path(credentials), lambda seed: seed.credential)
    for volume in Path("/dev/disk/by-label").glob("cidata", case_sensitive=False):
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
    yield "the FAT partition", read_volume(image.ESP)
    yield from _from_urls()


def adopt(seed: Seed, text: str) -> None:
    if seed is HOST_NAME:
        name = parse_host(text.strip())
        if len(name) > _LONGEST_HOST_NAME:
            raise Refused(f"the host name {name} is longer than {_LONGEST_HOST_NAME} characters")
        socket.sethostname(name)
        text = f"{name}\n"
    destination = image.DATA / seed.destination
    StagedFile(destination, text).commit()
    destination.chmod(seed.mode)


def main() -> int:
    for source, found in _sources():
        for seed in filter(_is_lacking, found):
            try:
                adopt(seed, found[seed])
                print(f"took {seed.file} from {source}")
            except Refused as refusal:
                print(f"<3>cannot take {seed.file} from {source}: {refusal}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
