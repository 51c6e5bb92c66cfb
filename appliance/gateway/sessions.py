"""The present session with the dataplane, if there is one. supervisor.py starts and ends sessions."""

import asyncio

from appliance.core.timers import wait_until
from appliance.gateway.gateway import Gateway
from appliance.gateway.reconcile import Reconciler
from appliance.runtime.varlink import Disconnected

# This is less than applianctl waits.
_RESTART_TIMEOUT = 150.0


class Sessions:
    def __init__(self) -> None:
        self.gateway: Gateway | None = None
        self.reconciler: Reconciler | None = None
        self.filled: Gateway | None = None  # the same gateway, once its first reconcile has ended
        self._progress = asyncio.Event()

    @property
    def is_filling(self) -> bool:
        """Links may be up already, while the routes have yet to reach the dataplane."""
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
        """Waits until a new dataplane has been filled, or for a timeout. The caller must not hold the config's lock."""
        await wait_until(lambda: self.filled not in {None, gateway}, self._progress, _RESTART_TIMEOUT)

    async def wait_until_filled(self, timeout: float) -> None:
        await wait_until(lambda: self.filled is not None, self._progress, timeout)
