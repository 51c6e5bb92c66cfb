"""Holds the present session with the dataplane, if there is one. supervisor.py starts and ends sessions."""

import asyncio

from appliance.core.timers import wait_until
from appliance.gateway.gateway import Gateway
from appliance.gateway.reconcile import Reconciler
from appliance.runtime.varlink import Disconnected

# This is shorter than applianctl's own timeout.
_RESTART_TIMEOUT = 150.0


class Sessions:
    def __init__(self) -> None:
        self.gateway: Gateway | None = None
        self.reconciler: Reconciler | None = None
        self.filled: Gateway | None = None  # This is `gateway`, but only once its first reconcile has ended.
        self._progress = asyncio.Event()

    @property
    def is_filling(self) -> bool:
        """Whether the session's first reconcile is still running. Links may be up, but routes may be missing."""
        return self.gateway is not self.filled

    def running(self) -> tuple[Gateway, Reconciler]:
        if self.gateway is None or self.reconciler is None:
            raise Disconnected
        return self.gateway, self.reconciler

    def on_filled(self) -> None:
        self.filled = self.gateway
        self._progress.set()

    def on_ended(self) -> None:
        self.gateway = self.reconciler = self.filled = None

    async def wait_for_successor(self, gateway: Gateway) -> None:
        """Waits for a new session's first reconcile, or a timeout. The caller must not hold the config's lock."""
        await wait_until(lambda: self.filled not in {None, gateway}, self._progress, _RESTART_TIMEOUT)

    async def wait_until_filled(self, timeout: float) -> None:
        await wait_until(lambda: self.filled is not None, self._progress, timeout)
