"""Tests the consoles after a lost password, after a failed download, in rescue mode, and with a broken disk."""

import json
from dataclasses import replace

import pytest

from tests.lab.hardware import Disk, Hardware, Kernel
from tests.lab.machine import BOOT_TIMEOUT
from tests.lab.paths import IMAGE
from tests.lab.waiting import wait_until

from .console import (
    ASKS,
    PASSWORD,
    REFUSES,
    SHELL,
    WAITS,
    answer,
    assert_opens_with,
    assert_screen_opens_with,
    hash_of,
    log_in,
    press_enter,
    press_together,
)
from .machines import (
    BUILD,
    CONFIG,
    MANAGED,
    console,
    copy_of,
    power_on,
    put_files,
    set_grub_variables,
    sh,
    start,
    wait_for_console,
)

pytestmark = pytest.mark.slow

NO_DATA, E2FSCK_SAYS = "the data partition cannot be mounted", "Bad magic number in super-block"


def new_disk(lab, files):
    disk = copy_of(lab, IMAGE)
    put_files(f"{lab.directory / disk.file}@@1M", {"config.yaml": CONFIG} | files)
    return Hardware((disk,), gets_config=False)


def test_a_hash_on_the_fat_partition_is_the_way_back_in(lab):
    hardware = new_disk(lab, {"password_hash": "not a hash"})
    gateway = start(lab, hardware)
    said = press_enter(lab)
    assert ("openssl passwd -6" in said, "not a hash" in said, said.endswith(REFUSES)) == (True, False, True)
    gateway.guest.run("echo forgotten | passwd --stdin; touch /data/ssh/authorized_keys; rm /efi/password_hash; sync")

    stick = Disk("disk-stick.raw", "usb-storage")
    sh("cp", "--sparse=always", IMAGE, lab.directory / stick.file)
    # Give the stick a new FAT serial number, as a stick from another build would have.
    sh("mlabel", "-n", "-i", f"{lab.directory / stick.file}@@1M", "::APPLIANCE")
    start(lab, replace(hardware, disks=(stick, *hardware.disks)))
    wait_for_console(lab, 'Press Enter to run "applianctl setup"')
    answer(lab, "\r", "]: ")
    # Python misses a Ctrl-C that arrives between printing its prompt and reading. Only a program types that fast.
    wait_until(lambda: gateway.guest.run("ps -o state= -p $(pgrep -f 'applianc[t]l setup')") == "S\n", "setup to read")
    assert answer(lab, "\x03").endswith(SHELL)
    answer(lab, "openssl passwd -6 >/tmp/password_hash\r", "Password: ")
    answer(lab, f"{PASSWORD}\r", "Password: ")
    answer(lab, f"{PASSWORD}\r")
    assert "=0=" in answer(lab, "mcopy -i /dev/vda1 /tmp/password_hash :: && sync; echo =$?=\r")

    start(lab, hardware)
    assert press_enter(lab).endswith(ASKS)
    assert "Wrong password" in answer(lab, "forgotten\r")
    assert answer(lab, f"{PASSWORD}\r").endswith(SHELL)
    assert gateway.saved_config() == CONFIG

    gateway.guest.run("echo newer | passwd --stdin")
    lab.crash()
    lab.boot()
    assert_opens_with(lab, "newer")


def test_systemds_own_shells_ask_too(lab):
    hardware = new_disk(lab, {"password_hash": hash_of(PASSWORD)})
    options = "systemd.unit=emergency.target systemd.debug_shell"
    start(lab, hardware).guest.run(f"grub-editenv /efi/grub/grubenv set kernel_options='{options}'; sync")
    power_on(lab, hardware)
    log_in(lab)
    assert "=active=inactive=" in answer(lab, "printf =%s $(systemctl is-active emergency debug-shell) ''\r")
    answer(lab, "systemctl --no-block rescue\r", WAITS)
    log_in(lab)
    assert "=active=" in answer(lab, "printf =%s $(systemctl is-active rescue) ''\r")
    answer(lab, "systemctl --no-block default\r", WAITS)
    lab.wait_for_gateway(lab.gateway)
    assert lab.gateway.attempt("systemctl is-active emergency rescue debug-shell").stdout.split() == ["inactive"] * 3


def test_a_network_boot_that_cannot_fetch_its_password_stays_locked(lab):
    (lab.share / "netboot.yaml").write_text(MANAGED)
    server = "http://203.0.113.129"
    options = f"console=ttyS0 quiet appliance.config={server}/netboot.yaml appliance.password={server}/secret-path"
    kernel = Kernel(BUILD / "appliance.vmlinuz", BUILD / "appliance.initrd", options)
    gateway = start(lab, Hardware((), kernel, has_management_port=True, gets_config=False))
    said = press_enter(lab)
    assert ("404" in said, "secret-path" in said, said.endswith(REFUSES)) == (True, False, True)
    gateway.wait_for_complaint("console: cannot fetch")


def test_a_machine_with_no_serial_port_has_its_login_on_the_screen(lab):
    gateway = start(lab, replace(new_disk(lab, {"password_hash": hash_of("abc")}), serial_port=None))
    assert gateway.guest.run("cat /proc/fb") == "0 EFI VGA\n"
    assert_screen_opens_with(lab, "abc")
    assert gateway.guest.run("systemctl list-units --no-legend --state=active,activating,failed 'serial-getty@*'") == ""


def broken_disk(lab, partition):
    hardware = new_disk(lab, {})
    disk = lab.directory / hardware.disks[0].file
    table = json.loads(sh("sfdisk", "--json", disk))["partitiontable"]
    with disk.open("r+b") as file:
        file.seek(next(each["start"] for each in table["partitions"] if each["name"] == partition) * 512)
        file.write(bytes(2**20))
    return hardware


@pytest.mark.parametrize(
    ("partition", "words"), [("data", NO_DATA), ("root-a", "No slot is known to be good")], ids=["initrd", "grub"]
)
def test_a_broken_disk_leads_to_another_boot_and_to_no_prompt(lab, partition, words):
    power_on(lab, broken_disk(lab, partition))
    wait_for_console(lab, words)
    assert answer(lab, "\x03\x1bce\r", words, "grub>", "rescue>", "# ").endswith(words)
    lab.crash()


def test_the_initrds_errors_reach_the_second_serial_port(lab):
    power_on(lab, replace(broken_disk(lab, "data"), serial_port=1))
    wait_for_console(lab, NO_DATA)
    assert E2FSCK_SAYS in console(lab)
    lab.crash()


def test_a_kernel_option_moves_the_kernels_own_messages_to_the_second_serial_port(lab):
    hardware = replace(broken_disk(lab, "data"), serial_port=1)
    set_grub_variables(lab.directory / hardware.disks[0].file, "kernel_options=console=ttyS1,115200")
    power_on(lab, hardware)
    wait_for_console(lab, "trying again")
    # The kernel starts each of its lines with the time, in brackets.
    assert (console(lab).count(NO_DATA), f"] appliance: {NO_DATA}" in console(lab)) == (1, True)
    lab.crash()


def test_the_initrds_errors_reach_the_screen_and_it_hears_a_usb_keyboard(lab):
    def text_on_screen():
        """Reads the memory of a BIOS's text mode, in which each character is followed by its colour."""
        lab.gateway.tell_qemu("pmemsave", val=0xB8000, size=0x8000, filename="screen")
        return (lab.directory / "screen").read_bytes()[::2].decode("cp437")

    def answers_sysrq():
        press_together(lab, "alt", "sysrq", "h")
        return "sysrq: HELP" in text_on_screen()

    power_on(lab, replace(broken_disk(lab, "data"), has_uefi=False, serial_port=None))
    wait_until(lambda: NO_DATA in text_on_screen(), "the error on the screen", BOOT_TIMEOUT)
    assert E2FSCK_SAYS in text_on_screen()
    wait_until(answers_sysrq, "the keyboard to be heard")
    lab.crash()
