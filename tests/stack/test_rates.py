"""Tests that rates hold for what Linux forwards too, and that a tenant's are its own."""

import json

import pytest

from tests.stack.site import LINKS, NAT, PORT, hosts
from tests.support.stack.network import ETHERNET, FABRIC, PARTITION, vlan
from tests.support.stack.packets import udp

LOWEST = "10k"
TENANTS = """\
version: 1
ethernet:
  red-eth: {port: %(port)s, vrf: red, mtu: 9000, addresses: [192.0.2.1/24]}
  blue-eth: {port: %(port)s, vlan: 7, vrf: blue, mtu: 9000, addresses: [192.0.2.1/24]}
infiniband:
  red-ib: {vrf: red, addresses: [198.51.100.1/24]}
  blue-ib: {pkey: 0x8001, vrf: blue, addresses: [198.51.100.1/24]}
"""


def use_up(gateway, host, packet):
    """Sends large packets until one is dropped. Each of them is more than a second of the lowest rate."""
    before = gateway.drops().get("rate_limited", 0)

    def is_dropped():
        gateway.send(host, packet)
        return gateway.drops().get("rate_limited", 0) > before

    gateway.wait_for(is_dropped, "a drop")


def dropped(gateway):
    return {
        (x["vrf"], x["name"], way) for x in gateway.ask("ListRates") for way in ("in", "out") if x[f"dropped_{way}"]
    }


@pytest.mark.parametrize("target", ["eth0", "198.51.100.11"])
def test_a_rate_holds_under_nat_and_outlasts_the_dataplane(boot, target):
    gateway = boot(LINKS + NAT % "")
    outside, inside, _ = hosts(gateway)
    there = udp(inside[4], outside[4], payload=bytes(1400))
    assert gateway.run("set-rate", target, LOWEST).returncode == 0
    gateway.restart_dataplane()
    translated = gateway.converse(inside, outside, there)
    use_up(gateway, inside, there)
    use_up(gateway, outside, udp(outside[4], translated.source, translated.source_port, 6000, payload=bytes(1400)))
    assert dropped(gateway) >= {("default", target, "in"), ("default", target, "out")}

    findings = json.loads(gateway.run("diagnose", inside[4], outside[4], "--json").stdout)["findings"]
    assert [target in each["text"] for each in findings if each["step"] == "rate"] == [True]
    gateway.run("set-rate", target, "off")
    gateway.converse(inside, outside, there)


@pytest.mark.needs("vrf")
def test_tenants_with_the_same_addresses_have_their_own_rates_and_mtus(boot):
    gateway = boot(TENANTS % {"port": PORT} + f"peers: [{{match: 198.51.100.11, vrf: red, rate: {LOWEST}}}]\n")
    red, blue = (gateway.host(segment, "198.51.100.11") for segment in (FABRIC, PARTITION))
    reds_server, blues_server = (gateway.host(segment, "192.0.2.10") for segment in (ETHERNET, vlan(7)))
    packet = udp("198.51.100.11", "192.0.2.10", payload=bytes(1800))
    assert gateway.passes(red, packet).host is reds_server
    use_up(gateway, red, packet)
    for _ in range(3):
        assert gateway.passes(blue, packet).host is blues_server
    assert dropped(gateway) == {("red", "198.51.100.11", "in"), ("red", "red-ib", "in")}

    gateway.ask("SetRate", target="198.51.100.11", rate="off", vrf="red")
    gateway.ask("SetMtu", target="192.0.2.10", mtu="1500", vrf="blue")
    assert gateway.is_answered(blue, packet).port == 1500
    assert gateway.passes(red, packet).host is reds_server
