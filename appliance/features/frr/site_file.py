"""Reads a site's own config file for FRR, which `include` in the section `frr` names."""

import json
import re
from collections import defaultdict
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


def outbound_only_neighbours(text: str) -> tuple[tuple[str | None, IPv6Address], ...]:
    """Returns the VRF and address of each link-local BGP neighbour whose incoming connections we must reject.

    If FRR 10.3 accepts a connection from such a neighbour, it takes every next hop on it for unreachable. So our side
    must open the session. Passive neighbours are left out, because FRR never connects to them.
    """
    first, *rest = re.split(r"^\s*router\s+bgp\b(?:.*[ \t]vrf[ \t]+(\S+))?", text, flags=re.MULTILINE)
    by_vrf: defaultdict[str | None, str] = defaultdict(str, {None: first})
    for vrf, lines in zip(rest[::2], rest[1::2], strict=True):
        by_vrf[None if vrf == "default" else vrf] += lines
    return tuple((vrf, address) for vrf, lines in by_vrf.items() for address in _active_link_local(lines))


def _active_link_local(text: str) -> list[IPv6Address]:
    passive = set(re.findall(r"^\s*neighbor\s+(\S+)\s+passive\b", text, re.MULTILINE))
    members = re.findall(r"^\s*neighbor\s+(\S+)\s+peer-group[ \t]+(\S+)", text, re.MULTILINE)
    passive |= {name for name, group in members if group in passive}
    named = set(re.findall(r"^\s*neighbor\s+([0-9A-Fa-f:]+)\s", text, re.MULTILINE))
    return sorted(_link_local(named) - _link_local(passive))


def _link_local(names: Iterable[str]) -> set[IPv6Address]:
    found = set()
    for name in names:
        with suppress(ValueError):  # The name is that of an interface or a peer group.
            found.add(IPv6Address(name))
    return {address for address in found if address.is_link_local}
