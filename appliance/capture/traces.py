"""Sorts the interleaved records of a trace into one story for each packet, which lists its steps and its fate."""

from collections.abc import Iterator
from typing import Any

from appliance.capture.records import ETHERNET_HEADER, Kind, Record
from appliance.capture.summary import summarise
from appliance.capture.verdicts import Verdicts

type PacketTrace = dict[str, Any]

_FATES = {"drop": "dropped", "local": "local", "judge": "judged"}
# We wait this many seconds for Linux's verdict. None ever comes for a fragment other than the first, or for a packet
# that Linux drops before its rules.
_VERDICT_TIMEOUT = 2.0


class PacketTraces:
    def __init__(self, verdicts: Verdicts | None = None) -> None:
        """If `verdicts` is given, the story of a punted packet also tells what Linux did with it."""
        self.unfinished: dict[int, PacketTrace] = {}
        self._verdicts = verdicts
        self._keys: dict[int, bytes | None] = {}

    def add(self, record: Record) -> PacketTrace | None:
        """Adds a record to its packet's story, and returns the story if it is now complete."""
        if record.kind not in {Kind.STEP, Kind.LAST_STEP}:
            self.unfinished[record.trace] = _begin(record)
            self._keys[record.trace] = self._verdicts.key_of(record.link, record.data) if self._verdicts else None
            return None
        if (story := self.unfinished.get(record.trace)) is None:
            return None
        name, _, text = record.data.decode(errors="replace").partition(" ")
        # A packet that was held is routed again from the start, so steps that repeat are left out.
        if not any((step["step"], step["text"]) == (name, text) for step in story["steps"]):
            after = round(record.nanoseconds / 1e9 - story["time"], 6)
            story["steps"].append({"step": name, "text": text, "after": after})
        if record.kind == Kind.STEP:
            return None
        story["fate"] = _FATES.get(name, "sent")
        story["drop"] = text.partition(":")[0] if name == "drop" else None
        if self._verdicts and name in {"local", "judge"} and self._keys[record.trace]:
            return None
        return self._finish(record.trace)

    def ended_in_linux(self, now: float) -> Iterator[PacketTrace]:
        """Yields the stories for which Linux's verdict has arrived or timed out. `now` is in seconds since 1970."""
        if self._verdicts is None:
            return
        self._verdicts.read()
        for number, story in [each for each in self.unfinished.items() if each[1]["fate"]]:
            if verdict := self._verdicts.on(self._keys[number] or b""):
                story["steps"].append(
                    {"step": verdict.step, "text": verdict.text, "after": story["steps"][-1]["after"]}
                )
                story |= {"fate": verdict.fate, "drop": verdict.drop}
            if verdict or now - story["time"] > _VERDICT_TIMEOUT:
                yield self._finish(number)

    def _finish(self, number: int) -> PacketTrace:
        del self._keys[number]
        return self.unfinished.pop(number)


def _begin(record: Record) -> PacketTrace:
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
