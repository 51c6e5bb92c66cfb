"""Runs the steps that NAT and the firewall take in each reconcile."""

from collections.abc import Mapping

from appliance.config.model import Config
from appliance.core.errors import Refused
from appliance.features.netfilter import tenant_routes, zones
from appliance.features.netfilter.enforcer import Enforcer
from appliance.features.netfilter.flow_quota import FlowQuota
from appliance.features.netfilter.stale_flows import CHECKED_NAT, end_stale_flows
from appliance.gateway.gateway import Gateway
from appliance.gateway.hooks import SessionHooks
from appliance.policy.routes import RouteType


class NetfilterHooks(SessionHooks):
    def __init__(self, gateway: Gateway, enforcer: Enforcer, quota: FlowQuota) -> None:
        self._gateway = gateway
        self._enforcer = enforcer
        self._quota = quota
        self._checked_routes: object = None  # the routes against which the flows were last checked

    @property
    def failure(self) -> str | None:
        return self._enforcer.failure

    @property
    def outage(self) -> str | None:
        return "our nftables rules cannot be loaded" if self._enforcer.is_closed else None

    def find_drift(self) -> list[str]:
        found = ["the sysctl net/ipv6/conf/all/forwarding"] if self._enforcer.lacks_ipv6_forwarding else []
        if (throws := self._enforcer.throws) and (self._lacks_throws(throws) or tenant_routes.lacks_rules(throws)):
            self._enforcer.throws = None
            found.append("the routes or policy rules for the tenants' NAT and firewall")
        return found

    def _lacks_throws(self, throws: tenant_routes.Throws) -> bool:
        mirror = self._gateway.mirror.route_mirror
        return not all(
            any(route.type is RouteType.THROW for route in mirror.candidates(vrf, prefix))
            for vrf, table in mirror.tables.items()
            for prefix in throws.get(table, ())
        )

    async def run(self) -> None:
        await self._quota.keep(lambda: self._enforcer.tables)

    async def check(self, config: Config) -> None:
        await self._enforcer.check(config)

    async def prepare(self, config: Config, may_refuse: bool) -> None:
        await (self._enforcer.begin if may_refuse else self._enforcer.begin_or_close)(config)

    async def apply(self, twins: Mapping[str, int]) -> None:
        self._enforcer.management = self._gateway.management_index
        self._enforcer.mastered = self._mastered()
        runtime, tables = self._gateway.runtime, self._gateway.mirror.route_mirror.tables

        def empty_zones() -> None:
            zones.hand_over(tables, runtime.run_directory / zones.OWNERS_FILE, is_final=False)

        if tables != self._enforcer.tables:
            await runtime.kernel.run_aside(empty_zones)
            self._enforcer.tables = tables
        await self._enforcer.follow(twins)

    def _mastered(self) -> frozenset[int]:
        groups = self._gateway.config.virtual_groups
        return frozenset(group.id for group in groups if self._gateway.virtual_addresses(group))

    def on_roles_changed(self) -> None:
        if (self._enforcer.mastered ^ self._mastered()) & self._enforcer.choosing_groups:
            self._gateway.reconcile_wanted.set()

    async def commit(self, config: Config, thorough: bool) -> list[str]:
        """Ends the flows that the config forbids, or would translate in another way."""
        await self._enforcer.finish(config, thorough)
        have_routes_changed, self._checked_routes = self._checked_routes != config.routes, config.routes
        runtime, mirror = self._gateway.runtime, self._gateway.mirror

        def check_the_flows() -> None:
            zones.hand_over(self._enforcer.tables, runtime.run_directory / zones.OWNERS_FILE, is_final=True)
            end_stale_flows(
                config,
                mirror.routes,
                mirror.route_mirror.tables,
                runtime.run_directory / CHECKED_NAT,
                have_routes_changed,
            )

        try:
            await runtime.kernel.run_aside(check_the_flows)
        except Refused as refusal:
            return [str(refusal)]
        return []
