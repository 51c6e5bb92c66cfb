"""The two slots, and the trial of a new system."""

from tests.lab.machine import BOOT_TIMEOUT
from tests.lab.waiting import wait_until

UPGRADE = "applianctl upgrade /mnt/bundle.raucb"


def slots(gateway):
    """The running slot's name, and the other's state."""
    running, spare = sorted(
        gateway.ctl("version")["slots"], key=lambda slot: slot["state"] not in {"running", "on trial"}
    )
    assert gateway.guest.run("findmnt -no PARTLABEL /").strip() == f"root-{running['slot']}"
    return running["slot"], spare["state"]


def wait_until_proven(gateway):
    def is_running():
        if not gateway.guest.attempt("test -d /sys/fs/cgroup/system.slice/appliance-trial.service").status:
            return False  # This spares the guest's one CPU a start of applianctl.
        return "running" in (slot["state"] for slot in gateway.ctl("version")["slots"])

    wait_until(is_running, "the trial to end", BOOT_TIMEOUT)
