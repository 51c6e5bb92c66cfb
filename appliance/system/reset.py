"""The factory reset. The initrd carries it out, while nothing has the data open."""

import os

from appliance.core.files import StagedFile
from appliance.system import image
from appliance.system.seeds import SEEDS


def order_reset() -> None:
    """What lies on the FAT partition goes too, or the next boot would take it up again."""
    for name in (*(seed.file for seed in SEEDS), "meta-data", "user-data"):
        (image.ESP / name).unlink(missing_ok=True)
    os.sync()
    StagedFile(image.DATA / "factory-reset", "").commit()
