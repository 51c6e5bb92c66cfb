"""Describes the links and bridges as interfaces, in the terms of IF-MIB (RFC 2863). SNMP and sFlow both use these."""

from collections import Counter
from collections.abc import Iterable
from zlib import crc32

from appliance.api import reports
from appliance.config.model import Config
from appliance.core.varlink import Json
from appliance.gateway.gateway import Gateway

_LARGEST_INDEX = 2**24 - 1  # sFlow has no more bits for it.
_TYPES = {"ethernet": 6, "vlan": 135, "infiniband": 199, "bridge": 209}
# The dataplane counts bytes of IP. IF-MIB also counts the link's header, and on Ethernet the frame's checksum.
_FRAMING = {"ethernet": 18, "vlan": 22, "infiniband": 4}


def indexes(names: Iterable[str]) -> dict[str, int]:
    """Returns the ifIndex of each link. It follows from the name, so a graph goes on after a reboot or on a spare."""
    by_index: dict[int, str] = {}
    for name in sorted(names):
        index = crc32(name.encode()) % _LARGEST_INDEX + 1
        while by_index.setdefault(index, name) != name:
            index = index % _LARGEST_INDEX + 1
    return {name: index for index, name in by_index.items()}


def _kind(link: Json) -> str:
    return "vlan" if link.get("vlan") else str(link["kind"])


def _counts(link: Json, traffic: Json) -> dict[str, int]:
    found = {"in_discards": traffic["rx_missed"]} if "rx_missed" in traffic else {}
    for way, prefix in ("in", "rx"), ("out", "tx"):
        found[f"{way}_packets"] = packets = traffic[f"{prefix}_packets"]
        found[f"{way}_octets"] = traffic[f"{prefix}_bytes"] + packets * _FRAMING[_kind(link)]
    return found


async def read_interfaces(config: Config, gateway: Gateway | None) -> list[Json]:
    """An interface has only the counters that are known. They start again from zero with the dataplane."""
    links = reports.links(config, gateway)
    numbers = indexes(link["name"] for link in links)
    counts: dict[str, dict[str, int]] = {}
    if gateway:
        traffic = (await gateway.dataplane.call("GetCounters"))["links"]
        for link in (link for link in links if link["name"] in traffic):
            counts[link["name"]] = _counts(link, traffic[link["name"]])
        for bridge in config.bridges:
            counts[bridge.name] = total = Counter[str]()
            for member in bridge.links:
                total.update(counts.get(member, {}))
    return [
        {
            "name": link["name"],
            "index": numbers[link["name"]],
            "type": _TYPES[_kind(link)],
            "is_up": link["state"] == "up",
            **{name: link[name] for name in ("mtu", "speed_mbps", "link_address", "vrf")},
            "counters": counts.get(link["name"], {}),
        }
        for link in links
    ]
