"""Tells `diagnose` when the hosts' packets pass another gateway of the group, or none."""

from collections.abc import Iterator, Sequence

from appliance.core.findings import About, Cause, Finding
from appliance.core.varlink import Json
from appliance.features.redundancy.config.groups import REDUNDANCY, RedundancyGroup
from appliance.features.redundancy.hello import Role
from appliance.features.redundancy.shares import share_of
from appliance.gateway.feature import Question
from appliance.gateway.gateway import Gateway
from appliance.policy.endpoints import Endpoint

_ABOUT = About("Gateway")
_THERE_TOO = "run this on that gateway too"
_CURES = {Role.DRAINED: 'run "applianctl undrain"', Role.STANDBY: 'run "applianctl takeover" when it is time'}


def check_groups(question: Question, states: Sequence[Json], gateway: Gateway | None) -> Iterator[Finding]:
    """`states` has each group as `status` describes it."""
    for group, state in zip(REDUNDANCY.of(question.config), states, strict=True):
        if question.links.isdisjoint(group.links):
            continue
        if gateway and any(each["shares"] for each in (state, *state["partners"])):
            for end in (each for each in question.flow or () if each.link in group.links):
                yield from _check_share(gateway, group, state, end)
        elif state["role"] is not Role.MASTER:
            yield _check_master(group, state)


def _check_master(group: RedundancyGroup, state: Json) -> Finding:
    if (partner := state["partner"]) and partner["role"] is Role.MASTER:
        text = f"{partner['name']} is master of group {group.id}, so the hosts' packets pass there"
        return _ABOUT.warning("role", Cause.GATEWAY, text, _THERE_TOO)
    text = f"no master of group {group.id} is heard, and our role is {state['role']}"
    return _ABOUT.problem("role", Cause.GATEWAY, text, _CURES.get(state["role"], 'see "applianctl status"'))


def _check_share(gateway: Gateway, group: RedundancyGroup, state: Json, end: Endpoint) -> Iterator[Finding]:
    """A host behind a router has no share, and neither has one that does not answer."""
    known = gateway.mirror.neighbours.get((end.link, end.address))
    if not (known and known.mac):
        return
    peer = gateway.peers.by_mac.get(known.mac)
    host = peer.address.guid if peer else int(known.mac.replace(":", ""), 16)
    for address, turn in group.turns_on(end.link).items():
        if address.version != end.address.version:
            continue
        share = share_of(host, turn)
        owner = next((each for each in state["partners"] if share in (each["shares"] or ())), None)
        if share in (state["shares"] or ()):
            yield _ABOUT.ok("share", f"{end.address} has this gateway as {address}")
        elif owner:
            text = f"{end.address} has {owner['name']} as {address}, so its packets pass there"
            yield _ABOUT.warning("share", Cause.GATEWAY, text, _THERE_TOO)
        else:
            text = f"no gateway that we hear answers {end.address} for {address}"
            yield _ABOUT.problem("share", Cause.GATEWAY, text, 'see "applianctl status" on each gateway')
