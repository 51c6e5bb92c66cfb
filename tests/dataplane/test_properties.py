"""For any packet and any MTU, the output must fit the MTU, have correct checksums and add up to the input."""

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scapy.layers.inet import TCP, UDP, IPOption, IPOption_NOP, IPOption_Router_Alert, IPOption_RR
from scapy.layers.inet6 import IPv6ExtHdrDestOpt, IPv6ExtHdrHopByHop, PadN

from tests.support.dataplane.packets import (
    HEADER,
    after_a_hop,
    checksums_are_right,
    filled,
    payload_of,
    to_host,
    to_peer,
    too_big_mtu,
)

from .flow import Flow, ports
from .reassembly import assert_fragments_of, assert_segments_of

examples = settings(
    max_examples=120, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)

ipv4_options = st.lists(
    st.sampled_from(
        [IPOption_NOP(), IPOption_Router_Alert(), IPOption_RR(routers=["0.0.0.0"]), IPOption(b"\x9e\x05abc")]
    ),
    max_size=4,
)
ipv6_extensions = st.sampled_from(
    [[], [IPv6ExtHdrHopByHop()], [IPv6ExtHdrHopByHop(), IPv6ExtHdrDestOpt(options=[PadN(optdata=bytes(100))])]]
)
tcp_options = st.lists(
    st.sampled_from([("NOP", None), ("Timestamp", (7, 8)), ("SAck", (1, 2)), (253, b"abc")]), max_size=3
)


def numbers(bits):
    return st.integers(0, 2**bits - 1) | st.just(2**bits - 2)


@st.composite
def ip_headers(draw, toward, family=None, **ipv4_fields):
    if (family or draw(st.sampled_from([4, 6]))) == 4:
        fields = {"flags": draw(st.sampled_from([0, "DF"])), **ipv4_fields}
        return toward(4, id=draw(numbers(16)), tos=draw(numbers(8)), options=draw(ipv4_options), **fields)
    header = toward(6, tc=draw(numbers(8)), fl=draw(numbers(20)))
    for extension in draw(ipv6_extensions):
        header /= extension
    return header


class Crossing:
    """Picks a direction through the gateway, a packet size, and an MTU for the receiver.

    InfiniBand traffic uses connected mode, which carries any size, so the receiver's MTU is the only limit.
    """

    def __init__(self, gateway, draw, least=1280):
        self.gateway = gateway
        self.toward = draw(st.sampled_from([to_peer, to_host]))
        most = 65520 if self.toward is to_peer else 9000
        self.mtu = draw(st.sampled_from([least, 2044, 4092, 9000]) | st.integers(least, most))
        self.size = draw(
            st.integers(-2, 2).map(lambda step: self.mtu + step) | st.integers(300, 20000) | st.just(65520)
        )
        self.size = min(self.size, 65520)
        self.segment_size = draw(st.sampled_from([0, 2048, 999]))
        gateway.limit_peer(self.mtu if self.toward is to_peer else 65520)
        gateway.limit_host(self.mtu if self.toward is to_host else 9000)
        gateway.forget_counts()

    def send(self, packet, connection):
        """Returns the packets that were forwarded, and those that came back to the sender."""
        if self.toward is to_peer:
            output = self.gateway.from_ethernet(packet, segment_size=self.segment_size)
            return output.infiniband, output.ethernet
        output = self.gateway.from_infiniband(packet, connection=connection)
        return output.ethernet, output.infiniband


def test_any_tcp_segment_arrives(gateway):
    connection = gateway.connect(gateway.peer)

    @examples
    @given(st.data())
    def check(data):
        draw = data.draw
        crossing = Crossing(gateway, draw)
        flags = 0x10 | draw(numbers(9)) & 0x1E9
        tcp = TCP(seq=draw(numbers(32)), flags=flags, urgptr=draw(numbers(16)), options=draw(tcp_options))
        # Use a new port, because another test may have opened a connection with classic ECN on the default one.
        tcp.sport = next(ports)
        packet = bytes(filled(draw(ip_headers(crossing.toward)) / tcp, crossing.size))
        onward, back = crossing.send(packet, connection)
        assert not back
        assert_segments_of(packet, onward, crossing.mtu)
        assert gateway.counted("events")["forwarded"] == 1

    check()


def test_any_ipv4_datagram_without_df_arrives(gateway):
    connection = gateway.connect(gateway.peer)

    @examples
    @given(st.data())
    def check(data):
        draw = data.draw
        crossing = Crossing(gateway, draw, least=576)
        place = {"flags": draw(st.sampled_from([0, "MF"])), "frag": draw(st.integers(0, (65535 - crossing.size) // 8))}
        packet = bytes(filled(draw(ip_headers(crossing.toward, 4, **place)) / UDP(sport=7, dport=7), crossing.size))
        onward, back = crossing.send(packet, connection)
        assert not back
        assert_fragments_of(packet, onward, crossing.mtu)

    check()


def test_any_other_packet_arrives_whole_or_its_sender_is_told_the_mtu(gateway):
    connection = gateway.connect(gateway.peer)

    @examples
    @given(st.data())
    def check(data):
        crossing = Crossing(gateway, data.draw)
        packet = bytes(
            filled(data.draw(ip_headers(crossing.toward, flags="DF")) / UDP(sport=7, dport=7), crossing.size)
        )
        onward, back = crossing.send(packet, connection)
        if crossing.size <= crossing.mtu:
            assert (onward, back) == ([after_a_hop(packet)], [])
        else:
            assert (onward, [too_big_mtu(error) for error in back]) == ([], [crossing.mtu])
            assert gateway.counted("drops") == {"too_big": 1}

    check()


def test_any_burst_of_a_translated_flow_keeps_its_bytes_and_its_limits(gateway):
    gateway.call("SetOptions", mss="translate")

    @examples
    @given(
        family=st.sampled_from([4, 6]),
        host_mss=st.integers(1220, 9500),
        segments=st.lists(st.tuples(st.integers(1, 1220), st.sampled_from(["A", "A", "A", "PA"])), max_size=20),
    )
    def check(family, host_mss, segments):
        flow = Flow(gateway, family)
        flow.open(host_mss=host_mss)
        packets = [flow.data(size, flags=flags) for size, flags in [(1, "A"), *segments]]
        sent = gateway.from_infiniband(*packets).ethernet
        assert b"".join(map(payload_of, sent)) == b"".join(packet.load for packet in packets)
        assert all(checksums_are_right(data) and len(data) <= min(9000, host_mss + flow.headers) for data in sent)

    check()


def test_any_damage_is_survived_and_accounted_for(gateway):
    gateway.call("SetOptions", mss="translate")
    gateway.limit_peer(1280)

    @settings(examples, max_examples=400)
    @given(st.data())
    def check(data):
        draw = data.draw
        header = draw(ip_headers(to_peer))
        tcp = TCP(flags=draw(st.sampled_from(["S", "A"])), options=[("MSS", 9000), *draw(tcp_options)])
        packet = bytearray(bytes(filled(header / tcp, draw(st.sampled_from([300, 3000])))))
        start = HEADER[header.version]
        for position, value in draw(st.lists(st.tuples(st.integers(start, start + 60), numbers(8)), min_size=1)):
            packet[position] = value
        gateway.forget_counts()
        output = gateway.from_ethernet(bytes(packet))
        assert all(len(piece) <= 1280 for piece in output.infiniband)
        assert gateway.counted("events").get("forwarded", 0) + sum(gateway.counted("drops").values()) == 1

    check()
