"""Upgrades a pair from the first release, one gateway at a time, while traffic flows."""

import shutil
import subprocess
from contextlib import suppress

import pytest

from tests.lab.errors import LabError
from tests.lab.hardware import SECOND_GATEWAY, Hardware
from tests.lab.machine import BOOT_TIMEOUT
from tests.lab.paths import BUILT, CHECKOUT, IMAGE, PAIR_CONFIGS
from tests.lab.topology import ETHERNET
from tests.lab.waiting import wait_until
from tests.support.lab.transfers import LOSES_NOTHING, LOST_WHILE_CONNECTING, Promise, handover, transfers

from .pairs import FAILBACK, Pair

pytestmark = pytest.mark.slow

RELEASED = BUILT / "released-a6a7f3e.raw"
IS_TODAYS = "test -e /usr/lib/systemd/system/rescue.service.d/appliance.conf"


@pytest.fixture
def pair(lab, hosts):
    bundle = IMAGE.with_suffix(".raucb")
    wanted = (each.relative_to(CHECKOUT) for each in (RELEASED, bundle))
    subprocess.run(["make", "--silent", "-C", CHECKOUT, *wanted], check=True)
    lab.hardware, lab.image = Hardware(), RELEASED
    try:
        lab.up(PAIR_CONFIGS[0], config2=PAIR_CONFIGS[1])
        shutil.copy(bundle, lab.share / "bundle.raucb")
        yield Pair(lab, hosts)
    finally:
        lab.image = IMAGE
        (lab.share / "bundle.raucb").unlink(missing_ok=True)


def upgrade(gateway):
    """Follows the manual's steps."""

    def runs_todays():
        with suppress(LabError):
            return not gateway.guest.attempt(IS_TODAYS, timeout=5).status

    assert not runs_todays()
    gateway.ctl("drain")
    gateway.guest.run("applianctl upgrade /mnt/bundle.raucb", timeout=BOOT_TIMEOUT)
    wait_until(runs_todays, "the new system", BOOT_TIMEOUT)
    gateway.wait_until_healthy()
    gateway.ctl("undrain")


def has_the_address(gateway):
    return gateway.guest.run("ip -brief address show to 198.51.100.1")


def test_a_mixed_pair_fails_over_both_ways_and_the_upgrade_loses_next_to_nothing(pair, lab, hosts, record):
    old, new = pair.first, pair.second
    old.apply(old.first_config + FAILBACK)
    new.apply(new.first_config + FAILBACK)
    pair.settle()
    with handover(hosts, ETHERNET, record, "the backup's upgrade"):
        upgrade(new)
        pair.settle()

    with transfers(hosts, ETHERNET, record, "old to new", Promise(1.0)):
        lab.ethernet_cable(False, old.guest)
        wait_until(lambda: has_the_address(new), "the new one to take over")
    with handover(hosts, ETHERNET, record, "back to the old"):
        lab.ethernet_cable(True, old.guest)
        pair.settle()

    new.apply(new.saved_config().replace("priority: 100", "priority: 250"))
    [port] = SECOND_GATEWAY.switch_ports
    for what, gap, cause, mend in (
        ("pulled", 1.0, lambda: lab.ethernet_cable(False, new.guest), lambda: lab.ethernet_cable(True, new.guest)),
        ("frozen", 5.4, lambda: lab.link("freeze", port), lambda: lab.link("thaw", port)),
    ):
        pair.wait_for("backup", "master")
        with transfers(hosts, ETHERNET, record, f"new to old, {what}", Promise(gap)):
            pair.wait_for_witnesses(new)
            cause()
            wait_until(lambda: has_the_address(old), "the old one to take over")
        mend()
    new.apply(new.saved_config().replace("priority: 250", "priority: 100"))
    pair.settle()

    twice = Promise(most_lost=2 * LOST_WHILE_CONNECTING)  # The addresses move there and back.
    with transfers(hosts, ETHERNET, record, "the master's upgrade", LOSES_NOTHING, from_connected=twice):
        upgrade(old)
        pair.settle()
