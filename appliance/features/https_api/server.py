"""Serves the API. appliance-api.service runs it as `python3 -m appliance.features.https_api.server SETTINGS`."""

import asyncio
import json
import signal
import socket
import ssl
import sys
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from appliance.core import locations
from appliance.core.timers import now
from appliance.features.https_api.calls import Calls
from appliance.features.https_api.limits import MAX_CONNECTIONS, MAX_CONNECTIONS_OF_ADDRESS, PATIENCE
from appliance.features.https_api.tls import Credentials, server_context


class _Door:
    """Accepts connections. aiohttp sees one only after its handshake, so it could not limit those of strangers."""

    def __init__(self, server: web.Server, calls: Calls, context: ssl.SSLContext) -> None:
        self._calls = calls
        self._server = server
        self._context = context
        self._open: dict[socket.socket, str] = {}  # with the client's address
        self._quiet_until = 0.0

    async def keep(self, listener: socket.socket) -> None:
        async with asyncio.TaskGroup() as handshakes:
            while True:
                with suppress(ConnectionError):
                    connection, (address, *_) = await asyncio.get_running_loop().sock_accept(listener)
                    if self._has_room_for(address):
                        self._open[connection] = address
                        handshakes.create_task(self._shake_hands(connection, address))
                    else:
                        connection.close()
                        self._tell(address, "too many are open")
                await asyncio.sleep(0)  # During a flood, accepting never waits, and would let nothing else run.

    def _has_room_for(self, address: str) -> bool:
        self._open = {each: origin for each, origin in self._open.items() if each.fileno() >= 0}
        own = [*self._open.values()].count(address)
        return len(self._open) < MAX_CONNECTIONS and own < MAX_CONNECTIONS_OF_ADDRESS

    async def _shake_hands(self, connection: socket.socket, address: str) -> None:
        try:
            transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                self._server, connection, ssl=self._context, ssl_handshake_timeout=PATIENCE, ssl_shutdown_timeout=1
            )
        except ssl.SSLError as error:
            self._tell(address, getattr(error, "verify_message", None) or str(error.reason).lower().replace("_", " "))
        except OSError:
            pass  # The client has hung up, or has said nothing.
        else:
            asyncio.get_running_loop().call_later(PATIENCE, self._end_if_unused, transport, connection)

    def _end_if_unused(self, transport: asyncio.Transport, connection: socket.socket) -> None:
        """aiohttp's own timer starts only with the first answer."""
        if connection.fileno() >= 0 and transport not in self._calls.in_use:
            transport.abort()

    def _tell(self, address: str, why: str) -> None:
        """Logs a line, but so few that a stranger cannot push other entries out of the journal."""
        if now() >= self._quiet_until - 10:
            self._quiet_until = max(now(), self._quiet_until) + 1
            print(f"<4>a connection from {address} was refused: {why}")


async def _serve(listener: socket.socket, context: ssl.SSLContext, control_socket: Path) -> None:
    calls = Calls(control_socket)
    runner = web.AppRunner(calls.application(), access_log=None, keepalive_timeout=PATIENCE, auto_decompress=False)
    await runner.setup()
    assert runner.server, "the runner has been set up"
    door = asyncio.create_task(_Door(runner.server, calls, context).keep(listener))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, door.cancel)
    with suppress(asyncio.CancelledError):
        await door
    listener.close()
    await runner.cleanup()  # This lets running calls finish, such as the change that restarts this server.


def main(file: str, control_socket: str | Path = locations.RUN_DIRECTORY / locations.CONTROL_SOCKET) -> None:
    settings = json.loads(Path(file).read_text())
    address, port = settings["address"], settings["port"]
    try:
        listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError as error:
        sys.exit(f"cannot listen on port {port} of {address}: {error.strerror}")
    listener.setblocking(False)
    asyncio.run(_serve(listener, server_context(Credentials(**settings["tls"])), Path(control_socket)))


if __name__ == "__main__":
    main(*sys.argv[1:])
