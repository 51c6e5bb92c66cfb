"""Notices when somebody changes the nftables tables that we have loaded."""

from collections import Counter
from collections.abc import Collection

from appliance.linux import nft, rtnetlink
from appliance.linux.rtnetlink import NETFILTER

_GROUP = 1 << 6  # NFNLGRP_NFTABLES
_SUBSYSTEM = 10 << 8
_NEW_GENERATION, _GET_GENERATION = _SUBSYSTEM | 15, _SUBSYSTEM | 16
# Of a table, a chain and a rule. Programs may fill and empty the sets of a site's tables as they like.
_REMOVALS = {_SUBSYSTEM | kind for kind in (2, 5, 8, 26, 27, 28)}
_FAMILIES = {1: "inet", 2: "ip", 3: "arp", 5: "netdev", 7: "bridge", 10: "ip6"}
_HEADER_SIZE, _TABLE_NAME = 4, 1


def generation() -> int:
    """Every transaction adds one."""
    [answer] = rtnetlink.request(_GET_GENERATION, bytes(_HEADER_SIZE), NETFILTER)
    return int.from_bytes(rtnetlink.attributes(answer, _HEADER_SIZE)[1])


class Watch:
    def __init__(self, counters: Counter[str]) -> None:
        self._events = rtnetlink.Subscription(_GROUP, counters, lambda: None, NETFILTER)
        self.socket = self._events.socket
        self._is_touched = False  # by the transaction whose events are being read

    def discard(self) -> None:
        while self._events.receive() is not None:
            pass

    def count_changes(self, site_tables: Collection[str]) -> int:
        """The transactions since the last call that have touched our tables, or removed from the site's."""
        count = 0
        while (data := self._events.receive()) is not None:
            count += not data  # Events were lost, so there may have been one.
            for message in rtnetlink.messages(data):
                if message.kind == _NEW_GENERATION:
                    count, self._is_touched = count + self._is_touched, False
                elif message.sender and not self._is_touched:  # Linux itself only unhooks a twin that has gone.
                    name = rtnetlink.attributes(message.body, _HEADER_SIZE).get(_TABLE_NAME, b"").rstrip(b"\0")
                    table = f"{_FAMILIES.get(message.body[0])} {name.decode(errors='replace')}"
                    is_ours = table in {nft.OUR_TABLE, nft.GATE_TABLE}
                    self._is_touched = is_ours or (table in site_tables and message.kind in _REMOVALS)
        return count
