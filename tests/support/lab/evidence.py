"""Saves the consoles, journals, captures and state of the lab when a test fails."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import pytest

from tests.lab.capture import Capture
from tests.lab.driver import Lab
from tests.lab.errors import LabError
from tests.support import failures

JOURNAL = "journalctl --no-pager --output=short-monotonic --lines=5000"
GATEWAY_STATE = """
    exec 2>&1; set -x
    for table in status links peers routes counters; do timeout 20 applianctl $table; done
    ip address; ip neighbour; cat /etc/appliance/config.yaml"""
HOSTS_STATE = """
    exec 2>&1; set -x
    ip -all netns exec sh -c 'ip -s address; ip neighbour'; dmesg; tail -n 200 /run/sm2/log"""


def attach(report: pytest.TestReport, item: pytest.Item, lab: Lab, *captures: Capture) -> pytest.TestReport:
    if report.failed and lab.directory.exists():
        destination = failures.new_directory(f"{item.name}-{report.when}")
        (destination / "failure.txt").write_text(report.longreprtext)
        save(lab, captures, destination)
        report.sections.append(("lab", f"Consoles, journal and captures are in {destination}"))
    return report


def save(lab: Lab, captures: Iterable[Capture], destination: Path) -> None:
    for console in [*lab.directory.glob("*.log"), *lab.directory.glob("*.stderr")]:
        shutil.copy(console, destination)
    for capture in captures:
        if capture.path.exists():
            capture.save(destination / capture.path.name)
    second = [("journal2.txt", lab.gateway2, JOURNAL), ("gateway2-state.txt", lab.gateway2, GATEWAY_STATE)]
    for name, guest, command in (
        *(second if lab.is_pair else ()),
        ("journal.txt", lab.gateway, JOURNAL),
        ("gateway-state.txt", lab.gateway, GATEWAY_STATE),
        ("hosts-state.txt", lab.hosts, HOSTS_STATE),
    ):
        try:
            text = guest.attempt(command, timeout=120).stdout
        except LabError as error:
            text = f"{error}\n"
        (destination / name).write_text(text, errors="replace")
