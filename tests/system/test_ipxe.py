"""Boots through the iPXE ROM of a NIC, by DHCP and HTTP, with the script that the manual gives."""

import re
import shutil
import textwrap

import pytest

from tests.lab.hardware import MANAGEMENT_MAC, Hardware

from .console import PASSWORD, assert_opens_with, hash_of
from .machines import BUILD, CHECKOUT, MANAGED, MANAGEMENT_ADDRESS, assert_forwards, make_key, ssh, start

pytestmark = pytest.mark.slow


@pytest.fixture
def boot_server(lab):
    [script] = re.findall(r"(?m)^    #!ipxe\n(?:    .*\n)+", (CHECKOUT / "docs/install.md").read_text())
    texts = {
        "boot.ipxe": textwrap.dedent(script),
        "gw1.yaml": MANAGED,
        "keys": make_key(lab),
        "password_hash": hash_of(PASSWORD),
    }
    forms = "appliance.vmlinuz", "appliance.initrd"
    for name, text in texts.items():
        (lab.share / name).write_text(text)
    for name in forms:
        shutil.copy(BUILD / name, lab.share)
    yield
    for name in *texts, *forms:
        (lab.share / name).unlink()


def test_the_manuals_script_boots_a_working_gateway(lab, hosts, boot_server):
    machine = Hardware((), has_uefi=False, has_management_port=True, boots_from_network=True, gets_config=False)
    gateway = start(lab, machine)
    assert f"BOOTIF={MANAGEMENT_MAC}" in gateway.guest.run("cat /proc/cmdline").split()
    assert_forwards(gateway, hosts)
    assert ssh(lab, "desk", MANAGEMENT_ADDRESS).stdout == "gw1\n"
    assert_opens_with(lab)
