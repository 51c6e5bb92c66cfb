"""Sends datagrams to one collector, without ever waiting for it."""

import socket
from collections.abc import Sequence
from ipaddress import ip_address

from appliance.core.addresses import IPAddress, format_endpoint

_REMEMBERED = 60.0  # the seconds for which `status` tells of a failure
_SO_SNDBUFFORCE, _ROOM = 32, 4 * 2**20


class Collector:
    def __init__(self, address: IPAddress, port: int) -> None:
        self._to = address, port
        self._socket: socket.socket | None = None
        self._failure, self._failed_at = "", -_REMEMBERED

    def __str__(self) -> str:
        return format_endpoint(*self._to)

    def failure(self, now: float) -> str | None:
        return self._failure if self._failure and now - self._failed_at < _REMEMBERED else None

    def _fail(self, error: OSError, now: float) -> None:
        self._failure, self._failed_at = str(error.strerror).lower(), now
        if not isinstance(error, ConnectionRefusedError | BlockingIOError):
            self.close()  # The route, and our address on it, may have changed.

    def source(self, now: float) -> IPAddress | None:
        """Returns the address from which the collector is reached, or None if there is no route to it."""
        try:
            if self._socket is None:
                family = socket.AF_INET if self._to[0].version == 4 else socket.AF_INET6
                self._socket = socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
                self._socket.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, _ROOM)
                self._socket.connect((str(self._to[0]), self._to[1]))
            return ip_address(self._socket.getsockname()[0])
        except OSError as error:
            self._fail(error, now)
            return None

    def send(self, datagrams: Sequence[bytes], now: float) -> int:
        """Returns how many could not be sent."""
        sent = 0
        for each in datagrams if self.source(now) else ():
            try:
                sent += bool(self._socket and self._socket.send(each))
            except OSError as error:
                self._fail(error, now)
        return len(datagrams) - sent

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None
