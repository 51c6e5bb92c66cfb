"""Writes the files of a restore, or puts the old ones back. applianced itself may not write to most of them.

appliance-restore.service runs it as `python3 -m appliance.features.backup.unit`, when applianced has left it an order.
It also runs before applianced starts, and then undoes any restore that was not final.
"""

import json
import os
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from appliance.config.fallback import Fallback
from appliance.core import files, locations
from appliance.core.errors import Refused
from appliance.core.programs import run
from appliance.features.backup import replacing
from appliance.features.backup.replacing import ORDER_FILE, UNDO_FILE, Write
from appliance.system import image
from appliance.system.seeds import HOST_NAME

_UNNAMED = "appliance"  # what systemd calls an image that has no host name


@contextmanager
def _paused(writes: Sequence[Write]) -> Iterator[None]:
    patterns = {each.units for each in writes if each.units}
    listing = run("systemctl", "list-units", "--plain", "--no-legend", "--state=active", *patterns) if patterns else ""
    if running := [line.split()[0] for line in listing.splitlines()]:
        run("systemctl", "stop", *running)
    try:
        yield
    finally:
        if running:
            run("systemctl", "--no-block", "start", *running)


def _take_identity(daemon: int | None) -> None:
    """Puts the host name and the host key into force. applianced has a namespace of its own for the name."""
    name = (
        files.read_attribute(image.DATA / HOST_NAME.destination) or image.kernel_option("systemd.hostname") or _UNNAMED
    )
    socket.sethostname(name)
    run("systemctl", "--no-block", "try-reload-or-restart", "ssh.service")
    with suppress(FileNotFoundError), Path(f"/proc/{daemon}/ns/uts").open() as namespace:
        os.setns(namespace, os.CLONE_NEWUTS)
        socket.sethostname(name)


def _is_alive(process: int | None) -> bool:
    return process is not None and Path(f"/proc/{process}").exists()


def obey(config_file: Path, order_file: Path) -> None:
    order = json.loads(files.read_attribute(order_file) or "{}")
    order_file.unlink(missing_ok=True)
    undo_file, daemon = config_file.with_name(UNDO_FILE), order.get("daemon")
    if order.get("writes") and _is_alive(daemon):
        writes = replacing.from_json(order["writes"])
        with _paused(writes):
            # applianced saves the config itself, but an undo must put it back together with the rest.
            replacing.remember(undo_file, [*writes, Write(str(config_file.resolve()), None)])
            replacing.carry_out(writes)
    if not (order.get("writes") and _is_alive(daemon)):
        writes = replacing.remembered(undo_file)
        with _paused(writes):
            replacing.carry_out(writes)
        if writes and not _is_alive(daemon):
            Fallback(config_file).drop()
            (order_file.parent / locations.RUNNING_CONFIG).unlink(missing_ok=True)
            print("<4>a restore that was not final has been undone")
        files.remove(undo_file)
    if image.is_image():
        _take_identity(daemon)


def main() -> int:
    try:
        obey(locations.CONFIG_FILE, locations.RUN_DIRECTORY / ORDER_FILE)
    except (Refused, OSError) as error:
        print(f"<3>{error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
