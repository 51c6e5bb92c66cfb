"""Stops the VRFs that have too much of conntrack's table from opening more flows."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice

from appliance.core.errors import Refused, abridged
from appliance.core.logs import log
from appliance.core.quotas import table_has_room
from appliance.features.netfilter.ruleset import Ruleset
from appliance.features.netfilter.tenant_chains import OVER_QUOTA
from appliance.linux import sysctl
from appliance.linux.kernel import Kernel
from appliance.linux.netfilter import conntrack

_INTERVAL = 0.5
# Linux lists flows in the order of their hashes, so the first ones are a fair sample.
_LEAST_SAMPLE, _SAMPLE_FOR_EACH_VRF = 4096, 64


def over_quota(sample: Counter[int], tracked: int, most: int, vrfs: int) -> frozenset[int]:
    """Returns the zones that may open no more flows, given how many of a sample of all flows each has.

    A zone gets the benefit of three times the sample's error.
    """
    used, total = min(tracked, most - 1), sample.total()
    least = {zone: int((own - 3 * math.sqrt(own)) * used / total) for zone, own in sample.items()}
    return frozenset(zone for zone, own in least.items() if not table_has_room(most, used, own, vrfs))


def _find_over_quota(vrfs: int) -> frozenset[int]:
    tracked, most = sysctl.tracking("count"), sysctl.tracking("max")
    if table_has_room(most, tracked, tracked, vrfs):
        return frozenset()
    sample = islice(conntrack.list_zones(), max(_LEAST_SAMPLE, _SAMPLE_FOR_EACH_VRF * vrfs))
    return over_quota(Counter(sample), tracked, most, vrfs)


class FlowQuota:
    def __init__(self, ruleset: Ruleset, kernel: Kernel) -> None:
        self._ruleset = ruleset
        self._kernel = kernel
        self._stopped: list[str] = []
        self._filled: object = None  # the zones that the set last got, and the rules that were loaded then

    @property
    def problems(self) -> list[str]:
        cure = 'look for a flood in "applianctl flows", or raise net.netfilter.nf_conntrack_max'
        text = "has its quota of flows, and can open no more"
        return [f"the VRF {abridged(self._stopped)} {text}; {cure}"] if self._stopped else []

    async def keep(self, tables: Callable[[], Mapping[str, int]]) -> None:
        """Runs until it is cancelled. `tables` returns the conntrack zone of each tenant."""
        while True:
            with suppress(Refused):  # The rules are not loaded.
                await self._check({0: "default"} | {table: vrf for vrf, table in tables().items()})
            await asyncio.sleep(_INTERVAL)

    async def _check(self, names: Mapping[int, str]) -> None:
        def count_flows() -> frozenset[int]:
            return _find_over_quota(len(names))

        zones = await self._kernel.run_aside(count_flows) if len(names) > 1 else frozenset()
        stopped = sorted(names[zone] for zone in zones if zone in names)
        if len(names) > 1 and (wanted := (zones, zones and self._ruleset.loaded)) != self._filled:
            await self._ruleset.fill_set(OVER_QUOTA, zones)
            self._filled = wanted
        for vrf in set(stopped).difference(self._stopped):
            log.warning("a VRF may open no more flows", vrf=vrf)
        self._stopped = stopped
