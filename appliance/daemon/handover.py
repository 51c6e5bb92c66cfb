"""drain, undrain and takeover."""

import asyncio
from collections.abc import Callable

from appliance.config import edit, store
from appliance.config.history import Entry
from appliance.config.model import RedundancyGroup, VirtualAddress
from appliance.daemon import transaction
from appliance.daemon.logs import log
from appliance.daemon.pair import find_strangers
from appliance.daemon.service import Service
from appliance.daemon.timers import now, wait_until
from appliance.daemon.transaction import Order
from appliance.daemon.varlink import Json
from appliance.errors import Refused
from appliance.policy.pair import Role

_PATIENCE = 30.0


def _groups(service: Service) -> tuple[RedundancyGroup, ...]:
    if not service.config.redundancy:
        raise Refused("this gateway shares no addresses", 'add "redundancy:" to the config')
    return service.config.redundancy


def _partners_role(service: Service, group: RedundancyGroup) -> Role | None:
    heard = service.pair.partners.of_group(group.id)
    return heard.hello.roles[group.id] if heard else None


async def _outcome(service: Service, is_done: Callable[[], bool], complaint: str) -> Json:
    warnings = [] if await wait_until(is_done, service.pair.progress, _PATIENCE) else [complaint]
    return {"groups": service.pair.describe(service.config), "warnings": warnings}


async def _set_drained(service: Service, is_drained: bool, user: str | None) -> bool:
    """It outlasts a reboot, which is what most maintenance needs."""
    if service.pair.is_drained == is_drained:
        return False
    marker = service.pair.marker
    await asyncio.to_thread(lambda: store.StagedFile(marker, "").commit() if is_drained else store.remove(marker))
    log.info("drained" if is_drained else "undrained", user=user)
    service.pair.is_drained = is_drained
    service.stir()
    return True


async def drain(service: Service, force: bool = False, user: str | None = None) -> Json:
    pair = service.pair
    async with service.lock:
        ours = [group for group in _groups(service) if pair.roles.get(group.id) is Role.MASTER]
        for group in () if force else ours:
            if (role := _partners_role(service, group)) not in {Role.BACKUP, Role.MASTER}:
                why = f"the partner's role is {role}" if role else "no partner is heard"
                raise Refused(f"nobody would take over group {group.id}: {why}", "mend that, or add --force")
        changed = await _set_drained(service, True, user)

    def has_handed_over() -> bool:
        gateway = service.gateway
        shared = {name for group in ours for name in group.links}
        links = [link.name for link in gateway.infiniband_links if link.twinned.name in shared] if gateway else []
        return (
            (gateway is None or set(pair.roles.values()) == {Role.DRAINED})
            and (force or all(_partners_role(service, group) is Role.MASTER for group in ours))
            and not pair.closing
            and not (gateway and any(map(gateway.connections.manager.has_qps, links)))
        )

    complaint = 'the hand-over has not ended; see "applianctl status" on both gateways before you go on'
    return {"changed": changed} | await _outcome(service, has_handed_over, complaint)


def _has_settled(service: Service) -> bool:
    """Whether each group has a master, and we would stand in for it."""

    def is_settled(group: RedundancyGroup) -> bool:
        role = service.pair.roles.get(group.id)
        if role is Role.BACKUP:
            return _partners_role(service, group) is Role.MASTER
        return role is (Role.STANDBY if group.is_standby else Role.MASTER)

    return all(map(is_settled, service.config.redundancy))


_UNSETTLED = 'the gateway is not ready to hold its addresses; see "applianctl status"'


async def undrain(service: Service, user: str | None = None) -> Json:
    async with service.lock:
        changed = await _set_drained(service, False, user)
    return {"changed": changed} | await _outcome(service, lambda: _has_settled(service), _UNSETTLED)


async def _not_the_partners(service: Service, groups: list[RedundancyGroup]) -> list[VirtualAddress]:
    """A partner that was master a moment ago is given the time to say so again, or to be forgotten."""
    pair, began = service.pair, now()

    def is_known(group: RedundancyGroup) -> bool:
        return pair.partner_holds(group, began) or _partners_role(service, group) is not Role.MASTER

    await wait_until(lambda: all(map(is_known, groups)), pair.progress, _PATIENCE)
    return [each for group in groups if not pair.partner_holds(group, began) for each in group.addresses]


async def takeover(service: Service, order: Order) -> Json:
    async with service.lock:
        gateway, _ = service.running()
        waiting = [group for group in _groups(service) if group.is_standby]
        if not waiting:
            outcome = transaction.outcome(service, order, changed=False)
            return outcome | {"groups": service.pair.describe(service.config), "warnings": []}
        if service.pair.is_drained:
            raise Refused("the gateway is drained", 'run "applianctl undrain" first')
        if problems := service.pair.problems(service.config):
            raise Refused(f"the gateway is not ready: {problems[0]}", 'see "applianctl status"')
        for each, who in (await find_strangers(gateway, await _not_the_partners(service, waiting))).items():
            raise Refused(f"{who} still answers for {each.address} on {each.link}", "take it off that host first")
        text, config = await asyncio.to_thread(lambda: edit.end_standby(*transaction.base(service)))
        outcome = await transaction.carry_out(service, order, text, config, Entry("takeover", order.user))
        if not order.dry_run:
            service.pair.cleared.update(each for group in waiting for each in group.addresses)
    return outcome | await _outcome(service, lambda: order.dry_run or _has_settled(service), _UNSETTLED)
