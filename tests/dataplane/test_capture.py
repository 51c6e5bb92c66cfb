"""Tests `applianctl trace` and `capture` on the real dataplane, and the hints that it records for `doctor`."""

import contextlib
import json
import signal
import subprocess
import sys

import pytest
from scapy.layers.inet import TCP
from scapy.utils import RawPcapReader

from appliance.capture.session import open_capture
from appliance.capture.traces import PacketTraces
from appliance.core.errors import Refused
from tests.support.dataplane.gateway import with_one_and_two_workers
from tests.support.dataplane.network import HOST_MAC, ipoib_arp
from tests.support.dataplane.packets import (
    ARP_TYPE,
    HOST,
    PEER,
    after_a_hop,
    filled,
    ip,
    mac_bytes,
    to_host,
    to_peer,
    udp,
)
from tests.support.dataplane.process import BUILD, DEADLINE, wait_for
from tests.support.dataplane.wires import Message

from .bridged import NEAR, BridgedGateway


@pytest.fixture
def path(rigs, shape):
    return rigs(shape)[0].path


@pytest.fixture
def applianctl(path):
    @contextlib.contextmanager
    def start(*arguments):
        command = [sys.executable, "-c", "from appliance.cli import main; main()", "--socket", path, *arguments]
        with subprocess.Popen(command, cwd=BUILD.parent, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            try:
                assert b"Ctrl-C stops" in process.stderr.readline()
                yield process
            finally:
                process.kill()

    return start


@pytest.fixture
def traced(gateway, path):
    """Gives a function that calls `send` and returns the trace of each packet that it sent."""

    def run(send, expression="", link=None, count=100):
        with open_capture(path, link, expression, trace=True, snap_length=256, count=count) as session:
            send()
            stories = PacketTraces()
            return list(filter(None, map(stories.add, session.read())))

    return run


def steps(story):
    return [f"{step['step']} {step['text']}" for step in story["steps"]]


@with_one_and_two_workers
def test_a_packet_that_has_a_shortcut_is_traced_once_and_arrives_unchanged(gateway, traced, family):
    packet, output = udp(to_peer(family)), []
    gateway.from_ethernet(packet)
    [story] = traced(lambda: output.append(gateway.from_ethernet(udp(to_peer(family), number=1), packet)), "port 41000")
    assert story["packet"].startswith(f"{HOST[family]} > {PEER[family]} UDP 40000 > 41000")
    assert steps(story) == [
        "route on ib0",
        "neighbour GUID 0x020000000000000b on ib0, MTU 2044",
        "send 100 bytes on ib0, as a datagram",
    ]
    assert output[0].infiniband[1] == after_a_hop(packet)


@pytest.mark.parametrize(
    ("packet", "ending"),
    [
        (udp(to_peer(4), 3000), ["answer ICMP too-big, with MTU 2044", "drop too_big"]),
        (udp(to_peer(4, ttl=1)), ["answer ICMP time exceeded", "drop ttl_exceeded"]),
        (udp(ip(4, HOST[4], "203.0.113.1")), ["answer ICMP unreachable", "drop no_route"]),
        (udp(to_peer(4, chksum=1)), ["drop bad_checksum"]),
        (udp(ip(4, HOST[4], "192.0.2.1")), ["local to the gateway itself, on eth0"]),
        (udp(to_peer(4, flags=0), 3000), ["fit split into fragments of up to 2044", "send each on ib0"]),
        (filled(to_peer(6) / TCP(flags="A"), 9000), ["fit cut into 5 segments", "send each on ib0"]),
        (to_peer(4) / TCP(options=[("MSS", 8960)]), ["fit MSS changed from 8960 to 2004", "send 44 bytes"]),
    ],
)
def test_each_fate_is_told_and_the_buffer_carries_no_trace_on(gateway, traced, packet, ending):
    def send():
        gateway.from_ethernet(packet)
        gateway.from_ethernet(*[udp(to_peer(4))] * 32)

    [story] = traced(send, count=1)
    assert all(map(str.startswith, steps(story)[-len(ending) :], ending)), steps(story)


def test_a_held_packet_is_followed_to_its_end_but_not_into_the_next_trace(gateway, traced):
    def fail():
        gateway.call("FailNeighbour", link="ib0", address="198.51.100.77")

    packet = udp(ip(4, HOST[4], "198.51.100.77"))
    [story] = traced(lambda: (gateway.from_ethernet(packet), fail()))
    assert ([step["step"] for step in story["steps"]], story["drop"]) == (
        ["route", "hold", "answer", "drop"],
        "neighbour_failed",
    )
    assert traced(lambda: gateway.from_ethernet(packet)) == []
    assert traced(fail) == []


def test_what_the_gateway_itself_sends_is_traced(gateway, traced):
    def send():
        gateway.twins["eth0"].send(mac_bytes(HOST_MAC) + bytes(6) + b"\x08\x00" + bytes(udp(to_host(4))))
        gateway.collect(1)

    [story] = traced(send)
    assert (story["from_gateway"], steps(story)) == (True, ["send 100 bytes on eth0"])


def test_trace_prints_stories_and_ends_by_itself(gateway, applianctl):
    with applianctl("trace", "-c", "2", "-i", "eth0", "udp") as process:
        gateway.from_infiniband(udp(to_host(4)))
        gateway.from_ethernet(udp(to_peer(4)), udp(to_peer(6), 3000), udp(to_peer(4)))
        text = process.communicate(timeout=DEADLINE)[0].decode()
    assert process.returncode == 0
    assert "  drop       too_big: above the neighbour's MTU" in text
    assert text.endswith("2 packets traced, 1 dropped.\n")
    assert max(map(len, text.splitlines())) <= 80


def tshark(file, *fields):
    command = ["tshark", "-r", file, "-T", "fields", *(f"-e{field}" for field in fields)]
    return [line.split() for line in subprocess.check_output(command, text=True).splitlines()]


@with_one_and_two_workers
def test_a_capture_of_infiniband_is_whole_and_wireshark_reads_it(gateway, applianctl, tmp_path):
    connection, large = gateway.connect(gateway.peer), udp(to_host(4, flags=0), 30000)
    arp = ipoib_arp(1, gateway.peer.link_address, PEER[4], bytes(20), "198.51.100.1")
    with applianctl("capture", "ib0", "not port 41001", "-w", tmp_path / "ib0.pcap", "--json") as process:
        gateway.from_ethernet(udp(to_peer(6)), udp(to_peer(6), number=1))
        gateway.from_infiniband(large, connection=connection)
        gateway.send_messages(Message(gateway.qpn, ARP_TYPE + bytes(2) + arp, lid=11))
        process.send_signal(signal.SIGINT)
        result = json.loads(process.communicate(timeout=DEADLINE)[0])
    assert (result["packets"], result["lost"]) == (3, 0)
    assert [data[16:] for data, _ in RawPcapReader(result["file"])] == [after_a_hop(udp(to_peer(6))), bytes(large), arp]
    assert tshark(result["file"], "sll.pkttype", "sll.hatype", "udp.length", "arp.src.proto_ipv4") == [
        ["4", "32", "60"],
        ["0", "32", "29980"],
        ["0", "32", PEER[4]],
    ]


def test_a_capture_of_ethernet_goes_down_a_pipe_as_the_wire_had_it(gateway, applianctl, tmp_path):
    with applianctl("capture", "eth0", "-c", "2", "-s", "80", "-w", "-") as process:
        gateway.from_ethernet(packet := udp(to_peer(4)))
        [frame] = gateway.from_infiniband(udp(to_host(4))).frames
        (tmp_path / "piped").write_bytes(process.communicate(timeout=DEADLINE)[0])
    found = [(data, details.wirelen) for data, details in RawPcapReader(str(tmp_path / "piped"))]
    assert found == [(gateway.frame(packet)[:80], 114), (frame[:80], 114)]


def test_a_capture_of_a_bridge_has_both_members(gateway, path):
    bridged = BridgedGateway(gateway)
    with open_capture(path, "br0", "udp", trace=False, snap_length=100) as session:
        bridged.from_ethernet(udp(ip(4, NEAR[4], PEER[4])))
        assert [(record.link, record.kind) for record in session.read()] == [("eth0", 0), ("ib0", 1)]


def test_a_reader_that_falls_behind_costs_no_packet(gateway, path):
    with open_capture(path, "eth0", "", trace=False, snap_length=9014) as session:
        frames = [gateway.frame(udp(to_peer(4, flags=0), 9000))] * 10
        assert sum(len(gateway.send_frames(*frames).messages) for _ in range(30)) == 300 * 5
        assert len(session.read()) == 300 - session.lost < 300


def test_a_tap_ends_with_its_client_or_its_reader(gateway, applianctl, path):
    def can_trace():
        with contextlib.suppress(Refused), open_capture(path, None, "", trace=True, snap_length=100):
            return True

    with applianctl("trace"):
        assert not can_trace()
    wait_for(can_trace, "the killed client's capture to go")
    with applianctl("capture", "eth0", "-w", "-") as process:
        process.stdout.close()
        assert process.wait(DEADLINE) == 0


@pytest.mark.parametrize(
    ("link", "expression", "words"),
    [("ib9", "", 'did you mean "ib0"'), (None, "port and", "syntax error"), (None, "ip6 protochain 6", "loop")],
)
def test_mistakes_are_explained(gateway, path, link, expression, words):
    with pytest.raises(Refused, match=words), open_capture(path, link, expression, trace=True, snap_length=100):
        pass


def test_there_are_four_taps_at_most(gateway, path):
    with contextlib.ExitStack() as sessions:
        for _ in range(4):
            sessions.enter_context(open_capture(path, None, "", trace=False, snap_length=100))
        with pytest.raises(Refused, match="too many"):
            sessions.enter_context(open_capture(path, None, "", trace=False, snap_length=100))


def test_hosts_that_send_too_much_or_from_elsewhere_are_noted(gateway):
    def host(number, **fields):
        return ip(4, f"192.0.2.{number}", PEER[4], **fields)

    gateway.call("SetLink", name="eth0", mtu=3000, ipv4_source="192.0.2.1", strict=True)
    gateway.from_ethernet(
        host(201) / TCP(options=[("MSS", 2961)]),
        host(202) / TCP(options=[("MSS", 2960)]),
        udp(host(203, flags=0), 8996),
        udp(host(203, flags=0), 3001),
        udp(host(207, flags=0), 3001),
        filled(host(204) / TCP(flags="A"), 3001),
        *[udp(host(205), 3000)] * 3,
        udp(ip(4, "198.51.100.206", PEER[4])),
    )
    noted = [each for each in gateway.call("GetHints")["hints"] if each["source"][-3:-1] == "20"]
    assert {(each["source"], each["type"], each["size"], len(each["ages_ms"])) for each in noted} == {
        ("192.0.2.201", "large_mss", 3001, 1),
        ("192.0.2.203", "large_packet", 8996, 1),
        ("192.0.2.207", "large_packet", 3001, 1),
        ("192.0.2.205", "too_big", 3000, 1),
        ("198.51.100.206", "reverse_path", 100, 1),
    }
