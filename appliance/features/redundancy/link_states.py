"""Gathers what the gateway knows about each of its links into one state, which the partners can compare."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from appliance.config.model import Config
from appliance.core.timers import now
from appliance.features.redundancy.config.groups import REDUNDANCY, RedundancyGroup
from appliance.features.redundancy.hello import LINKS_PER_HELLO
from appliance.features.redundancy.partners import Partners
from appliance.features.redundancy.standing import LinkState
from appliance.gateway.gateway import Gateway
from appliance.links.ethernet import EthernetLink
from appliance.links.infiniband import InfinibandLink
from appliance.links.link import Life

# A link that a change has added takes a while to come up. It is not held against us for this many seconds.
_NEW_LINK_TIME = 15.0
# Where no hellos are sent, we probe the partner's address instead. It has this many seconds to answer.
_TIME_TO_ANSWER = 20.0

_WORDS = {
    LinkState.DOWN: "{} is down",
    LinkState.SILENT: "{} passes nothing",
    LinkState.UNHEARD: "we hear neither hosts nor partners on {}",
    LinkState.DESERTED: "no host answers on {}",
    LinkState.NO_ROUTER: "{} has no live router",
}


@dataclass(frozen=True, slots=True)
class Condition:
    state: LinkState
    link: str  # On a bridge, this is the member that is worst off.

    def __str__(self) -> str:
        return _WORDS[self.state].format(self.link)


def common_name(config: Config, twin: str) -> str:
    """Returns a short name for a link. Gateways may call a link differently, but it has the same virtual addresses."""
    shared = (each for group in config.virtual_groups for each in group.in_subnets_of(twin))
    name = f"{min(map(str, shared), default=twin)}%{config.vrf_of(twin) or ''}"
    return hashlib.sha256(name.encode()).hexdigest()[:8]


def links_that_count(config: Config, group: RedundancyGroup) -> list[str]:
    """Returns the group's links, and those of its VRFs that are in no group, such as an uplink with BGP."""
    others = {name for each in REDUNDANCY.of(config) for name in each.links}.difference(group.links)
    vrfs = dict.fromkeys(each.vrf for each in group.addresses)
    return [name for vrf in vrfs for name in config.links_in(vrf) if name not in others]


def worth_saying(
    ours: Mapping[str, LinkState], theirs: Sequence[Mapping[str, LinkState]], preferred: set[str]
) -> dict[str, LinkState]:
    """Chooses the links for a hello, by `common_name`.

    Only a link that some gateway has lost can decide who is better off, so those come first. If they are too many, all
    gateways choose the same sample of them.
    """
    lost = {name for said in (ours, *theirs) for name, state in said.items() if state.is_lost}
    ranked = sorted(ours, key=lambda name: (name not in lost, name not in preferred, name))
    return {name: ours[name] for name in ranked[:LINKS_PER_HELLO]}


class Survey:
    """Follows the links that count in any group."""

    def __init__(self) -> None:
        self.conditions: dict[str, Condition] = {}  # by twin
        self.names: dict[str, str] = {}  # the `common_name` of each twin
        self._config: Config | None = None
        self._new_until: dict[str, float] = {}
        self._unanswered_since: dict[str, float] = {}

    def review(self, gateway: Gateway, partners: Partners) -> None:
        self._follow_config(gateway.config)
        members = defaultdict(list)
        for link in gateway.links.values():
            members[link.twinned.name].append(link)
        without_router = gateway.next_hops.links_without_router() if self.names else ()
        self.conditions = {twin: _condition(twin, members[twin], twin in without_router) for twin in self.names}
        self.conditions |= {twin: Condition(LinkState.UNHEARD, twin) for twin in self._unheard(gateway, partners)}
        self._new_until = {twin: end for twin, end in self._new_until.items() if now() < end and twin in self.names}

    def _follow_config(self, config: Config) -> None:
        if config is not self._config:
            counted = (twin for group in REDUNDANCY.of(config) for twin in links_that_count(config, group))
            self.names = {twin: common_name(config, twin) for twin in counted}
            if self._config:
                added = self.names.keys() - {each.name for each in self._config.twinned}
                self._new_until |= dict.fromkeys(added, now() + _NEW_LINK_TIME)
            self._config = config

    def _unheard(self, gateway: Gateway, partners: Partners) -> set[str]:
        unproven = {twin for twin, each in self.conditions.items() if each.state is LinkState.UNPROVEN}
        alive_there = {twin for twin, note in partners.notes() if note.state is LinkState.ALIVE}
        self._unanswered_since = {twin: self._unanswered_since.get(twin, now()) for twin in unproven & alive_there}
        found = {twin for twin, since in self._unanswered_since.items() if now() - since > _TIME_TO_ANSWER}
        for group in REDUNDANCY.of(gateway.config):
            said = [each.hello.links for each in partners.in_group(group.id)]
            for twin in unproven.intersection(group.election_links).difference(each.link for each in partners.heard()):
                if any(each.get(self.names[twin]) is LinkState.ALIVE for each in said):
                    found.add(twin)
        return found

    def compared(self) -> dict[str, Condition]:
        """Returns the conditions in which we may be compared with a partner."""
        return {twin: x for twin, x in self.conditions.items() if not (x.state.is_lost and twin in self._new_until)}


def _condition(twin: str, links: Sequence[EthernetLink | InfinibandLink], lacks_router: bool) -> Condition:
    ranked = (
        (LinkState.DOWN, [each.name for each in links if each.reason] if links else [twin]),
        (LinkState.SILENT, [each.name for each in links if each.life is Life.DEAD]),
        (LinkState.DESERTED, [each.name for each in links if each.life is Life.DESERTED]),
        (LinkState.NO_ROUTER, [twin] * lacks_router),
        (LinkState.UNPROVEN, [each.name for each in links if each.life is Life.UNPROVEN]),
    )
    return next((Condition(state, names[0]) for state, names in ranked if names), Condition(LinkState.ALIVE, twin))
