"""Upgrades a gateway from the first release to the current build, and then undoes the upgrade."""

import pytest

from tests.lab.gateway import CONFIG as CONFIG_FILE
from tests.lab.paths import BUILT
from tests.lab.topology import CONNECTED, DATAGRAM, ENHANCED, ETHERNET

from .machines import (
    CHECKOUT,
    MANAGED,
    MANAGEMENT_ADDRESS,
    assert_forwards,
    reboot_by,
    seeded,
    sh,
    ssh,
    start,
)
from .upgrading import UPGRADE, slots, wait_until_proven

pytestmark = pytest.mark.slow

RELEASE = "a6a7f3e"
DENIED_PORT = 25
SITE = f"""{MANAGED}# The site's own comment.
routes: [{{to: 198.18.0.0/15, via: {ETHERNET.ipv4}}}]
firewall: {{rules: [{{action: deny, protocol: tcp, ports: {DENIED_PORT}}}]}}
"""
STORED = f"cat {CONFIG_FILE} /etc/machine-id /etc/hostname /data/ssh/*; applianctl config history --json"
LOADER = "find /efi/EFI /efi/grub/grub.cfg -type f | xargs sha256sum"
# Only the current build has this file, so it tells the two systems apart whatever versions they report.
IS_TODAYS = "test -e /usr/lib/systemd/system/rescue.service.d/appliance.conf"


def assert_runs_the_site(lab, gateway, hosts):
    assert_forwards(gateway, hosts)
    offered = [hosts.mss(ETHERNET, host, 6) for host in (CONNECTED, DATAGRAM, ENHANCED)]
    assert offered == [(8440, 8440), (1984, 1984), (1440, 1440)]
    assert ("198.18.0.0/15", ETHERNET.ipv4) in [(route["to"], route["via"]) for route in gateway.ctl("routes")]
    knock = f"ip netns exec {DATAGRAM} socat /dev/null TCP:{ETHERNET.ipv4}:%d,connect-timeout=3"
    assert "refused" in hosts.guest.attempt(knock % (DENIED_PORT + 1)).stderr
    assert "timed out" in hosts.guest.attempt(knock % DENIED_PORT).stderr
    assert ssh(lab, "desk", MANAGEMENT_ADDRESS).stdout == "veteran\n"


def test_the_first_release_upgrades_with_all_its_settings_and_comes_back(lab, hosts, bundle):
    image = BUILT / f"released-{RELEASE}.raw"
    sh("make", "--silent", "-C", CHECKOUT, image.relative_to(CHECKOUT))
    gateway = start(lab, seeded(lab, image, "veteran"))
    gateway.wait_until_healthy()
    gateway.ctl(f"config apply {gateway.hand_in(SITE)}")
    for change in (
        f"set-mtu {CONNECTED.ipv6} 8500",
        f"set-mode {DATAGRAM.guid} datagram",
        f"set-mtu {ENHANCED.guid} 1500",
    ):
        assert gateway.ctl(change)["changed"]
    assert gateway.guest.attempt(IS_TODAYS).status == 1
    assert gateway.guest.run("ls /sys/class/infiniband") == "ibp0s8\n", "the release lets udev rename the adapter"
    assert_runs_the_site(lab, gateway, hosts)
    stored, loader = gateway.guest.run(STORED), gateway.guest.run(LOADER)

    for command, slot, is_todays in (UPGRADE, "b", True), ("applianctl upgrade --undo", "a", False):
        reboot_by(gateway, command)
        wait_until_proven(gateway)
        assert (slots(gateway), not gateway.guest.attempt(IS_TODAYS).status) == ((slot, "previous"), is_todays)
        assert gateway.guest.run(STORED) == stored
        assert_runs_the_site(lab, gateway, hosts)
        assert gateway.guest.run(LOADER) == loader
