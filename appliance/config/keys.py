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
    """A type of value. kinds.py has the common ones."""

    schema: Schema
    # It is given the reader, the value's node and the key's name. If it is None, the mapping's own code reads the node.
    read: Callable[[Any, Node, str], object] | None = None
    # A list may be left blank, as when all its entries are commented out. Any other blank is a forgotten value.
    may_be_blank: bool = False


@dataclass(frozen=True, slots=True)
class Key:
    kind: Kind
    help: str
    default: str | None = None  # as a user would write it
    is_required: bool = False
    if_missing: tuple[str, str] | None = None  # a message and a hint, in place of the usual ones
    field: str = ""  # the one that takes the value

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
    """The keys that one mapping of the file sets."""

    __slots__ = "_document", "_faults_before", "_origin", "has_faulty_key", "nodes", "values"

    def __init__(self, document: Document, keys: Mapping[str, Key], node: Node | None, what: str, example: str) -> None:
        self.nodes: dict[str, Node] = {}  # by the key's name
        self.values: dict[str, Any] = {}  # by the field's name, without those that could not be read
        self.has_faulty_key = False
        self._document = document
        self._faults_before = document.faults
        self._origin = keys, node, what, example

    @property
    def is_sound(self) -> bool:
        """Whether no mistake has been found since the mapping was opened."""
        return self._document.faults == self._faults_before

    def check_complete(self) -> bool:
        """Returns whether the mapping is sound and has every required key. The first that it lacks is reported."""
        keys, node, what, example = self._origin
        for name, declared in keys.items() if self.is_sound else ():
            if node and declared.is_required and (name not in self.nodes or self.nodes[name].value == []):
                subject = f"this {what.removeprefix('a ')}" if what.startswith("a ") else what
                usual = f'{subject} has no "{name}"', f"write it like {example}"
                self._document.note(node, *(declared.if_missing or usual))
                break
        return self.is_sound

    def lacks(self, name: str) -> bool:
        """Whether to complain of a missing key. If a key was misspelt or blank, that has been reported instead."""
        return name not in self.nodes and not self.has_faulty_key

    def note(self, name: str, message: str, hint: str) -> None:
        self._document.note(self.nodes[name], message, hint)

    def note_all(self, faults: Iterable[tuple[str, str, str]]) -> None:
        for name, message, hint in faults:
            self.note(name, message, hint)

    def gave(self, item: T) -> T:
        """Remembers that this part of the config was read here, so that a conflict in it can be pointed at."""
        self._document.origins.append((item, self.nodes))
        return item


class Reader:
    """Reads declared keys. It notes a mistake in the document and reads on, so that all are reported at once."""

    def __init__(self, document: Document) -> None:
        self.document = document

    def open(self, keys: Mapping[str, Key], node: Node | None, what: str, example: str) -> Settings:
        """Finds the mapping's keys, and reads no value yet. `what` names the mapping in messages."""
        settings = Settings(self.document, keys, node, what, example)
        for name, value in self.document.entries(node, what, example):
            if name.value not in keys:
                self.document.note(name, f'"{name.value}" is not a setting of {what}', suggestion(name.value, keys))
                settings.has_faulty_key = True
            elif not is_empty(value):
                settings.nodes[name.value] = value
            elif is_blank(value) and not keys[name.value].kind.may_be_blank:
                self.document.note(name, f'"{name.value}" has no value', "give it one, or remove it")
                settings.has_faulty_key = True
        return settings

    def fill(self, keys: Mapping[str, Key], settings: Settings) -> Settings:
        """Reads the values, in the order of their declarations."""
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
