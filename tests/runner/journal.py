"""Records which tests and stages have run so far.

The journal is kept in files, because several processes share it and it must survive an interruption.
"""

import hashlib
import json
import shutil
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path

VARIABLE = "TEST_JOURNAL"  # This environment variable tells pytest the journal's directory.


@dataclass(frozen=True)
class Entry:
    name: str  # This names a test or a stage.
    is_stage: bool
    seconds: float
    has_passed: bool


def fingerprint(checkout: Path) -> str:
    """Returns a hash of the name, mode and content of every file that git tracks or would offer to add."""
    listing = ["git", "-c", "safe.directory=*", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    digest = hashlib.sha256()
    for name in sorted(subprocess.check_output(listing, cwd=checkout, text=True).split("\0")):
        if (path := checkout / name).is_file():
            digest.update(f"{name} {path.stat().st_mode} ".encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


class Journal:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._entries, self._tree, self._claims = (directory / name for name in ("entries", "tree", "claims"))

    def begin(self, tree: str | None) -> None:
        """Resumes an unfinished run if its tree had the same fingerprint, and otherwise starts a new one."""
        is_same = self._tree.exists() and self._tree.read_text() == tree
        shutil.rmtree(self._claims if is_same else self.directory, ignore_errors=True)
        self._claims.mkdir(parents=True)
        self._entries.touch()
        if tree:
            self._tree.write_text(tree)

    def finish(self) -> None:
        self._tree.unlink(missing_ok=True)

    def add(self, entry: Entry) -> None:
        with self._entries.open("a") as file:
            file.write(json.dumps(asdict(entry)) + "\n")

    def entries(self) -> list[Entry]:
        return [Entry(**json.loads(line)) for line in self._entries.read_text().splitlines()]

    def passed(self) -> set[str]:
        return {entry.name for entry in self.entries() if entry.has_passed}

    def claim(self, name: str) -> bool:
        """Returns True to the first process that claims `name`, and False to all others."""
        try:
            (self._claims / hashlib.sha256(name.encode()).hexdigest()).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True
