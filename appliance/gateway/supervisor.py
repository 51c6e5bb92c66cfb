"""Runs one session with the dataplane after another, and reconciles for as long as each lasts."""

import asyncio
from dataclasses import dataclass, field

from appliance.core.locations import DATAPLANE_SOCKET
from appliance.core.logs import log
from appliance.core.timers import now, wait_for
from appliance.fabric.cm.connection import Connection
from appliance.fabric.umad import Received
from appliance.gateway.balancer import keep_balanced
from appliance.gateway.descriptions import Descriptions
from appliance.gateway.drift import keep_restored
from appliance.gateway.feature_set import FeatureSet
from appliance.gateway.gateway import Gateway
from appliance.gateway.reconcile import Reconciler
from appliance.gateway.sessions import Sessions
from appliance.gateway.sizer import Sizer
from appliance.gateway.vouching import keep_vouching
from appliance.peers.connections import dataplane_qps
from appliance.runtime import dataplane
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime
from appliance.runtime.varlink import Disconnected

_RECONNECT_DELAY = 0.2
# Adapters appear without an event, and real ones do not report a new subnet manager. So a reconcile also runs at these
# intervals.
_POLL_WHILE_WAITING = 2.0
_POLL_WHILE_REFUSED = 10.0
_POLL_WHILE_UP = 15.0


def _opened(gateway: Gateway) -> object:
    return gateway.fib.links, {port.guid for port in gateway.infiniband_ports}


@dataclass
class Supervisor:
    runtime: Runtime
    running: RunningConfig
    sessions: Sessions
    features: FeatureSet
    sizer: Sizer
    descriptions: Descriptions
    _earlier_connections: list[Connection] = field(default_factory=list, init=False)

    async def run(self) -> None:
        self.runtime.mads.on_received = self._on_mad
        while True:
            try:
                async with dataplane.connect(
                    self.runtime.run_directory / DATAPLANE_SOCKET, self.runtime.counters
                ) as connected:
                    await self._run_session(Gateway(self.runtime, connected))
            except* Disconnected:
                # Services such as metrics and management must run even while the dataplane is down.
                async with self.running.lock:
                    await self.features.follow()
                await asyncio.sleep(_RECONNECT_DELAY)

    def _on_mad(self, received: Received) -> None:
        if not self.runtime.inquiries.on_mad(received) and self.sessions.gateway:
            self.sessions.gateway.on_mad(received)

    async def _run_session(self, gateway: Gateway) -> None:
        """Runs one session, until the dataplane is lost. The dataplane may be new, or may be forwarding already."""
        self.runtime.counters["dataplane_sessions"] += 1
        log.info("connected to the dataplane")
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(gateway.mirror.follow(gateway))
                async with self.running.lock:
                    reconciler = await self._take_over(gateway)
                    tasks.create_task(gateway.follow_events())
                    tasks.create_task(gateway.connections.watch_usage())
                    tasks.create_task(gateway.resolver.serve())
                    tasks.create_task(gateway.resolver.keep_fresh())
                    await reconciler.reconcile(self.running.config, thorough=True)
                self.sessions.on_filled()
                self.runtime.link_news.set()
                # These tasks start only now, because every route would look unreachable until the twins are known.
                tasks.create_task(gateway.fib.serve())
                tasks.create_task(gateway.next_hops.watch())
                tasks.create_task(keep_vouching(gateway))
                tasks.create_task(keep_balanced(gateway))
                tasks.create_task(keep_restored(gateway, reconciler, self.running))
                for hooks in gateway.hooks:
                    tasks.create_task(hooks.run())
                gateway.dataplane.post("Sweep")
                tasks.create_task(self.descriptions.keep_fresh(gateway))
                await self._keep_reconciled(gateway, reconciler)
        except* Disconnected:
            log.warning("lost the dataplane")
            raise
        finally:
            self.sessions.on_ended()
            self.sizer.running = None
            self._earlier_connections += gateway.connections.manager.connections
            gateway.close()

    async def _take_over(self, gateway: Gateway) -> Reconciler:
        """Takes over the dataplane's links and connections, and lets the features join the session.

        It also has the dataplane mark its routes and neighbours. The later Sweep removes those that were not set again.
        """
        config, state = self.running.config, await gateway.dataplane.call("GetState")
        if await self.sizer.on_session(config, gateway.dataplane, state):
            raise Disconnected
        gateway.hooks = [hooks for feature in self.features if (hooks := feature.join(gateway, state))]
        await gateway.dataplane.call("Mark")
        gateway.connections.manager.resume(dataplane_qps(state), self._earlier_connections, now())
        self._earlier_connections = []
        reconciler = Reconciler(gateway, state, self.features.follow)
        self.sessions.gateway, self.sessions.reconciler = gateway, reconciler
        reconciler.inherit_links(config)
        gateway.connections.carry_out()
        return reconciler

    async def _keep_reconciled(self, gateway: Gateway, reconciler: Reconciler) -> None:
        while True:
            if reconciler.refusals():
                interval = _POLL_WHILE_REFUSED
            else:
                interval = _POLL_WHILE_WAITING if any(link.error for link in gateway.links.values()) else _POLL_WHILE_UP
            await wait_for(gateway.reconcile_wanted, interval)
            async with self.running.lock:
                before = _opened(gateway)
                await reconciler.reconcile(self.running.config)
                gateway.peers.forget_unused()
                if _opened(gateway) != before:  # A port that comes late may call for more workers.
                    await self.sizer.review(self.running.config)
