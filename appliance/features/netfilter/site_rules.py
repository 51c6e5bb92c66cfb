"""Loads a site's own nftables file.

The names of the tables that the file fills are saved, so that those tables can later be replaced or removed.
"""

import re
from pathlib import Path

from appliance.config.store import unreadable
from appliance.core.errors import Refused
from appliance.linux.netfilter import nft, nft_state

_ADDITION = re.compile(r"^(?:add|insert) (?!table)[a-z ]+? ((?:ip6?|inet|arp|bridge|netdev) \S+)", re.MULTILINE)
_FLOWTABLE = re.compile(rb"^[^#\"\n]*\bflowtable\s+\w", re.MULTILINE)


def _text_of(file: str) -> bytes:
    """Returns the file's bytes. They are empty if there is no such file, which is left for nftables to judge."""
    try:
        return Path(file).read_bytes()
    except PermissionError as error:
        raise unreadable(Path(file), error) from None
    except OSError:
        return b""


class SiteRules:
    def __init__(self, state_file: Path) -> None:
        self._state_file = state_file

    @property
    def is_loaded(self) -> bool:
        return self._state_file.exists()

    @property
    def tables(self) -> set[str]:
        return set(self._state_file.read_text().splitlines()) if self.is_loaded else set()

    @property
    def is_in_force(self) -> bool:
        return self.is_loaded and self.tables <= nft_state.list_tables()

    def _commands(self, file: str | None) -> str:
        if file and _FLOWTABLE.search(_text_of(file)):
            message = f"{file} has a flowtable, whose packets would bypass our rules and so be dropped"
            raise Refused(message, "remove it, since the dataplane offloads heavy flows by itself")
        # Each file that does not end with a newline uses up one of these, and includes may be nested 16 deep.
        return "".join(map(nft.removal, sorted(self.tables))) + (f'include "{file}"' + "\n" * 17 if file else "")

    def check(self, file: str | None, ours: str = "") -> None:
        nft.run(self._commands(file) + ours, dry_run=True)

    def load(self, file: str | None, ours: str) -> None:
        """Loads the file and our own commands in one transaction.

        Ours come last, because the file may begin with `flush ruleset`.
        """
        done = nft.run(self._commands(file) + ours, echoes=bool(file))
        if file:
            self._state_file.write_text("\n".join(set(_ADDITION.findall(done)) - {nft.OUR_TABLE, nft.GATE_TABLE}))
        else:
            self._state_file.unlink(missing_ok=True)

    def listing(self) -> str:
        """Returns the site's tables as nftables lists them, so it covers any files that the site's file includes."""
        tables = sorted(self.tables & nft_state.list_tables()) if self.is_loaded else []
        return "".join(nft.run(f"list table {table}") for table in tables)
