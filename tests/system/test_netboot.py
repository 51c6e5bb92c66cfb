"""Tests a network boot, which runs from memory, on a machine whose NIC has no driver in the dataplane."""

from dataclasses import replace

import pytest

from tests.lab.hardware import MANAGEMENT_MAC, Hardware, Kernel
from tests.lab.topology import CONNECTED, ETHERNET, GATEWAY_ETHERNET
from tests.lab.waiting import wait_until

from .console import PASSWORD, assert_opens_with, hash_of
from .machines import BUILD, MANAGED, MANAGEMENT_ADDRESS, SharedBoot, assert_forwards, blank, make_key, ssh, start


def prepare(lab):
    (lab.share / "netboot.yaml").write_text(MANAGED)
    (lab.share / "netboot.keys").write_text(make_key(lab))
    (lab.share / "netboot.hash").write_text(hash_of(PASSWORD))
    options = (
        "console=ttyS0 quiet intel_iommu=on systemd.hostname=netbooted"
        " appliance.config=http://servers.example/netboot.yaml appliance.keys=http://203.0.113.129/netboot.keys"
        " appliance.password=http://203.0.113.129/netboot.hash"
        f" BOOTIF=01-{MANAGEMENT_MAC.replace(':', '-')}"
    )
    disk = blank(lab, "4k", 4 * 2**30, "virtio-blk-pci,logical_block_size=4096,physical_block_size=4096")
    kernel = Kernel(BUILD / "appliance.vmlinuz", BUILD / "appliance.initrd", options)
    return Hardware((disk,), kernel, nic="e1000e", has_management_port=True, gets_config=False)


@pytest.fixture(scope="module")
def netboot(lab):
    return SharedBoot(lab, lambda: prepare(lab))


@pytest.fixture
def gateway(netboot):
    with netboot.lend() as gateway:
        yield gateway


def test_it_fetches_its_config_and_forwards_through_af_packet(lab, gateway, hosts):
    assert_forwards(gateway, hosts)
    assert gateway.saved_config() == MANAGED
    assert (gateway.link("eth0")["driver"], gateway.link("eth0")["port"]) == ("net_af_packet", "0000:00:09.0")
    assert "eth0: runs through AF_PACKET" in gateway.complaints()
    assert ssh(lab, "desk", MANAGEMENT_ADDRESS).stdout == "netbooted\n"


def test_the_console_asks_for_the_fetched_password(lab, gateway):
    assert_opens_with(lab)
    assert "until this boot ends" in gateway.guest.run("echo other | passwd --stdin")


def test_linux_does_not_hear_the_nic_beside_the_twin(lab, gateway, hosts):
    assert "duplicates" not in hosts.run(ETHERNET, f"ping -c 3 -i 0.2 -w 60 {GATEWAY_ETHERNET.ipv4}")
    assert "timed out" in ssh(lab, ETHERNET, GATEWAY_ETHERNET.ipv4, patience=3).stderr


def test_the_link_follows_the_cable(lab, gateway, hosts):
    lab.ethernet_cable(False)
    gateway.wait_for_complaint("no carrier")
    lab.ethernet_cable(True)
    gateway.wait_until_healthy()
    hosts.wait_until_reachable()


def test_a_vlan_works_too(lab, gateway, hosts):
    tagged = "ethernet:\n  eth7: {port: '00:09.0', vlan: 7, addresses: 198.18.7.1/24}"
    gateway.apply(MANAGED.replace("ethernet:", tagged))
    hosts.run(ETHERNET, f"ip link add link {ETHERNET.interface} vlan7 up type vlan id 7")
    try:
        hosts.run(ETHERNET, "ip address add 198.18.7.10/24 dev vlan7")
        assert hosts.ping(CONNECTED, "198.18.7.10", 1500).status == 0
    finally:
        hosts.run(ETHERNET, "ip link delete vlan7")


def test_a_change_says_that_it_will_not_last(gateway):
    assert "the change ends with this boot" in gateway.guest.run(f"applianctl set-mtu {CONNECTED.ipv4} 9000")
    assert gateway.ctl(f"set-mtu {CONNECTED.ipv4} auto")["persists"] is False
    assert "runs from memory" in gateway.guest.attempt("applianctl upgrade /mnt/netboot.yaml").stderr


def test_the_nic_goes_back_to_linux_as_it_was(gateway):
    gateway.apply("version: 1\n")
    shown = wait_until(lambda: gateway.guest.attempt("ip link show enp0s9").stdout, "the NIC's own name")
    assert "<BROADCAST,MULTICAST> mtu 1500" in shown


@pytest.mark.slow
def test_it_installs_itself_on_a_disk_with_4k_sectors(lab, gateway, hosts):
    gateway.ctl("install --yes /dev/vda")
    installed = start(lab, replace(lab.hardware, kernel=None))
    assert installed.ctl("version")["form"] == "disk"
    assert_forwards(installed, hosts)
