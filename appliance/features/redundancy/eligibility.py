"""Decides whether this gateway may take part in a group's election, and says why not."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from appliance.config.claims import VirtualAddress
from appliance.core.timers import now
from appliance.features.redundancy.config.groups import RedundancyGroup
from appliance.features.redundancy.isolation import Isolation
from appliance.features.redundancy.link_states import Condition
from appliance.features.redundancy.partners import Partners
from appliance.features.redundancy.rivals import find_address_conflicts
from appliance.features.redundancy.standing import LinkState
from appliance.gateway.gateway import Gateway

# A link that is down may be about to come up, as at a start. The addresses cannot be checked there, so a group waits
# this many seconds before it goes on without the link.
_WAIT_FOR_LINK = 10.0
_WAIT_FOR_ADDRESS = 5.0  # keepalived has this many seconds to add a follower on the master.


class Eligibility:
    """Checks that the gateway could serve a group, and that no host other than a partner has its addresses."""

    def __init__(self, partners: Partners, on_news: Callable[[], None]) -> None:
        self.cleared: set[VirtualAddress] = set()  # No other host answers for these addresses, so we may claim them.
        self._partners = partners
        self._on_news = on_news
        self._conflicts: dict[VirtualAddress, str] = {}
        self._ready_since: dict[int, float] = {}
        self._down_since: dict[str, float] = {}
        self._missing_since: dict[int, dict[VirtualAddress, float]] = {}  # by group
        self._isolations: dict[int, Isolation] = {}
        self._asking: asyncio.Task[None] | None = None

    def close(self) -> None:
        if self._asking:
            self._asking.cancel()
        for each in self._isolations.values():
            each.close()

    def follow(self, groups: Iterable[RedundancyGroup], conditions: Mapping[str, Condition]) -> None:
        by_id = {group.id: group for group in groups}
        wanted = {each for group in by_id.values() for each in group.addresses}
        self.cleared &= wanted
        self._conflicts = {each: who for each, who in self._conflicts.items() if each in wanted}
        self._isolations = {number: self._isolations.get(number) or Isolation(self._on_news) for number in by_id}
        self._ready_since = {number: since for number, since in self._ready_since.items() if number in by_id}
        down = (twin for twin, each in conditions.items() if each.state is LinkState.DOWN)
        self._down_since = {twin: self._down_since.get(twin, now()) for twin in down}

    def fault(
        self,
        gateway: Gateway,
        group: RedundancyGroup,
        conditions: Mapping[str, Condition],
        takes_part: bool,
        is_serving: bool,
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
        for bridge in filter(None, (gateway.bridges.get(twin) for twin in group.election_links if twin not in down)):
            if unready := bridge.unready_members:
                return f"{unready[0]} is {bridge.states[unready[0]]}"
            if bridge.reason:
                return f"{bridge.name} is down"
            # A bridge's backup listens on one member. If that is the silent one, it would not hear the master.
            if conditions[bridge.name].state is LinkState.SILENT and not gateway.virtual_addresses(group):
                return str(conditions[bridge.name])
        return self._isolations[group.id].fault(gateway, group, conditions, is_serving)

    def withdraw(self, group: RedundancyGroup) -> None:
        """Forgets that the addresses were free, since anything may happen to them while we are out."""
        self.cleared.difference_update(group.addresses)
        self._ready_since.pop(group.id, None)
        self._conflicts = {
            each: who for each, who in self._conflicts.items() if each.address not in group.on(each.link)
        }

    def check_addresses(
        self, gateway: Gateway, group: RedundancyGroup, owned: set[VirtualAddress], is_resuming: bool
    ) -> str | None:
        """Returns why we may not claim the addresses on the election links yet, and has all the addresses checked.

        A follower that another host has is only left out, or one tenant's host could keep us from serving the others.
        """
        if not group.is_balanced:
            self._follow_missing(group, owned)
        # keepalived may win before it has been told to leave a follower out, and in a balanced group it adds none.
        doubted = (each for each in group.followers if group.is_balanced or each in self._conflicts)
        self.cleared |= owned.difference(doubted)
        if is_resuming:  # A follower that a master lacks may have been left out for a conflict.
            self.cleared |= set(group.addresses).difference(group.followers if owned and not group.is_balanced else ())
        elif self._partners.is_master_since(group.id, self._ready_since.setdefault(group.id, now())):
            self.cleared.update(group.addresses)
        if not (unchecked := [each for each in group.addresses if each not in self.cleared]):
            return None
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._clear(gateway, unchecked))
        if not (needed := [each for each in unchecked if each.link in group.election_links]):
            return None
        conflicts = filter(None, map(self._conflicts.get, needed))
        return next(conflicts, f"checking that no other host has {needed[0]}")

    def _follow_missing(self, group: RedundancyGroup, owned: set[VirtualAddress]) -> None:
        """keepalived does not notice that a follower has gone from its twin, so it is given that one anew."""
        earlier = self._missing_since.get(group.id, {})
        missing = (each for each in group.unadvertised if owned and each in self.cleared and each not in owned)
        since = self._missing_since[group.id] = {each: earlier.get(each, now()) for each in missing}
        self.cleared -= {each for each, time in since.items() if now() - time > _WAIT_FOR_ADDRESS}

    def claimable(self, group: RedundancyGroup, is_master: bool) -> RedundancyGroup:
        """Returns the group with the addresses that keepalived may claim.

        A master is given a new address only once that is known to be free.
        """
        unchecked = {each for each in group.addresses if each not in self.cleared}
        left_out = unchecked if is_master else unchecked.intersection(self._conflicts, group.followers)
        kept = tuple(each for each in group.addresses if each not in left_out)
        return replace(group, addresses=kept) if left_out and any(each.is_plain for each in kept) else group

    def problems(self, group: RedundancyGroup) -> list[str]:
        """Returns the conflicts that keep only a follower out."""
        return [self._conflicts[x] for x in group.followers if x in self._conflicts and x not in self.cleared]

    async def _clear(self, gateway: Gateway, addresses: list[VirtualAddress]) -> None:
        found = await find_address_conflicts(gateway, addresses)
        cure = "we claim it once that host has given it up"
        self._conflicts = {each: who for each, who in self._conflicts.items() if each not in found}
        self._conflicts |= {each: f"{who} answers for {each}; {cure}" for each, who in found.items() if who}
        if free := {each for each, who in found.items() if not who}:
            self.cleared |= free
            self._on_news()
