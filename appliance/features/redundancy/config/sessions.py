"""Declares the key that protects a group's sessions on their way to the partners."""

import re
from collections.abc import Iterable, Iterator

from appliance.config import kinds
from appliance.config.model import Config
from appliance.core.errors import Refused
from appliance.core.secrets import Secret

TUNNEL_PORT = 9472

_SHORTEST, _LONGEST = 16, 200
_CHARACTERS = "A-Za-z0-9+/=_.-"
_EXAMPLE = "replace-this-with-your-own"
_HINT = 'make one with "head -c 24 /dev/urandom | base64"'


def _parse_key(text: str) -> Secret:
    # Anyone on the link can record the tunnel's handshake, and then try guesses at leisure.
    if not _SHORTEST <= len(text) <= _LONGEST:
        raise Refused(f"the key must have {_SHORTEST} to {_LONGEST} characters", _HINT)
    if not re.fullmatch(f"[{_CHARACTERS}]+", text):
        raise Refused("the key may have only letters, digits and + / = _ . -", _HINT)
    return Secret(text)


KEY = kinds.secret(_parse_key)


def _keys(config: Config) -> list[str]:
    return [secret for group in config.virtual_groups if (secret := getattr(group, "secret", None))]


def has_sessions(config: Config) -> bool:
    return config.has("nat") or config.has("firewall")


def key_in_use(config: Config) -> str | None:
    """Returns the key under which sessions are carried, or None if they are not."""
    return next(iter(_keys(config)), None) if has_sessions(config) else None


def openings(config: Config, keyed_links: Iterable[str]) -> Iterable[str]:
    links = dict.fromkeys(keyed_links) if has_sessions(config) else ()
    return (f'iifname "{name}" udp dport {TUNNEL_PORT} accept' for name in links)


def warnings(config: Config, has_key: bool) -> Iterator[str]:
    if has_sessions(config) and not has_key:
        yield (
            "redundancy: sessions under NAT or the firewall are not carried to the partner, so a failover ends them; "
            'give the group the same "key" on every gateway'
        )
    if _EXAMPLE in _keys(config):
        yield f"redundancy: the key is the example's, which anyone can know; {_HINT}"
    if len(set(_keys(config))) > 1:
        yield "redundancy: the groups have different keys, and only the first is used; make them the same"
