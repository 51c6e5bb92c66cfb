"""Tests upgrades, rollbacks and a broken config at boot. Each test leaves the gateway running."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lab.errors import LabError
from tests.lab.gateway import CONFIG as CONFIG_FILE
from tests.lab.machine import BOOT_TIMEOUT
from tests.lab.topology import CONNECTED, ETHERNET
from tests.lab.waiting import wait_until

from .console import PASSWORD, assert_opens_with
from .machines import (
    BUILD,
    CHECKOUT,
    MANAGEMENT_ADDRESS,
    TRUSTING,
    ask_across_reboots,
    assert_forwards,
    reboot_by,
    sh,
    wait_for_console,
)
from .upgrading import LOADER_IS_RENEWED, UPGRADE, slots, wait_until_proven


@pytest.fixture
def previous_system(gateway):
    """Marks the spare slot as a target for `upgrade --undo`, so that a test can see if a refused upgrade spoils it."""
    running, _ = slots(gateway)
    spare = "b" if running == "a" else "a"
    gateway.guest.run(f"""set -e; cp /efi/grub/grubenv /run/grubenv
        grub-editenv /efi/grub/grubenv set {spare}_OK=1 {spare}_TRY=0 'ORDER={running} {spare}'""")
    yield running, "previous"
    gateway.guest.run("cp /run/grubenv /efi/grub/grubenv; sync")


def test_a_bundle_that_is_tampered_with_cut_short_or_foreign_is_refused(gateway, previous_system, bundle, tmp_path):
    def assert_refused(words):
        done = gateway.guest.attempt(UPGRADE)
        assert (done.status, words in done.stderr) == (1, True), done.stderr
        assert slots(gateway) == previous_system

    size = bundle.stat().st_size
    with bundle.open("r+b") as file:
        # This offset is in the middle of a large read, which then returns fewer bytes and reports no error.
        file.seek(2**24 + 2**15)
        file.write(b"tampered")
    assert_refused("cannot be read whole")
    assert gateway.guest.run("findmnt -no SOURCE /run/rauc/bundle || true") == ""
    with bundle.open("r+b") as file:
        file.truncate(size // 2)
    assert_refused("not a bundle that this gateway trusts")
    sh(CHECKOUT / "image/build-keys", tmp_path / "keys")
    sh(CHECKOUT / "image/build-bundle", BUILD / "image/work/root.squashfs", tmp_path / "keys", bundle)
    assert_refused("certificate")


def test_an_upgrade_keeps_everything_and_a_pulled_cable_does_not_count_against_it(lab, gateway, hosts, bundle):
    state = f"cat {CONFIG_FILE} /etc/machine-id /etc/hostname /data/ssh/*; applianctl config history --json"
    gateway.ctl(f"set-mtu {CONNECTED.ipv4} 9000")
    gateway.guest.run("""set -e; logger -t test before the upgrade; cd /var/lib
        install -D /bin/echo extensions/site/usr/bin/site-tool
        echo ID=_any | install -D /dev/stdin extensions/site/usr/lib/extension-release.d/extension-release.site""")
    gateway.guest.run(f"echo '{PASSWORD}' | passwd --stdin")
    gateway.guest.run("echo shim-signed 1 >/efi/EFI/BOOT/versions; echo old >/efi/EFI/BOOT/mmx64.efi")
    before, (old, _) = gateway.guest.run(state), slots(gateway)
    lab.link("down", 1)
    try:
        assert "Rebooting" in reboot_by(gateway, UPGRADE)
        wait_until_proven(gateway)
        assert "is down; check the cable" in gateway.complaints()
    finally:
        lab.link("up", 1)
    new, spare = slots(gateway)
    assert (new != old, spare) == (True, "previous")
    assert gateway.guest.run(state) == before
    wait_until(lambda: not gateway.guest.attempt(LOADER_IS_RENEWED).status, "the new system's loader")
    assert_opens_with(lab)
    assert gateway.guest.run("site-tool here") == "here\n"
    assert "before the upgrade" in gateway.guest.run("journalctl --boot=-1 --identifier=test")
    assert_forwards(gateway, hosts)
    assert hosts.mss(ETHERNET, CONNECTED) == (8960, 8960)
    gateway.restore_config()


@pytest.mark.slow
def test_an_upgrade_lasts_and_can_be_undone(lab, gateway, hosts, bundle):
    old, _ = slots(gateway)
    gateway.guest.run(f"{UPGRADE} --no-reboot")
    assert (slots(gateway), "tried at the next reboot" in gateway.complaints()) == ((old, "next"), True)
    reboot_by(gateway, "systemd-run --on-active=1 systemctl reboot")
    wait_until_proven(gateway)
    new, _ = slots(gateway)
    lab.crash()
    lab.boot()
    assert (new != old, slots(gateway)) == (True, (new, "previous"))
    reboot_by(gateway, "applianctl upgrade --undo")
    wait_until_proven(gateway)
    assert slots(gateway) == (old, "previous")
    assert_forwards(gateway, hosts)


@pytest.mark.slow
def test_the_manuals_ways_to_a_new_key_an_extension_and_a_kernel_option(lab, gateway, bundle, tmp_path):
    sh(CHECKOUT / "image/build-keys", tmp_path / "keys")
    sh(CHECKOUT / "image/build-bundle", BUILD / "image/work/root.squashfs", tmp_path / "keys", bundle)
    shutil.copy(tmp_path / "keys/signing.pem", lab.share)
    copy = f"scp {TRUSTING} -i /run/key /mnt/signing.pem root@{MANAGEMENT_ADDRESS}:/var/tmp/"
    lab.hosts.run(f"ip netns exec desk {copy}")
    gateway.guest.run("""set -e; mkdir -p /var/lib/extensions; cd /var/lib/extensions
        install -D /bin/echo live/usr/bin/live-tool
        echo ID=_any | install -D /dev/stdin live/usr/lib/extension-release.d/extension-release.live
        systemd-sysext refresh; live-tool
        grub-editenv /efi/grub/grubenv set kernel_options="site.one=1 site.two=2"
        cd /var/tmp; mount --bind signing.pem /etc/rauc/keyring.pem; systemctl restart rauc""")
    old, _ = slots(gateway)
    reboot_by(gateway, UPGRADE)
    wait_until_proven(gateway)
    assert slots(gateway)[0] != old
    assert " site.one=1 site.two=2" in gateway.guest.run("cat /proc/cmdline")
    gateway.guest.run("grub-editenv /efi/grub/grubenv unset kernel_options")


@pytest.mark.slow
def test_a_power_cut_while_writing_leaves_the_old_system(lab, gateway, hosts, bundle):
    old, _ = slots(gateway)
    spare = "b" if old == "a" else "a"
    count_written = f"awk '{{print $7}}' /sys/class/block/$(basename $(realpath /dev/appliance/root-{spare}))/stat"
    before = int(gateway.guest.run(count_written))
    # Throttle the disk, so that the test can cut the power during the write however fast the machine is.
    gateway.guest.run("""systemctl set-property --runtime rauc.service "IOWriteBandwidthMax=/dev/appliance/disk 2M" """)
    with ThreadPoolExecutor(1) as background:
        upgrade = background.submit(gateway.guest.run, UPGRADE, BOOT_TIMEOUT)
        wait_until(lambda: int(gateway.guest.run(count_written)) > before, "the writing to start", BOOT_TIMEOUT)
        lab.crash()
        with pytest.raises(LabError, match="stopped during"):
            upgrade.result()
    lab.boot()
    assert slots(gateway) == (old, "empty")
    assert_forwards(gateway, hosts)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "reason"),
    [
        ("usr/sbin/applianced", "applianced.service kept restarting"),
        ("usr/lib/systemd/systemd", "did not finish booting"),
    ],
    ids=["unhealthy", "panics"],
)
def test_a_system_that_does_not_become_healthy_is_rolled_back(lab, gateway, hosts, bundle, file, reason):
    root, system = BUILD / "image/spoilt", BUILD / "image/spoilt.squashfs"
    shutil.rmtree(root, ignore_errors=True)
    sh("cp", "-al", BUILD / "image/work/root", root)
    sh("cp", "--remove-destination", root / "usr/bin/false", root / file)
    sh(CHECKOUT / "image/build-squashfs", root, system)
    sh(CHECKOUT / "image/build-bundle", system, CHECKOUT / "keys", bundle)
    shutil.rmtree(root)
    system.unlink()

    old, _ = slots(gateway)
    gateway.guest.run(f"{UPGRADE} --no-reboot && {UPGRADE} --dry-run && systemd-run --on-active=1 systemctl reboot")
    wait_until(
        lambda: '"failed"' in ask_across_reboots(lab, "applianctl version --json"), "the roll-back", 2 * BOOT_TIMEOUT
    )
    lab.wait_for_gateway(lab.gateway)
    assert slots(gateway) == (old, "failed")
    assert reason in gateway.complaints()
    gateway.guest.run("rauc status mark-bad other")
    wait_until(lambda: reason not in gateway.complaints(), "the warning to go")
    assert_forwards(gateway, hosts)


@pytest.mark.slow
def test_a_broken_config_at_boot_gives_way_to_the_last_good_one_loudly(lab, gateway, hosts):
    gateway.guest.run(f"echo 'ethernet: [' >>{CONFIG_FILE}; sync")
    lab.crash()
    lab.boot()
    wait_for_console(lab, "so the last good config runs")
    hosts.wait_until_reachable()
    assert "last good config" in gateway.guest.run("journalctl --boot --priority=err")
    assert "203.0.113.2/25" in gateway.guest.attempt("applianctl status").stdout
    gateway.ctl("config rollback 0")
    gateway.wait_until_healthy()
    assert gateway.saved_config() == gateway.first_config
