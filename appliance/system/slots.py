"""Reads the state of the two slots from GRUB's variables and from the record that an upgrade leaves.

RAUC maintains the variable ORDER and each slot's OK. GRUB sets a slot's TRY when it boots that slot, unless the
variable `proven` names it, and does not choose a slot whose TRY is set. Only a successful trial clears TRY.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from enum import StrEnum
from pathlib import Path

from appliance.core.errors import Refused
from appliance.system import image

NAMES = "a", "b"
LOADER_FAULT = Path("/run/appliance-loader.fault")  # This says why shim and GRUB could not be renewed at this boot.


class State(StrEnum):
    RUNNING = "running"
    ON_TRIAL = "on trial"
    NEXT = "next"
    PREVIOUS = "previous"
    FAILED = "failed"
    EMPTY = "empty"


@dataclass(frozen=True, slots=True)
class Record:
    builds: dict[str, str | None] = field(default_factory=dict)  # the build in each slot
    # The next two fields record what worked before the reboot, and so must work after it.
    links_with_ports: list[str] = field(default_factory=list)
    had_sound_config: bool = False
    failure: str | None = None


def read_record() -> Record:
    """Reads the record of the last upgrade. It ignores unknown fields, since another release may have written it."""
    with suppress(OSError, ValueError, AttributeError):
        found = json.loads((image.DATA / "upgrade.json").read_text())
        return Record(**{each.name: found[each.name] for each in fields(Record) if each.name in found.keys()})  # noqa: SIM118
    return Record()


def write_record(record: Record) -> None:
    from appliance.core.files import StagedFile

    StagedFile(image.DATA / "upgrade.json", json.dumps(asdict(record)), like=image.DATA / "machine-id").commit()


def read_variables() -> dict[str, str]:
    """Returns GRUB's variables, or an empty dict if they have been lost."""
    with suppress(OSError):
        lines = (image.ESP / "grub/grubenv").read_text(errors="replace").splitlines()
        return dict(line.split("=", 1) for line in lines if "=" in line and not line.startswith("#"))
    return {}


def mark_good(slot: str) -> None:
    from appliance.core.programs import run

    file, settings = image.ESP / "grub/grubenv", [f"{slot}_OK=1", f"{slot}_TRY=0", f"proven={slot}"]
    if "ORDER" not in read_variables():
        run("grub-editenv", file, "create")
        settings += [f"ORDER={slot} {other(slot)}", f"{other(slot)}_OK=0", f"{other(slot)}_TRY=0"]
    run("grub-editenv", file, "set", *settings)


def running() -> str | None:
    return image.kernel_option("rauc.slot") if image.is_image() and not image.is_write_protected() else None


def require_running(command: str) -> str:
    image.require_image(command, "use apt or pip")
    if (slot := running()) is None:
        hint = 'replace the image that it boots from, or put it on a disk with "applianctl install DISK"'
        raise Refused(f"{command} needs a disk that it can write, and this gateway runs from memory", hint)
    return slot


def other(slot: str) -> str:
    return NAMES[1 - NAMES.index(slot)]


def state_of(slot: str, booted: str, variables: dict[str, str]) -> State:
    was_tried = variables.get(f"{slot}_TRY") == "1"
    if slot == booted:
        return State.ON_TRIAL if was_tried else State.RUNNING
    if variables.get(f"{slot}_OK") != "1":
        return State.EMPTY
    if was_tried:
        return State.FAILED
    return State.NEXT if variables.get("ORDER", "").startswith(slot) else State.PREVIOUS


def describe() -> list[dict[str, str | None]]:
    if (booted := running()) is None:
        return []
    variables, record = read_variables(), read_record()
    described: list[dict[str, str | None]] = []
    for slot in NAMES:
        state = state_of(slot, booted, variables)
        build = image.build() if slot == booted else None if state is State.EMPTY else record.builds.get(slot)
        failure = record.failure or "it did not finish booting" if state is State.FAILED else None
        described.append({"slot": slot, "state": state, "build": build, "failure": failure})
    return described


def warnings(described: list[dict[str, str | None]]) -> list[str]:
    found = []
    for slot in described:
        what = f"{slot['build'] or 'the system'} in slot {slot['slot']}"
        if slot["state"] is State.FAILED:
            found.append(f"upgrade: {what} was rolled back, because {slot['failure']}")
        elif slot["state"] is State.NEXT:
            found.append(f"upgrade: {what} will be tried at the next reboot")
        elif slot["state"] is State.ON_TRIAL:
            found.append(f"upgrade: {what} is on trial, and a reboot now would roll it back")
    with suppress(FileNotFoundError):
        found.append(f"upgrade: the boot loader was not renewed, because {LOADER_FAULT.read_text()}")
    return found
