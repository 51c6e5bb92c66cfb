"""Tests bridges, VLANs, VRFs and multicast in the config."""

from ipaddress import ip_address

import pytest

from appliance.config.reader import read_config
from appliance.config.scalars import ReversePath
from appliance.config.syntax.document import InvalidConfig
from appliance.features.multicast.config import MULTICAST, MulticastConfig, StaticGroup

BRIDGED = """version: 1
ethernet:
  eth0: {port: "03:00.0", mtu: 9000}
  eth1: {port: "03:00.0", vlan: 7, addresses: 192.0.2.1/24}
infiniband:
  ib0: {}
bridges:
  br0: {links: [eth0, ib0], addresses: [198.51.100.1/24, "2001:db8:b::1/64"]}
"""
TENANTS = """version: 1
ethernet:
  red-eth: {port: "03:00.0", vlan: 10, vrf: red, addresses: 192.0.2.1/24}
  blue-eth: {port: "03:00.0", vlan: 20, vrf: blue, addresses: 192.0.2.1/24}
infiniband:
  red-ib: {pkey: 0x10, vrf: red, addresses: 198.51.100.1/24}
  blue-ib: {pkey: 0x20, vrf: blue, addresses: 203.0.113.1/24}
"""


def read(text):
    return read_config(text, "config.yaml")


def test_members_take_what_their_bridge_sets():
    config = read(BRIDGED.replace("br0: {", "br0: {vrf: red, reverse_path: strict, "))
    assert [(link.name, link.bridge, link.vrf, link.reverse_path) for link in config.links] == [
        ("eth0", "br0", "red", ReversePath.STRICT),
        ("eth1", None, None, ReversePath.OFF),
        ("ib0", "br0", "red", ReversePath.STRICT),
    ]
    assert [each.name for each in config.twinned] == ["eth1", "br0"]


def test_vrfs_may_repeat_subnets_and_routes():
    routes = "[{to: default, via: 192.0.2.254, vrf: red}, {to: default, via: 192.0.2.254, link: blue-eth}, "
    config = read(TENANTS + "routes: " + routes + "{to: 198.18.0.0/15, via: 203.0.113.9}]")
    assert [(route.link, route.vrf) for route in config.routes] == [
        ("red-eth", "red"),
        ("blue-eth", "blue"),
        ("blue-ib", "blue"),
    ]
    assert config.vrfs == {"red", "blue"}


def test_a_bridge_stands_for_its_members_in_multicast():
    config = read(BRIDGED + "multicast: {learn: [br0, eth1], groups: [{group: 224.0.0.251, links: br0}]}")
    static = StaticGroup(ip_address("224.0.0.251"), ("eth0", "ib0"))
    assert MULTICAST.of(config) == MulticastConfig(("eth0", "ib0", "eth1"), (static,))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BRIDGED.replace("[eth0, ib0]", "[eth0]"), "br0 has fewer than two links"),
        (BRIDGED.replace("[eth0, ib0]", "[eth0, ib9]"), "there is no link called ib9"),
        (BRIDGED.replace("[eth0, ib0]", "[eth0, ib0, eth0]"), "eth0 is already in br0"),
        (BRIDGED.replace("[eth0, ib0]", "[eth0, ib0, br0]"), "br0 is a bridge itself"),
        (BRIDGED.replace("[eth0, ib0]", "[eth1, ib0]"), "eth1 is a member of br0, so it has no addresses of its own"),
        (BRIDGED.replace("ib0: {}", "ib0: {vrf: red}"), "ib0 is a member of br0, so it has no vrf of its own"),
        (BRIDGED.partition(", addresses: [198")[0] + "}", "br0 has no address"),
        (BRIDGED.replace("9000", "1000"), "MTU 1000 is too small for IPv6, which 2001:db8:b::1 on br0 uses"),
        (BRIDGED.replace("vlan: 7", "vlan: 4095"), '"4095" is not a valid VLAN'),
        (BRIDGED.replace("mtu: 9000", "vlan: 7"), "eth0 already uses VLAN 7 on port 0000:03:00.0"),
        (BRIDGED.replace("vlan: 7", "vlan: 7, vrf: ib0"), "there is already a link called ib0"),
        (BRIDGED.replace("vlan: 7", "vlan: 7, vrf: 5"), '"5" cannot name a VRF'),
        (BRIDGED.replace("vlan: 7", "vlan: 7, reverse_path: loose"), '"loose" is not a setting of reverse_path'),
        (BRIDGED + "routes: [{to: default, link: ib0}]", "ib0 is a member of br0"),
        (TENANTS + "routes: [{to: default, via: 192.0.2.9}]", "192.0.2.9 could be on red-eth or blue-eth"),
        (TENANTS + "routes: [{to: default, link: red-ib, vrf: blue}]", "red-ib is in the VRF red"),
        (TENANTS + "routes: [{to: default, via: 203.0.113.9, vrf: red}]", "is not in a subnet of the VRF red"),
        (TENANTS + "multicast: {groups: [{group: 239.1.1.1, links: [red-ib, blue-ib]}]}", "are not in one VRF"),
        (TENANTS + "multicast: {groups: [{group: 239.1.1.1, links: red-ib}]}", "cannot reach red-ib from anywhere"),
        (TENANTS + "multicast: {groups: [{group: ff02::fb, links: [red-ib, red-eth]}]}", "is never routed"),
        (TENANTS + "multicast: {groups: [{group: 192.0.2.1, links: red-ib}]}", "is not a multicast group"),
        (TENANTS + "multicast: {groups: [{group: 239.1.1.1}]}", "this entry has no links"),
        (
            "version: 1\nethernet:\n" + "".join(f"  v{n}: {{port: eno1, vlan: {n}}}\n" for n in range(1, 514)),
            "there can be only 512 links and bridges",
        ),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_one_mistake_is_reported_once_with_its_cure(text, message):
    with pytest.raises(InvalidConfig) as refusal:
        read(text)
    [mistake] = refusal.value.mistakes
    assert message in mistake.message
    assert mistake.hint
