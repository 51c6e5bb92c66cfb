"""Parses the values that share the gateway out: rates, and the classes of traffic that a DSCP names."""

import re
from dataclasses import dataclass
from decimal import Decimal

from appliance.config import kinds, values
from appliance.config.keys import Kind, Reader
from appliance.config.syntax.nodes import Node
from appliance.core.errors import Refused

# Each pair is a DSCP and what it is mapped to. They are sorted.
DscpMap = tuple[tuple[int, int], ...]

MAX_DSCP = 63
_UNITS = {"T": 10**12, "G": 10**9, "M": 10**6, "k": 10**3}
_RATE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,12})?) ?([kmgtKMGT]?)(b|bit|bps|b/s|bit/s|B|Bps|B/s)?")
_DSCP_NAMES = {
    "le": 1,
    "ef": 46,
    **{f"cs{number}": 8 * number for number in range(8)},
    **{f"af{kind}{drop}": 8 * kind + 2 * drop for kind in range(1, 5) for drop in range(1, 4)},
}


@dataclass(frozen=True, slots=True)
class Rate:
    bits: int  # in a second

    def __str__(self) -> str:
        prefix = next(prefix for prefix, size in _UNITS.items() if self.bits >= size)
        return f"{Decimal(self.bits) / _UNITS[prefix]:f}{prefix}"


MIN_RATE, MAX_RATE = Rate(10 * _UNITS["k"]), Rate(10 * _UNITS["T"])


def parse_rate(text: str) -> Rate | None:
    """Parses a number of bits a second, and returns None for `off`."""
    if values.is_off(text):
        return None
    if not (found := _RATE.fullmatch(text)):
        raise Refused(f'"{text}" is not a rate', "write bits a second like 10G, 500M or 800k, or off")
    number, prefix, unit = found.groups("")
    bits = int(Decimal(number) * _UNITS.get(prefix.upper().replace("K", "k"), 1))
    if unit.startswith("B"):
        raise Refused(f"{text} counts bytes, but a rate counts bits", f"write {Decimal(number) * 8:f}{prefix}")
    if not MIN_RATE.bits <= bits <= MAX_RATE.bits:
        size = "low" if bits < MIN_RATE.bits else "high"
        raise Refused(f"the rate {text} is too {size}", f"use from {MIN_RATE} to {MAX_RATE} bits a second, or off")
    return Rate(bits)


def parse_dscp(text: str) -> int:
    try:
        return (
            _DSCP_NAMES[text.lower()] if text.lower() in _DSCP_NAMES else values.parse_number(text, "DSCP", 0, MAX_DSCP)
        )
    except Refused as refusal:
        raise Refused(refusal.message, f"{refusal.hint}, or a name such as ef, af41 or cs3") from None


def by_dscp(what: str, most: int) -> Kind:
    """Returns the kind for a mapping from DSCPs to numbers up to `most`."""

    def read(reader: Reader, node: Node, name: str) -> DscpMap:
        document, found = reader.document, dict[int, int]()
        for key, value in document.entries(node, name, "{ef: 5, 26: 3}"):
            dscp = document.value(key, parse_dscp)
            number = document.value(value, lambda text: values.parse_number(text, what, 0, most))
            if dscp in found:
                document.report(key, f"DSCP {dscp} is named twice", "name each DSCP once")
            elif dscp is not None and number is not None:
                found[dscp] = number
        return tuple(sorted(found.items()))

    return Kind({"type": ["object", "null"], "additionalProperties": kinds.between(0, most)}, read, may_be_blank=True)


RATE = kinds.scalar(parse_rate, {"anyOf": [kinds.TEXT_OR_NUMBER, {"const": False}]})
