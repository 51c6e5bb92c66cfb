"""Offers the restore on the control socket, and reports one that was cut short."""

from collections.abc import Iterable

from appliance.features.backup.replacing import UNDO_FILE
from appliance.features.backup.restoring import restore
from appliance.gateway.feature import Feature, Method, Status


class Backups(Feature):
    def methods(self) -> Iterable[Method]:
        return [Method("Restore", restore, needs_admin=True)]

    async def status(self) -> Status:
        running = self.running
        if running.lock.locked() or running.fallback.companion or not running.file.with_name(UNDO_FILE).exists():
            return Status()
        return Status(
            problems=['a restore is half done; make room on the disk, and undo it with "systemctl restart applianced"']
        )


FEATURE = Backups
