"""Shows that GRUB refuses an altered kernel. test_first_boot.py and test_upgrade.py run under Secure Boot too."""

import re
import shutil

import pytest

from tests.lab.hardware import Hardware
from tests.lab.paths import IMAGE

from .machines import BUILD, CHECKOUT, console, copy_of, power_on, set_grub_variables, sh, wait_for_console

pytestmark = pytest.mark.slow

SLOT_B_MB = 1325


def test_a_slot_with_an_altered_kernel_gives_way_to_the_old_one(lab, tmp_path):
    shutil.copytree(BUILD / "image/work/root/boot", boot := tmp_path / "root/boot")
    # Only a message changes, so this kernel would start if nothing checked its signature.
    (boot / "vmlinuz").write_bytes(
        (boot / "vmlinuz").read_bytes().replace(b"No setup signature", b"No setup SIGNATURE")
    )
    sh(CHECKOUT / "image/build-squashfs", boot.parent, tmp_path / "system")
    disk = copy_of(lab, IMAGE)
    file = lab.directory / disk.file
    sh("dd", f"if={tmp_path}/system", f"of={file}", "bs=1M", f"seek={SLOT_B_MB}", "conv=notrunc")
    set_grub_variables(file, "ORDER=b a", "b_OK=1")

    power_on(lab, Hardware((disk,), has_secure_boot=True))
    wait_for_console(lab, "Press Enter")
    assert re.search("error: .*shim", console(lab))
    assert console(lab).count("BdsDxe: starting") == 1
    lab.crash()
    assert "b_TRY=1" in sh("mtype", "-i", f"{file}@@1M", "::grub/grubenv")
