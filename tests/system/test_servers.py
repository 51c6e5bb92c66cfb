"""Boots the image on machines like real servers, and runs DPDK's real drivers for their NICs with two workers.

The machines have a BIOS, since OVMF has no driver for their disk controllers.
"""

import os
from typing import NamedTuple

import pytest

from tests.lab.hardware import Hardware
from tests.lab.paths import IMAGE
from tests.lab.waiting import wait_until

from .machines import CONFIG, assert_forwards, copy_of, start

slow = pytest.mark.slow


class Server(NamedTuple):
    controller: str
    disk_driver: str
    nic: str
    nic_driver: str


BARE_METAL = Server("mptsas1068", "mptsas", "igb", "net_e1000_igb")
VMWARE = Server("pvscsi", "vmw_pvscsi", "vmxnet3", "net_vmxnet3")


@pytest.mark.parametrize(
    ("server", "has_iommu"),
    [
        pytest.param(BARE_METAL, True, id="sas-igb-vfio"),
        pytest.param(BARE_METAL, False, id="sas-igb-uio", marks=slow),
        pytest.param(VMWARE, True, id="pvscsi-vmxnet3-vfio", marks=slow),
        pytest.param(VMWARE, False, id="pvscsi-vmxnet3-uio", marks=slow),
    ],
)
def test_it_boots_and_forwards_and_no_queue_waits_for_a_wake_up_that_cannot_come(lab, hosts, server, has_iommu):
    # Linux ignores a SAS disk that has no address.
    disk = copy_of(lab, IMAGE, "scsi-hd,wwn=0x5000000000000001", server.controller)
    gateway = start(lab, Hardware((disk,), has_uefi=False, has_iommu=has_iommu, nic=server.nic))
    under_root = gateway.guest.run("udevadm info --attribute-walk $(findmnt -no SOURCE /)")
    assert f'DRIVERS=="{server.disk_driver}"' in under_root
    gateway.wait_until_healthy()
    assert gateway.apply(CONFIG + "dataplane: {workers: 2}\n")["dataplane"]["workers"] == 2
    gateway.wait_until_healthy()
    hosts.guest.run("/opt/forget neighbours")
    assert_forwards(gateway, hosts)

    def report():
        findings = gateway.ask("Selftest")["findings"]
        return {each["step"]: each for each in findings if each["subject"].startswith("0000:00:09.0")}

    assert server.nic_driver in report()["DPDK"]["text"]
    if has_iommu:
        wait_until(lambda: "each queue has woken its worker" in report()["wake-ups"]["text"], "both queues to wake")
    assert {step: each["text"] for step, each in report().items() if each["level"] == "problem"} == {}
    assert report()["RSS"]["text"] == "2 receive queues, one for each worker"
    assert gateway.link("eth0")["polled"] == (None if has_iommu else "uio")
    if has_iommu:
        pull_out_and_put_back(gateway)
        assert_forwards(gateway, hosts)


def pull_out_and_put_back(gateway):
    """Linux waits for the dataplane to let go of the card, so this would hang if the dataplane did not notice."""
    gateway.guest.run("echo 1 >/sys/bus/pci/devices/0000:00:09.0/remove")
    gateway.wait_for_complaint("eth0: ")
    gateway.guest.run("echo 1 >/sys/bus/pci/rescan")


@slow
def test_it_boots_from_an_sd_card(lab):
    card = copy_of(lab, IMAGE, "sd-card")
    os.truncate(lab.directory / card.file, 4 * 2**30)  # QEMU wants a power of two.
    gateway = start(lab, Hardware((card,), has_uefi=False))
    assert gateway.guest.run("lsblk -no PKNAME $(findmnt -no SOURCE /)") == "mmcblk0\n"
    gateway.wait_until_healthy()
