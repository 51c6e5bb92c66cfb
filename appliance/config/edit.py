"""Makes the changes that set-mtu, set-mode and set-rate ask for.

`set_mtu`, `set_mode` and `set_rate` return the file's new text and the matching Config. The new Config shares all its
unchanged parts with the old one. With a `vrf`, they change that VRF's own rules, and otherwise those for every VRF.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from appliance.config import mtu_and_mode, rewrite, values
from appliance.config.model import (
    DEFAULT_ETHERNET_MTU,
    DEFAULT_VRF,
    Config,
    EthernetConfig,
    InfinibandConfig,
    LinkConfig,
    Rule,
)
from appliance.config.mtu_and_mode import Fault
from appliance.config.outline import Outline
from appliance.config.peer_rules import rate_faults
from appliance.config.rates import Rate
from appliance.config.reader import read_stored_config
from appliance.config.scalars import DefaultRoutes, Mode, RuleMatch, Target, format_match
from appliance.core.addresses import IPNetwork
from appliance.core.errors import Refused, listed, suggestion

# Each target comes with the name of its host or None. A new rule gets that name as a comment.
Targets = Mapping[Target, str | None]
SizeKey = Literal["mtu", "mode", "rate"]


def link_named(config: Config, name: str) -> LinkConfig:
    if link := config.link(name):
        return link
    if bridge := next((each for each in config.bridges if each.name == name), None):
        raise Refused(f"{name} is a bridge", f"name one of its links, {listed(bridge.links, 'or')}")
    raise Refused(f"there is no link called {name}", 'see "applianctl links"')


def as_typed(key: SizeKey, value: object) -> str:
    return str(value or ("off" if key == "rate" else "auto"))


def setting(holder: LinkConfig | Rule | None, key: SizeKey) -> str:
    """Returns the MTU, the mode or the rate of a link or a rule, as it would be typed in the command that sets it."""
    return as_typed(key, getattr(holder, key, None))


def check_vrf(config: Config, targets: Targets, vrf: str | None) -> None:
    """Refuses a VRF that does not exist, or that one of the named links is not in."""
    if vrf is None:
        return
    if vrf not in (known := {DEFAULT_VRF, *config.vrfs}):
        raise Refused(f"no link is in the VRF {vrf}", suggestion(vrf, sorted(known), 'see "applianctl links"'))
    for link in (link_named(config, target) for target in targets if isinstance(target, str)):
        if (own := link.vrf or DEFAULT_VRF) != vrf:
            raise Refused(f"{link.name} is in the VRF {own}, not in {vrf}", "leave out --vrf for a link")


def set_mtu(text: str, config: Config, targets: Targets, mtu: int | None, vrf: str | None = None) -> tuple[str, Config]:
    check_vrf(config, targets, vrf)
    for name in (target for target in targets if isinstance(target, str)):
        link = link_named(config, name)
        meant = mtu or DEFAULT_ETHERNET_MTU if isinstance(link, EthernetConfig) else mtu
        text, config = _set_link(text, config, link, "mtu", meant, str(mtu or "auto"))
    if DefaultRoutes() in targets and vrf is None:
        text, config = _free_default_routes(text, config)
    return _set_rules(text, config, targets, "mtu", mtu, vrf)


def set_mode(text: str, config: Config, targets: Targets, mode: Mode, vrf: str | None = None) -> tuple[str, Config]:
    check_vrf(config, targets, vrf)
    if DefaultRoutes() in targets:
        _refuse([mtu_and_mode.DEFAULT_HAS_NO_MODE])
    for name in (target for target in targets if isinstance(target, str)):
        link = link_named(config, name)
        if isinstance(link, EthernetConfig):
            raise Refused(f"{name} is an Ethernet link, which has no modes", "name an InfiniBand link or a peer")
        text, config = _set_link(text, config, link, "mode", mode, mode)
    # `auto` needs a rule only where the peer might otherwise inherit another mode.
    is_needless = mode is Mode.AUTO and not _has_other_mode(config, targets, vrf)
    return _set_rules(text, config, targets, "mode", None if is_needless else mode, vrf)


def set_rate(
    text: str, config: Config, targets: Targets, rate: Rate | None, vrf: str | None = None
) -> tuple[str, Config]:
    check_vrf(config, targets, vrf)
    for name in (target for target in targets if isinstance(target, str)):
        text, config = _set_link(text, config, link_named(config, name), "rate", rate, as_typed("rate", rate))
    text, config = _set_rules(text, config, targets, "rate", rate, vrf)
    _refuse(rate_faults(config.rules, {link.vrf for link in config.links}))
    return text, config


def _has_other_mode(config: Config, targets: Collection[Target], vrf: str | None) -> bool:
    usual = {None, Mode.AUTO}
    links = (link for link in config.links if isinstance(link, InfinibandConfig))
    return any(link.mode not in usual for link in links) or any(
        rule.vrf != vrf or rule.match not in targets for rule in config.rules if rule.mode not in usual
    )


def defaults_with_one_mtu(config: Config) -> set[IPNetwork]:
    """Returns 0.0.0.0/0 and ::/0, each only if all the config's routes to it have the same `mtu`."""
    mtus: dict[IPNetwork, set[int | None]] = {}
    for route in (route for route in config.routes if route.to.prefixlen == 0):
        mtus.setdefault(route.to, set()).add(route.mtu)
    return {to for to, found in mtus.items() if len(found) == 1 and None not in found}


def _free_default_routes(text: str, config: Config) -> tuple[str, Config]:
    """Removes the `mtu` that all default routes of an IP version share, since the rule for `default` takes its place.

    Routes that differ keep theirs, because one of them may lead through a tunnel. So do routes that cannot be edited
    safely. The command then reports that they hold it back.
    """
    shared = defaults_with_one_mtu(config)

    def is_meant(written: dict[str, str]) -> bool:
        via = values.parse_address(written["via"].strip()) if written.get("via") else None
        return values.parse_destination(written["to"].strip(), via) in shared

    if shared:
        count = sum(route.to in shared for route in config.routes)
        with suppress(Refused):
            outline = rewrite.remove_route_key(outline_for(text, config), is_meant, count, "mtu")
            routes = (replace(r, mtu=None) if r.to in shared else r for r in config.routes)
            return outline.text, replace(config, routes=tuple(routes), outline=outline)
    return text, config


def outline_for(text: str, config: Config) -> Outline:
    """Returns the outline of the text.

    The config's own outline may not fit, because the config may have been read from another text with the same meaning.
    """
    if config.outline and config.outline.text == text:
        return config.outline
    outline = read_stored_config(text, "", config.member.name if config.member else None).outline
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


def _set_rules(
    text: str, config: Config, targets: Targets, key: SizeKey, value: Any, vrf: str | None
) -> tuple[str, Config]:
    matches = [target for target in targets if not isinstance(target, str)]
    if not matches:
        return text, config
    outline, rules = outline_for(text, config), list(config.rules)
    members = {link.name: [link] for link in config.links}
    members |= {bridge.name: [members[each][0] for each in bridge.links] for bridge in config.bridges}
    indexes, changed, added = _indexes(config, matches, vrf), [], []
    for match in matches:
        for own in outline.subnets.owners(match.network_address) if isinstance(match, IPNetwork) else ():
            if format_match(match) == str(own.own.ip) and vrf in {None, own.vrf or DEFAULT_VRF}:
                raise Refused(f"{own.own.ip} is the gateway's own address", f"name its link, {own.link}")
        old = rules[indexes[match]] if match in indexes else Rule(match, vrf=vrf)
        if (new := replace(old, **{str(key): value})) != old:
            _refuse(mtu_and_mode.rule_faults(new, outline.subnets, members.__getitem__))
            if match in indexes:
                rules[indexes[match]] = new
                changed.append(indexes[match])
            else:
                added.append(new)
    if not (changed or added):
        return text, config

    if len(outline.rules) != len(rules):  # The rules are merged in with <<, so they cannot be edited in place.
        raise rewrite.unusual()
    emptied = {index for index in changed if rules[index] == Rule(rules[index].match, vrf=vrf)}
    if kept := [index for index in changed if index not in emptied]:
        outline = rewrite.set_rules_key(outline, kept, key, value and str(value))
    if emptied:
        outline = rewrite.remove_rules(outline, emptied)
        rules = [rule for index, rule in enumerate(rules) if index not in emptied]
    if added:
        named = [(format_match(rule.match), _comment(targets[rule.match])) for rule in added]
        outline = rewrite.add_rules(outline, named, ({"vrf": vrf} if vrf else {}) | {key: str(value)})
    return outline.text, replace(config, rules=(*rules, *added), outline=outline)


def _indexes(config: Config, matches: Collection[RuleMatch], vrf: str | None) -> dict[RuleMatch, int]:
    """Returns the index of the rule for each match that has one."""
    # Hashing a match is slow, so the types are compared first.
    kinds, wanted = {*map(type, matches)}, set(matches)
    return {
        rule.match: at
        for at, rule in enumerate(config.rules)
        if rule.vrf == vrf and type(rule.match) in kinds and rule.match in wanted
    }


def _comment(name: str | None) -> str | None:
    """A host chooses its own name, so only one that cannot end the comment's line is written."""
    return name if name and name.isascii() and name.isprintable() else None


def _refuse(faults: Iterable[Fault]) -> None:
    for _, message, hint in faults:
        raise Refused(message, hint)
