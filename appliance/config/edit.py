"""The changes that set-mtu, set-mode and takeover make to the file."""

from dataclasses import replace
from typing import Any, Literal

from appliance.config import splice
from appliance.config.document import Document, InvalidConfig
from appliance.config.model import (
    DEFAULT_ETHERNET_MTU,
    Config,
    EthernetConfig,
    InfinibandConfig,
    LinkConfig,
    Match,
    Mode,
    Rule,
    format_match,
)
from appliance.config.nodes import MappingNode
from appliance.config.reader import read_stored_config
from appliance.config.redundancy import group_nodes
from appliance.errors import Refused, listed

Key = Literal["mtu", "mode"]


def link_named(config: Config, name: str) -> LinkConfig:
    if link := config.link(name):
        return link
    if bridge := next((each for each in config.bridges if each.name == name), None):
        raise Refused(f"{name} is a bridge", f"name one of its links, {listed(bridge.links, 'or')}")
    names = [link.name for link in config.links]
    known = f"a link ({listed(names, 'or')}), " if names else ""
    raise Refused(f"there is no link called {name}", f"name {known}an IP address, a prefix or a GUID")


def setting(config: Config, target: str | Match, key: Key) -> str:
    """What the config says of exactly this target, as a command would set it."""
    holders = [*(link for link in config.links if link.name == target), *(r for r in config.rules if r.match == target)]
    return str((getattr(holders[0], key, None) if holders else None) or "auto")


def set_mtu(text: str, config: Config, target: str | Match, mtu: int | None) -> tuple[str, Config]:
    """Returns the new text, and the config that it stands for."""
    if not isinstance(target, str):
        return _set_rule(text, config, target, "mtu", mtu)
    link = link_named(config, target)
    meant = mtu or DEFAULT_ETHERNET_MTU if isinstance(link, EthernetConfig) else mtu
    return _set_link(text, config, link, "mtu", meant, str(mtu or "auto"))


def set_mode(text: str, config: Config, target: str | Match, mode: Mode) -> tuple[str, Config]:
    if isinstance(target, str):
        link = link_named(config, target)
        if isinstance(link, EthernetConfig):
            raise Refused(f"{target} is an Ethernet link, which has no modes", "name an InfiniBand link or a peer")
        return _set_link(text, config, link, "mode", mode, mode)
    others = {rule.mode for rule in config.rules if rule.match != target}
    others |= {link.mode for link in config.links if isinstance(link, InfinibandConfig)}
    # `auto` needs a rule only where the peer might otherwise inherit another mode.
    needless = mode is Mode.AUTO and others <= {None, Mode.AUTO}
    return _set_rule(text, config, target, "mode", None if needless else mode)


def end_standby(text: str, config: Config) -> tuple[str, Config]:
    for number in (number for number, group in enumerate(config.redundancy) if group.is_standby):
        section = splice.find(_root(text), "redundancy")
        if not section or not isinstance(node := group_nodes(section[1])[number], MappingNode):
            raise _unusual()
        text = splice.set_key(text, node, "standby", "off")
    groups = tuple(replace(group, is_standby=False) for group in config.redundancy)
    return _verified(text, replace(config, redundancy=groups))


def _root(text: str) -> MappingNode:
    root = Document(text, "").tree.root
    assert isinstance(root, MappingNode), "the text has been read as a config"
    return root


def _set_link(text: str, config: Config, link: LinkConfig, key: Key, value: Any, word: str) -> tuple[str, Config]:
    changed = replace(link, **{str(key): value})
    if changed == link:
        return text, config
    section = splice.find(_root(text), "ethernet" if isinstance(link, EthernetConfig) else "infiniband")
    entry = section and splice.find(section[1], link.name)
    if not entry:
        raise _unusual()
    if isinstance(entry[1], MappingNode):
        text = splice.set_key(text, entry[1], key, word)
    else:
        text = splice.set_value(text, entry, f"{{{key}: {word}}}")
    return _verified(text, replace(config, links=tuple(changed if each is link else each for each in config.links)))


def _set_rule(text: str, config: Config, match: Match, key: Key, value: Any) -> tuple[str, Config]:
    for link in config.twinned:
        if format_match(match) in (str(address.ip) for address in link.addresses):
            raise Refused(f"{format_match(match)} is the gateway's own address", f"name its link, {link.name}")
    rules = list(config.rules)
    index = next((index for index, rule in enumerate(rules) if rule.match == match), None)
    old = Rule(match) if index is None else rules[index]
    new = replace(old, **{str(key): value})
    if new == old:
        return text, config
    root = _root(text)
    if index is None:
        rules.append(new)
        text = splice.append_item(text, root, "peers", f'{{match: "{format_match(match)}", {key}: {value}}}')
        return _verified(text, replace(config, rules=tuple(rules)))
    peers = splice.find(root, "peers")
    if not peers or (value is None and not splice.find(peers[1].value[index], key)):
        raise _unusual()
    rules[index] = new
    if new == Rule(match):
        del rules[index]
        text = splice.remove_item(text, peers, index)
    elif value is None:
        text = splice.remove_key(text, peers[1].value[index], key)
    else:
        text = splice.set_key(text, peers[1].value[index], key, str(value))
    return _verified(text, replace(config, rules=tuple(rules)))


def _unusual() -> Refused:
    return Refused(
        "the config uses YAML that this command cannot change safely, such as an anchor",
        'use "applianctl config edit" instead',
    )


def _verified(text: str, meant: Config) -> tuple[str, Config]:
    """The reader judges the result, so a command is held to the same rules as the file."""
    try:
        config = read_stored_config(text, "")
    except InvalidConfig as invalid:
        first = invalid.mistakes[0]
        raise (_unusual() if "YAML" in first.message else Refused(first.message, first.hint)) from None
    if config != meant:
        raise _unusual()
    return text, config
