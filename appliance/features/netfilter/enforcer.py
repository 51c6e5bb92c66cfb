"""Puts NAT and the firewall in force, by loading Linux's rules and giving the dataplane its punt filters.

A change has two steps. After `begin`, a packet must pass the rules of both the old and the new config, so links and
routes can change in any order. `finish` then removes the old rules. Traffic that both configs allow is never held up,
and a change that is rolled back between the two steps has ended no flow.
"""

import asyncio
import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress

from appliance.config.model import Config
from appliance.core.errors import Refused
from appliance.core.varlink import Json
from appliance.features.netfilter import base_table, gate, merging, tenant_routes
from appliance.features.netfilter.compiled import CompiledRules, compile_rules
from appliance.features.netfilter.config.firewall import FIREWALL
from appliance.features.netfilter.marks import FORWARDED, NOT_TO_OFFLOAD
from appliance.features.netfilter.ruleset import Ruleset, Tables
from appliance.linux import sysctl, vrfs
from appliance.runtime.dataplane import Dataplane
from appliance.runtime.varlink import Disconnected

_TIMEOUTS = {
    "tcp_seconds": "tcp_timeout_established",
    "half_closed_seconds": "tcp_timeout_close_wait",
    "udp_seconds": "udp_timeout_stream",
    "unanswered_seconds": "udp_timeout",
}


class Enforcer:
    def __init__(self, ruleset: Ruleset, dataplane: Dataplane, saved_state: str) -> None:
        # The dataplane keeps this text, which identifies the loaded rules. It may be from an earlier applianced.
        self.saved_state = saved_state
        self.failure: str | None = None  # why the rules are not those of the config
        self.is_closed = False  # It is set while Linux forwards nothing, because the rules could not be loaded.
        self.management: int | None = None  # the interface index of the management port
        self.mastered: frozenset[int] = frozenset()  # the IDs of the groups that we are master of
        self.tables: Mapping[str, int] = {}  # the routing table of each VRF
        self.throws: tenant_routes.Throws | None = None  # what Linux has, if that is known
        self._ruleset = ruleset
        self._dataplane = dataplane
        self._compiled: list[CompiledRules] = []  # the newest first
        self._twins: Mapping[str, int] | None = None
        self._site_file: str | None = None
        self._is_site_file_fresh = False  # The site's file has been read since the last `finish`.
        self._site_digest = ""
        self._told: object = None
        self._proof: str | None = None

    @property
    def lacks_ipv6_forwarding(self) -> bool:
        return self._proof is not None and _covers_ipv6(self._compiled) and self._ruleset.ipv6_forwarding.is_off

    @property
    def choosing_groups(self) -> frozenset[int]:
        return frozenset(number for each in self._compiled for number in each.choosing_groups)

    async def check(self, config: Config) -> None:
        # The numbers of the tables make no difference to whether the rules can be loaded.
        wanted = self._tables([await self._compiled_for(config)], dict(zip(config.vrfs, vrfs.TABLES, strict=False)))
        await self._ruleset.check(wanted, FIREWALL.of(config).include)

    async def begin(self, config: Config) -> None:
        """Loads the config's rules beside the old ones. If this raises Refused, nothing has changed."""
        new, before = await self._compiled_for(config), self._compiled
        if not before:
            await self._start(new)
        elif new not in before:
            self._compiled = [new, before[-1]]
            try:
                await self._load()
            except Refused:
                self._compiled = before
                raise
            await self._tell_dataplane()

    async def begin_or_close(self, config: Config) -> None:
        """Works like `begin`, for a config that cannot be refused.

        If its rules cannot be loaded, `failure` says why, and Linux may stop forwarding.
        """
        try:
            await self.begin(config)
        except Disconnected:
            raise
        except Refused:
            await self.finish(config)

    async def follow(self, twins: Mapping[str, int]) -> None:
        """Lets IP pass through these twins, and loads any rules again that have been lost."""
        self._twins = twins
        await self._load_or_close()
        await self._tell_dataplane()

    async def finish(self, config: Config, thorough: bool = False) -> None:
        """Leaves only this config's rules in force.

        If `thorough` is set, the site's file and conntrack's timeouts are read again.
        """
        new = await self._compiled_for(config)
        is_loaded = new in self._compiled
        self._compiled = [new]
        # The dataplane is told first. Otherwise it would still punt packets that the new rules do not expect, and Linux
        # would drop them.
        if is_loaded:
            await self._tell_dataplane(keeps_offloads=True)
        await self._load_or_close(rereads_site_file=thorough and not self._is_site_file_fresh)
        self._is_site_file_fresh, self._told = False, None if thorough else self._told
        await self._tell_dataplane()

    async def _compiled_for(self, config: Config) -> CompiledRules:
        inputs = config.without_sizes()
        for known in (*self._compiled, self._ruleset.last_compiled):
            if known and known.inputs == inputs:
                # Keep the newer objects, because identical ones compare far faster than equal ones.
                known.inputs = inputs
                return known
        self._ruleset.last_compiled = await asyncio.to_thread(compile_rules, config)
        return self._ruleset.last_compiled

    async def _start(self, new: CompiledRules) -> None:
        """Gives the dataplane the punt filters for the first config of a session.

        The links come up before the rules are loaded. That is safe, because nothing passes through Linux without a
        proof, and the proofs are withdrawn here unless the rules are the same as before.
        """
        self._compiled = [new]
        if self.saved_state.partition(" ")[0] != new.digest:
            await self._dataplane.call("SetProofs", proofs=[])
        await self._tell_dataplane(keeps_offloads=self.saved_state.startswith(new.digest))

    def _tables(self, rule_sets: Sequence[CompiledRules], tables: Mapping[str, int], is_closed: bool = False) -> Tables:
        forwarding = base_table.Forwarding(
            links={name for each in rule_sets for name in each.vrfs[None].own},
            tenants=list(merging.tenants(rule_sets, tables)),
            chains={} if is_closed else merging.chains(rule_sets, tables),
            is_final=len(rule_sets) == 1,
            # If only the rules change, and no links or routes, a flow may keep its old translation until `finish`.
            checks_translation=len(rule_sets) == 1 or rule_sets[0].topology != rule_sets[1].topology,
            forbids_other_ipv6=_covers_ipv6(rule_sets) and self._ruleset.ipv6_forwarding.is_ours_to_set,
            has_partners=any(each.has_partners for each in rule_sets),
            is_master={number: number in self.mastered for each in rule_sets for number in each.choosing_groups},
        )
        names = {name for each in rule_sets for name in each.interfaces}
        rules = base_table.table(names, rule_sets[0].openings, self.management, forwarding)
        twins = {name: index for name, index in (self._twins or {}).items() if name in names}
        described = is_closed, rule_sets[0].openings, [each.digest for each in rule_sets]
        return Tables(rules, twins, gate.proof_of(repr(described)))

    async def _load_or_close(self, rereads_site_file: bool = False) -> None:
        """Loads the rules. If that fails, it records the failure and falls back to something safe.

        The site's previous rules stay if they are still in force. Otherwise we load rules under which Linux forwards
        nothing, but the gateway's own services can still be reached. If even those fail, the proofs are withdrawn.
        """
        try:
            await self._load(rereads_site_file)
        except Disconnected:
            raise
        except Refused as refusal:
            file, stays = self._wanted_site_file, False
            if (
                file
                and not (self.is_closed or self._ruleset.was_lost)
                and await asyncio.to_thread(lambda: self._ruleset.site.is_in_force)
            ):
                with suppress(Refused):
                    await self._put_in_force(self._tables(self._compiled, self.tables), reads_site_file=False)
                    stays = True
            if not stays:
                try:
                    await self._put_in_force(
                        self._tables(self._compiled, self.tables, is_closed=True), reads_site_file=False
                    )
                except Refused:
                    await self._set_proofs()
            outcome = "its last rules stay" if stays else "nothing is forwarded under NAT or the firewall"
            self.failure = str(Refused(f"{refusal.message}, so {outcome}", file and f"mend {file}"))
            self.is_closed = not stays

    @property
    def _wanted_site_file(self) -> str | None:
        return next((each.site_file for each in self._compiled if each.site_file), None)

    async def _load(self, rereads_site_file: bool = False) -> None:
        await self._ruleset.verify()
        file = self._wanted_site_file
        is_due = rereads_site_file or self.failure or self._ruleset.loaded is None or file != self._site_file
        await self._put_in_force(
            self._tables(self._compiled, self.tables), bool(is_due and (file or self._ruleset.site.is_loaded))
        )
        self._site_file, self.failure, self.is_closed = file, None, False

    async def _put_in_force(self, wanted: Tables, reads_site_file: bool) -> None:
        if reads_site_file or wanted != self._ruleset.loaded or self.lacks_ipv6_forwarding:
            needs_ipv6 = _covers_ipv6(self._compiled)
            if not needs_ipv6:
                await asyncio.to_thread(self._ruleset.ipv6_forwarding.set, False)
            if self._proof not in {None, wanted.proof}:
                await self._dataplane.call("SetProofs", proofs=[self._proof, wanted.proof])
            await self._ruleset.load(wanted, self._wanted_site_file, reads_site_file)
            if any(each.punts for each in self._compiled):
                await asyncio.to_thread(sysctl.prepare_conntrack)
                await asyncio.to_thread(self._ruleset.ipv6_forwarding.set, needs_ipv6)
        await self._route_tenants()
        if wanted.proof != self._proof:
            await self._set_proofs(wanted.proof)
        if reads_site_file:
            listing = await asyncio.to_thread(self._ruleset.site.listing)
            self._site_digest, self._is_site_file_fresh = hashlib.sha256(listing.encode()).hexdigest(), True

    async def _route_tenants(self) -> None:
        def route_tenants() -> None:
            tenant_routes.set_up(throws)
            if throws:
                sysctl.reflect_marks()

        if (throws := merging.throws(self._compiled, self.tables)) != self.throws:
            try:
                await asyncio.to_thread(route_tenants)
            except OSError as error:
                raise Refused(f"Linux refused the routes for the tenants' NAT and firewall: {error.strerror}") from None
            self.throws = throws

    async def _set_proofs(self, proof: str | None = None) -> None:
        await self._dataplane.call("SetProofs", proofs=[proof] if proof else [])
        self._proof = proof

    async def _tell_dataplane(self, keeps_offloads: bool = False) -> None:
        """Sends the dataplane its punt filters, stateless filters and offload settings, if they have changed.

        A new saved state makes the dataplane return a VRF's offloaded flows to Linux if its rules have changed. So it
        stays the same until only the new rules are loaded.
        """
        rule_sets = self._compiled
        site_digest = self._site_digest if rule_sets[0].site_file else ""
        is_kept = keeps_offloads or len(rule_sets) > 1
        saved_state = self.saved_state if is_kept else f"{rule_sets[0].digest} {site_digest} {self.is_closed}"
        # conntrack's timeouts can be read only after rules that use conntrack are loaded. So everything is sent again
        # once there is a proof.
        told = rule_sets, saved_state, self._proof is None, self.tables
        if told == self._told:
            return
        await self._dataplane.call(
            "SetNetfilter",
            **merging.for_dataplane(rule_sets, self.tables, site_digest, self.is_closed),
            offload=await asyncio.to_thread(_offload, rule_sets[0]) if any(each.punts for each in rule_sets) else None,
            saved_state=saved_state,
        )
        self.saved_state, self._told = saved_state, told


def _covers_ipv6(rule_sets: Sequence[CompiledRules]) -> bool:
    return any(each.covers_ipv6 for each in rule_sets)


def _offload(rule_set: CompiledRules) -> Json | None:
    if rule_set.flows.offload_above is None:
        return None
    return {
        "packets_per_second": rule_set.flows.offload_above,
        "flow_limit": rule_set.flows.limit,
        "mark": FORWARDED,
        "mark_mask": FORWARDED | NOT_TO_OFFLOAD,
        **{key: sysctl.tracking(name) for key, name in _TIMEOUTS.items()},
    }
