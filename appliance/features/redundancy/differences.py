"""Finds the settings that differ between the gateways of a group."""

import asyncio
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from appliance.config.model import Config, InfinibandConfig, Rule
from appliance.config.overlay import KeyPath
from appliance.core.errors import counted
from appliance.features.redundancy import summary
from appliance.features.redundancy.config.groups import REDUNDANCY
from appliance.features.redundancy.hello import Hello
from appliance.features.redundancy.meaning import Meaning, section_of
from appliance.features.redundancy.summary import Tree

_MOST_NAMED = 10
_LONGEST_WAIT = 0.05


def _digest(things: list[str]) -> str:
    return hashlib.sha256("\n".join(sorted(things)).encode()).hexdigest()[:8]


def _rule_text(rule: Rule) -> str:
    """A rule that release a6a7f3e knows has the same text as there."""
    return f"{rule.match} {rule.mtu} {rule.mode} {rule.mss}" + f" {rule.rate} {rule.vrf}" * bool(rule.rate or rule.vrf)


def peers_digest(config: Config) -> str:
    """Returns a hash of the `peers` rules. This takes about a second for the largest config."""
    return _digest(list(map(_rule_text, config.rules)))


def shared_settings(config: Config, twin: str, peers: str) -> dict[str, str]:
    """Returns the settings that should be equal on both gateways, because hosts would notice in a failover.

    `peers` comes from `peers_digest`. A key that starts with "#" has a hash as its value.
    """
    links = [link for link in config.links if twin in {link.name, link.bridge}]
    modes = sorted(link.mode for link in links if isinstance(link, InfinibandConfig))
    groups = [group for group in REDUNDANCY.of(config) if twin in group.links]
    return {
        "MTU": " and ".join(sorted(str(link.mtu or "auto") for link in links)),
        **({"mode": " and ".join(modes)} if modes else {}),
        "mss": config.mss,
        "#peers": peers,
        "#redundancy": _digest(
            [f"{group.id} {each}" for group in groups for each in (*group.on(twin), *group.followers)]
        ),
    }


def disagreements(twin: str, ours: Mapping[str, str], theirs: Hello) -> Iterator[str]:
    for key, value in ours.items():
        if (other := theirs.settings.get(key, value)) == value:
            continue
        if key.startswith("#"):
            yield f'"{key[1:]}:" differs on {theirs.name}; make it the same on both'
        else:
            what = key if key == "mss" else f"the {key} of {twin}"
            yield f"{what} is {value} here and {other} on {theirs.name}; make it the same on both"


def _shared_keys(config: Config, twin: str) -> dict[str, list[KeyPath]]:
    """Returns the keys of the config that each of `shared_settings` is made from."""
    links = [(section_of(link), link.name) for link in config.links if twin in {link.name, link.bridge}]
    return {
        "MTU": [(*link, "mtu") for link in links],
        "mode": [(*link, "mode") for link in links],
        "mss": [("mss",)],
        "#peers": [],
        "#redundancy": [(REDUNDANCY.name, "id"), (REDUNDANCY.name, "addresses")],
    }


def _other_differences(config: Config, ours: Tree, theirs: Tree, partner: str) -> Iterator[str]:
    twins = {name for group in REDUNDANCY.of(config) for name in group.election_links}
    covered = {path for twin in twins for paths in _shared_keys(config, twin).values() for path in paths}
    keys = [".".join(path) for path in summary.differing(ours, theirs) if path not in covered]
    for key in keys[:_MOST_NAMED]:
        yield f'"{key}:" differs on {partner}; make it the same on both, or put it under "gateways:"'
    if keys[_MOST_NAMED:]:
        yield f"{partner} differs in {counted(len(keys) - _MOST_NAMED, 'more key')}"


@dataclass(frozen=True, slots=True)
class _Hashes:
    peers: str
    tree: Tree
    packed: Mapping[str, str]


class Differences:
    """Compares our config with what the partners say of theirs.

    Every release sends `shared_settings`, with values that a warning can show. All else is compared by its hashes, if
    the partner sends those too.
    """

    def __init__(self) -> None:
        self._meaning = Meaning()
        self._config: Config | None = None  # the one that was last given to `_hashing`
        self._hashing: asyncio.Future[_Hashes] | None = None
        self._hashes: _Hashes | None = None

    async def follow(self, config: Config) -> bool:
        """Prepares for a config, and returns whether it had to wait for that.

        The caller must not miss a failover, so a large config is hashed meanwhile, and a later call takes the result.
        """
        self._collect()
        if self._hashing or config is self._config:
            return False
        self._config, self._hashing = config, asyncio.get_running_loop().run_in_executor(None, self._hash, config)
        await asyncio.wait([self._hashing], timeout=_LONGEST_WAIT)
        self._collect()
        return True

    def _collect(self) -> None:
        if self._hashing and self._hashing.done():
            self._hashes, self._hashing = self._hashing.result(), None

    def _hash(self, config: Config) -> _Hashes:
        tree = self._meaning.tree(config)
        return _Hashes(
            self._meaning.once("peers", config.rules, lambda: peers_digest(config)), tree, summary.pack(tree)
        )

    def settings(self, config: Config, twin: str) -> Mapping[str, str]:
        """Returns what our hello on this twin says of our config."""
        hashes = self._hashes
        return {**shared_settings(config, twin, hashes.peers), **hashes.packed} if hashes else {}

    def warnings(self, config: Config, twin: str, theirs: Hello) -> Iterator[str]:
        if not (hashes := self._hashes):
            return
        ours, other = shared_settings(config, twin, hashes.peers), summary.unpack(theirs.settings)
        for name, paths in _shared_keys(config, twin).items():
            if any(summary.may_differ(tree, path) for tree in (hashes.tree, other) for path in paths):
                ours.pop(name, None)
        yield from disagreements(twin, ours, theirs)
        if other is not None:
            yield from _other_differences(config, hashes.tree, other, theirs.name)
