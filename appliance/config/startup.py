"""Which config runs after a start, when the file may be missing or spoilt."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from appliance.config.document import InvalidConfig
from appliance.config.history import History
from appliance.config.model import FORMAT_VERSION, Config
from appliance.config.reader import read_stored_config
from appliance.config.store import read_text
from appliance.errors import Refused

EMPTY_CONFIG = f"version: {FORMAT_VERSION}\n"


@dataclass(frozen=True, slots=True)
class Loaded:
    text: str = EMPTY_CONFIG
    config: Config = Config()  # noqa: RUF009 - it is frozen


def load_if_sound(file: Path) -> Loaded | None:
    with suppress(Refused):
        text = read_text(file)
        return Loaded(text, read_stored_config(text, str(file)))
    return None


def choose_config(file: Path, running: Loaded | None) -> tuple[Loaded, str | None]:
    """`running` is what has run since the boot. Also returns why the file is not what runs."""
    if not file.exists():
        instead = "the last good config runs" if running else "there are no links"
        return running or Loaded(), f'there is no {file}, so {instead}; run "applianctl setup" or "config apply FILE"'
    try:
        text = read_text(file)
        return running if running and text == running.text else Loaded(text, read_stored_config(text, str(file))), None
    except InvalidConfig as invalid:
        first = invalid.mistakes[0]
        fault = f"{first.file}:{first.line}: {first.message}"
    except Refused as refusal:
        fault = refusal.message
    if good := running or _last_good(History(file)):
        cure = 'mend it with "applianctl config edit", or keep what runs with "applianctl config rollback 0"'
        return good, f"{fault}, so the last good config runs; {cure}"
    return Loaded(), f'{fault}, so there are no links; run "applianctl config apply FILE" with a sound one'


def _last_good(history: History) -> Loaded | None:
    """The config that ran last. If that cannot be read, none runs, since an older one may forbid less."""
    with suppress(Refused):
        for text in history.texts():
            if text != EMPTY_CONFIG:
                return Loaded(text, read_stored_config(text, "the history"))
    return None
