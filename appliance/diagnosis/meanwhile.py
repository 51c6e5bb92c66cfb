"""Finds the drop counters and the ports' error counters that grow while `diagnose` probes."""

import asyncio
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from appliance.api.drops import read_counters, read_drops
from appliance.core.addresses import IPAddress
from appliance.core.errors import listed
from appliance.core.findings import About, Cause, Finding
from appliance.core.timers import now
from appliance.core.varlink import Json
from appliance.diagnosis.examiner import Examiner
from appliance.diagnosis.nics import inspect
from appliance.gateway.feature_set import FeatureSet
from appliance.gateway.gateway import Gateway
from appliance.hardware.port_counters import WAIT, read_port_counters
from appliance.links.ethernet import EthernetLink
from appliance.links.infiniband import InfinibandLink

type Counts = Mapping[str, int]

# The probes themselves cause this one, and it is no loss.
_HARMLESS = "own_multicast"
_FOR_LACK_OF_ROOM = {"rx_missed", "rx_discarded", "out_of_buffer", "port_xmit_discards", "VL15_dropped"}


@dataclass(frozen=True, slots=True)
class Reading:
    time: float
    drops: Counts
    ports: Mapping[str, Counts]  # the error counters, by the port's name


@dataclass(frozen=True, slots=True)
class Growth:
    seconds: float
    drops: Sequence[Json]  # as `applianctl drops` has them, with `grew`, and with only the samples of these seconds
    ports: Mapping[str, Counts]  # It has every port that was watched, with only the counters that grew.


async def _read_ports(gateway: Gateway, names: Iterable[str], traffic: Json) -> dict[str, Counts]:
    found: dict[str, Counts] = {}
    for link in map(gateway.find, names):
        if isinstance(link, InfinibandLink):
            for port in filter(None, (each.port for each in link.ports)):
                counts = await asyncio.to_thread(read_port_counters, gateway.runtime.sysfs, port.device, port.number)
                found[port.name] = {name: count for name, count in counts.items() if name != WAIT}
        elif isinstance(link, EthernetLink) and link.attached:
            # The dataplane counts the missed frames of a whole bond, so its first NIC stands for it.
            missed = traffic.get(link.name, {}).get("rx_missed")
            for facts in await inspect(gateway, link):
                own = {
                    "rx_crc_errors": facts.counts.damaged,
                    "rx_discarded": facts.counts.discarded,
                    "rx_missed": missed,
                }
                found[str(facts.nic.port)], missed = {name: n for name, n in own.items() if n is not None}, None
    return found


async def take_reading(examiner: Examiner, features: FeatureSet) -> Reading:
    """Reads the gateway's drop counters, and the error counters of the links that have been examined."""
    time, (counters, _) = now(), await read_counters(examiner.gateway, features)
    return Reading(time, counters["drops"], await _read_ports(examiner.gateway, examiner.links, counters["links"]))


async def growth_since(before: Reading, examiner: Examiner, features: FeatureSet) -> Growth:
    after = await take_reading(examiner, features)
    drops = await read_drops(examiner.gateway, features, examiner.descriptions)
    return growth_between(before, after, drops, now())


def _grown(before: Counts, after: Counts) -> dict[str, int]:
    return {name: count - before[name] for name, count in after.items() if count > before.get(name, count)}


def growth_between(before: Reading, after: Reading, drops: Iterable[Json], time: float) -> Growth:
    """`drops` is the list of `applianctl drops`, as it was at `time`."""
    grown, seconds = _grown(before.drops, after.drops), time - before.time
    return Growth(
        seconds,
        [
            each | {"grew": grown[name], "latest": [one for one in each["latest"] if one["seconds_ago"] <= seconds]}
            for each in drops
            if (name := each["reason"]) in grown and name != _HARMLESS
        ],
        {port: _grown(before.ports.get(port, {}), counts) for port, counts in after.ports.items()},
    )


def describe_growth(growth: Growth) -> Json:
    return {
        "seconds": round(growth.seconds, 1),
        "drops": {each["reason"]: each["grew"] for each in growth.drops},
        "port_errors": {port: counts for port, counts in growth.ports.items() if counts},
    }


def check_growth(growth: Growth, ends: Collection[IPAddress], lossy: Collection[IPAddress]) -> Iterator[Finding]:
    """A drop is worth a warning if it hit a packet between the two hosts, or one of a host that lost pings."""
    about, others = About("Meanwhile"), []
    pair, suspects = {*map(str, ends)}, {*map(str, lossy)}
    for drop in growth.drops:
        name, text = drop["reason"], f"{drop['reason']} grew by {drop['grew']}"
        addresses = [({each["source"], each["destination"]}, each["packet"]) for each in drop["latest"]]
        if packet := next((packet for own, packet in addresses if own == pair or own & suspects), None):
            text = f"{text}, as for {packet}: {drop['description']}"
            yield about.warning("drops", Cause.DROPS, text, f'see "applianctl drops {name}"')
        else:
            others.append(text)
    if others:
        yield about.ok("drops", f"{listed(others)}, but no such drop was seen between these two")
    elif not growth.drops:
        yield about.ok("drops", f"the gateway dropped nothing in these {growth.seconds:.0f} s")

    for port, counts in growth.ports.items():
        for cause, names, cure in (
            (Cause.PORT_ERRORS, counts.keys() - _FOR_LACK_OF_ROOM, "check its cable, and the switch's port"),
            (Cause.DISCARDS, counts.keys() & _FOR_LACK_OF_ROOM, 'see "applianctl top" for busy workers and links'),
        ):
            if names:
                text = listed(f"{name} grew by {counts[name]}" for name in sorted(names))
                yield about.warning("errors", cause, f"on port {port}, {text}", cure)
    if quiet := [port for port, counts in growth.ports.items() if not counts]:
        yield about.ok("errors", f"no error counter grew on {listed(quiet, 'or')}")
