"""One gateway with two ports on each side, against Linux's bonding driver and lldpd."""

import pytest

from tests.lab.gateway import Gateway
from tests.lab.hardware import TWO_OF_EACH_PORT
from tests.lab.paths import CHECKOUT
from tests.lab.topology import ETHERNET
from tests.lab.waiting import wait_until
from tests.support.lab.examples import example

from .transfers import Promise, transfers

pytestmark = pytest.mark.slow
CABLES = {"ethernet": ("0000:00:09.0", "eth1"), "second": ("0000:00:0b.0", "eth2")}
ONE_PACKET = Promise(gap=0.2)  # of ten a second


@pytest.fixture(scope="module")
def booted(lab):
    lab.hardware = TWO_OF_EACH_PORT
    lab.up(CHECKOUT / "configs/bonds.yaml")
    return Gateway(lab)


@pytest.fixture
def gateway(booted, lab):
    yield booted
    for cable in CABLES:
        lab.ethernet_cable(True, cable=cable)
    for port in TWO_OF_EACH_PORT.switch_ports:
        lab.link("up", port)


def states(gateway, link):
    return list(gateway.link(link)["ports"].values())


def test_a_switch_without_lacp_is_named(gateway, hosts):
    hosts.guest.run("/opt/bond active-backup")
    gateway.restore_config()
    gateway.wait_for_complaint("eth0: no LACP partner")
    assert "no LACP partner" in gateway.guest.attempt("applianctl diagnose 192.0.2.10 198.51.100.12").stdout


@pytest.mark.parametrize(("ours", "theirs"), [("lacp", "802.3ad"), ("active-backup", "active-backup")])
def test_a_bond_outlasts_each_of_its_ports(gateway, lab, hosts, record, ours, theirs):
    def plug(cable, is_plugged):
        lab.ethernet_cable(is_plugged, cable=cable)
        hosts.run(ETHERNET, f"ip link set {CABLES[cable][1]} {'up' if is_plugged else 'down'}")

    hosts.guest.run(f"/opt/bond {theirs}")
    gateway.apply(example("bonds.yaml").replace("bond: lacp", f"bond: {ours}"))
    gateway.wait_until_healthy()
    assert states(gateway, "eth0") == ["active", "active" if ours == "lacp" else "backup"]
    hosts.wait_until_reachable()
    assert hosts.ping(ETHERNET, "198.51.100.11", size=9000).status == 0
    for cable, (port, _) in CABLES.items():
        with transfers(hosts, ETHERNET, record, f"{cable} out", ONE_PACKET):
            plug(cable, False)
            gateway.wait_for_complaint(f"port {port} of the bond has no carrier")
        with transfers(hosts, ETHERNET, record, f"{cable} in", ONE_PACKET):
            plug(cable, True)
            gateway.wait_until_healthy()


def test_infiniband_moves_to_its_other_port_and_stays_there(gateway, lab, hosts, record):
    hosts.guest.run("/opt/bond 802.3ad")
    gateway.restore_config()
    gateway.wait_until_healthy()
    for _ in range(2):
        active = states(gateway, "ib0").index("active")
        with transfers(hosts, ETHERNET, record, "port out", Promise(2.4), over_ipv6=Promise(3.3)):
            lab.link("down", TWO_OF_EACH_PORT.switch_ports[active])
            gateway.wait_for_complaint(f"backup port 0x020000000000010{8 + active} is not active")
        lab.link("up", TWO_OF_EACH_PORT.switch_ports[active])
        gateway.wait_until_healthy()
        assert states(gateway, "ib0")[active] == "backup"


def test_lldp_names_both_ends(gateway, hosts):
    hosts.guest.run("/opt/bond active-backup")
    gateway.apply(example("bonds.yaml").replace("bond: lacp", "bond: active-backup"))
    hosts.run(ETHERNET, "sh -c 'mkdir -p /run/lldpd; lldpd -I eth1'")
    hosts.guest.run("lldpcli configure system hostname leaf-7 && lldpcli resume")
    wait_until(lambda: "eth0 leads to leaf-7, port" in gateway.guest.attempt("applianctl status").stdout, "the switch")
    wait_until(lambda: "02:00:00:00:00:07" in hosts.guest.run("lldpcli show neighbors"), "the gateway")
    wait_until(lambda: "Router, on" in hosts.guest.run("lldpcli show neighbors"), "the gateway to be a router")
    assert "leaf-7" in gateway.guest.run("lldpcli -u /run/appliance-lldpd/socket show neighbors")
