"""The format of a backup: a .tar.gz of a manifest and plain files. It does no I/O.

The tar is never extracted. Its files are read into memory, and places.py decides where each one belongs.
"""

import gzip
import io
import json
import re
import tarfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from appliance.config.values import parse_host
from appliance.core.backups import MAX_BACKUP_SIZE
from appliance.core.errors import Refused
from appliance.core.text import plain

FORMAT, VERSION = "appliance-backup", 1
MAX_UNPACKED = 128 * 2**20
MAX_FILES = 2000
CONFIG = "config.yaml"
_MANIFEST = "manifest.json"
_PLAIN_NAME = re.compile(r"(?:(?!\.\.?/)[^/\0]{1,200}/){0,8}(?!\.\.?\Z)[^/\0]{1,200}")
_HINT = 'use a file that "applianctl backup FILE" wrote, and copy it as binary'


@dataclass(frozen=True, slots=True)
class Backup:
    host: str
    time: float
    release: str
    files: Mapping[str, bytes]
    included: Mapping[str, str]  # For each path that the config includes, this has the file's name in the backup.


def is_plain(name: str) -> bool:
    return bool(name.isprintable() and len(name.encode()) <= 240 and _PLAIN_NAME.fullmatch(name))


def pack(backup: Backup) -> bytes:
    manifest = {"format": FORMAT, "version": VERSION, "files": sorted(backup.files)}
    manifest |= {"host": backup.host, "time": backup.time, "release": backup.release, "included": backup.included}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, data in {_MANIFEST: json.dumps(manifest, indent=1).encode(), **backup.files}.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime, member.mode = len(data), int(backup.time), 0o600
            tar.addfile(member, io.BytesIO(data))
    packed = gzip.compress(buffer.getbuffer(), compresslevel=6)
    if len(packed) > MAX_BACKUP_SIZE or buffer.tell() > MAX_UNPACKED or len(backup.files) > MAX_FILES:
        largest = max(backup.files, key=lambda name: len(backup.files[name]))
        raise Refused("there is more than a backup can hold", f"move what is not the gateway's away, such as {largest}")
    return packed


def _members(data: bytes, file: str) -> dict[str, bytes]:
    with gzip.open(io.BytesIO(data)) as stream:
        unpacked = stream.read(MAX_UNPACKED + 1)  # Reading to the end also verifies the checksum.
    if len(unpacked) > MAX_UNPACKED:
        raise Refused(f"{file} unpacks to more than {MAX_UNPACKED >> 20} MB", _HINT)
    found: dict[str, bytes] = {}
    with tarfile.open(fileobj=io.BytesIO(unpacked), mode="r:") as tar:
        for member in tar:
            if not member.isreg() or member.issparse() or not is_plain(member.name) or member.name in found:
                raise Refused(f'{file} is not a backup, since it holds "{plain(member.name[:100])}"', _HINT)
            if len(found) > MAX_FILES:
                raise Refused(f"{file} holds more than {MAX_FILES} files", _HINT)
            found[member.name] = unpacked[member.offset_data : member.offset_data + member.size]
    return found


def unpack(data: bytes, file: str) -> Backup:
    if len(data) > MAX_BACKUP_SIZE:
        raise Refused(f"{file} is larger than {MAX_BACKUP_SIZE >> 20} MB", _HINT)
    try:
        files = _members(data, file) if data.startswith(b"\x1f\x8b") else {}
        manifest = json.loads(files.pop(_MANIFEST, "{}"))
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise Refused(f"{file} is not a backup of a gateway", _HINT)
        if manifest["version"] != VERSION:
            release = plain(str(manifest.get("release"))[:40])
            raise Refused(f"{file} has a later format than this release can read", f"upgrade to {release} first")
        included = dict(manifest["included"])
        if sorted(files) != manifest["files"] or not {CONFIG, *included.values()} <= files.keys():
            raise ValueError
        release = plain(manifest["release"][:40])
        return Backup(parse_host(manifest["host"]), float(manifest["time"]), release, files, included)
    except (
        OSError,
        EOFError,
        zlib.error,
        tarfile.TarError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
    ):
        raise Refused(f"{file} is damaged or cut short", _HINT) from None
