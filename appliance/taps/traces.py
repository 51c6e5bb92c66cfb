"""Sorts a trace's records, which come mixed, into each packet's story."""

from typing import Any

from appliance.taps.records import ETHERNET_HEADER, Kind, Record
from appliance.taps.summary import summarise

type Story = dict[str, Any]


class Stories:
    def __init__(self) -> None:
        self.unfinished: dict[int, Story] = {}

    def add(self, record: Record) -> Story | None:
        """Returns the story that this record ends."""
        if record.kind not in {Kind.STEP, Kind.LAST_STEP}:
            self.unfinished[record.trace] = _begin(record)
            return None
        if (story := self.unfinished.get(record.trace)) is None:
            return None
        name, _, text = record.data.decode(errors="replace").partition(" ")
        # A packet that has waited is routed again from the start.
        if not any((step["step"], step["text"]) == (name, text) for step in story["steps"]):
            after = round(record.nanoseconds / 1e9 - story["time"], 6)
            story["steps"].append({"step": name, "text": text, "after": after})
        if record.kind == Kind.STEP:
            return None
        story["fate"] = {"drop": "dropped", "local": "local"}.get(name, "sent")
        story["drop"] = text.partition(":")[0] if name == "drop" else None
        return self.unfinished.pop(record.trace)


def _begin(record: Record) -> Story:
    return {
        "time": record.nanoseconds / 1e9,
        "link": record.link,
        "from_gateway": record.kind == Kind.FROM_TWIN,
        "lid": record.lid or None,
        "packet": summarise(record.data),
        "bytes": record.length - ETHERNET_HEADER,
        "steps": [],
        "fate": None,
        "drop": None,
    }
