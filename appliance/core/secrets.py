"""Keeps the value of a config's `key` out of whatever is logged, or shown to anyone but root."""

import re

# This matches all that may come before a secret on its line. The config's reader accepts a secret nowhere else.
BEFORE_SECRET = r"""\bkey["']?[ \t]*:[ \t]*"""
_SECRET = re.compile(rf"""({BEFORE_SECRET})("[^"\n]*"|'[^'\n]*'|[^\s][^,}}\n]*)""", re.IGNORECASE)


class Secret(str):
    """A text that does not show in the `repr` of the config that holds it."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "(hidden)"


def hide_keys(text: str) -> str:
    """Returns a config, a line of one or a diff, with stars for each secret. Every column stays where it was."""
    return _SECRET.sub(lambda found: found[1] + "*" * len(found[2]), text)
