"""Boots from samples of the data partition and the FAT partition, and collects what the commands show of them."""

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
    slot: str  # The machine boots from this slot.
    time: float  # The disk was last used at this time.
    shown: dict  # The release that wrote the disk showed this.


@contextlib.contextmanager
def machine_with(folder):
    """Enters a machine that has just been switched on with the disk in `folder`. No service has started yet."""
    disk = Disk(folder, **json.loads((folder / "read.json").read_text()))
    with machine():
        for name in PARTITIONS:
            shutil.copytree(folder / name, f"/{name}", dirs_exist_ok=True)
        boot_into(disk.slot)
        yield disk


@contextlib.contextmanager
def started(disk, after=0):
    """Starts applianced and the dataplane, with applianced's clock at `after` seconds past the disk's last use."""
    with gateway.booted(disk.time + after) as services:
        gateway.wait_until_up()
        eventually(lambda: all(group["role"] != "fault" for group in gateway.status()["redundancy"]))
        yield services


def _only(keys, found):
    return found and {key: found[key] for key in keys.split() if key in found}


def show_slots():
    return _only("build slots", applianctl("version"))


def show_gateway():
    """Returns all that the running gateway has read from its disk, except what depends on the time or on wording."""
    status, history = gateway.status(), applianctl("config history")
    # The diff with an empty config warns of each set-mtu and set-mode that the history remembers, and so lists them.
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
    """Returns the events that applianced reads back from the journal when it starts."""
    with journal.journald():
        journal.replay(json.loads((disk.folder / "journal.json").read_text()))
        with gateway.booted(disk.time, **journal.UNDER_SYSTEMD):
            return [event for event in applianctl("events --lines 1000") if event["time"] < disk.time]


def as_released(today, released):
    """Returns the current value without the keys that were added after the release, so that the two can be compared."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {key: as_released(today[key], released[key]) for key in released if key in today}
    if isinstance(today, list) and isinstance(released, list):
        return [*map(as_released, today, released), *today[len(released) :]]
    return today
