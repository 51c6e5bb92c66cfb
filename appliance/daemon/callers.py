"""Finds out who is calling the control socket, and what the config lets them do."""

import asyncio
import pwd
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass

from appliance.config.claims import Role
from appliance.config.model import Config
from appliance.core.errors import NotAllowed
from appliance.core.locations import API_USER
from appliance.core.text import plain
from appliance.core.varlink import Json

_CREDENTIALS = struct.Struct("iII")
_LONGEST_NAME = 100


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    role: Role
    is_root: bool = False

    def signature(self, claimed: str | None) -> str:
        """Returns the name for the history and the log. Any caller may add where it is from, as in "name@address"."""
        is_believed = claimed and (self.is_root or claimed.startswith(f"{self.name}@"))
        return plain(claimed[:_LONGEST_NAME]) if claimed and is_believed else self.name


async def account_of(connection: socket.socket) -> str:
    """Returns the name of the Linux account at the other end, or its number if it has no name."""
    _, uid, _ = _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    with suppress(KeyError):  # The look-up may ask a directory server.
        return (await asyncio.to_thread(pwd.getpwuid, uid)).pw_name if uid else "root"
    return str(uid)


def identify(config: Config, account: str, request: Json) -> Caller:
    """Returns the caller of one request. The API's server calls on behalf of a certificate that it has verified."""
    client = request.get("on_behalf_of")
    if client is None and account != API_USER:
        roles = {each.name: each.role for each in config.accounts} | {"root": Role.ADMIN}
        return Caller(account, roles.get(account, Role.OBSERVER), account == "root")
    if account not in {API_USER, "root"} or not isinstance(client, dict):
        raise NotAllowed("only the API's server calls on behalf of others, and it calls only so")
    name = str(client.get("certificate"))
    for each in config.accounts:
        if name in each.certificates:
            return Caller(plain(f"{each.name}@{client.get('address')}"), each.role)
    raise NotAllowed(
        f'no user has the certificate "{plain(name)}"', 'add that name to the "certificates" of an account'
    )
