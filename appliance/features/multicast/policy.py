"""Decides between which links each multicast group is forwarded."""

from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass

from appliance.config.model import Config, InfinibandConfig, LinkConfig
from appliance.core.addresses import IPAddress, is_link_scoped
from appliance.features.multicast.config import MULTICAST


@dataclass(frozen=True, slots=True)
class Forwarding:
    listeners: frozenset[str]
    routed: frozenset[str]  # the links between which the group may be routed
    sources: frozenset[str]  # the links from which the group reaches a listener, so we must receive it on them


class MulticastPolicy:
    def __init__(self, config: Config, attached: Set[str], standing_by: Set[str] = frozenset()) -> None:
        """`attached` names the links in the dataplane, and `standing_by` the twins on which the partner routes."""
        self._unrouted = {link.name for link in config.links if (link.bridge or link.name) in standing_by}
        self.links = {link.name: link for link in config.links if link.name in attached}
        self.learning = {name for name, link in self.links.items() if link.bridge or name in MULTICAST.of(config).learn}
        self.static: defaultdict[IPAddress, set[str]] = defaultdict(set)
        self._routing = self.links.keys() & MULTICAST.of(config).learn
        for each in MULTICAST.of(config).groups:
            self.static[each.group] |= self.links.keys() & each.links

    def is_worth_learning(self, link: str, group: IPAddress) -> bool:
        """Returns whether we need to know that this link has a listener for the group.

        A bridge forwards a link-scoped group whether or not anyone listens. But InfiniBand delivers only the groups
        that we have joined, so we must learn such a group if another member of the bridge is on InfiniBand.
        """
        if link not in self.learning:
            return False
        if not is_link_scoped(group):
            return True
        return any(isinstance(other, InfinibandConfig) for other in self._siblings(self.links[link]))

    def decide(self, group: IPAddress, learnt: Set[str]) -> dict[str | None, Forwarding]:
        """Returns how the group is forwarded in each VRF that has a listener. `learnt` names the links with one."""
        static = self.static.get(group, set())
        listeners = static | (self.learning & learnt)
        routed = set() if is_link_scoped(group) else (static | (self._routing & self.links.keys())) - self._unrouted
        decisions = {}
        for vrf in {self.links[name].vrf for name in listeners}:
            within = {name for name, link in self.links.items() if link.vrf == vrf}
            sources = (
                name
                for name in within
                if any(other.name in listeners for other in self._siblings(self.links[name]))
                or (name in routed and (listeners & routed & within) - {name})
            )
            decisions[vrf] = Forwarding(frozenset(listeners & within), frozenset(routed & within), frozenset(sources))
        return decisions

    def _siblings(self, link: LinkConfig) -> list[LinkConfig]:
        """Returns the other members of the link's bridge."""
        return [
            other for other in self.links.values() if link.bridge and other.bridge == link.bridge and other is not link
        ]
