"""Taking NICs and handing them back, in a made-up sysfs."""

import shutil
from pathlib import Path

import pytest
from pyroute2 import IPRoute

from appliance.config.model import MacPort, NamedPort, PciPort
from appliance.errors import Refused, Waiting
from appliance.linux.nics import Nics
from tests.unit.system import add_nic, ip, sh

ADDRESS, MAC = "0000:00:09.0", "52:54:00:00:00:01"


def nics(sysfs):
    return Nics(sysfs, sysfs / "nics.json")


@pytest.fixture
def device(tmp_path, monkeypatch):
    """A virtio NIC, and as much of the PCI bus as answers writes to `unbind` and `drivers_probe`."""
    device = add_nic(tmp_path, ADDRESS, "virtio-pci", [("ens9", MAC)], under="virtio0")
    write = Path.write_text

    def react(path, text):
        write(path, text)
        if (path.name, text) == ("unbind", ADDRESS):
            (device / "driver").unlink()
            shutil.rmtree(device / "virtio0", ignore_errors=True)
        elif (path.name, text) == ("drivers_probe", ADDRESS):
            driver = (device / "driver_override").read_text().strip() or "virtio-pci"
            (device / "driver").symlink_to(tmp_path / "bus/pci/drivers" / driver)

    monkeypatch.setattr(Path, "write_text", react)
    return device


@pytest.mark.parametrize("port", [PciPort(ADDRESS), MacPort(MAC), NamedPort("ens9")])
def test_a_nic_is_bound_still_found_after_a_restart_and_handed_back(tmp_path, device, port):
    nic = nics(tmp_path).find(port)
    nics(tmp_path).take(None, nic)
    assert (nic.device, (device / "driver").readlink().name) == (ADDRESS, "vfio-pci")
    assert nics(tmp_path).find(port) == nic
    nics(tmp_path).hand_back(None, keep=[MacPort(MAC)])
    assert (device / "driver").readlink().name == "vfio-pci"
    nics(tmp_path).hand_back(None, keep=[])
    assert (device / "driver").readlink().name == "virtio-pci"


def test_what_cannot_be_taken(tmp_path, device):
    with pytest.raises(Waiting, match=f"only {ADDRESS}"):
        nics(tmp_path).find(NamedPort("ens8"))
    disk = add_nic(tmp_path, "0000:00:02.0", "nvme")
    (disk / "class").write_text("0x010802\n")
    with pytest.raises(Waiting):
        nics(tmp_path).find(PciPort("0000:00:02.0"))
    (device / "iommu_group").rmdir()
    with pytest.raises(Refused, match="IOMMU"):
        nics(tmp_path).find(PciPort(ADDRESS))


def test_a_mellanox_port_keeps_its_driver_and_is_muted(tmp_path, namespace):
    ports = [("enp5s0", "52:54:00:00:00:02"), ("enp5s0d1", MAC)]
    device = add_nic(tmp_path, "0000:05:00.0", "mlx4_core", ports, vendor="0x15b3", iommu=False)
    sh("ip tuntap add enp5s0d1 mode tap && ip address add 192.0.2.9/24 dev enp5s0d1")
    (device / "net/enp5s0d1/ifindex").write_text(str(ip("link show enp5s0d1")[0]["ifindex"]))
    nic = nics(tmp_path).find(PciPort("0000:05:00.0", 2))
    assert nic.device == "0000:05:00.0,port=1"
    with IPRoute() as netlink:
        nics(tmp_path).take(netlink, nic)
        [muted] = ip(f"address show {nic.muted_name}")
        assert ({"UP", "NOARP"} <= set(muted["flags"]), muted["addr_info"]) == (True, [])
        assert not (device / "driver_override").exists()
        (device / "net/enp5s0d1").rename(device / "net" / nic.muted_name)
        nics(tmp_path).hand_back(netlink, keep=[])
    assert "NOARP" not in ip("link show enp5s0d1")[0]["flags"]
