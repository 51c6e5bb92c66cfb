"""Defines and reads seeds, the files that set up a new gateway, such as its config, its ssh keys or a backup."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from appliance.config.store import read_bytes, read_text
from appliance.core.backups import MAX_BACKUP_SIZE
from appliance.core.errors import Refused
from appliance.system import password


@dataclass(frozen=True, slots=True)
class Seed:
    file: str  # its name on a cidata volume or on the FAT partition
    credential: str
    kernel_option: str | None  # the kernel option that gives its URL
    destination: str  # its path on the data partition
    mode: int


CONFIG = Seed("config.yaml", "appliance.config", "appliance.config", "appliance/config.yaml", 0o600)
ROOT_KEYS = Seed("authorized_keys", "ssh.authorized_keys.root", "appliance.keys", "ssh/authorized_keys", 0o600)
OBSERVER_KEYS = Seed("observer_keys", "ssh.authorized_keys.observer", None, "ssh/observer_keys", 0o644)
HOST_NAME = Seed("hostname", "system.hostname", None, "hostname", 0o644)
PASSWORD = Seed("password_hash", "passwd.hashed-password.root", "appliance.password", password.FILE, 0o600)
# These two wait on the data partition until the backup has been restored. They come before the config, which ends the
# time in which they are wanted.
BACKUP = Seed("backup.tar.gz", "appliance.backup", "appliance.backup", "first-backup", 0o600)
BACKUP_PORTS = Seed("backup_ports", "appliance.backup_ports", "appliance.backup_ports", "first-backup-ports", 0o600)
SEEDS = BACKUP, BACKUP_PORTS, CONFIG, ROOT_KEYS, OBSERVER_KEYS, HOST_NAME, PASSWORD


type Found = dict[Seed, str | bytes | Refused]  # each seed's text, a backup's bytes, or why its file cannot be read


def read_directory(directory: Path, name_of: Callable[[Seed], str]) -> Found:
    found: Found = {}
    for seed in SEEDS:
        if (path := directory / name_of(seed)).is_file():
            try:
                found[seed] = read_bytes(path, MAX_BACKUP_SIZE) if seed is BACKUP else read_text(path)
            except Refused as refusal:
                found[seed] = refusal
    return found


def read_volume(directory: Path) -> Found:
    """Reads the seeds on a volume. Our own files take precedence over cloud-init's meta-data and user-data."""
    meta, user = (_read_mapping(directory / name) for name in ("meta-data", "user-data"))
    name = user.get("hostname") or meta.get("local-hostname")
    keys = "".join(f"{key}\n" for key in _strings([user.get("ssh_authorized_keys"), meta.get("public-keys")]))
    cloud: Found = {
        seed: text for seed, text in {HOST_NAME: name, ROOT_KEYS: keys}.items() if text and isinstance(text, str)
    }
    return cloud | read_directory(directory, lambda seed: seed.file)


def _read_mapping(path: Path) -> dict[str, Any]:
    with suppress(Refused, YAMLError, RecursionError):  # user-data may also be a script.
        if isinstance(found := YAML(typ="base", pure=True).load(read_text(path)), dict):
            return found
    return {}


def _strings(values: list[Any]) -> list[str]:
    lists = (each if isinstance(each, list) else [each] for each in values)
    return [item.strip() for each in lists for item in each if isinstance(item, str)]
