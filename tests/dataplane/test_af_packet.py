"""Tests an AF_PACKET link whose neighbour leaves checksums and segmentation to the NIC.

On a virtual link no NIC does that work, so the dataplane must do it.
"""

import contextlib
import fcntl
import os
import signal
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Dot1AD, Dot1Q, Ether
from scapy.layers.sctp import SCTP, SCTPChunkData
from scapy.packet import Raw

from appliance.hardware.nic_survey import Nic
from appliance.policy.binding import Binding
from tests.support.dataplane.network import HOST_MAC
from tests.support.dataplane.offloading import (
    CLASSIC_ECN,
    NEEDS_CHECKSUM,
    TCP_IPV4,
    UDP_SEGMENTS,
    envelopes,
    unfinished,
    virtio_header,
)
from tests.support.dataplane.packets import GATEWAY_ETHERNET, HOST, after_a_hop, ip, noise, to_peer, udp
from tests.support.dataplane.process import DEADLINE, own_network, wait_for
from tests.support.dataplane.wires import GATE

NICS = [Nic(f"0000:00:0{slot}.0", 1, None, None, None, None, Binding.AF_PACKET) for slot in (1, 2)]
TUNSETIFF, TAP_WITH_NOTES = 0x400454CA, 0x5002
UDP_SEGMENT = 103
PORTS = {"sport": 40000, "dport": 41000}


def sh(script, **more):
    subprocess.run(["sh", "-ec", script], check=True, **more)


@contextlib.contextmanager
def beside(gateway):
    """Moves this thread into the dataplane's network namespace."""
    with own_network(), Path(f"/proc/{gateway.process.pid}/ns/net").open() as theirs:
        os.setns(theirs.fileno(), os.CLONE_NEWNET)
        yield


def add_link(gateway, name, nic, **more):
    """Adds an AF_PACKET link on the given NIC, and returns the link's MAC."""
    with beside(gateway):
        sh(f"sysctl -q net.ipv6.conf.{nic.shared_netdev_name}.disable_ipv6=1")
        sh(f"ip link set {nic.shared_netdev_name} arp off mtu 9216 up")
    mac = gateway.call("AddLink", name=name, kind="ethernet", device=nic.device, **more)["link"]["mac"]
    gateway.call("SetLink", name=name, mtu=9000)
    wait_for(lambda: gateway.link(name)["up"], f"{name} to be up")
    return mac


class Hypervisor:
    """Plays the NIC of eth1 through a TAP device, which takes the same offload header as virtio-net."""

    def __init__(self, gateway, tap, **more):
        self.gateway, self.tap = gateway, tap
        self.header = Ether(src=HOST_MAC, dst=add_link(gateway, "eth1", NICS[0], **more))

    def forwards(self, data, count=1):
        self.tap.write(data)
        return self.gateway.collect(count).infiniband


@pytest.fixture
def tap(gateway):
    with beside(gateway), Path("/dev/net/tun").open("r+b", buffering=0) as device:
        fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", NICS[0].shared_netdev_name.encode(), TAP_WITH_NOTES))
        yield device
        gateway.call("RemoveLink", name="eth1")


@pytest.fixture
def hypervisor(gateway, tap):
    return Hypervisor(gateway, tap)


def test_checksums_are_finished(hypervisor, family):
    transports = TCP(**PORTS) / noise(101), UDP(**PORTS) / noise(101), SCTP() / SCTPChunkData(data=noise(100))
    for packet in (envelope / transport for envelope in envelopes(family) for transport in transports):
        assert hypervisor.forwards(unfinished(hypervisor.header / packet)) == [after_a_hop(packet)], packet


def test_a_udp_checksum_that_comes_to_zero_is_all_ones(hypervisor, family):
    header = to_peer(family) / UDP(**PORTS)
    packet = header / bytes(header / bytes(2))[-4:-2]
    assert bytes(packet)[-4:-2] == b"\xff\xff"
    assert hypervisor.forwards(unfinished(hypervisor.header / packet)) == [after_a_hop(packet)]


def test_a_checksum_that_is_wrong_or_absent_stays_so(gateway, hypervisor):
    for packet in to_peer(4) / TCP(chksum=1), to_peer(6) / UDP(chksum=1, **PORTS), to_peer(4) / UDP(chksum=0, **PORTS):
        assert hypervisor.forwards(virtio_header() + bytes(hypervisor.header / packet)) == [after_a_hop(packet)]
    hypervisor.tap.write(unfinished(hypervisor.header / to_peer(4, chksum=1) / TCP() / noise(3000), 1000))
    wait_for(lambda: gateway.counted("drops") == {"bad_checksum": 3}, "every segment to be dropped")


def test_large_packets_are_segmented_as_their_sender_asked(hypervisor, family):
    payload, step = noise(2500), 999
    for place, envelope in enumerate(envelopes(family)):
        segments, datagrams = [], []
        for number, flags in enumerate(["A", "A", "FPA"]):
            own, part = envelopes(family, number)[place], Raw(payload[number * step :][:step])
            sequence = (2**32 - 1000 + number * step) % 2**32
            segments.append(own / TCP(seq=sequence, flags=flags, options=[("Timestamp", (1, 2))], **PORTS) / part)
            datagrams.append(own / UDP(**PORTS) / part)
        tcp = TCP(seq=2**32 - 1000, flags="FPA", options=[("Timestamp", (1, 2))], **PORTS)
        for transport, pieces in (tcp, segments), (UDP(**PORTS), datagrams):
            whole = unfinished(hypervisor.header / envelope / transport / payload, step)
            assert hypervisor.forwards(whole, 3) == list(map(after_a_hop, pieces)), envelope / transport


@pytest.mark.parametrize(("ecn", "counter", "later"), [(CLASSIC_ECN, 2, 0), (0, 2, 2), (0, 6, 6), (CLASSIC_ECN, 6, 6)])
def test_segments_repeat_cwr_unless_it_is_classic_ecns(hypervisor, ecn, counter, later):
    whole = unfinished(hypervisor.header / to_peer(4) / TCP(flags=counter << 6 | 0x10) / noise(3000), 1000, ecn)
    assert [int(IP(piece)[TCP].flags) >> 6 for piece in hypervisor.forwards(whole, 3)] == [counter, later, later]


def test_the_largest_packet_passes_on_a_vlan(gateway, tap):
    hypervisor, payload = Hypervisor(gateway, tap, vlan=7), noise(65535 - 20)
    # An 802.1ad (provider) tag does not select the link's VLAN, even if it has the same ID.
    tap.write(virtio_header() + bytes(hypervisor.header / Dot1AD(vlan=7) / udp(to_peer(4))))
    whole = unfinished(hypervisor.header / Dot1Q(vlan=7, prio=3) / to_peer(6) / TCP(**PORTS, flags="A") / payload, 1000)
    assert hypervisor.forwards(whole, 66) == [
        after_a_hop(to_peer(6) / TCP(**PORTS, flags="A", seq=offset) / payload[offset : offset + 1000])
        for offset in range(0, len(payload), 1000)
    ]
    assert gateway.counted("drops") == {"unknown_vlan": 1}


def test_linux_gets_finished_packets_too(gateway, hypervisor, family):
    header = hypervisor.header / ip(family, HOST[family], GATEWAY_ETHERNET[family]) / UDP(**PORTS)
    hypervisor.tap.write(unfinished(header / noise(100)))
    assert gateway.twins["eth1"].receive() == GATE + b"\0" + bytes(header / noise(100))[6:]


def test_what_cannot_be_finished_is_counted(gateway, hypervisor):
    header = hypervisor.header / to_peer(4)
    segment = bytes(header / TCP() / noise(3000))
    for data in (
        virtio_header(NEEDS_CHECKSUM, TCP_IPV4, 1000, 38, 16) + segment,
        virtio_header(NEEDS_CHECKSUM, UDP_SEGMENTS, 1000, 34, 6) + segment,
        virtio_header(NEEDS_CHECKSUM, TCP_IPV4, 1000, 34, 16) + segment[:-1],
        virtio_header() + bytes(header / TCP() / noise(20000)),
        unfinished(header / TCP() / noise(30000), 10000),
        virtio_header(NEEDS_CHECKSUM, TCP_IPV4, 1000, 34, 16) + segment + bytes(64000),
    ):
        hypervisor.tap.write(data)
    assert hypervisor.forwards(virtio_header() + bytes(header / UDP(**PORTS))) == [
        after_a_hop(to_peer(4) / UDP(**PORTS))
    ]
    assert gateway.counted("drops") == {"bad_offload": 3, "oversized_frame": 3}


def test_a_full_ring_is_counted(gateway, hypervisor):
    frame, sent = virtio_header() + bytes(Ether(src=HOST_MAC, dst=HOST_MAC) / udp(to_peer(4))), 2000
    gateway.process.send_signal(signal.SIGSTOP)
    try:
        os.waitpid(gateway.process.pid, os.WUNTRACED)
        for _ in range(sent):
            hypervisor.tap.write(frame)
    finally:
        gateway.process.send_signal(signal.SIGCONT)
    missed = gateway.counters()["links"]["eth1"]["rx_missed"]
    wait_for(lambda: gateway.counted("drops") == {"other_host": sent - missed}, "the others to be read")
    assert 0 < missed < sent


@pytest.fixture
def hosts(gateway):
    """Creates two Linux hosts as network namespaces, each behind a veth with its default offloads.

    Yields a context manager that enters either of them.
    """
    namespaces = []

    @contextlib.contextmanager
    def inside(side):
        with own_network():
            os.setns(namespaces[side], os.CLONE_NEWNET)
            yield

    for side, (name, nic) in enumerate(zip(("eth1", "ib1"), NICS, strict=True)):
        own = {4: f"198.18.{side}.2", 6: f"2001:db8:{side}::2"}
        with own_network():
            namespaces.append(os.open("/proc/thread-self/ns/net", os.O_RDONLY))
            near = f"{nic.shared_netdev_name} netns {gateway.process.pid}"
            sh(f"ip link add far address {HOST_MAC} type veth peer {near}")
            sh("ip link set far up")
            mac = add_link(gateway, name, nic)
            sh(f"""
                ip address add {own[4]}/24 dev far; ip address add {own[6]}/64 dev far nodad
                for router in 198.18.{side}.1 2001:db8:{side}::1; do
                    ip neighbour add $router lladdr {mac} dev far; ip route add default via $router
                done""")
        gateway.set_routes({"to": f"{own[4]}/32", "link": name}, {"to": f"{own[6]}/128", "link": name})
        gateway.set_neighbours(name, own.values(), HOST_MAC, 1500)
    yield inside
    for name, nic, namespace in zip(("eth1", "ib1"), NICS, namespaces, strict=True):
        gateway.call("RemoveLink", name=name)
        with beside(gateway):
            sh(f"ip link delete {nic.shared_netdev_name}")
        os.close(namespace)


def transfer(hosts, address):
    """Sends bulk TCP to the second host, and then UDP that the sender has not segmented (UDP GSO)."""
    payload, domain = noise(4 << 20), socket.AF_INET6 if ":" in address else socket.AF_INET
    with contextlib.ExitStack() as stack:
        sockets = []
        for side in 0, 1:
            with hosts(side):
                sockets += (socket.socket(domain, kind) for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM))
        client, sender, server, receiver = map(stack.enter_context, sockets)
        for each in sockets:
            each.settimeout(DEADLINE)
        server.bind((address, 0))
        server.listen()
        client.connect(server.getsockname())
        with server.accept()[0] as accepted, accepted.makefile("rb") as stream, ThreadPoolExecutor() as background:
            accepted.settimeout(DEADLINE)
            background.submit(client.sendall, payload)
            assert stream.read(len(payload)) == payload

        receiver.bind((address, 0))
        sender.setsockopt(socket.SOL_UDP, UDP_SEGMENT, 1000)
        sender.sendto(payload[:20000], receiver.getsockname())
        assert [receiver.recv(2000) for _ in range(20)] == [payload[at : at + 1000] for at in range(0, 20000, 1000)]


def test_bulk_traffic_crosses_between_hosts_that_offload(gateway, hosts):
    transfer(hosts, "198.18.1.2")
    with beside(gateway):
        sh("; ".join(f"ip link set {nic.shared_netdev_name} {state}" for nic in NICS for state in ("down", "up")))
    transfer(hosts, "2001:db8:1::2")
    # TCP would get through in the end even if all its large frames were lost.
    assert not gateway.counted("drops").keys() & {"truncated", "oversized_frame", "bad_offload", "tcp_bad_checksum"}


def test_an_interface_that_is_replaced_by_another_of_its_name_is_reported_as_removed(gateway):
    create = f"ip link add {NICS[0].shared_netdev_name} type veth peer name far; ip link set far up"
    with beside(gateway):
        sh(create)
    add_link(gateway, "eth1", NICS[0])
    with beside(gateway):
        sh(f"ip link delete far; {create}; ip link set {NICS[0].shared_netdev_name} up")
    try:
        wait_for(lambda: gateway.link("eth1").get("failure") == "removed", "the dataplane to notice")
        assert not gateway.link("eth1")["up"]
    finally:
        gateway.call("RemoveLink", name="eth1")
        with beside(gateway):
            sh("ip link delete far")


def test_pause_is_asked_of_the_kernels_driver(gateway, tap):
    add_link(gateway, "eth1", NICS[0])
    assert gateway.call("SetPause", link="eth1", pause="off") == {"pause_error": "Operation not supported"}
