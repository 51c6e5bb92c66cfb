"""Tests NAT and the firewall for a private cluster, to which the Ethernet side has no route."""

import json
import re

import pytest

from tests.lab.topology import CONNECTED, DATAGRAM, ENHANCED, ETHERNET, GATEWAY_ETHERNET, IPOIB_HOSTS, Node
from tests.lab.waiting import wait_until
from tests.support.lab.examples import example

FAR = Node("far", "campus", "198.18.99.2", "")
CONFIG = example("nat.yaml") + f"routes: [{{to: 198.18.99.0/24, via: {ETHERNET.ipv4}}}]\n"
PUBLIC = GATEWAY_ETHERNET.ipv4

# The Ethernet host becomes a router to FAR, over a link with MTU 1400.
SET_UP = f"""set -e
    ip -n ethernet -4 route delete default
    ip netns add far
    ip -n ethernet link add far mtu 1400 up type veth peer name campus mtu 1400 netns far
    ip -n ethernet address add 198.18.99.1/24 dev far
    ip netns exec ethernet sysctl -qw net.ipv4.ip_forward=1
    ip -n far link set campus up
    ip -n far address add {FAR.ipv4}/24 dev campus
    ip -n far route add 192.0.2.0/24 via 198.18.99.1"""
TEAR_DOWN = f"""ip netns delete far
    ip netns exec ethernet sysctl -qw net.ipv4.ip_forward=0
    ip -n ethernet -4 route replace default via {PUBLIC}"""


@pytest.fixture(autouse=True)
def private(tidy_lab, gateway, hosts):
    try:
        hosts.guest.run(SET_UP)
        gateway.apply(CONFIG)
        yield
    finally:
        hosts.guest.run(TEAR_DOWN)


def assert_whole(report):
    assert report["received"] == report["sent"]


def ask(hosts, source, address, port):
    return hosts.guest.attempt(f"ip netns exec {source} socat -T 60 -u TCP:{address}:{port},connect-timeout=3 -").stdout


def test_every_kind_of_host_reaches_the_world(gateway, hosts):
    hosts.guest.run("/opt/nfs-server start && head -c 1M /dev/urandom >/srv/nfs/file")
    try:
        for host in IPOIB_HOSTS:
            assert hosts.ping(host, ETHERNET.ipv4).status == 0
            report = hosts.tcp(host, ETHERNET, size=200_000)
            assert_whole(report)
            assert report["mss_at_destination"] == (8960 if host == CONNECTED else 2004)
            assert hosts.udp(host, ETHERNET, size=20_000, count=5)["received"] == list(range(5))
            # The export is `secure` by default, so NAT must keep each source port below 1024, even if all three hosts
            # use the same one.
            hosts.guest.run(f"""set -e
                nsenter --net=/run/netns/{host} mount --mkdir -t nfs4 -o soft {ETHERNET.ipv4}:/ /run/nfs-{host}
                cp /run/nfs-{host}/file /run/nfs-{host}/copy && sync && cmp /srv/nfs/file /srv/nfs/copy""")
        mounts = [flow for flow in gateway.ctl("flows") if flow["destination_port"] == 2049]
        assert {flow["source"] for flow in mounts} == {host.ipv4 for host in IPOIB_HOSTS}
        assert all(flow["nat_source"] == PUBLIC and flow["nat_source_port"] < 1024 for flow in mounts)
    finally:
        hosts.guest.run("umount --quiet /run/nfs-{connected,datagram,enhanced}; /opt/nfs-server stop")


def test_lost_rules_let_nothing_through_and_come_back_with_tftp_working(gateway, hosts):
    def assert_unanswered(source, address):
        assert hosts.ping(source, address, patience=1).status != 0

    pings_seen = [hosts.pings_received(host) for host in (ETHERNET, DATAGRAM)]
    gateway.guest.run("systemctl stop applianced && nft flush ruleset")
    try:
        assert_unanswered(DATAGRAM, ETHERNET.ipv4)
        assert_unanswered(ETHERNET, DATAGRAM.ipv6)
    finally:
        gateway.guest.run("systemctl start applianced")
    gateway.wait_until_healthy()
    gateway.guest.run("nft flush ruleset")
    wait_until(lambda: gateway.counted("rules_restored") == 1, "the rules to be put back")
    gateway.wait_until_healthy()
    denied = gateway.counted("firewall_denied")
    assert_unanswered(ETHERNET, DATAGRAM.ipv6)
    wait_until(lambda: gateway.counted("firewall_denied") > denied, "the ping to be dropped")
    # None of the unanswered pings may have been delivered later, either.
    assert [hosts.pings_received(host) for host in (ETHERNET, DATAGRAM)] == pings_seen
    hosts.guest.run(f"""set -e
        mkdir -p /run/tftp && head -c 20000 /dev/urandom >/run/tftp/boot
        ip netns exec ethernet dnsmasq --conf-file=/dev/null --port=0 --enable-tftp --tftp-root=/run/tftp \\
            --pid-file=/run/tftp.pid
        trap 'kill "$(cat /run/tftp.pid)"' EXIT
        ip netns exec {DATAGRAM} busybox tftp -g -r boot -l /run/fetched {ETHERNET.ipv4}
        cmp /run/tftp/boot /run/fetched""")


def test_traceroute_and_path_mtu_discovery_work_through_it(hosts):
    hops = hosts.run(DATAGRAM, f"traceroute -n -q 1 -N 1 -w 60 {FAR.ipv4}").splitlines()[1:]
    assert [hop.split()[1] for hop in hops] == ["198.51.100.1", ETHERNET.ipv4, FAR.ipv4]

    assert (
        f"From {ETHERNET.ipv4} icmp_seq=1 Frag needed and DF set (mtu = 1400)"
        in hosts.ping(DATAGRAM, FAR.ipv4, 2000).stdout
    )
    assert "mtu = 9000" in hosts.ping(CONNECTED, ETHERNET.ipv4, 9001).stdout

    # Now test the inbound direction. The reply to a small request is too large for the host that sent the request.
    answer = "socat -T 60 -b 9000 UDP-RECVFROM:7777 'SYSTEM:read; head -c 5000 /dev/zero'"
    hosts.guest.run(f"setsid ip netns exec ethernet {answer} &>/dev/null </dev/null &")
    wait_until(lambda: hosts.run(ETHERNET, "ss -Hlun sport 7777"), "the server")
    hosts.guest.run(f"echo | ip netns exec enhanced socat -u - UDP:{ETHERNET.ipv4}:7777")
    wait_until(lambda: "mtu 2044" in hosts.run(ETHERNET, f"ip route get {PUBLIC}"), "the server to learn the MTU")


def test_only_a_port_forward_leads_in_and_the_tools_name_the_rule(gateway, hosts):
    hosts.guest.run("""setsid ip netns exec connected socat TCP6-LISTEN:22,reuseaddr,fork 'SYSTEM:echo welcome' \
        &>/dev/null </dev/null & echo $! >/run/listener.pid""")
    try:
        wait_until(lambda: ask(hosts, ETHERNET, PUBLIC, 2222), "the port forward to answer")
        hosts.run(ETHERNET, f"ip route add 198.51.100.0/24 via {PUBLIC}")
        denied = gateway.counted("firewall_denied")
        assert not any(ask(hosts, ETHERNET, address, 22) for address in (PUBLIC, CONNECTED.ipv4, f"[{CONNECTED.ipv6}]"))
        wait_until(lambda: gateway.counted("firewall_denied") >= denied + 2, "the drops to be counted")
    finally:
        hosts.guest.run("kill $(</run/listener.pid); ip -n ethernet route flush 198.51.100.0/24")
    assert hosts.ping(CONNECTED, ETHERNET.ipv6).status == 0

    gateway.guest.run("""setsid applianctl trace --json -c 1 -t 2m tcp port 25 >/run/trace 2>/run/tracing </dev/null &
        until [ -s /run/tracing ]; do sleep 0.5; done""")
    assert not ask(hosts, DATAGRAM, ETHERNET.ipv4, 25)
    [story] = json.loads(wait_until(lambda: gateway.guest.run("cat /run/trace"), "the trace"))
    rule = "firewall rule 2 (deny tcp 25 from ib0 to any)"
    assert story["steps"][-1]["text"] == f"firewall_denied: by {rule}"

    denied = gateway.guest.attempt(f"rm /run/tracing; applianctl diagnose {DATAGRAM.ipv4} {ETHERNET.ipv4} --port 25")
    assert (denied.status, f"tcp port 25 is dropped by {rule}" in re.sub(r"\s+", " ", denied.stdout)) == (1, True)
    allowed = gateway.ask("Diagnose", source=DATAGRAM.ipv4, destination=ETHERNET.ipv4, port="tcp/443")
    assert allowed["causes"] == ["port_refused"]


@pytest.mark.parametrize("host", [CONNECTED, pytest.param(ENHANCED, marks=pytest.mark.slow)], ids=str)
def test_a_large_transfer_bypasses_linux(gateway, hosts, host):
    def through_linux():
        return int(gateway.guest.run("cat /sys/class/net/ib0/statistics/rx_bytes"))

    before = through_linux()
    assert_whole(hosts.tcp(host, ETHERNET, size=50_000_000))
    share = (through_linux() - before) / 50_000_000
    print(f"{share:.2%} went through Linux")
    assert share < 0.05
    flow = gateway.ctl(f"flows {host.ipv4}")[0]
    assert 50_000_000 < flow["sent"]["bytes"] < 55_000_000
    assert flow["sent"]["offloaded_bytes"] > 0.95 * flow["sent"]["bytes"]
    assert (flow["state"], flow["offloaded"]) == ("time_wait", False)


def test_a_transfer_outlives_applianced_and_changes_of_the_config(gateway, hosts):
    def wait_until_offloaded():
        wait_until(
            lambda: any(flow["offloaded"] for flow in gateway.ask("ListFlows", hosts=ENHANCED.ipv4)), "the offload"
        )

    config = CONFIG + "flows: {offload_above: 1}\n"
    gateway.apply(config)
    with hosts.stream(hosts.tcp, ENHANCED, ETHERNET) as transfer:
        wait_until_offloaded()
        started = gateway.counted("offloads_started")
        gateway.guest.run("systemctl kill -s KILL applianced")
        gateway.wait_until_healthy()
        gateway.apply(config)
        # The direction that carries the acknowledgements may have been offloaded after the count was taken.
        assert gateway.counted("offloads_started") <= started + 1
        gateway.apply(config.replace("ports: 25", "ports: 26"))
        wait_until_offloaded()
    assert_whole(transfer.result())


@pytest.mark.slow
def test_a_transfer_from_a_pool_outlives_the_dataplane(gateway, hosts):
    gateway.apply(CONFIG.replace("out: eth0", "out: eth0\n    pool: 192.0.2.32/30"))
    with hosts.stream(hosts.tcp, ENHANCED, ETHERNET) as transfer:
        assert gateway.ctl(f"flows {ENHANCED.ipv4}")[0]["nat_source"] in {f"192.0.2.{n}" for n in range(32, 36)}
        gateway.restart_dataplane()
    assert_whole(transfer.result())
    gateway.restore_config()
    assert "/32" not in gateway.guest.run("ip address show eth0")
