"""Writes an upgrade to the spare slot, and makes that slot the next to boot.

If the power fails at any step on the way, the running slot is still the one that boots.
"""

import json
import re
from pathlib import Path
from typing import Any

from appliance.core.errors import Refused
from appliance.core.programs import Failed, run
from appliance.system import image, slots
from appliance.system.slots import Record, State

# This reads the whole bundle, which verifies it: every read of a mounted bundle is checked against its signed hashes.
_READ_BUNDLE = 'rauc mount "$1"; dd if="$(findmnt -no SOURCE /run/rauc/bundle)" of=/dev/null bs=1M status=none'
_DAMAGE_CURE = "compare the bundle with its SHA256SUMS"


def check_bundle(bundle: Path) -> str:
    """Returns the bundle's build. Raises Refused unless it is signed with the key that this system trusts."""
    if not bundle.is_file():
        raise Refused(f"there is no file {bundle}", "copy the bundle to /var/tmp first")
    try:
        return str(json.loads(run("rauc", "info", "--output-format=json", bundle.absolute()))["version"])
    except Failed as failure:
        hint = "it must be whole, and built with the same keys/ as this system"
        raise Refused(f"{bundle} is not a bundle that this gateway trusts ({failure.last_line})", hint) from None


def spare_slot(command: str) -> str:
    booted, variables = slots.require_running(command), slots.read_variables()
    if slots.state_of(booted, booted, variables) is State.ON_TRIAL:
        raise Refused("the running system is still on trial", 'wait until "applianctl version" shows it as running')
    return slots.other(booted)


def _check_every_block(bundle: Path) -> None:
    """Verifies the whole bundle.

    RAUC's own `perform-pre-check` misses most damage, because it mistakes a short read for a complete one.
    """
    try:
        # The command gets its own mount namespace, so that the bundle is unmounted however it ends.
        run("unshare", "--mount", "sh", "-ec", _READ_BUNDLE, "sh", bundle.absolute(), timeout=None)
    except Failed as failure:
        message = f"{bundle} was not installed, because it cannot be read whole ({failure.last_line})"
        raise Refused(message, f"both slots are untouched; {_DAMAGE_CURE}") from None


def write_spare(bundle: Path, spare: str) -> None:
    """Verifies the bundle, and installs it in the spare slot.

    RAUC marks the slot unbootable before it writes. Verifying first means that a damaged bundle does not cost the
    system that is in that slot.
    """
    _check_every_block(bundle)
    slots.mark_good(slots.other(spare))
    try:
        run("rauc", "install", bundle.absolute(), timeout=None)
    except Failed as failure:
        reason = re.search("LastError: (.*)", failure.output)
        message = f"{bundle} was not installed: {reason[1] if reason else failure.last_line}"
        raise Refused(message, f"the running system is untouched; {_DAMAGE_CURE}") from None


def previous_build(spare: str) -> str | None:
    [slot] = (each for each in slots.describe() if each["slot"] == spare)
    if slot["state"] is not State.PREVIOUS:
        raise Refused(f"there is no earlier system to go back to: slot {spare} is {slot['state']}")
    return slot["build"]


def try_next(spare: str, build: str | None, status: dict[str, Any]) -> None:
    """Makes the spare slot the next to boot. `status` is the gateway's current one, which the trial compares with."""
    slots.write_record(
        Record(
            builds={spare: build, slots.other(spare): image.build()},
            links_with_ports=[link["name"] for link in status["links"] if link["link_address"]],
            had_sound_config="version" in status and not status["config_problem"],
        )
    )
    run("rauc", "status", "mark-active", "other")
