"""Samples of the data partition and the FAT partition, and what the commands show of them."""

import contextlib
import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from tests.released import gateway, journal
from tests.released.machine import boot_into, machine
from tests.released.programs import applianctl
from tests.support.system import eventually

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/names"))
PARTITIONS = "data", "efi"


@dataclass(frozen=True)
class Disk:
    folder: Path
    slot: str  # the one that boots
    time: float  # when it was last used
    shown: dict  # by the release that wrote it


@contextlib.contextmanager
def machine_with(folder):
    """The machine as it is switched on with that disk, before any service starts."""
    disk = Disk(folder, **json.loads((folder / "read.json").read_text()))
    with machine():
        for name in PARTITIONS:
            shutil.copytree(folder / name, f"/{name}", dirs_exist_ok=True)
        boot_into(disk.slot)
        yield disk


@contextlib.contextmanager
def started(disk, after=0):
    """Both services, started so many seconds after the disk was last used."""
    with gateway.booted(disk.time + after) as services:
        gateway.wait_until_up()
        eventually(lambda: all(group["role"] != "fault" for group in gateway.status()["redundancy"]))
        yield services


def _only(keys, found):
    return found and {key: found[key] for key in keys.split() if key in found}


def show_slots():
    return _only("build slots", applianctl("version"))


def show_gateway():
    """All that the running gateway has from its disk, and nothing that depends on the moment or on wording."""
    status, history = gateway.status(), applianctl("config history")
    # The warnings of a config without links quote each set-mtu and set-mode that the history remembers.
    Path("empty.yaml").write_text("version: 1\n")
    warnings = applianctl("config diff empty.yaml", status=1)["warnings"]
    return {
        "config_problem": status["config_problem"],
        "history": history,
        "texts": [applianctl(f"config show {each['revision']}")["text"] for each in history],
        "settings": re.findall(r"set-m\w+ \S+ \w+", " ".join(warnings)),
        "links": [_only("name kind mode addresses", each) for each in status["links"]],
        "unconfirmed": _only("change user", status["unconfirmed"]),
        "redundancy": [_only("id role priority addresses", each) for each in status["redundancy"]],
        "leases": applianctl("leases"),
    }


def show_events(disk):
    """Those that applianced recalls from the journal as it starts."""
    with journal.journald():
        journal.replay(json.loads((disk.folder / "journal.json").read_text()))
        with gateway.booted(disk.time, **journal.UNDER_SYSTEMD):
            return [event for event in applianctl("events --lines 1000") if event["time"] < disk.time]


def as_released(today, released):
    """Today's value without the keys that have been added since, so that the two can be compared."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {key: as_released(today[key], released[key]) for key in released if key in today}
    if isinstance(today, list) and isinstance(released, list):
        return [*map(as_released, today, released), *today[len(released) :]]
    return today
