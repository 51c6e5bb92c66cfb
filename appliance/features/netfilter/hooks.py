"""Runs the steps that NAT and the firewall take in each reconcile."""

from collections.abc import Mapping

from appliance.config.model import Config
from appliance.core.errors import Refused
from appliance.features.netfilter.enforcer import Enforcer
from appliance.features.netfilter.stale_flows import CHECKED_NAT, end_stale_flows
from appliance.gateway.gateway import Gateway
from appliance.gateway.hooks import SessionHooks


class NetfilterHooks(SessionHooks):
    def __init__(self, gateway: Gateway, enforcer: Enforcer) -> None:
        self._gateway = gateway
        self._enforcer = enforcer
        self._checked_routes: object = None  # the routes against which the flows were last checked

    @property
    def failure(self) -> str | None:
        return self._enforcer.failure

    @property
    def outage(self) -> str | None:
        return "our nftables rules cannot be loaded" if self._enforcer.is_closed else None

    def find_drift(self) -> list[str]:
        return ["the sysctl net/ipv6/conf/all/forwarding"] if self._enforcer.lacks_ipv6_forwarding else []

    async def check(self, config: Config) -> None:
        await self._enforcer.check(config)

    async def prepare(self, config: Config, may_refuse: bool) -> None:
        await (self._enforcer.begin if may_refuse else self._enforcer.begin_or_close)(config)

    async def apply(self, twins: Mapping[str, int]) -> None:
        self._enforcer.management = self._gateway.management_index
        self._enforcer.mastered = self._mastered()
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
            end_stale_flows(config, mirror.routes[None], runtime.run_directory / CHECKED_NAT, have_routes_changed)

        try:
            await runtime.kernel.run_aside(check_the_flows)
        except Refused as refusal:
            return [str(refusal)]
        return []
