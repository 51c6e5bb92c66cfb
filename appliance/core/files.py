"""Saves files so that a power cut at any moment leaves either the complete old file or the complete new one."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from appliance.core.errors import Refused


def move(source: Path, destination: Path) -> None:
    """Renames a file within its directory, and syncs the directory. This works even if the disk is full."""
    try:
        source.replace(destination)
        _sync(destination.parent)
    except OSError as error:
        raise _refusal(destination, error) from None


def remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
        _sync(path.parent)
    except OSError as error:
        raise _refusal(path, error) from None


class StagedFile:
    """New contents for a file, which wait in a temporary file beside it until `commit` puts them in place.

    If the disk is full, the constructor fails, and the file itself has not changed.
    """

    def __init__(self, path: Path, contents: str | bytes, like: Path | None = None, mode: int | None = None) -> None:
        """The new file gets `mode`, or else the permissions of `like`, or else those of the old file."""
        self._path = path.resolve()
        self._staged = self._path.with_name(f".{self._path.name}.new")
        model = like or self._path
        try:
            if not self._path.parent.exists():
                self._path.parent.mkdir(parents=True)
                _sync(self._path.parent.parent)
            mode = mode or (stat.S_IMODE(model.stat().st_mode) if model.exists() else 0o600)
            self._staged.unlink(missing_ok=True)  # A link that someone has left there must not be followed.
            with self._staged.open("xb") as file:
                os.fchmod(file.fileno(), mode)
                file.write(contents.encode() if isinstance(contents, str) else contents)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            self.discard()
            raise _refusal(self._path, error) from None

    def commit(self) -> None:
        move(self._staged, self._path)

    def discard(self) -> None:
        with suppress(OSError):
            self._staged.unlink()


def _sync(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _refusal(path: Path, error: OSError) -> Refused:
    return Refused(f"cannot save {path}: {error.strerror}", "check that its file system has room and is writable")


def is_private(path: Path) -> bool:
    with suppress(OSError):
        return not path.stat().st_mode & 0o077
    return True


def read_attribute(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
