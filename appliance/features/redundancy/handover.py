"""Carries out `drain`, `undrain` and `takeover` in applianced."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from appliance.api.transaction import CommitOptions, Transactions
from appliance.config import edit, rewrite
from appliance.config.claims import VirtualAddress
from appliance.config.history import Entry
from appliance.config.model import Config
from appliance.core import files
from appliance.core.errors import Refused
from appliance.core.files import StagedFile
from appliance.core.findings import cause_and_cure
from appliance.core.logs import log
from appliance.core.timers import now, wait_until
from appliance.core.varlink import Json
from appliance.features.redundancy.config.groups import REDUNDANCY, RedundancyGroup
from appliance.features.redundancy.hello import Role
from appliance.features.redundancy.participant import Participant
from appliance.features.redundancy.rivals import find_address_conflicts
from appliance.features.redundancy.sessions.carrier import Carrier, Partner, State
from appliance.gateway.feature_set import FeatureSet
from appliance.gateway.sessions import Sessions
from appliance.runtime.running import RunningConfig

_TIMEOUT = 30.0


def _groups(running: RunningConfig) -> tuple[RedundancyGroup, ...]:
    if not REDUNDANCY.of(running.config):
        raise Refused("this gateway shares no addresses", 'add "redundancy:" to the config')
    return REDUNDANCY.of(running.config)


def _partners_role(participant: Participant, group: RedundancyGroup) -> Role | None:
    """Returns the role of the partner that is nearest to holding the group's addresses."""
    heard = participant.partners.of_group(group.id)
    return heard.hello.roles[group.id] if heard else None


async def _wait_for_sessions(participant: Participant, carrier: Carrier, groups: Sequence[RedundancyGroup]) -> None:
    """Waits until every partner that could take over has all the sessions that we have now, or else refuses."""
    began = time.monotonic()

    def lacking() -> list[Partner]:
        def is_heir(partner: Partner) -> bool:
            roles = {partner.heard.hello.roles.get(group.id) for group in groups}
            # A partner is in `fault` while it learns our sessions.
            return Role.BACKUP in roles or (Role.FAULT in roles and partner.state is State.COPYING)

        return [each for each in carrier.partners() if is_heir(each) and each.progress.confirmed < began]

    def is_decided() -> bool:
        return all(each.state in {State.NO_KEY, State.OTHER_KEY} for each in lacking())

    await wait_until(is_decided, participant.progress, _TIMEOUT)
    for each in lacking():
        why, _ = cause_and_cure(each.trouble or f"{each.heard.hello.name} has not confirmed the latest")
        raise Refused(f"draining would end sessions: {why}", 'see "applianctl status", or add --force')


def _are_all_shares_owned(participant: Participant, group: RedundancyGroup) -> bool:
    """Returns whether the partners have all the shares between them, unless their master does not balance."""
    said = [each.hello.shares.get(group.id) for each in participant.partners.in_group(group.id)]
    owned = {share for each in said if each for share in each.owned}
    return not (said and said[0]) or len(owned) >= len(group.share_ids)


async def _outcome(
    participant: Participant, running: RunningConfig, is_done: Callable[[], bool], complaint: str
) -> Json:
    warnings = [] if await wait_until(is_done, participant.progress, _TIMEOUT) else [complaint]
    return {"groups": participant.describe(running.config), "warnings": warnings}


async def _set_drained(participant: Participant, features: FeatureSet, is_drained: bool, user: str | None) -> bool:
    """Drains or undrains the gateway, and returns whether that was a change.

    The state is saved in a file, because most maintenance includes a reboot.
    """
    if participant.is_drained == is_drained:
        return False
    marker = participant.marker
    await asyncio.to_thread(lambda: StagedFile(marker, "").commit() if is_drained else files.remove(marker))
    log.info("drained" if is_drained else "undrained", user=user)
    participant.set_drained(is_drained)
    await features.follow()
    return True


async def drain(
    participant: Participant,
    carrier: Carrier,
    running: RunningConfig,
    sessions: Sessions,
    features: FeatureSet,
    force: bool = False,
    user: str | None = None,
) -> Json:
    def mastered() -> list[RedundancyGroup]:
        return [group for group in _groups(running) if participant.roles.get(group.id) is Role.MASTER]

    if not force:
        await _wait_for_sessions(participant, carrier, mastered())
    async with running.lock:
        ours = mastered()
        for group in () if force else ours:
            if (role := _partners_role(participant, group)) not in {Role.BACKUP, Role.MASTER}:
                why = f"the partner's role is {role}" if role else "no partner is heard"
                raise Refused(f"nobody would take over group {group.id}: {why}", "mend that, or add --force")
        changed = await _set_drained(participant, features, True, user)

    def has_handed_over() -> bool:
        gateway = sessions.gateway
        shared = {
            name
            for group in REDUNDANCY.of(running.config)
            if group in ours or group.is_balanced
            for name in group.links
        }
        links = [link.name for link in gateway.infiniband_links if link.twinned.name in shared] if gateway else []
        return (
            (gateway is None or set(participant.roles.values()) == {Role.DRAINED})
            and (force or all(_partners_role(participant, group) is Role.MASTER for group in ours))
            and not any(participant.balance.owned.values())
            and (force or all(_are_all_shares_owned(participant, group) for group in REDUNDANCY.of(running.config)))
            and not participant.closing
            and not (gateway and any(map(gateway.connections.manager.has_qps, links)))
        )

    complaint = 'the hand-over has not ended; see "applianctl status" on both gateways before you go on'
    return {"changed": changed} | await _outcome(participant, running, has_handed_over, complaint)


def _has_settled(participant: Participant, running: RunningConfig) -> bool:
    """Returns whether, in each group, we are master, or backup to a master, or on standby as the config says."""

    def is_settled(group: RedundancyGroup) -> bool:
        role = participant.roles.get(group.id)
        if role is Role.BACKUP:
            return _partners_role(participant, group) is Role.MASTER
        return role is (Role.STANDBY if group.is_standby else Role.MASTER)

    return all(map(is_settled, REDUNDANCY.of(running.config)))


_UNSETTLED = 'the gateway is not ready to hold its addresses; see "applianctl status"'


async def undrain(
    participant: Participant, running: RunningConfig, features: FeatureSet, user: str | None = None
) -> Json:
    async with running.lock:
        changed = await _set_drained(participant, features, False, user)
    return {"changed": changed} | await _outcome(
        participant, running, lambda: _has_settled(participant, running), _UNSETTLED
    )


async def _not_the_partners(participant: Participant, groups: list[RedundancyGroup]) -> list[VirtualAddress]:
    """Returns the addresses of the groups of which the partner is not master.

    If the partner was master a moment ago, this waits until it says so again or its last hello expires.
    """
    began = now()

    def is_known(group: RedundancyGroup) -> bool:
        return (
            participant.partners.is_master_since(group.id, began)
            or _partners_role(participant, group) is not Role.MASTER
        )

    await wait_until(lambda: all(map(is_known, groups)), participant.progress, _TIMEOUT)
    return [
        each
        for group in groups
        if not participant.partners.is_master_since(group.id, began)
        for each in group.addresses
    ]


def end_standby(text: str, config: Config) -> tuple[str, Config]:
    """Returns the text and the config with `standby: off` in every group."""
    groups = REDUNDANCY.of(config)
    waiting = [index for index, group in enumerate(groups) if group.is_standby]
    outline = rewrite.set_item_key(edit.outline_for(text, config), REDUNDANCY.name, waiting, "standby", "off")
    active = tuple(replace(group, is_standby=False) for group in groups)
    return outline.text, replace(REDUNDANCY.changed(config, active), outline=outline)


async def takeover(
    participant: Participant, running: RunningConfig, transactions: Transactions, options: CommitOptions
) -> Json:
    async with transactions.begin(options):
        gateway, _ = transactions.sessions.running()
        waiting = [group for group in _groups(running) if group.is_standby]
        if not waiting:
            outcome = transactions.outcome(options, changed=False)
            return outcome | {"groups": participant.describe(running.config), "warnings": []}
        if participant.is_drained:
            raise Refused("the gateway is drained", 'run "applianctl undrain" first')
        if problems := participant.problems(running.config):
            raise Refused(f"the gateway is not ready: {problems[0]}", 'see "applianctl status"')
        for each, who in (await find_address_conflicts(gateway, await _not_the_partners(participant, waiting))).items():
            if who:
                raise Refused(f"{who} still answers for {each.address} on {each.link}", "take it off that host first")
        text, config = await asyncio.to_thread(lambda: end_standby(*transactions.base()))
        outcome = await transactions.carry_out(options, text, config, Entry("takeover", options.user))
        if not options.dry_run:
            log.info("standby ended", user=options.user)
            participant.eligibility.cleared.update(each for group in waiting for each in group.addresses)
    return outcome | await _outcome(
        participant, running, lambda: options.dry_run or _has_settled(participant, running), _UNSETTLED
    )
