"""The transaction that every change goes through. A change is checked, run and saved, or else nothing changes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace

from appliance.config import values
from appliance.config.history import Entry
from appliance.config.model import Config
from appliance.config.reader import read_stored_config
from appliance.config.store import IncludedFiles, exposes_secrets, read_text
from appliance.core.diff import unified_diff
from appliance.core.errors import Refused, Stale
from appliance.core.files import StagedFile
from appliance.core.logs import log
from appliance.core.varlink import Json
from appliance.gateway.feature_set import FeatureSet
from appliance.gateway.sessions import Sessions
from appliance.gateway.sizer import Sizer
from appliance.runtime.running import RunningConfig
from appliance.runtime.varlink import Disconnected
from appliance.system import image

_LONGEST_WAIT = 86400


@dataclass(frozen=True, slots=True)
class CommitOptions:
    """The options that every change takes, and the user who asked for it."""

    dry_run: bool = False
    confirm_within: str | None = None
    based_on: str | None = None
    user: str | None = None

    def __post_init__(self) -> None:
        if self.seconds and self.seconds > _LONGEST_WAIT:
            raise Refused(f"{self.confirm_within} is too long to wait for a confirmation", "use a day or less")

    @property
    def seconds(self) -> int | None:
        return None if self.confirm_within is None else values.parse_seconds(self.confirm_within)


@dataclass(frozen=True)
class Transactions:
    """Makes changes to the running config. The caller of each method is inside `begin`."""

    running: RunningConfig
    sessions: Sessions
    features: FeatureSet
    sizer: Sizer

    @asynccontextmanager
    async def begin(self, options: CommitOptions) -> AsyncIterator[None]:
        """Holds the config's lock, and refuses a change that is based on a config that no longer runs."""
        async with self.running.lock:
            if options.based_on not in {None, self.running.revision_id}:
                raise Stale
            yield

    def base(self) -> tuple[str, Config]:
        """Returns the text and the config on which set-mtu and set-mode make their edit.

        It refuses if the file has settings that were never applied, since those must be neither lost nor applied
        unseen.
        """
        running, path = self.running, self.running.file
        if not path.exists() or (text := read_text(path)) == running.text:
            return running.text, running.config
        with suppress(Refused):
            if (saved := read_stored_config(text, str(path))) == running.config:
                return text, replace(running.config, outline=saved.outline)
        raise Refused(f"{path} has edits that are not running", f'run "applianctl config apply {path}" first')

    def check_none_waits(self) -> None:
        if waiting := self.running.fallback.waiting:
            raise Refused(
                f'"{waiting.action}" has yet to be confirmed',
                'keep it with "applianctl confirm", or undo it with "applianctl config rollback"',
            )

    def outcome(self, options: CommitOptions, changed: bool, difference: str = "") -> Json:
        return {
            "changed": changed,
            "dry_run": options.dry_run,
            "diff": difference,
            "unconfirmed": self.running.unconfirmed(),
            "revision_id": self.running.revision_id,
            "persists": not image.runs_from_memory(),
        }

    async def carry_out(
        self, options: CommitOptions, text: str, config: Config, entry: Entry, thorough: bool = False
    ) -> Json:
        gateway, reconciler = self.sessions.running()
        fallback = self.running.fallback
        if fallback.waiting and (fallback.companion or text != fallback.text()):
            self.check_none_waits()
        files = IncludedFiles() if thorough else gateway.runtime.included_files
        await self.features.check(config, files)
        await reconciler.check(config, options.dry_run)
        difference = await asyncio.to_thread(unified_diff, self.running.text, text, "new")
        if not options.dry_run:
            await self._run_and_save(options, text, config, files, entry, thorough)
        return self.outcome(options, changed=True, difference=difference)

    async def _run_and_save(
        self, options: CommitOptions, text: str, config: Config, files: IncludedFiles, entry: Entry, thorough: bool
    ) -> None:
        running, (gateway, reconciler) = self.running, self.sessions.running()
        old_files = gateway.runtime.included_files
        is_going_back = running.fallback.waiting is not None
        known = set(reconciler.refusals())
        # If applianced is stopped midway, these undo steps do not run. The disk is then as after a power cut.
        undo = ExitStack()
        try:
            staged, revision = await asyncio.to_thread(self._stage, text, entry, undo)
            if options.seconds and not is_going_back:
                undo.callback(_try, running.fallback.drop)
                await asyncio.to_thread(
                    running.fallback.keep, running.text, entry.action, options.user, options.seconds
                )
                running.change_waits.set()
            gateway.runtime.included_files = files
            await reconciler.try_out(config, thorough)
            if refusals := [each for each in reconciler.refusals() if each not in known]:
                raise Refused("\n".join(refusals))
            await asyncio.to_thread(self._save, staged, text)
        except Exception:
            gateway.runtime.included_files = old_files
            await asyncio.to_thread(undo.close)
            with suppress(Disconnected):  # The next session starts from the old config.
                await reconciler.reconcile(running.config)
            raise
        running.adopt(text, config)
        # If either of the next two writes fails, the next start repairs that from the config file.
        await asyncio.to_thread(_try, revision.commit)
        if is_going_back:
            await asyncio.to_thread(_try, running.fallback.drop)
        with suppress(Disconnected):  # The next session starts from the new config.
            await reconciler.finish(thorough)
        await asyncio.to_thread(running.history.trim)

    def _stage(self, text: str, entry: Entry, undo: ExitStack) -> tuple[StagedFile, StagedFile]:
        is_exposed = exposes_secrets(self.running.file, text)
        staged = StagedFile(self.running.file, text, mode=0o600 if is_exposed else None)
        undo.callback(staged.discard)
        self.running.history.catch_up(self.running.text, Entry("found running"))
        revision = self.running.history.stage(text, entry)
        undo.callback(revision.discard)
        return staged, revision

    def _save(self, staged: StagedFile, text: str) -> None:
        try:
            staged.commit()
        except Refused:
            # The write failed only after the rename, so the old text must go back.
            if self.running.saved_text() == text:
                _try(lambda: StagedFile(self.running.file, self.running.text).commit())
            raise


def _try(step: Callable[[], None]) -> None:
    try:
        step()
    except Refused as refusal:
        log.warning("the disk failed", reason=refusal.message)
