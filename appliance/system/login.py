"""Decides whether the person at the console may have a shell.

It runs as `python3 -m appliance.system.login`, and exits with status 0 if they may.
"""

import signal
import sys
import syslog
import time

from appliance.config.startup import current_config
from appliance.core.errors import Refused
from appliance.system import console, password, prompts
from appliance.system.console import Access

_TRIES = 3
_PENALTY = 3
_TIMEOUT = 120


def _log(level: int, event: str) -> None:
    syslog.syslog(syslog.LOG_AUTHPRIV | level, event)


def _check_password() -> None:
    for _ in range(_TRIES):
        if password.is_right(prompts.read_secret("Password for root: ")):
            return
        _log(syslog.LOG_WARNING, "a wrong password was given at the console")
        time.sleep(_PENALTY)
        print("Wrong password.")
    raise Refused("the password was wrong each time", 'if it is lost, see "The way back in" in the manual')


def _take_new_password() -> None:
    print("This gateway has no password. Choose the one that the console will ask for.")
    hashed = prompts.ask_for_new_hash()
    if console.access(current_config) is not Access.NEW_PASSWORD:
        raise Refused("the gateway has been given a password or a key meanwhile")
    try:
        password.stage(hashed).commit()
    except Refused as refusal:
        # The user is let in anyway. Anyone could have set this password, and freeing a full disk needs a shell.
        print(f"warning: {refusal}")
    else:
        _log(syslog.LOG_NOTICE, "the first password was set at the console")


def admit() -> None:
    for fault in console.faults():
        print(f"warning: {fault}")
    match console.access(current_config):
        case Access.PASSWORD:
            _check_password()
        case Access.NEW_PASSWORD:
            _take_new_password()
        case Access.LOCKED_FOR_SSH:
            raise Refused("the console is locked until it has a password", 'log in by ssh, and run "passwd"')
        case Access.LOCKED_BY_FAULT:
            raise Refused("the console is locked because of the warning above")


def _give_up(*_: object) -> None:
    """Ends a prompt that nobody answers, which would otherwise hide the gateway's health on the console for ever."""
    sys.exit("\nerror: no password came in time")


def main() -> int:
    syslog.openlog("appliance-console")
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(_TIMEOUT)
    try:
        admit()
    except Refused as refusal:
        print(f"error: {refusal}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
