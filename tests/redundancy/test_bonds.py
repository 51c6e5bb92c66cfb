"""Tests a gateway that boots with two ports on each side. tests/integration covers faults of the Ethernet bond."""

import pytest

from tests.lab.gateway import Gateway
from tests.lab.hardware import TWO_OF_EACH_PORT
from tests.lab.paths import CHECKOUT
from tests.lab.topology import ETHERNET
from tests.lab.waiting import wait_until
from tests.support.lab.transfers import Promise, transfers


@pytest.mark.slow
def test_infiniband_moves_to_its_other_port_and_stays_there(lab, hosts, record):
    def states():
        return list(gateway.link("ib0")["ports"].values())

    lab.hardware = TWO_OF_EACH_PORT
    lab.up(CHECKOUT / "configs/bonds.yaml")
    hosts.guest.run("/opt/bond 802.3ad")
    gateway = Gateway(lab)
    gateway.wait_until_healthy()
    for _ in range(2):
        active = states().index("active")
        with transfers(hosts, ETHERNET, record, "port out", Promise(2.4), over_ipv6=Promise(3.3)):
            lab.link("down", TWO_OF_EACH_PORT.switch_ports[active])
            gateway.wait_for_complaint(f"backup port 0x020000000000010{8 + active} is not active")
        lab.link("up", TWO_OF_EACH_PORT.switch_ports[active])
        gateway.wait_until_healthy()
        assert states()[active] == "backup"

    active = states().index("active")
    with transfers(hosts, ETHERNET, record, "port frozen", Promise(4.6), over_ipv6=Promise(6.5)):
        lab.link("freeze", TWO_OF_EACH_PORT.switch_ports[active])
        wait_until(lambda: states()[1 - active] == "active", "the link to leave the port")
    gateway.wait_for_complaint("is up, but passes nothing")
    lab.link("thaw", TWO_OF_EACH_PORT.switch_ports[active])
    gateway.wait_until_healthy()
