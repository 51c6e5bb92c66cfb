"""The commands that put one whole config in the place of another, and the timer that does so unasked."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from appliance.config.advice import advice
from appliance.config.diff import unified_diff
from appliance.config.history import Entry, holding_in
from appliance.config.model import Config
from appliance.config.reader import read_config, read_stored_config
from appliance.config.store import read_text, set_aside
from appliance.daemon import reports, transaction
from appliance.daemon.logs import log
from appliance.daemon.service import Service
from appliance.daemon.timers import wait_for
from appliance.daemon.transaction import Order, saved_text
from appliance.daemon.varlink import Disconnected, Json
from appliance.errors import Refused

_RETRY_DELAY = 10.0


async def show(service: Service, revision: int = 0) -> Json:
    text = service.history.revision(revision)[1] if revision else service.text
    return {"file": service.config_file, "text": text, "problem": None if revision else service.config_problem}


async def history(service: Service) -> list[Json]:
    entries = await asyncio.to_thread(service.history.entries)
    return [
        {"revision": number, "time": entry.time, "user": entry.user, "change": entry.action}
        for number, entry in enumerate(entries)
    ]


async def diff(service: Service, text: str | None = None, file: str | None = None, revision: int | None = None) -> Json:
    warns = text is not None
    if revision is not None:
        text, file = service.history.revision(revision)[1], f"revision {revision}"
    elif text is None:
        text, file = read_text(service.config_file), str(service.config_file)
    config = await asyncio.to_thread(read_config if warns else read_stored_config, text, file or "new")
    return {
        "differs": text != service.text,
        "settings_differ": config != service.config,
        "diff": await asyncio.to_thread(unified_diff, service.text, text, file or "new"),
        "warnings": _settings_undone(service, config) if warns else [],
    }


async def check_included(service: Service, text: str) -> Json:
    config = await asyncio.to_thread(read_config, text, "the config")
    async with service.lock:
        await service.host.check_included(config)
    return {}


async def apply(service: Service, order: Order, text: str, file: str, replaces: str | None = None) -> Json:
    config = await asyncio.to_thread(read_config, text, file)
    if replaces is None:
        return await _replace(service, order, text, config, Entry(f"config apply {file}", order.user), warns=True)
    entry = Entry("config edit", order.user, service.history.settings)
    return await _replace(service, order, text, config, entry, replaces=replaces)


async def roll_back(service: Service, order: Order, revision: int = 1) -> Json:
    running = service.text
    await asyncio.to_thread(service.record, Entry("found running"))
    earlier, text = service.history.revision(revision)
    config = await asyncio.to_thread(read_stored_config, text, f"revision {revision}")
    entry = Entry(f"config rollback {revision}", order.user, earlier.settings)
    return await _replace(service, order, text, config, entry, running=running)


async def confirm(service: Service, user: str | None = None) -> Json:
    async with service.lock:
        waiting = service.fallback.waiting
        if waiting:
            await asyncio.to_thread(service.fallback.drop)
            log.info("change confirmed", change=waiting.action, user=user)
        elif (entries := service.history.entries()) and entries[0].is_undo:
            raise Refused(f"it is too late: the last change was the {entries[0].action}", "make the change again")
    return {"changed": waiting is not None, "change": waiting and waiting.action}


async def undo_when_due(service: Service) -> None:
    while True:
        await wait_for(service.change_waits, service.fallback.seconds_left if service.fallback.waiting else None)
        if service.fallback.waiting and not service.fallback.seconds_left:
            try:
                async with service.lock:
                    await _undo(service)
            except Refused as refusal:
                log.error("cannot undo a change that was not confirmed", reason=refusal.message)
                await asyncio.sleep(_RETRY_DELAY)


async def _undo(service: Service) -> None:
    """Unlike a change, it goes on past whatever fails, and needs neither the dataplane nor room on the disk."""
    waiting, old = service.fallback.waiting, service.config
    if waiting is None or service.fallback.seconds_left:
        return
    text = service.fallback.text()
    config = await asyncio.to_thread(read_stored_config, text, "the fallback")
    with suppress(Refused):
        await asyncio.to_thread(set_aside, service.config_file, (text, service.text))
    await asyncio.to_thread(service.fallback.restore)
    service.adopt(text, config)
    service.record(service.history.undoing(waiting.action))
    log.warning("change undone", change=waiting.action, reason="it was not confirmed in time")
    with suppress(Disconnected):
        gateway, reconciler = service.running()
        await reconciler.reconcile(config)
        await service.sizer.on_change(old, config, gateway.dataplane, had_links=True)


async def _replace(
    service: Service,
    order: Order,
    text: str,
    config: Config,
    entry: Entry,
    *,
    warns: bool = False,
    replaces: str | None = None,
    running: str | None = None,
) -> Json:
    """`replaces` and `running` are what the caller took the saved and the running config to be."""
    restarted = False
    async with service.lock:
        gateway, reconciler = service.running()
        saved = saved_text(service)
        if replaces not in {None, saved or service.text} or running not in {None, service.text}:
            raise Refused("someone else has changed the config meanwhile", 'see "applianctl config history"')
        old, had_links = service.config, any(link.attached for link in gateway.links.values())
        await service.sizer.check(config)
        warnings = await asyncio.to_thread(advice, config) + (_settings_undone(service, config) if warns else [])
        if text == service.text == saved and not service.config_problem:
            outcome = transaction.outcome(service, order, changed=False)
            await service.host.check_included(config)
            if not order.dry_run:
                await reconciler.reconcile(config, thorough=True)
                service.adopt(text, config)  # The files that it includes may have changed.
        else:
            known = text, service.text, replaces or text
            if copy := await asyncio.to_thread(set_aside, service.config_file, known, order.dry_run):
                warnings.append(f"edits to {service.config_file} that never ran are set aside as {copy.name}")
            entry = replace(entry, settings=holding_in(config, entry.settings))
            outcome = await transaction.carry_out(service, order, text, config, entry, thorough=True)
            if not order.dry_run:
                log.info("config applied", change=entry.action, user=order.user)
        if not order.dry_run:
            restarted = await service.sizer.on_change(old, config, gateway.dataplane, had_links)
        elif old.dataplane != config.dataplane:
            warnings.append("forwarding would pause if the dataplane has to restart at another size")
    if restarted:
        await service.wait_for_successor(gateway)
    links = [] if order.dry_run else reports.links(service)
    return outcome | {
        "changed": outcome["changed"] or restarted,
        "unconfirmed": transaction.unconfirmed(service),
        "notes": [f"{link['name']}: {link['reason']}" for link in links if link["reason"]],
        "restarted": restarted,
        "dataplane": service.sizer.describe(),
        "warnings": warnings + service.sizer.problems() + service.sizer.warnings(),
    }


def _settings_undone(service: Service, config: Config) -> list[str]:
    running = holding_in(service.config, service.history.settings)
    kept = set(holding_in(config, running))
    return [f'this config undoes "{each}", which was run on the gateway' for each in running if each not in kept]
