import shutil
from dataclasses import replace

import pytest

from tests.lab.driver import Lab
from tests.lab.hosts import Hosts
from tests.lab.paths import lab_directory
from tests.support.lab import evidence

from .machines import BUILD, SharedBoot, seeded

LAB = Lab(lab_directory("system"))


def pytest_collection_modifyitems(items):
    """Runs the tests that use `first_boot` together, so that its gateway does not have to boot again."""
    items.sort(key=lambda item: "first_boot" in item.fixturenames)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return evidence.attach((yield), item, LAB)


@pytest.fixture(scope="package")
def lab():
    """Starts the fabric, the hosts and a management network, but no gateway."""
    LAB.down()
    LAB.up(with_gateway=False)
    LAB.hosts.run("/opt/management")
    yield LAB
    LAB.down()
    for disk in LAB.directory.glob("disk-*"):
        disk.unlink()


@pytest.fixture(scope="package")
def hosts(lab):
    return Hosts(lab)


@pytest.fixture(scope="package")
def first_boot(lab):
    """Gives a shared gateway that boots the qcow2 image with Secure Boot, and has a cidata volume."""
    return SharedBoot(lab, lambda: replace(seeded(lab, BUILD / "appliance.qcow2", "gateway-7"), has_secure_boot=True))


@pytest.fixture
def gateway(first_boot):
    with first_boot.lend() as gateway:
        gateway.guest.run("rm -f /data/password_hash")
        yield gateway


@pytest.fixture
def bundle(lab):
    """Makes the current build's upgrade bundle available to the gateway as /mnt/bundle.raucb."""
    shutil.copy(BUILD / "appliance.raucb", path := lab.share / "bundle.raucb")
    yield path
    path.unlink()
