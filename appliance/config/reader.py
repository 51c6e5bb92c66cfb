"""Turns the file's text into a Config, or reports all its mistakes at once."""

import gc
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any

from appliance import features
from appliance.config import gateways, kinds
from appliance.config.checks import Place, find_conflicts, own_addresses, taken_addresses
from appliance.config.gateways import Gateways, UnknownHost, View
from appliance.config.keys import Key, Kind, Schema, Settings, keys_of, schema_of
from appliance.config.links import LinkReader
from appliance.config.model import (
    FORMAT_VERSION,
    BridgeConfig,
    Config,
    EthernetConfig,
    InfinibandConfig,
    Member,
    RouteConfig,
    Rule,
    Section,
)
from appliance.config.outline import outline_of
from appliance.config.peer_rules import read_rules
from appliance.config.routes import read_routes
from appliance.config.syntax.document import Document, InvalidConfig, Mistake
from appliance.config.syntax.nodes import Node
from appliance.core.addresses import IPAddress
from appliance.core.errors import listed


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
        "peers": Key(kinds.list_of(Rule, read_rules), rules, field="rules"),
        "routes": Key(kinds.list_of(RouteConfig, read_routes), "Static routes.", field="routes"),
        **keys_of(Config),
        **{section.name: section.key for section in all_sections()},
        gateways.NAME: gateways.KEY,
    }


def json_schema() -> Schema:
    """Returns the JSON Schema for editors. It describes each key and value, but not the checks between values."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "The config of the gateway between Ethernet and IP over InfiniBand",
        **gateways.schema_with_parts(schema_of(top_keys())),
        "type": "object",
    }


def read_config(text: str, file: str, host: str | None = None) -> Config:
    """Reads a newly proposed config, and refuses it if it has mistakes or conflicts for any of its gateways.

    `host` says which of those to return. By default it is this machine.
    """
    with _opened(text, file) as document:
        group = Gateways(document)
        own = _own_name(document, group, host)
        return _read_all(document, group, keep={own})[own]


def read_for_each(text: str, file: str) -> list[Config]:
    """Works like `read_config`, but returns the config of each gateway. This machine need not be one of them."""
    with _opened(text, file) as document:
        group = Gateways(document)
        return list(_read_all(document, group, keep={None, *group.names}).values())


def read_stored_config(text: str, file: str, host: str | None = None) -> Config:
    """Reads a stored config. Conflicts are not refused here, because an earlier release may have accepted them.

    Of the other gateways' parts it reads only the links.
    """
    with _opened(text, file) as document:
        group = Gateways(document)
        own = _own_name(document, group, host)
        if own is None:
            return _read(document, document.tree.root)
        if own not in group.names:
            raise UnknownHost(document.mistakes[-1:])
        views = {name: group.view(name) for name in group.names}
        addresses = {name: _link_addresses(document, view) for name, view in views.items() if name != own}
        return _as_member(_read(document, views[own].root), own, views, addresses)


def _own_name(document: Document, group: Gateways, host: str | None) -> str | None:
    """Returns the host's name as the file has it, or None if the file names no gateways. It reports a stranger."""
    if not group.names:
        return None
    host = host or gateways.host_name()
    if (name := gateways.name_for(host, group.names)) is None:
        group.report_stranger(host)
    return name or host


def _read_all(document: Document, group: Gateways, keep: Collection[str | None]) -> dict[str | None, Config]:
    """Checks the file as each gateway reads it, and returns the configs of those in `keep`."""
    if not group.names:
        return {None: _read_checked(document, document.tree.root, {})}
    general, kept, views, addresses = document.mistakes, {}, {}, {}
    found: dict[str, list[Mistake]] = {}
    owners: dict[Place, str] = {}
    for name in group.names:
        document.mistakes = found[name] = []
        with suppress(InvalidConfig):
            views[name] = group.view(name)
            config = _read_checked(document, views[name].root, owners)
            owners |= dict.fromkeys(own_addresses(config), name)
            addresses[name] = [own.ip for link in config.twinned if not link.vrf for own in link.addresses]
            if name in keep:
                kept[name] = config
        document.forget_origins()
    if mistakes := [*general, *_attributed(found)]:
        raise InvalidConfig(list(dict.fromkeys(mistakes)))
    return {name: _as_member(config, name, views, addresses) for name, config in kept.items()}


def _attributed(found: Mapping[str, list[Mistake]]) -> Iterator[Mistake]:
    """Yields each mistake once. Unless all the gateways have it, its message names those that do."""
    for mistake in dict.fromkeys(each for mistakes in found.values() for each in mistakes):
        names = [name for name, mistakes in found.items() if mistake in mistakes]
        is_common = len(names) == len(found)
        yield mistake if is_common else replace(mistake, message=f"on {listed(names)}, {mistake.message}")


def _read_checked(document: Document, root: Node | None, owners: Mapping[Place, str]) -> Config:
    config = _read(document, root)
    if conflicts := [*find_conflicts(config), *(taken_addresses(config, owners) if owners else ())]:
        origins = dict(document.origins)
        for each in conflicts:
            document.report(origins[each.item][each.key], each.message, each.hint)
        raise InvalidConfig(document.mistakes)
    return config


def _link_addresses(document: Document, view: View) -> list[IPAddress]:
    """Returns a partner's addresses in the default VRF. Its MTUs are not checked, as set-mtu and set-mode did not."""
    reader = LinkReader(document, checks_mtus=False)
    reader.read_links(reader.open(top_keys(), view.root, "the config", "version: 1"))
    return [subnet.own.ip for subnet in reader.subnets if not subnet.vrf]


def _as_member(
    config: Config, name: str, views: Mapping[str, View], addresses: Mapping[str, list[IPAddress]]
) -> Config:
    partners = tuple(each for each in views if each != name)
    return replace(
        config,
        member=Member(name, partners, frozenset(path for view in views.values() for path in view.own_keys)),
        partner_addresses=tuple(dict.fromkeys(address for each in partners for address in addresses[each])),
        outline=config.outline and replace(config.outline, gateway=name),
    )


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


def _read(document: Document, root: Node | None) -> Config:
    reader = LinkReader(document)
    top = reader.open(top_keys(), root, "the config", "version: 1")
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
