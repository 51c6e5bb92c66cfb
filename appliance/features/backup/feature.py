"""Offers the restore on the control socket, and guards against one that could be neither finished nor undone."""

from collections.abc import Iterable

from appliance.config.model import Config
from appliance.config.store import IncludedFiles
from appliance.core.errors import Refused
from appliance.features.backup.replacing import UNDO_FILE
from appliance.features.backup.restoring import restore
from appliance.gateway.feature import Feature, Method, Status

_HALF_DONE = "a restore is half done", 'undo it with "systemctl restart applianced"'


class Backups(Feature):
    def methods(self) -> Iterable[Method]:
        return [Method("Restore", restore, needs_admin=True)]

    def _is_half_done(self) -> bool:
        return not self.running.fallback.companion and self.running.file.with_name(UNDO_FILE).exists()

    async def check(self, config: Config, files: IncludedFiles) -> None:
        """The undo would take any later change with it."""
        if self._is_half_done():
            raise Refused(*_HALF_DONE)

    async def status(self) -> Status:
        return Status(problems=["; ".join(_HALF_DONE)] if self._is_half_done() else [])


FEATURE = Backups
