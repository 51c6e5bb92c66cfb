"""Tells whether this machine runs the image, and where the initrd has put the image's parts."""

import platform
from contextlib import suppress
from pathlib import Path

from appliance.core.errors import Refused

DATA = Path("/data")
ESP = Path("/efi")
# This directory has a symlink for each partition of the boot disk, by name. It also has `disk` for the whole disk, and
# `system` for the running system.
DEVICES = Path("/dev/appliance")
LOADER = Path("/usr/share/appliance/loader")
INITRD_MODULES = Path("/usr/share/appliance/initrd-modules")
ROOT_KEYS = DATA / "ssh/authorized_keys"


def _os_release() -> dict[str, str]:
    with suppress(OSError):
        return platform.freedesktop_os_release()
    return {}


def is_image() -> bool:
    return _os_release().get("IMAGE_ID") == "appliance"


def build() -> str | None:
    return _os_release().get("IMAGE_VERSION") if is_image() else None


def runs_from_memory() -> bool:
    return is_image() and not (DEVICES / "data").exists()


def is_write_protected() -> bool:
    """Returns whether the system was booted from a disk, but works on a copy of its state in memory."""
    return runs_from_memory() and (DEVICES / "disk").exists()


def kernel_option(name: str) -> str | None:
    words = (word.partition("=") for word in reversed(Path("/proc/cmdline").read_text().split()))
    return next((value for key, _, value in words if key == name), None)


def require_image(command: str, otherwise: str) -> None:
    if not is_image():
        raise Refused(f"{command} is for the image, and this gateway was installed from packages", otherwise)
