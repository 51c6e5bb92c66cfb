"""Writes the manual pages, the completion scripts and the config's schema into a directory such as /usr/share.

Run it as `python3 -m appliance.cli.manual DIR`.
"""

import inspect
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import click
from click.shell_completion import BashComplete, ZshComplete

from appliance import VERSION
from appliance.cli.commands import applianctl
from appliance.config.keys import Schema, schema_of
from appliance.config.reader import json_schema, top_keys
from appliance.core import locations

_CONFIG_PAGE = "appliance.yaml"
_COMPLETION = "applianctl", "_APPLIANCTL_COMPLETE"


def walk(context: click.Context | None = None) -> Iterator[click.Context]:
    """Yields a context for every command, which gives its place in the tree."""
    context = context or click.Context(applianctl, info_name="applianctl", **applianctl.context_settings)
    yield context
    for name, command in _children(context).items():
        yield from walk(click.Context(command, context, name))


def _children(context: click.Context) -> dict[str, click.Command]:
    return dict(context.command.commands) if isinstance(context.command, click.Group) else {}


def _roff(text: str) -> str:
    return "\\&" + " ".join(text.split()).replace("\\", "\\e").replace("-", "\\-")


def _start(name: str, section: int, summary: str) -> list[str]:
    title = f'.TH {name.upper()} {section} "" "appliance {VERSION}" "Gateway"'
    return [title, ".ds AD l", ".nr HY 0", ".nh", ".ad l", ".SH NAME", f"{name} \\- {_roff(summary)[2:]}"]


def _command_page(context: click.Context) -> Iterator[str]:
    command, path = context.command, context.command_path
    summary, *paragraphs = inspect.cleandoc(command.help or "").split("\n\n")
    yield from _start(path.replace(" ", "-"), 8, summary[0].lower() + summary[1:].rstrip("."))
    yield from (".SH SYNOPSIS", f".B {_roff(path)}", _roff(" ".join(command.collect_usage_pieces(context))))
    yield from (".SH DESCRIPTION", _roff(summary))
    for paragraph in paragraphs:
        if not paragraph.startswith("\b"):
            yield from (".PP", _roff(paragraph))
    options = [record for each in command.get_params(context) if (record := each.get_help_record(context))]
    children = [(name, child.get_short_help_str(200)) for name, child in _children(context).items()]
    for heading, entries in {"COMMANDS": children, "OPTIONS": options}.items():
        if entries:
            yield f".SH {heading}"
        for term, meaning in entries:
            yield from (".TP", f"\\fB{_roff(term)}\\fR", _roff(meaning))
    examples = [line for each in paragraphs if each.startswith("\b") for line in each.splitlines()[2:]]
    yield from (".SH EXAMPLES", ".EX", *map(_roff, examples), ".EE")
    related = [f"{path} {name}" for name, _ in children] + ([context.parent.command_path] if context.parent else [])
    pages = [f"{each.replace(' ', '-')}(8)" for each in related]
    yield from (".SH SEE ALSO", _roff(", ".join([*pages, f"{_CONFIG_PAGE}(5)"])))


def _keys(schema: Schema) -> Iterator[str]:
    inner = schema.get("items") or schema.get("additionalProperties") or schema
    for name, key in inner.get("properties", {}).items():
        yield from (".TP", f".B {name}", _roff(key["description"] + " Required." * (name in inner.get("required", ()))))
        if nested := list(_keys(key)):
            yield from (".RS", *nested, ".RE")


def _config_page() -> Iterator[str]:
    yield from _start(_CONFIG_PAGE, 5, "the gateway's config")
    yield from (".SH SYNOPSIS", _roff(str(locations.CONFIG_FILE)), ".SH DESCRIPTION")
    yield _roff('Change it with "applianctl config edit". Values are read as written, so none needs quotes.')
    yield from (".SH KEYS", *_keys(schema_of(top_keys())))
    yield from (".SH SEE ALSO", _roff("applianctl-config(8), applianctl-setup(8)"))


def write(share: Path) -> None:
    files = {
        **{f"man/man8/{each.command_path.replace(' ', '-')}.8": "\n".join(_command_page(each)) for each in walk()},
        f"man/man5/{_CONFIG_PAGE}.5": "\n".join(_config_page()),
        "bash-completion/completions/applianctl": BashComplete(applianctl, {}, *_COMPLETION).source(),
        "zsh/vendor-completions/_applianctl": ZshComplete(applianctl, {}, *_COMPLETION).source(),
        "appliance/config.schema.json": json.dumps(json_schema(), indent=2),
    }
    for name, text in files.items():
        (share / name).parent.mkdir(parents=True, exist_ok=True)
        (share / name).write_text(f"{text.rstrip()}\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
