"""Tests how NICs are taken from Linux and handed back, in a fake sysfs."""

import fcntl
import os
import select
import shutil
import socket
import struct
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from pyroute2 import IPRoute
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from appliance.config.model import Config, EthernetConfig, InfinibandConfig
from appliance.config.scalars import DevicePort, Driver, Guid, MacPort, NamedPort, PciPort
from appliance.core.errors import Refused, Waiting
from appliance.features.management.config import MANAGEMENT, ManagementConfig
from appliance.hardware import shared_netdev
from appliance.hardware.nic_survey import Nic
from appliance.hardware.nics import Nics
from appliance.hardware.port_types import convert_ports
from appliance.policy.binding import Binding
from tests.support.daemon.rig import CONFIG
from tests.support.system import add_adapter, add_nic, eventually, ip, sh, write_files

ADDRESS, MAC = "0000:00:09.0", "52:54:00:00:00:01"
STEERING = "module/mlx4_core/parameters/log_num_mgm_entry_size"
REGIONS = f"bus/pci/devices/{ADDRESS}/iommu_group/reserved_regions"
TUNSETIFF, PLAIN_TAP = 0x400454CA, 0x1002


def nics(sysfs):
    return Nics(sysfs, sysfs / "nics.json")


@pytest.fixture
def device(tmp_path, monkeypatch):
    """Fakes a virtio NIC, and enough of the PCI bus to react to writes to `unbind` and `drivers_probe`."""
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
    nics(tmp_path).hand_back(None, keep=[EthernetConfig("eth0", MacPort(MAC))])
    assert (device / "driver").readlink().name == "vfio-pci"
    nics(tmp_path).hand_back(None, keep=[])
    assert (device / "driver").readlink().name == "virtio-pci"


def test_a_nic_that_has_been_pulled_out_is_waited_for(tmp_path, device):
    nics(tmp_path).take(None, nic := nics(tmp_path).find(PciPort(ADDRESS)))
    shutil.rmtree(device)
    with pytest.raises(Waiting, match="which has been removed"):
        nics(tmp_path).take(None, nic)


def test_what_cannot_be_taken(tmp_path, device):
    with pytest.raises(Waiting, match=f"only {ADDRESS}"):
        nics(tmp_path).find(NamedPort("ens8"))
    disk = add_nic(tmp_path, "0000:00:02.0", "nvme")
    (disk / "class").write_text("0x010802\n")
    with pytest.raises(Waiting):
        nics(tmp_path).find(PciPort("0000:00:02.0"))
    with pytest.raises(Refused, match="ens9 is the management port"):
        nics(tmp_path).find_for(EthernetConfig("eth0", NamedPort("ens9")), MacPort(MAC))


@pytest.mark.parametrize(
    ("driver", "iommu", "files", "binding", "why"),
    [
        ("ice", True, {}, "vfio-pci", None),
        ("ice", False, {}, "uio_pci_generic", None),
        ("i40e", False, {}, "af_packet", "no IOMMU"),
        ("ixgbevf", False, {f"bus/pci/devices/{ADDRESS}/physfn": ""}, "af_packet", "no IOMMU"),
        ("ice", False, {"kernel/security/lockdown": "none [integrity]"}, "af_packet", "Secure Boot"),
        ("ice", True, {"kernel/security/lockdown": "none [integrity]"}, "vfio-pci", None),
        ("ice", False, {"kernel/security/lockdown": "[none] integrity"}, "uio_pci_generic", None),
        ("ixgbe", False, {f"bus/pci/devices/{ADDRESS}/device": "0x10fb"}, "uio_pci_generic", None),
        ("ixgbe", False, {f"bus/pci/devices/{ADDRESS}/device": "0x1563"}, "af_packet", "no IOMMU"),
        ("ixgbe", True, {f"bus/pci/devices/{ADDRESS}/device": "0x1563"}, "vfio-pci", None),
        ("ixgbevf", False, {}, "af_packet", "no IOMMU"),
        ("iavf", False, {}, "af_packet", "no IOMMU"),
        *((driver, True, {}, "vfio-pci", None) for driver in ("bnxt_en", "iavf", "igb", "vmxnet3")),
        ("ice", False, {"bus/pci/devices/0000:00:01.0/iommu_group": ""}, "af_packet", "no IOMMU"),
        ("ice", True, {REGIONS: "0xbdf6e000 0xbdf6efff direct\n0xfee00000 0xfeefffff msi"}, "af_packet", "reserves"),
        ("ice", True, {REGIONS: "0x0 0xffffff direct-relaxable\n0xfee00000 0xfeefffff msi"}, "vfio-pci", None),
        ("tg3", True, {}, "af_packet", "no driver for tg3"),
        ("mlx5_core", True, {STEERING: 10}, "mellanox", None),
        ("mlx4_core", True, {STEERING: -1}, "mellanox", None),
        ("mlx4_core", True, {STEERING: 10}, "af_packet", "without the flow steering"),
    ],
)
def test_the_best_binding_that_can_work_is_chosen(tmp_path, driver, iommu, files, binding, why):
    add_nic(tmp_path, ADDRESS, driver, [("ens9", MAC)], iommu=iommu)
    write_files(tmp_path, files)
    nic = nics(tmp_path).find(PciPort(ADDRESS))
    assert nic.binding == binding
    assert why in nic.why_slow if why else nic.why_slow is None


@pytest.mark.parametrize(("flags", "binding"), [(0x2000_1C76, "mellanox"), (0x1C76, "af_packet")])
def test_a_connectx3_is_asked_whether_it_steers_flows_whatever_its_option_says(tmp_path, monkeypatch, flags, binding):
    adapter = SimpleNamespace(query_device=lambda: SimpleNamespace(device_cap_flags=flags))
    monkeypatch.setattr("appliance.hardware.nic_survey.Context", lambda name: nullcontext({"mlx4_0": adapter}[name]))
    add_nic(tmp_path, ADDRESS, "mlx4_core", [("ens9", MAC)])
    write_files(tmp_path, {STEERING: -1, f"bus/pci/devices/{ADDRESS}/infiniband/mlx4_0/node_type": "1: CA"})
    assert nics(tmp_path).find(PciPort(ADDRESS)).binding == binding


def test_a_nic_whose_iommu_group_linux_uses_stays_with_its_driver(tmp_path, device):
    (device / "iommu_group/devices").mkdir()
    for address, driver in ("0000:00:01.0", "pcieport"), ("0000:00:09.1", "ixgbe"):
        assert nics(tmp_path).find(PciPort(ADDRESS)).binding == "vfio-pci"
        (device / "iommu_group/devices" / address).symlink_to(add_nic(tmp_path, address, driver))
    assert nics(tmp_path).find(PciPort(ADDRESS)).why_slow == "it shares its IOMMU group with 0000:00:09.1"


def test_dpdk_shares_an_x710_while_linux_has_one_of_its_ports(tmp_path, device):
    nic = nics(tmp_path).find(PciPort(ADDRESS))
    add_nic(tmp_path, "0000:00:0a.0", "i40e")
    add_nic(tmp_path, "0000:00:09.1", "vfio-pci")
    assert nics(tmp_path).probe_arguments(nic) == ADDRESS
    add_nic(tmp_path, "0000:00:09.2", "i40e")
    assert nics(tmp_path).probe_arguments(nic) == f"{ADDRESS},support-multi-driver=1"


@pytest.mark.parametrize(
    ("first_type", "ports"), [(1, "port=0,port=1"), (32, "port=1")], ids=["Ethernet", "InfiniBand"]
)
def test_a_connectx3_is_probed_with_all_its_ethernet_ports(tmp_path, first_type, ports):
    device = add_nic(tmp_path, ADDRESS, "mlx4_core", [("one", "52:54:00:00:00:02"), ("two", MAC)])
    write_files(device, {"net/one/type": first_type})
    assert nics(tmp_path).probe_arguments(nics(tmp_path).find(MacPort(MAC))) == f"{ADDRESS},{ports}"


def test_a_usb_nic_is_used_through_af_packet_and_comes_back_as_it_was(tmp_path, namespace):
    sh("ip link add usb0 type veth peer name far")
    netdev = tmp_path / "class/net/usb0"
    write_files(netdev, {"type": 1, "address": MAC, "mtu": 1500, "ifindex": ip("link show usb0")[0]["ifindex"]})
    write_files(tmp_path, {"bus/usb/drivers": "", "class/net/usb0/device/uevent": ""})
    (netdev / "device/subsystem").symlink_to(tmp_path / "bus/usb")
    nic = nics(tmp_path).find(NamedPort("usb0"))
    assert (nic.port, f"iface={nic.shared_netdev_name}," in nic.device) == (MacPort(MAC), True)
    with IPRoute() as netlink:
        nics(tmp_path).take(netlink, nic)
        assert ip(f"link show {nic.shared_netdev_name}")[0]["mtu"] == 9216
        netdev.rename(netdev.with_name(nic.shared_netdev_name))
        nics(tmp_path).hand_back(netlink, keep=[EthernetConfig("eth0", nic.port, driver=Driver.AF_PACKET)])
    assert ip("link show usb0")[0]["mtu"] == 1500


@pytest.fixture
def devlink(tmp_path, monkeypatch):
    """Fakes devlink. The fake appends its arguments to the file `called`, and fails if the file `fails` exists."""
    script = f'#!/bin/sh\necho "$@" >>{tmp_path}/called\n! cat {tmp_path}/fails >&2 2>/dev/null'
    write_files(tmp_path, {"bin/devlink": script, "called": ""})
    (tmp_path / "bin/devlink").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    return lambda: (tmp_path / "called").read_text().strip()


@pytest.mark.parametrize(
    ("link", "words"),
    [
        (EthernetConfig("eth0", PciPort("0000:05:00.0", 1)), "pci/0000:05:00.0/1 type eth"),
        (InfinibandConfig("ib0", DevicePort("mlx4_0", 2)), "pci/0000:05:00.0/2 type ib"),
        (
            EthernetConfig("eth0", PciPort(ADDRESS), more_ports=(PciPort("0000:05:00.0"),)),
            "pci/0000:05:00.0/1 type eth",
        ),
        (InfinibandConfig("ib0", Guid(1), more_ports=(DevicePort("mlx4_0", 2),)), "pci/0000:05:00.0/2 type ib"),
        (InfinibandConfig("ib0", Guid(0x0002C90300A1B2C2)), "pci/0000:05:00.0/2 type ib"),
    ],
)
def test_a_connectx3_port_is_set_to_what_the_config_uses_it_for(tmp_path, devlink, link, words):
    add_adapter(tmp_path, "0000:05:00.0", "mlx4_core", ["InfiniBand", "Ethernet"])
    with pytest.raises(Waiting, match="which has been set to"):
        raise convert_ports(tmp_path, Config((link,)))[link.name]
    assert devlink() == f"port set {words}"
    (tmp_path / "fails").write_text("Operation not supported")
    with pytest.raises(Waiting, match=r"not supported; run \"mstconfig -d 0000:05:00.0 set LINK_TYPE_P(1=2|2=1)"):
        raise convert_ports(tmp_path, Config((link,)))[link.name]


def test_a_port_that_is_not_named_or_is_needed_as_it_is_stays(tmp_path, devlink):
    add_adapter(tmp_path, "0000:05:00.0", "mlx4_core", ["Ethernet"], [("ens5", MAC)])
    assert convert_ports(tmp_path, Config((InfinibandConfig("ib0"),))) == {}
    link = InfinibandConfig("ib0", DevicePort("mlx4_0", 1))
    with pytest.raises(Refused, match="which management needs"):
        raise convert_ports(tmp_path, Config((link,), sections={MANAGEMENT: ManagementConfig(MacPort(MAC))}))["ib0"]
    with pytest.raises(Refused, match="which eth0 needs"):
        raise convert_ports(tmp_path, Config((link, EthernetConfig("eth0", NamedPort("ens5")))))["ib0"]
    bond = EthernetConfig("eth0", PciPort(ADDRESS), more_ports=(NamedPort("ens5"),))
    with pytest.raises(Refused, match="which eth0 needs"):
        raise convert_ports(tmp_path, Config((link, bond)))["ib0"]
    assert devlink() == ""


def test_no_link_is_opened_before_the_ports_of_later_links_are_converted(rig, monkeypatch):
    opened_before = []
    monkeypatch.setattr("appliance.hardware.port_types.run", lambda *_: opened_before.append([*rig.dataplane.links]))
    add_adapter(rig.directory / "sys", "0000:05:00.0", "mlx4_core", ["Ethernet", "Ethernet"])
    rig.config_file.write_text(CONFIG.replace("  ib0:\n", "  ib0:\n    port: mlx4_0/2\n"))
    rig.start(healthy=False)
    eventually(lambda: "which has been set to InfiniBand" in str(rig.json("status")["problems"]))
    assert (opened_before[0], [*rig.dataplane.links]) == ([], ["eth0"])


def test_a_later_card_gets_its_firmware_command_in_status(rig, devlink):
    add_adapter(rig.directory / "sys", "0000:05:00.1", "mlx5_core", ["InfiniBand"])
    rig.start()
    assert rig.apply('version: 1\nethernet: {eth0: {port: "05:00.1"}}').exit_code == 0
    assert 'run "mstconfig -d 0000:05:00.1 set LINK_TYPE_P2=2", and reboot' in rig.json("status")["problems"][0]
    assert devlink() == ""


def test_without_any_rules_no_service_hears_a_shared_netdev(namespace):
    def is_heard():
        os.write(wire, bytes(Ether(src="52:54:00:00:00:02", dst=MAC) / IP(src="192.0.2.9", dst="192.0.2.1") / UDP()))
        # No wait is needed, because Linux delivers the packet during the write.
        return bool(select.select([service], [], [], 0)[0])

    nic = Nic(ADDRESS, 1, "mlx5_core", "card", MAC, None, Binding.MELLANOX)
    with (
        Path("/dev/net/tun").open("r+b", 0) as tap,
        socket.socket(type=socket.SOCK_DGRAM) as service,
        IPRoute() as netlink,
    ):
        fcntl.ioctl(wire := tap.fileno(), TUNSETIFF, struct.pack("16sH22x", b"card", PLAIN_TAP))
        sh(f"ip link set card address {MAC}; ip link set lo up; ip address add 192.0.2.1 dev lo")
        sh("sysctl -q net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.default.rp_filter=0")
        service.bind(("", UDP().dport))
        [index] = netlink.link_lookup(ifname="card")
        shared_netdev.silence(netlink, nic, "card", index)
        assert not is_heard()
        shared_netdev.restore(netlink, nic, nic.shared_netdev_name, index)
        sh("ip link set card up")
        assert is_heard()


def test_a_mellanox_port_keeps_its_driver_and_is_silenced(tmp_path, namespace):
    ports = [("enp5s0", "52:54:00:00:00:02"), ("enp5s0d1", MAC)]
    device = add_nic(tmp_path, "0000:05:00.0", "mlx4_core", ports, vendor="0x15b3", iommu=False)
    sh("ip tuntap add enp5s0d1 mode tap && ip address add 192.0.2.9/24 dev enp5s0d1")
    (device / "net/enp5s0d1/ifindex").write_text(str(ip("link show enp5s0d1")[0]["ifindex"]))
    nic = nics(tmp_path).find(PciPort("0000:05:00.0", 2))
    assert nic.device == "0000:05:00.0,port=1"
    with IPRoute() as netlink:
        nics(tmp_path).take(netlink, nic)
        [shared] = ip(f"address show {nic.shared_netdev_name}")
        assert ({"UP", "NOARP"} <= set(shared["flags"]), shared["addr_info"]) == (True, [])
        assert not (device / "driver_override").exists()
        (device / "net/enp5s0d1").rename(device / "net" / nic.shared_netdev_name)
        nics(tmp_path).hand_back(netlink, keep=[])
    assert "NOARP" not in ip("link show enp5s0d1")[0]["flags"]


def test_a_nic_is_found_while_another_is_between_two_drivers(tmp_path, monkeypatch):
    """`status` looks for the management port while a link's NIC is being taken from its driver."""
    changing = add_nic(tmp_path, ADDRESS, "virtio-pci", [("ens9", MAC)])
    add_nic(tmp_path, "0000:00:0a.0", "e1000", [("ens10", "52:54:00:00:00:0a")])
    read = Path.readlink

    def unbind_and_read(link):
        (changing / "driver").unlink(missing_ok=True)
        return read(link)

    monkeypatch.setattr(Path, "readlink", unbind_and_read)
    assert nics(tmp_path).find(NamedPort("ens10")).driver == "e1000"
