"""The control socket. appliance.control.varlink describes it."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from appliance import VERSION
from appliance.config import edit, values
from appliance.config.document import InvalidConfig
from appliance.daemon import changes, reports, varlink
from appliance.daemon.logs import log
from appliance.daemon.service import Service
from appliance.daemon.varlink import Json
from appliance.errors import Refused

_INTERFACE = "appliance.control"
_SERVICE = "org.varlink.service"
_PEERS_PER_TURN = 100


class Control:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._methods: dict[str, Callable[..., Awaitable[object]]] = {
            "GetStatus": self._status,
            "ListLinks": self._links,
            "ListPeers": self._peers,
            "ListRoutes": self._routes,
            "GetCounters": self._counters,
            "GetConfig": self._config,
            "ApplyConfig": lambda text, file: changes.apply_config(service, text, file),
            "SetMtu": lambda target, mtu: changes.set_mtu(service, target, mtu),
            "SetMode": lambda target, mode: changes.set_mode(service, target, mode),
        }

    async def listen(self, path: Path) -> asyncio.Server:
        server = await asyncio.start_unix_server(self._converse, path, limit=varlink.MAX_MESSAGE, start_serving=False)
        await asyncio.to_thread(path.chmod, 0o600)
        await server.start_serving()
        return server

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A change runs to its end even if the client hangs up."""
        try:
            with suppress(ConnectionError):
                async for request in varlink.messages(reader):
                    reply = await self._answer(str(request.get("method")), request.get("parameters") or {})
                    if not request.get("oneway"):
                        writer.write(varlink.encode(reply))
                        await writer.drain()
        finally:
            writer.close()

    async def _answer(self, name: str, parameters: Json) -> Json:
        interface, _, short_name = name.rpartition(".")
        if interface == _SERVICE and short_name in {"GetInfo", "GetInterfaceDescription"}:
            return {"parameters": _introspection(short_name)}
        method = self._methods.get(short_name) if interface == _INTERFACE else None
        if method is None:
            return {"error": f"{_SERVICE}.MethodNotFound", "parameters": {"method": name}}
        if wrong := _wrong_parameter(method, parameters):
            return {"error": f"{_SERVICE}.InvalidParameter", "parameters": {"parameter": wrong}}
        try:
            return {"parameters": {"result": await method(**parameters)}}
        except Refused as refusal:
            return _refusal(refusal)
        except Exception:
            log.exception("a command failed", method=name)
            return _refusal(Refused("applianced met an internal error", 'see "journalctl -u applianced"'))

    async def _status(self) -> Json:
        return reports.status(self._service)

    async def _links(self) -> list[Json]:
        return reports.links(self._service)

    async def _peers(self, target: str | None = None) -> list[Json]:
        wanted = None if target is None else values.parse_target(target)
        if isinstance(wanted, str):
            edit.link_named(self._service.config, wanted)
        gateway, _ = self._service.running()
        described = []
        for peer in reports.matching_peers(gateway, wanted):
            described.append(reports.peer(gateway, peer, wanted))
            if len(described) % _PEERS_PER_TURN == 0:
                await asyncio.sleep(0)
        return described

    async def _routes(self) -> list[Json]:
        return reports.routes(self._service.running()[0])

    async def _counters(self) -> Json:
        return await reports.counters(self._service.running()[0])

    async def _config(self) -> Json:
        service = self._service
        return {"file": service.config_file, "text": service.text, "problem": service.config_problem}


def _wrong_parameter(method: Callable[..., object], given: object) -> str | None:
    """Every parameter is a string, and only those with a default may be absent."""
    if not isinstance(given, dict):
        return "parameters"
    known = inspect.signature(method).parameters
    for name in known.keys() | given.keys():
        optional = name in known and known[name].default is None
        if name not in known or not (isinstance(given.get(name), str) or (optional and given.get(name) is None)):
            return str(name)
    return None


def _refusal(refusal: Refused) -> Json:
    mistakes = [asdict(each) for each in refusal.mistakes] if isinstance(refusal, InvalidConfig) else []
    parameters = {"message": refusal.message, "hint": refusal.hint, "mistakes": mistakes}
    return {"error": f"{_INTERFACE}.Refused", "parameters": parameters}


def _introspection(method: str) -> Json:
    if method == "GetInfo":
        return {"vendor": "", "product": "applianced", "version": VERSION, "url": "", "interfaces": [_INTERFACE]}
    return {"description": Path(__file__).with_name(f"{_INTERFACE}.varlink").read_text()}
