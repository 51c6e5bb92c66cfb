"""Tells whether the initrd would find a disk, from the drivers through which Linux reaches it now."""

from pathlib import Path

from appliance.core.errors import Refused, listed
from appliance.system import image

_CURE = "choose a SATA, SAS, NVMe, USB or virtual disk of this machine"


def _modules_above(device: Path) -> set[str]:
    """Returns the modules that drive the device and its parents. A driver that is built in has no `initstate`."""
    modules = (each / "driver/module" for each in (device, *device.parents))
    return {module.resolve().name for module in modules if (module / "initstate").exists()}


def require_reachable(disk: Path, sysfs: Path = Path("/sys")) -> None:
    """Raises Refused unless the initrd has every driver between the CPU and the disk."""
    block = (sysfs / "class/block" / disk.resolve().name).resolve()
    # An NVMe drive that can have several controllers is a child of its subsystem, which links to each of them.
    controllers = block.parent.glob("nvme*/transport") if block.parent.name.startswith("nvme-subsys") else ()
    paths = block, *(each.parent.resolve() for each in controllers)
    needed = {module for path in paths for module in _modules_above(path)}
    # sd_mod serves every SCSI disk, also one that is behind the network.
    if not needed - {"sd_mod"}:
        raise Refused(f"the system could not boot from {disk}, which is not attached to a disk controller", _CURE)
    if missing := sorted(needed - set(image.INITRD_MODULES.read_text().split())):
        raise Refused(f"the system could not boot from {disk}, because its initrd lacks {listed(missing)}", _CURE)
