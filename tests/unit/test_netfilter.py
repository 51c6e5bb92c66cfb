"""Tests NAT and the firewall: their config, which traffic is punted to Linux, and what the commands print."""

import os
from ipaddress import ip_address, ip_network

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from appliance.features.netfilter import policy
from appliance.features.netfilter.config import nat as nat_section
from appliance.features.netfilter.config.firewall import FIREWALL
from appliance.features.netfilter.config.rules import HostMatch
from appliance.features.netfilter.diagnosis import check_flow, forward_for
from appliance.features.netfilter.policy import covers_ipv6, would_forward
from appliance.features.netfilter.vrf_policy import policies
from appliance.policy.endpoints import Endpoint, Forwarded
from tests.support.daemon.rig import CONFIG
from tests.support.system import eventually, sh
from tests.unit.configs import LINKS, assert_refused, read

NAT = "nat: [{from: 198.51.100.0/24, out: eth0%s}]\n"
RULES = "firewall: {rules: [%s]}\n"
HOST, PEER = Endpoint("eth0", ip_address("192.0.2.10")), Endpoint("ib0", ip_address("198.51.100.11"))


def punt_filters(config):
    own = policies(config)[None]
    return policy.punt_filters(own, policy.flow_rules(own))


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ("nat: {from: 198.51.100.0/24, out: eth0}", "nat must be a list"),
        ("nat: [eth0]", "must be keys with values"),
        ("nat: [{out: eth0}]", 'has no "from"'),
        ("nat: [{from: 198.51.100.0/24}]", 'has no "out"'),
        ("nat: [{from: 198.51.100.1/24, out: eth0}]", "write 198.51.100.0/24"),
        ("nat: [{from: 198.51.100.0/24, out: eht0}]", 'did you mean "eth0"'),
        ("nat: [{from: 198.51.100.0/24, out: member}]", "write br0"),
        ("nat: [{from: 198.51.100.0/24, out: ib0}]", "is on ib0 itself"),
        ("nat: [{from: '2001:db8:b::/64', out: br0}]", "br0 has no IPv6 address"),
        (NAT % ", pool: '2001:db8:e::8-9'", "mixes IPv4 and IPv6"),
        (NAT % ", pool: 198.18.0.0/23", "more than 256 addresses"),
        (NAT % ", pool: 203.0.113.1-5", "is the address of br0"),
        (NAT % ", forward: [{port: 22}]", 'has no "to"'),
        (NAT % ", forward: [{port: 22, to: 203.0.113.9}]", "not among the hosts"),
        (NAT % ", forward: [{port: 22, to: 198.51.100.1}]", "gateway's own address"),
        (NAT % ", forward: [{port: 22, to: '198.51.100.9:ssh'}]", "not a valid port"),
        (NAT % ", forward: [{port: 22, to: 198.51.100.9, protocol: icmp}]", "use tcp or udp"),
        (NAT % ", forward: [{port: 22, to: 198.51.100.9, address: 192.0.2.9}]", "neither on eth0 nor in the pool"),
        (NAT % ", forward: [{port: 22, to: 198.51.100.9}, {port: 22, to: 198.51.100.8}]", "forwarded already"),
        (RULES % "{from: eth0}", "has no action"),
        (RULES % "{action: permit}", "is not an action"),
        (RULES % "{action: deny, port: 22}", 'did you mean "ports"'),
        (RULES % "{action: allow, from: []}", "this list is empty"),
        (RULES % "{action: allow, ports: []}", "this list is empty"),
        (RULES % "{action: allow, from: }", "has no value"),
        (RULES % "{action: deny, ports: 30-20}", "write 20-30"),
        (RULES % "{action: deny, protocol: icmp, ports: 8}", "icmp has no ports"),
        (RULES % "{action: deny, protocol: icmpv6}", "write icmp"),
        (RULES % "{action: deny, from: 192.0.2.9, to: '2001:db8::9'}", "one end is IPv4"),
        (RULES % "{action: allow, to: 192.0.2.1}", "only to what it forwards"),
        ("firewall: {outbound_only: [eth0, ib0, br0]}", "no link is left on the outside"),
        ("firewall: {include: site.nft}", "full path"),
        ("firewall: {include: '/etc/a\"; flush ruleset'}", "full path"),
        ("flows: {limit: 1000001}", "from 1 to 1000000"),
    ],
)
def test_a_mistake_is_named_once_with_its_cure(sections, words):
    assert_refused(LINKS + sections, words)


def test_a_firewall_that_could_apply_to_nothing_is_refused():
    assert_refused("version: 1\ninfiniband: {ib0: {vrf: red}}\n" + RULES % "{action: deny}", "no link to apply to")


def test_values_take_their_usual_forms():
    forwards = "[{port: 80, to: '[2001:db8:b::9]:8080'}, {port: 53, to: '2001:db8:b::9', protocol: 17}]"
    [nat] = nat_section.NAT.of(read(f"nat: [{{from: '2001:db8:b::/64', out: eth0, forward: {forwards}}}]"))
    assert [(each.protocol, each.port, each.to_port) for each in nat.forwards] == [("tcp", 80, 8080), ("udp", 53, 53)]
    rules = (
        "{action: DROP, from: any, to: [ib0, 198.51.100.4-6], ports: [22, 1-5]}, {action: accept, protocol: [6, 89]}"
    )
    assert [*map(str, FIREWALL.of(read(RULES % rules)).rules)] == [
        "deny tcp,udp 22,1-5 from any to 198.51.100.4/31,198.51.100.6 on ib0",
        "allow tcp,89 from any to any",
    ]


def test_only_what_may_be_denied_or_translated_is_left_to_linux():
    assert punt_filters(read(RULES % "{action: allow, to: ib0}")) == []
    config = read(NAT % ", except: 192.0.2.128/25")
    outside = HostMatch(("eth0",), (), (ip_network("192.0.2.128/25"),))
    hosts = (ip_network("198.51.100.0/24"),)
    assert punt_filters(config) == [
        (outside, HostMatch(("ib0", "br0"), hosts)),
        (outside, HostMatch(("ib0",), (), hosts)),
    ]
    assert covers_ipv6(punt_filters(config))
    assert not covers_ipv6(punt_filters(read(RULES % "{action: deny, to: 198.51.100.7}")))


@pytest.mark.parametrize(
    ("sources", "links"),
    [
        ("198.51.100.0/25", ("ib0",)),
        ("198.18.0.0/24", ("br0",)),
        ("0.0.0.0/0", ("ib0", "br0")),
        ("[198.51.100.0/24, 10.0.0.0/8]", ("ib0", "br0")),
    ],
)
def test_nat_hides_the_links_of_its_hosts_or_else_every_other(sources, links):
    config = read(f"nat: [{{from: {sources}, out: eth0}}]\nroutes: [{{to: 198.18.0.0/16, via: 203.0.113.9}}]")
    assert list(policy.flow_rules(policies(config)[None]))[-1].rule.destination.links == links


def test_past_the_dataplanes_bounds_more_is_judged_and_never_less():
    many = [f"198.18.{number}.0/24" for number in range(65)]
    rules = ", ".join(f"{{action: deny, from: [eth0, {prefix}], to: ib0}}" for prefix in many)
    for config in read(RULES % rules), read(RULES % f"{{action: deny, from: [eth0, {', '.join(many)}], to: ib0}}"):
        assert punt_filters(config) == [(HostMatch(("eth0",)), HostMatch(("ib0",)))]
    assert punt_filters(read(NAT % f", except: [{', '.join(many)}]"))[0][0] == HostMatch(("eth0",))


def test_a_forward_is_current_only_if_todays_rules_could_give_it():
    rules, own = policies(read(NAT % ", forward: [{port: 2, to: '198.51.100.11:22'}]"))[None], ip_address("192.0.2.1")
    assert would_forward(rules, "tcp", (own, 2), (PEER.address, 22))
    assert not would_forward(rules, "udp", (own, 2), (PEER.address, 22))
    assert not would_forward(rules, "tcp", (own, 2), (PEER.address, 23))


SSH_ONLY = RULES % "{action: allow, to: ib0, protocol: tcp, ports: 22}, {action: deny, to: 198.51.100.0/25}"


@pytest.mark.parametrize(
    ("sections", "asked", "level", "words"),
    [
        (SSH_ONLY, ("tcp", 22), "ok", "tcp port 22 is allowed by firewall rule 1"),
        (SSH_ONLY, ("tcp", 23), "problem", "dropped by firewall rule 2 (deny from any to 198.51.100.0/25)"),
        (SSH_ONLY, ("icmp", None), "problem", "icmp is dropped by firewall rule 2"),
        (SSH_ONLY, ("tcp", None), "warning", "some traffic is dropped by firewall rule 2"),
        (SSH_ONLY, None, "warning", "some traffic is dropped by firewall rule 2"),
        (RULES % "{action: deny, from: ib0}", None, "ok", "everything is allowed"),
        ("firewall: {outbound_only: ib0}", None, "problem", "everything is dropped by outbound_only on ib0"),
        (NAT % "", None, "problem", "NAT rule 1, which lets nothing unasked in"),
        (NAT % ", except: 192.0.2.10", None, "ok", "everything is allowed"),
    ],
)
def test_a_diagnosis_names_the_rule(sections, asked, level, words):
    [finding] = check_flow(read(sections), HOST, PEER, asked)
    assert (finding.level, words in finding.text) == (level, True), finding


def test_a_diagnosis_follows_a_port_forward_and_points_to_it():
    def forward(source, address, *asked):
        return forward_for(config, source, ip_address(address), asked)

    forwards = "{port: 22, to: 198.51.100.11:2}, {port: 22, to: 198.51.100.12, address: 192.0.2.65}"
    config = read(NAT % f", pool: 192.0.2.64-65, forward: [{forwards}]")
    assert (
        forward(HOST, "192.0.2.1", "tcp", 22)
        == forward(HOST, "192.0.2.64", "tcp", 22)
        == Forwarded(None, PEER.address, 2)
    )
    assert forward(HOST, "192.0.2.65", "tcp", 22) == Forwarded(None, ip_address("198.51.100.12"), 22)
    assert forward(PEER, "192.0.2.1", "tcp", 22) == Forwarded(None, PEER.address, 2)
    stranger = Endpoint("br0", ip_address("203.0.113.9"))
    others = (HOST, "192.0.2.1", "udp", 22), (HOST, "192.0.2.9", "tcp", 22), (stranger, "192.0.2.1", "tcp", 22)
    assert {forward(*each) for each in others} == {None}
    assert [each.level for each in check_flow(config, HOST, PEER, ("tcp", 2), is_forwarded=True)] == ["ok"]
    assert [each.cure[:21] for each in check_flow(config, HOST, PEER, ("tcp", 2))] == ["connect to port 22 of"]


def test_the_cure_for_a_denied_flow_is_a_valid_rule():
    [finding] = check_flow(read("firewall: {outbound_only: ib0}"), HOST, PEER, ("udp", 53))
    cured = read(f"firewall: {{outbound_only: ib0, rules: [{finding.cure.split('"')[1][2:]}]}}")
    assert [each.level for each in check_flow(cured, HOST, PEER, ("udp", 53))] == ["ok"]


def test_the_daemon_judges_before_any_link_forwards_and_leaves_nothing_behind(rig):
    rig.config_file.write_text(CONFIG + NAT % ", pool: 192.0.2.1-3" + "firewall: {outbound_only: ib0}")
    sh("ip link add other type veth")
    rig.start()
    assert [method for method, _ in rig.calls("SetNetfilter", "AddLink")][:3] == ["SetNetfilter", "AddLink", "AddLink"]
    assert sh("cd /proc/sys/net/ipv6/conf; cat all/forwarding other/forwarding").split() == ["1", "0"]
    assert "meta nfproto ipv6 counter" in sh("nft list chain inet appliance forward")
    eventually(lambda: rig.dataplane.routes.get("192.0.2.3/32", {}).get("type") == "local")
    assert "Flows: 0 tracked, under 1 NAT rule, outbound only on ib0." in rig.run("status").stdout
    assert rig.json("counters")["drops"].items() >= {"nat_unasked": 0, "tracking_full": 0}.items()
    assert rig.json("doctor")["findings"][-1]["level"] == "ok"

    saved_state = rig.dataplane.netfilter["saved_state"]
    rig.stop()
    rig.start()
    assert rig.dataplane.netfilter["saved_state"] == saved_state

    assert rig.apply(CONFIG).exit_code == 0
    assert (rig.dataplane.netfilter["punt_filters"], rig.dataplane.netfilter["filters"]) == ([], [])
    assert "/32" not in sh("ip address")
    assert sh("cd /proc/sys/net/ipv6/conf; cat all/forwarding eth0/forwarding").split() == ["0", "1"]
    assert rig.json("flows") == []


def test_a_faulty_file_of_the_sites_is_refused_before_anything_changes(rig):
    rig.start()
    (site := rig.directory / "site.nft").write_text("table inet site {\nchain c { frobnicate; }\n}\n")
    calls = rig.calls("SetNetfilter", "SetProofs")
    done = rig.apply(CONFIG + f"firewall: {{include: {site}}}")
    assert (done.exit_code, f"{site}:2:" in done.stderr) == (1, True), done.stderr
    assert rig.calls("SetNetfilter", "SetProofs") == calls


def test_flows_are_listed_with_their_translation(rig):
    rig.config_file.write_text(CONFIG + NAT % "")
    rig.start()
    rig.add_host(11)
    sh("ip neighbour add 192.0.2.10 lladdr 02:00:00:00:00:10 dev eth0")
    for port, size in (700, 100), (701, 1500):
        packet = IP(src="198.51.100.11", dst="192.0.2.10") / UDP(sport=port, dport=2049) / bytes(size - 28)
        frame = Ether(src="02:00:00:00:00:11", dst=sh("ip -brief link show ib0").split()[2]) / packet
        os.write(rig.dataplane.taps["ib0"], bytes(frame))
    assert [line for line in rig.run("flows 192.0.2.1").stdout.splitlines() if "left" not in line] == [
        "PROTO  FROM               TO               SENT  BACK  BY",
        "udp    198.51.100.11:701  192.0.2.10:2049  1.5k     0  Linux",
        "udp    198.51.100.11:700  192.0.2.10:2049   100     0  Linux",
    ]
    assert "  as 192.0.2.1:700, unanswered, " in rig.run("flows").stdout
    assert rig.json("flows 198.51.100.12-20") == []
    assert "There may be more" in rig.run("flows --limit 1").stdout
