"""Tells whether somebody has changed the nftables tables that we have loaded. All of this blocks.

We ask, rather than subscribe to events: while anyone listens, Linux takes kilobytes for every element of a set that
is loaded, by us or by others, which for a long list is more than the machine has.
"""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from appliance.linux import nft, rtnetlink
from appliance.linux.rtnetlink import NETFILTER, attribute

_SUBSYSTEM = 10 << 8
_GET_TABLE, _GET_CHAIN, _GET_RULE, _GET_ELEMENTS, _GET_GENERATION = (_SUBSYSTEM | each for each in (1, 4, 7, 13, 16))
_FAMILIES = {"inet": 1, "ip": 2, "arp": 3, "netdev": 5, "bridge": 7, "ip6": 10}
_HEADER_SIZE, _TABLE_NAME, _SET_NAME = 4, 1, 2
_HANDLES = {_GET_TABLE: 4, _GET_CHAIN: 2, _GET_RULE: 3}  # the attribute that has it


def generation() -> int:
    """Every transaction adds one."""
    [answer] = rtnetlink.request(_GET_GENERATION, bytes(_HEADER_SIZE), NETFILTER)
    return int.from_bytes(rtnetlink.attributes(answer, _HEADER_SIZE)[1])


@dataclass(frozen=True, slots=True)
class Snapshot:
    ours: bytes  # a digest
    sites: frozenset[tuple[str, int, bytes]]  # the handles of a site's tables, chains and rules

    def holds_in(self, later: "Snapshot") -> bool:
        """Programs may add to a site's tables, and fill and empty their sets, as they like."""
        return self.ours == later.ours and self.sites <= later.sites


def _dump(kind: int, table: str, more: bytes = b"") -> Iterator[bytes]:
    family, name = table.split(" ", 1)
    wanted = f"{name}\0".encode()
    request = bytes([_FAMILIES[family], 0, 0, 0]) + attribute(_TABLE_NAME, wanted) + more
    with suppress(FileNotFoundError):
        for body in rtnetlink.dump(kind, request, NETFILTER):
            if rtnetlink.attributes(body, _HEADER_SIZE)[_TABLE_NAME] == wanted:
                yield body[_HEADER_SIZE:]


def snapshot(site_tables: Collection[str]) -> Snapshot:
    ours = [body for table in (nft.OUR_TABLE, nft.GATE_TABLE) for kind in _HANDLES for body in _dump(kind, table)]
    twins = _dump(_GET_ELEMENTS, nft.OUR_TABLE, attribute(_SET_NAME, b"twins\0"))
    # A hash set lists its elements in any order.
    digest = hashlib.sha256(b"".join(ours) + bytes(sorted(b"".join(twins)))).digest()
    sites = (
        (table, kind, rtnetlink.attributes(body)[handle])
        for table in site_tables
        for kind, handle in _HANDLES.items()
        for body in _dump(kind, table)
    )
    return Snapshot(digest, frozenset(sites))
