"""Tests rules that reject, log and count, one-to-one NAT, and port forwards that are used from inside."""

import json
from dataclasses import replace

from appliance.features.netfilter.rule_hits import LINES_FOR_EACH_RULE
from tests.stack.site import LINKS, NAT, OWN, RULES, hosts
from tests.support.stack.network import FABRIC
from tests.support.stack.packets import RST, ping, tcp, udp

PROHIBITED = {4: (3, 13), 6: (1, 1)}


def hits(gateway):
    return {each["name"]: each["hits"] for each in json.loads(gateway.run("rules", "--json").stdout)}


def test_a_rejected_sender_is_told_at_once(boot, family):
    gateway = boot(LINKS + RULES % "{action: reject, to: ib0, ports: [22, 6000]}")
    outside, inside, _ = hosts(gateway)
    assert gateway.is_answered(outside, udp(outside[family], inside[family])).kind == PROHIBITED[family]
    gateway.is_dropped(outside, tcp(outside[family], inside[family]), "firewall_rejected")
    [reset] = gateway.wait_for(lambda: [x for x in gateway.network.arrivals if x.packet.flags & RST], "the reset")
    assert (reset.host, reset.packet.source, reset.packet.source_port) == (outside, inside[family], 22)
    gateway.converse(outside, inside, tcp(outside[family], inside[family], 80))


def test_a_named_rule_keeps_its_count_through_changes_and_restarts(boot):
    named = "{name: web, action: allow, to: ib0, ports: %s}, {name: rest, action: deny, to: ib0}"
    gateway = boot(LINKS + RULES % (named % 80))
    outside, inside, _ = hosts(gateway)
    for family in 4, 6:
        gateway.converse(outside, inside, tcp(outside[family], inside[family], 80))
        gateway.is_dropped(outside, tcp(outside[family], inside[family]), "firewall_denied")
    assert hits(gateway) == {"web": 2, "rest": 2}

    gateway.apply(LINKS + RULES % ("{action: deny, ports: 25}, " + named % "[80, 443]"))
    gateway.stop_daemon()
    gateway.start()
    gateway.converse(outside, inside, tcp(outside[4], inside[4], 443))
    assert hits(gateway) == {"web": 3, "rest": 2}

    gateway.apply(LINKS + RULES % "{name: rest, action: deny, to: ib0}")
    gateway.apply(LINKS + RULES % (named % 80))
    assert hits(gateway) == {"web": 0, "rest": 2}


def test_a_flood_is_logged_only_in_part_but_dropped_and_counted_whole(boot):
    def lines(rule):
        return [line for line in gateway.log().splitlines() if line.startswith(f"appliance-firewall: rule {rule}:")]

    rules = "{name: flood, action: deny, ports: 7, log: on}, {action: allow, ports: 80, log: on}"
    gateway, count = boot(LINKS + RULES % rules), 40 * LINES_FOR_EACH_RULE
    outside, inside, _ = hosts(gateway)
    for sent in range(0, count, 50):
        for _ in range(50):
            gateway.send(outside, udp(outside[4], inside[4], 7))
        gateway.wait_for(lambda sent=sent: gateway.drops().get("firewall_denied") == sent + 50, "the drops")
    gateway.converse(outside, inside, tcp(outside[4], inside[4], 80))
    [allowed] = gateway.wait_for(lambda: lines(2), "the line of the rule that has no name")
    assert all(word in allowed for word in ("allow", outside[4], inside[4], "80"))
    assert LINES_FOR_EACH_RULE <= len(lines("flood")) < count / 2
    assert hits(gateway) == {"flood": count}


def test_one_to_one_nat_gives_a_host_an_outside_address_of_its_own(boot, family):
    public = {4: "192.0.2.111", 6: "2001:db8:e::111"}[family]
    login, cluster = {4: ("198.51.100.11", "198.51.100.0/24"), 6: ("2001:db8:b::11", "2001:db8:b::/64")}[family]
    nat = f'nat: [{{from: "{login}", out: eth0, pool: "{public}", one_to_one: on}}, {{from: "{cluster}", out: eth0}}]\n'
    gateway = boot(LINKS + nat + RULES % "{action: deny, from: eth0, ports: 25}")
    outside, inside, _ = hosts(gateway)
    node = gateway.host(FABRIC, "198.51.100.12", "2001:db8:b::12")
    for packet in tcp(outside[family], public), udp(outside[family], public), ping(outside[family], public):
        assert replace(gateway.converse(outside, inside, packet), payload=b"") == replace(
            packet, destination=login, ttl=63
        )
    assert gateway.converse(inside, outside, tcp(login, outside[family], 80)).source == public
    assert gateway.converse(node, outside, tcp(node[family], outside[family], 80)).source == OWN[family]
    assert gateway.converse(node, inside, tcp(node[family], public)).source == public
    gateway.is_dropped(outside, tcp(outside[family], public, 25), "firewall_denied")
    gateway.is_dropped(outside, tcp(outside[family], login, 80), "nat_unasked")


def test_a_port_forward_works_from_inside(boot):
    gateway = boot(LINKS + NAT % ", forward: [{port: 2222, to: '198.51.100.11:22'}]")
    outside, server, lan = hosts(gateway)
    neighbour = gateway.host(FABRIC, "198.51.100.12")
    for client, source_port in (neighbour, 40000), (server, 40001):
        seen = gateway.converse(client, server, tcp(client[4], OWN[4], 2222, source_port))
        assert (seen.source, seen.destination, seen.port) == (OWN[4], server[4], 22)
    assert gateway.converse(outside, server, tcp(outside[4], OWN[4], 2222)).source == outside[4]
    gateway.is_dropped(lan, tcp(lan[4], OWN[4], 2222), "host_firewall")
