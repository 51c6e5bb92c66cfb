import shutil

import pytest

from tests.lab import evidence
from tests.lab.driver import Lab
from tests.lab.hardware import Hardware
from tests.lab.hosts import Hosts
from tests.lab.paths import BUILT

from .machines import BUILD, MANAGED, cidata, copy_of, make_key, start

LAB = Lab(BUILT / "system")
FAILURES = BUILT / "system-failures"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and LAB.switch.pid:
        evidence.attach(report, item.name, LAB, (), FAILURES)
    return report


@pytest.fixture(scope="package")
def lab():
    """The fabric and the hosts, with a management network and no gateway."""
    shutil.rmtree(FAILURES, ignore_errors=True)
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
def first_booted(lab):
    """Makes sure that the qcow2 image runs, booted through UEFI with a cidata volume. Its tests share that boot."""
    machine = []

    def ensure():
        if not (machine and machine[0] is lab.hardware and lab.gateway.qemu.pid):
            user_data = f"#cloud-config\nssh_authorized_keys:\n  - {make_key(lab)}"
            seeds = {"config.yaml": MANAGED, "meta-data": "local-hostname: gateway-7\n", "user-data": user_data}
            disks = copy_of(lab, BUILD / "appliance.qcow2"), cidata(lab, seeds)
            hardware = Hardware(disks, has_management_port=True, gets_config=False)
            machine[:] = hardware, start(lab, hardware)
            machine[1].first_config = MANAGED
        return machine[1]

    return ensure


@pytest.fixture
def gateway(first_booted):
    gateway = first_booted()
    gateway.wait_until_healthy()
    return gateway
