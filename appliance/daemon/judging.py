"""Puts the host firewall, `nat` and `firewall` in force: Linux's rules, and what the dataplane leaves to Linux."""

import asyncio
import hashlib
from collections.abc import Callable, Collection
from functools import partial

from appliance.config.model import Config, Party
from appliance.daemon.dataplane import Dataplane
from appliance.daemon.host import Host
from appliance.daemon.varlink import Json
from appliance.errors import Refused
from appliance.linux import firewall, judging_rules, nft, sysctl
from appliance.linux.judging_rules import FORWARDED, NOT_TO_OFFLOAD
from appliance.policy import judging

_TIMEOUTS = {
    "tcp_seconds": "tcp_timeout_established",
    "half_closed_seconds": "tcp_timeout_close_wait",
    "udp_seconds": "udp_timeout_stream",
    "unanswered_seconds": "udp_timeout",
}


class Judging:
    def __init__(self, host: Host, dataplane: Dataplane, note: str) -> None:
        """`note` is what the dataplane holds of an earlier run's rules."""
        self._host = host
        self._dataplane = dataplane
        self._note = note
        self._in_force: object = None

    def doubt(self) -> None:
        """Someone may have changed the rules by hand, or the site's file."""
        self._in_force = None

    async def check(self, config: Config) -> None:
        if config.firewall.include:
            await asyncio.to_thread(self._host.site_rules.check, config.firewall.include)

    async def put_in_force(self, config: Config, twins: Collection[str], management: int | None) -> None:
        """The dataplane leaves traffic to Linux even if the rules fail, so that none passes unjudged."""
        selectors = judging.selectors(config)
        base = partial(firewall.ruleset, twins, firewall.openings(config), management)
        rules = (judging_rules.entrance(config), judging_rules.chains(config)) if selectors else ("", "")
        wanted = base.args, rules, selectors, config.firewall.include, config.flows
        if wanted == self._in_force:
            return
        self._in_force = None
        if not selectors:  # First, or Linux would drop what it is still given.
            await self._tell_dataplane(config, "")
        try:
            await asyncio.to_thread(self._load, config, base, *rules)
        finally:
            if selectors:
                site = await asyncio.to_thread(self._host.site_rules.listing)
                await self._tell_dataplane(config, hashlib.sha256(repr((rules, site)).encode()).hexdigest())
        self._in_force = wanted

    def _load(self, config: Config, ruleset: Callable[[str, str, bool], str], entrance: str, chains: str) -> None:
        site, switch, file = self._host.site_rules, self._host.ipv6_forwarding, config.firewall.include
        needs_ipv6 = judging.judges_ipv6(config)
        forbids_ipv6 = needs_ipv6 and switch.is_ours_to_set
        if not needs_ipv6:
            switch.set(False)
        try:
            site.load(file, ruleset(entrance, chains, forbids_ipv6))
        except Refused as refusal:
            stays = file and site.is_loaded
            nft.run(ruleset(entrance, chains, forbids_ipv6) if stays else ruleset("", "", forbids_ipv6))
            outcome = "its last rules stay" if stays else "nothing is forwarded that they should judge"
            raise Refused(f"{refusal.message}, so {outcome}", file and f"mend {file}") from None
        if entrance:
            sysctl.prepare_tracking()
            switch.set(needs_ipv6)

    async def _tell_dataplane(self, config: Config, note: str) -> None:
        selectors = [{"one": _side(one), "other": _side(other)} for one, other in judging.selectors(config)]
        offload = await asyncio.to_thread(_offload, config) if selectors else None
        if note or self._note:
            await self._dataplane.call("SetJudging", selectors=selectors, offload=offload, note=note)
        self._note = note


def _side(party: Party) -> Json:
    return {"links": [*party.links], "within": [*party.prefixes], "except": [*party.exceptions]}


def _offload(config: Config) -> Json | None:
    if config.flows.offload_above is None:
        return None
    return {
        "packets_per_second": config.flows.offload_above,
        "flow_limit": config.flows.limit,
        "mark": FORWARDED,
        "mark_mask": FORWARDED | NOT_TO_OFFLOAD,
        **{key: sysctl.tracking(name) for key, name in _TIMEOUTS.items()},
    }
