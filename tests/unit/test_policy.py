"""Tests how the mode, the MTU and the MSS are decided."""

from dataclasses import replace
from ipaddress import ip_address, ip_interface, ip_network

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.config import values
from appliance.config.model import Config, EthernetConfig, InfinibandConfig, Rule
from appliance.config.scalars import DefaultRoutes, Guid, Mode, Mss, PciPort
from appliance.policy.decide import PeerFacts, Sending, decide, has_connecting_hosts
from appliance.policy.routes import Route, RouteType, finished_route, why_limited
from appliance.policy.rules import Rules
from tests.unit.work import steps

V4, V6, GUID = ip_address("198.51.100.11"), ip_address("2001:db8:b::11"), 0x11
PEER = PeerFacts(GUID, (V4, V6), offers_connected=True, group_mtu=4092, path_mtu=4092)
LINK = InfinibandConfig("ib0")


def rule(match, **settings):
    return Rule(Guid(match) if isinstance(match, int) else ip_network(match), **settings)


@pytest.mark.parametrize(
    ("link", "facts", "sending", "mtu", "words"),
    [
        ({}, {}, Sending.ON_DEMAND, 65520, "above 4092"),
        ({"mtu": 9000}, {}, Sending.ON_DEMAND, 9000, "the MTU of ib0"),
        ({"mode": Mode.CONNECTED}, {}, Sending.CONNECTED, 65520, "the mode of ib0"),
        ({"mode": Mode.DATAGRAM}, {}, Sending.DATAGRAM, 4092, "the mode of ib0"),
        ({}, {"offers_connected": False}, Sending.DATAGRAM, 4092, "does not offer"),
        ({}, {"offers_connected": False, "group_mtu": 2044}, Sending.DATAGRAM, 2044, "broadcast group"),
        ({}, {"offers_connected": False, "path_mtu": 1020}, Sending.DATAGRAM, 1020, "narrower than the group"),
        ({}, {"path_mtu": 1020}, Sending.ON_DEMAND, 65520, "above 1020"),
        ({}, {"receive_mtu": 16380}, Sending.ON_DEMAND, 16380, "receive MTU"),
        ({}, {"receive_mtu": 2044}, Sending.DATAGRAM, 4092, "receives only 2044"),
        ({}, {"fallback": "it is silent"}, Sending.DATAGRAM, 4092, "it is silent"),
        ({"mode": Mode.CONNECTED}, {"offers_connected": False}, Sending.DATAGRAM, 4092, "asks for connected, but"),
    ],
)
def test_without_rules(link, facts, sending, mtu, words):
    decision = decide(Rules([]), replace(LINK, **link), V4, replace(PEER, **facts))
    assert (decision.sending, decision.mtu) == (sending, mtu)
    assert words in decision.reason


def test_each_setting_comes_from_its_own_most_specific_rule():
    rules = Rules(
        [
            rule("198.51.0.0/16", mtu=1500, mss=Mss.OFF, mode=Mode.DATAGRAM),
            rule("198.51.100.0/24", mtu=9000, mode=Mode.DATAGRAM),
            rule(GUID, mode=Mode.CONNECTED),
        ]
    )
    decision = decide(rules, LINK, V4, PEER)
    assert (decision.sending, decision.mtu, decision.mss) == (Sending.CONNECTED, 9000, Mss.OFF)
    assert "the rule for 198.51.100.0/24" in decision.reason


def test_an_mtu_by_address_covers_that_address_and_by_guid_all():
    assert [decide(Rules([rule(V4, mtu=1500)]), LINK, each, PEER).mtu for each in (V4, V6)] == [1500, 65520]
    rules = Rules([rule(V4, mtu=1500), rule(GUID, mtu=3000)])
    assert [decide(rules, LINK, each, PEER).mtu for each in (V4, V6)] == [3000, 3000]


def test_no_rule_takes_ipv6_below_1280_or_anything_above_its_link():
    assert [decide(Rules([rule(GUID, mtu=600)]), LINK, each, PEER).mtu for each in (V4, V6)] == [600, 1280]
    ethernet = EthernetConfig("eth0", PciPort("0000:00:09.0"), 1500)
    assert decide(Rules([rule(V4, mtu=9000)]), ethernet, V4).mtu == 1500


def test_a_mode_on_any_address_covers_the_peer():
    def sending(*rules):
        return decide(Rules(rules), LINK, V6, PEER).sending

    assert sending(rule(V4, mode=Mode.DATAGRAM)) is Sending.DATAGRAM
    assert sending(rule(V4, mode=Mode.CONNECTED), rule("2001:db8:b::/64", mode=Mode.DATAGRAM)) is Sending.CONNECTED
    assert sending(rule(V4, mode=Mode.CONNECTED), rule(V6, mode=Mode.DATAGRAM)) is Sending.DATAGRAM


@pytest.mark.parametrize(
    ("mode", "link_mtu", "facts", "mtu", "is_offered"),
    [
        (Mode.CONNECTED, None, {}, 65520, True),
        (Mode.AUTO, None, {}, 65520, True),
        (Mode.CONNECTED, 3000, {"group_mtu": 2044}, 3000, True),
        (Mode.CONNECTED, None, {"fallback": "it is silent"}, 4092, True),
        (Mode.CONNECTED, None, {"offers_connected": False}, 4092, False),
        (None, None, {}, 4092, False),
    ],
)
def test_a_hosts_own_mode_lifts_the_limit_of_its_links_mode(mode, link_mtu, facts, mtu, is_offered):
    link = replace(LINK, mode=Mode.DATAGRAM, mtu=link_mtu)
    decision = decide(Rules([rule(V4, mode=mode)]), link, V6, replace(PEER, **facts))
    assert (decision.mtu, decision.is_offered_connected) == (mtu, is_offered)


@pytest.mark.parametrize(
    ("match", "counts"), [(GUID, True), (V4, True), ("198.0.0.0/8", True), ("10.0.0.7", True), ("198.18.0.7", False)]
)
def test_a_rule_for_another_links_subnet_leaves_a_datagram_link_alone(match, counts):
    link = replace(LINK, mode=Mode.DATAGRAM, addresses=(ip_interface("198.51.100.1/24"),))
    other = InfinibandConfig("ib1", addresses=(ip_interface("198.18.0.1/24"),))
    assert has_connecting_hosts(Config((link, other), (rule(match, mode=Mode.CONNECTED),)), link) is counts


@pytest.mark.parametrize(
    ("to", "own", "mtu", "source"),
    [
        ("0.0.0.0/0", None, 1000, "the rule for default"),
        ("0.0.0.0/0", 900, 900, "the route to 0.0.0.0/0"),
        ("::/0", None, 1280, "the rule for default"),
    ],
)
def test_a_default_route_says_where_its_mtu_comes_from(to, own, mtu, source):
    to, rules = ip_network(to), Rules([Rule(DefaultRoutes(), mtu=1000)])
    routes = {to: Route(to, RouteType.FORWARD, "eth0", mtu=own)}
    finished = finished_route(routes, rules, to)
    assert (finished.mtu, why_limited(routes, rules, finished)) == (mtu, source)


def test_rules_are_folded_into_routes_that_lead_to_a_router():
    def route(to, via=None, **settings):
        return Route(ip_network(to), RouteType.FORWARD, "eth0", via and ip_address(via), **settings)

    given = [
        route("0.0.0.0/0", "192.0.2.254", mtu=4000),
        route("192.0.2.0/24"),
        route("203.0.113.64/26", "192.0.2.253"),
        Route(ip_network("198.18.0.0/15"), RouteType.BLACKHOLE),
    ]
    rules = Rules(
        [
            rule("203.0.113.0/24", mtu=9000, mss=Mss.OFF),
            rule("203.0.113.70", mtu=1400),
            rule("192.0.2.128/25", mtu=1500),
            rule("198.18.0.0/24", mtu=1500),
            rule("198.51.100.0/24", mode=Mode.DATAGRAM),
            rule("2001:db8::/32", mtu=1500),
        ]
    )
    routes = {each.to: each for each in given}
    finished = {finished_route(routes, rules, prefix) for prefix in routes.keys() | rules.route_prefixes}
    assert finished - {None} == {
        given[0],
        given[1],
        given[3],
        route("203.0.113.0/24", "192.0.2.254", mtu=4000, mss=Mss.OFF),
        route("203.0.113.64/26", "192.0.2.253", mtu=9000, mss=Mss.OFF),
        route("203.0.113.70/32", "192.0.2.253", mtu=1400, mss=Mss.OFF),
    }


@pytest.mark.parametrize("changed", ["0.0.0.0/0", "10.0.0.0/8", "10.0.0.0/16", "10.1.0.0/16", "12.0.0.0/8", "::/0"])
def test_a_route_touches_only_the_rules_within_it(changed):
    matches = ["9.255.255.255/32", "10.0.0.0/7", "10.0.0.0/8", "10.0.0.0/24", "10.255.255.255/32", "11.0.0.0/8", "::/1"]
    rules, outer = Rules(rule(each, mtu=1500) for each in matches), ip_network(changed)
    within = [each for each in map(ip_network, matches) if each.version == outer.version and each.subnet_of(outer)]
    assert rules.route_prefixes_within(outer) == within


# The two ranges have the same size and share prefixes, so their order decides which one wins.
MATCHES = [
    *map(values.parse_match, ["10.0.0.0/28", "10.0.0.4/30", "10.0.0.3-7", "10.0.0.4-8", "10.0.0.5", "::/0"]),
    Guid(GUID),
    DefaultRoutes(),
]
RULES = st.builds(Rule, st.sampled_from(MATCHES), st.sampled_from([None, Mode.DATAGRAM]), st.sampled_from([None, 1, 2]))
HOSTS = [*ip_network("10.0.0.0/27"), V6]


def answers(rules):
    return {host: [rules.for_host(setting, [host]) for setting in ("mode", "mtu")] for host in HOSTS}


def all_about(rules):
    others = rules.for_host("mtu", [], GUID), [*map(rules.exactly, MATCHES)]
    return answers(rules), rules.route_prefixes, rules.route_prefixes_within(ip_network("0.0.0.0/0")), others


@settings(max_examples=200)
@given(st.lists(st.tuples(RULES, st.sampled_from(["set", "set", "remove", "first", "reverse"])), max_size=12))
def test_rules_made_from_earlier_ones_are_as_if_new_and_know_what_changed(changes):
    listed, rules = {}, Rules(())
    for new, how in changes:
        before, earlier = listed, rules
        others = {match: each for match, each in listed.items() if match != new.match}
        listed = {
            "set": listed | {new.match: new},
            "remove": others,
            "first": {new.match: new} | others,
            "reverse": dict(reversed(listed.items())),
        }[how]
        rules = Rules(listed.values(), earlier)
        assert all_about(rules) == all_about(Rules(listed.values()))
        assert all_about(earlier) == all_about(Rules(before.values()))
        assert [*map(rules.exactly, MATCHES)] == [*map(listed.get, MATCHES)]
        changed, was, now = rules.changed_since(earlier), answers(earlier), answers(rules)
        assert all(any(host in prefix for prefix in changed) for host in HOSTS if was[host] != now[host])


def test_one_changed_rule_costs_the_same_among_many():
    def work(size):
        many = [rule(ip_address(number), mtu=1500) for number in range(size)]
        earlier, changed = Rules(many), [*many[:50], rule("0.0.0.50", mtu=9000), *many[51:]]
        assert Rules(changed, earlier).changed_since(earlier) == {ip_network("0.0.0.50")}
        assert Rules(map(replace, many), earlier).changed_since(earlier) == set()
        return steps(lambda: Rules(changed, earlier).changed_since(earlier))

    assert work(100) == work(1000)
