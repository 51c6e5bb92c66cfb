"""Tests a bridge. The Ethernet host moves into the IPoIB hosts' subnet, and has no default route."""

import pytest

from tests.lab.topology import CONNECTED, DATAGRAM, ENHANCED, ETHERNET, GATEWAY_INFINIBAND, IPOIB_HOSTS
from tests.lab.waiting import wait_until
from tests.support.lab.bridging import NEAR, renumber
from tests.support.lab.examples import applied_and_booted, assert_multicast, restore, run_example

CROSSINGS = [pair for host in IPOIB_HOSTS for pair in ((NEAR, host), (host, NEAR))]
# Linux keeps a neighbour entry for at least 15 seconds. If an entry changes within this shorter time, the gateway must
# have corrected it.
BEFORE_ANY_TIMEOUT = 12


@pytest.fixture
def boots():
    return False


@pytest.fixture
def bridge(tidy_lab, gateway, hosts, boots):
    try:
        renumber(hosts, NEAR)
        run_example(gateway, "bridge.yaml", boots)
        hosts.guest.run("/opt/forget neighbours")
        wait_until(
            lambda: "ff02::1:ff00:10" in [each["group"] for each in gateway.ask("ListGroups")], "the host's MLD report"
        )
        gateway.wait_until_healthy()
        yield
    finally:
        renumber(hosts, ETHERNET)
        restore(gateway, hosts)


@applied_and_booted
def test_hosts_on_both_media_are_one_subnet(bridge, hosts):
    for version in 4, 6:
        assert hosts.run(NEAR, f"ip -{version} route show default") == ""
        for source, destination in [*CROSSINGS, (NEAR, GATEWAY_INFINIBAND), (ENHANCED, GATEWAY_INFINIBAND)]:
            assert " ttl=64 " in hosts.ping(source, destination.address(version)).stdout, f"{source} to {destination}"
    assert hosts.mss(NEAR, CONNECTED) == (8960, 8960)
    assert hosts.mss(ENHANCED, NEAR, 6) == (1984, 1984)
    assert hosts.fates(NEAR, ENHANCED, 4, [2044, 2045]) == {2044: "arrived", 2045: "too big for 2044"}

    for source, unused in (NEAR, "198.51.100.99"), (ENHANCED, "2001:db8:b::99"):
        assert hosts.ping(source, unused).status != 0
        assert "lladdr" not in hosts.run(source, f"ip neighbour show {unused}")


@pytest.mark.slow
def test_the_whole_battery(bridge, hosts):
    for version in 4, 6:
        for source, destination in CROSSINGS:
            report = hosts.tcp(source, destination, version, size=20_000_000)
            assert report["received"] == report["sent"], f"{source} to {destination}"
            assert hosts.udp(source, destination, version, size=1400, count=30)["received"] == list(range(30))
        assert hosts.fates(NEAR, CONNECTED, version, [9000]) == {9000: "arrived"}
        assert hosts.fates(NEAR, ENHANCED, version, [2044, 2045]) == {2044: "arrived", 2045: "too big for 2044"}
    assert hosts.udp(NEAR, ENHANCED, size=8000, count=20)["received"] == list(range(20))


@pytest.mark.slow
def test_broadcasts_and_groups_cross_with_their_ttl(bridge, hosts):
    for group in "198.51.100.255", "224.0.0.251", "ff02::fb", "233.252.0.2", "ff05::db8:0:2":
        for source, destination in (NEAR, DATAGRAM), (DATAGRAM, NEAR):
            assert_multicast(hosts, source, destination, group, hops_left=1, hops=1)


@pytest.mark.slow
def test_an_address_is_followed_across_and_a_duplicate_is_detected(bridge, hosts):
    for host in NEAR, DATAGRAM:
        hosts.run(host, f"sysctl -qw net.ipv6.conf.{host.interface}.ndisc_notify=1")
    on_ethernet, on_fabric = [NEAR.name, NEAR.interface], [DATAGRAM.name, DATAGRAM.interface]
    try:
        for prefix in "198.51.100.50/24", "2001:db8:b::50/64":
            address = prefix.partition("/")[0]
            hosts.run(DATAGRAM, f"ip address add {prefix} dev {DATAGRAM.interface} {'nodad' * (':' in prefix)}")
            for source in NEAR, ENHANCED:
                assert hosts.ping(source, address).status == 0
            there = hosts.call("move", old=on_fabric, new=on_ethernet, source=ENHANCED.name, prefix=prefix)
            hosts.run(NEAR, "ip neighbour flush all")
            back = hosts.call("move", old=on_ethernet, new=on_fabric, source=NEAR.name, prefix=prefix)
            print(f"{address} was reached after {there} s on Ethernet, and {back} s back on InfiniBand")
            assert max(there, back) < BEFORE_ANY_TIMEOUT

        for thief, victim in (NEAR, ENHANCED), (DATAGRAM, NEAR):
            hosts.run(thief, f"ip address add {victim.ipv6}/64 dev {thief.interface}")
            wait_until(lambda at=thief: hosts.run(at, "ip -6 address show dadfailed"), f"{thief} to find the duplicate")
    finally:
        for prefix in "198.51.100.50/24", "2001:db8:b::50/64", f"{NEAR.ipv6}/64":
            hosts.guest.attempt(f"ip -n {DATAGRAM} address del {prefix} dev {DATAGRAM.interface}")


@pytest.mark.slow
def test_hosts_learn_the_bridges_new_link_address_after_a_restart(bridge, gateway, hosts):
    def link_address_held(address):
        return hosts.run(ENHANCED, f"ip neighbour show {address}").split()[4]

    addresses = NEAR.ipv4, NEAR.ipv6
    for address in addresses:
        assert hosts.ping(ENHANCED, address).status == 0
    old = gateway.link("ib0")["link_address"]
    gateway.restart_dataplane()
    new = gateway.link("ib0")["link_address"]
    assert new != old
    # The host sends nothing meanwhile, so it can learn the new address only from the gateway's announcements.
    wait_until(lambda: [*map(link_address_held, addresses)] == [new, new], "the announcements")
    for address in addresses:
        assert hosts.ping(ENHANCED, address).status == 0
