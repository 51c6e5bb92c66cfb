"""Makes disks, boots them, and checks that the result works as a gateway."""

import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.lab.errors import NoAnswer
from tests.lab.gateway import Gateway
from tests.lab.hardware import Disk, Hardware
from tests.lab.machine import BOOT_TIMEOUT
from tests.lab.paths import CHECKOUT, DEFAULT_CONFIG
from tests.lab.topology import CONNECTED, CROSSINGS, ETHERNET
from tests.lab.waiting import wait_until

BUILD = CHECKOUT / "build"
CONFIG = DEFAULT_CONFIG.read_text()
MANAGED = CONFIG + 'management: {port: "00:0a.0"}\n'
MANAGEMENT_ADDRESS = "203.0.113.2"
TRUSTING = "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR -o BatchMode=yes"


def sh(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_of(lab, source, device="virtio-blk-pci", controller=None):
    name = f"disk-copy{source.suffix}"
    lab.crash()
    sh("cp", "--sparse=always", source, lab.directory / name)
    return Disk(name, device, controller)


def blank(lab, name, size, device, controller=None):
    with (lab.directory / f"disk-{name}").open("wb") as file:
        file.truncate(size)
    return Disk(f"disk-{name}", device, controller)


def put_files(volume, files):
    """Writes the files to a FAT volume. `volume` has the syntax of mtools' -i option."""
    with tempfile.TemporaryDirectory() as directory:
        for name, text in files.items():
            Path(directory, name).write_text(text)
        sh("mcopy", "-i", volume, *Path(directory).iterdir(), "::")


def set_grub_variables(disk, *settings):
    with tempfile.TemporaryDirectory() as directory:
        sh("mcopy", "-i", f"{disk}@@1M", "::grub/grubenv", directory)
        sh("grub-editenv", f"{directory}/grubenv", "set", *settings)
        sh("mcopy", "-o", "-i", f"{disk}@@1M", f"{directory}/grubenv", "::grub")


def cidata(lab, files):
    disk = blank(lab, "cidata", 2**20, "virtio-blk-pci")
    sh("mkfs.vfat", "-n", "CIDATA", lab.directory / disk.file)
    put_files(lab.directory / disk.file, files)
    return disk


def make_key(lab):
    """Returns the public half of an ssh key. The private half is /run/key in the guest that runs the hosts."""
    return lab.hosts.run("test -f /run/key || ssh-keygen -qt ed25519 -N '' -f /run/key; cat /run/key.pub")


def seeded(lab, image, hostname):
    """Returns a machine with a copy of the image, and a cidata volume with a host name, an ssh key and MANAGED."""
    user_data = f"#cloud-config\nssh_authorized_keys:\n  - {make_key(lab)}"
    seeds = {"config.yaml": MANAGED, "meta-data": f"local-hostname: {hostname}\n", "user-data": user_data}
    return Hardware((copy_of(lab, image), cidata(lab, seeds)), has_management_port=True, gets_config=False)


def ssh(lab, source, address, command="hostname", options="-i /run/key", patience=120, user="root"):
    client = f"ssh {TRUSTING} -o ConnectTimeout={patience} {options}"
    return lab.hosts.attempt(f"ip netns exec {source} {client} {user}@{address} {command}")


def scan(hosts, source, address, ports):
    """Returns the ports that answer a SYN at all, whether they are open or closed."""
    options = f"-n -Pn --send-ip --disable-arp-ping -sS -p {ports} --max-retries 0 --min-rate 3000" + " -6" * (
        ":" in address
    )
    report = hosts.run(source, f"nmap {options} -oG - {address}")
    assert "1 host up" in report
    return re.findall(r"(\d+)/(?:open|closed)/", report) + re.findall(r"Ignored State: closed", report)


def start(lab, hardware):
    lab.crash()
    lab.hardware = hardware
    lab.boot()
    return Gateway(lab)


def power_on(lab, hardware):
    """Starts the gateway without waiting for the lab's agent."""
    lab.crash()
    lab.hardware = hardware
    lab.start_gateway(lab.gateway)


class SharedBoot:
    """Shares one gateway between many tests, and boots it again only if a test has stopped or replaced it."""

    def __init__(self, lab, prepare):
        """`prepare` is a function that makes the gateway's disks and returns its hardware."""
        self._lab, self._prepare = lab, prepare
        self._hardware = self._gateway = None

    def _is_running(self):
        return self._lab.hardware is self._hardware and self._lab.gateway.qemu.pid

    def gateway(self):
        if not self._is_running():
            self._hardware = self._prepare()
            self._gateway = start(self._lab, self._hardware)
        return self._gateway

    @contextmanager
    def lend(self):
        """Lends the gateway to a test. It must have booted with the config MANAGED, which is restored afterwards."""
        self.gateway().first_config = MANAGED
        self._gateway.wait_until_healthy()
        leased = [f"{MANAGEMENT_ADDRESS}/25"]
        wait_until(lambda: self._gateway.status()["management"]["addresses"] == leased, "the management port's lease")
        yield self._gateway
        if self._is_running():
            self._gateway.restore_config()


def ask_across_reboots(lab, command):
    """Returns the command's output, or an empty string while the gateway is rebooting."""
    try:
        return lab.gateway.attempt(command, timeout=20).stdout
    except NoAnswer:
        return ""


def reboot_by(gateway, command):
    """Runs a command that reboots the gateway, and returns its output once the gateway is up again."""
    read_boot = "cat /proc/sys/kernel/random/boot_id"
    before = gateway.guest.run(read_boot)
    said = gateway.guest.run(command, timeout=BOOT_TIMEOUT)
    wait_until(lambda: ask_across_reboots(gateway.lab, read_boot) not in {"", before}, "a reboot", BOOT_TIMEOUT)
    return said


def console(lab):
    return lab.gateway.console.read_text(errors="replace")


def wait_for_console(lab, words):
    wait_until(lambda: words in console(lab), f'the console to say "{words}"', BOOT_TIMEOUT)


def assert_forwards(gateway, hosts):
    gateway.wait_until_healthy()
    hosts.guest.run("/opt/forget")
    hosts.wait_until_reachable()
    assert hosts.ping(ETHERNET, CONNECTED.ipv4, 9000).status == 0
    assert hosts.guest.attempt(f"ip netns exec {ETHERNET} ping -c 1 -W 60 -s 30000 {CONNECTED.ipv4}").status == 0
    for source, destination in CROSSINGS:
        report = hosts.tcp(source, destination, size=300_000)
        assert report["received"] == report["sent"]
    assert gateway.guest.run("systemctl list-units --failed --no-legend") == ""
