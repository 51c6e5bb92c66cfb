"""The config on disk. A power cut at any moment leaves the old file or the new one, whole."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from appliance.config.document import MAX_FILE_SIZE, decode
from appliance.errors import Refused


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return decode(file.read(MAX_FILE_SIZE + 1), str(path))
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}") from None


class StagedFile:
    """New contents, written beside the file. What can fail for lack of space fails before anything changes."""

    def __init__(self, path: Path, text: str) -> None:
        self._path = path.resolve()
        self._staged = self._path.with_name(f".{self._path.name}.new")
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            mode = stat.S_IMODE(self._path.stat().st_mode) if self._path.exists() else 0o600
            with self._staged.open("wb") as file:
                os.fchmod(file.fileno(), mode)
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            self.discard()
            raise self._refusal(error) from None

    def commit(self) -> None:
        try:
            self._staged.replace(self._path)
            directory = os.open(self._path.parent, os.O_RDONLY | os.O_DIRECTORY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)
        except OSError as error:
            raise self._refusal(error) from None

    def discard(self) -> None:
        with suppress(OSError):
            self._staged.unlink()

    def _refusal(self, error: OSError) -> Refused:
        return Refused(
            f"cannot save {self._path}: {error.strerror}", "check that its file system has room and is writable"
        )
