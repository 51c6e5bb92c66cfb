"""Brings Linux and the dataplane to the state that a config asks for.

The same code runs at the first start, after a change of the config, when a port appears, and after either service has
restarted.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from ipaddress import ip_interface

from appliance.config.leases import read_leases
from appliance.config.model import BridgeConfig, Config, EthernetConfig, LinkConfig
from appliance.config.scalars import MIN_IPV6_MTU
from appliance.config.store import IncludedFiles
from appliance.core.addresses import LinkAddress
from appliance.core.errors import Refused, Waiting
from appliance.core.logs import log
from appliance.core.timers import now
from appliance.core.varlink import Json
from appliance.gateway import precheck
from appliance.gateway.gateway import Gateway
from appliance.gateway.plan import Plan, plan_for
from appliance.hardware import port_types
from appliance.hardware.nic_survey import Nic
from appliance.hardware.nics import device_of
from appliance.links.bridge import Bridge
from appliance.links.ethernet import EthernetLink
from appliance.links.infiniband import InfinibandLink
from appliance.linux import base_rules, route_writing, sysctl, twins, vrfs
from appliance.policy.addresses import balanced_on, icmp_sources, pools_by_link
from appliance.policy.decide import has_connecting_hosts
from appliance.policy.rules import Rules
from appliance.runtime.varlink import Disconnected


class Reconciler:
    def __init__(self, gateway: Gateway, state: Json, follow_services: Callable[[], Awaitable[None]]) -> None:
        """`state` is what the dataplane held when the session began."""
        self.plan = Plan()
        self._problems: list[str] = []
        self._follow_services = follow_services
        self._gateway = gateway
        self._runtime = gateway.runtime
        self._state = state
        self._inherited = {link["name"]: link for link in state["links"]}
        self._inherited_groups, self._inherited_peers = _by_link(state["groups"]), _by_link(state["peers"])
        self._routed: object = None
        self._former_tables: Mapping[str, int] = {}  # the VRFs' tables before they last changed
        self.route_problems: list[str] = []
        self._published: Config | None = None
        self._ports: object = None
        self.tables: dict[str, int] | None = None  # the routing table of each VRF

    def inherit_links(self, config: Config) -> None:
        """Takes over the links that the dataplane already has, so that their events can be handled from the start."""
        self._runtime.ports.doubt()  # No event of a port reaches us between sessions.
        self._gateway.peers.rules = Rules(config.rules)
        self._gateway.connections.manager.outbound.limits = config.connections
        for bridge in config.bridges:
            if _place_in(self._inherited.get(bridge.name, {})) == _place(bridge):
                self._configure_bridge(bridge)
        for wanted in config.links:
            attached = self._inherited.get(wanted.name, {})
            if _place_in(attached) == _place(wanted) and self._is_on_its_port(wanted, attached, config):
                self._configure(wanted)
        for link in self._gateway.infiniband_links:
            link.twinned.is_quiet |= link.has_told_its_hosts

    def _is_on_its_port(self, wanted: LinkConfig, attached: Json, config: Config) -> bool:
        """Returns whether the dataplane has the link on the port that the config names.

        The config may have changed while applianced was down. An InfiniBand link checks its port itself.
        """
        if not isinstance(wanted, EthernetConfig):
            return True
        try:
            nics = self._runtime.nics.find_all_for(wanted, config.management_port)
        except (Refused, Waiting):
            return False
        return bool(device_of(wanted, nics) == attached["device"] and nics[0].asked is wanted.driver)

    @property
    def problems(self) -> list[str]:
        """The problems that belong to no link."""
        return [*self._problems, *filter(None, (hooks.failure for hooks in self._gateway.hooks))]

    def refusals(self) -> list[str]:
        """Returns what has failed. A link that only waits, such as for its port, does not count."""
        links = self._gateway.links_and_bridges.values()
        found = [f"{link.name}: {link.error}" for link in links if isinstance(link.error, Refused)]
        return found + self.problems

    async def _plan_for(self, config: Config, files: IncludedFiles) -> Plan:
        leases = read_leases(self._runtime.run_directory, config)
        return await asyncio.to_thread(plan_for, config, leases, files, self.plan)

    async def check(self, config: Config, is_dry_run: bool) -> None:
        """Refuses what is sure to fail, before anything has changed."""
        await precheck.check(self._gateway, config)
        if is_dry_run:  # A real change makes these checks in the hooks' `prepare`.
            plan = await self._plan_for(config, IncludedFiles())
            for hooks in self._gateway.hooks:
                await hooks.check(plan.config)

    async def reconcile(self, config: Config, thorough: bool = False, rereads_files: bool = True) -> None:
        """Applies the config, and goes on past any failure. Unless `thorough`, it trusts Linux to be as we left it."""
        self.plan = await self._plan_for(config, self._runtime.included_files)
        await self._prepare(self.plan.config, may_refuse=False)
        await self._apply(thorough)
        await self.finish(thorough and rereads_files)

    async def restore(self, config: Config) -> None:
        """Puts Linux right again. Edits to a site's files stay out of force, since nobody has applied them."""
        await self.reconcile(config, thorough=True, rereads_files=False)

    async def try_out(self, config: Config, thorough: bool) -> None:
        """Applies the part of a change that can be undone. Call `finish` next, or `reconcile` with the old config."""
        plan = await self._plan_for(config, self._runtime.included_files)
        await self._prepare(plan.config, may_refuse=True)
        self.plan = plan
        await self._apply(thorough)

    async def finish(self, thorough: bool) -> None:
        """Does what cannot be undone: it ends the flows that the config forbids, and restarts services."""
        for hooks in self._gateway.hooks:
            self._problems += await hooks.commit(self.plan.config, thorough)
        await self._follow_services()

    async def _prepare(self, config: Config, may_refuse: bool) -> None:
        for hooks in self._gateway.hooks:
            await hooks.prepare(config, may_refuse)

    async def _apply(self, thorough: bool) -> None:
        gateway, config = self._gateway, self.plan.config
        gateway.config, names = config, {link.name for link in config.twinned}
        if thorough:
            self._routed = self._published = self._ports = self.tables = None
            if config.links:  # A gateway without links leaves the machine's network settings alone.
                await asyncio.to_thread(sysctl.prepare_system)
        self._problems = []
        for step in (self._remove_unwanted, self._find_management, self._set_up_vrfs):
            try:
                await step(config, names)
            except Disconnected:
                raise
            except Refused as refusal:
                self._problems.append(str(refusal))

        for bridge in config.bridges:
            self._configure_bridge(bridge)
        for wanted in config.links:
            self._configure(wanted).learns_groups = wanted.name in gateway.learning_links
        for fabric in gateway.infiniband_links:
            fabric.has_connecting_hosts = has_connecting_hosts(config, fabric.config)
        running, pools, sources = gateway.links_and_bridges, pools_by_link(config.pools), icmp_sources(config)
        for twinned in config.twinned:
            own = running[twinned.name]
            own.virtual, own.balanced = config.virtual_on(twinned.name), balanced_on(config, twinned.name)
            own.pool = config.pool_on(twinned.name, pools[twinned.name]).union(map(ip_interface, own.balanced))
            own.icmp_sources = sources[twinned.name]
        members = defaultdict(list)
        for member in gateway.links.values():
            members[member.config.bridge].append(member)
        for each in gateway.bridges.values():
            each.members = members[each.name]
            await each.reconcile(thorough)
        await self._reconcile_links(config, thorough)
        for each in gateway.bridges.values():
            if each.mtu_has_changed:  # A bridge's MTU follows its members', which may be known only now.
                await each.reconcile(False)
        backups = (port for link in gateway.infiniband_links for port in link.backups)
        self._runtime.mads.close_all_but({port.guid for port in (*gateway.infiniband_ports, *backups)})

        indexes = {name: link.index for name, link in gateway.links_and_bridges.items() if link.index}
        for hooks in gateway.hooks:
            await hooks.apply(indexes)
        await gateway.mirror.catch_up_on_links(twin_names := {index: name for name, index in indexes.items()})
        gateway.next_hops.configure(config.routes)
        gateway.next_hops.resume()
        try:
            await gateway.hold_pools()
        except Refused as refusal:
            self._problems.append(str(refusal))
        await self._install_routes(config, indexes)
        await gateway.mirror.catch_up(twin_names)
        gateway.peers.resume(self._state["peers"])
        self._state["peers"] = []
        for link in gateway.links_and_bridges.values():
            link.is_quiet = False
        await self._publish(config)
        await gateway.fib.settle()
        gateway.served = set(gateway.fib.links)

    async def _reconcile_links(self, config: Config, thorough: bool) -> None:
        links = self._gateway.links.values()
        # The dataplane closes a port only with the last of its links, so all must go before any is added again.
        for failed in [link for link in links if isinstance(link, EthernetLink) and link.failure]:
            await self._gateway.detach(failed.name)
            failed.on_detached()
        # A ConnectX-3 restarts both ports to change the medium of one, so no link is opened before that is done.
        obstacles = await asyncio.to_thread(port_types.convert_ports, self._runtime.sysfs, config)
        self._runtime.ports.on_reconcile()
        for link in links:
            await link.reconcile(thorough)
            if link.attached is None and isinstance(link.error, Waiting):
                link.error = obstacles.get(link.name, link.error)

    async def _find_management(self, config: Config, _: set[str]) -> None:
        interface = await asyncio.to_thread(self._runtime.nics.find_interface, config.management_port)
        self._gateway.management_index = interface[1] if interface else None
        if interface:
            await asyncio.to_thread(sysctl.prepare_management, interface[0])
        self._gateway.mirror.route_mirror.set_management(self._gateway.management_index)

    async def _set_up_vrfs(self, config: Config, _: set[str]) -> None:
        if self.tables is None or self.tables.keys() != config.vrfs:
            self.tables = None
            former, self._former_tables = self._former_tables, self._gateway.mirror.route_mirror.tables
            self.tables = await self._runtime.kernel.run(vrfs.set_up_vrfs, config.vrfs, former)

            def restore_policy_rules() -> None:
                base_rules.restore(has_vrfs=bool(config.vrfs))

            if config.links:
                await self._runtime.kernel.run_aside(restore_policy_rules)
        self._gateway.mirror.route_mirror.set_vrfs(self.tables, {link.name: link.vrf for link in config.twinned})

    async def _remove_unwanted(self, config: Config, names: set[str]) -> None:
        gateway = self._gateway
        places = [(link.ports, _place(link)) for link in config.links], [*map(_place, config.bridges)]
        keep = [link for link in config.links if isinstance(link, EthernetConfig)]
        ports = places, [(link.driver, link.bond) for link in keep]
        if ports == self._ports:
            return
        # Members are removed before their bridge.
        for name, link in gateway.links_and_bridges.items():
            if not _stays(link, config):
                if isinstance(link, InfinibandLink):
                    link.leave(link.ports)
                if link.attached:
                    # A pair's role may change while we wait, and must not be sent to a bridge that has gone.
                    if isinstance(link, Bridge):
                        link.attached = None
                    await gateway.detach(name)
                (gateway.bridges if isinstance(link, Bridge) else gateway.links).pop(name).close()
                log.info("link removed", link=name)
        for name in sorted(self._inherited, key=lambda name: self._inherited[name]["kind"] == Bridge.KIND):
            del self._inherited[name]
            await gateway.detach(name)
        for name, is_twin in (await self._runtime.kernel.run(twins.list_interfaces)).items():
            if is_twin and name not in names:
                await self._runtime.kernel.run(twins.remove_twin, name)
                self._runtime.own_addresses.pop(name, None)
        await self._runtime.kernel.run(self._runtime.nics.hand_back, keep)
        self._ports = ports

    def _configure_bridge(self, wanted: BridgeConfig) -> None:
        gateway = self._gateway
        if wanted.name not in gateway.bridges:
            parts = self._runtime, gateway.dataplane, gateway.mirror, self._inherited.pop(wanted.name, None)
            gateway.bridges[wanted.name] = Bridge(wanted, *parts)
        bridge = gateway.bridges[wanted.name]
        bridge.config, bridge.on_announce = wanted, gateway.on_announce
        bridge.after_each_announcement = gateway.peers.renew_offers
        bridge.on_state_change = gateway.next_hops.on_link_state

    def _configure(self, wanted: LinkConfig) -> EthernetLink | InfinibandLink:
        gateway = self._gateway
        link = gateway.links.get(wanted.name)
        parts = self._runtime, gateway.dataplane, gateway.mirror, self._inherited.pop(wanted.name, None)
        if isinstance(wanted, EthernetConfig):
            if not isinstance(link, EthernetLink):
                link = gateway.links[wanted.name] = EthernetLink(wanted, *parts)
            link.config, link.management_port = wanted, gateway.config.management_port
        elif isinstance(link, InfinibandLink):
            link.config = wanted
        else:
            link = gateway.links[wanted.name] = InfinibandLink(wanted, *parts, gateway)
            if link.attached:
                self._inherit(link)
        link.bridge, link.on_announce = gateway.bridges.get(wanted.bridge or ""), gateway.on_announce
        link.after_each_announcement = gateway.peers.renew_offers
        link.on_state_change = gateway.next_hops.on_link_state
        return link

    def _inherit(self, link: InfinibandLink) -> None:
        groups, peers = self._inherited_groups.pop(link.name, []), self._inherited_peers.pop(link.name, [])
        link.inherit(groups, peers)
        for peer in peers:
            self._gateway.peers.seen(link, peer["mac"], LinkAddress.parse(peer["link_address"]))

    async def _install_routes(self, config: Config, indexes: dict[str, int]) -> None:
        # Installing the routes costs a dump of Linux's whole table, so it is done only when needed. Linux drops routes
        # by itself when their link loses an address, or loses IPv6 to an MTU below 1280. No other change of MTU
        # matters.
        links = [(link.addresses, (link.mtu or MIN_IPV6_MTU) < MIN_IPV6_MTU) for link in config.links]
        tables = self.tables or {}
        wanted = config.routes, indexes, tables, (links, config.bridges) if config.routes else None

        def install_routes() -> list[str]:
            return route_writing.install_routes(config.routes, indexes, tables)

        if wanted != self._routed or self.route_problems:
            try:
                self.route_problems = await self._runtime.kernel.run_aside(install_routes)
            except Refused as refusal:
                self.route_problems = [str(refusal)]
        self._routed = wanted
        self._problems += self.route_problems

    async def _publish(self, config: Config) -> None:
        gateway = self._gateway
        attached = {name: link.config.vrf for name, link in gateway.links_and_bridges.items() if link.attached}
        published, self._published = self._published, config
        if config == published and attached == gateway.fib.links:
            return
        gateway.resolver.vrf_count = len({*attached.values()})
        gateway.dataplane.post("SetOptions", mss=config.mss)
        gateway.peers.rules = await asyncio.to_thread(Rules, config.rules, gateway.peers.rules)
        gateway.fib.configure(gateway.peers.rules, attached, thorough=published is None)
        for hooks in gateway.hooks:
            hooks.on_tables_configured()
        for peer in list(gateway.peers.by_mac.values()):
            gateway.peers.update(peer)
        gateway.connections.manager.outbound.set_limits(config.connections, now())
        gateway.connections.carry_out()
        gateway.connections.review_usage()


def _by_link(entries: list[Json]) -> dict[str, list[Json]]:
    found: dict[str, list[Json]] = {}
    for entry in entries:
        found.setdefault(entry["link"], []).append(entry)
    return found


def _place(link: LinkConfig | BridgeConfig) -> tuple[object, ...]:
    """Returns the settings, other than the port, that the dataplane cannot change without removing the link."""
    if isinstance(link, BridgeConfig):
        return link.name, Bridge.KIND, None, link.vrf, None
    if isinstance(link, EthernetConfig):
        return link.name, EthernetLink.KIND, link.vlan, link.vrf, link.bridge
    return link.name, InfinibandLink.KIND, None, link.vrf, link.bridge


def _place_in(attached: Json) -> tuple[object, ...]:
    return tuple(map(attached.get, ("name", "kind", "vlan", "vrf", "bridge")))


def _stays(link: EthernetLink | InfinibandLink | Bridge, config: Config) -> bool:
    """Returns whether the link can stay in the dataplane under the new config.

    The config may name the same port in another way than before. An InfiniBand link checks its port itself.
    """
    if isinstance(link, Bridge):
        return _place(link.config) in map(_place, config.bridges)
    wanted = config.link(link.name)
    if wanted is None or _place(wanted) != _place(link.config):
        return False
    if isinstance(link, EthernetLink) and isinstance(wanted, EthernetConfig):
        is_renamed = len(link.nics) == len(wanted.ports) and all(map(Nic.is_named_by, link.nics, wanted.ports))
        is_same = wanted.ports == link.config.ports or is_renamed
        return is_same and (wanted.driver, wanted.bond) == (link.config.driver, link.config.bond)
    return True
