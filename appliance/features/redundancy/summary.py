"""Packs a tree of hashes into a hello, and finds where two such trees differ.

A tree that does not fit is cut to fewer levels, with one hash for each branch that is cut off. The receiver hashes its
own branch in the same way, so the two gateways need not cut at the same level.
"""

import hashlib
from collections.abc import Iterator, Mapping

from appliance.config.overlay import KeyPath

type Tree = dict[str, Tree | str]

ANY = "*"  # This stands in place of a hash where the gateways are meant to differ.
_DEPTH = 3
_PREFIX = "#keys"
_PIECE, _MAX_PIECES = 200, 6  # A hello's reader keeps only 200 characters of a value.


def hash_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:6]


def _hashed(branch: Tree | str) -> str:
    if isinstance(branch, str):
        return branch
    return hash_of(",".join(f"{name}={_hashed(branch[name])}" for name in sorted(branch) if branch[name] != ANY))


def _words(tree: Tree, depth: int, level: int = 0) -> Iterator[str]:
    """Yields a word for each key, like `ethernet`, `>eth0` and `>>mtu=a1b2c3`."""
    for name, branch in tree.items():
        if isinstance(branch, dict) and level + 1 < depth:
            yield ">" * level + name
            yield from _words(branch, depth, level + 1)
        else:
            yield f"{'>' * level}{name}={_hashed(branch)}"


def pack(tree: Tree) -> dict[str, str]:
    texts = (",".join(_words(tree, depth)) + "," for depth in range(_DEPTH, 0, -1))
    text = next(each for each in texts if len(each) <= _PIECE * _MAX_PIECES)
    return {f"{_PREFIX}{number}": text[at : at + _PIECE] for number, at in enumerate(range(0, len(text), _PIECE))}


def unpack(settings: Mapping[str, str]) -> Tree | None:
    """Returns the tree in a hello's settings, or None if they have none or it is malformed."""
    text = "".join(settings.get(f"{_PREFIX}{number}", "") for number in range(_MAX_PIECES))
    if not text.endswith(","):
        return None
    branches: list[Tree] = [{}]
    for word in filter(None, text.split(",")):
        name, _, value = word.lstrip(">").partition("=")
        level = len(word) - len(word.lstrip(">"))
        if level >= min(len(branches), _DEPTH):
            return None
        del branches[level + 1 :]
        if not value:
            branches.append({})
        branches[level][name] = value or branches[-1]
    return branches[0]


def may_differ(tree: Tree | str | None, path: KeyPath) -> bool:
    if isinstance(tree, dict) and path:
        return may_differ(tree.get(path[0]), path[1:])
    return tree == ANY


def differing(ours: Tree, theirs: Tree, path: KeyPath = ()) -> Iterator[KeyPath]:
    for name in ours | theirs:
        # A section that one side lacks is compared key by key, since all its keys may be meant to differ.
        absent: Tree | None = None if path else {}
        own, other = ours.get(name, absent), theirs.get(name, absent)
        if ANY in (own, other):
            continue
        if isinstance(own, dict) and isinstance(other, dict):
            yield from differing(own, other, (*path, name))
        elif own is None or other is None or _hashed(own) != _hashed(other):
            yield *path, name
