"""The API's limits of size and rate, which keep one client from shutting out the others or swamping applianced."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from appliance.core.errors import Refused

MAX_CONNECTIONS, MAX_CONNECTIONS_OF_ADDRESS = 128, 16
MAX_CALLS, MAX_CALLS_OF_CLIENT = 16, 4  # at once
CALLS_A_SECOND, BURST = 10, 50  # of each client
MAX_BODY = 20 * 2**20
LARGE_BODY = 2**20  # Only an admin may send more, and only one such request is served at a time.
PATIENCE = 30  # the seconds for a handshake, for a request's headers, and for its body


class TooMany(Refused):
    kind = "too_many"


class TooLarge(Refused):
    kind = "too_large"


class Limits:
    def __init__(self) -> None:
        self._calls: Counter[str] = Counter()
        self._is_serving_large = False
        # Each call moves this time ahead for its client, who is within the rate while it is not too far in the future.
        self._paid_until: dict[str, float] = {}

    def _pay(self, client: str, now: float) -> None:
        self._paid_until = {name: until for name, until in self._paid_until.items() if until > now}
        until = self._paid_until.get(client, now) + 1 / CALLS_A_SECOND
        if round((until - now) * CALLS_A_SECOND, 3) > BURST:
            raise TooMany(f"a client may make {CALLS_A_SECOND} calls a second", "try again in a moment")
        self._paid_until[client] = until

    @contextmanager
    def serving(self, client: str, now: float) -> Iterator[None]:
        self._pay(client, now)
        if self._calls[client] >= MAX_CALLS_OF_CLIENT or self._calls.total() >= MAX_CALLS:
            raise TooMany("too many calls are running", "try again when one has returned")
        self._calls[client] += 1
        try:
            yield
        finally:
            self._calls -= Counter([client])

    @contextmanager
    def serving_large(self) -> Iterator[None]:
        if self._is_serving_large:
            raise TooMany("another large request is being served", "try again in a moment")
        self._is_serving_large = True
        try:
            yield
        finally:
            self._is_serving_large = False
