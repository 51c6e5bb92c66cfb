"""The control socket. appliance.control.varlink describes it."""

import asyncio
import inspect
import shutil
import socket
import struct
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from appliance import VERSION
from appliance.config.document import InvalidConfig
from appliance.daemon import (
    changes,
    diagnose,
    doctor,
    flows,
    handover,
    load,
    queries,
    revisions,
    selftest,
    survey,
    varlink,
)
from appliance.daemon.logs import log
from appliance.daemon.service import Service
from appliance.daemon.transaction import Order
from appliance.daemon.varlink import Json
from appliance.errors import Refused
from appliance.locations import READING_GROUP

type Method = Callable[..., Awaitable[object]]

# Each takes the service, then an `order` if it names one, and then the call's parameters, checked by their types.
FOR_READERS: dict[str, Method] = {
    "GetStatus": queries.status,
    "ListLinks": queries.links,
    "ListPeers": queries.peers,
    "ListRoutes": queries.routes,
    "ListGroups": queries.groups,
    "ListFlows": flows.flows,
    "ListLeases": queries.leases,
    "GetCounters": queries.counters,
    "GetLoad": load.load,
    "ListEvents": queries.events,
    "ListTargets": queries.targets,
    "Diagnose": diagnose.diagnose,
    "Doctor": doctor.doctor,
    "GetConfig": revisions.show,
    "ListRevisions": revisions.history,
    "DiffConfig": revisions.diff,
}
FOR_ROOT: dict[str, Method] = {
    "CheckIncluded": revisions.check_included,
    "ApplyConfig": revisions.apply,
    "RollBack": revisions.roll_back,
    "Confirm": revisions.confirm,
    "SetMtu": changes.set_mtu,
    "SetMode": changes.set_mode,
    "Drain": handover.drain,
    "Undrain": handover.undrain,
    "Takeover": handover.takeover,
    "Survey": survey.survey,
    "ProbeHosts": doctor.probe_hosts,
    "Selftest": selftest.selftest,
}

_INTERFACE = "appliance.control"
_SERVICE = "org.varlink.service"
_CREDENTIALS = struct.Struct("iII")
_ORDER = inspect.signature(Order).parameters


class Control:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def listen(self, path: Path) -> asyncio.Server:
        server = await asyncio.start_unix_server(self._converse, path, limit=varlink.MAX_MESSAGE, start_serving=False)
        await asyncio.to_thread(_admit_readers, path)
        await server.start_serving()
        return server

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A change runs to its end even if the client hangs up."""
        try:
            raw = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            _, uid, _ = _CREDENTIALS.unpack(raw)
            with suppress(ConnectionError):
                async for request in varlink.messages(reader):
                    reply = await self._answer(str(request.get("method")), request.get("parameters") or {}, uid == 0)
                    if not request.get("oneway"):
                        writer.write(varlink.encode(reply))
                        await writer.drain()
        finally:
            writer.close()

    async def _answer(self, name: str, parameters: Json, is_root: bool) -> Json:
        interface, _, short_name = name.rpartition(".")
        if interface == _SERVICE and short_name in {"GetInfo", "GetInterfaceDescription"}:
            return {"parameters": _introspection(short_name)}
        method = FOR_READERS.get(short_name) or FOR_ROOT.get(short_name)
        if method is None or interface != _INTERFACE:
            return {"error": f"{_SERVICE}.MethodNotFound", "parameters": {"method": name}}
        if short_name in FOR_ROOT and not is_root:
            return _refusal(Refused("only root may do this", "run it as root"))
        if wrong := _wrong_parameter(parameters_of(method), parameters):
            return {"error": f"{_SERVICE}.InvalidParameter", "parameters": {"parameter": wrong}}
        try:
            given = {key: value for key, value in parameters.items() if value is not None}
            if "order" in inspect.signature(method).parameters:
                given["order"] = Order(**{key: given.pop(key) for key in _ORDER if key in given})
            return {"parameters": {"result": await method(self._service, **given)}}
        except Refused as refusal:
            return _refusal(refusal)
        except Exception:
            log.exception("a command failed", method=name)
            return _refusal(Refused("applianced met an internal error", 'see "journalctl -u applianced"'))


def parameters_of(method: Method) -> dict[str, inspect.Parameter]:
    known = dict(list(inspect.signature(method).parameters.items())[1:])
    return known | dict(_ORDER) if known.pop("order", None) else known


def _admit_readers(path: Path) -> None:
    path.chmod(0o600)
    with suppress(LookupError):  # The group comes with the image and the packages.
        shutil.chown(path, group=READING_GROUP)
        path.chmod(0o660)


def _wrong_parameter(known: Mapping[str, inspect.Parameter], given: object) -> str | None:
    """Only a parameter with a default may be absent or null."""
    if not isinstance(given, dict):
        return "parameters"
    for name in known.keys() | given.keys():
        parameter, value = known.get(name), given.get(name)
        if parameter is None or not (
            parameter.default is not parameter.empty if value is None else isinstance(value, parameter.annotation)
        ):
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
