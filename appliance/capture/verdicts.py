"""Finds out what Linux's rules do with traced packets, by listening to nftables' own trace."""

import re
import socket
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache

from nftables import Nftables

from appliance.capture.drops import DROP_CHAIN
from appliance.capture.records import ETHERNET_HEADER
from appliance.capture.summary import framed, summarise
from appliance.core.errors import Refused
from appliance.core.text import plain
from appliance.linux import rtnetlink
from appliance.linux.netfilter import nft

_TABLE = "appliance_trace"
# This table turns on nftables' trace for packets from the twins. With "flags owner", Linux deletes it when our netlink
# socket closes, even if this program is killed.
_RULES = """
table inet %(table)s {
    flags owner
    chain came { type filter hook prerouting priority -399; iifname { %(links)s } meta nftrace set 1; }
    chain received { type filter hook input priority 2000000000; }
    chain left { type filter hook postrouting priority 2000000000; }
}
"""
_TRACE_GROUP = 1 << 8
_TABLE_NAME, _CHAIN, _HANDLE, _VERDICT, _ID, _NETWORK, _TRANSPORT, _POLICY = 1, 2, 3, 5, 6, 8, 9, 16
_ENTRANCE, _EXIT = 10, 12
_VERDICT_CODE, _VERDICT_CHAIN = 1, 2
_DROP = bytes(4)
_FAMILIES = {1: "inet", 2: "ip", 5: "netdev", 10: "ip6"}
_FRAGMENT_HEADER = 44
_KEPT = 100_000


@dataclass(frozen=True, slots=True)
class Verdict:
    fate: str
    step: str
    text: str
    drop: str | None = None


def _key(vrf: str, network: bytes, transport: bytes) -> bytes:
    """Returns a key by which a packet can be recognised both in the dataplane and in Linux.

    It is the VRF, since tenants may have the same addresses, and then the addresses and the first 8 bytes of the
    transport header, which neither fitting nor reassembly changes.
    """
    return vrf.encode() + b"/" + (network[12:20] if network[0] >> 4 == 4 else network[8:40]) + transport[:8]


def _key_of(vrf: str, frame: bytes) -> bytes | None:
    packet = frame[ETHERNET_HEADER:]
    if frame[ETHERNET_HEADER - 2 : ETHERNET_HEADER] not in {b"\x08\0", b"\x86\xdd"} or len(packet) < 20:
        return None
    size = 4 * (packet[0] & 0xF) if packet[0] >> 4 == 4 else 40 + 8 * (packet[6] == _FRAGMENT_HEADER)
    return _key(vrf, packet, packet[size:])


@cache
def _rules_of(chain: str) -> dict[int, str]:
    session = Nftables()
    session.set_handle_output(True)
    with suppress(Refused):
        lines = re.findall(r"^\s*(.*) # handle (\d+)$", nft.run(f"list chain {chain}", session=session), re.MULTILINE)
        return {int(handle): plain(rule) for rule, handle in lines}
    return {}


def _is_drop(found: dict[int, bytes]) -> bool:
    """Returns whether the step drops the packet. One of our rules that goes to a drop chain counts as doing so."""
    verdict = rtnetlink.attributes(found.get(_VERDICT, b""))
    is_ours = found.get(_TABLE_NAME) == f"{nft.OUR_TABLE.split()[1]}\0".encode()
    goes_to_drop = is_ours and verdict.get(_VERDICT_CHAIN, b"").startswith(DROP_CHAIN.encode())
    return goes_to_drop or _DROP in {found.get(_POLICY), verdict.get(_VERDICT_CODE)}


def _dropped(family: int, found: dict[int, bytes]) -> Verdict:
    table, name = (found[kind].rstrip(b"\0").decode(errors="replace") for kind in (_TABLE_NAME, _CHAIN))
    table = f"{_FAMILIES.get(family)} {table}"
    rule = _rules_of(f"{table} {name}").get(int.from_bytes(found.get(_HANDLE, b"")))
    if table != nft.OUR_TABLE:
        what = f"the rule '{rule}'" if _HANDLE in found else "the policy"
        return Verdict(
            "dropped", "drop", f"site_rule: by {what} of the chain {plain(table)} {plain(name)}", "site_rule"
        )
    if named := re.search(r'counter name "(\w+)".* comment "(.*)"', rule or ""):
        by = "" if named[1] in {"host_firewall", "not_forwardable"} else "by "
        return Verdict("dropped", "drop", f"{named[1]}: {by}{named[2]}", named[1])
    if name == "reset_connection":
        text = "by a rule that would not let the other end open this connection"
        return Verdict("dropped", "drop", f"firewall_denied: {text}", "firewall_denied")
    return Verdict("dropped", "drop", "not_forwardable: Linux may not forward it", "not_forwardable")


def _left(found: dict[int, bytes]) -> Verdict:
    frame, link = framed(found.get(_NETWORK, b"") + found.get(_TRANSPORT, b"")), "a link"
    with suppress(OSError):
        link = socket.if_indextoname(int.from_bytes(found.get(_EXIT, b"")))
    return Verdict("sent", "forward", f"by Linux to {link}, as {summarise(frame)}")


class Verdicts:
    def __init__(self, events: rtnetlink.Subscription, vrfs: Mapping[str, str]) -> None:
        self._vrfs = vrfs
        self._names = dict(socket.if_nameindex())
        self._events = events
        self._under_way: dict[bytes, bytes] = {}  # the keys of packets that are still in Linux, by their trace ID
        self._ended: dict[bytes, tuple[int, dict[int, bytes]]] = {}

    def key_of(self, link: str, frame: bytes) -> bytes | None:
        return _key_of(self._vrfs.get(link, link), frame)

    def read(self) -> None:
        for _ in range(_KEPT):
            if (data := self._events.receive()) is None:
                return
            for message in rtnetlink.messages(data):
                self._record(message.body[0], rtnetlink.attributes(message.body, 4))

    def _record(self, family: int, found: dict[int, bytes]) -> None:
        is_ours, packet = found.get(_TABLE_NAME) == f"{_TABLE}\0".encode(), found.get(_ID, b"")
        if is_ours and found[_CHAIN] == b"came\0":
            if _NETWORK in found:
                # A tenant's packet comes a second time, from its VRF's device and with another trace ID.
                name = self._names.get(int.from_bytes(found.get(_ENTRANCE, b"")), "")
                self._under_way[packet] = _key(self._vrfs.get(name, name), found[_NETWORK], found.get(_TRANSPORT, b""))
        elif (is_ours or _is_drop(found)) and (key := self._under_way.pop(packet, None)):
            self._ended[key] = family, found
        for table in (self._under_way, self._ended):
            if len(table) > _KEPT:
                table.clear()

    def on(self, key: bytes) -> Verdict | None:
        if key not in self._ended:
            return None
        family, found = self._ended[key]
        if found[_TABLE_NAME] != f"{_TABLE}\0".encode():
            return _dropped(family, found)
        return _left(found) if found[_CHAIN] == b"left\0" else Verdict("local", "accept", "by Linux, for itself")


@contextmanager
def watch_verdicts(links: Mapping[str, str]) -> Iterator[Verdicts]:
    """`links` maps each link and bridge to its VRF."""
    events = rtnetlink.Subscription(_TRACE_GROUP, Counter(), lambda: None, rtnetlink.NETFILTER)
    with closing(events.socket):
        session = Nftables()
        nft.run(_RULES % {"table": _TABLE, "links": ", ".join(f'"{name}"' for name in links)}, session=session)
        try:
            yield Verdicts(events, links)
        finally:
            nft.run(f"delete table inet {_TABLE}", session=session)
