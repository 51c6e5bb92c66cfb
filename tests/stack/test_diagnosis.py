"""Tests `diagnose` and `drops` through the real dataplane, and through the gateway's own rules in Linux."""

import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from appliance.capture.drops import MAX_PAIRS
from appliance.core.errors import Refused
from appliance.diagnosis.loss import INTERVAL, PINGS
from tests.stack.answering import AnsweringNetwork, accept, ignore, reject, reset
from tests.stack.site import FAR, LINKS, NAT, OWN, PORT, RULES, hosts
from tests.support.stack.gateway import sh
from tests.support.stack.network import ETHERNET, FABRIC
from tests.support.stack.packets import ICMP, PORT_UNREACHABLE, RST, SYN, TCP, UDP, checksum, ping, tcp, udp

PROHIBITED = {4: (3, 13), 6: (1, 1)}
NO_HOST = {4: (3, 1), 6: (1, 3)}
ROUTES = 'routes: [{to: 203.0.113.0/24, via: 192.0.2.10}, {to: "2001:db8:f::/64", via: "2001:db8:e::10"}]\n'


@pytest.fixture
def boot(boot, monkeypatch):
    monkeypatch.setattr("tests.support.stack.gateway.Network", AnsweringNetwork)
    return boot


def diagnose(gateway, source, destination, **more):
    return gateway.ask("Diagnose", source=source, destination=destination, **more)


def try_ports(gateway, source, destination, *ports):
    """Diagnoses each port, as many at once as the gateway allows."""
    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(lambda port: diagnose(gateway, source, destination, port=port), ports))


def outcome(result):
    return result["port"]["state"], *result["causes"]


def text_of(result, step):
    return " ".join(each["text"] for each in result["findings"] if each["step"] == step)


def latest(gateway, reason):
    [drop] = gateway.ask("ListDrops", reason=reason)
    return drop["latest"]


def test_a_port_is_open_refused_or_filtered(boot, family):
    gateway = boot(LINKS)
    client, server, _ = hosts(gateway)
    gateway.network.habits[server].ports = {
        (TCP, 988): accept,
        (TCP, 989): reset,
        (TCP, 991): reject(PROHIBITED),
        (TCP, 992): reject(PORT_UNREACHABLE),
        (UDP, 53): accept,
        (UDP, 54): reject(PORT_UNREACHABLE),
    }
    wanted = {
        "tcp/990": ("filtered", "port_filtered"),
        "udp/55": ("open_or_filtered",),
        "tcp/988": ("open",),
        "tcp/989": ("refused", "port_refused"),
        "tcp/991": ("filtered", "port_filtered"),
        "tcp/992": ("filtered", "port_filtered"),
        "udp/53": ("open",),
        "udp/54": ("refused", "port_refused"),
    }
    results = try_ports(gateway, client[family], server[family], *wanted)
    assert dict(zip(wanted, map(outcome, results), strict=True)) == wanted
    assert {each["port"]["tried_from"] for each in results} == {OWN[family]}
    # No connection is ever completed, and no other port is touched.
    arrived = [each.packet for each in gateway.network.arrivals if each.packet.protocol != ICMP]
    assert {each.port for each in arrived} == {int(each[4:]) for each in wanted}
    assert {each.flags for each in arrived if each.port == 988} == {SYN, RST}


def test_a_fifth_port_must_wait_until_one_of_four_examinations_has_ended(boot):
    def tried():
        return {each.packet.port for each in gateway.network.arrivals if each.packet.protocol == TCP}

    gateway = boot(LINKS)
    client, server, _ = hosts(gateway)
    with ThreadPoolExecutor(1) as thread:
        four = thread.submit(try_ports, gateway, client[4], server[4], "1", "2", "3", "4")
        gateway.wait_for(lambda: len(tried()) == 4, "the four ports to be tried")
        with pytest.raises(Refused, match="4 examinations are running already"):
            diagnose(gateway, client[4], server[4], port="5")
    assert (len(four.result()), tried()) == (4, {1, 2, 3, 4})


def test_a_firewall_that_admits_only_its_own_subnet_is_found(boot):
    gateway = boot(LINKS)
    client, server, _ = hosts(gateway)
    gateway.network.habits[server].ports[TCP, 988] = lambda x: (accept if x.source == "198.51.100.1" else ignore)(x)
    done = gateway.run("diagnose", client[4], server[4], "--port", "tcp/988")
    words = "tcp/988 is filtered: probes from 192.0.2.1 get no answer, while from 198.51.100.1 it is open"
    assert (done.returncode, words in " ".join(done.stdout.split())) == (1, True), done.stdout


def test_a_host_behind_a_router_that_ignores_ping_is_known_by_its_port(boot, family):
    gateway = boot(LINKS + ROUTES)
    router, client, _ = hosts(gateway)
    habits = gateway.network.habits[router]
    habits.hears_ping = lambda _: False
    habits.ports = {
        (TCP, 1): accept,
        (TCP, 2): reject(PROHIBITED, router[family]),
        (TCP, 3): reject(NO_HOST, router[family]),
    }
    results = try_ports(gateway, client[family], FAR[family], "1", "2", "3", "4")
    assert [*map(outcome, results)] == [
        ("open",),
        ("filtered", "host_down", "port_filtered"),
        ("unreachable", "host_down"),
        ("unreachable", "host_down"),
    ]
    assert f"the firewall of {router[family]} rejects" in text_of(results[1], "port")


def test_a_port_forward_is_followed_and_nat_hides_the_client(boot):
    forwards = ", forward: [{port: 2222, to: 198.51.100.11:22}, {port: 2223, to: 198.51.100.11:23}]"
    gateway = boot(LINKS + NAT % forwards + RULES % "{action: deny, to: ib0, protocol: tcp, ports: 23}")
    outside, inside, _ = hosts(gateway)
    gateway.network.habits[inside].ports = {(TCP, 22): accept, (TCP, 23): accept}
    gateway.network.habits[outside].ports = {(TCP, 443): accept}
    passed, denied, own = try_ports(gateway, outside[4], OWN[4], "2222", "2223", "2224")
    assert (passed["verdict"], passed["port"]["address"], passed["port"]["port"]) == ("ok", inside[4], 22)
    assert outcome(denied) == ("open", "firewall")
    assert (own["port"], "its own ports" in text_of(own, "port")) == (None, True)
    outward = diagnose(gateway, inside[4], outside[4], port="443")
    assert (outward["verdict"], outward["port"]["tried_from"]) == ("ok", OWN[4])


def test_answers_that_stand_in_a_long_queue_are_not_lost(boot):
    gateway = boot(LINKS)
    client, server, _ = hosts(gateway)
    # This host takes longer for each answer than the gateway for each ping, so it falls seconds behind.
    gateway.network.habits[server].hears_ping = lambda _: time.sleep(2.5 * INTERVAL) or True
    sides = diagnose(gateway, client[4], server[4])["sides"]
    assert [(each["sent"], each["lost"]) for each in sides] == [(PINGS, 0)] * 2


@pytest.mark.needs("vrf")
def test_a_port_is_tried_and_loss_is_measured_in_a_vrf(boot, family):
    gateway = boot(LINKS.replace("addresses:", "vrf: red, addresses:"))
    client, server, _ = hosts(gateway)
    gateway.network.habits[server].ports = {(TCP, 988): accept, (UDP, 54): reject(PORT_UNREACHABLE)}
    results = try_ports(gateway, client[family], server[family], "tcp/988", "udp/54")
    assert [*map(outcome, results)] == [("open",), ("refused", "port_refused")]
    assert (results[0]["vrf"], [each["lost"] for each in results[0]["sides"]]) == ("red", [0, 0])


def test_a_port_is_tried_across_a_bridge(boot):
    bridges = "bridges: {br0: {links: [eth0, ib0], addresses: [198.51.100.1/24]}}\n"
    gateway = boot(f"version: 1\nethernet: {{eth0: {{port: {PORT}}}}}\ninfiniband: {{ib0: {{}}}}\n{bridges}")
    client, server = gateway.host(ETHERNET, "198.51.100.10"), gateway.host(FABRIC, "198.51.100.11")
    gateway.network.habits[server].ports = {(TCP, 988): accept}
    assert outcome(diagnose(gateway, client[4], server[4], port="988")) == ("open",)


def test_the_side_that_loses_pings_is_named(boot, family):
    gateway = boot(LINKS)
    sound, lossy, _ = hosts(gateway)
    pings = itertools.count(1)
    gateway.network.habits[lossy].hears_ping = lambda _: next(pings) % 20
    result = diagnose(gateway, sound[family], lossy[family])
    assert [(each["subject"], each["cause"]) for each in result["findings"] if each["cause"]] == [
        (lossy[family], "packet_loss")
    ]
    assert [(each["sent"], each["loss_percent"]) for each in result["sides"]] == [(PINGS, 0), (PINGS, 5)]
    assert all(
        0 < each["rtt_ms"]["min"] <= each["rtt_ms"]["median"] <= each["rtt_ms"]["max"] for each in result["sides"]
    )


def test_a_ping_that_is_lost_before_the_series_counts_too(boot):
    gateway = boot(LINKS)
    sound, late, _ = hosts(gateway)
    pings = itertools.count()
    gateway.network.habits[late].hears_ping = lambda _: next(pings)
    result = diagnose(gateway, sound[4], late[4])
    assert (result["verdict"], result["sides"][1]["sent"], result["sides"][1]["lost"]) == ("warning", PINGS + 1, 1)


def test_a_host_that_limits_icmp_is_not_called_lossy(boot):
    def has_token(_):
        """Allows five pings a second, after a burst of five."""
        nonlocal full_at
        if is_allowed := full_at - time.monotonic() <= 1:
            full_at = max(full_at, time.monotonic()) + 0.2
        return is_allowed

    gateway, full_at = boot(LINKS), 0
    sound, limiting, _ = hosts(gateway)
    gateway.network.habits[limiting].hears_ping = has_token
    result = diagnose(gateway, sound[4], limiting[4])
    assert result["verdict"] == "ok"
    assert [(each["limits_icmp"], each["lost"]) for each in result["sides"]] == [(False, 0), (True, 0)]


def test_drops_that_grow_meanwhile_are_named_and_earlier_ones_are_not(boot):
    def send_more(packet):
        """Has the dataplane drop a packet of the two hosts, and Linux one of a third, whenever a ping arrives."""
        gateway.network.send(client, udp(client[4], server[4], ttl=1))
        gateway.network.send(third, udp(third[4], "198.18.7.1"))
        sent.append(packet)
        return True

    gateway, sent = boot(LINKS), []
    client, server, third = hosts(gateway)
    gateway.is_answered(client, udp(client[4], FAR[4]))
    gateway.network.habits[server].hears_ping = send_more
    result = diagnose(gateway, client[4], server[4])
    drops = result["meanwhile"]["drops"]
    assert "no_route" not in drops
    assert all(PINGS // 2 < drops[name] <= len(sent) for name in ("ttl_exceeded", "host_firewall"))
    [warning] = (each for each in result["findings"] if each["cause"])
    assert (warning["cause"], warning["cure"]) == ("drops", 'see "applianctl drops ttl_exceeded"')
    assert "host_firewall grew by" in text_of(result, "drops")


def test_linuxs_drops_have_their_senders(boot, family):
    nat = {4: NAT % "", 6: 'nat: [{from: "2001:db8:b::/64", out: eth0}]\n'}[family]
    gateway = boot(LINKS + nat + RULES % "{action: deny, from: ib0, protocol: tcp, ports: 25}")
    outside, inside, third = hosts(gateway)
    absent, unrouted = third[family] + "1", third[family] + "2"
    sh(f"echo 50 >/proc/sys/net/ipv{family}/neigh/eth1/retrans_time_ms")
    sh(f"ip -{family} rule add to {unrouted} unreachable")
    for host, link, packet, reason in (
        (outside, "eth0", tcp(outside[family], OWN[family], 23), "host_firewall"),
        (outside, "eth0", tcp(outside[family], inside[family], 22), "nat_unasked"),
        (inside, "ib0", tcp(inside[family], outside[family], 25), "firewall_denied"),
        (inside, "ib0", tcp(inside[family], absent, 80), "linux_no_neighbour"),
        (inside, "ib0", tcp(inside[family], unrouted, 80), "linux_no_route"),
    ):
        gateway.send(host, packet)
        samples = gateway.wait_for(lambda reason=reason: latest(gateway, reason), f"a sample of {reason}")
        names = "source", "destination", "protocol", "destination_port", "link"
        assert [samples[0][each] for each in names] == [packet.source, packet.destination, "tcp", packet.port, link]


def test_a_datagram_that_linux_cannot_reassemble_has_its_sender(boot):
    gateway = boot(LINKS + NAT % "")
    host, *_ = hosts(gateway)
    sh("echo 1 >/proc/sys/net/ipv4/ipfrag_time")
    whole = bytes(udp(host[4], OWN[4], payload=bytes(64)))
    header = whole[:6] + b"\x20\0" + whole[8:10] + bytes(2) + whole[12:20]  # More fragments follow.
    first = header[:10] + checksum(header) + header[12:] + whole[20:]
    gateway.network.send_tagged(host, b"", first)
    [sample] = gateway.wait_for(lambda: latest(gateway, "linux_fragments"), "the sample")
    assert sample["packet"] == f"{host[4]} > {OWN[4]} UDP 5000 > 6000, fragment"


def test_a_flood_in_linux_is_dropped_whole_and_hides_no_other_reason(boot):
    gateway = boot(LINKS + NAT % "")
    outside, inside, _ = hosts(gateway)
    for sent in range(100, 600, 100):
        for number in range(100):
            gateway.send(outside, udp(f"192.0.2.{100 + number}", inside[4]))
        gateway.wait_for(lambda sent=sent: gateway.drops().get("nat_unasked") == sent, "the flood to be dropped")
    gateway.send(outside, udp(outside[4], OWN[4]))
    assert gateway.wait_for(lambda: latest(gateway, "host_firewall"), "the sample")[0]["source"] == outside[4]
    assert len(latest(gateway, "nat_unasked")) == MAX_PAIRS
    assert [each for each in gateway.network.arrivals if each.host is inside] == []


def test_counters_and_top_lead_to_the_senders(boot):
    gateway = boot(LINKS)
    host, peer, _ = hosts(gateway)
    gateway.is_answered(peer, ping(peer[4], FAR[4]))
    gateway.is_dropped(host, udp(host[4], OWN[4], payload=b"a secret"), "host_firewall")
    gateway.wait_for(lambda: latest(gateway, "host_firewall"), "the sample")
    for command in ("counters", "top", "drops"):
        text, as_json = gateway.run(command).stdout, gateway.run(command, "--json").stdout
        assert f"{peer[4]} > {FAR[4]}" in text, text
        assert f"{host[4]} > {OWN[4]}" in text, text
        assert (f'"source": "{host[4]}"' in as_json, "secret" in as_json, b"secret".hex() in as_json) == (
            True,
            False,
            False,
        )
    [drop] = json.loads(gateway.run("drops", "no_route", "--json").stdout)
    assert (drop["total"], drop["latest"][0]["source_lid"]) == (1, peer.number)
    with pytest.raises(Refused, match='did you mean "no_route"'):
        gateway.ask("ListDrops", reason="noroute")


def test_a_router_without_a_route_back_is_named(boot, family):
    gateway = boot(LINKS + ROUTES)
    router, inside, _ = hosts(gateway)
    gateway.network.habits[router].hears_ping = lambda packet: packet.source == OWN[family]
    result = diagnose(gateway, inside[family], FAR[family])
    [cure] = (each["cure"] for each in result["findings"] if each["cause"] == "no_return_route")
    assert cure.startswith(f"give router {router[family]} a route to ")
    assert f"via {OWN[family]}," in cure


def test_a_wrong_static_neighbour_is_not_blamed_on_the_host(boot):
    gateway = boot(LINKS)
    outside, inside, _ = hosts(gateway)
    sh(f"ip neighbour replace {outside[4]} lladdr 02:00:00:00:99:99 dev eth0 nud permanent")
    result = diagnose(gateway, outside[4], inside[4])
    assert result["causes"] == ["gateway"]
    assert "a static neighbour entry sends to 02:00:00:00:99:99" in text_of(result, "neighbour")
