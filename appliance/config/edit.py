"""Makes the changes that set-mtu and set-mode ask for.

`set_mtu` and `set_mode` return the file's new text and the matching Config. The new Config shares all its unchanged
parts with the old one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

from appliance.config import mtu_and_mode, rewrite
from appliance.config.model import DEFAULT_ETHERNET_MTU, Config, EthernetConfig, InfinibandConfig, LinkConfig, Rule
from appliance.config.mtu_and_mode import Fault
from appliance.config.outline import Outline
from appliance.config.reader import read_stored_config
from appliance.config.scalars import Guid, Match, Mode, format_match
from appliance.core.addresses import AddressRange
from appliance.core.errors import Refused, listed

SizeKey = Literal["mtu", "mode"]


def link_named(config: Config, name: str) -> LinkConfig:
    if link := config.link(name):
        return link
    if bridge := next((each for each in config.bridges if each.name == name), None):
        raise Refused(f"{name} is a bridge", f"name one of its links, {listed(bridge.links, 'or')}")
    names = [link.name for link in config.links]
    known = f"a link ({listed(names, 'or')}), " if names else ""
    raise Refused(f"there is no link called {name}", f"name {known}an IP address, a prefix or a GUID")


def setting(holder: LinkConfig | Rule | None, key: SizeKey) -> str:
    """Returns the MTU or the mode of a link or a rule, as it would be typed in set-mtu or set-mode."""
    return str(getattr(holder, key, None) or "auto")


def set_mtu(text: str, config: Config, target: str | Match, mtu: int | None) -> tuple[str, Config]:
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
    # `auto` needs a rule only where the peer might otherwise inherit another mode.
    is_needless = mode is Mode.AUTO and not _has_other_mode(config, target)
    return _set_rule(text, config, target, "mode", None if is_needless else mode)


def _has_other_mode(config: Config, target: Match) -> bool:
    usual = {None, Mode.AUTO}
    links = (link for link in config.links if isinstance(link, InfinibandConfig))
    return any(link.mode not in usual for link in links) or any(
        rule.match != target for rule in config.rules if rule.mode not in usual
    )


def outline_for(text: str, config: Config) -> Outline:
    """Returns the outline of the text.

    The config's own outline may not fit, because the config may have been read from another text with the same meaning.
    """
    if config.outline and config.outline.text == text:
        return config.outline
    outline = read_stored_config(text, "").outline
    assert outline, "a config that was read has one"
    return outline


def _set_link(text: str, config: Config, link: LinkConfig, key: SizeKey, value: Any, word: str) -> tuple[str, Config]:
    changed = replace(link, **{str(key): value})
    if changed == link:
        return text, config
    _refuse(_link_faults(config, changed))
    section = "ethernet" if isinstance(link, EthernetConfig) else "infiniband"
    outline = rewrite.set_link_key(outline_for(text, config), section, link.name, key, str(word))
    links = tuple(changed if each is link else each for each in config.links)
    return outline.text, replace(config, links=links, outline=outline)


def _link_faults(config: Config, link: LinkConfig) -> Iterator[Fault]:
    yield from mtu_and_mode.link_faults(link)
    for bridge in config.bridges:
        if bridge.name == link.bridge:
            yield from mtu_and_mode.address_faults(link, bridge.addresses, bridge.name)
    for route in config.routes if mtu_and_mode.is_too_small_for_ipv6(link.mtu) else ():
        if route.link == (link.bridge or link.name):
            yield from mtu_and_mode.route_faults(route.to, route.mtu, [link])


def _set_rule(text: str, config: Config, match: Match, key: SizeKey, value: Any) -> tuple[str, Config]:
    outline, rules, name = outline_for(text, config), config.rules, format_match(match)
    if not isinstance(match, Guid | AddressRange):
        for own in outline.subnets.owners(match.network_address):
            if name == str(own.own.ip):
                raise Refused(f"{name} is the gateway's own address", f"name its link, {own.link}")
    # Comparing two matches of different types is slow, so the types are compared first.
    kind = type(match)
    index = next((at for at, rule in enumerate(rules) if type(rule.match) is kind and rule.match == match), len(rules))
    old = rules[index] if index < len(rules) else Rule(match)
    new = replace(old, **{str(key): value})
    if new == old:
        return text, config
    members = {link.name: [link] for link in config.links}
    members |= {bridge.name: [members[each][0] for each in bridge.links] for bridge in config.bridges}
    _refuse(mtu_and_mode.rule_faults(new, outline.subnets, members.__getitem__))

    if len(outline.rules) != len(rules):  # The rules are merged in with <<, so they cannot be edited in place.
        raise rewrite.unusual()
    is_removed = new == Rule(match)
    if index == len(rules):
        outline = rewrite.add_rule(outline, name, key, str(value))
    elif is_removed:
        outline = rewrite.remove_rule(outline, index)
    elif value is None:
        outline = rewrite.remove_rule_key(outline, index, key)
    else:
        outline = rewrite.set_rule_key(outline, index, key, str(value))
    rules = rules[:index] + (() if is_removed else (new,)) + rules[index + 1 :]
    return outline.text, replace(config, rules=rules, outline=outline)


def _refuse(faults: Iterable[Fault]) -> None:
    for _, message, hint in faults:
        raise Refused(message, hint)
