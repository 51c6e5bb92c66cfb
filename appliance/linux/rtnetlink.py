"""Plain netlink sockets and framing, for messages that come in such numbers that pyroute2 is too slow."""

import errno
import os
import socket
import struct
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import batched
from typing import NamedTuple

from pyroute2.netlink import NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR
from pyroute2.netlink.exceptions import NetlinkDumpInterrupted

NETFILTER = 12

_HEADER = struct.Struct("=IHHII")
_ERROR = struct.Struct("=i8xI")  # the error code, and the sequence number of the request
_REQUESTS_PER_SEND = 32  # With this many, the answers fit the socket's buffer even if all fail.
_ATTRIBUTE = struct.Struct("=HH")
_ATTRIBUTE_TYPE = 0x3FFF  # The other bits are flags.
_SO_RCVBUFFORCE = 33
_SOL_NETLINK, _NETLINK_GET_STRICT_CHK = 270, 12
_BUFFER_SIZE = 16 * 2**20
_DATAGRAM_SIZE = 65536


class Message(NamedTuple):
    kind: int
    flags: int
    body: bytes


def messages(data: bytes) -> Iterator[Message]:
    offset = 0
    while offset < len(data):
        length, kind, flags, _, _ = _HEADER.unpack_from(data, offset)
        yield Message(kind, flags, data[offset + _HEADER.size : offset + length])
        offset += (length + 3) & ~3


def attributes(data: bytes, offset: int = 0) -> dict[int, bytes]:
    found = {}
    while offset < len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, offset)
        found[kind & _ATTRIBUTE_TYPE] = data[offset + 4 : offset + length]
        offset += (length + 3) & ~3
    return found


def attribute(kind: int, value: bytes) -> bytes:
    return _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), kind) + value + bytes(-len(value) % 4)


def dump(kind: int, body: bytes, protocol: int = socket.NETLINK_ROUTE) -> Iterator[bytes]:
    """Requests a dump, and yields the body of each answer as it arrives. This blocks."""
    return _converse(kind, NLM_F_DUMP, body, protocol)


def dump_matching(kind: int, body: bytes) -> Iterator[bytes]:
    """Works like `dump`, but Linux leaves out what does not match the fields and attributes in `body`."""
    return _converse(kind, NLM_F_DUMP, body, socket.NETLINK_ROUTE, is_strict=True)


def request(kind: int, body: bytes, protocol: int) -> list[bytes]:
    return list(_converse(kind, NLM_F_ACK, body, protocol))


def packed(kind: int, flags: int, body: bytes, number: int = 0) -> bytes:
    return _HEADER.pack(_HEADER.size + len(body), kind, NLM_F_REQUEST | flags, number, 0) + body


def request_each(requests: Sequence[tuple[int, int, bytes]]) -> dict[int, int]:
    """Sends many requests, each a tuple of kind, flags and body. This blocks.

    Returns the errno of each request that failed, keyed by its index.
    """
    errors = {}
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.NETLINK_ROUTE) as kernel:
        for batch in batched(enumerate(requests), _REQUESTS_PER_SEND, strict=False):
            kernel.send(b"".join(packed(*each, place) for place, each in batch))
            # Linux has carried out the whole batch by now, and answers only the requests that failed.
            with suppress(BlockingIOError):
                while answer := kernel.recv(_DATAGRAM_SIZE):
                    code, place = _ERROR.unpack_from(answer, _HEADER.size)
                    errors[place] = -code
    return errors


def _converse(kind: int, flags: int, body: bytes, protocol: int, is_strict: bool = False) -> Iterator[bytes]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as kernel:
        kernel.setsockopt(_SOL_NETLINK, _NETLINK_GET_STRICT_CHK, is_strict)
        kernel.send(packed(kind, flags, body))
        while True:
            for message in messages(kernel.recv(_DATAGRAM_SIZE)):
                if message.flags & NLM_F_DUMP_INTR:
                    raise NetlinkDumpInterrupted
                if message.kind in {NLMSG_DONE, NLMSG_ERROR}:
                    if code := -struct.unpack_from("=i", message.body)[0]:
                        raise OSError(code, os.strerror(code))
                    return
                yield message.body


class Subscription:
    def __init__(
        self, groups: int, counters: Counter[str], on_loss: Callable[[], None], protocol: int = socket.NETLINK_ROUTE
    ) -> None:
        self._counters = counters
        self._on_loss = on_loss
        self.socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, protocol)
        with suppress(PermissionError):
            self.socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_SIZE)
        self.socket.bind((0, groups))

    @property
    def is_open(self) -> bool:
        return self.socket.fileno() >= 0

    def receive(self) -> bytes | None:
        """Returns the next batch of events, or None if none is waiting. After an overrun, it returns empty bytes."""
        try:
            return self.socket.recv(_DATAGRAM_SIZE) if self.is_open else None
        except BlockingIOError:
            return None
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
        self._counters["netlink_overruns"] += 1
        self._on_loss()
        return b""
