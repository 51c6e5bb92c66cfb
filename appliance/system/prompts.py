"""Asks for a name or a password on a terminal, or reads one from a pipe."""

import sys
from getpass import getpass

from appliance.core.errors import Refused
from appliance.system import password

_TRIES = 3


def read_name(prompt: str) -> str:
    try:
        return input(prompt).strip()
    except (EOFError, UnicodeError):
        raise Refused("no name was given") from None


def read_secret(prompt: str) -> str:
    try:
        if sys.stdin.isatty():
            return getpass(prompt)
        print(prompt, end="", file=sys.stderr, flush=True)
        return input().removesuffix("\r")
    except EOFError:
        print(file=sys.stderr)
        raise Refused("no password was given") from None
    except UnicodeError:
        # Noise on a serial line is treated like any other wrong password.
        return "\N{REPLACEMENT CHARACTER}"


def ask_for_new_hash() -> str:
    for _ in range(_TRIES):
        first = read_secret("New password: ")
        try:
            hashed = password.make_hash(first)
        except Refused as refusal:
            print(f"error: {refusal}", file=sys.stderr)
            continue
        if read_secret("Retype new password: ") == first:
            return hashed
        print("error: the two passwords differ; try again", file=sys.stderr)
    raise Refused("no password was set")
