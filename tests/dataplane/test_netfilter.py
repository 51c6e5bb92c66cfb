"""Tests NAT and the firewall, both for flows that pass through the real Linux netfilter and for offloaded flows."""

import contextlib
import itertools
import json
import subprocess
import sys

import pytest
from scapy.layers.inet import ICMP, TCP, UDP, IPerror, TCPerror, UDPerror, fragment
from scapy.packet import Raw

from appliance.core.errors import Refused
from appliance.features.netfilter.marks import FORWARDED, NOT_TO_OFFLOAD
from appliance.linux.netfilter import conntrack, nft, nft_state
from tests.support.dataplane.gateway import Gateway, Output, with_one_and_two_workers
from tests.support.dataplane.network import HOST_MAC
from tests.support.dataplane.packets import (
    GATEWAY_ETHERNET,
    HOST,
    PEER,
    after_a_hop,
    checksums_are_right,
    filled,
    ip,
    mss_of,
    parse,
    payload_of,
    to_host,
    to_peer,
    too_big_mtu,
)
from tests.support.dataplane.process import BUILD, wait_for
from tests.support.dataplane.punted import Linux
from tests.support.dataplane.rig import start_rig
from tests.support.dataplane.wires import Message

NAT = "nat: [{from: 198.51.100.0/24, out: eth0}, {from: '2001:db8:b::/64', out: eth0}]\n"
AT_ONCE, NEVER = "flows: {offload_above: 1}\n", "flows: {offload_above: off}\n"
STORAGE = "192.0.2.200"
on_both_paths = pytest.mark.parametrize("path", [NEVER, AT_ONCE], ids=["through Linux", "offloaded"])


class JudgingGateway(Gateway):
    """Filters its output, to leave out the multicast reports and probes that Linux sends by itself."""

    def output(self):
        def is_unicast(packet):
            return packet[0] >> 4 == 4 or (packet[0] >> 4 == 6 and packet[24] != 0xFF)

        found = super().output()
        return Output(
            [each for each in found.frames if is_unicast(each[14:])],
            [each for each in found.messages if is_unicast(each.data[4:])],
        )

    def passes(self, send, *packets, count=None):
        """Sends the packets, waits for them to come out on either side, and returns what came out."""
        early = send(*packets)
        late = self.collect((count or len(packets)) - len(early.frames) - len(early.messages))
        return early.ethernet + late.ethernet + early.infiniband + late.infiniband

    def outward(self, *packets, count=None):
        return self.passes(self.from_infiniband, *packets, count=count)

    def inward(self, *packets, count=None):
        return self.passes(self.from_ethernet, *packets, count=count)

    def linux_drops(self, name, table=nft.OUR_TABLE):
        with self.linux.entered():
            return nft_state.read_counters(table)[name]

    def assert_dropped(self, send, packet, name, table=nft.OUR_TABLE):
        before = self.linux_drops(name, table)
        early = send(packet)
        wait_for(lambda: self.linux_drops(name, table) == before + 1, name)
        assert not early
        assert not self.output()

    def flows(self):
        with self.linux.entered():
            return list(conntrack.list_flows(FORWARDED))

    def offload(self, packet):
        parsed = parse(bytes(packet))
        ends = {"source": parsed.src, "source_port": parsed.sport, "destination": parsed.dst}
        key = ends | {"destination_port": parsed.dport, "protocol": 6 if TCP in parsed else 17}
        return self.call("GetOffloads", tuples=[key])["offloads"][0]

    def warm_up(self, send, packet):
        wait_for(lambda: send(packet) and self.offload(packet)["active"], "the flow to be offloaded")


@pytest.fixture
def gateway(shape, tmp_path):
    """Starts a new dataplane for each test, because Linux's netfilter state would outlast the links."""
    dataplane, *_ = rig = start_rig(tmp_path, *shape)
    free = dataplane.call("GetCounters")["gauges"]["free_buffers"]
    try:
        gateway = JudgingGateway(*rig)
        gateway.set_neighbours("eth0", [STORAGE], HOST_MAC, 9000)
        gateway.linux = Linux(
            dataplane, gateway, ["192.0.2.1/24", "2001:db8:e::1/64"], ["198.51.100.1/24", "2001:db8:b::1/64"]
        )
        gateway.linux.run("ip link set eth0 mtu 9000")
        gateway.linux.add_neighbours("eth0", [*HOST.values(), STORAGE], HOST_MAC)
        gateway.linux.add_neighbours("ib0", PEER.values(), gateway.peer.mac)
        yield gateway
        gateway.dismantle()
        assert gateway.counters()["gauges"]["free_buffers"] == free
    finally:
        assert dataplane.stop() == 0


class Connection:
    """Plays a TCP connection that the peer opens to the host."""

    def __init__(self, gateway, family, path=NEVER, is_translated=True, port=700):
        self.family, self.port = family, port
        self.public = GATEWAY_ETHERNET[family] if is_translated else PEER[family]
        self.sent = self.received = 0
        options = [("MSS", 65480), ("WScale", 7)]
        [self.syn] = gateway.outward(self.there("S", options=options))
        self.sent = 1
        [self.syn_ack] = gateway.inward(self.back("SA", options=options))
        self.received = 1
        gateway.outward(self.there())
        if path == AT_ONCE:
            gateway.warm_up(gateway.outward, self.there())
            gateway.warm_up(gateway.inward, self.back())

    def there(self, flags="A", source=None, **fields):
        header = ip(self.family, source or PEER[self.family], HOST[self.family])
        return header / TCP(sport=self.port, dport=2049, flags=flags, seq=self.sent, ack=self.received, **fields)

    def back(self, flags="A", destination=None, **fields):
        header = ip(self.family, HOST[self.family], destination or self.public)
        return header / TCP(sport=2049, dport=self.port, flags=flags, seq=self.received, ack=self.sent, **fields)


def datagram(header, source_port=5000, destination_port=6000, number=0, **fields):
    return header / UDP(sport=source_port, dport=destination_port, **fields) / Raw(number.to_bytes(4))


def to_gateway(family, **fields):
    return ip(family, HOST[family], GATEWAY_ETHERNET[family], **fields)


@with_one_and_two_workers
@on_both_paths
def test_both_paths_translate_and_fit_alike(gateway, family, path):
    gateway.linux.apply(NAT + path)
    flow = Connection(gateway, family, path)
    assert (mss_of(flow.syn), mss_of(flow.syn_ack)) == ({4: 2004, 6: 1984}[family],) * 2

    gateway.forget_counts()
    for size in 60, 61, 2044:
        assert gateway.outward(filled(flow.there(), size)) == [
            after_a_hop(filled(flow.there(source=flow.public), size))
        ]
        assert gateway.inward(filled(flow.back(), size)) == [
            after_a_hop(filled(flow.back(destination=PEER[family]), size))
        ]
    assert gateway.counted("events").get("offloaded", 0) == 6 * (path == AT_ONCE)

    jumbo = filled(flow.back(), 9000)
    pieces = gateway.inward(jumbo, count=5)
    assert [(len(each) <= 2044, checksums_are_right(each), parse(each).dst) for each in pieces] == [
        (True, True, PEER[family])
    ] * 5
    assert b"".join(map(payload_of, pieces)) == payload_of(bytes(jumbo))

    huge, connection = filled(flow.there(), 30000), gateway.accept_connection(gateway.peer)
    pieces = gateway.passes(lambda packet: gateway.from_infiniband(packet, connection=connection), huge, count=4)
    assert [(len(each) <= 9000, checksums_are_right(each), parse(each).src) for each in pieces] == [
        (True, True, flow.public)
    ] * 4
    assert b"".join(map(payload_of, pieces)) == payload_of(bytes(huge))


@on_both_paths
def test_errors_are_translated_back(gateway, family, path):
    gateway.linux.apply(NAT + path)
    there, back = datagram(to_host(family)), datagram(to_gateway(family), 6000, 5000)
    for send, packet in (gateway.outward, there), (gateway.inward, back):
        send(packet)
        if path == AT_ONCE:
            gateway.warm_up(send, packet)

    [error] = gateway.inward(filled(back, 3000))
    assert too_big_mtu(error) == 2044
    assert (parse(error).src, parse(error).dst) == (GATEWAY_ETHERNET[family], HOST[family])
    assert error[{4: 40, 6: 56}[family] :].startswith(bytes(back)[{4: slice(12, 24), 6: slice(8, 44)}[family]])

    gateway.limit_host(1500)
    [error] = gateway.outward(filled(there, 2000))
    assert (too_big_mtu(error), parse(error).dst) == (1500, PEER[family])
    assert error[{4: 40, 6: 56}[family] :].startswith(bytes(there)[{4: slice(12, 24), 6: slice(8, 44)}[family]])


@with_one_and_two_workers
def test_a_flow_moves_to_the_dataplane_in_order_and_is_counted_whole(gateway):
    gateway.linux.apply(NAT + "flows: {offload_above: 1}\n")
    gateway.set_peer(gateway.peer)
    for port in range(5000, 5020):
        template = bytes(datagram(to_host(4), port, chksum=0))[:-4]
        packets = [template + number.to_bytes(4) for number in range(400)]

        def send(*packets):
            for batch in itertools.batched(packets, 4, strict=False):
                gateway.infiniband.send([Message(gateway.qpn, b"\x08\0\0\0" + each) for each in batch])
                gateway.call("UpdateRoutes")  # This empty call waits for one round of the workers.
            return gateway.output()

        left = gateway.passes(send, *packets)
        assert [int.from_bytes(each[-4:]) for each in left] == list(range(400))
        assert {each[12:16] + each[26:28] for each in left} == {bytes([192, 0, 2, 1, 0, 0])}
        [flow] = [each for each in gateway.flows() if each.original.source_port == port]
        offload = gateway.offload(packets[0])
        assert (flow.original.packets + offload["packets"], flow.original.bytes + offload["bytes"]) == (400, 400 * 32)
    assert gateway.counted("events")["offloaded"] > 0
    assert not gateway.counted("drops").keys() - {"no_group"}


def test_an_offloaded_flow_takes_the_fast_path(gateway, family):
    gateway.linux.apply(NAT + AT_ONCE)
    connection = Connection(gateway, family, AT_ONCE)
    gateway.outward(connection.there())
    gateway.inward(connection.back())
    gateway.forget_counts()
    sent = gateway.outward(connection.there()) + gateway.inward(connection.back())
    assert [parse(each).dst for each in sent] == [HOST[family], PEER[family]]
    assert parse(sent[0]).src == GATEWAY_ETHERNET[family]
    assert all(map(checksums_are_right, sent))
    assert gateway.slow_path_count() == 0


def test_a_light_flow_stays_with_linux(gateway):
    gateway.linux.apply(NAT + "flows: {offload_above: 50000}\n")
    gateway.outward(*[datagram(to_host(4))] * 100)
    assert "offloads_started" not in gateway.counted("events")


def test_every_checksum_comes_out_right_and_a_wrong_one_stays_wrong(gateway):
    gateway.linux.apply(NAT + AT_ONCE)
    gateway.warm_up(gateway.outward, datagram(to_host(4)))
    public = ip(4, GATEWAY_ETHERNET[4], HOST[4])
    # These payloads make the one's complement sum all ones, either before or after NAT.
    edges = [parse(bytes(datagram(header))).payload.chksum for header in (to_host(4), public)]
    for number in (edge + step for edge in edges for step in (-1, 0, 1)):
        assert gateway.outward(datagram(to_host(4), number=number)) == [after_a_hop(datagram(public, number=number))]
    assert gateway.outward(datagram(to_host(4), chksum=0)) == [after_a_hop(datagram(public, chksum=0))]
    [left] = gateway.outward(datagram(to_host(4), chksum=0x1234))
    assert not checksums_are_right(left)
    assert not gateway.from_infiniband(datagram(to_host(4, chksum=0x1234)))
    assert gateway.counted("drops")["bad_checksum"] == 1
    [expired] = gateway.outward(datagram(to_host(4, ttl=1)))
    assert (parse(expired)[ICMP].type, parse(expired)[IPerror].src) == (11, PEER[4])


def test_checksums_of_ip_and_tcp_come_out_right_around_zero(gateway):
    gateway.linux.apply(NAT + AT_ONCE)
    connection = Connection(gateway, 4, AT_ONCE)
    before = gateway.offload(connection.there())["packets"]

    def segment(source, number, window):
        packet = connection.there(source=source, window=window)
        packet.id = number
        return packet

    for source in PEER[4], connection.public:
        # Copying the checksum into a field that was zero makes the one's complement sum all ones.
        edge = parse(bytes(segment(source, 0, 0)))
        for step in -1, 0, 1:
            fields = edge.chksum + step, edge[TCP].chksum + step
            assert gateway.outward(segment(PEER[4], *fields)) == [after_a_hop(segment(connection.public, *fields))]
    assert gateway.offload(connection.there())["packets"] == before + 6


def test_an_offloaded_flow_is_no_way_past_the_checks_of_a_length(gateway):
    gateway.linux.apply(NAT + AT_ONCE)
    packet = datagram(to_host(4))
    gateway.warm_up(gateway.outward, packet)
    [whole] = gateway.outward(packet)
    before = gateway.offload(packet)["packets"]
    assert gateway.outward(bytes(packet) + bytes(14)) == [whole]
    assert not gateway.from_infiniband(bytes(packet)[:-1])
    gateway.assert_dropped(gateway.from_infiniband, datagram(to_host(4, len=27)), "flow_invalid")
    assert gateway.offload(packet)["packets"] == before + 1


@pytest.mark.parametrize("last", ["FA", "R"])
def test_the_end_of_a_connection_goes_through_linux_however_much_it_has_missed(gateway, last):
    gateway.linux.apply(NAT + AT_ONCE)
    flow = Connection(gateway, 4, AT_ONCE)
    flow.sent = flow.received = 3 << 30
    gateway.outward(flow.there())
    gateway.inward(flow.back())

    assert gateway.outward(flow.there(last)) == [after_a_hop(flow.there(last, flow.public))]
    assert not gateway.offload(flow.back())["active"]
    if last == "FA":
        flow.sent += 1
        gateway.inward(flow.back("FA"))
        flow.received += 1
        gateway.outward(flow.there())
    assert [each.state for each in gateway.flows()] == [{"FA": "time_wait", "R": "closed"}[last]]


def test_a_busy_flow_is_kept_alive_and_an_idle_one_goes_when_linux_forgets_it(gateway):
    gateway.linux.run("sysctl -qw net.netfilter.nf_conntrack_udp_timeout=6")
    gateway.linux.apply(NAT + AT_ONCE)
    busy, idle = datagram(to_host(4), 5000), datagram(to_host(4), 5001)
    for packet in busy, idle:
        gateway.warm_up(gateway.outward, packet)
    gateway.forget_counts()
    wait_for(lambda: gateway.outward(busy) and gateway.counters()["gauges"]["offloads"] == 1, "the idle one", 0.05)
    assert [each.original.source_port for each in gateway.flows()] == [5000]
    assert "judged" not in gateway.counted("events")


def test_an_idle_connection_lasts_for_days(gateway):
    gateway.linux.apply(NAT + AT_ONCE)
    flow = Connection(gateway, 4)
    # Conntrack never sees this data acknowledged, and it normally shortens the timeout of such a connection.
    gateway.warm_up(gateway.outward, filled(flow.there(), 1000))
    assert gateway.flows()[0].seconds_left > 4 * 86400


def test_past_the_limit_flows_still_pass(gateway):
    gateway.linux.apply(NAT + "flows: {offload_above: 1, limit: 600}\n")
    packets = [bytes(datagram(to_host(4), port, chksum=0)) for port in range(2000, 3300)]

    def send_all():
        return [each for batch in itertools.batched(packets, 100, strict=False) for each in gateway.outward(*batch)]

    wait_for(lambda: send_all() and gateway.counters()["gauges"]["offloads"] == 1200, "the table to fill")
    wait_for(lambda: send_all() and gateway.counted("events").get("offload_table_full"), "a refusal")
    gateway.forget_counts()
    assert sorted(int.from_bytes(each[20:22]) for each in send_all()) == list(range(2000, 3300))
    assert (gateway.counted("events")["offloaded"], gateway.counted("events")["judged"]) == (1200, 100)


def test_a_flow_with_fragments_returns_to_linux_for_good(gateway):
    gateway.linux.apply(NAT + AT_ONCE)
    small = datagram(to_host(4))
    gateway.warm_up(gateway.outward, small)
    left = gateway.outward(*fragment(filled(datagram(to_host(4, flags=0)), 5000), 2000))
    assert {parse(each).src for each in left} == {GATEWAY_ETHERNET[4]}
    assert sum(len(each) - 20 for each in left) == 4980
    gateway.warm_up(gateway.outward, datagram(to_host(4), 5001))
    gateway.outward(small, small)
    assert not gateway.offload(small)["active"]


def test_ports_keep_their_kind_when_two_hosts_want_the_same(gateway):
    gateway.linux.apply(NAT + NEVER)
    for port, kind in (700, range(512, 1024)), (40000, range(1024, 65536)):
        senders = (ip(4, f"198.51.100.{number}", HOST[4]) / TCP(sport=port, dport=2049) for number in range(11, 31))
        ports = {parse(each).sport for each in gateway.outward(*senders)}
        assert len(ports) == 20
        assert ports <= set(kind)


def test_nothing_unasked_comes_in_but_by_a_port_forward_or_from_an_exception(gateway):
    rule = "from: 198.51.100.0/24, out: eth0, except: 192.0.2.128/25"
    gateway.linux.apply(
        f"nat: [{{{rule}, forward: [{{port: 53, protocol: udp, to: 198.51.100.11:5353}}]}}]\n" + AT_ONCE
    )
    for port in 53, 5353:
        gateway.assert_dropped(gateway.from_ethernet, datagram(to_peer(4), 6000, port), "nat_unasked")
    gateway.assert_dropped(gateway.from_ethernet, to_peer(4) / TCP(flags="SA"), "flow_invalid")

    for client in HOST[4], STORAGE:
        question, answer = (
            datagram(ip(4, client, GATEWAY_ETHERNET[4]), 6000, 53),
            datagram(ip(4, PEER[4], client), 5353, 6000),
        )
        for _ in range(2):
            assert gateway.inward(question) == [after_a_hop(datagram(ip(4, client, PEER[4]), 6000, 5353))]
            assert gateway.outward(answer) == [after_a_hop(datagram(ip(4, GATEWAY_ETHERNET[4], client), 53, 6000))]
            gateway.warm_up(gateway.inward, question)

    # Removing the port forward ends its flows. Traffic from the addresses in `except` then bypasses Linux.
    gateway.linux.apply(f"nat: [{{{rule}}}]\n" + AT_ONCE)
    assert gateway.flows() == []
    gateway.forget_counts()
    error = ip(4, "192.0.2.100", PEER[4]) / ICMP(type=3, code=4) / IPerror(src=PEER[4], dst=STORAGE) / UDPerror()
    for packet in *[datagram(ip(4, STORAGE, PEER[4]))] * 2, error:
        assert gateway.from_ethernet(packet).infiniband == [after_a_hop(packet)]
    assert "to_twin" not in gateway.counted("events")
    error[ICMP].type = 5
    gateway.assert_dropped(gateway.from_ethernet, error, "flow_invalid")
    # Those packets have created a fast-path adjacency, but other sources must not get past NAT through it.
    gateway.assert_dropped(gateway.from_ethernet, datagram(to_peer(4)), "nat_unasked")


def test_a_flow_that_nat_comes_to_cover_is_translated_from_then_on(gateway):
    firewall, packet = "firewall: {outbound_only: ib0}\n" + NEVER, datagram(to_host(4))
    for sections, source in (firewall, PEER[4]), (firewall + NAT, GATEWAY_ETHERNET[4]), (firewall, PEER[4]):
        gateway.linux.apply(sections)
        assert [parse(each).src for each in gateway.outward(packet)] == [source]


def test_a_port_forward_on_a_strict_link_takes_no_source_from_the_inside(gateway):
    forward = "{port: 6000, protocol: udp, to: 198.51.100.11}"
    gateway.linux.apply(f"nat: [{{from: 198.51.100.0/24, out: eth0, forward: [{forward}]}}]", "strict")
    gateway.assert_dropped(
        gateway.from_ethernet, datagram(ip(4, "198.51.100.50", GATEWAY_ETHERNET[4])), "nat_reverse_path"
    )
    assert gateway.inward(datagram(to_gateway(4))) == [after_a_hop(datagram(to_peer(4)))]


def test_an_error_from_a_router_that_nat_does_not_cover_is_translated_too(gateway):
    gateway.linux.apply("nat: [{from: 198.51.100.11, out: eth0}]\n")
    flow = Connection(gateway, 4)
    router = ip(4, "198.51.100.254", HOST[4])
    gateway.outward(datagram(router))
    quoted = IPerror(src=HOST[4], dst=PEER[4]) / TCPerror(sport=2049, dport=flow.port)
    [error] = gateway.outward(router / ICMP(type=3, code=4, nexthopmtu=1500) / quoted)
    assert (parse(error).src, parse(error)[IPerror].dst) == (flow.public, flow.public)


def test_a_pool_gives_each_host_one_address(gateway):
    gateway.linux.apply("nat: [{from: 198.51.100.0/24, out: eth0, pool: 192.0.2.16-19}]\n")
    given = [
        {
            parse(each).src
            for each in gateway.outward(*(datagram(ip(4, f"198.51.100.{host}", to)) for to in (HOST[4], STORAGE)))
        }
        for host in range(20, 84)
    ]
    assert {len(each) for each in given} == {1}
    assert set.union(*given) == {f"192.0.2.{number}" for number in range(16, 20)}


def test_rules_count_in_order_and_a_change_ends_what_it_forbids(gateway, family):
    rules = "{action: deny, from: ib0, protocol: udp, ports: 25}, {action: allow, from: eth0, ports: 6000-6001}"
    gateway.linux.apply(f"firewall: {{outbound_only: ib0, rules: [{rules}]}}\n" + AT_ONCE)
    flow, inbound = Connection(gateway, family, AT_ONCE, is_translated=False), datagram(to_peer(family))
    answer = datagram(to_host(family), 6000, 5000)
    assert gateway.inward(inbound) == [after_a_hop(inbound)]
    gateway.warm_up(gateway.inward, inbound)
    gateway.warm_up(gateway.outward, answer)
    gateway.assert_dropped(gateway.from_ethernet, datagram(to_peer(family), 5000, 6002), "firewall_denied")
    gateway.assert_dropped(gateway.from_infiniband, datagram(to_host(family), 5000, 25), "firewall_denied")

    gateway.linux.apply(f"firewall: {{outbound_only: ib0, rules: [{rules}]}}\n" + AT_ONCE)
    assert gateway.offload(inbound)["active"]

    gateway.linux.apply("firewall: {outbound_only: ib0}\n" + AT_ONCE)
    gateway.assert_dropped(gateway.from_ethernet, inbound, "firewall_denied")
    gateway.assert_dropped(gateway.from_infiniband, answer, "firewall_denied")
    assert gateway.inward(flow.back()) == [after_a_hop(flow.back())]
    gateway.warm_up(gateway.inward, flow.back())


def test_a_connection_older_than_the_firewall_is_reset_unless_either_end_might_have_opened_it(gateway):
    gateway.linux.apply("firewall: {rules: [{action: deny, from: eth0, ports: 22}]}\n")
    allowed = to_host(4) / TCP(sport=23, dport=40000, flags="A")
    assert gateway.outward(allowed) == [after_a_hop(allowed)]
    [reset] = gateway.outward(to_host(4) / TCP(sport=22, dport=40000, flags="A"))
    assert (parse(reset).dst, parse(reset)[TCP].flags) == (PEER[4], "R")


def test_an_offloaded_flow_is_taken_from_one_link_and_toward_one_only(gateway):
    gateway.linux.apply("firewall: {outbound_only: ib0}\n" + AT_ONCE)
    packet = datagram(to_host(4))
    gateway.warm_up(gateway.outward, packet)
    count = gateway.offload(packet)["packets"]
    gateway.from_ethernet(packet)
    gateway.set_routes({"to": f"{HOST[4]}/32", "link": "ib0", "via": PEER[4]})
    gateway.from_infiniband(packet)
    assert gateway.offload(packet)["packets"] == count


def test_a_flow_is_not_offloaded_toward_another_link_than_linux_chose(gateway):
    """The two disagree for a moment whenever a route moves."""
    gateway.linux.apply(NAT + "firewall: {rules: [{action: deny, ports: 25}]}\n" + AT_ONCE)
    gateway.set_routes({"to": f"{HOST[4]}/32", "link": "ib0", "via": PEER[4]})
    moved, later = datagram(to_host(4)), datagram(to_host(6))
    gateway.outward(moved)
    gateway.warm_up(gateway.outward, later)
    assert [parse(each).src for each in gateway.outward(moved)] == [GATEWAY_ETHERNET[4]]
    assert not gateway.offload(moved)["active"]


def test_a_sites_own_rules_count_and_can_keep_a_flow_with_linux(gateway, tmp_path):
    site = tmp_path / "site.nft"
    config = f"firewall: {{include: {site}}}\n" + AT_ONCE
    with pytest.raises(Refused, match="so nothing is forwarded"):
        gateway.linux.apply(config)
    gateway.assert_dropped(gateway.from_ethernet, datagram(to_peer(4)), "not_forwardable")

    rules = f"udp dport 1 counter name own drop; udp dport 2 ct mark set {NOT_TO_OFFLOAD}"
    chain = f"chain c {{ type filter hook forward priority 5; {rules}; }}"
    text = f'flush ruleset\ntable inet site {{\ncounter own {{ comment "Büro"; }}\n{chain}\n}}\n'
    site.write_text(text, encoding="latin-1")
    gateway.linux.run("nft add table inet site")
    gateway.linux.apply(config)
    gateway.assert_dropped(gateway.from_ethernet, datagram(to_peer(4), 5000, 1), "own", "inet site")
    gateway.inward(kept := datagram(to_peer(4), 5000, 2))
    gateway.warm_up(gateway.inward, third := datagram(to_peer(4), 5000, 3))
    assert not gateway.offload(kept)["active"]

    site.write_text(text.replace("dport 1", "dport 3").removeprefix("flush ruleset"))
    gateway.linux.apply(config)
    gateway.assert_dropped(gateway.from_ethernet, third, "own", "inet site")
    gateway.inward(datagram(to_peer(4), 5000, 1))

    site.write_text("\n\nnonsense\n")
    with pytest.raises(Refused, match=r"site.nft:3:9: syntax error.*its last rules stay"):
        gateway.linux.apply(config)
    gateway.assert_dropped(gateway.from_ethernet, third, "own", "inet site")

    gateway.linux.apply("")
    left = gateway.linux.run("nft list tables; sysctl -n net.ipv6.conf.all.forwarding").splitlines()
    assert left == ["table inet appliance", "table netdev appliance", "0"]
    assert gateway.from_ethernet(third).infiniband == [after_a_hop(third)]


@contextlib.contextmanager
def tracing(gateway, directory, count):
    command = [sys.executable, "-c", "from appliance.cli import main; main()", "--socket", directory / "control.sock"]
    with gateway.linux.entered():
        trace = subprocess.Popen(
            [*command, "trace", "--json", "-t", "30", "-c", str(count), "udp and src port 5000"],
            cwd=BUILD.parent,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    with trace:
        assert trace.stderr.readline().startswith(b"Waiting")
        yield (stories := [])
        stories += json.load(trace.stdout)


def test_a_trace_names_the_rule_that_drops_a_packet(gateway, tmp_path):
    (site := tmp_path / "site.nft").write_text(
        "table ip site { chain c { type filter hook forward priority 5; udp dport 7 drop; }; }\n"
    )
    gateway.linux.apply(NAT + NEVER + f"firewall: {{include: {site}, rules: [{{action: deny, from: ib0, ports: 25}}]}}")
    with tracing(gateway, tmp_path, 7) as stories:
        gateway.from_infiniband(*(datagram(to_host(family), 5000, port) for family, port in ((4, 25), (6, 25), (4, 7))))
        gateway.from_ethernet(datagram(to_peer(4)), datagram(to_gateway(4)))
        gateway.outward(datagram(to_host(4)))

    endings = {(story["drop"], story["steps"][-1]["text"]) for story in stories}
    assert endings == {
        ("firewall_denied", "firewall_denied: by firewall rule 1 (deny tcp,udp 25 from ib0 to any)"),
        ("site_rule", "site_rule: by the rule 'udp dport 7 drop' of the chain ip site c"),
        ("nat_unasked", "nat_unasked: by NAT rule 1, which lets nothing unasked in by eth0"),
        ("host_firewall", "host_firewall: no service or port forward is open there"),
        (None, "by Linux to eth0, as 192.0.2.1 > 192.0.2.10 UDP 5000 > 6000, DF"),
        (None, "32 bytes on eth0"),
    }
    assert "trace" not in gateway.linux.run("nft list tables")


def share_far(gateway, *hops):
    gateway.set_routes({"to": "203.0.113.0/24", "next_hops": [{"link": link, "via": via} for link, via in hops]})
    gateway.linux.run("ip route add 203.0.113.0/24" + "".join(f" nexthop via {via}" for _, via in hops))


def test_offloaded_flows_are_spread_over_the_routers_of_their_link(gateway):
    gateway.set_neighbours("eth0", [STORAGE], "02:00:00:00:aa:01", 9000)
    share_far(gateway, ("eth0", HOST[4]), ("eth0", STORAGE))
    gateway.linux.apply(NAT + AT_ONCE)
    packets = [datagram(ip(4, PEER[4], "203.0.113.5"), 5000 + number) for number in range(12)]
    for packet in packets:
        gateway.outward(packet)
        gateway.inward(datagram(ip(4, "203.0.113.5", GATEWAY_ETHERNET[4]), 6000, packet.sport))
        gateway.warm_up(gateway.outward, packet)
    gateway.forget_counts()
    first, again = (gateway.from_infiniband(*packets).frames for _ in range(2))
    assert gateway.counted("events")["offloaded"] == 2 * len(packets)
    assert first == again
    assert [parse(frame[14:]).src for frame in first] == [GATEWAY_ETHERNET[4]] * len(packets)
    assert len({frame[:6] for frame in first}) == 2


def test_no_next_hop_leads_past_the_firewall(gateway):
    share_far(gateway, ("ib0", PEER[4]), ("eth0", HOST[4]))
    # Linux's own multipath hash could send every flow to this router, so the test makes it do so.
    gateway.linux.run(f"ip route replace 203.0.113.0/24 via {HOST[4]}")
    gateway.linux.apply("firewall: {rules: [{action: deny, from: ib0, to: eth0, ports: 6000, protocol: udp}]}\n")
    # Traffic on these two routes creates a fast-path adjacency for each of the routers.
    gateway.set_routes(
        {"to": "198.18.3.0/24", "link": "ib0", "via": PEER[4]}, {"to": "198.18.4.0/24", "link": "eth0", "via": HOST[4]}
    )
    assert gateway.from_infiniband(datagram(ip(4, PEER[4], "198.18.3.5"))).messages
    assert gateway.from_ethernet(datagram(ip(4, HOST[4], "198.18.4.5"))).frames
    assert not gateway.from_infiniband(*(datagram(ip(4, PEER[4], "203.0.113.5"), 5000 + n) for n in range(32)))
