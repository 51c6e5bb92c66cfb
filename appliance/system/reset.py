"""Requests a factory reset. The initrd carries it out at the next boot, while nothing uses the data partition."""

import os

from appliance.core.files import StagedFile
from appliance.system import image
from appliance.system.seeds import SEEDS


def order_reset() -> None:
    """Requests the reset, and deletes the seeds on the FAT partition so that the next boot does not use them again."""
    for name in (*(seed.file for seed in SEEDS), "meta-data", "user-data"):
        (image.ESP / name).unlink(missing_ok=True)
    os.sync()
    StagedFile(image.DATA / "factory-reset", "").commit()
