"""The image boots into a working gateway by itself, and keeps what it should across a power cut."""

from tests.lab.gateway import SERVICES
from tests.lab.topology import CONNECTED, DATAGRAM, ENHANCED, ETHERNET


def test_it_boots_through_uefi_with_no_failed_unit(gateway):
    gateway.guest.run("test -d /sys/firmware/efi")
    assert gateway.guest.run("systemctl list-units --failed --no-legend") == ""
    assert gateway.guest.run(f"systemctl is-active {SERVICES}").split() == ["active", "active"]


def test_the_disk_has_two_slots_and_a_data_partition(gateway):
    assert gateway.guest.run("lsblk -nro PARTLABEL /dev/vda").split() == ["esp", "root-a", "root-b", "data", "bios"]
    assert gateway.guest.run("findmnt -no PARTLABEL /").split() == ["root-a"]
    assert gateway.guest.run("findmnt -no PARTLABEL --target /etc/appliance/config.yaml").split() == ["data"]
    assert "Read-only" in gateway.guest.attempt("touch /etc/new").stderr


def test_the_dataplane_has_the_nic_and_hugepages(gateway):
    assert gateway.guest.run("readlink /sys/bus/pci/devices/0000:00:09.0/driver").strip().endswith("/vfio-pci")
    total, free = gateway.guest.run("cat /sys/kernel/mm/hugepages/hugepages-2048kB/{nr,free}_hugepages").split()
    assert int(free) < int(total)


def test_the_kernels_ipoib_and_cm_stay_out(gateway):
    for module in ("ib_ipoib", "ib_cm", "rdma_cm"):
        assert gateway.guest.attempt(f"modprobe {module}").status != 0
        gateway.guest.run(f"test ! -e /sys/module/{module}")


def test_the_image_holds_no_password_and_no_key(gateway):
    assert set(gateway.guest.run("cut -d: -f2 /etc/shadow").split()) <= {"*", "!", "!*"}
    assert gateway.guest.run("find /etc /root -name 'ssh_host_*' -o -name 'authorized_keys*'") == ""


def test_a_change_the_journal_and_the_machine_id_survive_a_power_cut(lab, gateway, hosts):
    machine_id = gateway.guest.run("cat /etc/machine-id")
    gateway.guest.run("echo 'before the power cut' | systemd-cat -t test && journalctl --sync")
    gateway.ctl(f"set-mtu {CONNECTED.ipv4} 1500")

    lab.crash()
    lab.boot()
    gateway.wait_until_healthy()
    hosts.wait_until_reachable()

    assert hosts.mss(ETHERNET, CONNECTED) == (1460, 1460)
    assert hosts.mss(ETHERNET, DATAGRAM) == (2004, 8960)
    assert hosts.mss(ETHERNET, ENHANCED) == (2004, 2004)
    assert gateway.guest.run("cat /etc/machine-id") == machine_id
    assert "before the power cut" in gateway.guest.run("journalctl --boot=-1 --output=cat --identifier=test")
