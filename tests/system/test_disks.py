"""Boots the image from a SAS disk and a paravirtual one. It uses a BIOS, since OVMF has no driver for either."""

import pytest

from tests.lab.hardware import Hardware
from tests.lab.paths import IMAGE

from .machines import copy_of, start

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("controller", "driver"), [("mptsas1068", "mptsas"), ("pvscsi", "vmw_pvscsi")])
def test_it_boots_from_a_disk_behind(lab, controller, driver):
    # Linux ignores a SAS disk that has no address.
    disk = copy_of(lab, IMAGE, "scsi-hd,wwn=0x5000000000000001", controller)
    gateway = start(lab, Hardware((disk,), has_uefi=False))
    assert f'DRIVERS=="{driver}"' in gateway.guest.run("udevadm info --attribute-walk $(findmnt -no SOURCE /)")
    gateway.wait_until_healthy()
