"""Declares and checks the config section `snmp`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from appliance.config import kinds, listening
from appliance.config.claims import Listener
from appliance.config.keys import Settings, key
from appliance.config.links import LinkReader
from appliance.config.model import Config, Section
from appliance.config.syntax.nodes import Node
from appliance.core.addresses import IPAddress
from appliance.core.errors import Refused, suggestion
from appliance.core.secrets import Secret

UNIT = "appliance-snmp"
MAX_USERS = MAX_RECEIVERS = 16
_USER = "{name: monitor, auth_password: SECRET, privacy_password: SECRET}"
_RECEIVER = "{to: 203.0.113.5, user: monitor}"


class Authentication(StrEnum):
    SHA = "sha"
    SHA_256 = "sha-256"
    SHA_512 = "sha-512"


def _parse_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.@-]{0,31}", text, re.ASCII):
        raise Refused(f'"{text}" cannot be the name of an SNMP user', "use up to 32 letters, digits and . _ - @")
    return text


def _parse_password(text: str) -> Secret:
    if not re.fullmatch(r"[ -~]{8,128}", text):
        raise Refused("an SNMP password must have 8 to 128 characters of ASCII", "choose another")
    return Secret(text)


def _parse_community(text: str) -> Secret:
    if not re.fullmatch(r"\w[\w.@!%*+/=-]{0,63}", text, re.ASCII):
        raise Refused("a community may have up to 64 letters, digits and . _ - @ ! % * + / =", "choose another")
    return Secret(text)


def _parse_line(text: str) -> str:
    if not (text.isprintable() and 0 < len(text.encode()) <= 255):
        raise Refused("this must be one line of up to 255 bytes", "shorten it")
    return text


@dataclass(frozen=True, slots=True)
class SnmpUser:
    name: str = key(kinds.scalar(_parse_name), "The user's name in SNMPv3.", required=True)
    auth_password: Secret = key(kinds.secret(_parse_password), "The password that signs messages.", required=True)
    privacy_password: Secret = key(
        kinds.secret(_parse_password), "The password that encrypts them, with AES-128.", required=True
    )
    auth: Authentication = key(
        kinds.choice(Authentication, "a hash for SNMPv3"), "The hash that signs.", default=Authentication.SHA_256
    )


@dataclass(frozen=True, slots=True)
class Receiver:
    to: tuple[IPAddress, int] = key(kinds.endpoint(162), "Its address, and its port if that is not 162.", required=True)
    user: str | None = key(
        kinds.scalar(_parse_name), "The user that sends by SNMPv3. Without one, the community sends.", default=None
    )


def _items(reader: LinkReader, record: type, node: Node, name: str, example: str, most: int) -> Iterator[Settings]:
    items = reader.document.items(node, name, f"[{example}]")
    for extra in items[most:][:1]:
        reader.document.report(extra, f"there can be only {most} {name}", "remove some")
    for item in items[:most]:
        if (settings := reader.read(record, item, f"a {name[:-1]}", example)).check_complete():
            yield settings


def _read_users(reader: LinkReader, node: Node) -> tuple[SnmpUser, ...]:
    users: dict[str, SnmpUser] = {}
    for settings in _items(reader, SnmpUser, node, "users", _USER, MAX_USERS):
        user = SnmpUser(**settings.values)
        if users.setdefault(user.name, user) is not user:
            settings.report("name", f"there is already a user called {user.name}", "keep one of the two")
    return tuple(users.values())


@dataclass(frozen=True, slots=True)
class SnmpConfig:
    address: IPAddress = key(listening.OWN_ADDRESS, "The one address of the gateway that answers SNMP.", required=True)
    port: int = key(kinds.number("UDP port", 1, 65535), "The UDP port.", default=161)
    users: tuple[SnmpUser, ...] = key(kinds.list_of(SnmpUser, _read_users), "Who may read by SNMPv3.", default=())
    community: Secret | None = key(
        kinds.secret(_parse_community), "Turns on SNMPv2c, which sends this word in the clear.", default=None
    )
    traps: tuple[Receiver, ...] = key(kinds.list_of(Receiver), "Where traps are sent.", default=())
    location: str | None = key(kinds.scalar(_parse_line), "The text of sysLocation.", default=None)
    contact: str | None = key(kinds.scalar(_parse_line), "The text of sysContact.", default=None)


def _read_traps(reader: LinkReader, node: Node, snmp: SnmpConfig) -> Iterator[Receiver]:
    names = [each.name for each in snmp.users]
    for settings in _items(reader, Receiver, node, "traps", _RECEIVER, MAX_RECEIVERS):
        receiver = Receiver(**settings.values)
        if receiver.user and receiver.user not in names:
            hint = suggestion(receiver.user, names, 'add it under "users"')
            settings.report("user", f"SNMP has no user called {receiver.user}", hint)
        elif not (receiver.user or snmp.community):
            settings.report("to", "these traps have no sender", 'add "user:", or give SNMP a "community"')
        yield receiver


def _read(reader: LinkReader, node: Node) -> SnmpConfig | None:
    settings = reader.read(SnmpConfig, node, "snmp", f"{{address: 192.0.2.1, users: [{_USER}]}}")
    listening.check_address(reader, settings, "SNMP")
    if not settings.check_complete():
        return None
    snmp = SnmpConfig(**settings.values)
    if not (snmp.users or snmp.community):
        reader.document.report(node, "nobody could ask by SNMP", f'add "users: [{_USER}]"')
    if "traps" in settings.nodes:
        snmp = replace(snmp, traps=tuple(dict.fromkeys(_read_traps(reader, settings.nodes["traps"], snmp))))
    return settings.gave(snmp)


class _Snmp(Section[SnmpConfig | None]):
    def listeners(self, config: Config) -> Iterator[Listener]:
        if snmp := self.of(config):
            yield Listener(snmp, self.name, UNIT, snmp.address, snmp.port, "udp")

    def warnings(self, config: Config) -> Iterator[str]:
        snmp = self.of(config)
        passwords = [x for each in snmp.users for x in (each.auth_password, each.privacy_password)] if snmp else []
        if snmp and any(
            each in {"public", "private"} or "replace-this" in each for each in (*passwords, snmp.community or "")
        ):
            yield "snmp: anyone can guess its community, or know the example's passwords; choose your own"


SNMP = _Snmp(
    "snmp",
    kinds.mapping(SnmpConfig, _read, may_be_blank=False),
    "Where the gateway answers SNMP, and to whom. Without it, nothing listens.",
    default=None,
)
SECTIONS = (SNMP,)
