"""The common types of config values. Each says how a value is read, and what its JSON Schema is."""

import re
from collections.abc import Callable
from enum import StrEnum
from typing import Any

from appliance.config import values
from appliance.config.keys import Kind, Reader, Schema, keys_of, schema_of
from appliance.config.scalars import MIN_MTU, Mode, Mss
from appliance.config.syntax.nodes import Node
from appliance.core.limits import MAX_CONNECTED_MTU
from appliance.core.secrets import BEFORE_SECRET, Secret

TEXT: Schema = {"type": "string"}
TEXT_OR_NUMBER: Schema = {"type": ["string", "integer"]}
NAME: Schema = {"type": "string", "pattern": "^[A-Za-z][A-Za-z0-9_.-]{0,14}$"}
# An editor's YAML parser takes many GUIDs, MACs and PCI addresses for numbers, so the schema allows numbers.
HARDWARE: Schema = {"type": ["string", "number", "null"]}


def words(*choices: str, also: str = "") -> Schema:
    """Returns the schema for a choice of words.

    Editors offer the words in `choices`. The schema also accepts them in upper or mixed case, and accepts the other
    spellings in `also`.
    """
    accepted = [*choices, *also.split(), *(("false", "no") if "off" in choices else ())]
    spellings = ("".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in word) for word in accepted)
    forms: list[Schema] = [{"enum": list(choices)}, {"type": "string", "pattern": f"^({'|'.join(spellings)})$"}]
    return {"anyOf": [*forms, {"const": False}] if "off" in choices else forms}


def between(least: int, most: int, *choices: str, also: str = "") -> Schema:
    """Returns the schema for a number from `least` to `most`, or one of the words in `choices`."""
    forms = [{"type": "integer", "minimum": least, "maximum": most}, {"type": "string", "pattern": "^[0-9]+$"}]
    return {"anyOf": forms + (words(*choices, also=also)["anyOf"] if choices else [])}


def one_or_list(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": ["array", "null"], "items": item}]}


def scalar(parse: Callable[[str], object], schema: Schema = TEXT) -> Kind:
    """Returns the kind for a single value. `parse` gets the value's text, and raises Refused if it is not valid."""
    return Kind(schema, lambda reader, node, _: reader.document.value(node, parse))


def number(what: str, least: int, most: int) -> Kind:
    return scalar(lambda text: values.parse_number(text, what, least, most), between(least, most))


def number_or_auto(what: str, least: int, most: int) -> Kind:
    """Returns the kind for a number or `auto`, which is read as None."""
    return scalar(lambda text: values.parse_number_or_auto(text, what, least, most), between(least, most, "auto"))


def number_or_off(what: str, least: int, most: int) -> Kind:
    """Returns the kind for a number or `off`, which is read as None."""

    def parse(text: str) -> int | None:
        return None if values.is_off(text) else values.parse_number(text, what, least, most)

    return scalar(parse, between(least, most, "off"))


def choice(choices: type[StrEnum], what: str) -> Kind:
    return scalar(lambda text: values.parse_choice(text, choices, what), words(*choices))


def file_path(example: str) -> Kind:
    return scalar(lambda text: values.parse_file(text, example))


def secret(parse: Callable[[str], Secret]) -> Kind:
    """Returns the kind for a secret, which is read only in a form in which `hide_secrets` will find it."""

    def read(reader: Reader, node: Node, name: str) -> Secret | None:
        text = reader.document.text
        before, written = text[max(0, node.start - 200) : node.start], text[node.start : node.end]
        if re.search(rf"{BEFORE_SECRET}\Z", before) and written in (node.value, f'"{node.value}"', f"'{node.value}'"):
            return reader.document.value(node, parse)
        # The mistake points at the key, because the line with the value could not be hidden either.
        place = max(0, text.rfind(name, 0, node.start))
        hint = f'write it as one word without escapes, straight after "{name}: "'
        reader.document.report(Node(None, place, place), f"this {name} could not be hidden from observers", hint)
        return None

    return Kind({"type": ["string", "number"]}, read)


def one_or_more(item: Kind, example: str) -> Kind:
    """Returns the kind for one value or a list of values. Either is read as a tuple without duplicates."""

    def read(reader: Reader, node: Node, name: str) -> tuple[object, ...]:
        assert item.read, "only a kind that can be read can be listed"
        found = (item.read(reader, each, name) for each in reader.document.one_or_more(node, name, example))
        return tuple(dict.fromkeys(value for value in found if value is not None))

    return Kind(one_or_list(item.schema), read)


def _ignoring_name(read: Callable[[Any, Node], object]) -> Callable[[Reader, Node, str], object]:
    return lambda reader, node, _: read(reader, node)


def mapping(record: type, read: Callable[[Any, Node], object], may_be_blank: bool = True) -> Kind:
    """Returns the kind for a mapping with the keys that the dataclass `record` declares.

    `read` gets the reader and the node. It reads the values and checks them against each other.
    """
    return Kind(schema_of(keys_of(record)), _ignoring_name(read), may_be_blank)


def plain_mapping(record: type, example: str) -> Kind:
    """Returns the kind for a mapping whose keys all have defaults and need no checks against each other."""

    def read(reader: Reader, node: Node, name: str) -> object:
        return record(**reader.read(record, node, name, example).values)

    return Kind(schema_of(keys_of(record)), read, may_be_blank=True)


def list_of(record: type, read: Callable[[Any, Node], object] | None = None, may_be_blank: bool = True) -> Kind:
    """Returns the kind for a list of mappings, each with the keys of `record`.

    `read` gets the node of the whole list. Without `read`, the code for the enclosing mapping must read the list.
    """
    schema = {"type": ["array", "null"], "items": schema_of(keys_of(record))}
    return Kind(schema, _ignoring_name(read) if read else None, may_be_blank)


def by_link(record: type, read: Callable[[Any, Node], object] | None = None) -> Kind:
    """Returns the kind for a mapping from link names to the keys of `record`. `read` works as in `list_of`."""
    schema = {"type": ["object", "null"], "propertyNames": NAME, "additionalProperties": schema_of(keys_of(record))}
    return Kind(schema, _ignoring_name(read) if read else None, may_be_blank=True)


def endpoint(usual_port: int) -> Kind:
    """Returns the kind for a server's address with an optional port, which is read as a pair of the two."""
    return scalar(lambda text: values.parse_endpoint(text, usual_port))


SWITCH = scalar(values.parse_switch, {"type": ["boolean", "string"]})
ADDRESS = scalar(values.parse_address)
MODE = scalar(values.parse_mode, words(*Mode, also="cm ud"))
MSS = scalar(values.parse_mss, words(*Mss))
MTU = scalar(values.parse_mtu, between(MIN_MTU, MAX_CONNECTED_MTU, "auto", also="9k"))
VRF = scalar(values.parse_vrf, NAME)
