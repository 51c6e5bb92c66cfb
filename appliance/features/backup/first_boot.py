"""Restores a backup at the first boot, before applianced runs."""

import socket
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from appliance.core import locations
from appliance.core.errors import Refused
from appliance.core.files import read_attribute
from appliance.features.backup import archive, replacing
from appliance.features.backup.plan import make_plan
from appliance.features.backup.replacing import Write
from appliance.system import image
from appliance.system.seeds import HOST_NAME, SEEDS


def unpack(data: bytes, ports: Sequence[str]) -> list[str]:
    """Writes the backup's files, but none that the gateway has from another seed. It returns warnings."""
    backup = archive.unpack(data, "the backup")
    if name := read_attribute(image.DATA / HOST_NAME.destination):
        backup = replace(backup, host=name)
    plan = make_plan(backup, locations.CONFIG_FILE, ports)
    seeded = {path.resolve() for each in SEEDS if (path := image.DATA / each.destination).exists()}
    writes = [*plan.writes, Write(str(locations.CONFIG_FILE), plan.text.encode())]
    folder = locations.CONFIG_FILE.parent
    try:
        replacing.carry_out(folder, (each for each in writes if Path(each.path).resolve() not in seeded))
        replacing.make_final(folder)
    except (Refused, OSError):
        replacing.undo(folder)
        raise
    replacing.tidy(folder)
    socket.sethostname(plan.host)
    return plan.warnings
