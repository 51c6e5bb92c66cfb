"""Decides between which links of one VRF each multicast group is forwarded."""

from collections import Counter
from collections.abc import Iterable, Set
from dataclasses import dataclass

from appliance.config.model import InfinibandConfig, LinkConfig
from appliance.core.addresses import IPAddress, is_link_scoped
from appliance.features.multicast.config import StaticGroup


@dataclass(frozen=True, slots=True)
class Forwarding:
    listeners: frozenset[str]
    routed: frozenset[str]  # the links between which the group may be routed
    sources: frozenset[str]  # the links from which the group reaches a listener, so we must receive it on them


class MulticastPolicy:
    def __init__(
        self, links: Iterable[LinkConfig] = (), learn: Set[str] = frozenset(), groups: Iterable[StaticGroup] = ()
    ) -> None:
        """`links` are the VRF's links that are in the dataplane, and `groups` are its static groups."""
        self.links = {link.name: link for link in links}
        self.learning = {name for name, link in self.links.items() if link.bridge or name in learn}
        self.static = {each.group: self.links.keys() & each.links for each in groups}
        self._routing = {name for name in self.links if name in learn}
        self._unrouted: set[str] = set()

    def stand_by(self, twins: Set[str]) -> bool:
        """Takes the twins on which the partner routes, and returns whether that changes anything in this VRF."""
        old = self._unrouted
        self._unrouted = {name for name, link in self.links.items() if (link.bridge or name) in twins}
        return self._unrouted != old

    def remove(self, link: str) -> None:
        del self.links[link]
        for names in (self.learning, self._routing, *self.static.values()):
            names.discard(link)

    def is_worth_learning(self, link: str, group: IPAddress) -> bool:
        """Returns whether we need to know that this link has a listener for the group.

        A bridge forwards a link-scoped group whether or not anyone listens. But InfiniBand delivers only the groups
        that we have joined, so we must learn such a group if another member of the bridge is on InfiniBand.
        """
        if link not in self.learning:
            return False
        if not is_link_scoped(group):
            return True
        bridge = self.links[link].bridge
        members = (each for each in self.links.values() if each.bridge == bridge and each.name != link)
        return bool(bridge) and any(isinstance(each, InfinibandConfig) for each in members)

    def decide(self, group: IPAddress, learnt: Set[str]) -> Forwarding | None:
        """Returns how the group is forwarded, or None if it has no listener. `learnt` names the links with one."""
        static = self.static.get(group, set())
        if not (listeners := static | (self.learning & learnt)):
            return None
        routed = set() if is_link_scoped(group) else (static | self._routing) - self._unrouted
        on_bridge, routed_to = Counter(self.links[name].bridge for name in listeners), len(listeners & routed)
        # A link is a source if there is a listener other than itself, either on its bridge or among the routed links.
        sources = (
            name
            for name, link in self.links.items()
            if max(on_bridge[link.bridge] if link.bridge else 0, routed_to * (name in routed)) > (name in listeners)
        )
        return Forwarding(frozenset(listeners), frozenset(routed), frozenset(sources))
