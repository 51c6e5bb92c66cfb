"""Connects NAT and the firewall to applianced.

This feature's rules also guard the gateway's own services. The dataplane passes no IP to or from Linux unless those
rules are loaded, so this is the one feature that the gateway cannot do without.
"""

import asyncio
from collections.abc import Iterable, Mapping
from typing import ClassVar

from appliance.config.model import Config
from appliance.config.store import IncludedFiles
from appliance.core.addresses import IPAddress
from appliance.core.findings import Finding
from appliance.core.timers import now
from appliance.core.varlink import Json
from appliance.features.netfilter import bypassed, flows, policy, tenant_routes
from appliance.features.netfilter.config.firewall import FIREWALL
from appliance.features.netfilter.diagnosis import check_flow, forward_for, policy_for
from appliance.features.netfilter.drop_log import DropLog
from appliance.features.netfilter.enforcer import Enforcer
from appliance.features.netfilter.flow_quota import FlowQuota
from appliance.features.netfilter.hooks import NetfilterHooks
from appliance.features.netfilter.rule_hits import RuleLog
from appliance.features.netfilter.ruleset import Ruleset
from appliance.features.netfilter.stale_flows import end_marked_flows
from appliance.gateway.feature import Feature, Method, Question, Status
from appliance.gateway.gateway import Gateway
from appliance.gateway.hooks import SessionHooks
from appliance.gateway.sessions import Sessions
from appliance.linux.netfilter import nft
from appliance.policy.endpoints import Asked, Endpoint, Forwarded
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime

_FULL = 0.99


class Netfilter(Feature):
    COUNTERS: ClassVar[Mapping[str, str]] = {
        "rules_restored": "times that our nftables rules were changed or deleted, and had to be put back",
        "rule_logs_skipped": "hits of firewall rules that were not logged, because all rules together had too many",
    }

    def __init__(self, runtime: Runtime, running: RunningConfig, sessions: Sessions) -> None:
        super().__init__(runtime, running, sessions)
        self._ruleset = Ruleset(runtime.counters, runtime.run_directory)
        self._quota = FlowQuota(self._ruleset, runtime.kernel)
        self._drop_log = DropLog(RuleLog(runtime.counters))

    async def check(self, config: Config, files: IncludedFiles) -> None:
        if site_file := FIREWALL.of(config).include:
            await asyncio.to_thread(self._ruleset.site.check, site_file)

    def join(self, gateway: Gateway, state: Json) -> SessionHooks:
        self._ruleset.on_lost = gateway.reconcile_wanted.set
        return NetfilterHooks(
            gateway, Enforcer(self._ruleset, gateway.dataplane, state["netfilter_state"]), self._quota
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._ruleset.watch())
            tasks.create_task(self._drop_log.listen())
            tasks.create_task(end_marked_flows(self.runtime.kernel))

    def release(self) -> None:
        self._ruleset.ipv6_forwarding.set(False)
        tenant_routes.set_up({})
        self._ruleset.site.load(None, nft.removal(nft.OUR_TABLE) + nft.removal(nft.GATE_TABLE))

    def methods(self) -> Iterable[Method]:
        return [Method("ListFlows", flows.list_flows)]

    async def status(self) -> Status:
        is_lost = self.sessions.gateway and self._ruleset.was_lost
        problems = ["our nftables rules were changed or deleted, and are being put back"] if is_lost else []
        summary, warnings = await flows.summary(self.running.config)
        if summary and summary["tracked"] >= _FULL * summary["tracked_limit"] > 0:  # Linux refuses new flows.
            problems, warnings = problems + warnings, []
        return Status({"flows": summary}, problems + self._quota.problems, warnings)

    async def counters(self, gateway: Gateway) -> Json:
        def read_counters() -> tuple[dict[str, int], dict[str, int]]:
            return flows.read_counters(self.running.config, gateway.mirror.twins)

        drops, gauges = await self.runtime.kernel.run_aside(read_counters)
        samples = self._drop_log.samples(now())
        return {"drops": drops, "gauges": gauges, "descriptions": flows.DESCRIPTIONS, "drop_samples": samples}

    async def doctor(self) -> Iterable[Finding]:
        rules = await self.runtime.kernel.run(bypassed.list_policy_routes)
        return bypassed.check_bypassed(
            rules, await asyncio.to_thread(bypassed.list_forward_chains, self._ruleset.site.tables)
        )

    async def diagnose(self, question: Question) -> Iterable[Finding]:
        flow = question.flow
        return check_flow(question.config, *flow, question.asked, question.is_forwarded) if flow else ()

    def forwards(self, config: Config, source: Endpoint, address: IPAddress, asked: Asked) -> Forwarded | None:
        return forward_for(config, source, address, asked)

    def hides(self, config: Config, source: Endpoint, destination: Endpoint) -> bool:
        return policy.nat_rule_for(policy_for(config, source, destination), source, destination) is not None


FEATURE = Netfilter
