"""Tests the mistakes in the section `management`, and which way the gateway's own packets leave."""

import pytest

from appliance.config.reader import read_config
from appliance.config.syntax.document import InvalidConfig
from appliance.features.management.config import SyslogServer, parse_syslog
from appliance.features.management.service_files import TABLE, routing_rules
from tests.support.daemon.rig import CONFIG
from tests.support.system import ip, sh


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ("{port: 00:09.0}", 'use "in_band: [eth0]"'),
        ("{addresses: 203.0.113.2/24}", "there is no management port"),
        ("{port: eno1, addresses: 192.0.2.9/25}", "overlaps 192.0.2.0/24 of eth0"),
        ("{port: eno1, addresses: [dhcp]}", "cannot stand in a list"),
        ("{port: eno1, routers: 203.0.113.1}", "DHCP names the routers"),
        ("{port: eno1, addresses: 203.0.113.2/24, routers: 198.18.0.1}", "not another host"),
        ("{in_band: eth}", 'did you mean "eth0"'),
        ("{dns: ns.example.org}", "not an IP address"),
        ("{ntp: 203.0.113.500}", "not an IP address"),
        ('{ntp: "a\\n[Time]"}', "not a host name"),
        ("{syslog: 'logs\" x=\"y'}", "not a host name"),
        ("{syslog: 'tls://logs'}", "not a syslog server"),
        ("{syslog: 'logs:0'}", "not a valid port"),
    ],
)
def test_a_mistake_is_reported_once_with_its_cure(section, words):
    with pytest.raises(InvalidConfig) as raised:
        read_config(f"{CONFIG}management: {section}", "")
    assert (len(raised.value.mistakes), words in raised.value.message) == (1, True), raised.value.message


@pytest.mark.parametrize(
    ("text", "server"),
    [
        ("203.0.113.5", ("203.0.113.5", 514, "udp")),
        ("2001:db8::5", ("2001:db8::5", 514, "udp")),
        ("TCP://[2001:db8::5]:601", ("2001:db8::5", 601, "tcp")),
        ("Logs.example.org:1514", ("logs.example.org", 1514, "udp")),
    ],
)
def test_the_forms_of_a_syslog_server(text, server):
    assert parse_syslog(text) == SyslogServer(*server)


@pytest.mark.parametrize(
    ("link", "port", "near", "far"),
    [
        ("192.0.2.1/24", "203.0.113.2/24", "192.0.2.10", "198.18.0.1"),
        ("2001:db8:e::1/64", "2001:db8:a::2/64", "2001:db8:e::10", "2001:db8:f::1"),
    ],
)
def test_an_answer_leaves_as_its_question_came_and_the_rest_by_the_port(namespace, link, port, near, far):
    def way(to, source=""):
        return ip(f"route get {to} {source and 'from ' + source.partition('/')[0]}")[0]["dev"]

    family = "-6" if ":" in link else "-4"
    sh("echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad; ip link add eth0 type veth peer name eno1")
    for name, address, table in ("eth0", link, "main"), ("eno1", port, TABLE):
        sh(f"ip link set {name} up; ip address add {address} dev {name}")
        sh(f"ip {family} route add default dev {name} table {table}")
    for rule in routing_rules(read_config(CONFIG + "management: {port: eno1}", "")):
        sh(f"ip {rule.replace(' ', ' rule add ', 1)}")
    assert [way(near), way(near, link), way(far, link)] == ["eth0"] * 3
    assert [way(far), way(far, port), way(near, port)] == ["eno1"] * 3


def test_a_machine_of_its_own_keeps_its_network_and_says_so(rig):
    rig.config_file.write_text(CONFIG + "management: {port: ens11, ntp: time.example.org, in_band: eth0}")
    rig.start()
    assert rig.json("status")["warnings"] == [
        "management: Linux has no port ens11",
        'management: only "port" and "in_band" apply outside the image; set the rest with this machine\'s tools',
    ]
    assert 'iifname "eth0" tcp dport 22 accept' in sh("nft list chain inet appliance input")
    assert rig.apply("version: 1").exit_code == 0
    assert sh("nft list ruleset") == ""
