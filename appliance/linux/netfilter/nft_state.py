"""Reads nftables' tables, chains and counters over netlink. Every function here blocks.

libnftables can list them as JSON too, but it aborts the process if the administrator's own rules have a comment that is
not UTF-8.

To find out whether somebody has changed our tables, we poll instead of subscribing to events. While anyone is
subscribed, Linux allocates kilobytes for every set element that is loaded, and a long list then exhausts the memory.
"""

import hashlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from pyroute2.netlink.exceptions import NetlinkDumpInterrupted

from appliance.core.errors import Refused
from appliance.linux import rtnetlink
from appliance.linux.netfilter import nft
from appliance.linux.rtnetlink import NETFILTER, attribute

_SUBSYSTEM = 10 << 8
_GET_TABLE, _GET_CHAIN, _GET_RULE, _GET_ELEMENTS, _GET_GENERATION = (_SUBSYSTEM | each for each in (1, 4, 7, 13, 16))
_ATTEMPTS = 5
_GET_OBJECT = _SUBSYSTEM | 19
_FAMILIES = {"inet": 1, "ip": 2, "arp": 3, "netdev": 5, "bridge": 7, "ip6": 10}
_HEADER_SIZE, _TABLE_NAME, _SET_NAME = 4, 1, 2
_CHAIN_NAME, _CHAIN_HOOK, _CHAIN_POLICY, _CHAIN_USE, _CHAIN_TYPE = 3, 4, 5, 6, 7
_OBJECT_NAME, _OBJECT_TYPE, _OBJECT_DATA = 2, 3, 4
_HOOK_NUMBER, _COUNTER_PACKETS = 1, 2
_COUNTER, _DROP = (1).to_bytes(4), bytes(4)
_HOOKS = {0: "prerouting", 1: "input", 2: "forward", 3: "output", 4: "postrouting"}
_HANDLES = {_GET_TABLE: 4, _GET_CHAIN: 2, _GET_RULE: 3}  # the attribute that holds each kind's handle


def generation() -> int:
    """Returns the generation number of the ruleset, which every transaction increases by one."""
    [answer] = rtnetlink.request(_GET_GENERATION, bytes(_HEADER_SIZE), NETFILTER)
    return int.from_bytes(rtnetlink.attributes(answer, _HEADER_SIZE)[1])


@dataclass(frozen=True, slots=True)
class Snapshot:
    ours: bytes  # a digest of the gateway's own tables
    sites: frozenset[tuple[str, int, bytes]]  # the handles of the administrator's tables, chains and rules

    def holds_in(self, later: "Snapshot") -> bool:
        """Returns whether our tables are unchanged in `later`, and nothing has gone from the administrator's.

        Other programs may add to the administrator's tables, and may fill and empty the sets in them.
        """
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
    # The bytes are sorted, because a hash set lists its elements in any order.
    digest = hashlib.sha256(b"".join(ours) + bytes(sorted(b"".join(twins)))).digest()
    sites = (
        (table, kind, rtnetlink.attributes(body)[handle])
        for table in site_tables
        for kind, handle in _HANDLES.items()
        for body in _dump(kind, table)
    )
    return Snapshot(digest, frozenset(sites))


def _text(value: bytes) -> str:
    return value.rstrip(b"\0").decode(errors="replace")


def _dump_all(kind: int) -> Iterator[tuple[str, dict[int, bytes]]]:
    """Yields each item of that kind in any table, as the table's family and name and the item's attributes."""
    families = {number: name for name, number in _FAMILIES.items()}
    for body in rtnetlink.dump(kind, bytes(_HEADER_SIZE), NETFILTER):
        found = rtnetlink.attributes(body, _HEADER_SIZE)
        yield f"{families.get(body[0])} {_text(found[_TABLE_NAME])}", found


def _read_whole[T](read: Callable[[], T]) -> T:
    """Calls `read`, and calls it again if Linux interrupted the dump because the rules changed."""
    for _ in range(_ATTEMPTS):
        with suppress(NetlinkDumpInterrupted):
            return read()
    raise Refused("the nftables rules keep changing", "try again in a moment")


def list_tables() -> set[str]:
    return _read_whole(lambda: {table for table, _ in _dump_all(_GET_TABLE)})


def read_counters(table: str) -> dict[str, int]:
    """Returns how many packets each named counter of the table has counted."""
    objects = map(rtnetlink.attributes, _read_whole(lambda: list(_dump(_GET_OBJECT, table))))
    return {
        _text(each[_OBJECT_NAME]): int.from_bytes(rtnetlink.attributes(each[_OBJECT_DATA])[_COUNTER_PACKETS])
        for each in objects
        if each[_OBJECT_TYPE] == _COUNTER
    }


@dataclass(frozen=True)
class BaseChain:
    table: str
    name: str
    type: str
    hook: str | None  # None for netdev and arp chains, which have no part in routing
    has_effect: bool


def list_base_chains() -> list[BaseChain]:
    found = []
    for table, chain in _read_whole(lambda: list(_dump_all(_GET_CHAIN))):
        if _CHAIN_HOOK in chain:
            number = int.from_bytes(rtnetlink.attributes(chain[_CHAIN_HOOK])[_HOOK_NUMBER])
            hook = None if table.startswith(("netdev ", "arp ")) else _HOOKS.get(number)
            # Nothing can jump to a base chain, so its use count is the number of its own rules.
            has_effect = any(chain[_CHAIN_USE]) or chain[_CHAIN_POLICY] == _DROP
            found.append(BaseChain(table, _text(chain[_CHAIN_NAME]), _text(chain[_CHAIN_TYPE]), hook, has_effect))
    return found
