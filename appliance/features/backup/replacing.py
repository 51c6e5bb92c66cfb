"""Replaces a set of files whole or not at all. Every function here blocks.

The old files stay as hard links beside the new ones, so putting them back needs no room on the disk. An undo file in
the config's folder lists them. For as long as that exists, the restore is not final.
"""

import json
import os
import pwd
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from appliance.core import files
from appliance.core.files import StagedFile
from appliance.features.backup.places import service_states

UNIT = "appliance-restore.service"
UNDO_FILE, DONE_FILE = ".restore-undo.json", ".restore-done.json"  # Renaming the first makes a restore final.
ORDER_FILE = "restore-order.json"  # in the run directory


@dataclass(frozen=True, slots=True)
class Write:
    path: str
    data: bytes | None  # None removes the file.
    mode: int = 0o600
    state: str | None = None  # If the file is a service's, this names its ServiceState.


@dataclass(frozen=True, slots=True)
class Replaced:
    path: str
    existed: bool
    state: str | None = None
    # A service goes on writing to its file. So an undo takes these lines out again, and leaves what is new.
    added: Sequence[str] = ()

    @property
    def old_file(self) -> Path:
        return Path(self.path).with_name(f".{Path(self.path).name}.old")


def to_json(writes: Iterable[Write]) -> list[dict[str, Any]]:
    return [asdict(x) | {"data": None if x.data is None else b64encode(x.data).decode()} for x in writes]


def from_json(found: Iterable[dict[str, Any]]) -> list[Write]:
    return [Write(**x | {"data": None if x["data"] is None else b64decode(x["data"])}) for x in found]


def listed_in(file: Path) -> list[Replaced]:
    return [Replaced(**each) for each in json.loads(file.read_text())] if file.exists() else []


def _lines(path: Path) -> list[str]:
    return path.read_text("latin-1").splitlines(keepends=True) if path.exists() else []


def _prepare(write: Write) -> tuple[Write, Replaced]:
    path = Path(write.path)
    if write.state is None:
        return write, Replaced(write.path, path.exists())
    own = _lines(path)
    merged = service_states()[write.state].merge("".join(own).encode("latin-1"), write.data or b"")
    added = sorted({*merged.decode("latin-1").splitlines(keepends=True)} - {*own})
    return replace(write, data=merged), Replaced(write.path, path.exists(), write.state, added)


def _write(write: Write) -> None:
    path = Path(write.path)
    if write.data is None:
        files.remove(path)
        return
    new_folders = [each for each in path.parents if not each.exists()]
    StagedFile(path, write.data, mode=write.mode).commit()
    if write.state:
        owner = pwd.getpwnam(service_states()[write.state].user)
        for each in path, *new_folders:
            os.chown(each, owner.pw_uid, owner.pw_gid, follow_symlinks=False)


def carry_out(folder: Path, writes: Iterable[Write], watched: Iterable[Path] = ()) -> None:
    """An undo also puts back the `watched` files, which someone else is about to write."""
    prepared = [*map(_prepare, writes)]
    replaced = [*(each for _, each in prepared), *(Replaced(str(path), path.exists()) for path in watched)]
    for each in replaced:
        each.old_file.unlink(missing_ok=True)
    StagedFile(folder / UNDO_FILE, json.dumps([*map(asdict, replaced)])).commit()
    for each in (each for each in replaced if each.existed and not each.state):
        each.old_file.hardlink_to(each.path)
    os.sync()
    for write, _ in prepared:
        _write(write)


def undo(folder: Path) -> None:
    """This can be cut short and repeated."""
    for each in listed_in(folder / UNDO_FILE):
        path = Path(each.path)
        if each.state and path.exists():
            added = set(each.added)
            left = "".join(line for line in _lines(path) if line not in added)
            path.write_text(left, "latin-1")  # in place, as the service does
            if not (left or each.existed):
                files.remove(path)
        elif each.old_file.exists():
            files.move(each.old_file, path)
            each.old_file.unlink(missing_ok=True)  # A rename between two links of one file leaves both.
        elif not each.existed and path.exists():
            files.remove(path)
    files.remove(folder / UNDO_FILE)


def make_final(folder: Path) -> None:
    files.move(folder / UNDO_FILE, folder / DONE_FILE)


def tidy(folder: Path) -> None:
    """Removes the old files of a restore that is final."""
    for each in listed_in(folder / DONE_FILE):
        each.old_file.unlink(missing_ok=True)
    (folder / DONE_FILE).unlink(missing_ok=True)
