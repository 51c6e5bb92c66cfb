"""Tests rates, the rules of one VRF, and what the dataplane is told of both."""

import random
import re
from ipaddress import ip_address, ip_network

import pytest

from appliance.config import edit
from appliance.config.model import Rule
from appliance.config.peer_rules import MAX_RULE_RATES
from appliance.config.rates import Rate, parse_rate
from appliance.config.reader import read_config
from appliance.config.scalars import DefaultRoutes, Guid
from appliance.config.syntax.document import InvalidConfig
from appliance.config.values import parse_rule_match
from appliance.core.errors import Refused
from appliance.features.metrics.exporter import registry
from appliance.features.redundancy.config.groups import HELLO_PORT
from appliance.features.redundancy.config.sessions import TUNNEL_PORT
from appliance.features.sharing.ranges import host_ranges, in_force
from appliance.policy.decide import decide
from appliance.policy.rules import Rules
from tests.support.daemon.fabric import guid
from tests.support.daemon.rig import CONFIG
from tests.support.daemon.terminal import ROOT
from tests.support.system import eventually

TENANTS = (ROOT / "configs/sharing.yaml").read_text()
HOST = ip_address("192.0.2.10")


@pytest.mark.parametrize(
    ("text", "bits", "written"),
    [
        ("10G", 10**10, "10G"),
        ("500M", 5 * 10**8, "500M"),
        ("800k", 800_000, "800k"),
        ("2.5 Gb/s", 25 * 10**8, "2.5G"),
        ("1000mbit", 10**9, "1G"),
        ("12345", 12345, "12.345k"),
    ],
)
def test_a_rate_is_read_as_people_write_it(text, bits, written):
    assert (parse_rate(text).bits, str(parse_rate(text)), parse_rate(written).bits) == (bits, written, bits)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("rate: 10G", "rate: 10GB", "10GB counts bytes"),
        ("rate: 10G", "rate: 10", "the rate 10 is too low"),
        ("rate: 10G", "rate: -1G", "is not a rate"),
        ("vrf: red, rate", "vrf: green, rate", "no link is in the VRF green"),
        ("vrf: red, rate: 500M", "vrf: red", "the rule for 198.51.100.64/26 in the VRF red sets nothing"),
        ("10, rate: 1G", "64/26, vrf: red, mtu: 1500", "already a rule for 198.51.100.64/26 in the VRF red"),
        ("{ef: 1}", "{ef: 16}", "not a valid service level"),
        ("{ef: 1}", "{ef: 1, 46: 2}", "DSCP 46 is named twice"),
        ("{ef: 5}", "{af44: 5}", "not a valid DSCP"),
        ("vlan: 10, ", "", "red-eth has no VLAN tag"),
    ],
)
def test_a_mistake_is_named(old, new, complaint):
    with pytest.raises(InvalidConfig) as refusal:
        read_config(TENANTS.replace(old, new), "")
    assert [complaint in each.message for each in refusal.value.mistakes] == [True], refusal.value.mistakes


def test_a_rule_for_every_vrf_counts_once_in_each():
    config = read_config(TENANTS, "")
    targets = {ip_network(number): None for number in range(MAX_RULE_RATES // 2)}
    with pytest.raises(Refused, match=f"{MAX_RULE_RATES + 3} rates"):
        edit.set_rate(TENANTS, config, targets, Rate(10**9))


def test_tenants_with_the_same_addresses_have_their_own_rules():
    text, config = TENANTS, read_config(TENANTS, "")
    for match, mtu, vrf in ("192.0.2.10", 1400, None), ("192.0.2.10", 1300, "red"), ("192.0.2.0/24", 1200, "blue"):
        text, config = edit.set_mtu(text, config, {parse_rule_match(match): None}, mtu, vrf)
    assert config == read_config(text, "")

    def mtus(address):
        return [decide(Rules(config.rules), config.link(name), address).mtu for name in ("red-eth", "blue-eth")]

    assert (mtus(HOST), mtus(HOST + 1)) == ([1300, 1400], [1500, 1200])
    text, config = edit.set_mtu(text, config, {ip_network(HOST): None}, None, "red")
    assert (mtus(HOST), config) == ([1400, 1400], read_config(text, ""))
    with pytest.raises(Refused, match="red-ib is in the VRF red, not in blue"):
        edit.set_rate(text, config, {"red-ib": None}, None, "blue")


@pytest.mark.parametrize("seed", range(20))
def test_the_ranges_agree_with_the_order_of_rules(seed):
    chance, start = random.Random(seed), ip_address("10.0.0.0")
    spans = (sorted(chance.choices(range(32), k=2)) for _ in range(8))
    matches = {*(parse_rule_match(f"{start + a}-{start + b}") for a, b in spans), ip_network("0.0.0.0/0"), Guid(7)}
    rules = [Rule(x, rate=Rate(10**6), vrf=chance.choice([None, "red", "blue"])) for x in sorted(matches, key=str)]
    own = in_force(*([rule for rule in rules if rule.vrf == vrf] for vrf in (None, "red")))
    numbers = {rule.match: number for number, rule in enumerate(own)}
    ranges = host_ranges(own, numbers, [(start + 5, Guid(7))] * (Guid(7) in numbers), (), 4)
    for address in (start + number for number in range(-1, 33)):
        wanted = Rules(rules).within("red").for_host("rate", [address], 7 if address == start + 5 else None)
        found = [own[each.rule] for each in ranges if each.first <= address <= each.last]
        assert [each.match.num_addresses if each.match != Guid(7) else 0 for each in found] == [
            each.match.num_addresses if each.match != Guid(7) else 0 for each in filter(None, [wanted])
        ]


def test_the_dataplane_knows_the_ports_of_a_group():
    header = (ROOT / "dataplane/packet/control.h").read_text()
    assert re.findall(r"(?:HELLO|TUNNEL) = (\d+)", header) == [str(HELLO_PORT), str(TUNNEL_PORT)]


def test_set_rate_changes_the_dataplane_and_is_shown(rig):
    rig.start()
    rig.add_host(11)
    assert "rate off -> 10G" in rig.run("set-rate ib0 10G --dry-run").stdout
    assert not rig.calls("SetSharing")

    assert rig.run(f"set-rate ib0 {guid(12):#018x} default 10G").exit_code == 0
    assert rig.run("set-rate 198.51.100.8/29 500M --vrf default").exit_code == 0
    assert rig.run("set-mtu 203.0.113.0/24 1400").exit_code == 0
    table = rig.dataplane.sharing["default"]
    assert [(each["name"], each.get("rate")) for each in table["links"]] == [("eth0", None), ("ib0", 10**10)]
    assert table["rules"][table["default_rule"]]["name"] == str(DefaultRoutes())

    # The rule for a GUID follows its host's addresses, and the one for `default` follows the routes.
    rig.add_host(12)
    assert rig.apply(rig.config_file.read_text() + "routes: [{to: default, via: 192.0.2.254}]\n").exit_code == 0
    wanted = [
        {"first": "198.51.100.8", "last": "198.51.100.11", "rule": 1},
        {"first": "198.51.100.12", "last": "198.51.100.12", "rule": 0},
        {"first": "198.51.100.13", "last": "198.51.100.15", "rule": 1},
        {"first": "203.0.113.0", "last": "203.0.113.255", "default_length": 24},
    ]
    eventually(lambda: rig.dataplane.sharing["default"]["ipv4_ranges"] == wanted)

    assert "Rates: 3 rules and 10G on ib0; 14 packets dropped, 10 marked." in rig.run("status").stdout
    assert "10G b/s in each direction" in rig.run("links").stdout
    assert rig.peer(11)["rates"] == [{"rule": "198.51.100.8/29 in the VRF default", "rate_bps": 5 * 10**8}]
    assert "limited to 500M" in rig.run("peers").stdout
    assert re.search(r"198.51.100.8/29 +500M +3 +4 +0 +5", rig.run("rates").stdout)
    assert "set-rate 198.51.100.8/29 500M --vrf default" in rig.run("config history").stdout
    labels = {"link": "ib0", "vrf": "default", "direction": "out"}
    metrics = registry(rig.directory / "control.sock")
    assert metrics.get_sample_value("appliance_link_rate_dropped_packets_total", labels) == 4

    # A config that has changed while applianced was down must leave no rate behind.
    rig.stop()
    rig.config_file.write_text(CONFIG)
    rig.start()
    assert rig.dataplane.sharing["default"] == {"links": [], "rules": [], "ipv4_ranges": [], "ipv6_ranges": []}


def test_a_file_that_lacks_a_live_rate_is_warned_of_and_an_unconfirmed_one_is_undone(rig):
    rig.start()
    rig.run("set-rate 198.51.100.7 1G --vrf default")
    assert 'undoes "set-rate 198.51.100.7 1G --vrf default"' in " ".join(rig.apply(CONFIG).stdout.split())
    rig.run("set-rate eth0 1G --confirm-within 60")
    assert rig.dataplane.sharing["default"]["links"]
    rig.run("config rollback")
    assert not rig.dataplane.sharing["default"]["links"]


def test_priorities_reach_the_dataplane(rig):
    rig.start()
    rig.add_host(11)
    config = CONFIG.replace("    mtu:", "    vlan: 7\n    vlan_priorities: {cs6: 6}\n    mtu:")
    assert rig.apply(config + "    service_levels: {ef: 1, af11: 2}\n").exit_code == 0
    assert rig.dataplane.sharing["default"]["links"] == [{"name": "eth0", "priorities": [{"dscp": 48, "to": 6}]}]
    assert rig.calls("SetPeer")[-1][1]["service_levels"] == [{"dscp": 10, "to": 2}, {"dscp": 46, "to": 1}]
