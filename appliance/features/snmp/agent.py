"""Runs snmpd, and serves as its subagent for the gateway's objects and traps.

appliance-snmp.service runs it as `python3 -m appliance.features.snmp.agent CONFIG RUNTIME STATE`. If either of the two
ends, so does the other.
"""

import asyncio
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from appliance.cli import client
from appliance.core import locations
from appliance.core.errors import Refused
from appliance.core.timers import now, wait_for
from appliance.features.snmp import agentx, snmpd
from appliance.features.snmp.agentx import Header, Message
from appliance.features.snmp.mib import SUBTREES, Mib

_EVENTS_INTERVAL = 1.0
_STATUS_INTERVAL = 5.0
_FRESH = 1.0  # A request gets counters that are at most this old, if applianced answers within _LONGEST_WAIT.
_LONGEST_WAIT = 0.5
_TIMEOUT = 20


class Subagent:
    def __init__(self, control_socket: Path, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._control_socket = control_socket
        self._reader, self._writer = reader, writer
        self._mib = Mib()
        self._session = 0
        self._started = 0.0  # when snmpd's sysUpTime was 0
        self._last_event: int | None = None
        self._status_due = self._fresh_until = 0.0
        self._wanted, self._read = asyncio.Event(), asyncio.Event()

    async def run(self) -> None:
        self._session = (await self._request(agentx.opening())).session
        await self._poll()
        # snmpd sends requests for the first subtree while we still register the others.
        self._writer.write(b"".join(agentx.registration(self._session, each) for each in SUBTREES))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_polling())
            while True:
                await self._answer(*await self._receive())

    async def _receive(self) -> tuple[Header, bytes]:
        header = Header.unpack(await self._reader.readexactly(agentx.HEADER_SIZE))
        body = await self._reader.readexactly(header.length)
        if header.kind == Message.RESPONSE:
            uptime, error = agentx.read_response(body)
            self._started = self._started or now() - uptime / 100
            if error:
                print(f"<3>snmpd has refused a request of AgentX with error {error}")
        elif header.kind == Message.CLOSE:
            raise EOFError
        return header, body

    async def _request(self, message: bytes) -> Header:
        self._writer.write(message)
        return (await self._receive())[0]

    async def _answer(self, header: Header, body: bytes) -> None:
        if header.kind in {Message.GET, Message.GET_NEXT, Message.TEST_SET}:
            if now() > self._fresh_until:
                self._read.clear()
                self._wanted.set()
                await wait_for(self._read, _LONGEST_WAIT)
                self._fresh_until = now() + _FRESH
            self._writer.write(self._mib.objects.answer(header, body))

    async def _ask(self, method: str, **parameters: object) -> Any:
        return await asyncio.to_thread(client.call, self._control_socket, method, _TIMEOUT, **parameters)

    async def _keep_polling(self) -> None:
        while True:
            await wait_for(self._wanted, _EVENTS_INTERVAL)
            await self._poll()

    async def _poll(self) -> None:
        uptime = round(100 * (now() - self._started))
        is_first = self._last_event is None
        try:
            events = await self._ask("ListEvents", after=self._last_event)
            for event in () if is_first else events:
                self._mib.on_event(event, uptime)
            self._last_event = events[-1]["id"] if events else self._last_event or 0
            self._mib.on_interfaces(await self._ask("ListInterfaces"), uptime)
            self._read.set()
            if events or now() >= self._status_due:
                status = await self._ask("GetStatus")
                self._mib.on_health(status["health"], next(iter(status["problems"]), ""))
                if is_first:
                    self._mib.on_groups(status.get("redundancy", []))
                self._status_due = now() + _STATUS_INTERVAL
        except Refused as refusal:
            self._mib.on_interfaces(None, uptime)
            self._mib.on_health("down", str(refusal))
            self._status_due = 0
            self._read.set()
        self._writer.write(b"".join(agentx.notification(self._session, each) for each in self._mib.traps))
        self._mib.traps.clear()


async def _serve(config: Path, runtime: Path, state: Path, control_socket: Path) -> None:
    (path := runtime / "agentx").unlink(missing_ok=True)
    master = await snmpd.start(config, runtime, state, path)
    task = asyncio.current_task()
    assert task, "this is a coroutine"
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    try:
        while master.returncode is None:
            try:
                streams = await asyncio.open_unix_connection(path)
            except OSError:
                await asyncio.sleep(0.05)
            else:
                await Subagent(control_socket, *streams).run()
    except* (ConnectionError, EOFError):
        pass  # snmpd has logged why.
    finally:
        with suppress(ProcessLookupError):
            master.terminate()
        await master.wait()


def main(*paths: str) -> None:
    config, runtime, state, *others = map(Path, paths)
    with suppress(asyncio.CancelledError):
        asyncio.run(_serve(config, runtime, state, *others or [locations.RUN_DIRECTORY / locations.CONTROL_SOCKET]))
        sys.exit("snmpd has ended")


if __name__ == "__main__":
    main(*sys.argv[1:])
