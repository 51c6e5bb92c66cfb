"""Tests the DHCP, DNS and subnet manager that the gateway runs for a site with no other server for them."""

import re
from contextlib import contextmanager

import pytest

from tests.lab.manager import USUAL_PORT
from tests.lab.topology import CONNECTED, DATAGRAM, ENHANCED, ETHERNET, GATEWAY_INFINIBAND, IPOIB_HOSTS
from tests.lab.waiting import wait_until
from tests.support.lab.examples import example, restore


@pytest.fixture
def campus(hosts):
    hosts.guest.run("/opt/campus start")
    yield
    hosts.guest.run("/opt/campus stop")


@contextmanager
def leased(hosts, host, identifier="duid", ipv6="no"):
    """Runs a DHCP client on the host, and yields the lease as systemd-networkd has recorded it."""
    hosts.guest.run(f"/opt/dhcp-client start {host} {identifier} {ipv6}")
    try:
        text = wait_until(lambda: hosts.guest.attempt(f"cat /run/dhcp-{host}/netif/leases/*").stdout, "a lease")
        wait_until(lambda: "dhcp" in hosts.run(host, "ip route show default"), "its route")
        yield dict(line.split("=", 1) for line in text.splitlines() if "=" in line)
    finally:
        print(hosts.guest.run(f"cat /run/dhcp-{host}/log; /opt/dhcp-client stop {host}"))


def our_manager(gateway):
    return gateway.guest.attempt("applianctl status").stdout.partition("Subnet manager: ")[2].partition(" ")[0]


def test_a_stock_client_gets_a_lease_through_the_relay(campus, gateway, hosts):
    gateway.apply(gateway.first_config + f"dhcp: {{ib0: {{relay: {ETHERNET.ipv4}}}}}\n")
    gateway.wait_until_healthy()
    with leased(hosts, ENHANCED) as lease:
        assert (lease["ADDRESS"], lease["ROUTER"]) == ("198.51.100.200", GATEWAY_INFINIBAND.ipv4)
        assert hosts.ping(ENHANCED, ETHERNET.ipv4).status == 0


def test_a_small_site_takes_its_address_from_the_campus_and_serves_its_own_hosts(campus, gateway, hosts):
    try:
        gateway.apply(example("small-site.yaml"))
        gateway.wait_until_healthy()
        assert gateway.link("eth0")["addresses"] == ["192.0.2.77/24"]
        assert ("0.0.0.0/0", ETHERNET.ipv4) in [(route["to"], route["via"]) for route in gateway.ask("ListRoutes")]

        with leased(hosts, DATAGRAM, "mac") as fixed, leased(hosts, CONNECTED) as any_free:
            assert [fixed[key] for key in ("ADDRESS", "HOSTNAME", "DNS")] == ["198.51.100.42", "login", "198.51.100.1"]
            assert 100 <= int(any_free["ADDRESS"].removeprefix("198.51.100.")) <= 199
            given = [(lease["address"], lease["guid"]) for lease in gateway.ctl("leases")]
            assert given == [("198.51.100.42", DATAGRAM.guid), (any_free["ADDRESS"], None)]
            for name, address in ("mirror.example", ETHERNET.ipv4), ("login.cluster.example", "198.51.100.42"):
                question = f"ip netns exec connected busybox nslookup -type=a {name} 198.51.100.1"
                wait_until(lambda: f"Address: {address}" in hosts.guest.attempt(question).stdout, name)  # noqa: B023
            assert hosts.ping(CONNECTED, ETHERNET.ipv4).status == 0
        assert hosts.guest.attempt("ip netns exec ethernet socat /dev/null TCP:192.0.2.77:53,connect-timeout=2").status
        assert our_manager(gateway) == "standby"
    finally:
        restore(gateway, hosts)
    assert "192.0.2.77" not in gateway.guest.run("ip address")
    wait_until(lambda: gateway.guest.attempt("pgrep 'dnsmasq|busybox|opensm'").status, "the services to stop")


TENANT = """version: 1
ethernet:
  eth0: {port: "0000:00:09.0", mtu: 9000, vrf: red, addresses: [dhcp, "2001:db8:e::1/64"]}
infiniband:
  ib0: {vrf: red, addresses: [198.51.100.1/24, "2001:db8:b::1/64"]}
dhcp:
  ib0: {range: 198.51.100.100-100, mtu: auto, routes: [{to: 203.0.113.0/24}]}
dns: {links: ib0}
router_advertisements: {ib0: {}}
dhcpv6: {ib0: {relay: "2001:db8:e::10"}}
"""


@pytest.fixture
def advertised(hosts):
    """Makes the hosts forget afterwards what they have learnt from router advertisements."""
    hosts.run(CONNECTED, f"sysctl net.ipv6.conf.{CONNECTED.interface}.accept_ra=1")  # systemd-networkd turns it off.
    yield
    for host in IPOIB_HOSTS:
        hosts.run(host, f"ip -6 address flush dev {host.interface} dynamic")
        hosts.run(host, "ip -6 route flush proto ra")
        hosts.run(host, f"sysctl net.ipv6.conf.{host.interface}.mtu={hosts.mtu(host)}")


def test_a_tenants_stock_hosts_are_served_in_both_families(campus, advertised, gateway, hosts):
    stored = "/var/lib/appliance-dnsmasq/vrfs/red"
    try:
        gateway.apply(TENANT)
        gateway.wait_until_healthy()
        assert "192.0.2.77/24" in gateway.link("eth0")["addresses"]

        # Linux itself follows the advertisements on this host.
        wait_until(lambda: "via fe80:" in hosts.run(CONNECTED, "ip -6 route show default proto ra"), "a router")
        assert "2001:db8:b:0:200:" in hosts.run(CONNECTED, "ip -6 address show dynamic")
        assert hosts.run(CONNECTED, f"sysctl -n net.ipv6.conf.{CONNECTED.interface}.mtu").strip() == "2044"
        router = hosts.run(CONNECTED, "ip -6 route show default proto ra").split()[2]
        assert hosts.ping(CONNECTED, f"{router}%{CONNECTED.interface}").status == 0

        with leased(hosts, DATAGRAM, "mac", ipv6="yes") as lease:
            assert (lease["ADDRESS"], lease["MTU"]) == ("198.51.100.100", "2044")
            wait_until(lambda: "via 198.51.100.1" in hosts.run(DATAGRAM, "ip route show 203.0.113.0/24"), "the route")
            wait_until(lambda: "2001:db8:b::200" in hosts.run(DATAGRAM, "ip -6 address"), "a lease by DHCPv6")
            assert [(x["address"], x["vrf"]) for x in gateway.ctl("leases")] == [("198.51.100.100", "red")]
            question = "ip netns exec datagram busybox nslookup -type=a mirror.example 198.51.100.1"
            wait_until(lambda: f"Address: {ETHERNET.ipv4}" in hosts.guest.attempt(question).stdout, "an answer")
        assert gateway.guest.run(f"cat {stored}/leases")

        gateway.apply(TENANT.replace("router_advertisements: {ib0: {}}", ""))
        wait_until(lambda: not hosts.run(CONNECTED, "ip -6 route show default proto ra"), "the router's withdrawal")
    finally:
        restore(gateway, hosts)
    wait_until(lambda: gateway.guest.attempt(f"test -e {stored}").status, "the tenant's leases to go")


@pytest.mark.slow
def test_many_tenants_have_dhcp_and_dns_and_one_changes_alone(gateway, hosts):
    names = [f"t{number}" for number in range(16)]
    link = '  %s-eth: {port: "0000:00:09.0", vlan: %d, vrf: %s, addresses: 10.0.0.1/24}\n'
    links = "".join(link % (name, vlan, name) for vlan, name in enumerate(names, 100))
    config = gateway.first_config.replace("ethernet:\n", f"ethernet:\n{links}")
    config += f"dns: {{links: [{', '.join(f'{name}-eth' for name in names)}]}}\ndhcp:\n"
    config += "".join(f"  {name}-eth: {{range: 10.0.0.100-199}}\n" for name in names)

    def serving():
        """Returns the process that listens for DNS in each VRF."""
        return dict(re.findall(r"10.0.0.1%(\w+):53 .*?pid=(\d+)", gateway.guest.run("ss -Hlunp sport 53")))

    try:
        gateway.apply(config)
        wait_until(lambda: len(serving()) == len(names), "every dnsmasq", timeout=300)
        before = serving()
        print(gateway.guest.run("systemctl show -p MemoryCurrent -p CPUUsageNSec 'system-appliance\\x2ddnsmasq.slice'"))
        gateway.apply(config.replace("100-199", "100-150", 1))
        wait_until(lambda: serving().get("t0", before["t0"]) != before["t0"], "the changed one to restart")
        assert [name for name, process in serving().items() if process != before[name]] == ["t0"]
        assert "dnsmasq" not in gateway.complaints()
    finally:
        restore(gateway, hosts)


@pytest.mark.slow
def test_our_manager_brings_up_a_4k_fabric_and_yields_to_one_of_the_same_priority(lab, manager, gateway, hosts):
    """The gateway's manager has the lower GUID, so it would never yield under OpenSM's own election rules."""
    manager.stop()
    for action in "down", "up":
        for port in (1, 3, 4, 5):
            lab.link(action, port)
    gateway.apply(gateway.first_config + "subnet_manager: {mtu: 4096}\n")
    wait_until(lambda: hosts.mtu(ENHANCED) == 4092, "a 4K fabric", timeout=240)
    gateway.wait_until_healthy()
    hosts.wait_until_reachable()
    wait_until(lambda: our_manager(gateway) == "master", "status to say so")
    assert hosts.ping(ETHERNET, ENHANCED.ipv4, 4092).status == 0

    manager.start()
    wait_until(lambda: our_manager(gateway) == "standby", "ours to stand by", timeout=400)
    wait_until(lambda: hosts.mtu(ENHANCED) == 2044, "the other's fabric")
    gateway.wait_until_healthy()
    hosts.wait_until_reachable()
    assert gateway.link("ib0")["sm_lid"] != gateway.link("ib0")["lid"]


@pytest.mark.slow
def test_our_manager_serves_a_cable_straight_to_one_host(lab, manager, gateway, hosts):
    manager.stop()
    lab.link("direct", GATEWAY_INFINIBAND.port, CONNECTED.port)
    gateway.wait_for_complaint("waiting for a subnet manager")
    assert (
        gateway.ctl("setup -y --ethernet 00:09.0 --bridge --ethernet-address 192.0.2.1/24")["found"]["infiniband"][0][
            "has_subnet_manager"
        ]
        is False
    )
    gateway.apply(gateway.first_config + "subnet_manager: on\n")
    gateway.wait_until_healthy()
    assert "Switch" not in gateway.guest.run("ibnetdiscover")
    for version in 4, 6:
        wait_until(lambda: not hosts.ping(ETHERNET, CONNECTED.address(version), 9000, 2).status, "jumbo pings")  # noqa: B023


def test_a_manager_that_ignores_what_ufm_ignores_is_left_alone(lab, gateway, hosts):
    lab.link("strict", USUAL_PORT)
    try:
        gateway.apply(gateway.first_config + "subnet_manager: on\n")
        wait_until(lambda: our_manager(gateway) == "standby", "ours to stand by")
        levels = {each["step"]: each["level"] for each in gateway.ask("Selftest")["findings"]}
        assert (levels["SA"], levels["node records"]) == ("ok", "skipped")
        hosts.wait_until_reachable()
    finally:
        lab.link("thaw", USUAL_PORT)
