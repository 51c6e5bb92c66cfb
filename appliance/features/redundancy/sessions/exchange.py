"""Defines the files in the run directory through which applianced and the relay talk. Only root can read them."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

UNIT = "appliance-sessions"
PLAN = f"{UNIT}.json"  # The relay is restarted when this changes.
PARTNERS = "sessions-partners.json"
REPORT = "sessions-report.json"

type Partners = Mapping[str, list[str]]  # the addresses at which each partner may be reached, by its identity


@dataclass(frozen=True, slots=True)
class Plan:
    root_key: str = field(repr=False)
    identity: str
    virtual: list[str]  # While the gateway has one of these addresses, it is a master and sends its flows.

    def encode(self) -> str:
        return json.dumps(asdict(self))


@dataclass(frozen=True, slots=True)
class Progress:
    """How far the relay is with one partner. The times here and in `Report` are those of the monotonic clock."""

    is_connected: bool = False
    confirmed: float = 0.0  # The partner's kernel has all the flows that we had at this time.
    is_learning: bool = False  # The partner is a master, and its flows are arriving.
    has_learnt: bool = False  # The partner is a master, and our kernel has all its flows.


@dataclass(frozen=True, slots=True)
class Report:
    time: float
    badge: str  # This shows which key and identity the relay runs with.
    partners: Mapping[str, Progress]
    sent_bytes: int = 0
    received_bytes: int = 0
    without_vrf: int = 0  # the partners' records that were dropped because we lack their VRF
    refused: int = 0  # those that Linux did not take


def _write(file: Path, value: object) -> None:
    staged = file.with_suffix(".new")
    with open(staged, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as output:
        json.dump(value, output)
    staged.replace(file)


def read_plan(directory: Path) -> Plan:
    return Plan(**json.loads((directory / PLAN).read_text()))


def write_partners(directory: Path, partners: Partners) -> None:
    _write(directory / PARTNERS, partners)


def read_partners(directory: Path) -> Partners:
    try:
        return dict(json.loads((directory / PARTNERS).read_text()))
    except (OSError, ValueError):
        return {}


def write_report(directory: Path, report: Report) -> None:
    _write(directory / REPORT, asdict(report))


def read_report(directory: Path) -> Report | None:
    try:
        said = json.loads((directory / REPORT).read_text())
        return Report(**said | {"partners": {name: Progress(**each) for name, each in said["partners"].items()}})
    except (OSError, ValueError, TypeError, KeyError):
        return None
