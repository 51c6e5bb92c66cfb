"""Declares and checks the config section `users`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from zlib import crc32

from appliance.config import kinds
from appliance.config.claims import Account, Conflict, Role
from appliance.config.keys import Kind, Reader, Settings, key, keys_of, schema_of
from appliance.config.model import Config, Section
from appliance.config.syntax.nodes import Node
from appliance.core.errors import Refused
from appliance.core.secrets import Secret
from appliance.features.users.public_keys import parse_public_key

MAX_ACCOUNTS = 256
_NAME = "[a-z_][a-z0-9_.-]{0,30}"
_RESERVED = re.compile("root|observer|nobody|appliance.*")
# systemd leaves these user IDs alone. One that follows from the name is the same after a reboot and on a partner.
_USER_IDS = range(100_000, 500_000)
# The forms of yescrypt, SHA-512, SHA-256 and bcrypt. The config is also read where libcrypt may be missing.
_HASH = re.compile(
    r"\$y\$[./\w]+\$[./\w]*\$[./\w]{43}|\$6\$(rounds=\d+\$)?[./\w]{1,16}\$[./\w]{86}"
    r"|\$5\$(rounds=\d+\$)?[./\w]{1,16}\$[./\w]{43}|\$2[aby]\$\d\d\$[./\w]{53}",
    re.ASCII,
)
_KEYS = kinds.one_or_more(kinds.scalar(parse_public_key), '["ssh-ed25519 AAAA..."]')
_EXAMPLE = '{role: admin, ssh_keys: ["ssh-ed25519 AAAA..."]}'


def _parse_hash(text: str) -> Secret:
    if not _HASH.fullmatch(text):
        raise Refused("this is not a whole hash of a strong kind", 'make one with "openssl passwd -6"')
    return Secret(text)


def _parse_name(text: str) -> str:
    if not re.fullmatch(_NAME, text):
        raise Refused(f'"{text}" cannot be a user\'s name', "use up to 31 small letters, digits and . _ -")
    if _RESERVED.fullmatch(text):
        raise Refused(f"the gateway has its own account called {text}", "choose another name")
    return text


def _parse_common_name(text: str) -> str:
    if text.upper().startswith(("CN=", "/CN=")) or not 0 < len(text) <= 64:
        raise Refused(f'"{text}" is not the common name of a certificate', 'give only what follows "CN="')
    return text


@dataclass(frozen=True, slots=True)
class AccountConfig:
    name: str
    role: Role = key(kinds.choice(Role, "a role"), "admin may do anything, and observer may only look.", required=True)
    ssh_keys: tuple[str, ...] = key(_KEYS, "The user's public keys for ssh.", default=())
    password_hash: Secret | None = key(
        kinds.secret(_parse_hash), 'The password for the console, as "openssl passwd -6" prints it.', default=None
    )
    certificates: tuple[str, ...] = key(
        kinds.one_or_more(kinds.scalar(_parse_common_name), "[automation.example.org]"),
        "The common names of the user's client certificates for the API.",
        default=(),
    )

    @property
    def user_id(self) -> int:
        return _USER_IDS[crc32(self.name.encode()) % len(_USER_IDS)]


def _read_accounts(reader: Reader, node: Node, name: str) -> tuple[AccountConfig, ...]:
    by_id: dict[int, AccountConfig] = {}
    holders: dict[str, str] = {}
    for number, (title, value) in enumerate(reader.document.entries(node, name, f"netadmin: {_EXAMPLE}")):
        if number == MAX_ACCOUNTS:
            reader.document.report(title, f"there can be only {MAX_ACCOUNTS} accounts", "remove some")
            break
        settings = reader.read(AccountConfig, value, "an account", _EXAMPLE)
        if settings.lacks("role") and settings.is_valid:
            reader.document.report(title, f"{title.value} has no role", 'add "role: admin" or "role: observer"')
        if (own := reader.document.value(title, _parse_name)) and settings.is_valid:
            account = AccountConfig(own, **settings.values)
            if (other := by_id.setdefault(account.user_id, account)) is not account:
                reader.document.report(title, f"{own} would get the user ID of {other.name}", "vary one of the names")
            _check_certificates(settings, account, holders)
    return tuple(by_id.values())


def _check_certificates(settings: Settings, account: AccountConfig, holders: dict[str, str]) -> None:
    for each in account.certificates:
        if (holder := holders.setdefault(each, account.name)) != account.name:
            settings.report("certificates", f'{holder} has the certificate "{each}" too', "give it to one user")


_ACCOUNTS = {
    "type": ["object", "null"],
    "propertyNames": {"pattern": f"^{_NAME}$"},
    "additionalProperties": schema_of(keys_of(AccountConfig)),
}


@dataclass(frozen=True, slots=True)
class UsersConfig:
    accounts: tuple[AccountConfig, ...] = key(
        Kind(_ACCOUNTS, _read_accounts, may_be_blank=True), "The users, by name.", default=()
    )
    ssh_authorities: tuple[str, ...] = key(
        _KEYS, "The public keys that sign ssh certificates. One admits the account that it names.", default=()
    )
    root_login: bool = key(kinds.SWITCH, "Whether root may log in, by ssh and at the console.", default=True)


def _read(reader: Reader, node: Node) -> UsersConfig:
    settings = reader.read(UsersConfig, node, "users", f"{{accounts: {{netadmin: {_EXAMPLE}}}}}")
    return settings.gave(UsersConfig(**settings.values))


class _Users(Section[UsersConfig]):
    def accounts(self, config: Config) -> Iterator[Account]:
        users = self.of(config)
        for each in users.accounts:
            has_ssh = bool(each.ssh_keys or users.ssh_authorities)
            yield Account(each.name, each.role, has_ssh, each.password_hash, each.certificates)

    def admits_root(self, config: Config) -> bool:
        """A stored config that would lock everyone out still starts, so it leaves root its login."""
        return self.of(config).root_login or not config.admits_an_admin

    def conflicts(self, config: Config) -> Iterator[Conflict]:
        if not (self.of(config).root_login or config.admits_an_admin):
            has_keys = any(each.role is Role.ADMIN and each.has_ssh for each in config.accounts)
            hint = 'let ssh in under "management"' if has_keys else 'add an admin with "ssh_keys"'
            message = "without root, nobody could log in to change the gateway"
            yield Conflict(self.of(config), "root_login", message, f'{hint}, or give an admin a "password_hash"')

    def warnings(self, config: Config) -> Iterator[str]:
        for each in self.accounts(config):
            if not (each.has_ssh or each.password_hash or each.certificates):
                yield f'users: {each.name} cannot log in; add "ssh_keys", a "password_hash" or "certificates"'


USERS = _Users(
    "users", kinds.mapping(UsersConfig, _read), "Named users and their roles, besides root.", default=UsersConfig()
)
SECTIONS = (USERS,)
