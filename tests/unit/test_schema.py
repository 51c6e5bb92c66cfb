"""Tests that the JSON Schema and the config reader agree."""

import json
from copy import deepcopy
from functools import reduce
from operator import getitem

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from appliance.config.reader import json_schema, read_config
from appliance.config.syntax.document import InvalidConfig
from tests.support.daemon.terminal import ROOT
from tests.unit.configs import declarations

SCHEMA = json_schema()
EVERY_KEY = (ROOT / "tests/unit/samples/every-key.yaml").read_text()
VALIDATOR = Draft7Validator(SCHEMA)


def load(text):
    return YAML(typ="safe", pure=True).load(text)


def mappings(schema, value, path=()):
    """Yields each mapping of settings in `value`, with its path and its schema."""
    if "anyOf" in schema:
        forms = (form for form in schema["anyOf"] if ("items" in form) == isinstance(value, list))
        yield from mappings(next(forms, {}), value, path)
    elif "properties" in schema:
        yield path, schema, value
        for key in value.keys() & schema["properties"].keys():
            yield from mappings(schema["properties"][key], value[key], (*path, key))
    elif inner := schema.get("items") or schema.get("additionalProperties"):
        for key, each in enumerate(value) if isinstance(value, list) else value.items():
            yield from mappings(inner, each, (*path, key))


def reader_takes(value):
    try:
        read_config(json.dumps(value), "")
    except InvalidConfig:
        return False
    return True


def test_the_schema_is_valid():
    Draft7Validator.check_schema(SCHEMA)


@pytest.mark.parametrize(
    "path", sorted([*ROOT.glob("configs/*.yaml"), *ROOT.glob("tests/unit/samples/*.yaml")]), ids=lambda path: path.name
)
def test_the_examples_fit(path):
    VALIDATOR.validate(load(path.read_text()))


def test_the_sample_has_every_key():
    used = {frozenset(SCHEMA["properties"]): {"gateways"}}  # It would tie the sample to a host name.
    for _, schema, value in mappings(SCHEMA, load(EVERY_KEY)):
        used.setdefault(frozenset(schema["properties"]), set()).update(value)
    declared = {frozenset(keys) for keys in declarations()}
    assert {frozenset(given) for given in used.values()} == declared, "use the new key in samples/every-key.yaml"


def test_the_schema_refuses_nothing_that_the_reader_takes_and_both_have_the_same_bounds():
    whole = load(EVERY_KEY)
    for path, schema, value in mappings(SCHEMA, load(EVERY_KEY)):
        for key in value:
            form = schema["properties"][key].get("anyOf", [{}])[0]
            inside = [form[end] for end in ("minimum", "maximum") if end in form] + form.get("enum", [])
            outside = (
                [form["minimum"] - 1, form["maximum"] + 1] if "minimum" in form else ["nonsense"] * ("enum" in form)
            )
            for tried in (*inside, *outside, "Auto", "CM", "9k", False if "enum" in form else "no", "1500", ...):
                changed = deepcopy(whole)
                holder = reduce(getitem, path, changed)
                holder[key] = tried
                if tried is ...:
                    del holder[key]
                fits = VALIDATOR.is_valid(changed)
                if tried in inside:
                    assert (fits, reader_takes(changed)) == (True, True), (path, key, tried)
                elif tried in outside:
                    assert (fits, reader_takes(changed)) == (False, False), (path, key, tried)
                else:
                    assert fits or not reader_takes(changed), (path, key, tried)
