"""Replaces a set of files whole or not at all. Every function here blocks.

The old contents are first saved in one undo file beside the config. For as long as that exists, the restore is not
final, and the next start of applianced undoes it.
"""

import json
import os
import pwd
import stat
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from appliance.core import files
from appliance.core.files import StagedFile

UNIT = "appliance-restore.service"
UNDO_FILE = ".restore-undo.json"  # in the config's folder
ORDER_FILE = "restore-order.json"  # in the run directory


@dataclass(frozen=True, slots=True)
class Write:
    path: str
    data: bytes | None  # None removes the file.
    mode: int = 0o600
    user: str | None = None  # the owner, if that is not root
    units: str | None = None  # a pattern for the services that must not run meanwhile


def to_json(writes: Iterable[Write]) -> list[dict[str, Any]]:
    return [asdict(x) | {"data": None if x.data is None else b64encode(x.data).decode()} for x in writes]


def from_json(found: Iterable[dict[str, Any]]) -> list[Write]:
    return [Write(**x | {"data": None if x["data"] is None else b64decode(x["data"])}) for x in found]


def _as_it_is(write: Write) -> Write:
    if not (path := Path(write.path)).exists():
        return replace(write, data=None)
    return replace(write, data=path.read_bytes(), mode=stat.S_IMODE(path.stat().st_mode))


def carry_out(writes: Iterable[Write]) -> None:
    """Removes files first, to make room. It passes over a file that is right already, so it can be repeated."""
    for write in sorted(writes, key=lambda each: each.data is not None):
        if _as_it_is(write) == write:
            continue
        if write.data is None:
            files.remove(Path(write.path))
            continue
        new_folders = [each for each in Path(write.path).parents if not each.exists()]
        StagedFile(Path(write.path), write.data, mode=write.mode).commit()
        if write.user:
            owner = pwd.getpwnam(write.user)
            for each in Path(write.path), *new_folders:
                os.chown(each, owner.pw_uid, owner.pw_gid)


def remember(undo_file: Path, writes: Sequence[Write]) -> None:
    StagedFile(undo_file, json.dumps(to_json(map(_as_it_is, writes)))).commit()


def remembered(undo_file: Path) -> list[Write]:
    return from_json(json.loads(undo_file.read_text())) if undo_file.exists() else []
