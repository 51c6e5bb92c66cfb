"""Running nftables commands."""

import re
from dataclasses import dataclass
from typing import Any

from nftables import Nftables

from appliance.errors import Refused
from appliance.text import plain

OUR_TABLE, GATE_TABLE = "inet appliance", "netdev appliance"

_TABLE = re.compile(r"^table (\S+ \S+) \{.*\n((?:\t.*\n|\n)*)", re.MULTILINE)
_COUNTER = re.compile(r"^\tcounter (\S+) \{\n(?:\t\tcomment .*\n)?\t\tpackets (\d+)", re.MULTILINE)
_BASE_CHAIN = re.compile(
    r"^\tchain (\S+) \{\n(?:\t\tcomment .*\n)?\t\ttype (\w+) hook (\w+) .*policy (\w+);.*\n(\t\t)?", re.MULTILINE
)


def removal(table: str) -> str:
    """Adding it first lets one transaction replace it whether or not it exists."""
    return f"add table {table}\ndelete table {table}\n"


def _command(session: Any, commands: str) -> tuple[int, str, str]:
    """A site's file may be in any encoding."""
    status, output, error = session.cmd(commands.encode())
    return status, output.decode(errors="replace"), error.decode(errors="replace")


def run(commands: str, dry_run: bool = False, echoes: bool = False, session: Any = None) -> str:
    """As one transaction. Listings leave out what changes by itself, such as counts."""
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


def _listing(what: str) -> str:
    """Empty if it fails. Not as JSON, where the library aborts the process over a comment that is not UTF-8."""
    session = Nftables()
    session.set_terse_output(True)
    status, output, _ = _command(session, f"list {what}")
    return "" if status else output


def list_tables() -> set[str]:
    return set(re.findall(r"^table (.+)$", _listing("tables"), re.MULTILINE))


def read_counters(table: str) -> dict[str, int]:
    """Packets, by the counter's name."""
    return {name: int(packets) for name, packets in _COUNTER.findall(_listing(f"counters table {table}"))}


@dataclass(frozen=True)
class BaseChain:
    table: str
    name: str
    type: str
    hook: str
    has_effect: bool


def list_base_chains() -> list[BaseChain]:
    return [
        BaseChain(table, name, kind, hook, bool(rules) or policy == "drop")
        for table, contents in _TABLE.findall(_listing("ruleset"))
        for name, kind, hook, policy, rules in _BASE_CHAIN.findall(contents)
    ]
