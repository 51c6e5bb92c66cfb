"""Provides a private copy of the build root that is laid out like the image, so files have their real paths."""

import contextlib
import os
import platform
import socket
import tempfile
import threading
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

from tests.support.system import sh

CHECKOUT = Path(__file__).parents[2]
BUILDS = {"a": "0.1.0+20260104.093000", "b": "0.1.0+20260611.141500"}
_NAMESPACES = {"net": os.CLONE_NEWNET, "uts": os.CLONE_NEWUTS, "mnt": os.CLONE_NEWNS}
# The machine has its own /dev and /run, so that no command can reach the real disks, adapters or systemd.
_MOUNTS = """
mount --make-rprivate /
mount -t tmpfs machine {place}
cd {place}
mkdir upper work root
mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work machine root
cd root
mount -t tmpfs machine dev
mount -t tmpfs machine run
mkdir -p dev/appliance run/appliance data/appliance data/ssh data/var/log/journal data/var/tmp efi/grub
cp -a --parents /dev/null /dev/zero /dev/urandom /dev/net/tun /dev/fd /dev/stdin .
mount --rbind /proc proc
mount --rbind /sys sys
mount --bind --mkdir {temporary} .{temporary}
mount --bind --mkdir {checkout} .{checkout}
mount --bind data/var var
ln -s /data/appliance etc/appliance
echo 0123456789abcdef0123456789abcdef | tee data/machine-id > etc/machine-id
touch run/cmdline
mount --bind run/cmdline proc/cmdline
ip link set lo up
"""
# RAUC needs D-Bus and real slots, so this script replaces it, and a bundle is just a file that holds the name of its
# build. An upgrade mounts a bundle under `unshare` to read its blocks. Such a file cannot be mounted, so `unshare` is
# replaced by a script that does nothing.
_RAUC = """
grep -q slot=a /proc/cmdline && this=a other=b || this=b other=a
case $1 in
info) echo "{\\"version\\": \\"$(cat "$3")\\"}" ;;
install) grub-editenv /efi/grub/grubenv set ${other}_OK=0 ${other}_TRY=0 ;;
status) grub-editenv /efi/grub/grubenv set ${other}_OK=1 ${other}_TRY=0 "ORDER=$other $this" ;;
esac
"""
_PROGRAMS = {"systemctl": "", "systemd-run": "", "keepalived": "", "opensm": "", "unshare": "", "rauc": _RAUC}


def address():
    """Returns the path that another process can pass to `join` to enter the calling thread's namespaces."""
    return Path(f"/proc/{os.getpid()}/task/{threading.get_native_id()}")


@contextlib.contextmanager
def _doorway(thread):
    """Yields a function that moves its caller into the namespaces, root and directory that `thread` has now."""
    namespaces = [os.open(thread / "ns" / name, os.O_RDONLY) for name in _NAMESPACES]
    root, directory = (os.open(thread / name, os.O_RDONLY) for name in ("root", "cwd"))

    def enter():
        os.unshare(os.CLONE_FS)
        for each in namespaces:
            os.setns(each)
        os.fchdir(root)
        os.chroot(".")
        os.fchdir(directory)

    try:
        yield enter
    finally:
        for each in *namespaces, root, directory:
            os.close(each)


def join(thread):
    with _doorway(thread) as enter:
        enter()


def boot_into(slot):
    Path("/run/cmdline").write_text(f"rauc.slot={slot}\n")
    Path("/etc/os-release").write_text(f"IMAGE_ID=appliance\nIMAGE_VERSION={BUILDS[slot]}\n")
    platform._os_release_cache = None


def booted_slot():
    return Path("/proc/cmdline").read_text().strip().removeprefix("rauc.slot=")


def add_program(name, script):
    """Puts a shell script in the place of one of the image's programs."""
    program = Path("/usr/bin", name)
    program.unlink(missing_ok=True)
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)


@contextlib.contextmanager
def machine():
    """Moves the calling thread, and what it starts, into a machine with an empty data partition."""
    forkserver.ensure_running()  # Other tests use the fork server too, so it must not start inside the machine.
    with (
        tempfile.TemporaryDirectory() as place,
        _doorway(address()) as leave,
        patch.object(platform, "_os_release_cache", None),
    ):
        try:
            os.unshare(sum(_NAMESPACES.values()))
            sh("set -e" + _MOUNTS.format(place=place, temporary=tempfile.gettempdir(), checkout=CHECKOUT))
            os.chroot(f"{place}/root")
            os.chdir("/var/tmp")
            socket.sethostname("gateway")
            for name, script in _PROGRAMS.items():
                add_program(name, script)
            boot_into("a")
            yield
        finally:
            leave()
