"""Tests a bond of two Ethernet ports against Linux's bonding driver and lldpd."""

import re

import pytest

from tests.lab.topology import CONNECTED, DATAGRAM, ETHERNET, GATEWAY_INFINIBAND
from tests.lab.waiting import wait_until
from tests.support.lab.examples import example, restore
from tests.support.lab.transfers import Promise, transfers

CABLES = {"ethernet": ("0000:00:09.0", "eth1"), "second": ("0000:00:0b.0", "eth2")}
ONE_PACKET = Promise(gap=0.2)  # The streams send ten packets a second.
# This gateway has only one InfiniBand port.
CONFIG = re.sub(r'\["0x.*', f'"{GATEWAY_INFINIBAND.guid}"', example("bonds.yaml"))


@pytest.fixture
def bond(tidy_lab, lab, gateway, hosts):
    def make(ours, theirs):
        hosts.guest.run(f"/opt/bond {theirs}")
        gateway.apply(CONFIG.replace("bond: lacp", f"bond: {ours}"))

    yield make
    for cable in CABLES:
        lab.ethernet_cable(True, cable=cable)
    hosts.guest.run("/opt/bond none")
    restore(gateway, hosts)


@pytest.mark.slow
def test_a_switch_without_lacp_is_named(bond, gateway):
    bond("lacp", "active-backup")
    gateway.wait_for_complaint("eth0: no LACP partner")
    assert "no LACP partner" in gateway.guest.attempt(f"applianctl diagnose {ETHERNET.ipv4} {DATAGRAM.ipv4}").stdout


@pytest.mark.parametrize(
    ("ours", "theirs"), [("lacp", "802.3ad"), pytest.param("active-backup", "active-backup", marks=pytest.mark.slow)]
)
def test_a_bond_outlasts_each_of_its_ports(bond, gateway, lab, hosts, record, ours, theirs):
    def plug(cable, is_plugged):
        lab.ethernet_cable(is_plugged, cable=cable)
        hosts.run(ETHERNET, f"ip link set {CABLES[cable][1]} {'up' if is_plugged else 'down'}")

    bond(ours, theirs)
    gateway.wait_until_healthy()
    assert list(gateway.link("eth0")["ports"].values()) == ["active", "active" if ours == "lacp" else "backup"]
    hosts.wait_until_reachable()
    assert hosts.ping(ETHERNET, CONNECTED.ipv4, size=9000).status == 0
    for cable, (port, _) in CABLES.items():
        with transfers(hosts, ETHERNET, record, f"{cable} out", ONE_PACKET):
            plug(cable, False)
            gateway.wait_for_complaint(f"port {port} of the bond has no carrier")
        with transfers(hosts, ETHERNET, record, f"{cable} in", ONE_PACKET):
            plug(cable, True)
            gateway.wait_until_healthy()


@pytest.mark.slow
def test_an_active_backup_bond_leaves_a_port_that_has_carrier_but_passes_nothing(bond, gateway, hosts, record):
    bond("active-backup", "active-backup")
    gateway.wait_until_healthy()
    hosts.wait_until_reachable()
    gateway.wait_for_witness(ETHERNET)
    with transfers(hosts, ETHERNET, record, "port silent", Promise(4.5)):
        hosts.run(ETHERNET, "ip link set eth1 down")
        gateway.wait_for_complaint("port 0000:00:09.0 of the bond passed nothing")
        wait_until(lambda: gateway.link("eth0")["state"] == "up", "the other port to answer")
    assert list(gateway.link("eth0")["ports"].values()) == ["backup", "active"]


@pytest.mark.slow
def test_an_lacp_bond_leaves_a_port_that_has_carrier_but_passes_nothing(bond, gateway, hosts, record):
    bond("lacp", "802.3ad")
    gateway.wait_until_healthy()
    for port, interface in CABLES.values():
        with transfers(hosts, ETHERNET, record, f"{interface} silent", Promise(3.5)):
            hosts.run(ETHERNET, f"ip link set {interface} down")
            gateway.wait_for_complaint(f"port {port} of the bond has carrier, but receives nothing")
        hosts.run(ETHERNET, f"ip link set {interface} up")
        gateway.wait_until_healthy()


@pytest.mark.slow
def test_a_vlan_of_an_active_backup_bond_outlasts_a_failover(bond, gateway, lab, hosts):
    bond("active-backup", "active-backup")
    tagged = 'ethernet:\n  eth7: {port: ["00:09.0", "00:0b.0"], bond: lacp, vlan: 7, addresses: 198.18.7.1/24}'
    gateway.apply(CONFIG.replace("ethernet:", tagged).replace("bond: lacp", "bond: active-backup"))
    hosts.run(ETHERNET, "ip link add link bond0 vlan7 up type vlan id 7")
    hosts.run(ETHERNET, "ip address add 198.18.7.10/24 dev vlan7")
    gateway.wait_until_healthy()
    lab.ethernet_cable(False)
    hosts.run(ETHERNET, "ip link set eth1 down")
    gateway.wait_for_complaint("port 0000:00:09.0 of the bond has no carrier")
    wait_until(lambda: hosts.ping(ETHERNET, "198.18.7.1").status == 0, "the VLAN to answer on the second port")


def test_lldp_names_both_ends(bond, gateway, hosts):
    bond("active-backup", "active-backup")
    # lldpd gets its settings from a file, because one that is made while it starts can be lost.
    hosts.guest.run("printf 'configure %s\\n' 'system hostname leaf-7' 'lldp tx-interval 1' >/run/lldpd.conf")
    hosts.run(ETHERNET, "sh -c 'mkdir -p /run/lldpd; lldpd -I eth1 -O /run/lldpd.conf -p /run/lldpd.pid'")
    try:
        wait_until(lambda: "leaf-7" in str(gateway.status().get("lldp")), "the switch's name")
        assert "eth0 leads to leaf-7, port" in gateway.guest.attempt("applianctl status").stdout
        wait_until(lambda: "02:00:00:00:00:07" in hosts.guest.run("lldpcli show neighbors"), "the gateway")
        wait_until(lambda: "Router, on" in hosts.guest.run("lldpcli show neighbors"), "the gateway to be a router")
        assert "leaf-7" in gateway.guest.run("lldpcli -u /run/appliance-lldpd/socket show neighbors")
    finally:
        hosts.guest.run("kill $(</run/lldpd.pid)")
