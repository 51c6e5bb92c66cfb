"""Describes the dropped packets that the dataplane and Linux have sampled. Only their headers are ever shown."""

from dataclasses import dataclass

from appliance.capture.records import ETHERNET_HEADER
from appliance.capture.summary import ends_of, summarise
from appliance.core.varlink import Json

# So many pairs of a sender and a destination are kept for each reason.
MAX_PAIRS = 16
# Our nftables rules drop a packet by going to a chain whose name starts with this.
DROP_CHAIN = "drop_"

_UNKNOWN_MAC = bytes(6)


@dataclass(frozen=True, slots=True)
class DropSample:
    """The latest packet that was dropped for one reason between one sender and one destination."""

    reason: str
    frame: bytes  # the start of an Ethernet frame, whose MACs and EtherType are zero if they are not known
    seconds_ago: float
    count: int = 1  # how many drops of this pair have been sampled
    link: str | None = None
    is_leaving: bool = False  # It was on its way out of the link, and did not come in by it.
    vlan: int | None = None
    lid: int | None = None


def from_dataplane(record: Json) -> DropSample:
    frame = bytes.fromhex(record["header"] + record["start"])
    known = {name: record[name] or None for name in ("link", "vlan", "lid")}
    return DropSample(
        record["reason"], frame, record["age_us"] / 1e6, record["count"], is_leaving=record["leaving"], **known
    )


def describe(sample: DropSample) -> Json:
    """Returns the sample as `applianctl drops --json` prints it. A frame without IP or ARP has MACs for its ends."""
    frame = sample.frame
    to_mac, from_mac = (None if mac == _UNKNOWN_MAC else mac.hex(":") for mac in (frame[:6], frame[6:12]))
    ends = ends_of(frame)
    packet = summarise(frame) if any(frame[ETHERNET_HEADER - 2 :]) else "unreadable"
    return {
        "source": str(ends.source) if ends else from_mac,
        "destination": str(ends.destination) if ends else to_mac,
        "protocol": ends.protocol if ends else None,
        "source_port": ends.ports[0] if ends and ends.ports else None,
        "destination_port": ends.ports[1] if ends and ends.ports else None,
        "packet": f"{from_mac} > {to_mac} {packet}" if from_mac and to_mac and not ends else packet,
        "link": sample.link,
        "leaving": sample.is_leaving,
        "vlan": sample.vlan,
        # The source MAC of a frame that was leaving is the gateway's own.
        "source_mac": None if sample.is_leaving else from_mac,
        "source_lid": sample.lid,
        "seen": sample.count,
        "seconds_ago": round(sample.seconds_ago, 3),
    }
