"""Multicast is routed both ways."""

import pytest

from tests.lab.topology import DATAGRAM, ENHANCED, ETHERNET
from tests.lab.waiting import wait_until
from tests.support.lab.examples import applied_and_booted, assert_multicast, restore, run_example

STATIC, LEARNT = "233.252.0.1", ("233.252.0.2", "ff05::db8:0:2")
BOTH_WAYS = (ETHERNET, ENHANCED), (ENHANCED, ETHERNET)


@applied_and_booted
def test_groups_are_learnt_routed_and_left(gateway, hosts, boots):
    run_example(gateway, "multicast.yaml", boots)
    for group in LEARNT:
        for source, destination in BOTH_WAYS:
            assert_multicast(hosts, source, destination, group, hops_left=7)
    assert_multicast(hosts, ETHERNET, DATAGRAM, STATIC, hops_left=7, count=5, size=8000)

    wait_until(
        lambda: [each["group"] for each in gateway.ask("ListGroups")] == [STATIC], "the learnt groups to be left"
    )
    if boots:
        # A Linux host that has sent to a group keeps it alive for a minute more.
        wait_until(lambda: "::9fc:2" not in hosts.guest.run("saquery -C lab0 -g"), "the group to go", timeout=300)
        assert "::9fc:1" in hosts.guest.run("saquery -C lab0 -g")
        restore(gateway, hosts)


@pytest.mark.slow
def test_100000_datagrams_each_way_keep_their_order(gateway, hosts):
    run_example(gateway, "multicast.yaml")
    for source, destination in BOTH_WAYS:
        assert_multicast(hosts, source, destination, LEARNT[0], hops_left=7, count=100_000)
