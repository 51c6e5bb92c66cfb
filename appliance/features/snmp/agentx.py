"""Packs and reads the messages of AgentX (RFC 2741), with which a subagent gives snmpd its objects. It does no I/O."""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum

type Oid = tuple[int, ...]

HEADER_SIZE = 20
_BIG_ENDIAN = 0x10
_NOT_WRITABLE = 17


class Message(IntEnum):
    OPEN = 1
    CLOSE = 2
    REGISTER = 3
    GET = 5
    GET_NEXT = 6
    TEST_SET = 8
    NOTIFY = 12
    RESPONSE = 18


class Syntax(IntEnum):
    INTEGER = 2
    TEXT = 4
    OID = 6
    COUNTER32 = 65
    GAUGE = 66
    TICKS = 67
    COUNTER64 = 70
    NO_SUCH_INSTANCE = 129
    END = 130


type Value = tuple[Syntax, int | bytes | Oid | None]


@dataclass(frozen=True, slots=True)
class Header:
    """snmpd writes to a subagent in the byte order in which that has opened its session."""

    kind: int
    session: int = 0
    transaction: int = 0
    packet: int = 0
    length: int = 0

    @classmethod
    def unpack(cls, data: bytes) -> "Header":
        return cls(*struct.unpack("!xB2x4I", data))

    def before(self, body: bytes) -> bytes:
        return (
            struct.pack("!3Bx4I", 1, self.kind, _BIG_ENDIAN, self.session, self.transaction, self.packet, len(body))
            + body
        )


def _oid(oid: Oid) -> bytes:
    return struct.pack(f"!B3x{len(oid)}I", len(oid), *oid)


def _text(text: bytes) -> bytes:
    return len(text).to_bytes(4) + text + bytes(-len(text) % 4)


def _binding(name: Oid, value: Value) -> bytes:
    syntax, content = value
    start = struct.pack("!H2x", syntax) + _oid(name)
    if isinstance(content, int):
        size = 8 if syntax is Syntax.COUNTER64 else 4
        return start + (content % (1 << 8 * size)).to_bytes(size)
    return start if content is None else start + (_text(content) if isinstance(content, bytes) else _oid(content))


def opening() -> bytes:
    return Header(Message.OPEN).before(bytes(4) + _oid(()) + _text(b"IPoIB gateway"))


def registration(session: int, subtree: Oid) -> bytes:
    return Header(Message.REGISTER, session).before(bytes([0, 127, 0, 0]) + _oid(subtree))


def notification(session: int, bindings: Iterable[tuple[Oid, Value]]) -> bytes:
    return Header(Message.NOTIFY, session).before(b"".join(_binding(*each) for each in bindings))


def read_response(body: bytes) -> tuple[int, int]:
    """Returns snmpd's sysUpTime, and an error's number or 0."""
    return int.from_bytes(body[:4]), int.from_bytes(body[4:6])


def _oids(body: bytes) -> Iterator[tuple[Oid, bool]]:
    """Yields each OID, and whether a search that starts there includes it."""
    at = 0
    while at < len(body):
        count, prefix, is_included = body[at : at + 3]
        yield (1, 3, 6, 1, prefix) * bool(prefix) + struct.unpack_from(f"!{count}I", body, at + 4), bool(is_included)
        at += 4 + 4 * count


class Objects:
    def __init__(self, values: Mapping[Oid, Value]) -> None:
        self._values = values
        self._order = sorted(values)

    def _next(self, start: Oid, is_included: bool, end: Oid) -> tuple[Oid, Value]:
        place = (bisect_left if is_included else bisect_right)(self._order, start)
        if place == len(self._order) or (end and self._order[place] >= end):
            return start, (Syntax.END, None)
        return self._order[place], self._values[self._order[place]]

    def answer(self, request: Header, body: bytes) -> bytes:
        """Answers GET, GET_NEXT or TEST_SET. snmpd turns a bulk request into the second."""
        reply = Header(Message.RESPONSE, request.session, request.transaction, request.packet)
        if request.kind == Message.TEST_SET:
            return reply.before(struct.pack("!4xHH", _NOT_WRITABLE, 1))
        bounds, found = list(_oids(body)), []
        for (start, is_included), (end, _) in zip(bounds[::2], bounds[1::2], strict=True):
            if request.kind == Message.GET:
                found.append((start, self._values.get(start, (Syntax.NO_SUCH_INSTANCE, None))))
            else:
                found.append(self._next(start, is_included, end))
        return reply.before(bytes(8) + b"".join(_binding(*each) for each in found))
