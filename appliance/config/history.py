"""Keeps the configs that have run, in a directory beside the config file.

Each file there is a valid config. Its first line is a comment that says who made the change, how and when.
"""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path

from appliance.config import edit, gateways, values
from appliance.config.model import Config
from appliance.core.errors import Refused
from appliance.core.files import StagedFile

MAX_REVISIONS = 100
_MAX_BYTES = 48 * 2**20
_UNDO = "undo of the unconfirmed"


@dataclass(frozen=True, slots=True)
class Setting:
    """A change made by set-mtu, set-mode or set-rate. A copy of the config that is kept elsewhere does not have it."""

    target: str
    key: edit.SizeKey
    value: str
    vrf: str | None = None

    def __str__(self) -> str:
        return f"set-{self.key} {self.target} {self.value}" + (f" --vrf {self.vrf}" if self.vrf else "")


def settings_in_effect(config: Config, settings: Sequence[Setting]) -> tuple[Setting, ...]:
    """Returns the settings that the config agrees with. It passes over the rules only once, for all the settings."""
    targets = [values.parse_target(each.target) for each in settings]
    matches = {target for target in targets if not isinstance(target, str)}
    rules = {(rule.vrf, rule.match): rule for rule in (config.rules if matches else ()) if rule.match in matches}
    return tuple(
        each
        for each, target in zip(settings, targets, strict=True)
        if edit.setting(config.link(target) if isinstance(target, str) else rules.get((each.vrf, target)), each.key)
        == each.value
    )


@dataclass(frozen=True, slots=True)
class Entry:
    action: str
    user: str | None = None
    settings: tuple[Setting, ...] = ()  # all that were made since a whole config was last applied
    time: float = field(default_factory=time.time)
    host: str = field(default_factory=gateways.host_name)  # empty in a revision of an earlier release

    @property
    def is_undo(self) -> bool:
        return self.action.startswith(_UNDO)


class History:
    """The stored revisions, of which number 0 is the latest. A file that cannot be read is skipped."""

    def __init__(self, config_file: Path) -> None:
        self._directory = config_file.resolve().with_name("history")

    def entries(self) -> list[Entry]:
        return [entry for path in self._files() if (entry := _read_entry(path))]

    def revision(self, number: int) -> tuple[Entry, str]:
        readable = ((entry, path) for path in self._files() if (entry := _read_entry(path)))
        found = list(islice(readable, number + 1 if 0 <= number < MAX_REVISIONS else None))
        if not 0 <= number < len(found):
            reach = f"goes back to revision {len(found) - 1}" if len(found) > 1 else "holds no earlier config"
            raise Refused(f"there is no revision {number}: the history {reach}", 'see "applianctl config history"')
        entry, path = found[number]
        return entry, _read_text(path)

    def texts(self) -> Iterator[str]:
        """Yields the text of each revision, latest first. Here a file that cannot be read raises Refused."""
        return map(_read_text, self._files())

    def last_host(self, but: str) -> str:
        """Returns what this host was called when it last ran a config, not counting revisions with the text `but`."""
        for path in self._files():
            with suppress(Refused):
                if (entry := _read_entry(path)) and _read_text(path) != but:
                    return entry.host
        return ""

    @property
    def settings(self) -> tuple[Setting, ...]:
        return next((entry.settings for path in self._files() if (entry := _read_entry(path))), ())

    def undoing(self, action: str) -> Entry:
        earlier = self.entries()[1:2]
        return Entry(f'{_UNDO} "{action}"', settings=earlier[0].settings if earlier else ())

    def stage(self, text: str, entry: Entry) -> StagedFile:
        files = self._files()
        number = int(files[0].stem) + 1 if files else 1
        # After a return to an earlier release, a setting with a `vrf` would make its revision unreadable.
        settings = [{name: value for name, value in asdict(each).items() if value} for each in entry.settings]
        heading = json.dumps(asdict(entry) | {"settings": settings})
        return StagedFile(self._directory / f"{number:08}.yaml", f"# {heading}\n{text}")

    def catch_up(self, text: str, entry: Entry) -> None:
        """Adds the text as revision 0, unless revision 0 already has that text."""
        with suppress(Refused):
            if self.revision(0)[1] == text:
                return
        self.append(text, entry)

    def append(self, text: str, entry: Entry) -> None:
        self.stage(text, entry).commit()
        self.trim()

    def stored(self) -> dict[str, bytes]:
        """Returns each revision's file, by its name."""
        return {path.name: path.read_bytes() for path in self._files() if _read_entry(path)}

    def merged_with(self, revisions: Iterable[bytes]) -> dict[Path, bytes | None]:
        """Returns the files to write, and None for those to remove, so that the history gains these revisions.

        They are sorted in by their times, but the config that runs stays the latest.
        """
        own, files = list(self.stored().values()), self._files()
        entries = {data: entry for data in (*own, *revisions) if (entry := _parse_entry(data.partition(b"\n")[0]))}
        if len(entries) == len(set(own)):
            return {}
        latest = own[:1]
        ordered = [*sorted((x for x in entries if x not in latest), key=lambda data: entries[data].time), *latest]
        numbered = enumerate(ordered[-MAX_REVISIONS:], int(files[0].stem) + 1 if files else 1)
        return dict.fromkeys(files) | {self._directory / f"{number:08}.yaml": data for number, data in numbered}

    def trim(self) -> None:
        size = 0
        for number, path in enumerate(self._files()):
            with suppress(OSError):
                size += path.stat().st_size
                if number >= MAX_REVISIONS or (size > _MAX_BYTES and number > 1):
                    path.unlink()

    def _files(self) -> list[Path]:
        return sorted(self._directory.glob(f"{'[0-9]' * 8}.yaml"), reverse=True)


def _read_text(path: Path) -> str:
    try:
        return path.read_text().partition("\n")[2]
    except (OSError, ValueError) as error:
        raise Refused(f"cannot read {path}: {error}") from None


def _read_entry(path: Path) -> Entry | None:
    try:
        with path.open("rb") as file:
            return _parse_entry(file.readline())
    except OSError:
        return None


def _parse_entry(heading: bytes) -> Entry | None:
    try:
        found = json.loads(heading.removeprefix(b"# "))
        settings = tuple(Setting(**each) for each in found["settings"])
        return Entry(found["action"], found["user"], settings, float(found["time"]), str(found.get("host", "")))
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
