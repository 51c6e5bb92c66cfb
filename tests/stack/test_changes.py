"""Tests that a change applies completely or not at all, and does not delay traffic that it does not affect."""

import threading
from ipaddress import ip_address

import pytest

from appliance.core.errors import Refused
from tests.stack.site import FAR, LINKS, NAT, OUTBOUND_ONLY, OWN, PORT, RULES, hosts
from tests.support.stack.gateway import sh
from tests.support.stack.network import ETHERNET, FABRIC, PARTITION, vlan
from tests.support.stack.packets import ACK, tcp, udp

NEVER_OFFLOADED = "flows: {offload_above: off}\n"
POOL = NAT % ", pool: 192.0.2.16-19"


def many_rules(count):
    rule = "{action: deny, from: [10.0.0.0/24, 172.16.0.0/12], to: 198.51.100.10-20, ports: [22, %d]}"
    return RULES % ", ".join(rule % (2000 + number) for number in range(count))


def handles():
    """Returns the nftables rules with their handles, which change whenever a rule is loaded again."""
    return sh("nft --handle --stateless list ruleset")


def open_connection(gateway):
    outside, inside, _ = hosts(gateway)
    gateway.converse(inside, outside, syn := tcp(inside[4], outside[4], 2049, 700))
    return inside, tcp(syn.source, syn.destination, 2049, 700, ACK)


def test_a_dry_run_finds_a_clash_of_routes_and_the_real_one_changes_nothing(boot):
    gateway = boot(LINKS + NAT % "" + OUTBOUND_ONLY)
    inside, segment = open_connection(gateway)
    sh("ip route add 203.0.113.0/24 via 192.0.2.9 metric 100")
    gateway.wait_for(lambda: gateway.route_to("203.0.113.0/24"), "the route")
    before = handles()
    for dry_run in True, False:
        with pytest.raises(Refused, match="another with that metric"):
            gateway.apply(LINKS + POOL + "routes: [{to: 203.0.113.0/24, via: 192.0.2.10}]\n", dry_run=dry_run)
    assert handles() == before
    assert gateway.passes(inside, segment).packet.source == OWN[4]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("  ib0:", "  ib1: {pkey: 0xffff}\n  ib0:", "already uses partition 0x7fff"),
        ("eth1", "other", "already has an interface called other"),
        ("vlan: 7", "vlan: 7, vrf: other", "already has an interface called other"),
    ],
)
def test_a_dry_run_refuses_what_the_machine_would(boot, old, new, words):
    gateway = boot(LINKS)
    sh("ip link add other type veth")
    with pytest.raises(Refused, match=words):
        gateway.apply(LINKS.replace(old, new), dry_run=True)


@pytest.mark.parametrize(
    "routes", ["", "routes: [{to: 10.0.0.0/8, via: 192.0.2.254}]\n"], ids=["alone", "with a route"]
)
def test_a_change_that_fails_at_the_last_step_has_ended_no_flow(boot, routes):
    gateway = boot(LINKS + NAT % "" + OUTBOUND_ONLY + NEVER_OFFLOADED)
    inside, segment = open_connection(gateway)
    # With a directory in the config's place, the new file can be written but cannot be renamed.
    (gateway.directory / "config.yaml").unlink()
    (gateway.directory / "config.yaml").mkdir()
    with gateway.streaming(inside, segment), pytest.raises(Refused, match="cannot save"):
        gateway.apply(LINKS + POOL + RULES % "{action: deny, from: eth0}" + routes)
    assert gateway.passes(inside, segment).packet.source == OWN[4]
    assert {each.packet.source for each in gateway.network.arrivals if each.packet.port == 2049} == {OWN[4]}
    assert "192.0.2.16" not in sh("ip address; nft list ruleset")


def test_what_both_configs_allow_is_not_lost_while_rules_load(boot, family):
    configs = [OUTBOUND_ONLY, many_rules(300), "", many_rules(1), OUTBOUND_ONLY + "management: {in_band: eth1}\n", ""]
    gateway = boot(LINKS + NEVER_OFFLOADED)
    outside, inside, _ = hosts(gateway)
    with gateway.streaming(inside, udp(inside[family], outside[family])):
        for sections in configs:
            gateway.apply(LINKS + NEVER_OFFLOADED + sections)


def test_no_private_address_leaks_while_a_route_and_its_nat_move_together(boot):
    def config(link, router):
        return LINKS + NAT.replace("eth0", link) % "" + f"routes: [{{to: default, via: {router}}}]\n"

    gateway = boot(config("eth0", "192.0.2.10"))
    inside, is_over = hosts(gateway)[1], threading.Event()

    def send():
        for port in range(1, 60000):
            gateway.send(inside, udp(inside[4], FAR[4], port if port % 2 else 7))
            if is_over.wait(0.001):
                return

    (thread := threading.Thread(target=send)).start()
    try:
        for _ in range(3):
            gateway.apply(config("eth1", "198.18.7.10"))
            gateway.apply(config("eth0", "192.0.2.10"))
    finally:
        is_over.set()
        thread.join()
    left = {(x.segment, x.packet.source) for x in gateway.network.arrivals if x.packet.destination == FAR[4]}
    assert left <= {(ETHERNET, OWN[4]), (vlan(7), "198.18.7.1")}
    assert left


def test_rules_are_loaded_only_when_they_change(boot):
    gateway = boot(LINKS + many_rules(50))
    before = handles()
    gateway.apply(LINKS + many_rules(50))
    gateway.apply(LINKS + many_rules(50) + "peers: [{match: 198.51.100.11, mtu: 1500}]\n")
    gateway.ask("SetMtu", target="eth0", mtu="1400")
    gateway.restart_dataplane()
    assert handles() == before
    outside, inside, _ = hosts(gateway)
    gateway.is_dropped(outside, tcp("10.0.0.1", inside[4]), "firewall_denied")
    gateway.passes(outside, tcp("10.0.0.1", inside[4], 23))


def test_a_restart_of_applianced_loses_nothing(boot):
    gateway = boot(LINKS + NAT % "" + NEVER_OFFLOADED)
    outside, inside, _ = hosts(gateway)
    with gateway.streaming(inside, udp(inside[4], outside[4])):
        gateway.stop_daemon()
        gateway.start()


def test_new_neighbours_are_resolved_while_many_routes_are_installed(boot):
    first = ip_address("10.0.0.0")
    routes = "routes:\n" + "".join(f"  - {{to: {first + 256 * n}/24, via: 192.0.2.254}}\n" for n in range(10_000))
    gateway = boot(LINKS)
    inside = hosts(gateway)[1]
    (
        thread := threading.Thread(
            target=gateway.ask, args=["ApplyConfig"], kwargs={"text": LINKS + routes, "file": "f"}
        )
    ).start()
    for number in range(0x100, 0x400):
        stranger = gateway.host(ETHERNET, f"2001:db8:e::{number:x}")
        gateway.passes(inside, udp(inside[6], stranger[6]))
        if not thread.is_alive():
            break
    thread.join()
    assert gateway.dataplane.call("GetCounters")["gauges"]["routes"] > 10_000


def test_two_links_trade_their_partitions(boot):
    def config(first, second):
        return LINKS.replace("ib0: {", f"ib1: {{pkey: {second}, addresses: [198.18.9.1/24]}}\n  ib0: {{pkey: {first}, ")

    gateway = boot(config("0xffff", "0x8001"))
    gateway.apply(config("0x8001", "0xffff"))
    near, far = gateway.host(PARTITION, "198.51.100.11"), gateway.host(FABRIC, "198.18.9.11")
    gateway.converse(near, far, udp(near[4], far[4]))


def test_ipv6_can_go_while_the_mtu_falls_below_its_least(boot):
    old = LINKS + 'nat: [{from: "2001:db8:b::/64", out: eth0, pool: "2001:db8:e::8-9"}]\n'
    old += 'routes: [{to: default, via: "2001:db8:e::10"}]\n'
    gateway = boot(old)
    outside, inside, _ = hosts(gateway)
    gateway.apply(
        LINKS.replace(
            f'{PORT}, addresses: [192.0.2.1/24, "2001:db8:e::1/64"]', f"{PORT}, mtu: 1000, addresses: 192.0.2.1/24"
        )
    )
    assert gateway.status()["health"] == "ok"
    gateway.apply(old)
    assert gateway.converse(inside, outside, udp(inside[6], FAR[6])).source in {"2001:db8:e::8", "2001:db8:e::9"}
