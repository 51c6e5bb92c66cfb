"""Decides whether the image's console is open, asks for a password, or is locked."""

from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path

from appliance.config.history import History
from appliance.config.model import Config
from appliance.core import locations
from appliance.core.errors import Refused
from appliance.core.programs import Failed, run
from appliance.system import image, password

# Provisioning writes this file when it ends. It has a line for each seed that should have protected the console, but
# could not be used.
FAULTS = Path("/run/appliance-provision.faults")
# This file exists if this boot has taken root's password from the FAT partition. Whoever can write there owns the
# machine, so root may then use the console whatever the config says.
RECOVERING = Path("/run/appliance-provision.recovering")


class Access(Enum):
    OPEN = auto()  # The gateway has no owner yet.
    PASSWORD = auto()
    NEW_PASSWORD = auto()
    LOCKED_FOR_SSH = auto()  # The owner can set a password over ssh, so nobody else may set one here.
    LOCKED_BY_FAULT = auto()
    LOCKED_FOR_USERS = auto()  # The gateway belongs to its named users.


def has_root_key() -> bool:
    """Returns whether root has an ssh key. If that cannot be checked it says yes, which keeps the console locked."""
    try:
        return _holds_key(image.ROOT_KEYS.read_text(errors="replace"))
    except FileNotFoundError:
        return False
    except (OSError, Refused):
        return True


@lru_cache(maxsize=1)
def _holds_key(text: str) -> bool:
    try:
        run("ssh-keygen", "-l", "-f", "-", given=text)
    except Failed as failure:
        if "is not a public key file" in failure.output:
            return False
        raise
    return True


def faults() -> list[str]:
    with suppress(FileNotFoundError):
        return FAULTS.read_text().splitlines()
    return [] if password.is_set() else ["the first boot's files have not been read; boot the gateway normally"]


def access(config: Config) -> Access:
    """Returns what the console requires of root."""
    if not (config.admits_root or RECOVERING.exists()):
        return Access.LOCKED_FOR_USERS
    if password.is_set():
        return Access.PASSWORD
    if faults():
        return Access.LOCKED_BY_FAULT
    if not (locations.CONFIG_FILE.exists() or History(locations.CONFIG_FILE).entries()):
        return Access.OPEN
    if config.admits_ssh and has_root_key():
        return Access.LOCKED_FOR_SSH
    return Access.LOCKED_FOR_USERS if config.admits_an_admin else Access.NEW_PASSWORD


def warnings(config: Config) -> list[str]:
    found = faults()
    if access(config) is Access.NEW_PASSWORD:
        found.append('it has no password, so whoever reaches it first may set one; run "passwd"')
    return [f"console: {each}" for each in found]
