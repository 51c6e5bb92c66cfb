"""Turns the file's text into a Config, or reports all its mistakes at once."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

from appliance import features
from appliance.config import kinds
from appliance.config.checks import find_conflicts
from appliance.config.keys import Key, Kind, Schema, Settings, keys_of, schema_of
from appliance.config.links import LinkReader
from appliance.config.model import (
    FORMAT_VERSION,
    BridgeConfig,
    Config,
    EthernetConfig,
    InfinibandConfig,
    RouteConfig,
    Rule,
    Section,
)
from appliance.config.mtu_and_mode import rule_faults
from appliance.config.outline import outline_of
from appliance.config.routes import read_routes
from appliance.config.scalars import RuleMatch, format_match
from appliance.config.syntax.document import Document, InvalidConfig
from appliance.config.syntax.nodes import MappingNode, Node

_RULE_EXAMPLE = "- {match: 198.51.100.12, mtu: 1500}"


def _read_rules(reader: LinkReader, node: Node) -> tuple[Rule, ...]:
    rules: dict[RuleMatch, Rule] = {}
    for item in reader.document.items(node, "peers", _RULE_EXAMPLE):
        settings = reader.read(Rule, item, "a rule", _RULE_EXAMPLE)
        if settings.lacks("match") and isinstance(item, MappingNode):
            reader.document.report(item, "this rule matches nothing", 'add "match:" with an address, prefix or GUID')
        if "match" not in settings.values:
            continue
        rule = Rule(**settings.values)
        if len(settings.nodes) == 1 and not settings.has_faulty_key:
            message = f"the rule for {format_match(rule.match)} sets nothing"
            reader.document.report(item, message, "add mode, mtu or mss, or remove it")
        if rules.setdefault(rule.match, rule) is not rule:
            message = f"there is already a rule for {format_match(rule.match)}"
            settings.report("match", message, "put all its settings in one rule")
        settings.report_all(rule_faults(rule, reader.subnets, reader.members))
    return tuple(rules.values())


@cache
def all_sections() -> list[Section[Any]]:
    return [section for sections in features.collect("config", "SECTIONS") for section in sections]


@cache
def top_keys() -> Mapping[str, Key]:
    version = Kind({"enum": [FORMAT_VERSION, str(FORMAT_VERSION)]})
    rules = "Rules for hosts. If several match, a rule by GUID wins, and then the one with the fewest addresses."
    return {
        "version": Key(version, f"Always {FORMAT_VERSION}.", is_required=True),
        "ethernet": Key(kinds.by_link(EthernetConfig), "The Ethernet links, by name."),
        "infiniband": Key(kinds.by_link(InfinibandConfig), "The InfiniBand links, by name."),
        "bridges": Key(kinds.by_link(BridgeConfig), "Links that share one subnet, by the bridge's name."),
        "peers": Key(kinds.list_of(Rule, _read_rules), rules, field="rules"),
        "routes": Key(kinds.list_of(RouteConfig, read_routes), "Static routes.", field="routes"),
        **keys_of(Config),
        **{section.name: section.key for section in all_sections()},
    }


def json_schema() -> Schema:
    """Returns the JSON Schema for editors. It describes each key and value, but not the checks between values."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "The config of the gateway between Ethernet and IP over InfiniBand",
        **schema_of(top_keys()),
        "type": "object",
    }


def read_config(text: str, file: str) -> Config:
    """Reads a newly proposed config, and refuses it if it has mistakes or conflicts."""
    with _opened(text, file) as document:
        config = _read(document)
        if conflicts := find_conflicts(config):
            origins = dict(document.origins)
            for each in conflicts:
                document.report(origins[each.item][each.key], each.message, each.hint)
            raise InvalidConfig(document.mistakes)
        return config


def read_stored_config(text: str, file: str) -> Config:
    """Reads a stored config. Conflicts are not refused here, because an earlier release may have accepted them."""
    with _opened(text, file) as document:
        return _read(document)


@contextmanager
def _opened(text: str, file: str) -> Iterator[Document]:
    """Parses the text, and keeps the garbage collector off while the document is in use.

    The nodes form no cycles, so the collector would search millions of them in vain while all threads wait.
    """
    gc.disable()
    try:
        document = Document(text, file)
        try:
            yield document
        finally:
            document.dismantle()
    finally:
        gc.enable()


def _read(document: Document) -> Config:
    reader = LinkReader(document)
    top = reader.open(top_keys(), document.tree.root, "the config", "version: 1")
    _check_version(document, top)
    reader.read_links(top)
    found = reader.fill(top_keys(), top).values
    if document.mistakes:
        raise InvalidConfig(document.mistakes)
    sections = {section: found.pop(section.name, section.default) for section in all_sections()}
    rewritten = [section.name for section in sections if section.is_rewritten]
    routes = ((item, nodes) for item, nodes in document.origins if isinstance(item, RouteConfig))
    default_routes = [nodes["to"].start for route, nodes in routes if route.to.prefixlen == 0]
    return Config(
        links=tuple(reader.links.values()),
        bridges=tuple(reader.bridges.values()),
        sections={section: value for section, value in sections.items() if value != section.default},
        outline=outline_of(document.text, document.tree, reader.subnets, rewritten, default_routes),
        **found,
    )


def _check_version(document: Document, top: Settings) -> None:
    if top.lacks("version") and not document.mistakes:
        document.note_at(0, 0, "the config has no version", f'start it with "version: {FORMAT_VERSION}"')
    elif (node := top.nodes.get("version")) and document.value(node, str) not in {None, str(FORMAT_VERSION)}:
        message = f'this release cannot read version "{node.value.strip()}"'
        top.report("version", message, f"use version {FORMAT_VERSION}")
