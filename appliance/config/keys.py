"""How a config key is declared, and how declared keys are read.

A mapping in the config is a dataclass, and each of its keys is a field that is made with `key()`. That one declaration
gives the reader, the default, the JSON Schema and the text in `man appliance.yaml`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, dataclass, field, replace
from dataclasses import fields as dataclass_fields
from functools import cache
from typing import Any, TypeVar

from appliance.config.syntax.document import Document
from appliance.config.syntax.nodes import Node, is_blank, is_empty
from appliance.core.errors import suggestion

Schema = dict[str, Any]
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Kind:
    """A type of value that a key can have. kinds.py has the common ones."""

    schema: Schema
    # This function gets the reader, the value's node and the key's name, and returns the value. If it is None, the code
    # that reads the enclosing mapping must read the node itself.
    read: Callable[[Any, Node, str], object] | None = None
    # A list or a section may be left blank, as when all its entries are commented out. For other keys, a blank is
    # reported as a forgotten value.
    may_be_blank: bool = False


@dataclass(frozen=True, slots=True)
class Key:
    kind: Kind
    help: str
    default: str | None = None  # as a user would write it
    is_required: bool = False
    if_missing: tuple[str, str] | None = None  # the message and the hint for a missing key, if not the usual ones
    field: str = ""  # the name of the dataclass field that gets the value

    @property
    def schema(self) -> Schema:
        default = f" By default {self.default}." if self.default else ""
        return {"description": self.help + default} | self.kind.schema


def key(
    kind: Kind,
    help: str,  # noqa: A002
    *,
    default: object = MISSING,
    shown: str | None = None,
    name: str | None = None,
    required: bool = False,
    if_missing: tuple[str, str] | None = None,
) -> Any:
    """Declares a key as a field of a dataclass.

    `name` is the key's name, if that differs from the field's. `shown` is the default as the manual gives it, if that
    differs from the field's value.
    """
    if shown is None and isinstance(default, int | str):
        shown = ("on" if default else "off") if isinstance(default, bool) else str(default)
    metadata = {"name": name, "key": Key(kind, help, shown, required, if_missing)}
    return field(metadata=metadata) if default is MISSING else field(default=default, metadata=metadata)


@cache
def keys_of(record: type) -> Mapping[str, Key]:
    """Returns the keys that a dataclass declares, by their names in the file."""
    declared = (each for each in dataclass_fields(record) if "key" in each.metadata)
    return {each.metadata["name"] or each.name: replace(each.metadata["key"], field=each.name) for each in declared}


def schema_of(keys: Mapping[str, Key]) -> Schema:
    properties = {name: each.schema for name, each in keys.items()}
    schema = {"type": ["object", "null"], "properties": properties, "additionalProperties": False}
    required = [name for name, each in keys.items() if each.is_required]
    return schema | {"required": required} if required else schema


class Settings:
    """The keys that one mapping in the file sets, with their nodes and their values."""

    __slots__ = "_document", "_faults_before", "_origin", "has_faulty_key", "nodes", "values"

    def __init__(self, document: Document, keys: Mapping[str, Key], node: Node | None, what: str, example: str) -> None:
        self.nodes: dict[str, Node] = {}  # keyed by the key's name
        self.values: dict[str, Any] = {}  # keyed by the field's name; a value that could not be read is left out
        self.has_faulty_key = False
        self._document = document
        self._faults_before = document.faults
        self._origin = keys, node, what, example

    @property
    def is_valid(self) -> bool:
        """Returns whether no mistake has been found since the mapping was opened."""
        return self._document.faults == self._faults_before

    def check_complete(self) -> bool:
        """Returns whether the mapping has no mistakes and has every required key. Reports the first missing key."""
        keys, node, what, example = self._origin
        for name, declared in keys.items() if self.is_valid else ():
            if node and declared.is_required and (name not in self.nodes or self.nodes[name].value == []):
                subject = f"this {what.removeprefix('a ')}" if what.startswith("a ") else what
                usual = f'{subject} has no "{name}"', f"write it like {example}"
                self._document.report(node, *(declared.if_missing or usual))
                break
        return self.is_valid

    def lacks(self, name: str) -> bool:
        """Returns whether the key should be reported as missing.

        It should not if some key was misspelt or blank, because that mistake has already been reported.
        """
        return name not in self.nodes and not self.has_faulty_key

    def report(self, name: str, message: str, hint: str) -> None:
        self._document.report(self.nodes[name], message, hint)

    def report_all(self, faults: Iterable[tuple[str, str, str]]) -> None:
        for name, message, hint in faults:
            self.report(name, message, hint)

    def gave(self, item: T) -> T:
        """Records that `item` was read from this mapping, so that a conflict in it can be reported with its line."""
        self._document.origins.append((item, self.nodes))
        return item


class Reader:
    """Reads declared keys. It records a mistake in the document and reads on, so that all are reported at once."""

    def __init__(self, document: Document) -> None:
        self.document = document

    def open(self, keys: Mapping[str, Key], node: Node | None, what: str, example: str) -> Settings:
        """Finds the keys that a mapping sets, without reading their values. `what` names the mapping in messages."""
        settings = Settings(self.document, keys, node, what, example)
        for name, value in self.document.entries(node, what, example):
            if name.value not in keys:
                self.document.report(name, f'"{name.value}" is not a setting of {what}', suggestion(name.value, keys))
                settings.has_faulty_key = True
            elif not is_empty(value):
                settings.nodes[name.value] = value
            elif is_blank(value) and not keys[name.value].kind.may_be_blank:
                self.document.report(name, f'"{name.value}" has no value', "give it one, or remove it")
                settings.has_faulty_key = True
        return settings

    def fill(self, keys: Mapping[str, Key], settings: Settings) -> Settings:
        """Reads the values into `settings`, in the order in which their keys are declared."""
        for name, declared in keys.items():
            if name in settings.nodes and declared.kind.read:
                faults = self.document.faults
                value = declared.kind.read(self, settings.nodes[name], name)
                if value is not None or self.document.faults == faults:
                    settings.values[declared.field] = value
        return settings

    def read(self, record: type, node: Node | None, what: str, example: str) -> Settings:
        keys = keys_of(record)
        return self.fill(keys, self.open(keys, node, what, example))
