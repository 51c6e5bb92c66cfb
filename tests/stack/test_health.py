"""Tests that health rests on evidence that traffic passes, and that the exit status, metrics and alerts follow it."""

import time

import pytest
from prometheus_client import generate_latest

from appliance.features.metrics import exporter
from tests.stack.site import FAR, LINKS, OWN, hosts
from tests.support.alerts import assert_alerts
from tests.support.stack.gateway import sh
from tests.support.stack.network import ETHERNET, FABRIC
from tests.support.stack.packets import udp

ROUTER = {4: "192.0.2.254", 6: "2001:db8:e::254"}
ROUTES = "routes:\n" + "".join(f'  - {{to: default, via: "{each}"}}\n' for each in ROUTER.values())
ON_FABRIC = {4: "198.51.100.1", 6: "2001:db8:b::1"}


def turns(gateway, health, *alerts, saying=""):
    def is_so():
        status = gateway.status()
        return status["health"] == health and saying in "\n".join(status["problems"])

    gateway.wait_for(is_so, f"health to be {health}, saying {saying!r}")
    assert gateway.run("status").returncode == (health != "ok")
    assert_alerts(generate_latest(exporter.registry(gateway.directory / "control.sock")).decode(), health, *alerts)


def events(gateway, name):
    return [each["details"] for each in gateway.ask("ListEvents") if each["event"].startswith(name)]


def wait_for_witnesses(gateway, *addresses):
    file = gateway.directory / "witnesses.json"
    gateway.wait_for(lambda: file.exists() and all(f'"{each}"' in file.read_text() for each in addresses), "witnesses")


def let_probes_go_by(gateway, count):
    def sent():
        return gateway.ask("GetCounters")["control"]["probes_sent"]

    before = sent()
    gateway.wait_for(lambda: sent() >= before + count, "more probes")


def met(boot, config=LINKS, family=4):
    gateway = boot(config)
    outside, inside, lan = hosts(gateway)
    gateway.converse(outside, inside, udp(outside[family], inside[family]))
    wait_for_witnesses(gateway, outside[family], inside[family])
    return gateway, outside, inside, lan


def test_a_frozen_port_is_dead_even_after_a_restart_but_a_manager_that_alone_is_away_is_not(boot):
    gateway, outside, inside, _ = met(boot)
    (gateway.directory / "manager-silent").touch()
    gateway.wait_for(lambda: gateway.status()["warnings"], "the warning about the manager")
    turns(gateway, "ok")
    assert not events(gateway, "no traffic passes")

    gateway.network.deaf.add(FABRIC)
    turns(gateway, "degraded", "LinkDown", "Degraded", saying=f"neither the subnet manager nor {inside[4]}")
    assert "the hosts are not to blame" in gateway.run("forget", "ib0").stderr
    assert gateway.ask("Diagnose", source=outside[4], destination=inside[4])["causes"].count("link_silent") == 1
    gateway.stop_daemon()
    gateway.start_daemon()
    gateway.wait_for(gateway.is_ready, "applianced")
    assert gateway.status()["health"] == "degraded"
    gateway.network.deaf.clear()
    (gateway.directory / "manager-silent").unlink()
    turns(gateway, "ok")
    gateway.converse(outside, inside, udp(outside[4], inside[4]))


def test_a_link_that_receives_but_cannot_send_is_dead_until_its_hosts_answer_or_are_forgotten(boot, family):
    gateway, outside, inside, _ = met(boot, family=family)
    with gateway.streaming(outside, udp(outside[family], inside[family])):
        gateway.network.deaf.add(ETHERNET)
        turns(gateway, "degraded", "LinkDown", "Degraded", saying="eth0: it has carrier, but nothing answers")
    assert 'did you mean "eth0"?' in gateway.run("forget", "eth0x").stderr
    assert outside[family] in gateway.run("forget", "eth0").stdout
    assert gateway.status()["health"] == "ok"


def test_a_link_lives_while_any_host_answers(boot):
    gateway, outside, inside, _ = met(boot)
    other = gateway.host(ETHERNET, "192.0.2.11")
    gateway.converse(other, inside, udp(other[4], inside[4]))
    wait_for_witnesses(gateway, other[4])
    outside.is_silent = True
    gateway.wait_for(lambda: outside[4] not in (gateway.directory / "witnesses.json").read_text(), "it to be dropped")
    assert (gateway.status()["health"], events(gateway, "no traffic passes")) == ("ok", [])


def test_a_host_that_gives_up_one_of_its_addresses_still_shows_that_its_link_lives(boot):
    gateway, outside, inside, _ = met(boot)
    gateway.converse(outside, inside, udp(outside[6], inside[6]))
    outside.addresses = (outside[6],)
    wait_for_witnesses(gateway, outside[6])
    assert events(gateway, "no traffic passes") == []


def test_each_member_of_a_bridge_is_watched(boot):
    members = LINKS.replace(', addresses: [192.0.2.1/24, "2001:db8:e::1/64"]', "")
    members = members.replace(', addresses: [198.18.7.1/24, "2001:db8:7::1/64"]', "")
    gateway = boot(members + "bridges:\n  br0: {links: [eth0, eth1], addresses: [192.0.2.1/24]}\n")
    near, _, far = hosts(gateway)
    far.addresses = ("192.0.2.20",)
    gateway.converse(near, far, udp(near[4], far[4]))
    wait_for_witnesses(gateway, near[4], far[4])
    gateway.network.deaf.add(far.segment)
    turns(gateway, "degraded", "LinkDown", "Degraded", saying="eth1: it has carrier, but nothing answers")
    assert [each["link"] for each in events(gateway, "no traffic passes")] == ["eth1"]
    gateway.network.deaf.clear()
    turns(gateway, "ok")


def test_steady_loss_at_a_slow_port_is_a_problem_with_its_cause(boot, monkeypatch):
    def flood_until(is_overloaded):
        def is_so():
            for _ in range(200 * is_overloaded):
                gateway.network.send(inside, udp(inside[4], outside[4]))
            return (
                "ethernet_queue_full, because an Ethernet port" in str(gateway.status()["problems"])
            ) == is_overloaded

        gateway.wait_for(is_so, "the overload to begin or end")

    def take_slowly(frame):
        time.sleep(0.01)  # The port sends 100 frames a second.
        take(frame)

    gateway, outside, inside, _ = met(boot)
    take = gateway.network._on_frame
    gateway.ethernet.set_slow(True)
    with monkeypatch.context() as patched:
        patched.setattr(gateway.network, "_on_frame", take_slowly)
        flood_until(True)
        assert gateway.status()["health"] == "degraded"
    flood_until(False)
    turns(gateway, "ok")
    assert len(events(gateway, "overloaded")) == len(events(gateway, "no longer overloaded")) == 1


def test_a_route_whose_only_router_has_died_is_a_problem(boot, family):
    gateway, _, inside, _ = met(boot, LINKS + ROUTES)
    assert gateway.status()["health"] == "degraded", "no router has answered yet"
    routers = {version: gateway.host(ETHERNET, address) for version, address in ROUTER.items()}
    turns(gateway, "ok")
    routers[family].is_silent = True
    turns(gateway, "degraded", "RouterDead", "Degraded", saying=f"has no live router; check {ROUTER[family]} on eth0")
    assert gateway.route_to({4: "0.0.0.0/0", 6: "::/0"}[family])["next_hops"][0]["silent"]
    # It may only be too busy to answer, so its traffic is not cut off.
    assert gateway.passes(inside, udp(inside[family], FAR[family])).host is routers[family]
    routers[family].is_silent = False
    turns(gateway, "ok")


def test_a_route_with_two_routers_is_a_problem_only_once_both_have_died(boot):
    gateway, *_ = met(boot, LINKS + "routes: [{to: default, via: 192.0.2.254}]\n")
    first, second = gateway.host(ETHERNET, "192.0.2.254"), gateway.host(ETHERNET, "192.0.2.253")
    gateway.apply(LINKS + "routes: [{to: default, via: 192.0.2.254}, {to: default, via: 192.0.2.253, metric: 200}]\n")
    turns(gateway, "ok")
    first.is_silent = True
    gateway.wait_for_route("0.0.0.0/0", via="192.0.2.253")
    assert (gateway.status()["health"], "192.0.2.254" in gateway.status()["warnings"][0]) == ("ok", True)
    second.is_silent = True
    turns(gateway, "degraded", "RouterDead", "Degraded", saying="the route to 0.0.0.0/0 has no live router")
    second.is_silent = False
    turns(gateway, "ok")


@pytest.mark.parametrize(
    ("segment", "addresses", "name"),
    [(ETHERNET, OWN, "02:00:00:00:00:0a"), (FABRIC, ON_FABRIC, '0x020000000000010a "node10"')],
    ids=["ethernet", "infiniband"],
)
def test_a_host_that_quietly_takes_our_address_is_named_and_the_address_is_defended(boot, segment, addresses, name):
    gateway = boot(LINKS)
    thief = gateway.host(segment, *addresses.values())
    for address in addresses.values():
        turns(gateway, "degraded", "AddressTaken", "Degraded", saying=f"another host has {address}: {name}; change")
    assert {each["address"] for each in events(gateway, "defending our address")} == {*addresses.values()}
    thief.is_silent = True
    gateway.network.claims.clear()
    turns(gateway, "ok")
    assert {(address, False) for address in addresses.values()} <= {*gateway.network.claims}


def test_a_stray_claim_is_answered_and_is_no_problem(boot, family):
    gateway = boot(LINKS)
    outside, *_ = hosts(gateway)
    let_probes_go_by(gateway, 1)
    gateway.network.claim(outside, OWN[family])
    gateway.wait_for(lambda: events(gateway, "defending our address"), "the defence")
    while gateway.ask("GetCounters")["control"]["addresses_defended"] < 2:
        assert gateway.status()["health"] == "ok"
        let_probes_go_by(gateway, 1)
    assert events(gateway, "defending") == [{"link": "eth0", "address": OWN[family], "against": "02:00:00:00:00:0a"}]


def test_an_ipv6_address_that_another_host_had_first_is_taken_once_it_is_free(boot):
    gateway = boot(LINKS)
    thief = gateway.host(ETHERNET, "2001:db8:e::2")
    sh("sysctl net.ipv6.conf.eth0.accept_dad=1")
    gateway.apply(LINKS.replace('"2001:db8:e::1/64"', '"2001:db8:e::1/64", "2001:db8:e::2/64"'))
    gateway.wait_for(lambda: "dadfailed" in sh("ip address") or gateway.network.claim(thief, thief[6]), "the refusal")
    turns(gateway, "degraded", "AddressTaken", "Degraded", saying="another host has 2001:db8:e::2: 02:00:00:00:00:0a")
    thief.is_silent = True
    turns(gateway, "ok")
    assert "dadfailed" not in sh("ip address")


BY_HAND = {
    "ip address delete 192.0.2.1/24 dev eth0": "the address 192.0.2.1/24 of eth0",
    "ip -6 address flush dev ib0": "the address 2001:db8:b::1/64 of ib0",
    "ip route delete default": "the route to 0.0.0.0/0",
    "ip route delete 203.0.113.0/24 metric 200": "the route to 203.0.113.0/24",
    "ip route flush dev eth0": "the routes to 192.0.2.1/24 and its subnet on eth0",
    "ip route delete local 198.51.100.1 table local": "the routes to 198.51.100.1/24",
    "ip route delete 2001:db8:b::/64": "the routes to 2001:db8:b::1/64",
    "ip -6 route delete default": "the route to ::/0",
    "sysctl net.ipv4.conf.eth0.forwarding=0": "the sysctl net/ipv4/conf/eth0/forwarding",
    "sysctl net.ipv6.conf.all.forwarding=0": "forwarding",
    "ip rule flush": "the IPv4 rule for the table main",
    "ip link set eth0 mtu 1300": "the MTU of eth0",
    "ip link set ib0 down": "the interface ib0",
}


def test_what_is_removed_by_hand_comes_back_with_an_event(boot):
    def state():
        tables = "ip -brief address; ip route show table all | grep -v fe80::; ip rule | grep main"
        return sorted(sh(f"{tables}; ip -oneline link | cut -d' ' -f2,5; sysctl -ar 'forwarding$'").split())

    backups = "".join(f"  - {{to: 203.0.113.0/24, via: {ROUTER[4]}, metric: {each}}}\n" for each in (100, 200))
    gateway = boot(LINKS + ROUTES + backups + "firewall: {outbound_only: ib0}\n")
    router, inside = gateway.host(ETHERNET, *ROUTER.values()), hosts(gateway)[1]
    turns(gateway, "ok")
    before = state()
    for command, named in BY_HAND.items():
        known = len(events(gateway, "restoring what"))
        sh(command)
        gateway.wait_for(lambda known=known: events(gateway, "restoring what")[known:], f"an event after {command}")
        assert named in events(gateway, "restoring what")[known]["reason"]
        gateway.wait_for(lambda: state() == before, f"Linux to be as before {command}")
    turns(gateway, "ok")
    for family in 4, 6:
        assert gateway.passes(inside, udp(inside[family], FAR[family])).host is router


@pytest.mark.needs("vrf")
def test_what_a_vrf_needs_comes_back_too(boot):
    def state():
        return sorted(sh("ip rule; ip route show vrf red || true; ip -brief link show vrf red || true").split())

    gateway = boot(config := LINKS.replace("vlan: 7,", "vlan: 7, vrf: red,"))
    turns(gateway, "ok")
    before = state()
    commands = ["rule delete priority 1000", "link set eth1 nomaster", "route delete default vrf red"]
    commands += "route flush dev eth1 vrf red", "link delete red"
    for command in commands:
        sh(f"ip {command}")
        gateway.wait_for(lambda: state() == before, f"Linux to be as before ip {command}")
        gateway.ask("ApplyConfig", text=config, file="same.yaml")  # This returns once the restoring has ended.
    assert len(events(gateway, "restoring what")) >= len(commands)
