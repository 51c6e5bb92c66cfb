"""Gathers what the gateway knows about each of its links into one state, which the partners can compare."""

import hashlib
from dataclasses import dataclass

from appliance.config.model import Config
from appliance.features.redundancy.config.groups import REDUNDANCY, RedundancyGroup
from appliance.features.redundancy.partners import Partners
from appliance.features.redundancy.standing import LinkState
from appliance.gateway.gateway import Gateway
from appliance.links.link import Life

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
    return hashlib.sha256(min(map(str, config.virtual_on(twin)), default=twin).encode()).hexdigest()[:6]


def links_that_count(config: Config, group: RedundancyGroup) -> tuple[str, ...]:
    """Returns the group's links, and those that are in no group, such as an uplink with BGP."""
    others = {name for each in REDUNDANCY.of(config) for name in each.links}.difference(group.links)
    return config.links_in(None, tuple(others))


def survey(gateway: Gateway, partners: Partners) -> dict[str, Condition]:
    config, without_router = gateway.config, gateway.next_hops.links_without_router()
    found = {twin: _condition(gateway, twin, twin in without_router) for twin in config.links_in(None)}
    for group in REDUNDANCY.of(config):
        said = [each.hello.links for each in partners.in_group(group.id)]
        for twin in (twin for twin in group.links if found[twin].state is LinkState.UNPROVEN):
            is_alive_there = any(each.get(common_name(config, twin)) is LinkState.ALIVE for each in said)
            if is_alive_there and all(each.link != twin for each in partners.heard()):
                found[twin] = Condition(LinkState.UNHEARD, twin)
    return found


def _condition(gateway: Gateway, twin: str, lacks_router: bool) -> Condition:
    twinned = gateway.find(twin)
    links = [each for each in gateway.links.values() if each.twinned is twinned]
    ranked = (
        (LinkState.DOWN, [each.name for each in links if each.reason] if twinned else [twin]),
        (LinkState.SILENT, [each.name for each in links if each.life is Life.DEAD]),
        (LinkState.DESERTED, [each.name for each in links if each.life is Life.DESERTED]),
        (LinkState.NO_ROUTER, [twin] * lacks_router),
        (LinkState.UNPROVEN, [each.name for each in links if each.life is Life.UNPROVEN]),
    )
    return next((Condition(state, names[0]) for state, names in ranked if names), Condition(LinkState.ALIVE, twin))
