"""Keeps the running config, with its file, its history and any change that waits to be confirmed."""

import asyncio
import math
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from appliance.config.fallback import Fallback
from appliance.config.history import Entry, History
from appliance.config.model import Config
from appliance.config.startup import EMPTY_CONFIG, Loaded, choose_config, convert_to_utf8, load_if_valid
from appliance.config.store import IncludedFiles, guard_secrets, read_text, set_aside
from appliance.core.errors import Refused
from appliance.core.files import StagedFile
from appliance.core.locations import RUNNING_CONFIG
from appliance.core.logs import log
from appliance.core.varlink import Json
from appliance.runtime.runtime import Runtime


class RunningConfig:
    def __init__(self, file: Path, runtime: Runtime) -> None:
        self.file = file
        self.text = EMPTY_CONFIG
        self.config = Config()
        # This is new for each config that runs. It is random, since a hash would let observers try out secrets.
        self.revision_id = token_hex(8)
        self.problem: str | None = None  # why the running config is not the one in the file
        self.history = History(file)
        self.fallback = Fallback(file)
        self.change_waits = asyncio.Event()  # set when a change begins to wait for its confirmation
        # Every change and every reconcile holds this lock, from its first look at the config until it has ended.
        self.lock = asyncio.Lock()
        self._runtime = runtime
        # With this copy, a restarted applianced can carry on even if the config file has been broken meanwhile.
        self._copy = runtime.run_directory / RUNNING_CONFIG

    def load(self) -> None:
        if earlier := load_if_valid(self._copy):
            self._runtime.inherit_addresses(earlier.config)
        undone = self._resume_wait()
        try:
            if convert_to_utf8(self.file):
                log.info("config converted to UTF-8", file=self.file)
        except Refused as refusal:
            log.warning("cannot convert the config to UTF-8", reason=refusal.message)
        loaded, problem = choose_config(self.file, earlier)
        if not problem or loaded != Loaded():
            self.adopt(loaded.text, loaded.config)
        self.problem = problem
        guard_secrets(self.file, self.saved_text() or "")
        if not problem:
            self.record(undone or Entry("found at start"))
            return
        (log.error if self.file.exists() else log.warning)("no usable config file", reason=problem)
        if self.history.entries():  # Revision 0 must always be what runs.
            self.record(Entry("started without a usable file"))

    def _resume_wait(self) -> Entry | None:
        """Resumes the wait for a confirmation, or undoes the change if its time ran out while applianced was down.

        Such a change must not run again, even for a moment. If it is undone, the entry for the history is returned.
        """
        try:
            self.fallback.load()
            if (waiting := self.fallback.waiting) and not self.fallback.seconds_left:
                with suppress(Refused):
                    set_aside(self.file, [self.history.revision(0)[1]])
                self.fallback.restore()
                log.warning("change undone", change=waiting.action, reason="it was not confirmed in time")
                return self.history.undoing(waiting.action)
        except Refused as refusal:
            log.error("cannot undo a change that was not confirmed", reason=refusal.message)
        return None

    def record(self, entry: Entry, even_if_same: bool = False) -> None:
        """Adds the running config to the history. A failure is only logged, since a full disk must not stop it."""
        try:
            (self.history.append if even_if_same else self.history.catch_up)(self.text, entry)
        except Refused as refusal:
            log.warning("the history lacks the running config", reason=refusal.message)

    def adopt(self, text: str, config: Config) -> None:
        if text != self.text:
            self.revision_id = token_hex(8)
        self.text, self.config, self.problem = text, config, None
        self._runtime.link_news.set()
        with suppress(OSError):
            if self._copy.read_bytes() == text.encode():
                return
        try:
            StagedFile(self._copy, text).commit()
        except Refused as refusal:
            log.warning("no copy of the running config", reason=refusal.message)

    def forget_included_files(self) -> None:
        self._runtime.included_files = IncludedFiles()

    def saved_text(self) -> str | None:
        try:
            return read_text(self.file)
        except Refused:
            return None

    def unconfirmed(self) -> Json | None:
        if (waiting := self.fallback.waiting) is None:
            return None
        return {"change": waiting.action, "user": waiting.user, "seconds_left": math.ceil(self.fallback.seconds_left)}
