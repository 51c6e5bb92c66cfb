import shutil

import pytest

from tests.lab.driver import Lab
from tests.lab.hosts import Hosts
from tests.lab.paths import lab_directory
from tests.support.lab import evidence

from .machines import BUILD, SharedBoot, seeded

LAB = Lab(lab_directory("system"))


def pytest_collection_modifyitems(items):
    """The tests that can share the first boot run together, which spares booting it again."""
    items.sort(key=lambda item: "first_boot" in item.fixturenames)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return evidence.attach((yield), item, LAB)


@pytest.fixture(scope="package")
def lab():
    """The fabric and the hosts, with a management network and no gateway."""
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
    """The qcow2 image, booted through UEFI with a cidata volume."""
    return SharedBoot(lab, lambda: seeded(lab, BUILD / "appliance.qcow2", "gateway-7"))


@pytest.fixture
def gateway(first_boot):
    with first_boot.lend() as gateway:
        gateway.guest.run("rm -f /data/password_hash")
        yield gateway


@pytest.fixture
def bundle(lab):
    """Today's, as the gateway's /mnt/bundle.raucb."""
    shutil.copy(BUILD / "appliance.raucb", path := lab.share / "bundle.raucb")
    yield path
    path.unlink()
