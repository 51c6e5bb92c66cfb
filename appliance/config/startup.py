"""Chooses the config that applianced starts with, even if the config file is missing or invalid."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from appliance.config.gateways import UnknownHost, name_for
from appliance.config.history import History
from appliance.config.model import FORMAT_VERSION, Config
from appliance.config.reader import read_stored_config
from appliance.config.store import read_bytes, read_text
from appliance.config.syntax.document import InvalidConfig, decode, with_unix_line_ends
from appliance.core import locations
from appliance.core.errors import Refused
from appliance.core.files import StagedFile

EMPTY_CONFIG = f"version: {FORMAT_VERSION}\n"


@dataclass(frozen=True, slots=True)
class Loaded:
    text: str = EMPTY_CONFIG
    config: Config = Config()


def load_if_valid(file: Path) -> Loaded | None:
    with suppress(Refused):
        text = read_text(file)
        return Loaded(text, read_stored_config(text, str(file)))
    return None


def choose_config(file: Path, running: Loaded | None) -> tuple[Loaded, str | None]:
    """Returns the config to run, and a complaint if that is not the one in the file.

    `running` is the config that applianced ran before it restarted. It is None at the first start after a boot.
    """
    loaded, complaint = _choose_text(file, running)
    if former := _former_name(file, loaded.config):
        cure = f'put {former} back in /etc/hostname and reboot, or run "applianctl config apply {file}" to change it'
        return Loaded(), f"this gateway ran as {former} but has a partner's name now, so there are no links; {cure}"
    return loaded, complaint


def _former_name(file: Path, config: Config) -> str | None:
    """Returns the partner as which this machine ran last, if any. A wrong host name must not take its addresses."""
    return name_for(History(file).last_host(but=EMPTY_CONFIG), config.member.partners) if config.member else None


def _choose_text(file: Path, running: Loaded | None) -> tuple[Loaded, str | None]:
    if not file.exists():
        instead = "the last good config runs" if running else "there are no links"
        return running or Loaded(), f'there is no {file}, so {instead}; run "applianctl setup" or "config apply FILE"'
    try:
        text = read_text(file)
        return running if running and text == running.text else Loaded(text, read_stored_config(text, str(file))), None
    except InvalidConfig as invalid:
        first = invalid.mistakes[0]
        if isinstance(invalid, UnknownHost) and not (running or _last_good(History(file))):
            return Loaded(), f"{first.file}:{first.line}: {first.message}, so there are no links; {first.hint}"
        fault = f"{first.file}:{first.line}: {first.message}"
    except Refused as refusal:
        fault = refusal.message
    if good := running or _last_good(History(file)):
        cure = 'mend it with "applianctl config edit", or keep what runs with "applianctl config rollback 0"'
        return good, f"{fault}, so the last good config runs; {cure}"
    return Loaded(), f'{fault}, so there are no links; run "applianctl config apply FILE" with a valid config'


def _last_good(history: History) -> Loaded | None:
    """Returns the config that ran last. If that cannot be read it returns None, since an older one may allow more."""
    with suppress(Refused):
        for text in history.texts():
            if text != EMPTY_CONFIG:
                return Loaded(text, read_stored_config(text, "the history"))
    return None


def current_config() -> Config:
    """Returns the config that applianced is running, or will run once it starts."""
    running = load_if_valid(locations.RUN_DIRECTORY / locations.RUNNING_CONFIG)
    if running and not _former_name(locations.CONFIG_FILE, running.config):
        return running.config
    return choose_config(locations.CONFIG_FILE, None)[0].config


def convert_to_utf8(file: Path) -> bool:
    """Rewrites a stored config as UTF-8 if only the first release could read its encoding. Returns whether it did.

    That release took UTF-16 and UTF-32 with or without a byte-order mark, and read anything else but UTF-8 as
    Windows-1252.
    """
    try:
        raw = read_bytes(file)
    except Refused:
        return False
    try:
        text = with_unix_line_ends(raw.decode(json.detect_encoding(raw)))
    except UnicodeDecodeError:
        text = with_unix_line_ends(raw.decode("cp1252", errors="replace"))
    with suppress(Refused):
        if decode(raw, str(file)) == text:
            return False
    try:
        read_stored_config(text, str(file))
    except Refused:
        return False  # This config never ran, and its original bytes may be needed to repair it.
    StagedFile(file, text).commit()
    return True
