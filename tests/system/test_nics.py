"""Runs DPDK's real drivers on the NICs that QEMU emulates, with two workers."""

import pytest

from tests.lab.hardware import Hardware
from tests.lab.paths import IMAGE
from tests.lab.waiting import wait_until

from .machines import CONFIG, assert_forwards, copy_of, start

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("has_iommu", [True, False], ids=["vfio", "uio"])
@pytest.mark.parametrize(("nic", "driver"), [("igb", "net_e1000_igb"), ("vmxnet3", "net_vmxnet3")])
def test_it_forwards_and_no_queue_waits_for_a_wake_up_that_cannot_come(lab, hosts, nic, driver, has_iommu):
    gateway = start(lab, Hardware((copy_of(lab, IMAGE),), has_uefi=False, has_iommu=has_iommu, nic=nic))
    gateway.wait_until_healthy()
    assert gateway.apply(CONFIG + "dataplane: {workers: 2}\n")["dataplane"]["workers"] == 2
    gateway.wait_until_healthy()
    hosts.guest.run("/opt/forget neighbours")
    assert_forwards(gateway, hosts)

    def report():
        findings = gateway.ask("Selftest")["findings"]
        return {each["step"]: each for each in findings if each["subject"].startswith("0000:00:09.0")}

    assert driver in report()["DPDK"]["text"]
    if has_iommu:
        wait_until(lambda: "each queue has woken its worker" in report()["wake-ups"]["text"], "both queues to wake")
    assert {step: each["text"] for step, each in report().items() if each["level"] == "problem"} == {}
    assert report()["RSS"]["text"] == "2 receive queues, one for each worker"
    assert gateway.link("eth0")["polled"] == (None if has_iommu else "uio")
