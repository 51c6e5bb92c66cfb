"""Answers one HTTP request by making its call on the control socket. applianced decides who may do what."""

import asyncio
import json
import ssl
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

from aiohttp import web

from appliance.api import interface
from appliance.api.interface import Call
from appliance.config.claims import Role
from appliance.core.errors import NotAllowed, Refused
from appliance.core.text import plain
from appliance.core.varlink import Json, encode
from appliance.features.https_api import openapi
from appliance.features.https_api.limits import LARGE_BODY, MAX_BODY, PATIENCE, Limits, TooLarge
from appliance.runtime.varlink import MAX_MESSAGE, messages

_TIMEOUT = 300  # This is longer than the slowest change takes.


class _Unavailable(Refused):
    kind = "unavailable"


class _Relayed(Refused):
    def __init__(self, message: str, hint: str | None, mistakes: list[Json], kind: str) -> None:
        super().__init__(message, hint)
        self.mistakes, self.kind = mistakes, kind


def _response_to(refusal: Refused) -> web.Response:
    mistakes = refusal.mistakes if isinstance(refusal, _Relayed) else []
    details = {"message": refusal.message, "hint": refusal.hint, "mistakes": mistakes, "kind": refusal.kind}
    headers = {"Retry-After": "1"} if refusal.kind in {"too_many", "unavailable"} else {}
    return web.json_response(details, status=openapi.STATUSES[refusal.kind], headers=headers)


def _client_of(request: web.Request) -> str:
    """Returns the common name of the client's certificate. A connection, or a resumed session, can outlast that."""
    certificate = request.get_extra_info("peercert")
    if not certificate or ssl.cert_time_to_seconds(certificate["notAfter"]) < time.time():
        raise NotAllowed("your certificate has expired", "get a new one")
    names = [value for part in certificate["subject"] for key, value in part if key == "commonName"]
    if len(names) != 1:
        raise NotAllowed("your certificate must have one common name", "get one that has")
    return str(names[0])


def _query(call: Call, request: web.Request) -> Json:
    numbers = {name for name, kind in call.parameters.items() if kind.endswith("int")}
    return {k: int(v) if k in numbers and v.isdecimal() and len(v) < 20 else v for k, v in request.query.items()}


async def _read(request: web.Request, body: bytearray, most: int) -> bool:
    """Adds to the body, and returns whether all of it has come within `most` bytes."""
    try:
        async with asyncio.timeout(PATIENCE):
            while len(body) <= most and (part := await request.content.readany()):
                body += part
    except (TimeoutError, ConnectionError, web.RequestPayloadError):
        raise Refused(f"the request has not arrived whole in {PATIENCE} seconds", "send it again") from None
    return len(body) <= most


def _parse(body: bytearray) -> Json:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(body or "{}"), dict):
            items = (item for value in found.values() for item in (value if isinstance(value, list) else [value]))
            if not any(isinstance(each, dict | list) for each in items):
                return found
    raise Refused("the request is not a JSON object of parameters", f"see {openapi.DOCUMENT}")


class Calls:
    def __init__(self, control_socket: Path) -> None:
        self._socket = control_socket
        self._limits = Limits()
        self._document = openapi.document()
        self.in_use: WeakSet[object] = WeakSet()  # the connections that have brought a request for a call

    def application(self) -> web.Application:
        made = web.Application()
        made.router.add_get(openapi.DOCUMENT, partial(self._serve, None))
        for call in interface.calls():
            made.router.add_route(openapi.verb_of(call), openapi.PREFIX + call.name, partial(self._serve, call))
        return made

    async def _serve(self, call: Call | None, request: web.Request) -> web.Response:
        client = {"certificate": "unknown", "address": request.remote}
        self.in_use.add(request.transport or self)
        try:
            client["certificate"] = name = _client_of(request)
            with self._limits.serving(name, time.monotonic()):
                if call is None:
                    return web.json_response(self._document)
                if request.method == "GET":
                    return web.json_response(await self._ask(call.name, _query(call, request), client))
                return web.json_response(await self._post(call, request, client))
        except Refused as refusal:
            if refusal.kind == NotAllowed.kind:
                print(f"<4>{request.path} refused to {client['certificate']!r} at {request.remote}: {refusal.message}")
            return _response_to(refusal)

    async def _post(self, call: Call, request: web.Request, client: Json) -> Any:
        # A web page cannot make a browser send this type to another site, so it cannot borrow its certificate.
        if request.content_type != "application/json":
            raise Refused("the request is not marked as JSON", 'send the header "Content-Type: application/json"')
        if await _read(request, body := bytearray(), LARGE_BODY):
            return await self._ask(call.name, _parse(body), client)
        if (await self._ask("GetRole", {}, client))["role"] != Role.ADMIN:
            raise TooLarge(f"only an admin may send more than {LARGE_BODY >> 20} MB")
        with self._limits.serving_large():
            if not await _read(request, body, MAX_BODY):
                raise TooLarge(f"the request is larger than {MAX_BODY >> 20} MB", "check that it is the one you meant")
            return await self._ask(call.name, _parse(body), client)

    async def _ask(self, method: str, parameters: Json, client: Json) -> Any:
        request = {"method": f"{interface.INTERFACE}.{method}", "parameters": parameters, "on_behalf_of": client}
        reply = None
        with suppress(OSError):
            async with asyncio.timeout(_TIMEOUT):
                reader, writer = await asyncio.open_unix_connection(self._socket, limit=MAX_MESSAGE)
                with closing(writer):
                    writer.write(encode(request))
                    reply = await anext(messages(reader), None)
        if reply is None:
            raise _Unavailable("applianced does not answer", "before you repeat a change, see the history")
        if "error" not in reply:
            return reply["parameters"]["result"]
        if "kind" in reply["parameters"]:
            raise _Relayed(**reply["parameters"])
        wrong = plain(str(reply["parameters"].get("parameter"))[:100])
        raise Refused(f'"{wrong}" is unknown, missing or of the wrong type', f"see {openapi.DOCUMENT}")
