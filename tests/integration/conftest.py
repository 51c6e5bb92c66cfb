"""Provides the fixtures. All tests share one lab, so each test must leave the lab as it found it."""

from collections.abc import Generator, Iterator

import pytest

from tests.lab.capture import EthernetCapture, FabricCapture
from tests.lab.driver import Lab
from tests.lab.gateway import SERVICES, Gateway
from tests.lab.hardware import Hardware
from tests.lab.hosts import Hosts
from tests.lab.manager import Manager
from tests.lab.paths import lab_directory
from tests.lab.topology import DATAGRAM_MTU_2K, ENHANCED, ETHERNET, GATEWAY_ETHERNET, IPOIB_HOSTS
from tests.lab.waiting import wait_until
from tests.support.lab import evidence
from tests.support.lab.gaps import Record
from tests.support.lab.watch import Watcher

LAB = Lab(lab_directory("integration"))
FABRIC = FabricCapture(LAB.directory / "fabric.erf")
CABLE = EthernetCapture(LAB.directory / "ethernet.pcap")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Changing the fabric's MTU is slow, so the tests that need 4K run together, last."""
    items.sort(key=lambda item: getattr(getattr(item, "callspec", None), "params", {}).get("datagram_mtu", 0) > 2048)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    return evidence.attach((yield), item, LAB, FABRIC, CABLE)


@pytest.fixture(scope="session")
def lab() -> Iterator[Lab]:
    LAB.down()  # An interrupted run may have left the lab running.
    LAB.hardware = Hardware(has_second_nic=True)  # The bond tests need a second NIC.
    LAB.up(capture=FABRIC.path, ethernet_capture=CABLE.path)
    yield LAB
    LAB.down()


@pytest.fixture(scope="session")
def gateway(lab: Lab) -> Gateway:
    gateway = Gateway(lab)
    gateway.wait_until_healthy()
    return gateway


@pytest.fixture(scope="session")
def hosts(lab: Lab) -> Hosts:
    return Hosts(lab)


@pytest.fixture
def routes_withdrawn(gateway: Gateway) -> Iterator[None]:
    """FRR takes a while to stop, and the next test must not count the routes that it learnt in this one."""
    before = gateway.counted("routes")
    yield
    wait_until(lambda: gateway.counted("routes") <= before, "the learnt routes to go")


@pytest.fixture
def fabric() -> FabricCapture:
    """Returns a capture of the packets that have crossed the InfiniBand switch during this test."""
    return FABRIC


@pytest.fixture
def cable() -> EthernetCapture:
    """Returns a capture of the frames that have crossed the Ethernet cable during this test."""
    return CABLE


@pytest.fixture
def datagram_mtu() -> int:
    """A test that parametrizes this name gets a fabric of that MTU."""
    return DATAGRAM_MTU_2K


@pytest.fixture(autouse=True)
def tidy_lab(gateway: Gateway, hosts: Hosts, datagram_mtu: int) -> Iterator[None]:
    FABRIC.begin()
    CABLE.begin()
    if hosts.datagram_mtu != datagram_mtu:
        hosts.set_datagram_mtu(datagram_mtu)
        wait_until(lambda: gateway.link("ib0").get("datagram_mtu") == datagram_mtu, "the gateway to follow the fabric")
        gateway.wait_until_healthy()
        hosts.wait_until_reachable()
    hosts.guest.run("/opt/forget")
    yield
    gateway.restore_config()


@pytest.fixture
def restarts() -> bool:
    """Says whether `cold` restarts both services. By default it only recreates the link, which is much quicker."""
    return False


@pytest.fixture
def cold(tidy_lab: None, gateway: Gateway, hosts: Hosts, restarts: bool) -> None:
    """Starts cold: the gateway knows no IPoIB host, and no host knows the gateway's current link address."""
    if restarts:
        gateway.guest.run(f"systemctl stop {SERVICES}")
    else:
        gateway.apply(gateway.first_config.partition("infiniband:")[0])
    hosts.guest.run("/opt/forget neighbours")
    FABRIC.begin()
    if restarts:
        gateway.guest.run(f"systemctl start {SERVICES}")
    else:
        gateway.restore_config()
    gateway.wait_until_healthy()
    # Let the Ethernet host resolve the gateway first. Its own queue for unresolved neighbours is short, and is not
    # under test.
    for address in (GATEWAY_ETHERNET.ipv4, GATEWAY_ETHERNET.ipv6):
        assert hosts.ping(ETHERNET, address).status == 0
    known = {address for peer in gateway.peers() for address in peer["addresses"]}
    assert not known & {host.address(version) for host in IPOIB_HOSTS for version in (4, 6)}


@pytest.fixture
def manager(tidy_lab: None, lab: Lab, gateway: Gateway, hosts: Hosts) -> Iterator[Manager]:
    """Lets a test disturb the fabric. Afterwards it reconnects all cables and restores the usual subnet manager."""
    hosts.wait_until_reachable()
    manager = Manager(lab)
    yield manager
    for port in range(1, 7):
        lab.link("up", port)
        lab.link("thaw", port)
    lab.ethernet_cable(True)
    gateway.restore_config()
    manager.restore()
    wait_until(lambda: hosts.mtu(ENHANCED) == hosts.datagram_mtu, "the hosts to follow the fabric")
    gateway.wait_until_healthy()
    hosts.wait_until_reachable()


@pytest.fixture
def record(request: pytest.FixtureRequest) -> Record:
    return Record(request.node.name)


@pytest.fixture
def watch(hosts: Hosts, record: Record) -> Watcher:
    """Gives a context manager that keeps pinging the hosts while a test causes a fault."""
    return Watcher(hosts, record)
