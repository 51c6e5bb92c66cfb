"""Lays the control socket's calls out as HTTP, and describes them as OpenAPI."""

from collections.abc import Iterator
from typing import Any

from appliance import VERSION
from appliance.api import interface
from appliance.api.interface import Call
from appliance.core.varlink import Json

PREFIX = "/v1/"
DOCUMENT = f"{PREFIX}openapi.json"
# The status for each `kind` of refusal. The last kinds are the server's own.
STATUSES = {"invalid": 400, "forbidden": 403, "stale": 409, "internal": 500, "unavailable": 503}
STATUSES |= {"too_large": 413, "too_many": 429}
_SCALARS: dict[str, Json] = {
    "string": {"type": "string"},
    "int": {"type": "integer"},
    "bool": {"type": "boolean"},
    "object": {"type": "object", "additionalProperties": True},
}


def verb_of(call: Call) -> str:
    return "GET" if call.name.startswith(("Get", "List")) else "POST"


def parameters_of(call: Call) -> dict[str, str]:
    """The certificate says who the user is."""
    return {name: kind for name, kind in call.parameters.items() if name != "user"}


def _schema(kind: str) -> Json:
    if kind.startswith("?"):
        return _schema(kind[1:]) | {"nullable": True}
    if kind.startswith("[]"):
        return {"type": "array", "items": _schema(kind[2:])}
    if kind.startswith("("):  # The only enum is the kind of a refusal.
        return {"type": "string", "enum": list(STATUSES)}
    return _SCALARS.get(kind) or {"$ref": f"#/components/schemas/{kind}"}


def _record(fields: dict[str, str]) -> Json:
    required = [name for name, kind in fields.items() if not kind.startswith("?")]
    properties = {name: _schema(kind) for name, kind in fields.items()}
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


def _operation(call: Call) -> Iterator[tuple[str, Any]]:
    given = parameters_of(call)
    yield from {"operationId": call.name, "description": call.description}.items()
    if verb_of(call) == "GET":
        places = (
            {"name": name, "required": kind[0] != "?", "schema": _schema(kind.lstrip("?"))}
            for name, kind in given.items()
        )
        yield "parameters", [each | {"in": "query"} for each in places]
    else:
        yield (
            "requestBody",
            {"required": True} | _content(_record(given) | {"additionalProperties": False}),
        )
    refusals = {str(status): {"description": kind} | _content(_schema("Refused")) for kind, status in STATUSES.items()}
    yield "responses", {"200": {"description": "done"} | _content(_schema(call.result))} | refusals


def document() -> Json:
    about = f"{interface.introduction()}\n\nA client shows its certificate in the TLS handshake."
    return {
        "openapi": "3.0.3",
        "info": {"title": "IPoIB gateway", "version": VERSION, "description": about},
        "paths": {PREFIX + each.name: {verb_of(each).lower(): dict(_operation(each))} for each in interface.calls()},
        "components": {"schemas": {name: _record(fields) for name, fields in interface.records().items()}},
    }
