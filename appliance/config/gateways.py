"""Reads the key `gateways`, with which the gateways of a group run one file, and finds this machine in it."""

import socket
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from appliance.config import values
from appliance.config.keys import Key, Kind, Schema
from appliance.config.overlay import Entries, KeyPath, Overlay
from appliance.config.syntax.document import Document, InvalidConfig
from appliance.config.syntax.nodes import MappingNode, Node
from appliance.core.errors import listed

NAME = "gateways"
MAX_GATEWAYS = 4
KEY = Key(
    Kind({"type": ["object", "null"], "maxProperties": MAX_GATEWAYS}, may_be_blank=True),
    f"What differs between up to {MAX_GATEWAYS} gateways that run this file, by host name. Each name holds any of the "
    "other keys but version and peers, which are laid over the common ones.",
)
# A failover must not change what the rules say of a host, and set-mtu and set-mode write to one list only.
_ONLY_COMMON = ("version", "peers", NAME)
_EXAMPLE = "gw1: {redundancy: {priority: 200}}"


class UnknownHost(InvalidConfig):
    """The file names its gateways, and this machine is none of them."""


def host_name() -> str:
    return socket.gethostname()


def name_for(host: str, names: Collection[str]) -> str | None:
    """Returns the one name that stands for the host. Case does not matter, and either may lack the domain."""
    found = [name for name in names if _is_same(host, name)]
    return found[0] if len(found) == 1 else None


def _is_same(one: str, other: str) -> bool:
    (first, _, domain), (second, _, other_domain) = (each.lower().partition(".") for each in (one, other))
    return first == second and (domain == other_domain or not domain or not other_domain)


@dataclass(frozen=True, slots=True)
class View:
    """The config as one gateway reads it."""

    root: Node
    own_keys: Collection[KeyPath]


class Gateways:
    """The parts of a file: the common one, and each gateway's own. A file without `gateways` has no names."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._parts: dict[str, Entries] = {}
        root = document.tree.root
        entries = document.entries(root, "the config", "version: 1") if isinstance(root, MappingNode) else []
        self._common = [(key, value) for key, value in entries if key.value != NAME]
        self._entry = next(((key, value) for key, value in entries if key.value == NAME), None)
        for name, part in document.entries(self._entry[1], NAME, _EXAMPLE) if self._entry else ():
            self._add(name, part)

    @property
    def names(self) -> list[str]:
        return list(self._parts)

    def _add(self, name: Node, part: Node) -> None:
        document = self._document
        if document.value(name, values.parse_host) is None:
            return
        if twin := next((each for each in self._parts if _is_same(each, name.value)), None):
            document.report(name, f"{name.value} is the same host as {twin}", "keep one of the two")
        elif len(self._parts) == MAX_GATEWAYS:
            document.report(name, f"there can be only {MAX_GATEWAYS} gateways", "make a second group")
        else:
            entries = document.entries(part, name.value, "{redundancy: {priority: 200}}")
            for key in (key for key, _ in entries if key.value in _ONLY_COMMON):
                document.report(key, f'"{key.value}" cannot differ between gateways', "move it to the top level")
            self._parts[name.value] = [(key, value) for key, value in entries if key.value not in _ONLY_COMMON]

    def view(self, name: str) -> View:
        overlay = Overlay(self._document, self._common, self._parts[name])
        return View(MappingNode(overlay.entries, 0, 0, False), overlay.own_keys)

    def report_stranger(self, host: str) -> None:
        assert self._entry, "only a file with names has strangers"
        message = f'this host is called {host}, but "{NAME}" has only {listed(self.names)}'
        self._document.report(self._entry[0], message, f"add {host} there, or correct /etc/hostname and reboot")


def schema_with_parts(whole: Schema) -> Schema:
    """Returns the schema of a file that may have `gateways`. A required key may then stand in either part."""
    keys: Mapping[str, Schema] = _without_required(whole["properties"])
    own = {name: {"$ref": f"#/properties/{name}"} for name in keys if name not in _ONLY_COMMON}
    part = {"type": ["object", "null"], "properties": own, "additionalProperties": False}
    return whole | {
        "properties": {**keys, NAME: keys[NAME] | {"additionalProperties": part}},
        "if": {"required": [NAME]},
        "else": whole,
    }


def _without_required(schema: Any) -> Any:
    if isinstance(schema, dict):
        return {name: _without_required(each) for name, each in schema.items() if name != "required"}
    return [*map(_without_required, schema)] if isinstance(schema, list) else schema
