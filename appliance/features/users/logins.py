"""Describes the Linux accounts that the image should have, for the unit that makes them.

applianced keeps the description beside the config. So the accounts are there at the next boot even if it is not.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

FILE = ".accounts.json"
UNIT = "appliance-users.service"
DIRECTORY = Path("/run/appliance-users")  # The image's configs for sshd and sudo name it too.


@dataclass(frozen=True, slots=True)
class Login:
    name: str
    user_id: int
    is_admin: bool
    authorized_keys: str


@dataclass(frozen=True, slots=True)
class Logins:
    users: tuple[Login, ...] = ()
    admits_root: bool = True

    @classmethod
    def load(cls, file: Path) -> Self:
        with suppress(OSError, ValueError, TypeError, KeyError):
            found = json.loads(file.read_text())
            return cls(tuple(Login(**each) for each in found["users"]), found["admits_root"])
        return cls()

    @classmethod
    def in_force(cls) -> Self:
        return cls.load(DIRECTORY / FILE)

    def __str__(self) -> str:
        return json.dumps(asdict(self))
