"""Loads our nftables tables, and notices when something else changes or deletes them.

The tables stay loaded when a session with the dataplane ends, so one Ruleset lasts as long as applianced.
"""

import asyncio
import socket
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pyroute2.netlink.exceptions import NetlinkDumpInterrupted

from appliance.core.logs import log
from appliance.features.netfilter import gate
from appliance.features.netfilter.compiled import CompiledRules
from appliance.features.netfilter.site_rules import SiteRules
from appliance.linux.netfilter import nft, nft_state, nft_table
from appliance.linux.netfilter.nft_table import Item, Table, braced
from appliance.linux.sysctl import Ipv6Forwarding

_INTERVAL = 0.5


@dataclass(frozen=True, slots=True)
class Tables:
    rules: Table
    twins: Mapping[str, int]  # the interface indexes of the twins that exist, by name
    proof: str


class Ruleset:
    def __init__(self, counters: Counter[str], run_directory: Path) -> None:
        self.site = SiteRules(run_directory / "site-tables")
        self.ipv6_forwarding = Ipv6Forwarding(run_directory / "ipv6-forwarding")
        # This is kept for the next session with the dataplane, because it is slow to work out.
        self.last_compiled: CompiledRules | None = None
        # This is None when we do not know what is loaded, as after a start or after another program's change.
        self.loaded: Tables | None = None
        self.on_lost: Callable[[], None] = lambda: None
        self.was_lost = False  # It is set from the loss of our rules until they are loaded again.
        self._counters = counters
        self._generation = 0  # the nftables generation in which the tables last matched the snapshot
        self._snapshot: nft_state.Snapshot | None = None
        self._lock = asyncio.Lock()

    async def watch(self) -> None:
        """Checks the tables at intervals, until it is cancelled."""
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
        """Loads the tables in one transaction. The site's tables stay as they are unless `reads_site_file` is set."""
        async with self._lock:
            # A site's file may begin with `flush ruleset`, so our tables are then written whole.
            old = None if reads_site_file and site_file else self.loaded
            await asyncio.to_thread(self._load, old, wanted, site_file, reads_site_file)
            self.loaded, self.was_lost = wanted, False

    async def fill_set(self, name: str, elements: Collection[int]) -> None:
        """Replaces the elements of a set of ours. They are lost whenever the whole table is written anew."""
        adding = f"add element {nft.OUR_TABLE} {name} {braced(sorted(elements))}\n" if elements else ""
        async with self._lock:
            await asyncio.to_thread(nft.run, f"flush set {nft.OUR_TABLE} {name}\n{adding}")

    def _load(self, old: Tables | None, wanted: Tables, site_file: str | None, reads_site_file: bool) -> None:
        commands, before = _commands(old, wanted if old else _counting_on(wanted)), nft_state.generation()
        if reads_site_file:
            self.site.load(site_file, commands)
        else:
            nft.run(commands)
        # If another transaction came in between, it may have changed our tables. We then keep no snapshot, so that the
        # next check has them loaded again.
        self._snapshot = None
        with suppress(NetlinkDumpInterrupted):
            found, self._generation = nft_state.snapshot(self.site.tables), nft_state.generation()
            if self._generation - before <= 1:
                self._snapshot = found

    def _is_intact(self) -> bool:
        if self._snapshot is None:
            return False
        # The dump is interrupted if the tables are changing right now. The next check then sees the result.
        with suppress(NetlinkDumpInterrupted):
            if (generation := nft_state.generation()) != self._generation:
                if not self._snapshot.holds_in(nft_state.snapshot(self.site.tables)):
                    return False
                self._generation = generation
        return True


def _counting_on(tables: Tables) -> Tables:
    """Lets the counters go on from their present values, although the whole table is written anew."""
    counts = ((f"counter {name}", count) for name, count in nft_state.read_counters(nft.OUR_TABLE).items())
    kept = {key: Item(f"packets {count} bytes 0") for key, count in counts if key in tables.rules}
    return replace(tables, rules={**tables.rules, **kept})


def _commands(old: Tables | None, new: Tables) -> str:
    present = set(socket.if_nameindex())
    twins = [name for name, index in new.twins.items() if (index, name) in present]
    # A chain's devices are part of its declaration, and Linux removes a twin from it when the twin is deleted. So the
    # chains are declared again unless the same twins still exist.
    is_hooked = old and old.twins == new.twins and len(twins) == len(new.twins) > 0
    old_gate = gate.table(twins, old.proof) if old and is_hooked else None
    return (
        nft_table.commands(nft.OUR_TABLE, old.rules if old else None, new.rules)
        + ("" if is_hooked or not new.rules else gate.rehook_other_table(twins))
        + nft_table.commands(nft.GATE_TABLE, old_gate, gate.table(twins, new.proof))
    )
