"""Tests that a pair keeps tenants apart although a host runs its own subnet manager.

That manager has the highest priority and the lowest GUID, so it would win an ordinary election.
"""

import re
from contextlib import contextmanager, nullcontext

import pytest

from tests.lab.gateway import Gateway
from tests.lab.hardware import Hardware
from tests.lab.manager import USUAL_PORT, Manager
from tests.lab.topology import DATAGRAM, ENHANCED
from tests.lab.waiting import wait_until
from tests.support.lab.examples import example
from tests.support.lab.tenants import assert_kept_apart, keeps_tenants_apart, pkeys, with_tenants

pytestmark = pytest.mark.slow
TWO_PORTS = 'port: ["0x0200000000000108", "0x0200000000000109"], '
SECONDS_PORT = "0x0200000000000107"


def test_one_gateway_or_the_other_holds_the_fabric_through_every_fault(lab, hosts, tmp_path):
    configs = [example("pair-first.yaml").replace("ib0: {", f"ib0: {{{TWO_PORTS}"), example("pair-second.yaml")]
    for number, config in enumerate(configs):
        (tmp_path / f"{number}.yaml").write_text(config)
    lab.hardware = Hardware(switch_ports=range(8, 10))
    lab.up(tmp_path / "0.yaml", config2=tmp_path / "1.yaml")
    first, second, manager = Gateway(lab), Gateway(lab, lab.gateway2), Manager(lab)

    def settle(*gateways):
        """Waits until one gateway's manager is master and the others stand by without a warning. Returns the master."""

        def master():
            # Links move to their backup port one by one, and until all have, a gateway has two managers.
            states = [(each.status().get("subnet_manager") or [{}])[-1] for each in gateways]
            states = [each.get("keeps_tenants_apart") or each.get("state") for each in states]
            is_settled = (states.count(True), states.count("standby")) == (1, len(gateways) - 1)
            return is_settled and gateways[states.index(True)]

        wait_until(master, "one manager to be master", timeout=240)
        for gateway in gateways:
            wait_until(lambda: {link["state"] for link in gateway.status()["links"]} == {"up"}, "its links")  # noqa: B023
            assert "subnet_manager" not in gateway.complaints()
        assert_kept_apart(hosts)
        return wait_until(master, "one manager to be master")

    def hosts_states():
        return re.findall("Entering (STANDBY|MASTER)", hosts.guest.run(f"cat /run/sm{USUAL_PORT}/log"))

    @contextmanager
    def failover():
        """The host's manager notices within a minute that the master is gone, and must then find a new master."""
        before = hosts_states()
        yield
        wait_until(lambda: hosts_states() != before, "the host's manager to look for a master")
        assert set(hosts_states()) == {"STANDBY"}

    # Both gateways' managers start together. One tenant lists the second gateway's port as a member, and no tenant
    # lists the first gateway's ports.
    for gateway, config, port in (first, configs[0], TWO_PORTS), (second, configs[1], ""):
        gateway.apply(with_tenants(config, [DATAGRAM.guid], [ENHANCED.guid, SECONDS_PORT], port))
    manager.stop()
    holder = settle(first, second)
    for gateway, adapter in (first, 0), (first, 1), (second, 0):
        assert pkeys(gateway.guest, adapter) == {0xFFFF, 0x8010, 0x8020}

    manager.start(priority=15)
    other = second if holder is first else first
    with failover():
        cables = (8, 9) if holder is first else (7,)
        for port in cables:
            lab.link("down", port)
        wait_until(lambda: keeps_tenants_apart(other), "the other to take over")
        for port in cables:
            lab.link("up", port)
        assert settle(first, second) is other

    with failover():
        lab.crash(other.guest)
        lab.boot(other.guest)
        assert settle(first, second) is holder

    # Only the first gateway remains, and then its links move to their backup port.
    with failover() if holder is second else nullcontext():
        lab.crash(second.guest)
        settle(first)
    with failover():
        [before] = first.status()["subnet_manager"]
        lab.link("down", int(before["guid"][-2:], 16))
        wait_until(lambda: before["guid"] not in str(first.status()["subnet_manager"]), "the move")
        settle(first)
