"""Counts the packets that Linux itself drops, before or after our rules. Every function here blocks."""

import struct
from collections.abc import Collection
from pathlib import Path

from pyroute2.netlink.rtnl import RTM_GETLINK

from appliance.linux import rtnetlink

DESCRIPTIONS = {
    "rules_missing_inbound": "Linux did not take the packet from its twin, since our nftables rules were not loaded",
    "twin_dropped": "Linux sent on a twin whose queue was full or whose link was down, as it does while a link starts",
    "linux_no_route": "Linux had no route for a packet, on any interface",
    "linux_hold_full": "too many packets were waiting in Linux for one neighbour, on any interface",
    "linux_fragments": "Linux could not reassemble a datagram, or fragment one, on any interface",
}

_PROC = Path("/proc/thread-self/net")
_LINK = struct.Struct("=4xi8x")
_IFLA_STATS64 = 23
_STATISTICS = struct.Struct("=56xQ128xQ")  # tx_dropped and rx_otherhost_dropped


def at_twins(indexes: Collection[int]) -> dict[str, int]:
    links = (body for body in rtnetlink.dump(RTM_GETLINK, bytes(_LINK.size)) if _LINK.unpack_from(body)[0] in indexes)
    found = [_STATISTICS.unpack_from(rtnetlink.attributes(body, _LINK.size)[_IFLA_STATS64]) for body in links]
    return {"twin_dropped": sum(each[0] for each in found), "rules_missing_inbound": sum(each[1] for each in found)}


def _rows(name: str) -> list[list[str]]:
    path = _PROC / name
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def in_forwarding() -> dict[str, int]:
    counts = {name: int(value) for name, value in _rows("snmp6")}
    for file in ("snmp", "netstat"):
        rows = _rows(file)
        for (section, *names), (_, *values) in zip(rows[::2], rows[1::2], strict=True):
            counts |= {section[:-1] + name: int(value) for name, value in zip(names, values, strict=True)}
    # These files have one row of hexadecimal numbers for each CPU. They exist only in the initial network namespace.
    caches = filter(None, map(_rows, ("stat/arp_cache", "stat/ndisc_cache")))
    counts["discards"] = sum(
        int(row[names.index("unresolved_discards")], 16) for names, *rows in caches for row in rows
    )
    parts = {
        "linux_no_route": ("IpExtInNoRoutes", "Ip6InNoRoutes"),
        "linux_hold_full": ("discards",),
        "linux_fragments": ("IpReasmFails", "IpFragFails", "Ip6ReasmFails", "Ip6FragFails"),
    }
    return {name: sum(counts.get(each, 0) for each in own) for name, own in parts.items()}
