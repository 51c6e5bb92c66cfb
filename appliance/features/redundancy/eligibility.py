"""Decides whether this gateway may take part in a group's election, and says why not."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from appliance.config.claims import VirtualAddress
from appliance.core.addresses import IPAddress
from appliance.core.timers import now
from appliance.features.redundancy.config.groups import RedundancyGroup
from appliance.features.redundancy.link_states import Condition
from appliance.features.redundancy.partners import Partners
from appliance.features.redundancy.standing import LinkState
from appliance.gateway.gateway import Gateway
from appliance.linux import probes

# A link that is down may be about to come up, as at a start. The addresses cannot be checked there, so a group waits
# this many seconds before it goes on without the link.
_WAIT_FOR_LINK = 10.0


class Eligibility:
    """Checks that the gateway could serve a group, and that no host other than a partner has its addresses."""

    def __init__(self, partners: Partners, on_news: Callable[[], None]) -> None:
        self.cleared: set[VirtualAddress] = set()  # No other host answers for these addresses, so we may claim them.
        self._partners = partners
        self._on_news = on_news
        self._conflicts: dict[VirtualAddress, str] = {}
        self._ready_since: dict[int, float] = {}
        self._down_since: dict[str, float] = {}
        self._asking: asyncio.Task[None] | None = None

    def close(self) -> None:
        if self._asking:
            self._asking.cancel()

    def follow(self, groups: Iterable[RedundancyGroup], conditions: Mapping[str, Condition]) -> None:
        by_id = {group.id: group for group in groups}
        self.cleared &= {each for group in by_id.values() for each in group.addresses}
        self._ready_since = {number: since for number, since in self._ready_since.items() if number in by_id}
        down = (twin for twin, each in conditions.items() if each.state is LinkState.DOWN)
        self._down_since = {twin: self._down_since.get(twin, now()) for twin in down}

    def fault(
        self, gateway: Gateway, group: RedundancyGroup, conditions: Mapping[str, Condition], takes_part: bool
    ) -> str | None:
        """Returns what keeps us from serving the group at all, however badly off the partners are."""
        if outage := next(filter(None, (hooks.outage for hooks in gateway.hooks)), None):
            return outage
        down = [twin for twin in group.links if twin in self._down_since]
        may_go_on = takes_part or not self.cleared.isdisjoint(group.addresses)
        for twin in down:
            is_awaited = group.is_standby or now() - self._down_since[twin] < _WAIT_FOR_LINK
            if len(down) == len(group.links) or (is_awaited and not may_go_on):
                return str(conditions[twin])
        for bridge in (gateway.bridges[twin] for twin in group.links if twin in gateway.bridges and twin not in down):
            if unready := bridge.unready_members:
                return f"{unready[0]} is {bridge.states[unready[0]]}"
            if bridge.reason:
                return f"{bridge.name} is down"
            # A bridge's backup listens on one member. If that is the silent one, it would not hear the master.
            if conditions[bridge.name].state is LinkState.SILENT and not gateway.virtual_addresses(group):
                return str(conditions[bridge.name])
        return None

    def withdraw(self, group: RedundancyGroup) -> None:
        """Forgets that the addresses were free, since anything may happen to them while we are out."""
        self.cleared.difference_update(group.addresses)
        self._ready_since.pop(group.id, None)
        self._conflicts = {each: who for each, who in self._conflicts.items() if each not in group.addresses}

    def check_addresses(
        self, gateway: Gateway, group: RedundancyGroup, owned: set[VirtualAddress], is_resuming: bool
    ) -> str | None:
        """Returns why we may not claim all of the group's addresses yet, and has them checked."""
        self.cleared |= owned
        if is_resuming or self._partners.is_master_since(group.id, self._ready_since.setdefault(group.id, now())):
            self.cleared.update(group.addresses)
        if not (unchecked := [each for each in group.addresses if each not in self.cleared]):
            return None
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._clear(gateway, set(unchecked)))
        conflicts = filter(None, map(self._conflicts.get, unchecked))
        return next(conflicts, f"checking that no other host has {unchecked[0].address}")

    async def _clear(self, gateway: Gateway, addresses: set[VirtualAddress]) -> None:
        with suppress(OSError):  # The twin has gone.
            found = await find_address_conflicts(gateway, addresses)
            cure = "we claim it once that host has given it up"
            self._conflicts = {each: f"{who} answers for {each.address}; {cure}" for each, who in found.items()}
            self.cleared |= addresses - found.keys()
            if not found:
                self._on_news()


async def find_address_conflicts(gateway: Gateway, addresses: Iterable[VirtualAddress]) -> dict[VirtualAddress, str]:
    """Returns those of the addresses that another host answers for, each with that host's MAC or GUID."""

    async def ask(each: VirtualAddress) -> list[str]:
        own = gateway.config.addresses_on(each.link)
        source: IPAddress = next((own.ip for own in own if each.address in own.network), each.address)
        with probes.asker(each.link, source) as asker:
            return await asker.who_has(each.address)

    asked = list(addresses)
    answers = zip(asked, await asyncio.gather(*map(ask, asked)), strict=True)
    return {each: gateway.name_of(macs[0]) for each, macs in answers if macs}
