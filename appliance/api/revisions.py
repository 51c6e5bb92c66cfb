"""The calls that show, compare and replace the whole config, and the timer that undoes an unconfirmed change."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from appliance.api import reports
from appliance.api.transaction import CommitOptions, Transactions
from appliance.config.checks import advice
from appliance.config.claims import Role
from appliance.config.history import Entry, settings_in_effect
from appliance.config.model import Config
from appliance.config.reader import read_config, read_stored_config
from appliance.config.store import IncludedFiles, read_text, set_aside
from appliance.config.syntax.document import decode
from appliance.core.diff import unified_diff
from appliance.core.errors import Refused, Stale
from appliance.core.logs import log
from appliance.core.secrets import hide_secrets, holds_secrets
from appliance.core.timers import wait_for
from appliance.core.varlink import Json
from appliance.gateway.feature_set import FeatureSet
from appliance.gateway.gateway import Gateway
from appliance.runtime.running import RunningConfig
from appliance.runtime.varlink import Disconnected

_RETRY_DELAY = 10.0
_UNDONE_SHOWN = 20


def _as_if_read(text: str, file: str) -> str:
    """A program may send a text with Windows line ends, or one that is too large to be read back."""
    return decode(text.encode(errors="surrogatepass"), file)


async def show(running: RunningConfig, revision: int = 0) -> Json:
    text = running.history.revision(revision)[1] if revision else running.text
    problem = None if revision else running.problem
    return {"file": running.file, "text": text, "problem": problem, "revision_id": running.revision_id}


async def history(running: RunningConfig) -> list[Json]:
    entries = await asyncio.to_thread(running.history.entries)
    return [
        {"revision": number, "time": entry.time, "user": entry.user, "change": entry.action}
        for number, entry in enumerate(entries)
    ]


async def diff(
    running: RunningConfig, role: Role, text: str | None = None, file: str | None = None, revision: int | None = None
) -> Json:
    warns = text is not None
    if text is not None:
        text = await asyncio.to_thread(_as_if_read, text, file or "new")
    if revision is not None:
        text, file = running.history.revision(revision)[1], f"revision {revision}"
    elif text is None:
        text, file = read_text(running.file), str(running.file)
    config = await asyncio.to_thread(read_config if warns else read_stored_config, text, file or "new")
    own, settings_differ = running.text, config != running.config
    if warns and role is not Role.ADMIN and await asyncio.to_thread(holds_secrets, own):
        # A comparison with the real secrets would tell an observer which of many guesses is right.
        own, text = [await asyncio.to_thread(hide_secrets, each, keeps_columns=False) for each in (own, text)]
        settings_differ = text != own
    return {
        "differs": text != own,
        "settings_differ": settings_differ,
        "diff": await asyncio.to_thread(unified_diff, own, text, file or "new"),
        "warnings": _settings_undone(running, config) if warns else [],
    }


async def check_included(running: RunningConfig, features: FeatureSet, text: str) -> Json:
    config = await asyncio.to_thread(read_config, text, "the config")
    async with running.lock:
        await features.check(config, IncludedFiles())
    return {}


async def apply(
    transactions: Transactions, options: CommitOptions, text: str, file: str, replaces: str | None = None
) -> Json:
    text = await asyncio.to_thread(_as_if_read, text, file)
    config = await asyncio.to_thread(read_config, text, file)
    if replaces is None:
        return await _replace(
            transactions, options, text, config, Entry(f"config apply {file}", options.user), warns=True
        )
    entry = Entry("config edit", options.user, transactions.running.history.settings)
    return await _replace(transactions, options, text, config, entry, replaces=replaces)


async def roll_back(transactions: Transactions, options: CommitOptions, revision: int = 1) -> Json:
    running = transactions.running
    if running.fallback.companion and revision == 1:
        return await _undo_now(transactions, options)
    text_before = running.text
    await asyncio.to_thread(running.record, Entry("found running"))
    earlier, text = running.history.revision(revision)
    config = await asyncio.to_thread(read_stored_config, text, f"revision {revision}")
    entry = Entry(f"config rollback {revision}", options.user, earlier.settings)
    return await _replace(transactions, options, text, config, entry, text_before=text_before)


async def confirm(running: RunningConfig, user: str | None = None) -> Json:
    async with running.lock:
        waiting, companion = running.fallback.waiting, running.fallback.companion
        if waiting and companion and not running.fallback.seconds_left:
            raise Refused(f'it is too late: "{waiting.action}" is being undone', "make the change again")
        if waiting:
            await asyncio.to_thread(running.fallback.drop)
            if companion:
                await running.fallback.part_with(companion.keep)
            log.info("change confirmed", change=waiting.action, user=user)
        elif (entries := running.history.entries()) and entries[0].is_undo:
            raise Refused(f"it is too late: the last change was the {entries[0].action}", "make the change again")
    return {"changed": waiting is not None, "change": waiting and waiting.action}


async def undo_when_due(transactions: Transactions) -> None:
    running = transactions.running
    while True:
        await wait_for(running.change_waits, running.fallback.seconds_left if running.fallback.waiting else None)
        if running.fallback.waiting and not running.fallback.seconds_left:
            try:
                async with running.lock:
                    await _undo(transactions)
            except Refused as refusal:
                log.error("cannot undo a change that was not confirmed", reason=refusal.message)
                await asyncio.sleep(_RETRY_DELAY)


async def _undo_now(transactions: Transactions, options: CommitOptions) -> Json:
    """Undoes an unconfirmed change that has replaced other files too, which a mere change of the config would leave."""
    running = transactions.running
    async with transactions.begin(options):
        if not running.fallback.companion:
            raise Stale
        difference = await asyncio.to_thread(unified_diff, running.text, running.fallback.text(), "revision 1")
        if not options.dry_run:
            running.fallback.expire()
            running.change_waits.set()  # If this fails, the timer tries again.
            await _undo(transactions, options.user)
        outcome = transactions.outcome(options, True, difference)
    return await conclude(transactions, None, outcome, False, [])


async def _undo(transactions: Transactions, user: str | None = None) -> None:
    """Goes back to the config from before an unconfirmed change.

    Unlike a change, this goes on past whatever fails, and needs neither the dataplane nor room on the disk.
    """
    running = transactions.running
    waiting, companion, old = running.fallback.waiting, running.fallback.companion, running.config
    if waiting is None or running.fallback.seconds_left:
        return
    text = running.fallback.text()
    with suppress(Refused):
        await asyncio.to_thread(set_aside, running.file, (text, running.text))
    if companion:
        with suppress(Refused):  # The companion's feature then reports it.
            await asyncio.to_thread(companion.undo)
        running.forget_included_files()
    config = await asyncio.to_thread(read_stored_config, text, "the fallback")
    await asyncio.to_thread(running.fallback.restore)
    running.fallback.companion = None
    running.adopt(text, config)
    running.record(replace(running.history.undoing(waiting.action), user=user), even_if_same=bool(companion))
    log.warning(
        "change undone", change=waiting.action, user=user, reason=None if user else "it was not confirmed in time"
    )
    await transactions.features.follow()  # This comes first, because the change may have cut off management.
    with suppress(Disconnected):
        gateway, reconciler = transactions.sessions.running()
        await reconciler.reconcile(config, thorough=bool(companion))
        await transactions.sizer.on_change(old, config, gateway.dataplane, had_links=True)


async def _replace(
    transactions: Transactions,
    options: CommitOptions,
    text: str,
    config: Config,
    entry: Entry,
    *,
    warns: bool = False,
    replaces: str | None = None,
    text_before: str | None = None,
) -> Json:
    """Replaces the whole config, and restarts the dataplane if it needs another size.

    `replaces` and `text_before` are the saved and the running text as the caller saw them. If either has changed since,
    the call is refused.
    """
    running, sessions, sizer = transactions.running, transactions.sessions, transactions.sizer
    restarted = False
    async with transactions.begin(options):
        gateway, reconciler = sessions.running()
        saved = running.saved_text()
        if replaces not in {None, saved or running.text} or text_before not in {None, running.text}:
            raise Stale
        old, had_links = running.config, has_links(gateway)
        await sizer.check(config)
        warnings = await asyncio.to_thread(advice, config) + (_settings_undone(running, config) if warns else [])
        if text == running.text == saved and not running.problem:
            outcome = transactions.outcome(options, changed=False)
            await transactions.features.check(config, files := IncludedFiles())  # They may have been edited.
            if not options.dry_run:
                running.adopt(text, config)
                gateway.runtime.included_files = files
                await reconciler.reconcile(config, thorough=True)
        else:
            known = text, running.text, replaces or text
            if copy := await asyncio.to_thread(set_aside, running.file, known, options.dry_run):
                warnings.append(f"edits to {running.file} that never ran are set aside as {copy.name}")
            entry = replace(entry, settings=settings_in_effect(config, entry.settings))
            outcome = await transactions.carry_out(options, text, config, entry, thorough=True)
            if not options.dry_run:
                log.info("config applied", change=entry.action, user=options.user)
        if not options.dry_run:
            restarted = await sizer.on_change(old, config, gateway.dataplane, had_links)
        elif old.dataplane != config.dataplane:
            warnings.append("forwarding would pause if the dataplane has to restart at another size")
    return await conclude(transactions, gateway, outcome, restarted, warnings)


def has_links(gateway: Gateway) -> bool:
    return any(link.attached for link in gateway.links.values())


async def conclude(
    transactions: Transactions, gateway: Gateway | None, outcome: Json, restarted: bool, warnings: list[str]
) -> Json:
    """Waits for any restart of the dataplane, and returns the result of replacing the whole config."""
    running, sessions, sizer = transactions.running, transactions.sessions, transactions.sizer
    if gateway and restarted:
        await sessions.wait_for_successor(gateway)
    links = [] if outcome["dry_run"] else reports.links(running.config, sessions.gateway)
    return outcome | {
        "changed": outcome["changed"] or restarted,
        "unconfirmed": running.unconfirmed(),
        "notes": [f"{link['name']}: {link['reason']}" for link in links if link["reason"]],
        "restarted": restarted,
        "dataplane": sizer.describe(),
        "warnings": warnings + sizer.problems() + sizer.warnings(),
    }


def _settings_undone(running: RunningConfig, config: Config) -> list[str]:
    in_force = settings_in_effect(running.config, running.history.settings)
    kept = set(settings_in_effect(config, in_force))
    undone = [each for each in in_force if each not in kept]
    warnings = [f'this config undoes "{each}", which was run on the gateway' for each in undone[:_UNDONE_SHOWN]]
    return warnings + [f"it also undoes {len(undone) - _UNDONE_SHOWN} more such settings"] * (
        len(undone) > _UNDONE_SHOWN
    )
