"""Boots a USB stick on an old machine, and installs the system on a disk from there.

The machine has no UEFI and no IOMMU, and its only console is the second serial port.
"""

from dataclasses import replace

import pytest

from tests.lab.hardware import Hardware
from tests.lab.paths import IMAGE
from tests.lab.waiting import wait_until

from .console import ASKS, ASKS_AGAIN, ASKS_NEW, PASSWORD, SHELL, answer, assert_opens_with, hash_of
from .machines import (
    CONFIG,
    SharedBoot,
    assert_forwards,
    blank,
    copy_of,
    make_key,
    put_files,
    reboot_by,
    start,
    wait_for_console,
)

DISK = "/dev/nvme0n1"


def booted_disk(gateway):
    """Returns the disk that / and /data are on. Two disks hold the image, but both mounts must come from the same."""
    [disk] = set(gateway.guest.run("lsblk -no PKNAME $(findmnt -no SOURCE /; findmnt -no SOURCE /data)").split())
    return disk


@pytest.fixture(scope="module")
def old_machine(lab):
    stick = copy_of(lab, IMAGE, "usb-storage")
    seeds = {
        "config.yaml": CONFIG.replace("\n", "\r\n"),
        "hostname": "from-stick\r\n",
        "authorized_keys": make_key(lab),
        "password_hash": f"\N{BYTE ORDER MARK}{hash_of(PASSWORD).strip()}\r\n",
    }
    put_files(f"{lab.directory / stick.file}@@1M", seeds)
    exotic = blank(lab, "exotic", 6 * 2**30, "scsi-hd", "am53c974")
    coarse = blank(lab, "4k", 6 * 2**30, "virtio-blk-pci,logical_block_size=4096,physical_block_size=4096")
    disks = stick, blank(lab, "new", 6 * 2**30, "nvme"), exotic, coarse
    return Hardware(disks, has_uefi=False, has_iommu=False, serial_port=1, gets_config=False)


@pytest.fixture(scope="module")
def sticks_key(lab, hosts, old_machine):
    """Installs the disk, and returns the ssh host key that the stick had."""
    gateway = start(lab, old_machine)
    gateway.guest.run("test ! -d /sys/firmware/efi && test ! -e /efi/password_hash")
    assert_forwards(gateway, hosts)
    assert (booted_disk(gateway), gateway.link("eth0")["binding"]) == ("sda", "uio_pci_generic")

    for command, words in {
        f"applianctl install {DISK}": "add --yes",
        "applianctl install --yes /dev/sda": "that this system runs from",
        "applianctl install --yes /dev/sda4": "is a partition",
        "applianctl install --yes /dev/sdb": "its initrd lacks am53c974",
        "applianctl install --yes /dev/vda": "a BIOS cannot boot from",
        f"echo no | script -qec 'applianctl install {DISK}' /dev/null": "nothing has changed",
    }.items():
        done = gateway.guest.attempt(command)
        assert (done.status, words in done.stdout + done.stderr) == (1, True), done
    gateway.guest.run(f"cmp --bytes=2M {DISK} /dev/zero")
    said = gateway.guest.run(f"echo yes | script -qec 'applianctl install {DISK}' /dev/null")
    assert f"This erases all of {DISK}" in said
    assert "Choose that disk in the firmware's boot menu" in said
    return gateway.guest.run("cat /data/ssh/host_ed25519_key.pub; rm /efi/{config.yaml,hostname}; sync")


@pytest.fixture(scope="module")
def installed(lab, old_machine, sticks_key):
    """Gives the same machine for each kind of firmware. It boots a copy of the installed disk, with the stick in."""
    stick, disk, *_ = old_machine.disks

    def prepare(has_uefi):
        copy = copy_of(lab, lab.directory / disk.file, disk.device)
        return replace(old_machine, disks=(copy, stick), has_uefi=has_uefi)

    return {"uefi": SharedBoot(lab, lambda: prepare(True)), "bios": SharedBoot(lab, lambda: prepare(False))}


@pytest.mark.parametrize("firmware", [pytest.param("bios", marks=pytest.mark.slow), "uefi"])
def test_the_stick_forwards_and_installs_a_disk_that_does(lab, hosts, installed, sticks_key, firmware):
    gateway = installed[firmware].gateway()
    assert (booted_disk(gateway), gateway.guest.run("hostname")) == ("nvme0n1", "from-stick\n")
    assert_forwards(gateway, hosts)
    assert gateway.guest.run("cat /data/ssh/authorized_keys") == make_key(lab)
    assert gateway.guest.run("cat /data/ssh/host_ed25519_key.pub") != sticks_key
    assert_opens_with(lab)
    assert gateway.guest.run("stty -F /dev/ttyS1 speed") == "115200\n"
    assert int(gateway.guest.run("findmnt -bno SIZE /data")) > 3.5 * 2**30


def test_after_a_factory_reset_the_console_offers_setup(request, lab, hosts, installed):
    gateway = installed["uefi"].gateway()
    request.addfinalizer(lab.crash)
    gateway.guest.run("cp /etc/appliance/config.yaml /efi; touch /var/lib/left-over")
    identity = "cat /etc/machine-id /data/ssh/host_ed25519_key.pub"
    before = gateway.guest.run(identity).splitlines()
    assert gateway.guest.attempt("applianctl factory-reset").status == 1
    reboot_by(gateway, "applianctl factory-reset --yes")
    lab.wait_for_gateway(lab.gateway)
    assert (
        gateway.guest.run("find /data/appliance /data/ssh/*_keys /var/lib/left-over -type f 2>&- ; hostname")
        == "appliance\n"
    )
    assert not set(before) & set(gateway.guest.run(identity).splitlines())

    wait_for_console(lab, 'Press Enter to run "applianctl setup"')
    for keys, until in [
        ("\r", "Ethernet port ["),
        ("00:09.0\r", "[9000]: "),
        ("\r", "like 192.0.2.1/24: "),
        ("192.0.2.1/24 2001:db8:e::1/64\r", "InfiniBand port ["),
        ("\r", "Partition ["),
        ("\r", "[y/N]: "),
        ("\r", "on InfiniBand: "),
        ("198.51.100.1/24 2001:db8:b::1/64\r", "router [none]: "),
        ("\r", "Translate? [y/N]: "),
        ("\r", "in-band or none [none]: "),
        ("in-band\r", "Run it now? [Y/n]: "),
        ("\r", ASKS_NEW),
        ("new owner\r", ASKS_AGAIN),
        ("new owner\r", ASKS),
        ("new owner\r", SHELL),
    ]:
        assert answer(lab, keys, until, ASKS, SHELL).endswith(until)
    assert_forwards(gateway, hosts)
    wait_until(lambda: "nobody can log in by ssh" in gateway.complaints(), "a word about the missing key")
