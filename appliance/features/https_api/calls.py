"""Answers one HTTP request by making its call on the control socket. applianced decides who may do what."""

import asyncio
import json
import ssl
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web

from appliance.api import interface
from appliance.api.interface import Call
from appliance.core.errors import NotAllowed, Refused
from appliance.core.text import plain
from appliance.core.varlink import Json, encode
from appliance.features.https_api import openapi
from appliance.features.https_api.limits import MAX_BODY, PATIENCE, Limits, TooLarge
from appliance.runtime.varlink import MAX_MESSAGE, messages

_TIMEOUT = 300  # This is longer than the slowest change takes.


class _Unavailable(Refused):
    kind = "unavailable"


def _refusal(details: Json) -> web.Response:
    headers = {"Retry-After": "1"} if details["kind"] in {"too_many", "unavailable"} else {}
    return web.json_response(details, status=openapi.STATUSES[details["kind"]], headers=headers)


def _own_refusal(refusal: Refused) -> Json:
    return {"message": refusal.message, "hint": refusal.hint, "mistakes": [], "kind": refusal.kind}


def _client_of(request: web.Request) -> str:
    """Returns the common name of the client's certificate. A connection, or a resumed session, can outlast that."""
    certificate = request.get_extra_info("peercert")
    if not certificate or ssl.cert_time_to_seconds(certificate["notAfter"]) < time.time():
        raise NotAllowed("your certificate has expired", "get a new one")
    names = [value for part in certificate["subject"] for key, value in part if key == "commonName"]
    if len(names) != 1:
        raise NotAllowed("your certificate must have one common name", "get one that has")
    return str(names[0])


async def _parameters(call: Call, request: web.Request) -> Json:
    if request.method == "GET":
        numbers = {name for name, kind in call.parameters.items() if kind.endswith("int")}
        return {k: int(v) if k in numbers and v.isdecimal() and len(v) < 20 else v for k, v in request.query.items()}
    # A web page cannot make a browser send this type to another site, so it cannot borrow the browser's certificate.
    if request.content_type != "application/json":
        raise Refused("the request is not marked as JSON", 'send the header "Content-Type: application/json"')
    try:
        async with asyncio.timeout(PATIENCE):
            found = json.loads(await request.read() or "{}")
    except web.HTTPRequestEntityTooLarge:
        raise TooLarge(f"the request is larger than {MAX_BODY >> 20} MB") from None
    except (TimeoutError, ConnectionError, web.RequestPayloadError):
        raise Refused(f"the request has not arrived whole in {PATIENCE} seconds", "send it again") from None
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise Refused("the request is not a JSON object", f"see {openapi.DOCUMENT}")
    return found


class Calls:
    def __init__(self, control_socket: Path) -> None:
        self._socket = control_socket
        self._limits = Limits()
        self._document = openapi.document()

    def application(self) -> web.Application:
        made = web.Application(client_max_size=MAX_BODY + 1)
        made.router.add_get(openapi.DOCUMENT, partial(self._serve, None))
        for call in interface.calls():
            made.router.add_route(openapi.verb_of(call), openapi.PREFIX + call.name, partial(self._serve, call))
        return made

    async def _serve(self, call: Call | None, request: web.Request) -> web.Response:
        client = "unknown"
        try:
            client = _client_of(request)
            size = request.content_length or MAX_BODY * request.body_exists
            with self._limits.serving(client, size, time.monotonic()):
                if call is None:
                    return web.json_response(self._document)
                parameters = await _parameters(call, request)
                reply = await self._ask(call, parameters, {"certificate": client, "address": request.remote})
        except Refused as refusal:
            reply = {"error": f"{interface.INTERFACE}.Refused", "parameters": _own_refusal(refusal)}
        details = reply["parameters"]
        if "error" not in reply:
            return web.json_response(details["result"])
        if "kind" not in details:
            wrong = plain(str(details.get("parameter"))[:100])
            details = _own_refusal(
                Refused(f'"{wrong}" is unknown, missing or of the wrong type', f"see {openapi.DOCUMENT}")
            )
        if details["kind"] == "forbidden":
            print(f"<4>{request.path} refused to {plain(client)!r} at {request.remote}: {details['message']}")
        return _refusal(details)

    async def _ask(self, call: Call, parameters: Json, client: Json) -> Any:
        request = {"method": f"{interface.INTERFACE}.{call.name}", "parameters": parameters, "on_behalf_of": client}
        try:
            async with asyncio.timeout(_TIMEOUT):
                reader, writer = await asyncio.open_unix_connection(self._socket, limit=MAX_MESSAGE)
                with closing(writer):
                    writer.write(encode(request))
                    async for reply in messages(reader):
                        return reply
        except OSError:
            pass
        raise _Unavailable("applianced does not answer", "if this was a change, see the history before you repeat it")
