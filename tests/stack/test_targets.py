"""Tests that set-mtu and set-mode change what passes as an administrator means them to."""

import json
from dataclasses import replace

import pytest

from tests.stack.site import FAR, LINKS, PORT, hosts
from tests.support.stack.gateway import sh
from tests.support.stack.network import ETHERNET, FABRIC, vlan
from tests.support.stack.packets import TOO_BIG, udp

JUMBO = LINKS.replace(f"port: {PORT},", f"port: {PORT}, mtu: 9000,")
ROUTES = 'routes: [{to: default, via: 192.0.2.10}, {to: default, via: "2001:db8:e::10"}]\n'
TRANSLATED = 'nat: [{from: 198.51.100.0/24, out: eth0}, {from: "2001:db8:b::/64", out: eth0}]\n'
OWN = {4: "198.51.100.1", 6: "2001:db8:b::1"}
MARK = 15  # Each packet gets a serial number of this many bytes.


def sized(source, destination, size):
    packet = udp(source, destination)
    return replace(packet, payload=bytes(size - len(bytes(packet)) - MARK))


def assert_mtu(gateway, sender, source, destination, mtu):
    assert len(bytes(gateway.passes(sender, sized(source, destination, mtu)).packet)) == mtu
    error = gateway.is_answered(sender, sized(source, destination, mtu + 1))
    assert (error.kind, error.port) == (TOO_BIG[error.version], mtu)


def run(gateway, *words):
    done = gateway.run(*words)
    assert done.returncode == 0, done.stderr
    return " ".join(done.stdout.split())


def connecting_host(gateway, number):
    host = gateway.host(FABRIC, f"198.51.100.{number}", f"2001:db8:b::{number}")
    host.offers_connected = True
    return host


@pytest.mark.parametrize("sections", ["", TRANSLATED], ids=["plain", "nat"])
def test_default_limits_the_campus_and_spares_the_links(boot, sections):
    gateway = boot(JUMBO + ROUTES + sections)
    storage, node, _ = hosts(gateway)
    run(gateway, "set-mtu", "default", "1500")
    for family in 4, 6:
        assert_mtu(gateway, node, node[family], FAR[family], 1500)
        gateway.passes(node, sized(node[family], storage[family], 2044))

    run(gateway, "set-mtu", "203.0.113.0/24", "1800")
    assert_mtu(gateway, node, node[4], FAR[4], 1800)
    run(gateway, "set-mtu", "default", "auto")
    gateway.passes(node, sized(node[6], FAR[6], 2044))


def test_default_covers_a_route_that_is_learnt_later_with_all_its_routers(boot):
    gateway = boot(JUMBO)
    near, node, other = hosts(gateway)
    assert "there is no default route now" in run(gateway, "set-mtu", "default", "1400")
    sh(f"ip route add default proto bgp nexthop via {near[4]} nexthop via {other[4]}")
    gateway.wait_for_route("0.0.0.0/0", mtu=1400)
    flows = [replace(sized(node[4], FAR[4], 1400), source_port=port) for port in range(5000, 5020)]
    gateway.wait_for(lambda: {gateway.passes(node, each).host for each in flows} == {near, other}, "both routers")
    assert {gateway.is_answered(node, replace(each, payload=each.payload + b"x")).port for each in flows} == {1400}


@pytest.mark.needs("vrf")
def test_default_covers_every_vrf(boot):
    tenants = "".join(
        f"  red{tag}: {{port: {PORT}, vlan: {tag}, vrf: red, addresses: [10.0.{tag}.1/24]}}\n" for tag in (8, 9)
    )
    gateway = boot(JUMBO.replace("infiniband:", tenants + "infiniband:") + "routes: [{to: default, via: 10.0.9.2}]\n")
    client, _ = gateway.host(vlan(8), "10.0.8.2"), gateway.host(vlan(9), "10.0.9.2")
    assert gateway.ask("SetMtu", target="default", mtu="1400")["after"]["mtu"] == 1400
    assert_mtu(gateway, client, client[4], FAR[4], 1400)


def test_a_rule_for_all_addresses_says_how_many_hosts_it_lowers(boot):
    gateway = boot(JUMBO + ROUTES)
    storage, node, _ = hosts(gateway)
    gateway.converse(node, storage, udp(node[4], storage[4]))
    said = run(gateway, "set-mtu", "0.0.0.0/0", "1500")
    assert "lowers 2 hosts" in said
    assert '"applianctl set-mtu default 1500"' in said
    assert_mtu(gateway, node, node[4], storage[4], 1500)


@pytest.mark.parametrize(
    "sections", ["", "firewall: {outbound_only: eth1, rules: [{action: allow}]}\n"], ids=["plain", "firewall"]
)
def test_a_hosts_own_mode_lifts_the_limit_of_its_links_mode(boot, sections):
    gateway = boot(JUMBO + sections)
    storage = gateway.host(vlan(7), "198.18.7.10", "2001:db8:7::10")
    lifted, other = connecting_host(gateway, 11), connecting_host(gateway, 12)

    def wait_until_offered(*offers):
        wanted = [{OWN[4]: offer, OWN[6]: offer} for offer in offers]
        told = lambda: [{own: host.offered.get(own) for own in OWN.values()} for host in (lifted, other)]  # noqa: E731
        gateway.wait_for(lambda: told() == wanted, "the hosts to be told")

    for host in lifted, other:
        for family in 4, 6:
            gateway.passes(host, udp(host[family], storage[family]))
            gateway.network.ask_for(host, OWN[family])
    run(gateway, "set-mode", "ib0", "datagram")
    wait_until_offered(False, False)

    assert "MTU 2044 -> 65520" in run(gateway, "set-mode", lifted[4], "connected")
    wait_until_offered(True, False)
    for family in 4, 6:
        assert gateway.passes(storage, sized(storage[family], lifted[family], 9000)).host == lifted
        assert_mtu(gateway, storage, storage[family], other[family], 2044)

    # Every host would learn our link address from a broadcast request, and this one would lose its offer.
    late = gateway.host(FABRIC, "198.51.100.13")
    gateway.passes(storage, udp(storage[4], late[4]))
    assert lifted.offered[OWN[4]]

    run(gateway, "set-mtu", "ib0", "4000")
    assert_mtu(gateway, storage, storage[4], lifted[4], 4000)
    assert 'run "applianctl set-mtu ib0 auto"' in run(gateway, "set-mtu", lifted[4], "9000")

    run(gateway, "set-mode", lifted[4], "datagram")
    wait_until_offered(False, False)
    assert_mtu(gateway, storage, storage[4], lifted[4], 2044)


def test_hosts_are_named_by_description_lease_and_list_in_one_revision(boot):
    def describe(gateway):
        texts = {11: "gpu001 mlx5_0", 12: "gpu001 mlx5_1", 13: "gpu002 HCA-1", 14: "gpu003 HCA-1"}
        (gateway.directory / "descriptions.json").write_text(json.dumps(texts))

    lease = "dhcp: {eth0: {leases: [{match: 02:00:00:00:00:0a, address: 192.0.2.10, name: nas}]}}\n"
    gateway = boot(JUMBO + lease, describe)
    nas = gateway.host(ETHERNET, "192.0.2.10")
    nodes = [gateway.host(FABRIC, f"198.51.100.{number}") for number in range(11, 15)]
    client = gateway.host(vlan(7), "198.18.7.10")
    for node in nodes:
        gateway.passes(client, udp(client[4], node[4]))
    history = gateway.ask("ListRevisions")

    refused = gateway.run("set-mtu", "nas", "gpu[001-004]", "1500")
    assert (refused.returncode, "called gpu004" in refused.stderr) == (1, True)
    assert gateway.ask("ListRevisions") == history
    gateway.passes(client, sized(client[4], nas[4], 9000))

    run(gateway, "set-mtu", "nas", "gpu[001-002]", "1500")
    assert len(gateway.ask("ListRevisions")) == len(history) + 1
    for host, mtu in zip([nas, *nodes], [1500, 1500, 1500, 1500, 2044], strict=True):
        assert_mtu(gateway, client, client[4], host[4], mtu)
