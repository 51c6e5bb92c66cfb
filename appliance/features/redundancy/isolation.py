"""Keeps a gateway that has lost all its election links from being a second master on the tenants' links.

It hears neither VRRP nor hellos then. So it asks a few tenants' links whether another gateway has their addresses, and
takes part only while none does. If all gateways have lost the same uplink, one of them thus goes on serving.
"""

import asyncio
import random
from collections.abc import Callable, Mapping

from appliance.features.redundancy.config.groups import RedundancyGroup
from appliance.features.redundancy.link_states import Condition
from appliance.features.redundancy.rivals import find_address_conflicts
from appliance.features.redundancy.standing import LinkState
from appliance.gateway.gateway import Gateway

_DEAD = {LinkState.DOWN, LinkState.SILENT}
_TENANTS_ASKED = 5  # The majority decides, so that one tenant's host cannot pose as the master.
_LONGEST_PAUSE = 10.0  # Gateways that are all out ask at random times, so that one of them comes first.


class Isolation:
    """Follows one group."""

    def __init__(self, on_news: Callable[[], None]) -> None:
        self._on_news = on_news
        self._may_serve: bool | None = None  # This is None while an election link works.
        self._asking: asyncio.Task[None] | None = None

    def close(self) -> None:
        if self._asking:
            self._asking.cancel()
        self._may_serve = self._asking = None

    def fault(
        self, gateway: Gateway, group: RedundancyGroup, conditions: Mapping[str, Condition], is_serving: bool
    ) -> str | None:
        if not group.followers or any(conditions[twin].state not in _DEAD for twin in group.election_links):
            self.close()
            return None
        if self._may_serve is None:
            self._may_serve = is_serving
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask(gateway, group, conditions))
        lost = conditions[group.election_links[0]]
        return None if self._may_serve else f"{lost}, so we hear no partner, and leave the addresses to the others"

    async def _ask(self, gateway: Gateway, group: RedundancyGroup, conditions: Mapping[str, Condition]) -> None:
        await asyncio.sleep(0 if self._may_serve else random.uniform(0, _LONGEST_PAUSE))
        usable = {each.vrf or each.link: each for each in group.followers if conditions[each.link].state not in _DEAD}
        answers = await find_address_conflicts(gateway, list(usable.values())[:_TENANTS_ASKED])
        may_serve = 2 * sum(map(bool, answers.values())) < len(answers)
        if may_serve != self._may_serve:
            self._may_serve = may_serve
            self._on_news()
