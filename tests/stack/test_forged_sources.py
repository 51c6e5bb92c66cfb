"""Tests that a host cannot get in by forging a flow and replying to it, and that asymmetric routing still works."""

import pytest

from tests.stack.site import FAR, LINKS, NAT, RULES, hosts
from tests.support.stack.packets import tcp, udp

DENIED = "firewall_denied", "nat_unasked"
MAIL = "{action: deny, ports: 25}"  # This rule makes all traffic between any two links pass through netfilter.
CLOSED = {
    "outbound_only": f"firewall: {{outbound_only: ib0, rules: [{MAIL}]}}\n",
    "nat": NAT % "" + RULES % MAIL,
    "rule": RULES % f"{MAIL}, {{action: deny, from: [eth0, eth1], to: ib0}}",
}
DEFAULTS = 'routes: [{to: default, via: 192.0.2.10}, {to: default, via: "2001:db8:e::10"}]\n'


@pytest.mark.parametrize("kind", CLOSED)
def test_a_flow_that_was_opened_on_another_link_is_no_way_in(boot, family, kind):
    gateway = boot(LINKS + CLOSED[kind])
    outside, inside, lan = hosts(gateway)
    for port, forger in enumerate((outside, lan), 40000):
        gateway.passes(forger, tcp(inside[family], outside[family], port, 22))
        gateway.is_dropped(outside, tcp(outside[family], inside[family], 22, port), *DENIED)


def test_nor_under_rules_that_name_only_addresses(boot):
    gateway = boot(LINKS + RULES % f"{MAIL}, {{action: deny, to: 198.51.100.0/24}}")
    outside, inside, _ = hosts(gateway)
    gateway.passes(outside, tcp(inside[4], outside[4], 40000, 22))
    gateway.is_dropped(outside, tcp(outside[4], inside[4], 22, 40000), *DENIED)


def test_nor_under_a_sites_rules(boot, tmp_path, family):
    (file := tmp_path / "site.nft").write_text("table inet site {}")
    gateway = boot(LINKS + f"firewall: {{include: {file}}}\n")
    outside, inside, _ = hosts(gateway)
    gateway.is_dropped(outside, tcp(inside[family], outside[family]), "reverse_path")


@pytest.mark.needs("NAT helpers")
def test_nor_is_a_forged_request_for_tftp(boot, family):
    gateway = boot(LINKS + CLOSED["outbound_only"])
    outside, inside, _ = hosts(gateway)
    request = udp(inside[family], outside[family], 69, 2049, payload=b"\0\1file\0octet\0")
    gateway.network.send(outside, request)
    gateway.wait_for(lambda: any(each.packet.port == 69 for each in gateway.network.arrivals), "the request")
    gateway.is_dropped(outside, udp(outside[family], inside[family], 2049, 33333), *DENIED)


def test_the_real_host_can_still_use_that_flow(boot, family):
    gateway = boot(LINKS + CLOSED["outbound_only"])
    outside, inside, _ = hosts(gateway)
    gateway.passes(outside, packet := udp(inside[family], outside[family]))
    gateway.converse(inside, outside, packet)


@pytest.mark.parametrize(
    "rules",
    [
        "{action: allow, from: [eth0, eth1], ports: 22}, {action: deny}",
        f"{MAIL}, {{action: deny, from: eth1, ports: 1}}",
    ],
    ids=["uplinks that are alike", "answers that could open a flow"],
)
def test_a_flow_may_come_by_one_uplink_and_return_by_another(boot, family, rules):
    gateway = boot(LINKS + DEFAULTS + RULES % rules)
    router, inside, other = hosts(gateway)
    there = gateway.passes(other, tcp(FAR[family], inside[family]))
    assert gateway.passes(inside, there.packet.answer()).host is router
