"""Tests the management port from "desk", an administrator's host behind the management network's router."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lab.gateway import SERVICES
from tests.lab.topology import ENHANCED, ETHERNET, GATEWAY_ETHERNET
from tests.lab.waiting import wait_until

from .machines import CONFIG, MANAGED, MANAGEMENT_ADDRESS, ssh

DEFAULT_ROUTES = f"routes: [{{to: default, via: {ETHERNET.ipv4}}}, {{to: default, via: '{ETHERNET.ipv6}'}}]\n"
DESK = "203.0.113.130"


def arrivals(lab, file):
    return lab.hosts.attempt(f"cat /run/management/{file}").stdout


def test_dhcp_brings_dns_and_ntp(lab, gateway):
    assert gateway.ctl("status")["management"]["addresses"] == [f"{MANAGEMENT_ADDRESS}/25"]
    assert gateway.guest.run("getent hosts servers.example").split()[0] == "203.0.113.129"
    wait_until(lambda: arrivals(lab, "ntp"), "a request for the time")


def test_it_is_reached_with_both_services_down_despite_a_default_route_on_a_link(lab, gateway):
    gateway.apply(MANAGED + DEFAULT_ROUTES)
    gateway.guest.run(f"systemctl stop {SERVICES}")
    try:
        assert ssh(lab, "desk", MANAGEMENT_ADDRESS).stdout == "gateway-7\n"
        gateway.guest.run(f"ping -c 1 -W 60 {DESK}")
    finally:
        gateway.guest.run(f"systemctl start {SERVICES}")
        gateway.wait_until_healthy()


def test_nothing_passes_between_it_and_the_links(lab, gateway, hosts):
    def echoes_received(namespace):
        return int(lab.hosts.run(f"ip netns exec {namespace} nstat -asz IcmpInEchos").split()[-2])

    assert hosts.ping(ETHERNET, GATEWAY_ETHERNET.ipv4).status == 0
    for address in (DESK, MANAGEMENT_ADDRESS):
        assert "Unreachable" in hosts.ping(ETHERNET, address).stdout
    lab.hosts.run(f"ip -n management route replace 192.0.2.0/24 via {MANAGEMENT_ADDRESS}")
    # A careless administrator might turn on forwarding for the management port.
    gateway.guest.run("echo 1 >/proc/sys/net/ipv4/conf/enp0s10/forwarding")
    before = echoes_received(ETHERNET), gateway.guest.run("nstat -asz IcmpInEchos").split()[-2]
    for address in (ETHERNET.ipv4, GATEWAY_ETHERNET.ipv4):
        assert hosts.ping("desk", address, patience=2).status != 0
    # This ping arrives after the two above, so once it is answered they have been either delivered or dropped.
    assert hosts.ping("desk", MANAGEMENT_ADDRESS).status == 0
    after = echoes_received(ETHERNET), gateway.guest.run("nstat -asz IcmpInEchos").split()[-2]
    assert (after[0], int(after[1])) == (before[0], int(before[1]) + 1)


@pytest.mark.slow
def test_a_capture_streams_through_ssh(lab, gateway, hosts):
    command = "applianctl capture ib0 icmp -c 2 -t 5m -w - | tcpdump -nr -"
    with ThreadPoolExecutor(1) as background:
        capture = background.submit(ssh, lab, "desk", MANAGEMENT_ADDRESS, command)
        wait_until(lambda: hosts.ping(ETHERNET, ENHANCED.ipv4) and capture.done(), "the capture to end")
    assert capture.result().stdout.count("ICMP echo") == 2


def test_the_dataplane_never_takes_it_under_another_name(gateway):
    greedy = MANAGED.replace("ethernet:", "ethernet:\n  eth1: {port: '02:00:00:00:00:0a'}")
    refused = gateway.guest.attempt(f"applianctl config apply {gateway.hand_in(greedy)}")
    assert (refused.status, "is the management port" in refused.stderr) == (1, True)


@pytest.mark.parametrize(
    ("server", "file"),
    [("servers.example", "syslog"), pytest.param("tcp://203.0.113.129", "syslog-tcp", marks=pytest.mark.slow)],
)
def test_fixed_addresses_and_syslog(lab, gateway, server, file):
    gateway.apply(f"""{CONFIG}{DEFAULT_ROUTES}management:
      port: enp0s10
      addresses: [203.0.113.3/25, "2001:db8:a::3/64"]
      routers: [203.0.113.1, "2001:db8:a::1"]
      dns: 203.0.113.1
      ntp: servers.example
      syslog: {server}\n""")
    wanted = {"203.0.113.3/25", "2001:db8:a::3/64"}
    wait_until(lambda: set(gateway.status()["management"]["addresses"]) == wanted, "the fixed addresses")
    for address in ("203.0.113.3", "2001:db8:a::3"):
        wait_until(lambda to=address: ssh(lab, "desk", to).stdout == "gateway-7\n", f"a login at {address}")
    line = uuid.uuid4().hex
    wait_until(
        lambda: gateway.guest.run(f"logger {line}") or line in arrivals(lab, file), "a line to reach the syslog server"
    )
    assert gateway.guest.run(f"ip route get {ETHERNET.ipv6}; ip route get {ETHERNET.ipv4}").count("dev eth0") == 2
    gateway.wait_until_healthy()
    assert gateway.ctl("status")["warnings"] == []
