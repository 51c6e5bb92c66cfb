"""Passes Linux's flows to every partner, and the partners' flows to Linux.

Only a master's flows are passed on. A backup's copy of a flow may expire or be deleted, and that must not end the
flow itself.
"""

import asyncio
import math
import socket
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import batched
from pathlib import Path
from typing import NoReturn

from appliance.core.errors import Refused
from appliance.core.locations import SESSIONS_INTERFACE, SESSIONS_PORT
from appliance.features.redundancy.sessions import exchange
from appliance.features.redundancy.sessions.exchange import Plan, Progress, Report
from appliance.features.redundancy.sessions.frames import TIME, Kind, frame
from appliance.features.redundancy.sessions.injector import Injector
from appliance.features.redundancy.sessions.keys import Keys
from appliance.features.redundancy.sessions.receiver import Receiver
from appliance.features.redundancy.sessions.sender import Connection, Sender
from appliance.features.redundancy.sessions.tunnel import Tunnel
from appliance.features.redundancy.sessions.watcher import Batch, Watcher
from appliance.features.redundancy.sessions.zones import Zones
from appliance.linux.vrfs import TABLES

_INTERVAL = 1.0
# Hosts go on sending to a former master for a moment, so it goes on reporting their flows for this many seconds.
_LINGER = 3.0
# Sending all flows adds to the load that caused a loss, so it is repeated no sooner than this.
_REPAIR_INTERVAL = 10.0
_SILENCE = 5.0
_RECORDS_PER_FRAME = 64  # The longest record has about 500 bytes.


def _is_local(address: str) -> bool:
    """Linux sends to one of its own addresses from that same address. No packet is sent to find that out."""
    with suppress(OSError):
        family, kind, _, _, place = socket.getaddrinfo(address, SESSIONS_PORT, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(place)
            return bool(probe.getsockname()[0] == place[0])
    return False


class Relay:
    def __init__(self, directory: Path, plan: Plan, tunnel: Tunnel) -> None:
        self._directory = directory
        self._plan = plan
        self._keys = Keys(plan.root_key)
        self._tunnel = tunnel
        self._injector = Injector()
        self._watcher = Watcher(self._injector.socket_id, self._is_sending, self._pass_on)
        self._senders: dict[str, Sender] = {}  # by the partner's identity
        self._receivers: dict[str, Receiver] = {}
        self._last_master = -math.inf
        self._zones = Zones()
        self._withheld: set[int] = set()  # Flows in these zones were not sent, because the zones had no name yet.
        self._counts: Counter[str] = Counter()  # by the fields of `Report`

    async def run(self) -> None:
        """Runs until it is cancelled, or fails."""
        await asyncio.to_thread(self._tunnel.create, self._plan.identity)
        address = f"{self._keys.address(self._plan.identity)}%{SESSIONS_INTERFACE}"
        self._watcher.listen()
        async with asyncio.TaskGroup() as tasks:
            await asyncio.start_server(self._receive, address, SESSIONS_PORT, limit=2**20)
            tasks.create_task(self._follow_partners(tasks))
            tasks.create_task(self._keep_complete())
            while True:
                exchange.write_report(self._directory, self._report())
                await asyncio.sleep(_INTERVAL)

    def _is_master(self) -> bool:
        if is_master := any(map(_is_local, self._plan.virtual)):
            self._last_master = time.monotonic()
        return is_master

    def _is_sending(self) -> bool:
        return time.monotonic() - self._last_master < _LINGER or self._is_master()

    def _connections(self) -> list[Connection]:
        return [each.connection for each in self._senders.values() if each.connection]

    def _pass_on(self, batch: Batch) -> None:
        self._zones.catch_up()
        named = self._zones.named
        unnamed = {zone for zone, _ in batch if zone in TABLES and zone not in named}
        self._withheld |= unnamed
        known = (record for zone, record in batch if zone not in unnamed)
        data = b"".join(frame(Kind.FLOWS, b"".join(some)) for some in batched(known, _RECORDS_PER_FRAME, strict=False))
        for connection in self._connections():
            connection.name_zones(named)
            connection.write(data)
            self._counts["sent_bytes"] += len(data)

    async def _keep_complete(self) -> None:
        """Sends all flows to a partner that may lack some, and tells each partner when it has them all."""
        losses, last_copy = 0, -math.inf
        while True:
            began, connections = time.monotonic(), self._connections()
            vrfs = self._zones.catch_up()
            await self._watcher.settle()
            self._zones.adopt(vrfs)
            losses, earlier = self._watcher.losses, losses
            if losses != earlier or not self._withheld.isdisjoint(self._zones.named):
                self._withheld.difference_update(self._zones.named)
                for each in connections:
                    each.is_complete = False
            if self._is_master():
                for each in connections:
                    each.write(frame(Kind.COMPLETE, TIME.pack(began)) if each.is_complete else frame(Kind.INCOMPLETE))
                lacking = [each for each in connections if not each.is_complete]
                if lacking and (began - last_copy >= _REPAIR_INTERVAL or not all(each.has_copy for each in lacking)):
                    await self._watcher.send_all()
                    last_copy = time.monotonic()
                    for each in connections:
                        each.is_complete = each.has_copy = True
                    continue
            await asyncio.sleep(_INTERVAL)

    async def _follow_partners(self, tasks: asyncio.TaskGroup) -> NoReturn:
        running: dict[str, asyncio.Task[None]] = {}
        while True:
            wanted = exchange.read_partners(self._directory)
            for partner in running.keys() - wanted.keys():
                running.pop(partner).cancel()
                del self._senders[partner]
                await asyncio.to_thread(self._tunnel.dismiss, partner)
            for partner, ways in wanted.items():
                if partner not in running:
                    sender = self._senders[partner] = Sender(
                        partner, self._keys.address(partner), self._tunnel, self._is_master
                    )
                    await asyncio.to_thread(self._tunnel.admit, partner)
                    running[partner] = tasks.create_task(sender.run())
                self._senders[partner].ways = ways
            await asyncio.sleep(_INTERVAL)

    async def _receive(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """WireGuard lets in a partner's address only from that partner, so the address tells who is calling."""
        address = (writer.get_extra_info("peername") or [""])[0].partition("%")[0]
        partner = next((each for each in self._senders if self._keys.address(each) == address), None)
        if partner is None:
            writer.transport.abort()
            return
        if earlier := self._receivers.get(partner):
            earlier.close()
        receiver = self._receivers[partner] = Receiver(reader, writer, self._zones, self._counts)
        with suppress(OSError, EOFError):
            await receiver.run(
                self._injector,
                partial(self._may_flush, receiver),
                partial(self._ask_again, partner),
                partial(self._send_again, partner),
            )
        if self._receivers.get(partner) is receiver:
            del self._receivers[partner]

    def _may_flush(self, asking: Receiver) -> bool:
        """With several groups, Linux may also hold our own flows or another master's, which nobody would send again."""
        others = (each for each in self._receivers.values() if each is not asking)
        return not (self._is_master() or any(each.has_learnt or each.is_learning for each in others))

    def _ask_again(self, partner: str) -> None:
        if (sender := self._senders.get(partner)) and sender.connection:
            sender.connection.write(frame(Kind.AGAIN))

    def _send_again(self, partner: str) -> None:
        if (sender := self._senders.get(partner)) and sender.connection:
            sender.connection.is_complete = False

    def _report(self) -> Report:
        def progress(sender: Sender, receiver: Receiver | None) -> Progress:
            return Progress(
                is_connected=bool(sender.connection and receiver and sender.silence < _SILENCE),
                confirmed=sender.connection.confirmed if sender.connection else 0.0,
                is_learning=bool(receiver and receiver.is_learning),
                has_learnt=bool(receiver and receiver.has_learnt),
            )

        partners = {name: progress(sender, self._receivers.get(name)) for name, sender in self._senders.items()}
        return Report(time.monotonic(), self._keys.badge(self._plan.identity), partners, **self._counts)


def main(directory: Path, tunnel: type[Tunnel] = Tunnel) -> None:
    plan = exchange.read_plan(directory)
    try:
        asyncio.run(Relay(directory, plan, tunnel(Keys(plan.root_key))).run())
    except* (OSError, Refused) as failures:
        sys.exit(f"error: sessions are not carried: {failures.exceptions[0]!r}")
    finally:
        (directory / exchange.REPORT).unlink(missing_ok=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
