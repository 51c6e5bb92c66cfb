"""What a failed test leaves behind."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from .capture import Capture
from .driver import Lab
from .errors import LabError

GATEWAY_STATE = """
    exec 2>&1; set -x
    for table in status links peers routes counters; do timeout 20 applianctl $table; done
    ip address; ip neighbour; cat /etc/appliance/config.yaml"""
HOSTS_STATE = """
    exec 2>&1; set -x
    ip -all netns exec sh -c 'ip -s address; ip neighbour'; dmesg; tail -n 200 /run/sm2/log"""


def save(lab: Lab, captures: Iterable[Capture], destination: Path) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    for console in [*lab.directory.glob("*.log"), *lab.directory.glob("*.stderr")]:
        shutil.copy(console, destination)
    for capture in captures:
        if capture.path.exists():
            capture.save(destination / capture.path.name)
    for name, guest, command in (
        ("journal.txt", lab.gateway, "journalctl --no-pager --output=short-monotonic --lines=5000"),
        ("gateway-state.txt", lab.gateway, GATEWAY_STATE),
        ("hosts-state.txt", lab.hosts, HOSTS_STATE),
    ):
        try:
            text = guest.attempt(command, timeout=120).stdout
        except LabError as error:
            text = f"{error}\n"
        (destination / name).write_text(text, errors="replace")
