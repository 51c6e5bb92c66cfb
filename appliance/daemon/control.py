"""Serves the control socket. api/appliance.control.varlink describes it, and each methods.varlink adds to that.

The type of each argument of a method's function decides what is passed. If the type is a part of the daemon, such as
`Sessions`, the function gets that part. A `CommitOptions` is made from the call's parameters that it has fields for.
A `Role` is the caller's. Every other argument is the call's parameter of the same name, but a `user` is always one that
callers.py vouches for.
"""

import asyncio
import inspect
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from appliance import VERSION
from appliance.api import changes, drops, load, queries, revisions, targets
from appliance.api.interface import INTERFACE, definition
from appliance.api.transaction import CommitOptions
from appliance.config.claims import Role
from appliance.config.syntax.document import InvalidConfig
from appliance.core.errors import NotAllowed, Refused
from appliance.core.locations import READING_GROUP
from appliance.core.logs import log
from appliance.core.secrets import hide_secrets
from appliance.core.varlink import Json, encode
from appliance.daemon.callers import Caller, account_of, identify
from appliance.diagnosis import diagnose, doctor, selftest, survey
from appliance.gateway.feature import Method
from appliance.runtime import varlink
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime

_METHODS = (
    Method("GetStatus", queries.status),
    Method("GetRole", queries.role),
    Method("ListLinks", queries.links),
    Method("ListPeers", targets.list_peers),
    Method("ListRoutes", queries.routes),
    Method("GetCounters", queries.counters),
    Method("ListDrops", drops.list_drops),
    Method("GetLoad", load.load),
    Method("ListEvents", queries.events),
    Method("ListTargets", targets.list_targets),
    Method("Diagnose", diagnose.diagnose),
    Method("Doctor", doctor.doctor),
    Method("GetConfig", revisions.show),
    Method("ListRevisions", revisions.history),
    Method("DiffConfig", revisions.diff),
    Method("CheckIncluded", revisions.check_included, needs_admin=True),
    Method("ApplyConfig", revisions.apply, needs_admin=True),
    Method("RollBack", revisions.roll_back, needs_admin=True),
    Method("Confirm", revisions.confirm, needs_admin=True),
    Method("SetMtu", changes.set_mtu, needs_admin=True),
    Method("SetMode", changes.set_mode, needs_admin=True),
    Method("Survey", survey.survey, needs_admin=True),
    Method("ProbeHosts", doctor.probe_hosts, needs_admin=True),
    Method("Selftest", selftest.selftest, needs_admin=True),
)

_SERVICE = "org.varlink.service"
_OPTIONS = dict(inspect.signature(CommitOptions).parameters)


class Control:
    def __init__(
        self, runtime: Runtime, running: RunningConfig, parts: Iterable[object], features_methods: Iterable[Method]
    ) -> None:
        self._counters, self._running = runtime.counters, running
        self.methods = {method.name: method for method in (*_METHODS, *features_methods)}
        self._parts = {type(part): part for part in parts}

    def parameters_of(self, method: Method) -> dict[str, inspect.Parameter]:
        """Returns the parameters that a call of the method may have."""
        found: dict[str, inspect.Parameter] = {}
        for name, each in inspect.signature(method.function).parameters.items():
            if each.annotation not in {*self._parts, Role}:
                found |= _OPTIONS if each.annotation is CommitOptions else {name: each}
        return found

    def _arguments_for(self, method: Method, parameters: Json, caller: Caller) -> dict[str, object]:
        given = {name: value for name, value in parameters.items() if value is not None}
        if "user" in self.parameters_of(method):
            given["user"] = caller.signature(given.get("user"))
        for name, each in inspect.signature(method.function).parameters.items():
            if each.annotation is CommitOptions:
                given[name] = CommitOptions(**{key: given.pop(key) for key in _OPTIONS if key in given})
            elif each.annotation is Role:
                given[name] = caller.role
            elif each.annotation in self._parts:
                given[name] = self._parts[each.annotation]
        return given

    async def listen(self, path: Path) -> asyncio.Server:
        server = await asyncio.start_unix_server(self._converse, path, limit=varlink.MAX_MESSAGE, start_serving=False)
        await asyncio.to_thread(_admit_readers, path)
        await server.start_serving()
        return server

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answers one client's calls in turn. A change runs to its end even if the client hangs up."""
        try:
            account = await account_of(writer.get_extra_info("socket"))
            with suppress(ConnectionError):
                async for request in varlink.messages(reader):
                    reply = await self._answer(request, account)
                    if not request.get("oneway"):
                        writer.write(encode(reply))
                        await writer.drain()
        finally:
            writer.close()

    async def _answer(self, request: Json, account: str) -> Json:
        name = str(request.get("method"))
        try:
            return await self._call(
                name, request.get("parameters") or {}, identify(self._running.config, account, request)
            )
        except Refused as refusal:
            self._counters["calls_forbidden"] += isinstance(refusal, NotAllowed)
            return _refusal(refusal)
        except Exception:
            log.exception("a command failed", method=name)
            return _refusal(_InternalError("applianced met an internal error", 'see "journalctl -u applianced"'))

    async def _call(self, name: str, parameters: Json, caller: Caller) -> Json:
        interface, _, short_name = name.rpartition(".")
        if interface == _SERVICE and short_name in {"GetInfo", "GetInterfaceDescription"}:
            return {"parameters": _introspection(short_name)}
        method = self.methods.get(short_name)
        if method is None or interface != INTERFACE:
            return {"error": f"{_SERVICE}.MethodNotFound", "parameters": {"method": name}}
        if method.needs_admin and caller.role is not Role.ADMIN:
            raise NotAllowed("only root and admins may do this", 'run it as root, or as a user with "role: admin"')
        if wrong := _wrong_parameter(self.parameters_of(method), parameters):
            return {"error": f"{_SERVICE}.InvalidParameter", "parameters": {"parameter": wrong}}
        result = await method.function(**self._arguments_for(method, parameters, caller))
        return {"parameters": {"result": await _without_secrets(result, caller)}}


class _InternalError(Refused):
    kind = "internal"


async def _without_secrets(result: object, caller: Caller) -> object:
    """Hides the secrets in a diff, which tends to end up in logs. Only an admin gets those in a config's text."""
    if not isinstance(result, dict):
        return result
    names = [name for name in (["diff"] if caller.role is Role.ADMIN else ["diff", "text"]) if result.get(name)]
    return result | {name: await asyncio.to_thread(hide_secrets, result[name], False) for name in names}


def _admit_readers(path: Path) -> None:
    path.chmod(0o600)
    with suppress(LookupError):  # The image and the packages create the group. Elsewhere it may be missing.
        shutil.chown(path, group=READING_GROUP)
        path.chmod(0o660)


def _wrong_parameter(known: Mapping[str, inspect.Parameter], given: object) -> str | None:
    """Returns the name of a parameter that is unknown, missing or of the wrong type, if there is one.

    Only a parameter with a default may be absent or null.
    """
    if not isinstance(given, dict):
        return "parameters"
    for name in known.keys() | given.keys():
        parameter, value = known.get(name), given.get(name)
        if parameter is None or not (
            parameter.default is not parameter.empty if value is None else _has_type(value, parameter.annotation)
        ):
            return str(name)
    return None


def _has_type(value: object, annotation: Any) -> bool:
    if annotation == list[str] | None:
        return isinstance(value, list) and all(isinstance(each, str) for each in value)
    return isinstance(value, annotation)


def _refusal(refusal: Refused) -> Json:
    mistakes = [asdict(each) for each in refusal.mistakes] if isinstance(refusal, InvalidConfig) else []
    parameters = {"message": refusal.message, "hint": refusal.hint, "mistakes": mistakes, "kind": refusal.kind}
    return {"error": f"{INTERFACE}.Refused", "parameters": parameters}


def _introspection(method: str) -> Json:
    if method == "GetInfo":
        return {"vendor": "", "product": "applianced", "version": VERSION, "url": "", "interfaces": [INTERFACE]}
    return {"description": definition()}
