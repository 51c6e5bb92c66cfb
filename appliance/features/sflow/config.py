"""Declares the config section `sflow`."""

from dataclasses import dataclass

from appliance.config import kinds
from appliance.config.keys import Reader, key
from appliance.config.model import Section
from appliance.config.syntax.nodes import Node
from appliance.core.addresses import IPAddress

MAX_COLLECTORS = 4
MAX_SAMPLING = 2**24


@dataclass(frozen=True, slots=True)
class SflowConfig:
    collectors: tuple[tuple[IPAddress, int], ...] = key(
        kinds.one_or_more(kinds.endpoint(6343), "[203.0.113.5]"),
        "The collectors' addresses, each with its port if that is not 6343.",
        required=True,
    )
    sampling: int = key(
        kinds.number("sampling rate", 1, MAX_SAMPLING), "One packet in so many is sampled.", default=10000
    )
    interval: int = key(
        kinds.number("number of seconds", 1, 3600), "The seconds between two reports of a link's counters.", default=20
    )
    address: IPAddress | None = key(
        kinds.ADDRESS,
        "The address by which collectors know the gateway, if not the one that it sends from.",
        default=None,
    )


def _read(reader: Reader, node: Node) -> SflowConfig | None:
    settings = reader.read(SflowConfig, node, "sflow", "{collectors: [203.0.113.5]}")
    if len(settings.values.get("collectors", ())) > MAX_COLLECTORS:
        settings.report("collectors", f"there can be only {MAX_COLLECTORS} collectors", "remove some")
    return SflowConfig(**settings.values) if settings.check_complete() else None


SFLOW = Section[SflowConfig | None](
    "sflow",
    kinds.mapping(SflowConfig, _read, may_be_blank=False),
    "Where samples of the traffic are sent. Without it, none are taken.",
    default=None,
)
SECTIONS = (SFLOW,)
