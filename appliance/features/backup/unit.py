"""Writes the files of a restore, or puts the old ones back. applianced itself may not write to most of them.

appliance-restore.service runs it as `python3 -m appliance.features.backup.unit`, when applianced has left it an order.
It also runs before applianced starts, and then undoes any restore that was not final.
"""

import json
import os
import socket
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from appliance.config.fallback import Fallback
from appliance.config.history import History
from appliance.config.store import read_text
from appliance.core import files, locations
from appliance.core.errors import Refused
from appliance.core.programs import run
from appliance.features.backup import replacing
from appliance.features.backup.places import service_states
from appliance.features.backup.replacing import ORDER_FILE, UNDO_FILE, Replaced, Write
from appliance.system import image
from appliance.system.seeds import HOST_NAME

_UNNAMED = "appliance"  # what systemd calls an image that has no host name


@contextmanager
def _paused(changed: Iterable[Write | Replaced]) -> Iterator[None]:
    patterns = {service_states()[each.state].units for each in changed if each.state}
    listing = run("systemctl", "list-units", "--plain", "--no-legend", "--state=active", *patterns) if patterns else ""
    if running := [line.split()[0] for line in listing.splitlines()]:
        run("systemctl", "stop", *running)
    try:
        yield
    finally:
        if running:
            run("systemctl", "--no-block", "start", *running)


def _take_identity(daemon: int) -> None:
    """Puts the host name and the host key into force. applianced has a namespace of its own for the name."""
    if not image.is_image():
        return
    stored = files.read_attribute(image.DATA / HOST_NAME.destination)
    socket.sethostname(name := stored or image.kernel_option("systemd.hostname") or _UNNAMED)
    run("systemctl", "--no-block", "try-reload-or-restart", "ssh.service")
    with suppress(FileNotFoundError), Path(f"/proc/{daemon}/ns/uts").open() as namespace:
        os.setns(namespace, os.CLONE_NEWUTS)
        socket.sethostname(name)


def _running_daemon() -> int:
    """Returns the process ID of applianced, or 0."""
    return int(run("systemctl", "show", "--value", "--property=MainPID", "applianced.service"))


def _undo(folder: Path) -> None:
    with _paused(replacing.listed_in(folder / UNDO_FILE)):
        replacing.undo(folder)


def _recover(config_file: Path, run_directory: Path) -> None:
    """Undoes a restore whose applianced has ended."""
    Fallback(config_file).drop()
    (run_directory / locations.RUNNING_CONFIG).unlink(missing_ok=True)
    _undo(config_file.parent)
    _take_identity(0)
    with suppress(Refused):  # Without this revision, the gateway would seem to have run under the backup's name last.
        history = History(config_file)
        history.append(read_text(config_file), history.undoing("restore"))
    print("<4>a restore that was not final has been undone")


def obey(config_file: Path, order_file: Path) -> None:
    """An order has the files to write, or says "undo" or "tidy". One whose applianced has ended counts for nothing."""
    order, folder = json.loads(files.read_attribute(order_file) or "{}"), config_file.parent
    order_file.unlink(missing_ok=True)
    replacing.tidy(folder)
    if order and order["daemon"] == _running_daemon() and order["task"] != "tidy":
        if order["task"] == "undo":
            _undo(folder)
        else:
            with _paused(writes := replacing.from_json(order["task"])):
                # applianced saves the config itself, but an undo must put it back together with the rest.
                replacing.carry_out(folder, writes, watched=[config_file.resolve()])
        _take_identity(order["daemon"])
    if (folder / UNDO_FILE).exists() and not _running_daemon():
        _recover(config_file, order_file.parent)


def main() -> int:
    try:
        obey(locations.CONFIG_FILE, locations.RUN_DIRECTORY / ORDER_FILE)
    except (Refused, OSError) as error:
        print(f"<3>{error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
