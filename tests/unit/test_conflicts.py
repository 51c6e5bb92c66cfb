"""Tests the conflicting settings that are refused in a new config, but do not keep a stored config from loading."""

import pytest

from appliance.config.checks import advice, find_conflicts, without_conflicts
from appliance.config.history import Entry, History
from appliance.config.reader import read_config, read_stored_config
from appliance.config.startup import choose_config
from appliance.config.syntax.document import InvalidConfig
from appliance.features.netfilter.config import nat
from appliance.features.netfilter.config.firewall import FIREWALL

LINKS = """version: 1
ethernet:
  eth0: {port: eno1, addresses: [192.0.2.2/24, "2001:db8:e::2/64"]}
  red-eth: {port: eno2, vrf: red, addresses: [198.18.10.1/24, 192.0.2.2/24]}
  blue-eth: {port: eno3, vrf: blue, addresses: 198.18.20.1/24}
infiniband:
  ib0: {addresses: [198.51.100.2/24, "2001:db8:b::2/64"]}
redundancy: {id: 51, addresses: [192.0.2.1, 198.51.100.1], key: 0123456789abcdef}
"""
NAT = "nat: [{from: 198.51.100.0/24, out: eth0, %s}]\n"
ROUTER = "routes: [{to: default, via: 192.0.2.254, link: eth0}]\n"
RULES = "firewall: {rules: [%s]}\n"


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        (ROUTER + NAT % "pool: 192.0.2.250-254", "holds 192.0.2.254, which is a router"),
        (NAT % "pool: 192.0.2.240/28", "holds 192.0.2.255, which is the broadcast address of 192.0.2.0/24"),
        (NAT % "pool: 192.0.2.0-1", "holds 192.0.2.0, which is the address of the subnet"),
        (NAT % "pool: 198.51.100.200-203", "in the subnet 198.51.100.0/24 of ib0"),
        (NAT % "pool: 0.0.0.1-2", "never routed"),
        ("nat: [{from: '2001:db8:b::/64', out: eth0, pool: '2001:db8:e::/127'}]", "the address of the subnet"),
        ("bgp: {as: 1, neighbours: [{address: 192.0.2.9, as: 2}]}\n" + NAT % "pool: 192.0.2.8-9", "a BGP neighbour"),
        ("dns: {links: ib0, servers: 192.0.2.9}\n" + NAT % "pool: 192.0.2.8-9", "a name server"),
        ("dhcp: {ib0: {relay: 192.0.2.9}}\n" + NAT % "pool: 192.0.2.8-9", "a DHCP server"),
        ("dhcp: {eth0: {range: 192.0.2.9-20}}\n" + NAT % "pool: 192.0.2.8-9", "in a DHCP range"),
        (NAT % "forward: [{port: 22, to: 198.51.100.1}]", "198.51.100.1 is a virtual address"),
        ("routes: [{to: default, via: 192.0.2.1, link: eth0}]", "192.0.2.1 is a virtual address"),
        ("routes: [{to: default, via: 192.0.2.255, link: eth0}]", "192.0.2.255 is the broadcast address"),
        ("routes: [{to: default, via: '2001:db8:e::'}]", "is the address of the subnet"),
        ("bgp: {as: 1, neighbours: [{address: 192.0.2.1, as: 2}]}", "192.0.2.1 is a virtual address"),
        ("dns: {links: ib0, servers: 192.0.2.1}", "192.0.2.1 is a virtual address"),
        ("dhcp: {ib0: {relay: 192.0.2.1}}", "192.0.2.1 is a virtual address"),
        ("dhcp: {ib0: {range: 198.51.100.1}}", "198.51.100.1 is a virtual address"),
        ("dhcp: {ib0: {leases: [{match: '02:00:00:00:00:01', address: 198.51.100.1}]}}", "is a virtual address"),
        (RULES % "{action: deny, to: 192.0.2.1}", "only to what it forwards"),
        (RULES % "{action: deny, to: 192.0.2.8}" + NAT % "pool: 192.0.2.8-9", "192.0.2.8 is in a NAT pool"),
        (RULES % "{action: deny, from: 198.18.10.7}", "198.18.10.7 lies only in the VRF red"),
        (RULES % "{action: allow, to: [198.51.100.7, 198.18.20.0/24]}", "198.18.20.0/24 lies only in the VRF blue"),
        (
            "routes: [{to: 203.0.113.0/24, via: 198.18.10.9}]\n" + RULES % "{action: deny, to: 203.0.113.0/25}",
            "lies only in the VRF red",
        ),
    ],
)
def test_a_conflict_refuses_a_new_config_and_not_a_stored_one(sections, words):
    with pytest.raises(InvalidConfig) as refusal:
        read_config(LINKS + sections, "config.yaml")
    [mistake] = refusal.value.mistakes
    assert words in f"{mistake.message}; {mistake.hint}"
    assert mistake.line > LINKS.count("\n")
    assert [each.message for each in find_conflicts(read_stored_config(LINKS + sections, ""))] == [mistake.message]


@pytest.mark.parametrize("address", ["'::ffff:192.0.2.1/120'", "0.1.2.3/24"])
def test_a_link_cannot_have_an_address_that_the_dataplane_never_routes(address):
    with pytest.raises(InvalidConfig, match="is never routed"):
        read_config(f"version: 1\ninfiniband: {{ib0: {{addresses: [{address}]}}}}", "config.yaml")


@pytest.mark.parametrize(
    "sections",
    [
        ROUTER + NAT % "pool: 192.0.2.240-253",
        NAT % "pool: 192.0.2.1-3, except: [192.0.2.128/25, '2001:db8:e::/64']",
        NAT % "pool: 203.0.113.0/24",
        NAT % "forward: [{port: 22, to: 198.51.100.11, address: 192.0.2.1}]",
        RULES % "{action: deny, from: 192.0.2.7}",
        RULES % "{action: deny, from: [eth0, 198.18.10.0/24]}",
        RULES % "{action: deny, from: ib0, to: ib0}",
    ],
)
def test_their_harmless_neighbours_are_accepted(sections):
    config = read_config(LINKS + sections, "config.yaml")
    assert without_conflicts(config) == config


def test_a_stored_pool_keeps_its_longest_run_of_free_addresses():
    def nat_with(pool):
        return nat.NAT.of(without_conflicts(read_stored_config(LINKS + ROUTER + NAT % f"pool: {pool}", "")))[0]

    assert (str(nat_with("192.0.2.240/28").pool), nat_with("192.0.2.240/28").is_blocked) == (
        "192.0.2.240-192.0.2.253",
        False,
    )
    assert nat_with("192.0.2.254-255").is_blocked


@pytest.mark.parametrize(
    ("firewall", "left_out"),
    [
        (RULES % "{action: deny, ports: 25}", "red-eth and blue-eth"),
        (RULES % "{action: deny, from: 192.0.2.7}", "red-eth"),
        ("firewall: {include: /etc/site.nft}", "red-eth and blue-eth"),
        (RULES % "{action: deny, from: eth0}", None),
        (RULES % "{action: deny, to: 198.51.100.7}", None),
        (RULES % "{action: allow}", None),
        (RULES % "{action: deny, ports: 25, vrf: all}", None),
        (RULES % "{action: deny, ports: 25}, {action: deny, ports: 22, vrf: red}", "blue-eth"),
    ],
)
def test_the_links_that_a_general_rule_leaves_out_are_named(firewall, left_out):
    warnings = advice(read_config(LINKS + firewall, "config.yaml"))
    assert [each.partition(" leave out ")[2].partition(";")[0] for each in warnings] == ([left_out] if left_out else [])


def test_a_stored_config_with_a_conflict_is_the_one_that_starts(tmp_path):
    file, text = tmp_path / "config.yaml", LINKS + RULES % "{action: deny, from: 198.18.10.7}"
    History(file).catch_up(LINKS, Entry("first"))
    file.write_text(text)
    loaded, problem = choose_config(file, None)
    assert (loaded.text, problem) == (text, None)


@pytest.mark.parametrize("damage", [b"# {}\nversion: [", b"\xff\xfe"])
def test_an_older_revision_never_starts_in_the_place_of_a_damaged_one(tmp_path, damage):
    file = tmp_path / "config.yaml"
    for text in LINKS, LINKS + RULES % "{action: deny}":
        History(file).catch_up(text, Entry("change"))
    file.write_text("spoilt")
    assert FIREWALL.of(choose_config(file, None)[0].config).rules
    max((tmp_path / "history").iterdir()).write_bytes(damage)
    loaded, problem = choose_config(file, None)
    assert (loaded.config.links, "there are no links" in problem) == ((), True)
