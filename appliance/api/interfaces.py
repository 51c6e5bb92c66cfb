"""Describes the links and bridges as interfaces, in the terms of IF-MIB (RFC 2863). SNMP and sFlow both use these."""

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


def _counts(link: Json, traffic: Json, stands_for_port: bool) -> dict[str, int]:
    found = {"in_discards": traffic["rx_missed"]} if stands_for_port and "rx_missed" in traffic else {}
    for way, prefix in ("in", "rx"), ("out", "tx"):
        found[f"{way}_packets"] = packets = traffic[f"{prefix}_packets"]
        found[f"{way}_octets"] = traffic[f"{prefix}_bytes"] + packets * _FRAMING[_kind(link)]
    return found


async def read_interfaces(config: Config, gateway: Gateway | None) -> list[Json]:
    """The counters start again from zero with the dataplane. A bridge has none, since its members count its traffic."""
    links = reports.links(config, gateway)
    numbers = indexes(link["name"] for link in links)
    counts: dict[str, dict[str, int]] = {}
    if gateway:
        traffic = (await gateway.dataplane.call("GetCounters"))["links"]
        open_links = [link for link in links if link["name"] in traffic]
        # What a NIC has missed belongs to none of its VLANs, so only the link with the lowest shows it.
        lowest = {str(x["port"]): x for x in sorted(open_links, key=lambda link: -(link.get("vlan") or 0))}
        for link in open_links:
            counts[link["name"]] = _counts(link, traffic[link["name"]], lowest[str(link["port"])] is link)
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
