"""Reads the state of the two slots, and waits for the trial boot of a new system to end."""

from tests.lab.machine import BOOT_TIMEOUT
from tests.lab.waiting import wait_until

UPGRADE = "applianctl upgrade /mnt/bundle.raucb"
LOADER_IS_RENEWED = "diff -r /efi/EFI /usr/share/appliance/loader/esp/EFI"


def slots(gateway):
    """Returns the name of the running slot, and the state of the other slot."""
    running, spare = sorted(
        gateway.ctl("version")["slots"], key=lambda slot: slot["state"] not in {"running", "on trial"}
    )
    assert gateway.guest.run("findmnt -no PARTLABEL /").strip() == f"root-{running['slot']}"
    return running["slot"], spare["state"]


def wait_until_proven(gateway):
    def is_running():
        if not gateway.guest.attempt("test -d /sys/fs/cgroup/system.slice/appliance-trial.service").status:
            return False  # The trial is still running. Starting applianctl would only slow the guest's one CPU.
        return "running" in (slot["state"] for slot in gateway.ctl("version")["slots"])

    wait_until(is_running, "the trial to end", BOOT_TIMEOUT)
