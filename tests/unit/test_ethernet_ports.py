"""Tests how applianced runs an Ethernet link's port, and what it says about it."""

import pytest

from tests.support.daemon.rig import CONFIG
from tests.support.system import add_nic, eventually, ip, sh, write_files


def finding(rig, step, subject="eth0"):
    [found] = [each for each in rig.json("doctor")["findings"] if (each["subject"], each["step"]) == (subject, step)]
    return found


def change(rig, name="eth0", **state):
    rig.dataplane.links[name] |= state
    rig.emit("link_changed", link=name)


def test_polling_is_explained_and_warned_of_only_if_interrupts_have_failed(rig):
    rig.start()
    assert (rig.json("links")[0]["polled"], finding(rig, "wake-ups")["level"]) == (None, "ok")
    change(rig, polled="driver")
    eventually(lambda: rig.json("links")[0]["polled"] == "driver")
    assert "a frame waits up to 1 ms" in finding(rig, "wake-ups")["text"]
    assert (rig.json("status")["warnings"], finding(rig, "wake-ups")["level"]) == ([], "ok")
    change(rig, polled="missed")
    eventually(lambda: "eth0: is polled, because its interrupts" in str(rig.json("status")["warnings"]))
    assert finding(rig, "wake-ups")["cause"] == "nic_driver"


def test_the_dataplane_is_told_of_uio(rig):
    add_nic(rig.directory / "sys", "0000:00:0c.0", "uio_pci_generic", iommu=False)
    rig.start()
    assert "uio" not in rig.dataplane.links["eth0"]
    for group in (rig.directory / "sys").glob("bus/pci/devices/*/iommu_group"):
        group.rmdir()
    assert rig.apply(CONFIG.replace("00:09.0", "00:0c.0")).exit_code == 0
    assert rig.dataplane.links["eth0"]["uio"]


def add_kernel_nic(rig, driver, address="0000:00:0c.0"):
    """Adds a NIC that has an interface in Linux, and returns its folder in sysfs."""
    sh("ip link add card type veth peer name far")
    device = add_nic(rig.directory / "sys", address, driver, [("card", "52:54:00:00:00:0c")], iommu=False)
    write_files(device / "net/card", {"ifindex": ip("link show card")[0]["ifindex"]})
    return device


def test_doctor_says_what_secure_boot_costs_a_nic_without_an_iommu(rig):
    add_kernel_nic(rig, "igb")
    for group in (rig.directory / "sys").glob("bus/pci/devices/*/iommu_group"):
        group.rmdir()
    write_files(rig.directory / "sys", {"kernel/security/lockdown": "none [integrity] confidentiality"})
    rig.config_file.write_text(CONFIG.replace("00:09.0", "00:0c.0"))
    rig.start()
    assert rig.dataplane.links["eth0"]["device"].startswith("net_af_packet")
    found = finding(rig, "driver")
    assert (found["level"], found["cause"]) == ("warning", "nic_driver")
    assert ("Secure Boot" in found["text"], "one worker" in found["text"], "VT-d" in found["cure"]) == (True,) * 3


WITH_VLAN = CONFIG.replace("infiniband:", '  eth1: {port: "0000:00:09.0", vlan: 7}\ninfiniband:')


@pytest.mark.parametrize("is_running", [True, False], ids=["while it runs", "while it is down"])
def test_all_links_of_a_lost_port_are_removed_and_then_added_again(rig, is_running):
    rig.config_file.write_text(WITH_VLAN)
    rig.start()
    if not is_running:
        rig.stop()
    rig.dataplane.calls.clear()
    for name in "eth0", "eth1":
        rig.dataplane.links[name] |= {"up": False, "failure": "reset"}
    if is_running:
        rig.emit("link_changed", link="eth0")
    else:
        rig.start(healthy=False)
    eventually(lambda: len(rig.calls("AddLink")) == 2)
    rig.wait_until_healthy()
    assert [method for method, _ in rig.calls("AddLink", "RemoveLink")] == ["RemoveLink"] * 2 + ["AddLink"] * 2
    eventually(lambda: "192.0.2.0/24" in rig.dataplane.routes)


def test_a_bond_says_how_to_get_a_lost_port_back(rig):
    add_nic(rig.directory / "sys", "0000:00:0c.0", "vfio-pci")
    rig.config_file.write_text(CONFIG.replace('"0000:00:09.0"', '["00:09.0", "00:0c.0"]\n    bond: lacp'))
    rig.start()
    change(rig, bond=["failed", "active"])
    eventually(lambda: "0000:00:09.0 of the bond was removed or reset; once" in str(rig.json("status")["problems"]))
    assert not rig.calls("RemoveLink")
