"""Puts the partners' flows straight into Linux, where the first packet after a failover finds them."""

import asyncio
import errno
import socket
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import batched

from pyroute2.netlink import NLM_F_CREATE, NLM_F_EXCL

from appliance.features.redundancy.sessions.records import FORWARDED, TRANSLATED, Action, Record
from appliance.linux.rtnetlink import NETFILTER, attribute, packed

_SET, GET, DELETE = 0x100, 0x101, 0x102
_STATUS, _MARK, _ZONE, _MARK_MASK = 3, 8, 18, 21
# Each of these selects a part of the flows that are carried, in all zones.
CARRIED = [
    bytes(4) + attribute(_MARK, mark.to_bytes(4)) + attribute(_MARK_MASK, (mark | FORWARDED).to_bytes(4))
    for mark in (FORWARDED, TRANSLATED)
]

_EXPECTED = 0x01  # Linux sets this bit of the status itself, in an entry that is created with a parent.
_ERROR = struct.Struct("=16xi8xI")  # the error code, and the sequence number of the request
_REQUESTS_PER_SEND = 64  # With this many, the answers fit the socket's buffer even if all fail.


@lru_cache(8192)
def _start(family: int, zone: int, status: int) -> bytes:
    return (
        bytes([family, 0, 0, 0])
        + attribute(_ZONE, zone.to_bytes(2)) * bool(zone)
        + attribute(_STATUS, status.to_bytes(4))
    )


def _create(flow: Record, number: int = 0) -> bytes:
    body = _start(flow.family, flow.zone, flow.status & ~_EXPECTED) + flow.key + flow.state + flow.origin
    return packed(_SET, NLM_F_CREATE | NLM_F_EXCL, body, number)


def _update(flow: Record, number: int = 0) -> bytes:
    return packed(_SET, 0, _start(flow.family, flow.zone, flow.status) + flow.key + flow.state, number)


def _delete(flow: Record, number: int = 0) -> bytes:
    return packed(DELETE, 0, _start(flow.family, flow.zone, 0) + flow.key, number)


_FIRST_TRY: dict[int, Callable[[Record, int], bytes]] = {
    Action.NEW: _create,
    Action.COPY: _create,
    Action.UPDATE: _update,
    Action.END: _delete,
}


class Injector:
    def __init__(self) -> None:
        self._kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETFILTER)
        self._kernel.bind((0, 0))
        self._lock = asyncio.Lock()
        self.socket_id: int = self._kernel.getsockname()[0]

    def _request(self, requests: bytes) -> dict[int, int]:
        """Returns the errno of each request that failed, by its number. Linux carries them all out at once."""
        errors = {}
        self._kernel.send(requests)
        with suppress(BlockingIOError):
            while True:
                code, number = _ERROR.unpack(self._kernel.recv(_ERROR.size, socket.MSG_DONTWAIT))
                errors[number] = -code
        return errors

    async def put(self, flows: Sequence[Record]) -> int:
        """Carries out the records in their order, and returns how many Linux refused, as when its table is full."""
        refused = 0
        async with self._lock:
            for batch in batched(flows, _REQUESTS_PER_SEND, strict=False):
                errors = self._request(b"".join([_FIRST_TRY[x.action](x, number) for number, x in enumerate(batch)]))
                failed = set()
                for number, flow in enumerate(batch) if errors else ():
                    # A later record of a flow that is tried again must still have the last word.
                    if (number in errors and flow.action != Action.END) or (flow.zone, flow.key) in failed:
                        failed.add((flow.zone, flow.key))
                        refused += not self._insist(flow)
        return refused

    def _insist(self, flow: Record) -> bool:
        """An entry is replaced only if it cannot be updated, because packets may be using it."""
        if flow.action == Action.END:
            return self._request(_delete(flow)).get(0) in {None, errno.ENOENT}
        if flow.action != Action.NEW and not self._request(_update(flow)):
            return True
        return 1 not in self._request(_delete(flow) + _create(flow, 1))

    async def end_flows(self) -> None:
        """Deletes all flows from Linux but the gateway's own."""
        async with self._lock:
            await asyncio.to_thread(self._request, b"".join(packed(DELETE, 0, each) for each in CARRIED))
