"""Records and replays the journal of a `machine`.

Samples keep only the entries, because journal files are megabytes long and contain the name of the build machine.
"""

import contextlib
import json
import subprocess
from pathlib import Path

from systemd import journal

from tests.support.system import eventually, sh

# With this in its environment, applianced writes to the journal and recalls its events from there.
UNDER_SYSTEMD = {"JOURNAL_STREAM": "0:0"}


@contextlib.contextmanager
def journald():
    with subprocess.Popen(["/usr/lib/systemd/systemd-journald"], stderr=subprocess.DEVNULL) as server:
        try:
            eventually(Path("/run/systemd/journal/socket").exists)
            yield
        finally:
            server.kill()


def entries():
    """Returns applianced's entries, without the fields that journald and its library add."""
    lines = sh("journalctl --sync && journalctl --identifier=applianced --output=json").splitlines()
    found = (sorted(json.loads(line).items()) for line in lines)
    return [{key: value for key, value in each if not key.startswith(("_", "CODE_"))} for each in found]


def replay(stored):
    for entry in stored:
        journal.sendv(*(f"{key}={value}" for key, value in entry.items()))
    eventually(lambda: len(entries()) == len(stored))
