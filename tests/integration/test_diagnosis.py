"""Each test injects one fault, and `diagnose` or `doctor` must name that cause and no other."""

import json
import math
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.lab.topology import (
    CONNECTED,
    DATAGRAM,
    ENHANCED,
    ETHERNET,
    GATEWAY_ETHERNET,
    GATEWAY_INFINIBAND,
    IPOIB_HOSTS,
)
from tests.lab.waiting import wait_until

slow = pytest.mark.slow


@pytest.fixture
def examine(gateway):
    """Gives a function that runs an applianctl command, and checks the causes that it names and its exit status.

    The command ignores what hosts sent during earlier tests.
    """
    start = time.monotonic()

    def run(command, *causes):
        since = "" if "--hosts" in command else f"--since {math.ceil(time.monotonic() - start)}"
        done = gateway.guest.attempt(f"applianctl {command} {since} --json")
        result = json.loads(done.stdout)
        named = {each["cause"] for each in result["findings"]} - {None}
        assert (set(result["causes"]), named, done.status) == (set(causes), set(causes), bool(causes)), done.stdout
        return result

    return run


@pytest.fixture
def on_host(hosts):
    """Gives a function that runs a command on a host, and runs `undo` there after the test."""
    with ExitStack() as cleanup:

        def run(host, command, undo):
            hosts.run(host, command)
            cleanup.callback(hosts.run, host, undo)

        yield run


def between(one, other, version=4):
    return f"diagnose {one.address(version)} {other.address(version)}"


def culprits(result):
    return {each["subject"] for each in result["findings"] if each["level"] == "problem"}


def drop_on(on_host, host, rules):
    table = f"table inet filter {{ chain input {{ type filter hook input priority 0; {rules}; }}; }}"
    on_host(host, f"nft '{table}'", "nft delete table inet filter")


def test_nothing_is_found_where_nothing_is_wrong(examine):
    result = examine(between(ETHERNET, CONNECTED))
    assert (result["mtu"], [(each["sent"], each["lost"]) for each in result["sides"]]) == (9000, [(200, 0)] * 2)
    assert examine(between(ENHANCED, ETHERNET, 6))["mtu"] == 2044
    examine("doctor")


@pytest.mark.parametrize("version", [4, pytest.param(6, marks=slow)])
def test_the_ports_of_a_stock_host_are_told_apart(gateway, on_host, version):
    def state_of(port):
        ends = {"source": ETHERNET.address(version), "destination": ENHANCED.address(version)}
        return gateway.ask("Diagnose", port=port, **ends)["port"]["state"]

    listener = "setsid socat TCP6-LISTEN:988,fork,reuseaddr PIPE >/dev/null 2>&1 </dev/null & echo $! >/run/988.pid"
    on_host(ENHANCED, f"sh -c '{listener}; until ss -Hlnt | grep -q :988; do sleep 0.1; done'", "kill $(</run/988.pid)")
    drop_on(on_host, ENHANCED, "tcp dport 990 drop; tcp dport 991 reject with icmpx admin-prohibited")
    with ThreadPoolExecutor(4) as threads:
        states = list(threads.map(state_of, ("tcp/988", "tcp/989", "tcp/990", "tcp/991")))
    assert states == ["open", "refused", "filtered", "filtered"]


def test_a_host_that_loses_pings_is_told_from_one_that_limits_them(examine, on_host):
    drop_on(on_host, ETHERNET, "icmp type echo-request limit rate over 5/second drop")
    drop_on(on_host, ENHANCED, "icmp type echo-request numgen inc mod 40 == 39 drop")
    result = examine(between(ETHERNET, ENHANCED), "packet_loss")
    assert culprits(result) == {ENHANCED.ipv4}
    assert [(each["limits_icmp"], each["lost"]) for each in result["sides"]] == [(True, 0), (False, 5)]


def test_drops_lead_to_their_senders(gateway, hosts):
    hosts.ping(ENHANCED, "203.0.113.7", patience=1)
    hosts.run(ETHERNET, f"sh -c 'echo | socat -u - UDP:{GATEWAY_ETHERNET.ipv4}:6000'")

    def latest(reason):
        [drop] = gateway.ask("ListDrops", reason=reason)
        return {(each["source"], each["destination"], each["link"], each["source_lid"]) for each in drop["latest"]}

    wait_until(lambda: (ETHERNET.ipv4, GATEWAY_ETHERNET.ipv4, "eth0", None) in latest("host_firewall"), "the sample")
    assert (ENHANCED.ipv4, "203.0.113.7", "ib0", hosts.lid(ENHANCED)) in latest("no_route")


@slow
def test_no_subnet_manager(examine, manager):
    manager.stop()
    examine(between(ETHERNET, CONNECTED), "no_sm")
    examine(f"diagnose {ETHERNET.ipv6} 2001:db8:b::99", "no_sm")
    examine("doctor", "no_sm")


@slow
def test_a_missing_partition(examine, gateway):
    gateway.apply(gateway.first_config.replace("pkey: 0xffff", "pkey: 0x8005"))
    examine(between(ETHERNET, CONNECTED), "missing_partition")
    examine("doctor", "missing_partition")


@slow
def test_a_limited_key(examine, gateway, manager):
    manager.set_partitions(f"Default=0x7fff, ipoib : ALL=limited, SELF=full, {DATAGRAM.guid}=full")
    manager.restart()
    gateway.wait_for_complaint("limited member")
    gateway.wait_until_healthy()
    result = examine(between(ETHERNET, ENHANCED), "limited_member")
    [cure] = (each["cure"] for each in result["findings"] if each["level"] == "problem")
    assert f"{GATEWAY_INFINIBAND.guid}=full" in cure


@slow
def test_a_refused_join(examine, gateway, manager):
    manager.set_partitions("Default=0x7fff, ipoib, rate=12 : ALL=full")
    manager.restart()
    wait_until(lambda: "needs 56 Gb/s" in (gateway.link("ib0")["reason"] or ""), "the link to go down")
    examine(between(ETHERNET, CONNECTED), "join_refused")
    examine("doctor", "join_refused")


def test_no_route(examine):
    assert culprits(examine(f"diagnose {CONNECTED.ipv4} 203.0.113.7", "no_route")) == {"203.0.113.7"}


@slow
def test_a_host_without_a_route_back(examine, on_host):
    on_host(ENHANCED, "ip route delete default", f"ip route add default via {GATEWAY_INFINIBAND.ipv4}")
    assert culprits(examine(between(ETHERNET, ENHANCED), "no_return_route")) == {ENHANCED.ipv4}


@slow
def test_a_host_that_is_down(examine, lab, hosts, manager):
    assert hosts.ping(ETHERNET, ENHANCED.ipv4).status == 0
    lab.link("down", ENHANCED.port)
    for version in (4, 6):
        assert culprits(examine(between(ETHERNET, ENHANCED, version), "host_down")) == {ENHANCED.address(version)}


def test_a_host_whose_mtu_is_too_large(examine, gateway, hosts):
    gateway.ctl("set-mtu eth0 1500")
    result = examine(between(ETHERNET, ENHANCED), "mtu_too_large")
    assert "its own MTU is 9000, but eth0 has MTU 1500" in [each["text"] for each in result["findings"]]
    hosts.tcp(ETHERNET, ENHANCED)
    assert culprits(examine("doctor", "mtu_too_large")) == {ETHERNET.ipv4}


@slow
def test_a_host_that_filters_too_big(examine, hosts, on_host):
    def send():
        hosts.guest.attempt(f"ip netns exec {ETHERNET} ping -c 4 -i 1.5 -W 1 -M do -s 8000 {ENHANCED.ipv4}")

    send()
    examine("doctor")
    hosts.guest.run("/opt/forget")
    drop_on(on_host, ETHERNET, "icmp type destination-unreachable drop")
    send()
    for command in ("doctor", between(ETHERNET, ENHANCED)):
        assert culprits(examine(command, "icmp_filtered")) == {ETHERNET.ipv4}


@slow
def test_a_host_that_filters_all_icmp(examine, on_host):
    drop_on(on_host, DATAGRAM, "meta l4proto icmp drop")
    assert culprits(examine(between(ETHERNET, DATAGRAM), "icmp_filtered")) == {DATAGRAM.ipv4}


@slow
def test_a_refused_connection(examine, lab, gateway, manager):
    gateway.ctl(f"set-mode {DATAGRAM.guid} datagram")
    lab.link("refuse", DATAGRAM.port)
    gateway.restore_config()
    result = examine(between(ETHERNET, DATAGRAM), "connection_fails")
    [failure] = (each for each in result["findings"] if each["cause"])
    assert (failure["subject"], "the peer rejected the connection" in failure["text"]) == (DATAGRAM.ipv4, True)
    lab.link("thaw", DATAGRAM.port)
    wait_until(lambda: gateway.peer(DATAGRAM)["mtu"] > 2044, "the back-off to end")


@slow
def test_the_wrong_vrf(examine, gateway, manager):
    gateway.apply(gateway.first_config.replace("    mode: auto\n", "    mode: auto\n    vrf: red\n"))
    gateway.wait_until_healthy()
    examine(between(ETHERNET, CONNECTED), "wrong_vrf")
    examine(between(CONNECTED, ETHERNET, 6), "wrong_vrf")
    for version in (4, 6):
        assert examine(between(DATAGRAM, ENHANCED, version))["vrf"] == "red"


@slow
def test_a_duplicate_address(examine, on_host):
    on_host(DATAGRAM, *(f"ip address {verb} {ENHANCED.ipv4}/32 dev {DATAGRAM.interface}" for verb in ("add", "delete")))
    examine(between(ETHERNET, ENHANCED), "duplicate_address")


def test_a_sweep_finds_each_hosts_mtu_and_offer(examine):
    result = examine("doctor --hosts 198.51.100.0/27", "hosts_differ")
    assert [(host["address"], host["mtu"], host["offers_connected"]) for host in result["hosts"]] == [
        (host.ipv4, *kind) for host, kind in zip(IPOIB_HOSTS, [(65520, True), (2044, True), (2044, False)], strict=True)
    ]


def test_selftest_passes_beside_the_dataplane(gateway, hosts):
    result = gateway.ctl("selftest")
    passed = {each["step"] for each in result["findings"] if each["level"] == "ok"}
    assert passed >= {"DPDK", "umad", "SA", "multicast", "UD loop", "wake-ups", "RC loop", "rate", "RC close", "card"}
    assert hosts.ping(ETHERNET, CONNECTED.ipv4, 9000).status == 0


@pytest.mark.parametrize(("host", "passing"), [(CONNECTED, "connection"), (ENHANCED, "datagrams")], ids=["RC", "UD"])
def test_selftest_tries_a_real_host(gateway, host, passing):
    result = gateway.ask("Selftest", peer=host.ipv4)
    passed = {each["step"] for each in result["findings"] if (each["subject"], each["level"]) == ("Peer", "ok")}
    assert (result["causes"], passed >= {"multicast", passing}) == ([], True)


def test_trace_and_capture_see_forwarded_packets(lab, gateway, hosts):
    with ThreadPoolExecutor(2) as background:
        trace = background.submit(gateway.ctl, "trace -c 1 -t 2m -i eth0 icmp")
        capture = background.submit(gateway.ctl, "capture ib0 icmp -c 4 -t 2m -w /mnt/ib0.pcap")
        wait_until(lambda: hosts.ping(ETHERNET, ENHANCED.ipv4) and trace.done() and capture.done(), "both to end")
    assert trace.result()[0]["steps"][-1]["text"] == "104 bytes on ib0, as a datagram"
    senders = subprocess.check_output(["tshark", "-r", lab.share / "ib0.pcap", "-Tfields", "-eip.src"], text=True)
    assert set(senders.split()) == {ETHERNET.ipv4, ENHANCED.ipv4}
