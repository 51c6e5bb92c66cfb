"""Keeps a config's secrets out of whatever is logged, or shown to anyone but an admin."""

import re

# This matches all that may come before a secret on its line. The config's reader accepts a secret nowhere else. It
# also matches most misspellings of a password's key, since the report of that mistake quotes the line.
BEFORE_SECRET = r"""\b(?:key|comm?unity|(?:\w{1,20}_)?pas(?:s|s?w\w{0,20}|sphrase))["']?[ \t]*:[ \t]*"""
_SECRET = re.compile(rf"""({BEFORE_SECRET})("[^"\n]*"|'[^'\n]*'|[^\s][^,}}\n]*)""", re.IGNORECASE)
# These hide a secret that is refused, or that is never read because every gateway has its own. In a block, the rest of
# the line belongs to it even after a comma, and a value may stand on the next line.
_IN_BLOCK = re.compile(rf"""^([-+# \t]*["']?{BEFORE_SECRET})(\S.*)""", re.IGNORECASE | re.MULTILINE)
_ON_NEXT_LINE = re.compile(rf"({BEFORE_SECRET}(?:[>|][-+]?[ \t]*)?\r?\n[-+]?[ \t]+)(\S.*)", re.IGNORECASE)
_PASSWORD_HASH = re.compile(r"()(\$\w{1,4}\$[\w./$=]{16,})")  # It is known by its form, even in a comment.


class Secret(str):
    """A text that does not show in the `repr` of the config that holds it."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "(hidden)"


def holds_secrets(text: str) -> bool:
    return bool(_SECRET.search(text))


def hide_secrets(text: str, keeps_columns: bool = True) -> str:
    """Returns a config, a line of one or a diff, with stars for each secret, and by default as many as it is long."""
    for pattern in _ON_NEXT_LINE, _IN_BLOCK, _SECRET, _PASSWORD_HASH:
        text = pattern.sub(lambda found: found[1] + "*" * (len(found[2]) if keeps_columns else 8), text)
    return text
