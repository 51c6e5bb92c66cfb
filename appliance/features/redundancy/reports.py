"""Describes a group and its partners for `status`."""

from collections.abc import Iterator, Sequence

from appliance.config.gateways import name_for
from appliance.config.model import Config
from appliance.core.varlink import Json
from appliance.features.redundancy.config.groups import REDUNDANCY, RedundancyGroup
from appliance.features.redundancy.config.sources import own_source
from appliance.features.redundancy.hello import Role
from appliance.features.redundancy.partners import Heard, Partners
from appliance.features.redundancy.shares import PLACES

CROWDED = f"{PLACES} other gateways balance its addresses already, so this one gets no hosts; remove one of them"


def _partner(group: RedundancyGroup, heard: Heard, partners: Partners) -> Json:
    # A partner is heard on every election link. We show its address on the first of them.
    own = [each for each in partners.heard() if each.who == heard.who]
    places = (each.address for name in group.election_links for each in own if each.link == name)
    share = heard.hello.shares.get(group.id)
    return {
        "name": heard.hello.name,
        "address": next(places, heard.address),
        "role": heard.hello.roles[group.id],
        "shares": list(share.owned) if share else None,
    }


def describe(group: RedundancyGroup, role: Role, shares: Sequence[int] | None, partners: Partners) -> Json:
    others = [_partner(group, each, partners) for each in partners.in_group(group.id)]
    return {
        "id": group.id,
        "role": role,
        "priority": group.priority,
        "addresses": list(map(str, group.addresses)),
        "shares": None if shares is None else list(shares),
        "partner": others[0] if others else None,
        "partners": others,
    }


def warnings(group: RedundancyGroup, role: Role, shares: Sequence[int], partners: Partners) -> Iterator[str]:
    others = partners.in_group(group.id)
    if not others and not group.is_standby:
        yield f"group {group.id} has no partner; check that the other gateway runs, with the same ID"
    for hello in (each.hello for each in others):
        theirs = hello.roles[group.id]
        if role is Role.MASTER and theirs is Role.MASTER:
            yield f"{hello.name} is master of group {group.id} too; check that VRRP passes between us"
        elif role is Role.MASTER and theirs is not Role.BACKUP:
            yield f'{hello.name} cannot take over group {group.id} ({theirs}); see its "applianctl status"'
        elif group.id in hello.shares and {*shares} & {*hello.shares[group.id].owned}:
            yield f"{hello.name} has some of our shares of group {group.id} too; check that VRRP passes between us"
        if group.is_balanced and not hello.sender:
            yield f'{hello.name} runs a release that has no "balance"; upgrade it'


def missing_partners(config: Config, partners: Partners) -> Iterator[str]:
    """Names the gateways that the config lists and that are silent. If all are, `warnings` says so."""
    heard = [each for group in REDUNDANCY.of(config) for each in partners.in_group(group.id)]
    named = config.member.partners if config.member else ()
    present = {name_for(each.hello.name, named) for each in heard}
    missing = [name for name in named if name not in present]
    sources = {each.address for each in partners.heard()}
    for group in REDUNDANCY.of(config):
        first = group.election_links[0]
        subnet, channel = own_source(config, group, first), partners.channels.get(first)
        if channel is None or channel.place[1] != subnet.ip:  # The hellos there come from another group's subnet.
            continue
        others = (each for each in group.partners if each in subnet.network and each != subnet.ip)
        missing += (str(each) for each in others if str(each) not in sources)
    yield from (f"{each} is not heard; check that it runs, with the same ID" for each in missing if heard)
