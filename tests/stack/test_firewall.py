"""Tests that a deny rule holds wherever the gateway forwards, and that replies still come in."""

from dataclasses import replace
from ipaddress import ip_address
from random import Random

import pytest

from appliance.core.errors import Refused
from appliance.features.netfilter.config.firewall import MAX_FILTERED_VALUES
from tests.stack.site import LINKS, NAT, OUTBOUND_ONLY, OWN, PORT, RULES, hosts
from tests.support.stack.gateway import sh
from tests.support.stack.network import ETHERNET, FABRIC, PARTITION, vlan
from tests.support.stack.packets import ACK, ping, tcp, udp

BRIDGE = f"""version: 1
ethernet:
  eth0: {{port: {PORT}}}
infiniband:
  ib0: {{}}
bridges:
  br0: {{links: [eth0, ib0], addresses: [198.51.100.1/24, "2001:db8:b::1/64"]}}
"""
GROUPS = {4: "239.1.2.3", 6: "ff05::123"}
DENIED = "firewall_denied"


def bridged_hosts(gateway):
    return (
        gateway.host(ETHERNET, "198.51.100.10", "2001:db8:b::10", "fe80::10"),
        gateway.host(FABRIC, "198.51.100.11", "2001:db8:b::11", "fe80::11"),
    )


def test_a_rule_holds_across_a_bridge_and_counts_no_hop(boot):
    gateway = boot(BRIDGE + RULES % "{action: deny, to: [198.51.100.11, '2001:db8:b::11'], ports: 22}")
    near, far = bridged_hosts(gateway)
    for family in 4, 6:
        gateway.is_dropped(near, tcp(near[family], far[family]), DENIED)
        gateway.converse(far, near, tcp(far[family], near[family], source_port=22))
        for ttl in 1, 64, 254, 255:
            assert gateway.converse(near, far, udp(near[family], far[family], 6000 + ttl, ttl=ttl)).ttl == ttl


def test_link_local_addresses_and_broadcasts_are_no_way_around_it(boot):
    gateway = boot(
        BRIDGE + RULES % "{action: allow, protocol: tcp, ports: 80}, {action: allow, protocol: icmp}, {action: deny}"
    )
    near, far = bridged_hosts(gateway)
    for source, destination in ("fe80::10", "fe80::11"), (near[6], "fe80::11"), ("fe80::10", far[6]):
        gateway.is_dropped(near, tcp(source, destination), DENIED)
        gateway.is_dropped(near, tcp(source, destination, source_port=80), DENIED)
        gateway.is_dropped(near, udp(source, destination), DENIED)
        gateway.converse(near, far, tcp(source, destination, 80))
        gateway.converse(near, far, ping(source, destination))
    for source, group in (near[4], "198.51.100.255"), (near[4], "224.0.0.251"), (near[6], "ff02::fb"):
        gateway.is_dropped(near, udp(source, group), DENIED, to_all=True)
    assert gateway.passes(near, ping(near[4], "224.0.0.251")).segment == FABRIC


def test_a_rule_holds_between_two_subnets_of_one_link(boot, family):
    links = LINKS.replace("192.0.2.1/24,", '192.0.2.1/24, 203.0.113.1/24, "2001:db8:f::1/64",')
    gateway = boot(links + RULES % "{action: deny, from: eth0, to: eth0, ports: 22}")
    near, far = hosts(gateway)[0], gateway.host(ETHERNET, "203.0.113.10", "2001:db8:f::10")
    gateway.is_dropped(near, tcp(near[family], far[family]), DENIED)
    assert gateway.converse(near, far, tcp(near[family], far[family], 80)).ttl == 63
    # On one link the replies may bypass the gateway, for example through another router, so it must accept a connection
    # of which it sees only one direction.
    gateway.passes(near, syn := tcp(near[family], far[family], 443))
    gateway.passes(near, replace(syn, flags=ACK, sequence=1001, acknowledged=1))
    assert not [each for each in gateway.network.arrivals if each.packet.kind in {(5, 1), (137, 0)}], "a redirect"


def test_a_rule_holds_for_routed_multicast(boot, family):
    groups = ", ".join(f"{{group: '{group}', links: [eth0, eth1, ib0]}}" for group in GROUPS.values())
    rules = (
        "{action: deny, from: eth0, to: ib0, ports: 7000},"
        "{action: allow, to: [239.1.2.3, 'ff05::123'], ports: 6000-7000},"
        "{action: deny, from: [192.0.2.0/24, '2001:db8:e::/64']}"
    )
    gateway = boot(LINKS + f"multicast: {{groups: [{groups}]}}\n" + RULES % rules)
    sender, _, lan = hosts(gateway)

    def reached(host, port, count):
        serial = gateway.send(host, udp(host[family], GROUPS[family], port))
        gateway.wait_for(lambda: len(gateway.arrivals(serial)) == count, "the copies")
        return serial

    gateway.is_dropped(sender, udp(sender[family], GROUPS[family], 5999), DENIED)
    partly = reached(sender, 7000, 1)
    reached(sender, 6000, 2)
    reached(lan, 5999, 2)
    assert [each.segment for each in gateway.arrivals(partly)] == [vlan(7)]
    assert gateway.drops()[DENIED] == 3


def test_ipv4_nat_closes_the_hidden_link_in_both_families(boot):
    gateway = boot(
        LINKS + NAT % ", except: [192.0.2.128/25, '2001:db8:e::80/121']" + RULES % "{action: allow, ports: 22}"
    )
    outside, inside, lan = hosts(gateway)
    storage = gateway.host(ETHERNET, "192.0.2.200", "2001:db8:e::c8")
    for family in 4, 6:
        gateway.is_dropped(outside, tcp(outside[family], inside[family], 80), "nat_unasked")
        gateway.converse(outside, inside, tcp(outside[family], inside[family], 22))
        gateway.converse(storage, inside, tcp(storage[family], inside[family], 80))
        gateway.converse(outside, lan, tcp(outside[family], lan[family], 80))
        gateway.converse(lan, inside, tcp(lan[family], inside[family], 80))
    assert gateway.converse(inside, outside, tcp(inside[6], outside[6], 80)).source == inside[6]


def fetch_by_tftp(gateway, client, server, family):
    """Sends a TFTP read request, and returns the packet in which the server would send its first block."""
    request = udp(client[family], server[family], 69, 7000)
    gateway.network.send(client, replace(request, payload=b"\0\1pxelinux.0\0octet\0"))
    arrivals = gateway.network.arrivals
    [seen] = gateway.wait_for(lambda: [x.packet for x in arrivals if x.packet.port == 69], "the request")
    arrivals[:] = [replace(x, packet=replace(x.packet, port=0)) if x.packet is seen else x for x in arrivals]
    return replace(seen.answer(), source_port=33333)


@pytest.mark.needs("NAT helpers")
@pytest.mark.parametrize("sections", [NAT % "", OUTBOUND_ONLY], ids=["nat", "outbound_only"])
def test_tftp_works_and_opens_nothing_else(boot, sections):
    gateway = boot(LINKS + sections)
    server, client, _ = hosts(gateway)
    for family in 4, 6:
        block = fetch_by_tftp(gateway, client, server, family)
        for _ in range(3):
            arrival = gateway.passes(server, block)
            assert (arrival.host, arrival.packet.port) == (client, 7000)
            assert gateway.passes(client, arrival.packet.answer()).packet.source == block.destination
        gateway.is_dropped(server, replace(block, source_port=33334), DENIED, "nat_unasked", "host_firewall")


@pytest.mark.needs("NAT helpers")
def test_a_deny_wins_over_what_a_helper_expects(boot):
    gateway = boot(LINKS + NAT % "" + RULES % "{action: deny, from: 192.0.2.10}")
    server, client, _ = hosts(gateway)
    gateway.is_dropped(server, fetch_by_tftp(gateway, client, server, 4), DENIED)


def open_ftp_port(gateway, client, server):
    """The client asks for active FTP. Returns the SYN with which the server then calls back."""
    syn = tcp(client[4], server[4], 21)
    seen = gateway.converse(client, server, syn)
    first, second = (f"{word}\r\n".encode() for word in ("NOOP", "PORT 198,51,100,11,156,65"))
    data = replace(syn, flags=ACK, sequence=1031, acknowledged=16)
    for line in first, second:
        gateway.network.send(client, replace(data, payload=line))
        data = replace(data, sequence=data.sequence + len(line))
    gateway.wait_for(lambda: any(b"PORT" in each.packet.payload for each in gateway.network.arrivals), "the command")
    return tcp(server[4], seen.source, 156 * 256 + 65, 20)


@pytest.mark.needs("NAT helpers")
@pytest.mark.parametrize("has_helper", [False, True])
def test_another_helper_works_only_if_the_site_asks_for_it(boot, tmp_path, has_helper):
    (file := tmp_path / "site.nft").write_text(
        'table inet site { ct helper ftp { type "ftp" protocol tcp; }\n'
        'chain c { type filter hook prerouting priority 0; tcp dport 21 ct helper set "ftp"; }; }\n'
    )
    gateway = boot(LINKS + NAT % "" + f"firewall: {{outbound_only: ib0{f', include: {file}' * has_helper}}}\n")
    server, client, _ = hosts(gateway)
    call = open_ftp_port(gateway, client, server)
    if has_helper:
        assert gateway.converse(server, client, call).destination == client[4]
    else:
        gateway.is_dropped(server, call, "host_firewall")


TENANTS = LINKS.replace(
    "infiniband:\n",
    f"""  red-eth: {{port: {PORT}, vlan: 10, vrf: red, addresses: [198.18.10.1/24]}}
infiniband:
  red-ib: {{pkey: 0x8001, vrf: red, addresses: [198.18.11.1/24]}}
""",
)


@pytest.mark.needs("vrf")
def test_a_rule_for_a_tenant_is_refused_and_a_stored_one_still_denies(boot):
    stored = TENANTS + RULES % "{action: deny, to: 198.18.11.11, ports: 22}, {action: deny, ports: 25}"
    gateway = boot(stored)
    near, far = gateway.host(vlan(10), "198.18.10.10"), gateway.host(PARTITION, "198.18.11.11")
    status = gateway.status()
    assert [each.partition(",")[0] for each in status["problems"]] == ["config: 198.18.11.11 lies only in the VRF red"]
    assert any("leave out red-eth and red-ib" in each for each in status["warnings"])
    gateway.converse(near, far, tcp(near[4], far[4], 80))
    gateway.is_dropped(near, tcp(near[4], far[4], 22), DENIED)
    gateway.converse(far, near, tcp(far[4], near[4], source_port=22))
    gateway.passes(near, ping(near[4], "198.18.10.1"))
    gateway.is_dropped(near, tcp(near[4], "198.18.10.1"), "host_firewall")
    with pytest.raises(Refused, match="lies only in the VRF red"):
        gateway.apply(stored + "mss: off\n")
    assert gateway.ask("SetMtu", target="red-eth", mtu="1400")["changed"]


def test_rules_hold_on_more_links_than_one_nftables_chain_can_have(boot):
    links = "".join(
        f"  v{n:03}: {{port: {PORT}, vlan: {n}, addresses: 10.0.{n - 100}.1/24}}\n" for n in range(100, 356)
    )
    gateway = boot(LINKS.replace("infiniband:", f"{links}infiniband:") + RULES % "{action: deny, ports: 25}")
    first, last = gateway.host(vlan(100), "10.0.0.10"), gateway.host(vlan(355), "10.0.255.10")
    gateway.converse(first, last, udp(first[4], last[4]))
    gateway.is_dropped(last, udp(last[4], first[4], 25), DENIED)


def test_a_stored_rule_against_a_pool_address_still_denies(boot):
    forward = ", pool: 192.0.2.16-17, forward: [{port: 22, to: 198.51.100.11}]"
    gateway = boot(LINKS + NAT % forward + RULES % "{action: deny, to: 192.0.2.16}")
    outside, inside, _ = hosts(gateway)
    assert "192.0.2.16 is in a NAT pool" in gateway.status()["problems"][0]
    gateway.is_dropped(outside, tcp(outside[4], "192.0.2.16"), DENIED)
    gateway.converse(outside, inside, tcp(outside[4], OWN[4]))


def test_a_packet_for_which_linux_finds_no_neighbour_is_counted(boot, family):
    gateway = boot(LINKS + OUTBOUND_ONLY)
    outside, inside, _ = hosts(gateway)
    outside.is_silent = True
    sh(f"echo 50 >/proc/sys/net/ipv{family}/neigh/eth0/retrans_time_ms")
    gateway.is_dropped(inside, udp(inside[family], outside[family]), "linux_no_neighbour")


def test_the_most_values_that_a_bridges_rules_can_have_can_be_changed(boot):
    def config(port):
        first, each = ip_address("2001:db8:1111:2222:3333:4444:5555:0"), MAX_FILTERED_VALUES // 32 - 3
        lists = (", ".join(f'"{first + 2 * (n * each + m)}"' for m in range(each)) for n in range(32))
        return BRIDGE + RULES % ", ".join(f"{{action: deny, ports: {port}, from: [{each}]}}" for each in lists)

    gateway = boot(config(22))
    gateway.apply(config(23))
    assert (gateway.status()["problems"], gateway.ask("GetCounters")["control"]["dataplane_sessions"]) == ([], 1)


def test_hundreds_of_long_lists_that_overlap_each_mean_what_they_say(boot, family):
    """Tests so many lists that they have to share nftables maps.

    Each rule denies some ports to some hosts. The test tries the ports of the last rules.
    """
    random, prefix = Random(1), {4: "203.0.113.", 6: "2001:db8:f::"}[family]
    rules = [(random.sample(range(1, 60), 20), random.sample(range(40 * n + 1, 40 * n + 50), 20)) for n in range(130)]
    texts = (f"{{action: deny, from: {[f'{prefix}{x}' for x in sources]}, ports: {ports}}}" for sources, ports in rules)
    gateway = boot(LINKS + RULES % ", ".join(texts))
    outside, inside, _ = hosts(gateway)
    (saved := gateway.directory / "nftables.conf").write_text(listing := sh("nft list ruleset"))
    assert " map @" in listing
    sh(f"nft --check --file {saved}")
    for _ in range(200):
        source, port = random.randrange(1, 60), random.randrange(40 * 110, 40 * 130)
        packet = udp(f"{prefix}{source}", inside[family], port)
        if any(source in sources and port in ports for sources, ports in rules):
            gateway.is_dropped(outside, packet, DENIED)
        else:
            gateway.passes(outside, packet)
    assert gateway.drops()[DENIED] > 20
    gateway.apply(LINKS + OUTBOUND_ONLY)
    assert " map @" not in sh("nft list ruleset")
