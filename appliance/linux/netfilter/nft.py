"""Runs nftables commands through libnftables."""

import re
from typing import Any

from nftables import Nftables

from appliance.core.errors import Refused
from appliance.core.text import plain

OUR_TABLE, GATE_TABLE = "inet appliance", "netdev appliance"


def removal(table: str) -> str:
    """Returns the commands that delete a table. They add it first, so that they also work if it does not exist."""
    return f"add table {table}\ndelete table {table}\n"


def _command(session: Any, commands: str) -> tuple[int, str, str]:
    """Runs commands as bytes, because the output may quote the administrator's own rules in any encoding."""
    status, output, error = session.cmd(commands.encode())
    return status, output.decode(errors="replace"), error.decode(errors="replace")


def run(commands: str, dry_run: bool = False, echoes: bool = False, session: Any = None) -> str:
    """Runs the commands as one transaction, and returns their output. Listings leave out state such as counters."""
    session = session or Nftables()
    session.set_dry_run(dry_run)
    session.set_echo_output(echoes)
    session.set_stateless_output(True)
    status, output, error = _command(session, commands)
    if status:
        first = re.search(r"(/\S+:\d+)?\S* ?Error: (.*)", error)
        place = f"{first[1]}: " if first and first[1] and not first[1].startswith("/dev/") else ""
        raise Refused(plain(f"nftables refused the rules: {place}{first[2] if first else error.strip()}"))
    return output
