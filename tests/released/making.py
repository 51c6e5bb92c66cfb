"""Uses the product as an administrator would, to bring its disk into each state that is kept as a sample."""

import contextlib
import os
import subprocess
from pathlib import Path
from unittest.mock import patch

from scapy.layers.dhcp import BOOTP, DHCP
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from tests.released import gateway, journal
from tests.released.machine import BUILDS, boot_into
from tests.released.programs import applianctl, run_trial, run_unit
from tests.support.dataplane.process import own_network
from tests.support.system import eventually, open_tap, sh, write_files

CONFIG = """\
version: 1
ethernet:
  eth0:
    port: "0000:03:00.0"
    mtu: 1500  # as the switch has it
    addresses: [192.0.2.1/24, "2001:db8:e::1/64"]
infiniband:
  ib0:
    addresses: [198.51.100.1/24]
"""
DHCP_SERVER = """\
dhcp:
  eth0: {range: 192.0.2.100-199}
  ib0:
    range: 198.51.100.100-199
    leases: [{match: "0x0002c90300a1b2c3", address: 198.51.100.11, name: node11}]
"""
PAIR = "redundancy: {id: 51, addresses: [192.0.2.9, 198.51.100.9], priority: 150, standby: %s}\n"


def _apply(text, options=""):
    Path("new.yaml").write_text(text)
    applianctl(f"config apply new.yaml {options}")


@contextlib.contextmanager
def _first_boot(config, **environment):
    # image/build sets the same variables.
    sh('grub-editenv /efi/grub/grubenv set ORDER="a b" a_OK=1 a_TRY=0 b_OK=0 b_TRY=0 proven=a')
    gateway.CONFIG.write_text(config)
    with gateway.booted(**environment):
        gateway.wait_until_up()
        yield


def provisioned():
    keys = {"authorized_keys": "ssh-ed25519 AAAA root@example.org", "observer_keys": "ssh-ed25519 BBBB monitor"}
    write_files(Path("/efi"), {"config.yaml": CONFIG.rstrip(), "hostname": "gw1", **keys})
    assert run_unit("appliance-provision").status == 0


def in_service():
    """Leaves a disk that has DHCP leases, and a history with every kind of change."""
    with _first_boot(CONFIG, **journal.UNDER_SYSTEMD):
        applianctl("set-mtu ib0 9000")
        _apply(CONFIG + DHCP_SERVER, "--confirm-within 5m")
        applianctl("confirm")
        with patch.dict(os.environ, VISUAL="echo 'mss: translate  # for the hall in Zürich' >>"):
            applianctl("config edit")
        gateway.CONFIG.write_text(f"{CONFIG}# This edit never ran.\n")
        applianctl("config rollback")
        applianctl("set-mtu 198.51.100.10-20 1500")
        applianctl("set-mode ib0 datagram --confirm-within 1")
        eventually(lambda: not gateway.status()["unconfirmed"])
        applianctl("set-mode 0x0002c90300a1b2c3 connected")
        _give_leases(eventually(lambda: next(gateway.RUN.glob("*dnsmasq.conf"), None)))


def _give_leases(dnsmasq_config):
    """Has dnsmasq give leases to one host on Ethernet, and to three on InfiniBand that send only a client ID."""
    Path("/var/lib/appliance-dnsmasq").mkdir(parents=True)
    with own_network():
        ethernet, infiniband = open_tap("eth0"), open_tap("ib0")
        for name, address in ("eth0", "192.0.2.1/24"), ("ib0", "198.51.100.1/24"):
            sh(f"ip address add {address} dev {name} && ip link set {name} up")
        with subprocess.Popen(["dnsmasq", "--no-daemon", "--no-ping", f"--conf-file={dnsmasq_config}"]) as server:
            eventually(lambda: sh("ss -Hlun sport 67"))
            _lease(ethernet, {"chaddr": bytes.fromhex("525400123456")}, ("hostname", "printer"))
            for identifier in "200002c90300a1b2c3", "ff000000000002000002c9000002c90300a1b2c4", "ff0102030405":
                _lease(infiniband, {"htype": 32, "hlen": 0}, ("client_id", bytes.fromhex(identifier)))
            eventually(lambda: len(applianctl("leases")) == 4)
            server.kill()


def _lease(tap, hardware, option):
    def answer():
        with contextlib.suppress(BlockingIOError):
            return frame if DHCP in (frame := Ether(os.read(tap, 2000))) else None

    def ask(kind, *more):
        header = Ether(src="52:54:00:12:34:56", dst="ff:ff:ff:ff:ff:ff") / IP(src="0.0.0.0", dst="255.255.255.255")
        options = DHCP(options=[("message-type", kind), option, *more, "end"])
        os.write(tap, bytes(header / UDP(sport=68, dport=67) / BOOTP(flags="B", **hardware) / options))
        return eventually(answer)

    offer = ask("discover")
    ask("request", ("requested_addr", offer.yiaddr), ("server_id", offer[IP].src))


def pending():
    with _first_boot(CONFIG):
        applianctl("set-mtu 198.51.100.11 1500")
        applianctl("set-mode ib0 datagram --confirm-within 2h")


def drained():
    with _first_boot(CONFIG + PAIR % "off"):
        applianctl("drain")


def standby():
    with _first_boot(CONFIG):
        _apply(CONFIG + PAIR % "on")


def upgrade_next():
    with _first_boot(CONFIG):
        sh('grub-editenv /efi/grub/grubenv set kernel_options="isolcpus=2-5"')
        Path("bundle").write_text(BUILDS["b"])
        applianctl("upgrade bundle --no-reboot")
        return gateway.status()


def upgrade_on_trial():
    status = upgrade_next()
    sh("grub-editenv /efi/grub/grubenv set b_TRY=1")  # image/grub.cfg sets this when it boots a new slot.
    boot_into("b")
    return status


def upgrade_passed():
    assert run_trial(upgrade_on_trial()).status == 0


def upgrade_failed():
    assert run_trial(upgrade_on_trial() | {"ready": False}).status == 1
    boot_into("a")


GATEWAYS = in_service, pending, drained, standby
IMAGES = provisioned, upgrade_next, upgrade_on_trial, upgrade_passed, upgrade_failed
