"""Hears from Linux how its flows change, and lists all of them on request."""

import asyncio
import os
import socket
import struct
from collections import Counter
from collections.abc import Callable

from pyroute2.netlink import NLM_F_CREATE, NLM_F_DUMP, NLMSG_DONE, NLMSG_ERROR

from appliance.features.redundancy.sessions import records
from appliance.features.redundancy.sessions.injector import CARRIED, DELETE, GET
from appliance.features.redundancy.sessions.records import Action
from appliance.linux import rtnetlink
from appliance.linux.rtnetlink import NETFILTER

_HEADER = struct.Struct("=4xHH4xI")  # a netlink message's kind and flags, and the socket whose request caused it
_NEW_CHANGED_AND_ENDED = 0b111
_SO_RCVBUFFORCE = 33
_BUFFER = 128 * 2**20  # Linux doubles this, and charges about a kilobyte for each event.
_BATCH = 256

type Batch = list[tuple[int, bytes]]  # the zone and the record of each flow


class Watcher:
    def __init__(self, own_socket: int, is_wanted: Callable[[], bool], on_batch: Callable[[Batch], None]) -> None:
        """Changes that were made through `own_socket` are the partners' flows, which must not go back to them."""
        self.losses = 0  # how often news of our flows was lost
        self._own_socket = own_socket
        self._is_wanted = is_wanted
        self._on_batch = on_batch
        self._events = rtnetlink.Subscription(_NEW_CHANGED_AND_ENDED, Counter(), self._on_loss, NETFILTER)
        self._events.socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER)

    def listen(self) -> None:
        asyncio.get_running_loop().add_reader(self._events.socket, lambda: self._pass_on(self._take()))

    def _on_loss(self) -> None:
        self.losses += 1

    def _take(self) -> list[bytes]:
        events = []
        for _ in range(_BATCH):
            if (event := self._events.receive()) is None:
                break
            events.append(event)
        return events

    def _pass_on(self, events: list[bytes]) -> None:
        headers = [(event, *_HEADER.unpack_from(event)) for event in events if event]
        news = [(event, kind, flags) for event, kind, flags, cause in headers if cause != self._own_socket]
        if news and self._is_wanted():
            made = (records.from_linux(_action(kind, flags), event, _HEADER.size) for event, kind, flags in news)
            self._on_batch(list(filter(None, made)))

    async def settle(self) -> None:
        """Waits until all that Linux has reported has been passed on."""
        while True:
            self._pass_on(events := self._take())
            if len(events) < _BATCH:
                return
            await asyncio.sleep(0)

    async def send_all(self) -> None:
        """Passes on all flows, with their present timeouts. The news goes on meanwhile.

        Linux prepares each part of its list when the one before is read. News that overtook a part could be undone by
        it, so what is taken before a part is read is held back until that part has gone.
        """
        asyncio.get_running_loop().remove_reader(self._events.socket)
        try:
            for selection in CARRIED:
                with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETFILTER) as kernel:
                    kernel.send(rtnetlink.packed(GET, NLM_F_DUMP, selection))
                    goes_on = True
                    while goes_on:
                        goes_on = self._send_part(kernel)
                        await asyncio.sleep(0)
        finally:
            self.listen()

    def _send_part(self, kernel: socket.socket) -> bool:
        """Returns whether the list goes on."""
        held, part = self._take(), list(rtnetlink.messages(kernel.recv(2**15)))
        flows = [each.body for each in part if each.kind not in {NLMSG_DONE, NLMSG_ERROR}]
        if len(flows) < len(part) and (code := -struct.unpack_from("=i", part[-1].body)[0]):
            raise OSError(code, os.strerror(code))
        self._on_batch(list(filter(None, (records.from_linux(Action.COPY, each) for each in flows))))
        self._pass_on(held)
        return len(flows) == len(part)


def _action(kind: int, flags: int) -> Action:
    return Action.END if kind == DELETE else Action.NEW if flags & NLM_F_CREATE else Action.UPDATE
