"""Our nftables tables as they are loaded. Like them, this outlasts a session with the dataplane."""

import asyncio
import socket
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pyroute2.netlink.exceptions import NetlinkDumpInterrupted

from appliance.core.logs import log
from appliance.features.netfilter import gate
from appliance.features.netfilter.protection import Protection
from appliance.features.netfilter.site_rules import SiteRules
from appliance.linux.netfilter import nft, nft_state, nft_table
from appliance.linux.netfilter.nft_table import Table
from appliance.linux.sysctl import Ipv6Forwarding

_INTERVAL = 0.5


@dataclass(frozen=True, slots=True)
class Tables:
    rules: Table
    twins: Mapping[str, int]  # those that exist, with their indexes
    proof: str


class Ruleset:
    def __init__(self, counters: Counter[str], run_directory: Path) -> None:
        self.site = SiteRules(run_directory / "site-tables")
        self.ipv6_forwarding = Ipv6Forwarding(run_directory / "ipv6-forwarding")
        self.last_protection: Protection | None = None  # kept for the next session, since it is slow to work out
        self.loaded: Tables | None = None  # None if unknown, as after a start, or after somebody's change
        self.on_lost: Callable[[], None] = lambda: None
        self.was_lost = False  # and has not been put back yet
        self._counters = counters
        self._generation = 0  # in which the snapshot was last seen to hold
        self._snapshot: nft_state.Snapshot | None = None
        self._lock = asyncio.Lock()

    async def watch(self) -> None:
        """Runs until cancelled."""
        while True:
            await asyncio.sleep(_INTERVAL)
            await self.verify()

    async def verify(self) -> None:
        async with self._lock:
            if not (self.loaded and self.loaded.rules) or await asyncio.to_thread(self._is_intact):
                return
            self.loaded = None
            if self._snapshot:
                log.warning("restoring nftables rules that were changed or deleted")
                self._counters["rules_restored"] += 1
                self.was_lost = True
            self.on_lost()

    async def check(self, wanted: Tables, site_file: str | None) -> None:
        await asyncio.to_thread(self.site.check, site_file, _commands(None, wanted))

    async def load(self, wanted: Tables, site_file: str | None, reads_site_file: bool) -> None:
        """Whole or not at all. Unless it `reads_site_file`, the site's tables stay as they are."""
        async with self._lock:
            # A site's file may begin with `flush ruleset`.
            old = None if reads_site_file and site_file else self.loaded
            await asyncio.to_thread(self._load, old, wanted, site_file, reads_site_file)
            self.loaded, self.was_lost = wanted, False

    def _load(self, old: Tables | None, wanted: Tables, site_file: str | None, reads_site_file: bool) -> None:
        commands, before = _commands(old, wanted), nft_state.generation()
        if reads_site_file:
            self.site.load(site_file, commands)
        else:
            nft.run(commands)
        # If another transaction came in between, it may have touched our tables, and they are loaded once more.
        self._snapshot = None
        with suppress(NetlinkDumpInterrupted):
            found, self._generation = nft_state.snapshot(self.site.tables), nft_state.generation()
            if self._generation - before <= 1:
                self._snapshot = found

    def _is_intact(self) -> bool:
        if self._snapshot is None:
            return False
        with suppress(NetlinkDumpInterrupted):  # They are being changed right now, and the next look tells how.
            if (generation := nft_state.generation()) != self._generation:
                if not self._snapshot.holds_in(nft_state.snapshot(self.site.tables)):
                    return False
                self._generation = generation
        return True


def _commands(old: Tables | None, new: Tables) -> str:
    present = set(socket.if_nameindex())
    twins = [name for name, index in new.twins.items() if (index, name) in present]
    # A chain's devices are part of its declaration, and Linux takes a twin out of it when the twin goes.
    is_hooked = old and old.twins == new.twins and len(twins) == len(new.twins) > 0
    old_gate = gate.table(twins, old.proof) if old and is_hooked else None
    return (
        nft_table.commands(nft.OUR_TABLE, old.rules if old else None, new.rules)
        + ("" if is_hooked or not new.rules else gate.rehook_other_table(twins))
        + nft_table.commands(nft.GATE_TABLE, old_gate, gate.table(twins, new.proof))
    )
