"""Lists the product's public names by kind. Each name is one line of text, taken from what the product prints."""

import functools
import re
import subprocess

from prometheus_client.parser import text_string_to_metric_families

from tests.released.programs import applianctl, run
from tests.support.dataplane.process import BUILD

_OPTION = re.compile(r"^  (-[\w-]+(?:, -[\w-]+)*)( \S+)?(?:  |$)", re.MULTILINE)
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "list", dict: "object"}
# The keys inside these objects are not listed. They are either counters, which have a list of their own, or they depend
# on what has happened.
_NOT_ENTERED = re.compile(r"\.(drops|events|gauges|control|descriptions|ports\.memory0/1|missing|(\[\]\.)?details)")


def _output(command):
    outcome = run(command)
    assert outcome.status == 0, f"{command}: {outcome.stderr}"
    return outcome.stdout


def _helps(command):
    yield command, (text := _output(f"{command} --help"))
    for name in re.findall(r"^  (\S+)", text.partition("\nCommands:\n")[2], re.MULTILINE):
        yield from _helps(f"{command} {name}")


@functools.cache
def _help_of_each_command():
    dataplane = subprocess.check_output([BUILD / "dataplane/appliance-dataplane", "--help"], text=True)
    return {**dict(_helps("applianctl")), "applianced": _output("applianced --help"), "appliance-dataplane": dataplane}


def commands():
    return set(_help_of_each_command())


def flags():
    """Yields lines like `applianctl events --lines VALUE`, and `applianctl events -n = --lines` for a short form."""
    for command, text in _help_of_each_command().items():
        for spellings, value in _OPTION.findall(text):
            longs = [each for each in spellings.split(", ") if each.startswith("--")]
            yield from (f"{command} {each}{' VALUE' * bool(value)}" for each in longs)
            shorts = set(spellings.split(", ")) - set(longs)
            yield from (f"{command} {short} = {each}" for short in shorts for each in longs)


def _schema_paths(schema, path):
    for form in schema.get("anyOf", ()):
        yield from _schema_paths(form, path)
    yield from (f"{path} = {word}" for word in schema.get("enum", ()))
    if "items" in schema:
        yield from _schema_paths(schema["items"], path)
    if isinstance(named := schema.get("additionalProperties"), dict):
        yield from _schema_paths(named, f"{path}.NAME")
    for key, inner in schema.get("properties", {}).items():
        yield (longer := f"{path}.{key}".removeprefix("."))
        yield from _schema_paths(inner, longer)


def config_keys():
    """Yields each key, like `ethernet.NAME.bond`, and each word that it takes, like `ethernet.NAME.bond = lacp`."""
    return _schema_paths(applianctl("config schema"), "")


def _json_paths(value, path=""):
    """Yields the path of each key in jq's notation. Unless the value is null, it yields it again with the type."""
    if path and not path.endswith("[]"):
        yield path
        if value is not None:
            yield f"{path}: {_TYPES[type(value)]}"
    if isinstance(value, list):
        for each in value:
            yield from _json_paths(each, f"{path or '.'}[]")
    elif isinstance(value, dict) and not _NOT_ENTERED.fullmatch(path):
        for key, each in value.items():
            yield from _json_paths(each, f"{path}.{key}")


def json_keys(seen):
    return {
        f"{name} {path}" for name, results in seen.printed.items() for each in results for path in _json_paths(each)
    }


def counters(seen):
    [found] = seen.printed["counters"]
    sections = {name: found[name] for name in ("drops", "events", "gauges", "control")}
    sections |= {"links": found["links"]["eth0"], "workers": found["workers"][0], "ports": found["ports"]["memory0/1"]}
    return {f"{section} {name}" for section, names in sections.items() for name in names}


def metrics(seen):
    """Yields each metric with its type, with each of its labels, and with each value of those labels."""
    for family in text_string_to_metric_families(seen.metrics):
        for sample in family.samples:
            yield f"{sample.name}: {family.type}"
            for label, value in sample.labels.items():
                yield f"{sample.name}{{{label}}}"
                if label != "version":
                    yield f'{sample.name}{{{label}="{value}"}}'


def described_calls(seen):
    """Returns the parameters of each method and their types, as the control socket describes them."""
    methods = re.findall(r"^method (\w+)\(([^)]*)\)", seen.interface, re.MULTILINE)
    return {name: dict(re.findall(r"(\w+): ([^,\s]+)", parameters)) for name, parameters in methods}


def calls(seen):
    """Yields each method and parameter that the socket describes and has also accepted in a call."""
    described = described_calls(seen)
    for method, parameters, reply in seen.replies:
        if "error" not in reply and method in described:
            yield f"{method}()"
            yield from (f"{method}({name}: {kind})" for name, kind in described[method].items() if name in parameters)


def replies(seen):
    """Yields the keys of each call's result, and the name and keys of each error."""
    for method, _, reply in seen.replies:
        if error := reply.get("error"):
            yield from (f"{error} {path}" for path in _json_paths(reply["parameters"]))
        else:
            yield from (f"{method} {path}" for path in _json_paths(reply["parameters"]["result"]))


# Each key is the name of the file that holds the list.
FROM_HELP = {"commands": commands, "flags": flags, "config-keys": config_keys}
FROM_TOUR = {"json-keys": json_keys, "counters": counters, "metrics": metrics, "calls": calls, "replies": replies}
