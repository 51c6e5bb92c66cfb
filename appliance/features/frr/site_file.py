"""A site's own file for FRR."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv6Address
from pathlib import Path

from appliance.config.store import read_bytes
from appliance.config.syntax.document import with_unix_line_ends
from appliance.core.errors import Refused


def read_site_file(file: str) -> str:
    """FRR's commands are ASCII, so bytes that cannot be decoded can only mar a comment or a description."""
    raw = read_bytes(Path(file))
    return with_unix_line_ends(raw.decode(json.detect_encoding(raw), errors="replace"))


def only_dialled(file: str) -> list[str]:
    """The neighbours that the site's file names by a link-local address, and that must not open the session.

    On a connection that it has accepted from one of those, FRR 10.3 takes every next hop for unreachable.
    """
    try:
        text = read_site_file(file)
    except Refused:  # `status` reports that.
        return []
    passive = set(re.findall(r"^\s*neighbor\s+(\S+)\s+passive\b", text, re.MULTILINE))
    members = re.findall(r"^\s*neighbor\s+(\S+)\s+peer-group[ \t]+(\S+)", text, re.MULTILINE)
    passive |= {name for name, group in members if group in passive}
    named = set(re.findall(r"^\s*neighbor\s+([0-9A-Fa-f:]+)\s", text, re.MULTILINE))
    return [str(each) for each in sorted(_link_local(named) - _link_local(passive))]


def _link_local(names: Iterable[str]) -> set[IPv6Address]:
    found = set()
    for name in names:
        with suppress(ValueError):  # It names an interface or a group.
            found.add(IPv6Address(name))
    return {address for address in found if address.is_link_local}
