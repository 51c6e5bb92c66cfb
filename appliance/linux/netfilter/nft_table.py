"""Describes an nftables table as a value, and writes the commands that turn one such table into another."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from appliance.linux.netfilter import nft

LAST = 1000  # A chain with this hook priority runs after a site's own chains.


@dataclass(frozen=True, slots=True)
class Item:
    """A chain, a set, a map or a counter. An item with a new declaration must get a new name."""

    declaration: str = ""
    contents: str = ""  # a chain's rules, or a set's elements


type Table = Mapping[str, Item]  # keyed by kind and name, as in "chain input"


def braced(items: Iterable[object], quote: str = "") -> str:
    return "{ " + ", ".join(f"{quote}{each}{quote}" for each in items) + " }"


def hook(kind: str, name: str, priority: str | int) -> str:
    return f"type {kind} hook {name} priority {priority}; policy accept;"


def chain(*rules: str, declaration: str = "") -> Item:
    return Item(declaration, "\n".join(filter(None, rules)))


def commands(name: str, old: Table | None, new: Table) -> str:
    """Returns one transaction that changes only what differs. If `old` is None, it replaces the whole table."""
    if old is None or not new:
        return nft.removal(name) + _additions(name, new)
    stale = [key.rpartition(" ") for key, item in old.items() if new.get(key) != item]
    # Chains are flushed first, because a chain or a set can be deleted only when no rule refers to it.
    lines = [f"flush chain {name} {item}" for kind, _, item in stale if kind == "chain"]
    lines += [f"flush set {name} {item}" for kind, _, item in stale if kind == "set" and f"set {item}" in new]
    lines += [f"delete {kind} {name} {item}" for kind, _, item in stale if f"{kind} {item}" not in new]
    changed = {key: item for key, item in new.items() if old.get(key) != item}
    return "".join(f"{line}\n" for line in lines) + _additions(name, changed)


def _additions(name: str, table: Table) -> str:
    in_order = sorted(table.items(), key=lambda each: each[0].startswith("chain"))
    blocks = "".join(f"{key} {{\n{item.declaration}\n{item.contents}\n}}\n" for key, item in in_order)
    return f"table {name} {{\n{blocks}}}\n" if blocks else ""
