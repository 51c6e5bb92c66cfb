"""Reads a site's own config file for FRR, which `include` in the section `frr` names."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv6Address

from appliance.config.store import IncludedFiles
from appliance.config.syntax.document import with_unix_line_ends


def read_site_file(files: IncludedFiles, file: str) -> str:
    """Returns the file's text, with any bytes that cannot be decoded replaced.

    FRR's commands are ASCII, so such bytes can be only in a comment or a description.
    """
    raw = files.read(file)
    return with_unix_line_ends(raw.decode(json.detect_encoding(raw), errors="replace"))


def outbound_only_neighbours(text: str) -> tuple[IPv6Address, ...]:
    """Returns the link-local BGP neighbours in the site's file whose incoming connections we must reject.

    If FRR 10.3 accepts a connection from such a neighbour, it takes every next hop on it for unreachable. So our side
    must open the session. Passive neighbours are left out, because FRR never connects to them.
    """
    passive = set(re.findall(r"^\s*neighbor\s+(\S+)\s+passive\b", text, re.MULTILINE))
    members = re.findall(r"^\s*neighbor\s+(\S+)\s+peer-group[ \t]+(\S+)", text, re.MULTILINE)
    passive |= {name for name, group in members if group in passive}
    named = set(re.findall(r"^\s*neighbor\s+([0-9A-Fa-f:]+)\s", text, re.MULTILINE))
    return tuple(sorted(_link_local(named) - _link_local(passive)))


def _link_local(names: Iterable[str]) -> set[IPv6Address]:
    found = set()
    for name in names:
        with suppress(ValueError):  # The name is that of an interface or a peer group.
            found.add(IPv6Address(name))
    return {address for address in found if address.is_link_local}
