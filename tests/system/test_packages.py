"""A plain Debian 13 machine becomes the gateway, from the Debian packages or by pip."""

import re
import shutil
import sys

import pytest

from appliance.core.errors import END_KERNEL_IPOIB
from tests.lab.gateway import SERVICES
from tests.lab.hardware import Hardware, Kernel
from tests.lab.paths import BUILT
from tests.lab.waiting import wait_until

from .machines import BUILD, CHECKOUT, CONFIG, assert_forwards, copy_of, sh, start

NETWORK = """
    ip -brief address; ip route show table all | sed 's/ expires.*//'; ip rule; nft list ruleset
    readlink /sys/bus/pci/devices/0000:00:09.0/driver"""
SETTINGS = "sysctl -a --pattern '^net.(ipv4|ipv6).(conf.all|neigh.default|ip_forward)'"
LOGIN = "systemctl cat getty@ serial-getty@ emergency rescue debug-shell; grep ^root: /etc/shadow; type -a passwd"
FILES = "find / -xdev -iname '*appliance*'"


def boot_debian(lab, name):
    sh("make", "--silent", "-C", CHECKOUT, f"build/lab/{name}.img")
    options = "console=ttyS0 quiet intel_iommu=on iommu=pt"
    kernel = Kernel(BUILT / "vmlinuz", BUILT / "debian-initrd.img", options)
    gateway = start(lab, Hardware((copy_of(lab, BUILT / f"{name}.img"),), kernel, gets_config=False))
    add_own_network(gateway)
    return gateway


def add_own_network(gateway):
    gateway.guest.run("ip link add own type dummy && ip link set own address 02:00:00:00:00:77 up")
    gateway.guest.run("ip address add 203.0.113.77/24 dev own")
    wait_until(lambda: not gateway.guest.run("ip -6 address show tentative"), "its own network")


def wait_for_services(gateway):
    wait_until(lambda: gateway.status().get("ready"), "both services")


def follow_cure(gateway, complaint):
    [cure] = re.findall('"(modprobe .*)"', complaint)
    gateway.guest.run(cure)


@pytest.mark.parametrize("lives_on", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["new", "upgraded"])
def test_the_packages_wait_for_a_config_forward_and_remove_cleanly(lab, hosts, lives_on):
    gateway = boot_debian(lab, "debian-for-deb")
    network, settings = gateway.guest.run(NETWORK), gateway.guest.run(SETTINGS)
    login = gateway.guest.run(LOGIN)
    shutil.rmtree(lab.share / "deb", ignore_errors=True)
    shutil.copytree(BUILD / "deb", lab.share / "deb")
    gateway.guest.run("dpkg --install /mnt/deb/*.deb")
    wait_for_services(gateway)
    assert (gateway.guest.run(NETWORK), gateway.guest.run(SETTINGS)) == (network, settings)

    # Linux's own IPoIB interface takes the link's name only where udev leaves it alone, as with net.ifnames=0.
    gateway.guest.run("modprobe ib_ipoib && udevadm settle && ip link set ibp0s8 name ib0")
    assert END_KERNEL_IPOIB in gateway.guest.attempt(f"applianctl config apply {gateway.hand_in(CONFIG)}").stderr
    gateway.guest.run("ip link set ib0 name ibp0s8")
    gateway.apply(CONFIG)
    follow_cure(gateway, gateway.complaints())
    assert_forwards(gateway, hosts)
    assert gateway.guest.attempt("modprobe ib_ipoib").status != 0
    assert (gateway.guest.run(LOGIN), "console" in gateway.complaints()) == (login, False)
    assert "installed from packages" in gateway.guest.attempt("applianctl factory-reset --yes").stderr
    if lives_on:
        gateway.guest.run("dpkg --install /mnt/deb/*.deb && sync")
        assert_forwards(gateway, hosts)
        lab.crash()
        lab.boot()
        add_own_network(gateway)
        assert_forwards(gateway, hosts)

    gateway.guest.run("dpkg --purge appliance appliance-dataplane && udevadm settle")
    assert sorted(gateway.guest.run(NETWORK).splitlines()) == sorted(network.splitlines())
    assert gateway.guest.run(f"{FILES}; cat /proc/sys/vm/nr_hugepages") == "0\n"
    assert gateway.guest.attempt("pgrep appliance").status == 1


@pytest.mark.slow
def test_pip_makes_a_gateway_from_a_git_url_and_the_listed_packages(lab, hosts):
    gateway = boot_debian(lab, "debian-with-pip")
    gateway.guest.run(f"systemctl enable --now {SERVICES}")
    wait_for_services(gateway)
    gateway.guest.run("modprobe --remove ib_ipoib; modprobe ib_cm")
    gateway.apply(CONFIG)
    follow_cure(gateway, gateway.complaints())
    assert_forwards(gateway, hosts)
    assert gateway.guest.run("command -v applianctl") == "/usr/local/bin/applianctl\n"


@pytest.mark.slow
def test_the_wheel_works_in_a_virtual_environment(tmp_path):
    sh("make", "--silent", "-C", CHECKOUT, "wheel")
    sh(sys.executable, "-m", "venv", tmp_path)
    sh(tmp_path / "bin/pip", "install", *BUILD.glob("wheel/*.whl"))
    assert "is valid" in sh("bin/applianctl", "config", "check", "-", input=CONFIG, cwd=tmp_path)
    assert sh("bin/applianced", "--version", cwd=tmp_path) == sh("bin/applianctl", "--version", cwd=tmp_path)
    assert "--buffers" in sh("bin/appliance-dataplane", "--help", cwd=tmp_path)
