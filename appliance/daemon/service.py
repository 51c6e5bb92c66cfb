"""The daemon's life: its config, and one session with the dataplane after another."""

import asyncio
from contextlib import suppress
from pathlib import Path

from appliance.config.fallback import Fallback
from appliance.config.history import Entry, History
from appliance.config.model import Config, uses_dhcp
from appliance.config.startup import EMPTY_CONFIG, Loaded, choose_config, load_if_sound
from appliance.config.store import StagedFile, set_aside
from appliance.daemon import dataplane, dhcp, exporters, lldp, management
from appliance.daemon.connections import held_qps
from appliance.daemon.descriptions import Descriptions
from appliance.daemon.gateway import Gateway
from appliance.daemon.host import Host
from appliance.daemon.inquiries import Inquiries
from appliance.daemon.logs import log
from appliance.daemon.pair import Pair
from appliance.daemon.reconcile import Reconciler
from appliance.daemon.sizer import Sizer
from appliance.daemon.subnet_managers import REVIEW_INTERVAL, SubnetManagers
from appliance.daemon.timers import now, wait_for, wait_until
from appliance.daemon.varlink import Disconnected
from appliance.daemon.vouching import keep_vouching
from appliance.errors import Refused
from appliance.fabric.cm.connection import Connection
from appliance.fabric.umad import Received
from appliance.locations import DATAPLANE_SOCKET, RUNNING_CONFIG
from appliance.services.dhcp_client import read_lease, read_leases

_RECONNECT_DELAY = 0.2
_LEASE_POLL = 1.0
# Adapters appear without an event, and real ones report no new subnet manager.
_POLL_WHILE_WAITING = 2.0
_POLL_WHILE_REFUSED = 10.0
_POLL_WHILE_UP = 15.0
# Less than applianctl waits.
_RESTART_TIMEOUT = 150.0


class Service:
    def __init__(self, host: Host, config_file: Path, run_directory: Path) -> None:
        self.host = host
        self.config_file = config_file
        self.run_directory = run_directory
        self.text = EMPTY_CONFIG
        self.config = Config()
        self.config_problem: str | None = None
        self.history = History(config_file)
        self.fallback = Fallback(config_file)
        self.change_waits = asyncio.Event()
        self.gateway: Gateway | None = None
        self.reconciler: Reconciler | None = None
        self.sizer = Sizer(host, run_directory)
        self.inquiries = Inquiries(host)
        self.descriptions = Descriptions(self.inquiries)
        self.pair = Pair(host, config_file.parent)
        self.subnet_managers = SubnetManagers(
            self.inquiries, self.pair.partners.hellos, config_file.parent, run_directory
        )
        # Held for a change from its first look at the config to its last word.
        self.lock = asyncio.Lock()
        self._socket = run_directory / DATAPLANE_SOCKET
        # Lets a restarted daemon carry on, should the file have been spoilt meanwhile.
        self._running_copy = run_directory / RUNNING_CONFIG
        self._earlier_connections: list[Connection] = []
        self._filled: Gateway | None = None  # set once its first reconcile has ended
        self._progress = asyncio.Event()
        self._adopted = asyncio.Event()
        self._managers_due = asyncio.Event()
        host.mads.on_received = self._on_mad

    def load(self) -> None:
        if running := load_if_sound(self._running_copy):
            for link in running.config.twinned:
                leases = (read_lease(self.run_directory, link.name, suffix) for suffix in ("lease", "former"))
                own = *link.addresses, *running.config.pool_on(link.name), *(each.address for each in leases if each)
                self.host.own_addresses[link.name].update(own)
        undone = self._resume_wait()
        loaded, problem = choose_config(self.config_file, running)
        if not problem or loaded != Loaded():
            self.adopt(loaded.text, loaded.config)
        self.config_problem = problem
        if not problem:
            self.record(undone or Entry("found at start"))
            return
        (log.error if self.config_file.exists() else log.warning)("no usable config file", reason=problem)
        if self.history.entries():  # So that revision 0 is what runs.
            self.record(Entry("started without a usable file"))

    def _resume_wait(self) -> Entry | None:
        """A change whose time ran out while we were down must not run again, even for a moment."""
        try:
            self.fallback.load()
            if (waiting := self.fallback.waiting) and not self.fallback.seconds_left:
                with suppress(Refused):
                    set_aside(self.config_file, [self.history.revision(0)[1]])
                self.fallback.restore()
                log.warning("change undone", change=waiting.action, reason="it was not confirmed in time")
                return self.history.undoing(waiting.action)
        except Refused as refusal:
            log.error("cannot undo a change that was not confirmed", reason=refusal.message)
        return None

    def record(self, entry: Entry) -> None:
        """For a config that runs whether or not the history has room for it."""
        try:
            self.history.catch_up(self.text, entry)
        except Refused as refusal:
            log.warning("the history lacks the running config", reason=refusal.message)

    def stir(self) -> None:
        """Has the other services follow what has changed."""
        for event in (self._adopted, self._managers_due, self.host.link_news):
            event.set()

    def adopt(self, text: str, config: Config) -> None:
        self.text, self.config, self.config_problem = text, config, None
        self.stir()
        with suppress(OSError):
            if self._running_copy.read_bytes() == text.encode():
                return
        try:
            StagedFile(self._running_copy, text).commit()
        except Refused as refusal:
            log.warning("no copy of the running config", reason=refusal.message)

    @property
    def is_filling(self) -> bool:
        """Links may be up already, while the routes have yet to reach the dataplane."""
        return self.gateway is not self._filled

    def running(self) -> tuple[Gateway, Reconciler]:
        if self.gateway is None or self.reconciler is None:
            raise Disconnected
        return self.gateway, self.reconciler

    async def wait_for_successor(self, gateway: Gateway) -> None:
        """Until a new dataplane has been filled, or it is plain that none comes. The caller must not hold the lock."""
        await wait_until(lambda: self._filled not in {None, gateway}, self._progress, _RESTART_TIMEOUT)

    async def wait_until_filled(self, timeout: float) -> None:
        await wait_until(lambda: self._filled is not None, self._progress, timeout)

    async def keep_other_services(self) -> None:
        followed = None
        while True:
            config, links = self.config, self.gateway.links.values() if self.gateway else ()
            leases = read_leases(self.run_directory, config)
            macs = {link.name: link.mac for link in links if uses_dhcp(link.config) and link.attached and link.mac}
            is_resting = self.pair.is_resting(config)
            if self.gateway and followed and leases != followed[1]:
                self.gateway.reconcile_wanted.set()
            if followed is None or followed[0] is not config or followed[1:] != (leases, macs, is_resting):
                followed = config, leases, macs, is_resting
                await asyncio.to_thread(exporters.configure, self.run_directory, config.metrics)
                await asyncio.to_thread(dhcp.keep_clients, self.run_directory, config, macs)
                await asyncio.to_thread(dhcp.keep_server, self.run_directory, config, leases)
                await asyncio.to_thread(self.host.routing.keep, config, is_resting)
                await asyncio.to_thread(lldp.keep, self.run_directory, config)
                await asyncio.to_thread(management.follow, self.run_directory, config)
            await wait_for(self._adopted, _LEASE_POLL if any(map(uses_dhcp, config.links)) else None)

    async def keep_subnet_managers(self) -> None:
        while True:
            await self.subnet_managers.review(self.config, None if self.is_filling else self.gateway)
            await wait_for(self._managers_due, REVIEW_INTERVAL if self.config.subnet_manager else None)

    async def keep_pair(self) -> None:
        await self.pair.keep(
            lambda: self._filled,
            lambda: bool(self.gateway and self.gateway.config.redundancy != self.config.redundancy),
        )

    def _on_mad(self, received: Received) -> None:
        if not self.inquiries.on_mad(received) and self.gateway:
            self.gateway.on_mad(received)

    async def run(self) -> None:
        while True:
            try:
                async with dataplane.connect(self._socket, self.host.counters) as connected:
                    await self._run_session(Gateway(self.host, connected))
            except* Disconnected:
                await asyncio.sleep(_RECONNECT_DELAY)

    async def _run_session(self, gateway: Gateway) -> None:
        """Assumes nothing of the dataplane: it may be new, or have been forwarding all along."""
        self.host.counters["dataplane_sessions"] += 1
        log.info("connected to the dataplane")
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(gateway.mirror.follow(gateway))
                async with self.lock:
                    state = await gateway.dataplane.call("GetState")
                    if await self.sizer.on_session(self.config, gateway.dataplane, state):
                        raise Disconnected
                    if not state["links"]:
                        self.pair.on_new_dataplane(self.config)
                    await gateway.dataplane.call("Mark")
                    gateway.connections.manager.resume(held_qps(state), self._earlier_connections, now())
                    self._earlier_connections = []
                    self.gateway, self.reconciler = gateway, Reconciler(gateway, state)
                    self.reconciler.prepare(self.config)
                    gateway.connections.carry_out()
                    tasks.create_task(gateway.follow_events())
                    tasks.create_task(gateway.connections.watch_usage())
                    tasks.create_task(gateway.resolver.serve())
                    tasks.create_task(gateway.resolver.keep_fresh())
                    await self.reconciler.reconcile(self.config, thorough=True)
                self._filled = gateway
                self._progress.set()
                self.host.link_news.set()
                # Not before: until the twins are known, every route would look unreachable.
                tasks.create_task(gateway.tables.serve())
                tasks.create_task(gateway.routers.watch())
                tasks.create_task(keep_vouching(gateway))
                gateway.dataplane.post("Sweep")
                tasks.create_task(self.descriptions.keep_fresh(gateway))
                await self._keep_reconciled(gateway, self.reconciler)
        except* Disconnected:
            log.warning("lost the dataplane")
            raise
        finally:
            self.gateway = self.reconciler = self._filled = self.sizer.running = None
            self._earlier_connections += gateway.connections.manager.connections
            gateway.close()

    async def _keep_reconciled(self, gateway: Gateway, reconciler: Reconciler) -> None:
        while True:
            if reconciler.refusals():
                interval = _POLL_WHILE_REFUSED
            else:
                interval = (
                    _POLL_WHILE_WAITING if any(link.obstacle for link in gateway.links.values()) else _POLL_WHILE_UP
                )
            await wait_for(gateway.reconcile_wanted, interval)
            async with self.lock:
                before = gateway.tables.links
                lost = [name for name, link in gateway.links_and_bridges.items() if link.has_lost_its_twin]
                for name in lost:
                    log.warning("restoring a twin that was deleted or set down", link=name)
                await reconciler.reconcile(self.config, thorough=bool(lost))
                gateway.peers.forget_unused()
                if gateway.tables.links != before:  # A port that comes late may call for more workers.
                    await self.sizer.review(self.config)
