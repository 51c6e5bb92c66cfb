"""Our nftables tables as they are loaded. Like them, this outlasts a session with the dataplane."""

import asyncio
import socket
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from appliance.daemon.logs import log
from appliance.linux import gate, nft, nft_table, nft_watch
from appliance.linux.nft_table import Table
from appliance.linux.site_rules import SiteRules


@dataclass(frozen=True, slots=True)
class Tables:
    rules: Table
    twins: Mapping[str, int]  # those that exist, with their indexes
    proof: str


class Ruleset:
    def __init__(self, counters: Counter[str], site_note: Path) -> None:
        self.site = SiteRules(site_note)
        self.loaded: Tables | None = None  # None if unknown, as after a start, or after somebody's change
        self.on_lost: Callable[[], None] = lambda: None
        self.was_lost = False  # and has not been put back yet
        self._counters = counters
        self._watch = nft_watch.Watch(counters)
        self._loop: asyncio.AbstractEventLoop | None = None

    def close(self) -> None:
        if self._loop:
            self._loop.remove_reader(self._watch.socket)
        self._watch.socket.close()

    async def check(self, wanted: Tables, site_file: str | None) -> None:
        await asyncio.to_thread(self.site.check, site_file, _commands(None, wanted))

    async def load(self, wanted: Tables, site_file: str | None, reads_site_file: bool) -> None:
        """Whole or not at all. Unless it `reads_site_file`, the site's tables stay as they are."""
        self._loop = asyncio.get_running_loop()
        self._loop.remove_reader(self._watch.socket)
        self._on_events()
        try:
            # A site's file may begin with `flush ruleset`.
            old = None if reads_site_file and site_file else self.loaded
            is_undisturbed = await asyncio.to_thread(self._load, old, wanted, site_file, reads_site_file)
        finally:
            self._loop.add_reader(self._watch.socket, self._on_events)
        self.loaded, self.was_lost = wanted, False
        if not is_undisturbed:
            self._lose()

    def _load(self, old: Tables | None, wanted: Tables, site_file: str | None, reads_site_file: bool) -> bool:
        """Whether nobody else has touched the tables meanwhile."""
        before, commands = nft_watch.generation(), _commands(old, wanted)
        if reads_site_file:
            self.site.load(site_file, commands)
        else:
            nft.run(commands)
        if nft_watch.generation() > before + 1:
            return self._watch.count_changes(self.site.tables) <= 1
        self._watch.discard()
        return nft_watch.generation() <= before + 1

    def _on_events(self) -> None:
        if self._watch.count_changes(self.site.tables):
            self._lose()

    def _lose(self) -> None:
        if self.loaded and self.loaded.rules:
            log.warning("restoring nftables rules that were changed or deleted")
            self._counters["rules_restored"] += 1
            self.loaded, self.was_lost = None, True
            self.on_lost()


def _commands(old: Tables | None, new: Tables) -> str:
    present = set(socket.if_nameindex())
    twins = [name for name, index in new.twins.items() if (index, name) in present]
    # A chain's devices are part of its declaration, and Linux takes a twin out of it when the twin goes.
    is_hooked = old and old.twins == new.twins and len(twins) == len(new.twins) > 0
    old_gate = gate.table(twins, old.proof) if old and is_hooked else None
    return nft_table.commands(nft.OUR_TABLE, old.rules if old else None, new.rules) + nft_table.commands(
        nft.GATE_TABLE, old_gate, gate.table(twins, new.proof)
    )
