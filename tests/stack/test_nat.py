"""Tests which source address NAT gives a flow, after any earlier changes and on either gateway of a pair."""

import contextlib
from ipaddress import ip_address

import pytest

from appliance.features.netfilter.base_table import STALE_FLOWS_GROUP
from appliance.features.redundancy.config.groups import HELLO_PORT
from appliance.features.redundancy.hello import Hello, Role
from appliance.linux.netfilter import nft_log
from tests.stack.site import FAR, LINKS, NAT, OUTBOUND_ONLY, OWN, hosts
from tests.support.stack.gateway import sh
from tests.support.stack.network import ETHERNET, vlan
from tests.support.stack.packets import tcp, udp

POOL = ", pool: 192.0.2.16-19"
POOLED = {f"192.0.2.{number}" for number in range(16, 20)}
ROUTE = "routes: [{to: default, via: %s}]\n"


def test_the_address_is_the_configs_first_whatever_came_before(boot):
    def config(addresses):
        return LINKS.replace("192.0.2.1/24", addresses) + NAT % ""

    gateway = boot(config("192.0.2.5/24, 192.0.2.100/24"))
    outside, inside, _ = hosts(gateway)
    for addresses in "192.0.2.5/24, 192.0.2.100/24", "192.0.2.100/24, 192.0.2.5/24", "192.0.2.9/24, 192.0.2.5/24":
        gateway.apply(config(addresses))
        first = addresses.partition("/")[0]
        assert gateway.converse(inside, outside, udp(inside[4], outside[4])).source == first
        assert f"src {first} " in sh("ip route get 192.0.2.10")


def test_without_an_address_nothing_leaves(boot):
    gateway = boot(LINKS.replace("192.0.2.1/24", "dhcp") + NAT % "" + "routes: [{to: 203.0.113.0/24, link: eth0}]\n")
    inside = hosts(gateway)[1]
    gateway.host(ETHERNET, FAR[4])
    gateway.is_dropped(inside, udp(inside[4], FAR[4]), "nat_no_address")


def test_a_stored_pool_with_a_router_in_it_uses_the_rest(boot):
    gateway = boot(LINKS + ROUTE % "192.0.2.254" + NAT % ", pool: 192.0.2.252-255")
    inside, router = hosts(gateway)[1], gateway.host(ETHERNET, "192.0.2.254")
    assert "holds 192.0.2.254, which is a router" in gateway.status()["problems"][0]
    sources = {gateway.converse(inside, router, udp(inside[4], FAR[4])).source}
    sources |= {gateway.passes(inside, udp(f"198.51.100.{n}", FAR[4])).packet.source for n in range(20, 60)}
    assert sources == {"192.0.2.252", "192.0.2.253"}


TWO_POOLS = """nat:
  - {from: 198.51.100.0/24, out: eth0, pool: 192.0.2.16}
  - {from: 198.51.100.0/24, out: eth1, pool: 198.18.7.16}
"""


@pytest.mark.parametrize("by_hand", [False, True], ids=["by the config", "by hand"])
@pytest.mark.parametrize(
    ("sections", "sources"),
    [(NAT % "" + OUTBOUND_ONLY, [OWN[4], "198.51.100.11"]), (TWO_POOLS, ["192.0.2.16", "198.18.7.16"])],
    ids=["one uplink with NAT", "a pool on each"],
)
def test_a_flow_whose_route_changes_gets_the_translation_of_its_new_link(boot, sections, sources, by_hand):
    gateway = boot(LINKS + sections + ROUTE % "192.0.2.254")
    inside = hosts(gateway)[1]
    routers = gateway.host(ETHERNET, "192.0.2.254"), gateway.host(vlan(7), "198.18.7.254")
    packet = udp(inside[4], FAR[4])
    assert gateway.converse(inside, routers[0], packet).source == sources[0]
    for way in 1, 0, 1:
        if by_hand:
            sh(f"ip route replace 203.0.113.0/24 via {routers[way][4]}")
            gateway.wait_for_route("203.0.113.0/24", via=routers[way][4])
            gateway.is_dropped(inside, packet, "nat_stale")
            gateway.wait_for(
                lambda: "203.0.113.5" not in sh("cat /proc/thread-self/net/nf_conntrack"), "the flow to end"
            )
        else:
            gateway.apply(LINKS + sections + ROUTE % routers[way][4])
        assert gateway.converse(inside, routers[way], packet).source == sources[way]


PAIR = (
    LINKS.replace(".1/24", ".2/24")
    + "redundancy: {id: 51, addresses: [192.0.2.1, 198.51.100.1]}\n"
    + NAT % (POOL + ", forward: [{port: 22, to: 198.51.100.11, address: 192.0.2.1}]")
    + "metrics: {address: 192.0.2.1}\n"
)


def become_master(is_master):
    """Adds or removes the virtual addresses, as keepalived does."""
    for address, link in ("192.0.2.1", "eth0"), ("198.51.100.1", "ib0"):
        sh(f"ip address {'add' if is_master else 'del'} {address}/32 dev {link}")


def test_only_the_master_has_the_pool(boot):
    def claimed():
        """Returns the pool's addresses for which the gateway answers ARP.

        The gateway answers in order, so the answer for its own address shows that no more will come.
        """
        gateway.network.claims.clear()
        for address in *POOLED, "192.0.2.2":
            gateway.network.ask_for(outside, address)
        gateway.wait_for(lambda: ("192.0.2.2", True) in gateway.network.claims, "the answer")
        return {address for address, was_asked in gateway.network.claims if was_asked} & POOLED

    gateway = boot(PAIR)
    outside, inside, _ = hosts(gateway)
    gateway.wait_for(lambda: ("192.0.2.2", False) in gateway.network.claims, "the announcements")
    assert not POOLED & {address for address, _ in gateway.network.claims}
    assert not claimed()

    become_master(True)
    gateway.wait_for(lambda: {(each, False) for each in POOLED} <= {*gateway.network.claims}, "the announcements")
    assert claimed() == POOLED
    assert gateway.converse(inside, outside, udp(inside[4], outside[4])).source in POOLED
    gateway.converse(outside, inside, tcp(outside[4], "192.0.2.1"))
    gateway.send(outside, tcp(outside[4], "192.0.2.1", 9470))
    gateway.wait_for(lambda: any(x.packet.source_port == 9470 for x in gateway.network.arrivals), "the metrics' port")

    gateway.stop_daemon()
    gateway.start()
    assert claimed() == POOLED

    become_master(False)
    gateway.wait_for(lambda: not claimed(), "the pool to go")


def test_a_pool_that_the_master_of_another_group_has_too_is_a_problem(boot):
    def has_problem_after(roles):
        hello = Hello("other", roles, {}, pools=(ip_address("192.0.2.18"), ip_address("192.0.2.30")))
        gateway.network.send(outside, udp(outside[4], "224.0.0.18", HELLO_PORT, HELLO_PORT, payload=hello.encode()))
        return "other answers for 192.0.2.18 of our NAT pool too" in str(gateway.status()["problems"])

    group = "{id: 51, addresses: [192.0.2.1, 198.51.100.1]}"
    gateway = boot(PAIR.replace(group, f"[{group}, {{id: 52, addresses: [192.0.2.254]}}]"))
    outside, *_ = hosts(gateway)
    become_master(True)
    gateway.wait_for(lambda: has_problem_after({51: Role.BACKUP, 52: Role.MASTER}), "the problem")
    gateway.wait_for(lambda: not has_problem_after({51: Role.MASTER, 52: Role.BACKUP}), "a failover to be no problem")


def test_a_stale_flow_ends_though_another_program_has_our_log_group(boot):
    with contextlib.ExitStack() as stack:
        config = LINKS + NAT % "" + OUTBOUND_ONLY + ROUTE % "198.18.7.10"
        gateway = boot(config, lambda _: stack.enter_context(nft_log.listen(STALE_FLOWS_GROUP)[0]))
        _, inside, _ = hosts(gateway)
        gateway.passes(inside, packet := udp(inside[4], FAR[4]))
        sh("ip route add 203.0.113.0/24 via 192.0.2.10")
        gateway.wait_for_route("203.0.113.0/24")
        gateway.is_dropped(inside, packet, "nat_stale")
        gateway.wait_for(lambda: FAR[4] not in sh("cat /proc/thread-self/net/nf_conntrack"), "the flow to end")
        assert gateway.passes(inside, packet).packet.source == OWN[4]


def test_ipv6_is_closed_though_the_config_places_the_hosts_only_on_the_outside(boot):
    gateway = boot(LINKS.replace("192.0.2.1/24", "10.9.0.1/24") + "nat: [{from: 10.0.0.0/8, out: eth0}]\n")
    outside, inside, _ = hosts(gateway)
    gateway.is_dropped(outside, tcp(outside[6], inside[6]), "nat_unasked")


def test_a_hidden_host_is_told_that_an_outside_neighbour_is_absent(boot, family):
    gateway = boot(LINKS + 'nat: [{from: 198.51.100.0/24, out: eth0}, {from: "2001:db8:b::/64", out: eth0}]\n')
    _, inside, _ = hosts(gateway)
    error = gateway.is_answered(inside, udp(inside[family], {4: "192.0.2.101", 6: "2001:db8:e::101"}[family]))
    assert (error.kind, gateway.drops()["linux_no_neighbour"]) == ({4: (3, 1), 6: (1, 3)}[family], 1)
