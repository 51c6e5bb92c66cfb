"""What the first boot and the other features need to know about backups. features/backup makes and restores them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

MAX_BACKUP_SIZE = 32 * 2**20


@dataclass(frozen=True, slots=True)
class ServiceState:
    """Files that a feature's service has stored, and that belong in a backup."""

    name: str
    directory: Path
    pattern: str  # a regular expression for their paths within the directory
    user: str  # their owner
    units: str  # a pattern for the services that must not run while the files are replaced
    merge: Callable[[bytes, bytes], bytes]  # joins the gateway's own file and the restored one
