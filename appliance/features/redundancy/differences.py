"""Finds the settings that differ between the gateways of a group."""

import asyncio
import hashlib
from collections.abc import Iterator, Mapping

from appliance.config.model import Config, InfinibandConfig
from appliance.features.redundancy.config.groups import REDUNDANCY
from appliance.features.redundancy.hello import Hello


def _digest(things: list[str]) -> str:
    return hashlib.sha256("\n".join(sorted(things)).encode()).hexdigest()[:8]


def peers_digest(config: Config) -> str:
    """Returns a hash of the `peers` rules. This takes about a second for the largest config."""
    return _digest([f"{rule.match} {rule.mtu} {rule.mode} {rule.mss}" for rule in config.rules])


def shared_settings(config: Config, twin: str, peers: str) -> dict[str, str]:
    """Returns the settings that should be equal on both gateways, because hosts would notice in a failover.

    `peers` comes from `peers_digest`. A key that starts with "#" has a hash as its value.
    """
    links = [link for link in config.links if twin in {link.name, link.bridge}]
    modes = sorted(link.mode for link in links if isinstance(link, InfinibandConfig))
    return {
        "MTU": " and ".join(sorted(str(link.mtu or "auto") for link in links)),
        **({"mode": " and ".join(modes)} if modes else {}),
        "mss": config.mss,
        "#peers": peers,
        "#redundancy": _digest([f"{group.id} {each}" for group in REDUNDANCY.of(config) for each in group.on(twin)]),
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


class Differences:
    def __init__(self) -> None:
        self._digested: object = None  # the config's `peers` rules, of which `_peers` is the digest
        self._peers = ""

    async def follow(self, config: Config) -> bool:
        """Prepares for a config, and returns whether it had to wait for that."""
        if config.rules is self._digested:
            return False
        self._peers, self._digested = await asyncio.to_thread(peers_digest, config), config.rules
        return True

    def settings(self, config: Config, twin: str) -> Mapping[str, str]:
        """Returns what our hello on this twin says of our config."""
        return shared_settings(config, twin, self._peers)

    def warnings(self, config: Config, twin: str, theirs: Hello) -> Iterator[str]:
        return disagreements(twin, self.settings(config, twin), theirs)
