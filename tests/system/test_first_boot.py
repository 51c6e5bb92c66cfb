"""Tests the first boot of a gateway from the qcow2 image and a cidata volume."""

import re

import pytest

from tests.lab.gateway import SERVICES
from tests.lab.topology import ENHANCED, ETHERNET, GATEWAY_ETHERNET, GATEWAY_INFINIBAND
from tests.lab.waiting import wait_until

from .console import (
    ASKS,
    ASKS_AGAIN,
    ASKS_NEW,
    PASSWORD,
    REFUSES,
    SHELL,
    answer,
    assert_screen_opens_with,
    log_out,
    press_enter,
)
from .machines import MANAGEMENT_ADDRESS, assert_forwards, console, scan, ssh, wait_for_console


def test_it_boots_through_uefi_takes_its_config_and_forwards(gateway, hosts):
    gateway.guest.run("test -d /sys/firmware/efi")
    assert_forwards(gateway, hosts)
    assert gateway.link("eth0")["binding"] == "vfio-pci"


def test_udev_leaves_the_adapter_its_name_and_the_pci_address_names_its_port_too(gateway):
    assert gateway.guest.run("udevadm settle; ls /sys/bus/pci/devices/0000:00:08.0/infiniband") == "lab0\n"
    for name in "lab0/1", "00:08.0":
        gateway.apply(gateway.first_config.replace(GATEWAY_INFINIBAND.guid, name))
        gateway.wait_until_healthy()


def test_secure_boot_is_on_and_the_kernel_takes_only_signed_modules(gateway):
    assert gateway.guest.run("mokutil --sb-state") == "SecureBoot enabled\n"
    assert "[integrity]" in gateway.guest.run("cat /sys/kernel/security/lockdown")
    # This cuts off the mark that ends a signature.
    unsigned = gateway.guest.attempt("head -c -28 /mnt/labib.ko >/run/unsigned.ko; insmod /run/unsigned.ko")
    assert "Key was rejected" in unsigned.stderr


def test_ssh_takes_the_given_key_and_nothing_else(lab, gateway):
    assert ssh(lab, "desk", MANAGEMENT_ADDRESS).stdout == "gateway-7\n"
    assert "Permission denied (publickey)." in ssh(lab, "desk", MANAGEMENT_ADDRESS, options="").stderr


def test_the_data_partition_has_grown(gateway):
    assert int(gateway.guest.run("findmnt -bno SIZE /data")) > 5.5 * 2**30


def test_the_console_shows_addresses_health_and_the_host_key(lab, gateway):
    fingerprint = gateway.guest.run("ssh-keygen -lf /data/ssh/host_ed25519_key.pub").split()[1]
    for words in ("gateway-7: IPoIB gateway", "Health: ok", "192.0.2.1/24", f"{MANAGEMENT_ADDRESS}/25", fingerprint):
        wait_for_console(lab, words)


def test_the_console_is_locked_until_passwd_has_run_over_ssh(lab, gateway):
    assert 'log in by ssh, and run "passwd"' in press_enter(lab)
    assert answer(lab, "\x03\x1c\x1a\x04").endswith(REFUSES)
    (lab.share / "typed").write_text(f"{PASSWORD}\n" * 2)
    assert ssh(lab, "desk", MANAGEMENT_ADDRESS, "passwd </mnt/typed").status == 0

    assert press_enter(lab).endswith(ASKS)
    assert answer(lab, "\x04").endswith(REFUSES)
    assert press_enter(lab).endswith(ASKS)
    assert "Wrong password" in answer(lab, "guess\r")
    assert answer(lab, f"{PASSWORD}\r").endswith(SHELL)
    log_out(lab)
    wait_until(lambda: "wrong password" in gateway.guest.run("journalctl -t appliance-console"), "a line in the log")
    assert gateway.guest.attempt("grep -rlF -f /mnt/typed /data").stdout == ""
    assert PASSWORD not in console(lab)
    as_observer = "setpriv --reuid observer --regid appliance --clear-groups"
    assert "Authentication failure" in gateway.guest.attempt(f"{as_observer} su -c id </mnt/typed").stderr
    assert "only root" in gateway.guest.attempt(f"{as_observer} passwd </mnt/typed").stderr


def test_without_a_password_or_a_key_status_warns_and_the_console_asks_for_a_new_one(lab, gateway):
    gateway.guest.run("rm -f /data/password_hash; cd /data/ssh; cp authorized_keys /run; : >authorized_keys")
    try:
        assert "console: it has no password" in gateway.complaints()
        assert press_enter(lab).endswith(ASKS_NEW)
        assert answer(lab, f"{PASSWORD}\r").endswith(ASKS_AGAIN)
        assert answer(lab, f"{PASSWORD}\r").endswith(SHELL)
        log_out(lab)
        assert "console:" not in gateway.complaints()
    finally:
        gateway.guest.run("cp /run/authorized_keys /data/ssh")


def test_the_screen_asks_for_the_password_too(lab, gateway):
    gateway.guest.run("echo abc | passwd --stdin")
    assert_screen_opens_with(lab, "abc")


def test_magic_sysrq_can_neither_kill_a_process_nor_show_memory(gateway):
    dumps, signals, mask = 8, 64, int(gateway.guest.run("sysctl -n kernel.sysrq"))
    assert (mask != 1, mask & (dumps | signals)) == (True, 0)


def test_both_services_are_confined(gateway):
    net_admin, net_raw, ipc_lock = 1 << 12, 1 << 13, 1 << 14
    for unit, capabilities in zip(SERVICES.split(), (net_admin | net_raw | ipc_lock, net_admin | net_raw), strict=True):
        pid = gateway.unit(unit, "MainPID")
        status = dict(re.findall(r"(\w+):\t(.*)", gateway.guest.run(f"cat /proc/{pid}/status")))
        assert (int(status["CapBnd"], 16), status["NoNewPrivs"], status["Seccomp"]) == (capabilities, "1", "2")
        inside = f"echo $$ >/sys/fs/cgroup/system.slice/{unit}/cgroup.procs; exec nsenter --mount --target {pid}"
        assert "not permitted" in gateway.guest.attempt(f"{inside} head -c 1 /dev/appliance/data").stderr
        assert "Read-only" in gateway.guest.attempt(f"{inside} touch /var/new").stderr
        assert gateway.guest.attempt(f"{inside} cat /data/ssh/host_ed25519_key").stdout == ""


@pytest.mark.parametrize("ports", ["1-1024,5355,8443,9100,9470", pytest.param("1-65535", marks=pytest.mark.slow)])
def test_a_port_scan_from_both_links_finds_nothing(gateway, hosts, ports):
    for source in (ETHERNET, ENHANCED):
        for address in (own.address(version) for own in (GATEWAY_ETHERNET, GATEWAY_INFINIBAND) for version in (4, 6)):
            assert hosts.ping(source, address).status == 0
            assert scan(hosts, source, address, ports) == []


def test_only_ssh_and_the_dhcp_client_listen_at_all(gateway):
    listening = [line.split() for line in gateway.guest.run("ss -Hlntup").splitlines()]
    assert {(each[0], each[4].rpartition(":")[2]) for each in listening if "timesyn" not in each[-1]} <= {
        ("tcp", "22"),
        ("udp", "68"),
        ("udp", "546"),
    }


def test_in_band_management_opens_ssh_on_that_link_alone(lab, gateway, hosts):
    gateway.apply(gateway.first_config.replace("management: {", "management: {in_band: eth0, "))
    try:
        assert scan(hosts, ETHERNET, GATEWAY_ETHERNET.ipv4, "1-100") == ["22"]
        assert scan(hosts, ENHANCED, GATEWAY_ETHERNET.ipv4, "1-100") == []
        assert ssh(lab, ETHERNET, GATEWAY_ETHERNET.ipv6).stdout == "gateway-7\n"
    finally:
        gateway.restore_config()


@pytest.mark.slow
def test_a_link_changes_its_driver_while_it_runs(gateway, hosts):
    gateway.apply(gateway.first_config.replace("    mtu: 9000", "    mtu: 9000\n    driver: af_packet"))
    assert gateway.link("eth0")["binding"] == "af_packet"
    assert_forwards(gateway, hosts)
    gateway.restore_config()
    assert gateway.link("eth0")["binding"] == "vfio-pci"
    assert_forwards(gateway, hosts)
