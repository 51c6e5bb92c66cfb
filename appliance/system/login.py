"""Decides whether the person at the console may have a shell.

It runs as `python3 -m appliance.system.login`, and exits with status 0 if they may. It then writes the name of
their account to the descriptor that its argument names.
"""

import os
import pwd
import signal
import sys
import syslog
import time
from collections.abc import Callable
from contextlib import suppress

from appliance.config.claims import Role
from appliance.config.model import Config
from appliance.config.startup import current_config
from appliance.core.errors import Refused
from appliance.core.text import plain
from appliance.system import console, password, prompts
from appliance.system.console import Access

_TRIES = 3
_PENALTY = 3
_TIMEOUT = 120


def _log(level: int, event: str) -> None:
    syslog.syslog(syslog.LOG_AUTHPRIV | level, event)


def _check_password(name: str, is_right: Callable[[str], bool]) -> None:
    for _ in range(_TRIES):
        if is_right(prompts.read_secret(f"Password for {plain(name)}: ")):
            return
        _log(syslog.LOG_WARNING, "a wrong password was given at the console")
        time.sleep(_PENALTY)
        print("Wrong password.")
    raise Refused("the password was wrong each time", 'if it is lost, see "The way back in" in the manual')


def _take_new_password() -> None:
    print("This gateway has no password. Choose the one that the console will ask for.")
    hashed = prompts.ask_for_new_hash()
    if console.access(current_config()) is not Access.NEW_PASSWORD:
        raise Refused("the gateway has been given a password or a key meanwhile")
    try:
        password.stage(hashed).commit()
    except Refused as refusal:
        # The user is let in anyway. Anyone could have set this password, and freeing a full disk needs a shell.
        print(f"warning: {refusal}")
    else:
        _log(syslog.LOG_NOTICE, "the first password was set at the console")


def _admit_root(config: Config) -> str:
    match console.access(config):
        case Access.PASSWORD:
            _check_password("root", password.is_right)
        case Access.NEW_PASSWORD:
            _take_new_password()
        case Access.LOCKED_FOR_SSH:
            raise Refused("the console is locked until it has a password", 'log in by ssh, and run "passwd"')
        case Access.LOCKED_BY_FAULT:
            raise Refused("the console is locked because of the warning above")
        case Access.LOCKED_FOR_USERS:
            raise Refused("root cannot log in here", 'log in as a user who has a "password_hash", or by ssh')
    return "root"


def _admit_user(config: Config, name: str) -> str:
    """An unknown name is asked for its password too, so that a stranger cannot learn who the users are."""
    account = next((each for each in config.accounts if each.name == name), None)
    hashed = account and account.password_hash
    _check_password(name, lambda typed: bool(typed and hashed and password.matches(typed, hashed)))
    _log(syslog.LOG_NOTICE, f"{name} gave the right password at the console")
    with suppress(KeyError):
        return pwd.getpwnam(name).pw_name
    # The accounts have not been made when the boot ends in an emergency shell. An admin may become root anyway.
    if account and account.role is Role.ADMIN:
        return "root"
    raise Refused(f"the account {name} has not been made yet", "try again when the gateway has started")


def admit() -> str:
    """Returns the account that the person may use."""
    for fault in console.faults():
        print(f"warning: {fault}")
    config = current_config()
    name = prompts.read_name("User: ") if any(each.password_hash for each in config.accounts) else "root"
    return _admit_root(config) if name == "root" else _admit_user(config, name)


def _give_up(*_: object) -> None:
    """Ends a prompt that nobody answers, which would otherwise hide the gateway's health on the console for ever."""
    sys.exit("\nerror: no password came in time")


def main() -> int:
    syslog.openlog("appliance-console")
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(_TIMEOUT)
    try:
        os.write(int(sys.argv[1]), admit().encode())
    except Refused as refusal:
        print(f"error: {refusal}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
