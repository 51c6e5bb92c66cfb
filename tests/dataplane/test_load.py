"""Tests the figures that the dataplane gives to `applianctl top`: the busiest hosts and the workers' busy time."""

from tests.support.dataplane.packets import HOST, PEER, ip, to_host, to_peer, udp


def busiest(gateway):
    return {host.pop("address"): host for host in gateway.call("TakeTopTalkers")["hosts"]}


def test_both_ends_of_a_flow_are_counted_once_asked_for(gateway, family):
    busiest(gateway)
    gateway.from_ethernet(*[udp(to_peer(family), 1000)] * 40)
    gateway.from_infiniband(*[udp(to_host(family), 100)] * 5)
    assert busiest(gateway) == {
        HOST[family]: {"sent_bytes": 40_000, "received_bytes": 500, "packets": 45},
        PEER[family]: {"sent_bytes": 500, "received_bytes": 40_000, "packets": 45},
    }
    assert busiest(gateway) == {}


def test_a_busy_host_stands_out_among_more_hosts_than_are_listed(gateway):
    busiest(gateway)
    for number in range(100):
        gateway.from_ethernet(udp(ip(4, f"192.0.2.{100 + number}", PEER[4]), 100))
    gateway.from_ethernet(*[udp(to_peer(4), 1000)] * 3)
    found = list(busiest(gateway))
    assert (found[:2], len(found)) == ([PEER[4], HOST[4]], 64)


def test_what_is_no_whole_ip_header_is_not_counted(gateway):
    busiest(gateway)
    gateway.from_ethernet(bytes(udp(to_peer(4)))[:19], bytes(udp(to_peer(6)))[:39])
    assert busiest(gateway) == {}


def test_a_worker_counts_its_busy_time(gateway):
    before = gateway.counters()["workers"][0]["busy_us"]
    gateway.from_ethernet(*[udp(to_peer(4))] * 100)
    assert gateway.counters()["workers"][0]["busy_us"] > before
