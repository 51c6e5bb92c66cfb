"""Reads config files, and saves a copy of one that was edited by hand before it is overwritten."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from appliance.config.syntax.document import MAX_FILE_SIZE, decode, within_size
from appliance.core.errors import Refused
from appliance.core.files import StagedFile, is_private
from appliance.core.secrets import holds_secrets


def unreadable(path: Path, error: OSError) -> Refused:
    """Our services run as root, but without its right to read everything, which nobody would guess."""
    is_confined = isinstance(error, PermissionError) and os.geteuid() == 0
    hint = "make root its owner, and keep it in /etc/appliance" if is_confined else None
    return Refused(f"cannot read {path}: {error.strerror}", hint)


def read_bytes(path: Path, most: int = MAX_FILE_SIZE) -> bytes:
    try:
        with path.open("rb") as file:
            return within_size(file.read(most + 1), str(path), most)
    except OSError as error:
        raise unreadable(path, error) from None


def read_text(path: Path) -> str:
    return decode(read_bytes(path), str(path))


def exposes_secrets(path: Path, text: str) -> bool:
    return not is_private(path) and holds_secrets(text)


def guard_secrets(path: Path, text: str) -> None:
    """Closes the config file to other users if its text has secrets."""
    if exposes_secrets(path, text):
        with suppress(OSError):  # The file is replaced by one of our own at the next change.
            path.chmod(0o600)


class IncludedFiles:
    """The site's own files, as they were when the config was applied. A later edit of one has not been checked."""

    def __init__(self) -> None:
        self._contents: dict[str, bytes] = {}

    def read(self, file: str) -> bytes:
        if file not in self._contents:
            self._contents[file] = read_bytes(Path(file))
        return self._contents[file]


def set_aside(path: Path, known: Collection[str], dry_run: bool = False) -> Path | None:
    """Copies a file that is about to be replaced, unless its text is one of `known`. Returns the path of the copy."""
    try:
        raw = read_bytes(path)
    except Refused:
        return None
    with suppress(Refused):  # A file that cannot be decoded is copied too.
        if decode(raw, str(path)) in known:
            return None
    copy = path.with_name(f"{path.name}.unapplied")
    if not dry_run:
        StagedFile(copy, raw).commit()
    return copy
