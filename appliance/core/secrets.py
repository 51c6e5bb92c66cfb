"""Keeps the value of a config's `key` out of whatever is logged, or shown to anyone but root."""

import re

# This matches all that may come before a secret on its line. The config's reader accepts a secret nowhere else.
BEFORE_SECRET = r"""\bkey["']?[ \t]*:[ \t]*"""
_SECRET = re.compile(rf"""({BEFORE_SECRET})("[^"\n]*"|'[^'\n]*'|[^\s][^,}}\n]*)""", re.IGNORECASE)
# These hide a key that is refused, or that is never read because every gateway has its own. In a block, the rest of the
# line belongs to the key even after a comma, and a value may stand on the next line.
_IN_BLOCK = re.compile(rf"""^([-+ \t]*["']?{BEFORE_SECRET})(\S.*)""", re.IGNORECASE | re.MULTILINE)
_ON_NEXT_LINE = re.compile(rf"({BEFORE_SECRET}(?:[>|][-+]?[ \t]*)?\r?\n[-+]?[ \t]+)(\S.*)", re.IGNORECASE)


class Secret(str):
    """A text that does not show in the `repr` of the config that holds it."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "(hidden)"


def hide_keys(text: str) -> str:
    """Returns a config, a line of one or a diff, with stars for each secret. Every column stays where it was."""
    for pattern in _ON_NEXT_LINE, _IN_BLOCK, _SECRET:
        text = pattern.sub(lambda found: found[1] + "*" * len(found[2]), text)
    return text
