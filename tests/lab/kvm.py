"""Finds out whether this machine can run guests with KVM.

It boots a kernel to do so, because in some containers /dev/kvm opens but cannot run a guest.
"""

import os
import shlex
import subprocess
from pathlib import Path

from .paths import BUILT

OPTIONS = "-accel kvm,kernel-irqchip=split -cpu host"
_PATIENCE = 10  # If KVM needs more than this many seconds to boot a kernel, emulation is faster.


def is_wanted_and_works() -> bool:
    """Returns whether to use KVM. The result of the trial boot is cached until this machine reboots."""
    if os.environ.get("LAB_KVM") == "0":
        return False
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    works, fails = BUILT / f"kvm-works-{boot}", BUILT / f"kvm-fails-{boot}"
    if not (works.exists() or fails.exists()):
        (works if _boots_a_kernel() else fails).touch()
    return works.exists()


def _boots_a_kernel() -> bool:
    """Boots a kernel without a disk. If KVM works, the kernel gets far enough to say that it has no root."""
    command = shlex.split(f"""
        qemu-system-x86_64 -machine q35 {OPTIONS} -m 512M -nodefaults -display none -no-reboot -serial stdio
        -append 'console=ttyS0 quiet panic=-1'""")
    command += ["-kernel", f"{BUILT}/vmlinuz"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE, check=False)
    except subprocess.TimeoutExpired:
        return False
    return b"Unable to mount root fs" in done.stdout
