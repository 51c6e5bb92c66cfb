"""Tests the config of NAT and the firewall for tenants, and the quota of tracked flows."""

from collections import Counter

import pytest

from appliance.config.checks import advice
from appliance.config.reader import read_config
from appliance.core.limits import MAX_VRFS
from appliance.features.netfilter.compiled import compile_rules
from appliance.features.netfilter.config.firewall import MAX_RULES_IN_ALL_VRFS
from appliance.features.netfilter.flow_quota import over_quota
from appliance.features.netfilter.vrf_policy import policies
from tests.support.tenants import tenants
from tests.unit.configs import assert_refused

LINKS = """version: 1
ethernet:
  eth0: {port: eno2, addresses: [192.0.2.1/24]}
  red-eth: {port: eno2, vlan: 1, vrf: red, addresses: [10.0.1.1/24]}
infiniband:
  red-ib: {pkey: 1, vrf: red, addresses: [10.0.0.1/24]}
  blue-ib: {pkey: 2, vrf: blue, addresses: [10.0.0.1/24]}
"""
RED = "{vrf: red, from: 10.0.0.0/24, out: eth0, pool: 192.0.2.21%s}"
LOGIN = "{vrf: red, from: 10.0.0.11, out: eth0, pool: 192.0.2.20, one_to_one: on%s}"
RULES = "firewall: {rules: [%s]}\n"


def nat(*rules):
    return f"nat: [{', '.join(rules)}]\n"


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        (nat("{vrf: red, from: 10.0.0.0/24, out: eth0}"), 'add "pool:"'),
        (nat("{vrf: rde, from: 10.0.0.0/24, out: eth0, pool: 192.0.2.21}"), 'did you mean "red"'),
        (nat("{vrf: blue, from: 10.0.0.0/24, out: red-eth, pool: 10.0.1.21}"), "only links of the default VRF"),
        (nat(RED % ", except: 192.0.2.7"), "only through NAT"),
        (nat(RED % ", to: '2001:db8::1'"), "mixes IPv4 and IPv6"),
        (nat(RED % ", to: 224.0.0.0/8"), "never routed"),
        (nat(RED % "", RED.replace("red", "blue") % ""), "also in a pool of the VRF red"),
        (nat(RED % ", forward: [{port: 22, to: 10.0.0.11, address: 192.0.2.1}]"), "not in the tenant's pool"),
        (nat("{from: 10.0.0.0/24, out: red-eth, to: 10.0.1.7}"), "use a firewall rule"),
        (nat(RED % ", one_to_one: on"), "one host, and a pool of one address"),
        (nat(RED % "", LOGIN % ""), "put this rule first"),
        (nat(LOGIN % ", forward: [{port: 22, to: 10.0.0.11}]"), "forwards every port already"),
        (RULES % "{action: deny, vrf: green}", "no link is in the VRF green"),
        (RULES % "{action: deny, vrf: []}", "this list is empty"),
        (RULES % "{action: deny, vrf: red, from: blue-ib}", "where this rule can match nothing"),
        (RULES % "{action: deny, vrf: red, to: eth0}", 'the "out" of its NAT rules'),
        (RULES % "{action: deny, to: 10.0.1.7}", 'add "vrf: red"'),
        (RULES % "{action: deny, name: 'a\"; flush ruleset'}", "cannot be the name of a rule"),
        (RULES % "{action: deny, name: a, vrf: all}, {action: allow, name: a, vrf: red}", "already a rule called a"),
        ("firewall: {include_vrfs: red}", 'add "include:"'),
    ],
)
def test_a_mistake_is_named_once_with_its_cure(sections, words):
    assert_refused(LINKS + sections, words)


def test_a_rule_applies_in_the_vrfs_that_it_or_its_links_name():
    rules = (
        "{action: deny, ports: 1}, {action: deny, from: red-ib, to: eth0}, {action: deny, from: [red-ib, blue-ib]},"
        "{action: deny, vrf: all, to: eth0}, {action: deny, vrf: [default, blue]}"
    )
    found = policies(read_config(LINKS + nat(RED % "") + RULES % rules, "config.yaml"))
    assert {vrf: [*each.rules] for vrf, each in found.items()} == {None: [1, 4, 5], "red": [2, 3, 4], "blue": [3, 5]}
    assert found["blue"].rules[3].source.links == ("blue-ib",)


def test_a_change_for_one_tenant_leaves_the_chains_of_the_others_alone():
    def tags(port):
        rules = RULES % f"{{action: deny, vrf: all, ports: 25}}, {{action: deny, vrf: blue, ports: {port}}}"
        compiled = compile_rules(read_config(LINKS + nat(RED % "") + rules, "config.yaml"))
        return {vrf: each.chains.tag for vrf, each in compiled.vrfs.items()}

    assert [vrf for vrf, tag in tags(22).items() if tags(23)[vrf] != tag] == ["blue"]


def test_a_tenants_flows_stay_offloaded_when_an_earlier_tenants_rules_go():
    def meaning(*sections):
        return compile_rules(read_config(LINKS + "".join(sections), "config.yaml")).vrfs["blue"].chains.meaning

    blue, own = "{vrf: blue, from: 10.0.0.0/24, out: eth0, pool: 192.0.2.22}", "{action: deny, vrf: blue, log: on}"
    alone = meaning(nat(blue), RULES % own)
    assert meaning(nat(RED % "", blue), RULES % f"{{action: deny, vrf: red}}, {own}") == alone
    assert meaning(nat(blue), RULES % own.replace("deny", "allow")) != alone


@pytest.mark.parametrize(
    ("rule", "is_warned"),
    [("to: eth0", True), ("from: eth0", True), ("to: eth0, vrf: all", False), ("from: 192.0.2.7, to: eth0", False)],
)
def test_a_tenant_that_passes_the_rules_of_a_shared_link_is_named(rule, is_warned):
    warnings = advice(read_config(LINKS + nat(RED % "") + RULES % f"{{action: deny, {rule}}}", "config.yaml"))
    assert any("do not apply to red" in each for each in warnings) == is_warned


def test_rules_for_all_tenants_have_a_bound():
    count = MAX_RULES_IN_ALL_VRFS // MAX_VRFS + 1
    rules = ", ".join(f"{{action: deny, vrf: all, ports: {port}}}" for port in range(1, count + 1))
    assert_refused(tenants(MAX_VRFS) + RULES % rules, f"only {MAX_RULES_IN_ALL_VRFS} rules")


@pytest.mark.parametrize(
    ("tracked", "zones"), [(700, set()), (800, {7300}), (1000, {7300})], ids=["room", "nearly full", "full"]
)
def test_only_a_vrf_with_more_than_its_part_of_a_nearly_full_table_is_stopped(tracked, zones):
    assert over_quota(Counter({7300: 940, 7301: 50, 0: 10}), tracked, 1000, vrfs=3) == zones


def test_a_vrf_is_not_stopped_for_the_error_of_the_sample():
    """The second has 20 of the sample, where its part of the last quarter would be 16."""
    assert over_quota(Counter({7300: 16364, 7301: 20}), 2**20, 2**20, vrfs=256) == {7300}
