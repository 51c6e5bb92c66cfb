"""Tests NAT and the firewall for two tenants that have the same addresses, and that share one uplink."""

import contextlib
import itertools
import json
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import pytest

from appliance.core.errors import Refused
from tests.stack.site import FAR, PORT
from tests.support.stack.gateway import sh
from tests.support.stack.network import ETHERNET, Segment, vlan
from tests.support.stack.packets import RST, TIME_EXCEEDED, TOO_BIG, ping, tcp, udp

pytestmark = pytest.mark.needs("vrf")

NUMBERS = {"red": 1, "blue": 2}
OWN = {4: "10.0.0.1", 6: "fd00::1"}
HIDDEN = {4: "10.0.0.0/24", 6: "fd00::/64"}
POOLS = {"red": {4: "192.0.2.21", 6: "2001:db8:e::21"}, "blue": {4: "192.0.2.22", 6: "2001:db8:e::22"}}
STORAGE = {4: "198.18.7.10", 6: "2001:db8:7::10"}
PROHIBITED = {4: (3, 13), 6: (1, 1)}
NO_WAY = "no_route", "vrf_crossing", "nat_unasked", "host_firewall", "not_forwardable", "linux_no_route"


def config(rules="", tenants=tuple(NUMBERS), offload="off"):
    """Each tenant reaches the world, and has a port forward. Only red may use the storage."""
    text = f"""version: 1
ethernet:
  eth0: {{port: {PORT}, mtu: 1400, addresses: [192.0.2.1/24, "2001:db8:e::1/64"]}}
  store: {{port: {PORT}, vlan: 7, addresses: [198.18.7.1/24, "2001:db8:7::1/64"]}}
"""
    ethernet = '  %s-eth: {port: %s, vlan: %d, vrf: %s, addresses: [10.0.1.1/24, "fd00:1::1/64"]}\n'
    infiniband = '  %s-ib: {pkey: %d, vrf: %s, addresses: [10.0.0.1/24, "fd00::1/64"]}\n'
    text += "".join(ethernet % (name, PORT, 10 + NUMBERS[name], name) for name in tenants)
    text += "infiniband:\n" + "".join(infiniband % (name, NUMBERS[name], name) for name in tenants)
    text += 'routes: [{to: default, via: 192.0.2.10}, {to: default, via: "2001:db8:e::10"}]\nnat:\n'
    for name in tenants:
        for family, server in (4, "10.0.0.11:22"), (6, "[fd00::11]:22"):
            start = f'  - {{vrf: {name}, from: "{HIDDEN[family]}"'
            text += f'{start}, out: eth0, pool: "{POOLS[name][family]}", forward: [{{port: 2222, to: "{server}"}}]}}\n'
            if name == "red":
                text += f'{start}, out: store, pool: "{STORAGE[family]}1", to: "{STORAGE[family]}"}}\n'
    return text + f"firewall: {{rules: [{rules}]}}\nflows: {{offload_above: {offload}}}\n"


class Site:
    def __init__(self, gateway):
        self.world = gateway.host(ETHERNET, "192.0.2.10", "2001:db8:e::10")
        self.storage = gateway.host(vlan(7), *STORAGE.values())
        self.other_server = gateway.host(vlan(7), "198.18.7.12", "2001:db8:7::12")
        self.node, self.neighbour, self.office = {}, {}, {}
        for name, number in NUMBERS.items():
            self.node[name] = gateway.host(Segment(False, 0x8000 + number), "10.0.0.11", "fd00::11")
            self.neighbour[name] = gateway.host(Segment(False, 0x8000 + number), "10.0.0.12", "fd00::12")
            self.office[name] = gateway.host(vlan(10 + number), "10.0.1.11", "fd00:1::11")


@contextlib.contextmanager
def lowered(setting, value):
    """Linux takes this setting only from its first network namespace."""
    before = setting.read_text().strip()
    sh(f"nsenter --target 1 --net sh -c 'echo {value} >{setting}'")
    try:
        yield
    finally:
        sh(f"nsenter --target 1 --net sh -c 'echo {before} >{setting}'")


def flows(gateway, **asked):
    return gateway.ask("ListFlows", **asked)


def test_equal_flows_of_two_tenants_share_the_uplink_and_nothing_else_crosses(boot):
    gateway = boot(config("{vrf: blue, action: reject, ports: 25}, {name: mail, vrf: all, action: allow, ports: 25}"))
    site = Site(gateway)
    world, red, blue = site.world, site.node["red"], site.node["blue"]
    for family in 4, 6:
        for name, node in site.node.items():
            pool, neighbour, office = POOLS[name][family], site.neighbour[name], site.office[name]
            for packet in (
                udp(node[family], FAR[family]),
                tcp(node[family], FAR[family]),
                ping(node[family], FAR[family]),
            ):
                seen = gateway.converse(node, world, packet)
                assert (seen.source, seen.source_port, seen.ttl) == (pool, packet.source_port, 63)
            assert gateway.converse(node, office, udp(node[family], office[family])).source == node[family]
            assert gateway.converse(world, node, tcp(FAR[family], pool, 2222)).source == FAR[family]
            assert gateway.converse(neighbour, node, tcp(neighbour[family], pool, 2222)).source == pool

            # Errors find their way back to the right tenant, from the world and from the gateway itself.
            seen = gateway.passes(node, udp(node[family], FAR[family], 6001)).packet
            assert gateway.passes(world, seen.error(TIME_EXCEEDED, world[family])).host == node
            assert gateway.is_answered(node, udp(node[family], FAR[family], ttl=1)).kind == TIME_EXCEEDED[family]
            error = gateway.is_answered(node, udp(node[family], FAR[family], 6002, payload=bytes(1500)))
            assert (error.kind, error.port) == (TOO_BIG[family], 1400)
            assert gateway.passes(node, ping(node[family], OWN[family])).host == node

            gateway.is_dropped(office, udp(office[family], FAR[family]), *NO_WAY)
            gateway.is_dropped(node, udp(node[family], site.other_server[family]), *NO_WAY)
            gateway.is_dropped(world, tcp(FAR[family], pool, 22), *NO_WAY)

        assert gateway.converse(red, site.storage, tcp(red[family], STORAGE[family])).source == f"{STORAGE[family]}1"
        gateway.is_dropped(red, udp(f"{STORAGE[family]}1", site.other_server[family]), *NO_WAY)
        gateway.is_dropped(blue, tcp(blue[family], STORAGE[family]), *NO_WAY)
        gateway.is_dropped(blue, tcp(blue[family], POOLS["red"][family], 2222, 40001), *NO_WAY)
        gateway.is_dropped(blue, ping(blue[family], {4: "192.0.2.1", 6: "2001:db8:e::1"}[family]), *NO_WAY)

        gateway.converse(red, world, udp(red[family], FAR[family], 25))
        assert gateway.is_answered(blue, udp(blue[family], FAR[family], 25)).kind == PROHIBITED[family]
        gateway.is_dropped(blue, tcp(blue[family], FAR[family], 25), "firewall_rejected")
        gateway.is_dropped(blue, tcp(blue[family], site.office["blue"][family], 25), "firewall_rejected")

    def resets():
        return [each.host for each in gateway.network.arrivals if each.packet.flags & RST]

    gateway.wait_for(lambda: resets() == [blue] * 4, "the resets")
    hits = {each["vrf"]: each["hits"] for each in gateway.status()["flows"]["named_rules"]}
    assert hits == {"default": 0, "red": 2, "blue": 0}
    for name in NUMBERS:
        own = [each for each in flows(gateway, vrf=name) if each["destination"] in FAR.values()]
        assert {(each["vrf"], each["nat_source"]) for each in own} == {(name, x) for x in POOLS[name].values()}
    assert gateway.status()["problems"] == []


@pytest.mark.slow
def test_busy_flows_bypass_linux_and_still_reach_only_their_own_tenant(boot):
    gateway = boot(config(offload=1))
    site = Site(gateway)

    def is_offloaded(name, packet):
        for _ in range(5):
            assert gateway.converse(site.node[name], site.world, packet).source == POOLS[name][packet.version]
        [flow] = flows(gateway, hosts=packet.destination, vrf=name)
        return flow["sent"]["offloaded_packets"] and flow["received"]["offloaded_packets"]

    packets = [udp(site.node["red"][family], FAR[family]) for family in (4, 6)]
    for packet in packets:
        for name in NUMBERS:
            gateway.wait_for(lambda name=name, packet=packet: is_offloaded(name, packet), "the offload")

    gateway.apply(config("{vrf: blue, action: deny}", offload=1))
    assert all(each["offloaded"] for each in flows(gateway, vrf="red"))
    for packet in packets:
        gateway.is_dropped(site.node["blue"], packet, "firewall_denied")
        gateway.is_dropped(
            site.world, replace(packet, source=POOLS["blue"][packet.version]).answer(), "firewall_denied"
        )
        gateway.converse(site.node["red"], site.world, packet)


@pytest.mark.slow
def test_a_tenant_comes_and_goes_without_a_lost_packet_and_leaves_no_flow_behind(boot):
    gateway = boot(config(tenants=["red"]))
    site = Site(gateway)
    red, blue, packet = site.node["red"], site.node["blue"], udp("10.0.0.11", FAR[4])
    answer = gateway.converse(red, site.world, packet).answer()
    before = sh("ip rule; ip -6 rule")
    with gateway.streaming(red, packet), gateway.streaming(site.world, answer):
        gateway.apply(config())
        seen = gateway.converse(blue, site.world, packet)
        gateway.apply(config(tenants=["red"]))
        assert sh("ip rule; ip -6 rule") == before
        gateway.apply(config())
    gateway.is_dropped(site.world, seen.answer(), *NO_WAY)

    # A removal that is refused at its last step ends no flow.
    seen, file = gateway.converse(blue, site.world, packet), gateway.directory / "config.yaml"
    file.unlink()
    file.mkdir()
    with pytest.raises(Refused, match="cannot save"):
        gateway.apply(config(tenants=["red"]))
    file.rmdir()
    file.write_text(config())
    gateway.wait_until_up()
    assert gateway.passes(site.world, seen.answer()).host == blue

    gateway.stop_daemon()
    gateway.start()
    assert gateway.passes(site.world, answer).host == red


@pytest.mark.slow
def test_diagnose_and_trace_follow_a_tenant_out_of_its_vrf(boot):
    def texts(vrf, destination):
        done = gateway.run("diagnose", "10.0.0.11", destination, "--vrf", vrf, "--port", "udp/25", "--json")
        return " ".join(each["text"] for each in json.loads(done.stdout)["findings"])

    gateway = boot(config("{name: mail, vrf: blue, action: deny, ports: 25}"))
    site = Site(gateway)
    assert "it leaves by eth0 as 192.0.2.21" in texts("red", site.world[4])
    assert "is dropped by firewall rule mail" in texts("blue", site.world[4])
    assert "no NAT rule lets this host of VRF blue out by store" in texts("blue", STORAGE[4])
    assert "no route" in texts("blue", POOLS["red"][4])

    with ThreadPoolExecutor(1) as thread:
        tracing = thread.submit(gateway.run, "trace", "-c", "1", "--link", "blue-ib", "--timeout", "60", "udp port 25")
        while not wait([tracing], timeout=0.2).done:
            gateway.is_dropped(site.node["blue"], udp("10.0.0.11", FAR[4], 25), "firewall_denied")
    story = " ".join(tracing.result().stdout.split())
    assert ("route out of VRF blue" in story, "firewall rule mail" in story) == (True, True), story


@pytest.mark.slow
def test_a_forged_flow_within_a_tenant_opens_no_way_in_from_the_uplink(boot):
    gateway = boot(config("{vrf: red, action: deny, ports: 25}", offload=1))
    site = Site(gateway)
    node, office = site.node["red"], site.office["red"]
    forged, honest = udp(FAR[4], node[4]), udp(office[4], node[4])

    def is_offloaded():
        for packet in (forged, honest) * 5:
            gateway.passes(office, packet)
        return flows(gateway, hosts=office[4])[0]["offloaded"]

    gateway.wait_for(is_offloaded, "the offload")
    arrival = gateway.passes(site.world, forged)
    assert arrival.host == site.world  # That is where the default route leads.


@pytest.mark.slow
def test_a_tenants_rule_limits_its_own_traffic_to_a_shared_server(boot):
    rules = f"peers: [{{match: {FAR[4]}, vrf: red, rate: 10k}}, {{match: {FAR[4]}, vrf: default, rate: 10k}}]\n"
    gateway = boot(config() + rules)
    site = Site(gateway)
    packet = udp("10.0.0.11", FAR[4], payload=bytes(1300))
    for _ in range(10):
        gateway.converse(site.node["blue"], site.world, packet)
    assert "rate_limited" not in gateway.drops()
    gateway.wait_for(lambda: gateway.send(site.node["red"], packet) and "rate_limited" in gateway.drops(), "a drop")


@pytest.mark.slow
@pytest.mark.needs("a kernel of its own")
def test_a_tenant_that_floods_conntrack_is_stopped_and_named_and_the_other_goes_on(boot):
    gateway, limit = boot(config()), Path("/proc/sys/net/netfilter/nf_conntrack_max")
    site, ports = Site(gateway), itertools.count(10000)

    def is_stopped():
        for _ in range(20):
            gateway.send(site.node["red"], udp("10.0.0.11", FAR[4], next(ports)))
        return "the VRF red has its quota of flows" in str(gateway.status()["problems"])

    with lowered(limit, 1024):
        gateway.wait_for(is_stopped, "the quota")
        gateway.is_dropped(site.node["red"], udp("10.0.0.11", FAR[4]), "tracking_quota")
        gateway.converse(site.node["blue"], site.world, udp("10.0.0.11", FAR[4]))
        sh("conntrack -F")
        gateway.wait_for(lambda: not gateway.status()["problems"], "the quota to be lifted")
    gateway.converse(site.node["red"], site.world, udp("10.0.0.11", FAR[4]))


@pytest.mark.slow
def test_a_tenant_whose_removal_is_refused_keeps_its_table_although_a_lower_one_is_free(boot):
    gateway = boot(config())
    site, file = Site(gateway), gateway.directory / "config.yaml"
    gateway.apply(config(tenants=["red"]))
    seen = gateway.converse(site.node["red"], site.world, udp("10.0.0.11", FAR[4]))
    before = sh("ip vrf show")
    file.unlink()
    file.mkdir()
    with pytest.raises(Refused, match="cannot save"):
        gateway.apply(f"version: 1\nethernet: {{eth0: {{port: {PORT}, mtu: 1400, addresses: [192.0.2.1/24]}}}}\n")
    gateway.wait_until_up()
    assert sh("ip vrf show") == before
    assert gateway.passes(site.world, seen.answer()).host == site.node["red"]
