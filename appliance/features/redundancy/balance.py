"""Finds our place in each balanced group, and has the dataplane answer the hosts of the shares that we win."""

import math
from contextlib import suppress
from pathlib import Path

from appliance.core.errors import Refused
from appliance.core.files import read_attribute
from appliance.core.logs import log
from appliance.core.timers import now
from appliance.features.redundancy import keepalived, shares
from appliance.features.redundancy.config.groups import REDUNDANCY, RedundancyGroup
from appliance.features.redundancy.hello import Role, Share
from appliance.features.redundancy.partners import INTERVAL, Partners
from appliance.gateway.gateway import Gateway
from appliance.runtime.runtime import Runtime

_LISTEN_FIRST = 1.5 * INTERVAL


class Balance:
    def __init__(self, runtime: Runtime, partners: Partners) -> None:
        self.places: dict[int, int] = {}  # by group
        self.owned: dict[int, tuple[int, ...]] = {}  # the shares whose hosts we answer, by group
        self.crowded: set[int] = set()  # the groups whose places are all taken by others
        self._runtime = runtime
        self._partners = partners
        self._listening_since: dict[int, float] = {}
        self._changes = 0
        self._seen: dict[int, object] = {}  # what the gateways of each group last said of their shares

    def said(self) -> dict[int, Share]:
        return {number: Share(self.places.get(number), owned, self._changes) for number, owned in self.owned.items()}

    async def follow(self, gateway: Gateway, own_name: str) -> None:
        """`own_name` is the `sender` of our hellos."""
        groups = [group for group in REDUNDANCY.of(gateway.config) if group.is_balanced]
        self._listening_since = {
            group.id: self._listening_since.get(group.id, now())
            for group in groups
            if not self._partners.channels.keys().isdisjoint(group.election_links)
        }
        places = {group.id: self._choose_place(gateway, group, own_name) for group in groups}
        self.places = {number: place for number, place in places.items() if place is not None}
        self.crowded = {number for number in places.keys() - self.places.keys() if self._has_listened(number)}
        owned = {group.id: self._owned(gateway, group) for group in groups}
        for number, own in owned.items() - self.owned.items():
            log.info("shares changed", group=number, shares=len(own))
        self._changes += owned != self.owned
        self.owned = owned
        # A partner that took one of our shares for a moment has told its hosts, and an announcement may be lost. So
        # we tell ours again after any change in the group.
        seen, self._seen = self._seen, {group.id: self._all_said(group) for group in groups}
        for group in groups:
            for link in [each for each in gateway.links.values() if each.name in group.links]:
                for address, turn in group.turns_on(link.name).items():
                    with suppress(Refused):  # The link has just gone, and gets its shares when it is back.
                        await link.set_shares(address, shares.mask_of(owned[group.id], turn))
                if owned[group.id] and seen.get(group.id) != self._seen[group.id]:
                    link.retell_shares()

    def _all_said(self, group: RedundancyGroup) -> object:
        return self._changes, {each.who: each.hello.shares.get(group.id) for each in self._partners.in_group(group.id)}

    def _has_listened(self, number: int) -> bool:
        return now() - self._listening_since.get(number, math.inf) >= _LISTEN_FIRST

    def _file(self, group: RedundancyGroup) -> Path:
        """The place is kept in a file, so that a restart of applianced moves no share."""
        return self._runtime.run_directory / f"place-{group.id}"

    def _choose_place(self, gateway: Gateway, group: RedundancyGroup, own_name: str) -> int | None:
        own = int(text) if (text := read_attribute(self._file(group))) else None
        if all(link.reason for link in map(gateway.links.get, group.election_links) if link):
            self._listening_since.pop(group.id, None)
        if not self._has_listened(group.id):
            return own
        # A gateway that has shares is senior to one that has none, so that a newcomer moves no others.
        rank = bool(self.owned.get(group.id)), own_name
        theirs = [
            (share.place, (bool(share.owned), each.hello.sender))
            for each in self._partners.in_group(group.id)
            if (share := each.hello.shares.get(group.id)) and share.place is not None
        ]
        place = shares.choose_place(own, [p for p, other in theirs if other > rank], [p for p, _ in theirs])
        if place != own:
            with suppress(OSError):
                self._file(group).write_text("" if place is None else str(place))
        return place

    def _owned(self, gateway: Gateway, group: RedundancyGroup) -> tuple[int, ...]:
        # While `balance` is turned on one gateway at a time, a master that does not have it yet answers every host.
        master = self._partners.of_group(group.id)
        is_plain = master and master.hello.roles[group.id] is Role.MASTER and group.id not in master.hello.shares
        if is_plain and not gateway.virtual_addresses(group):
            return ()
        marked = (keepalived.markers(gateway.config, group, share) for share in range(len(group.share_ids)))
        return tuple(
            share for share, each in enumerate(marked) if not gateway.mirror.loopback.isdisjoint(each.values())
        )
