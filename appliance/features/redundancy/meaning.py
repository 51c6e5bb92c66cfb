"""Reduces a config to a tree of hashes, by key, of what should be the same on all gateways of a group.

The hashes are of the values that were read, so spelling makes no difference. A value that equals its default is left
out, so neither does a key that only a later release knows. The `peers` rules have a hash of their own.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

from appliance.config.keys import keys_of
from appliance.config.model import BridgeConfig, Config, EthernetConfig, LinkConfig, Section, uses_dhcp
from appliance.config.overlay import KeyPath
from appliance.core.secrets import Secret
from appliance.features.redundancy.config.groups import REDUNDANCY, RedundancyGroup
from appliance.features.redundancy.summary import ANY, Tree, hash_of

# These keys describe the machine, or tell the gateways apart. Nothing that depends on a secret may go into a hello.
_OWN = {
    "ethernet": {"port", "bond", "driver"},
    "infiniband": {"port", "bond"},
    "dataplane": {"workers", "cpus", "buffers"},
    "management": {"port", "addresses", "routers"},
    "bgp": {"router_id"},
    "snmp": {"location"},
    "redundancy": {"priority", "standby", "partners", "key"},
}
# Each gateway needs a value of its own for these keys, but if one has the key then all should.
_OWN_VALUE = {*((name, "address") for name in ("metrics", "api", "snmp", "sflow")), ("dhcp", "range")}
# The first match wins in these lists, or the first server is asked first.
_ORDERED = {("nat",), ("firewall", "rules"), ("dhcp", "dns"), ("dns", "servers"), ("management", "dns")}


def section_of(link: LinkConfig | BridgeConfig) -> str:
    if isinstance(link, BridgeConfig):
        return "bridges"
    return "ethernet" if isinstance(link, EthernetConfig) else "infiniband"


@cache
def _defaults(record: type) -> dict[str, object]:
    return {each.name: each.default for each in fields(record) if each.compare}


def _text(value: Any, is_ordered: bool = False, hidden: Collection[object] = ()) -> str:
    """Returns a text that is the same for values that mean the same. Fields whose value is `hidden` are left out."""
    if isinstance(value, tuple | list | frozenset):
        items = [_text(each, hidden=hidden) for each in value]
        return f"[{','.join(items if is_ordered else sorted(items))}]"
    if is_dataclass(value):
        kind: type = type(value)
        found = ((name, getattr(value, name), default) for name, default in _defaults(kind).items())
        shown = (f"{name}={_text(x, hidden=hidden)}" for name, x, usual in found if x != usual and x not in hidden)
        return f"({','.join(shown)})"
    return repr(value) if isinstance(value, Secret) else str(value)


def _changed_keys(record: object) -> dict[str, object]:
    kind: type = type(record)
    values = ((name, getattr(record, key.field), _defaults(kind)[key.field]) for name, key in keys_of(kind).items())
    return {name: value for name, value, default in values if value != default}


def _keys(section: str, record: object) -> Tree:
    return {
        name: hash_of("" if (section, name) in _OWN_VALUE else _text(value, (section, name) in _ORDERED))
        for name, value in _changed_keys(record).items()
        if name not in _OWN.get(section, ())
    }


def _link(config: Config, link: LinkConfig | BridgeConfig) -> Tree:
    tree = _keys(section_of(link), link)
    # Only the subnets with a virtual address must be the same. An uplink may have a subnet for each gateway.
    virtual = config.virtual_on(link.name)
    shared = {own.network for own in link.addresses if any(each in own.network for each in virtual)}
    tree.pop("addresses", None)
    if shared or uses_dhcp(link):
        tree["addresses"] = hash_of(_text([*shared, uses_dhcp(link)]))
    if not isinstance(link, BridgeConfig) and link.bridge:  # A member has these from its bridge.
        return {name: value for name, value in tree.items() if name not in {"vrf", "reverse_path"}}
    return tree


def _groups(groups: Iterable[RedundancyGroup]) -> Tree:
    columns: dict[str, list[str]] = {}
    for group in groups:
        for name, value in _keys(REDUNDANCY.name, group).items():
            columns.setdefault(name, []).append(f"{group.id} {value}")
    return {name: hash_of(_text(column)) for name, column in columns.items()}


def _section(section: Section[Any], value: Any, hidden: Collection[object]) -> Tree | str:
    if section is REDUNDANCY:
        return _groups(value)
    if "propertyNames" in section.key.kind.schema:  # Its keys are the names of links.
        return {each.link: _keys(section.name, each) for each in value}
    if is_dataclass(value) and _changed_keys(value):
        return _keys(section.name, value)
    return hash_of(_text(value, (section.name,) in _ORDERED, hidden))


def _own_in_nat(config: Config) -> set[object]:
    """Returns what NAT may name of the gateway's own: its addresses, and its pools if there are several masters."""
    pools = (pool.addresses for pool in config.pools if len(REDUNDANCY.of(config)) > 1)
    return {*pools, *(own.ip for link in config.twinned for own in link.addresses)}


def _let_differ(tree: Tree, path: KeyPath) -> None:
    for name in path[:-1]:
        if (branch := tree.get(name)) == ANY:
            return
        # The branch is copied, because it may be kept for the next config.
        tree[name] = copy = dict(branch) if isinstance(branch, dict) else {}
        tree = copy
    tree[path[-1]] = ANY


class Meaning:
    """Makes the trees of successive configs. Hashing a large section takes seconds, so it is done once."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[object, Any]] = {}

    def once[T](self, name: str, inputs: object, work: Callable[[], T]) -> T:
        is_known = name in self._known and self._known[name][0] == inputs
        result: T = self._known[name][1] if is_known else work()
        self._known[name] = inputs, result
        return result

    def tree(self, config: Config) -> Tree:
        links: dict[str, Tree] = {}
        for link in (*config.links, *config.bridges):
            links.setdefault(section_of(link), {})[link.name] = _link(config, link)
        tree: Tree = {**links}
        for name, value in _changed_keys(config).items():
            tree[name] = _keys(name, value) if is_dataclass(value) else hash_of(_text(value))
        if routes := [each for each in config.routes if not each.is_leased]:
            tree["routes"] = self.once("routes", routes, lambda: hash_of(_text(routes)))
        for section in config.sections:
            tree[section.name] = self._of_section(config, section)
        for path in sorted(config.member.own_keys if config.member else ()):
            if path[-1] not in _OWN.get(path[0], ()):
                _let_differ(tree, path)
        return {name: branch for name, branch in tree.items() if branch}

    def _of_section(self, config: Config, section: Section[Any]) -> Tree | str:
        value, hidden = section.of(config), _own_in_nat(config) if section.name == "nat" else ()
        return self.once(section.name, (value, hidden), lambda: _section(section, value, hidden))
