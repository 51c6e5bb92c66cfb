"""Has the accounts made when the section `users` changes, and reports on them in `status`.

A systemd unit (see unit.py) makes them, because applianced itself may not write to the places where they are kept.
"""

import asyncio
import pwd
from contextlib import suppress

from appliance.config.claims import Role
from appliance.config.model import Config
from appliance.config.store import IncludedFiles
from appliance.core import files
from appliance.core.errors import Refused, abridged
from appliance.core.logs import log
from appliance.core.programs import run
from appliance.features.users.config import USERS
from appliance.features.users.logins import FILE, UNIT, Login, Logins
from appliance.gateway.feature import Feature, Status, Wanted
from appliance.gateway.sessions import Sessions
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime
from appliance.system import console, image, password

_RETRY_DELAY = 10.0


def logins_of(config: Config) -> Logins:
    users, found = USERS.of(config), []
    for each in users.accounts:
        signed = (f'cert-authority,principals="{each.name}" {key}' for key in users.ssh_authorities)
        keys = "".join(f"{line}\n" for line in (*each.ssh_keys, *signed))
        found.append(Login(each.name, each.user_id, each.role is Role.ADMIN, keys))
    return Logins(tuple(found), config.admits_root)


def _check_names(config: Config) -> None:
    """Refuses the name of a service's account, since that service would get the role. This call blocks."""
    for each in USERS.of(config).accounts:
        with suppress(KeyError):
            number = pwd.getpwnam(each.name).pw_uid
            if number != each.user_id and (image.is_image() or number < 1000):
                raise Refused(f"Linux has an account called {each.name} for a service", "choose another name")


def _check_root(config: Config) -> None:
    if not (password.is_set() or (config.admits_ssh and console.has_root_key())):
        hint = 'keep an admin who can, or first give root a password with "sudo passwd"'
        raise Refused("nobody could log in to change the gateway, since root has no password or key", hint)


class Users(Feature):
    def __init__(self, runtime: Runtime, running: RunningConfig, sessions: Sessions) -> None:
        super().__init__(runtime, running, sessions)
        self._has_failed = asyncio.Event()

    async def check(self, config: Config, files: IncludedFiles) -> None:
        await asyncio.to_thread(_check_names, config)
        is_going_back = self.running.fallback.waiting is not None
        if image.is_image() and self.running.config.admits_an_admin and not (config.admits_an_admin or is_going_back):
            await asyncio.to_thread(_check_root, config)

    async def follow(self, wanted: Wanted) -> None:
        """The change returns only once it is in force, so that a login after it proves that the new keys work."""
        if image.is_image() and not await asyncio.to_thread(self._put_in_force, logins_of(wanted.config)):
            self._has_failed.set()

    async def run(self) -> None:
        while await self._has_failed.wait():
            await asyncio.sleep(_RETRY_DELAY)
            async with self.running.lock:
                if await asyncio.to_thread(self._put_in_force, logins_of(self.running.config)):
                    self._has_failed.clear()

    def _put_in_force(self, wanted: Logins) -> bool:
        file = self.running.file.with_name(FILE)
        try:
            if wanted == Logins() and file.exists():
                files.remove(file)
            elif wanted != Logins.load(file):
                files.StagedFile(file, str(wanted)).commit()
            if wanted != Logins.in_force():
                run("systemctl", "restart", UNIT, timeout=None)
                run("systemctl", "try-reload-or-restart", "ssh.service")
        except Refused as refusal:
            log.error("cannot set up the users", reason=refusal.message)
            return False
        return True

    async def status(self) -> Status:
        config, warnings = self.running.config, []
        if not image.is_image():
            users = USERS.of(config)
            lacking = [each.name for each in config.accounts if each.has_ssh or each.password_hash]
            if lacking or not users.root_login:
                what = f"the logins of {abridged(lacking)}" if lacking else '"root_login"'
                warnings.append(f"users: only roles and certificates apply outside the image; set up {what} yourself")
        elif logins_of(config) != await asyncio.to_thread(Logins.in_force):
            warnings.append(f'users: the accounts are not in force yet; see "systemctl status {UNIT}"')
        accounts = [{"name": each.name, "role": each.role} for each in config.accounts]
        return Status({"users": {"accounts": accounts, "root_login": config.admits_root}}, warnings=warnings)


FEATURE = Users
