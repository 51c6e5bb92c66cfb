"""What every change goes through: it is checked, run and saved, or else all stays as it was."""

import asyncio
import math
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from appliance.config import values
from appliance.config.diff import unified_diff
from appliance.config.history import Entry
from appliance.config.model import Config
from appliance.config.reader import read_stored_config
from appliance.config.store import StagedFile, read_text
from appliance.daemon.logs import log
from appliance.daemon.service import Service
from appliance.daemon.varlink import Disconnected, Json
from appliance.errors import Refused
from appliance.system import image

_LONGEST_WAIT = 86400


@dataclass(frozen=True, slots=True)
class Order:
    """How a change is to be made, and for whom."""

    dry_run: bool = False
    confirm_within: str | None = None
    user: str | None = None

    def __post_init__(self) -> None:
        if self.seconds and self.seconds > _LONGEST_WAIT:
            raise Refused(f"{self.confirm_within} is too long to wait for a confirmation", "use a day or less")

    @property
    def seconds(self) -> int | None:
        return None if self.confirm_within is None else values.parse_seconds(self.confirm_within)


def base(service: Service) -> tuple[str, Config]:
    """The text to change. Edits to the file that were never applied must neither be lost nor slip in."""
    path = service.config_file
    if not path.exists() or (text := read_text(path)) == service.text:
        return service.text, service.config
    try:
        if (saved := read_stored_config(text, str(path))) == service.config:
            return text, replace(service.config, outline=saved.outline)
    except Refused:
        pass
    raise Refused(f"{path} has edits that are not running", f'run "applianctl config apply {path}" first')


def saved_text(service: Service) -> str | None:
    try:
        return read_text(service.config_file)
    except Refused:
        return None


def unconfirmed(service: Service) -> Json | None:
    if (waiting := service.fallback.waiting) is None:
        return None
    return {"change": waiting.action, "user": waiting.user, "seconds_left": math.ceil(service.fallback.seconds_left)}


def outcome(service: Service, order: Order, changed: bool, difference: str = "") -> Json:
    return {
        "changed": changed,
        "dry_run": order.dry_run,
        "diff": difference,
        "unconfirmed": unconfirmed(service),
        "persists": not image.runs_from_memory(),
    }


async def carry_out(
    service: Service, order: Order, text: str, config: Config, entry: Entry, thorough: bool = False
) -> Json:
    """The caller holds the lock."""
    _, reconciler = service.running()
    if (waiting := service.fallback.waiting) and text != service.fallback.text():
        raise Refused(
            f'"{waiting.action}" has yet to be confirmed',
            'keep it with "applianctl confirm", or undo it with "applianctl config rollback"',
        )
    await reconciler.check(config, order.dry_run)
    difference = await asyncio.to_thread(unified_diff, service.text, text, "new")
    if not order.dry_run:
        await _run_and_save(service, order, text, config, entry, thorough)
    return outcome(service, order, changed=True, difference=difference)


async def _run_and_save(
    service: Service, order: Order, text: str, config: Config, entry: Entry, thorough: bool
) -> None:
    _, reconciler = service.running()
    is_going_back = service.fallback.waiting is not None
    known = set(reconciler.refusals())
    # Not unwound if the daemon is stopped midway. The disk is then as after a power cut.
    undo = ExitStack()
    try:
        staged, revision = await asyncio.to_thread(_stage, service, text, entry, undo)
        if order.seconds and not is_going_back:
            undo.callback(_try, service.fallback.drop)
            await asyncio.to_thread(service.fallback.keep, service.text, entry.action, order.user, order.seconds)
            service.change_waits.set()
        await reconciler.try_out(config, thorough)
        if refusals := [each for each in reconciler.refusals() if each not in known]:
            raise Refused("\n".join(refusals))
        await asyncio.to_thread(_commit, service, staged, text)
    except Exception:
        await asyncio.to_thread(undo.close)
        with suppress(Disconnected):  # The next session starts from the old config.
            await reconciler.reconcile(service.config)
        raise
    service.adopt(text, config)
    # Should either fail, the next start finds out from the config file.
    await asyncio.to_thread(_try, revision.commit)
    if is_going_back:
        await asyncio.to_thread(_try, service.fallback.drop)
    with suppress(Disconnected):  # The next session starts from the new config.
        await reconciler.finish(thorough)
    await asyncio.to_thread(service.history.trim)


def _stage(service: Service, text: str, entry: Entry, undo: ExitStack) -> tuple[StagedFile, StagedFile]:
    staged = StagedFile(service.config_file, text)
    undo.callback(staged.discard)
    service.history.catch_up(service.text, Entry("found running"))
    revision = service.history.stage(text, entry)
    undo.callback(revision.discard)
    return staged, revision


def _commit(service: Service, staged: StagedFile, text: str) -> None:
    try:
        staged.commit()
    except Refused:
        if saved_text(service) == text:  # The disk failed only after the rename.
            _try(lambda: StagedFile(service.config_file, service.text).commit())
        raise


def _try(step: Callable[[], None]) -> None:
    try:
        step()
    except Refused as refusal:
        log.warning("the disk failed", reason=refusal.message)
