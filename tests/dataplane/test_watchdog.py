"""Tests how the dataplane's main thread behaves when it gets too little CPU time."""

import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from scapy.layers.inet6 import ICMPv6ND_NS, IPv6
from scapy.layers.l2 import ARP, Ether

from tests.support.dataplane.gateway import ONE_WORKER, Gateway
from tests.support.dataplane.network import HOST_MAC
from tests.support.dataplane.packets import EVERYONE, GATEWAY_ETHERNET, HOST, ip, udp
from tests.support.dataplane.process import DEADLINE
from tests.support.dataplane.rig import start_rig

PULSE, FRAME = b"WATCHDOG=1", b"FRAME=1"


@pytest.fixture
def systemd(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(DEADLINE)
        yield systemd


@pytest.fixture
def rig(tmp_path, systemd):
    rig = start_rig(tmp_path, *ONE_WORKER, "SLOW_TWINS", NOTIFY_SOCKET=systemd.getsockname(), WATCHDOG_USEC="4000000")
    yield rig
    systemd.close()  # Otherwise the dataplane would block on the full socket.
    assert rig[0].stop() == 0


def read_frames(systemd, count):
    """Returns the messages that systemd receives until `count` frames have been written to twins."""
    messages = []
    while messages.count(FRAME) < count:
        messages.append(systemd.recv(100))
    return messages


def test_a_main_loop_that_was_held_up_reports_at_its_next_turn(rig, systemd):
    dataplane, *_ = rig
    while systemd.recv(100) != PULSE:
        pass
    dataplane.process.send_signal(signal.SIGSTOP)
    time.sleep(1.1)  # This pause is the injected fault. The test is not waiting for anything.
    dataplane.process.send_signal(signal.SIGCONT)
    for _ in range(5):  # The main loop runs once after each call.
        dataplane.call("GetState")
    systemd.setblocking(False)
    assert systemd.recv(100) == PULSE


def test_it_reports_while_it_works_through_a_backlog(rig, systemd):
    """A flood on a busy CPU keeps the main thread at work for seconds, but the dataplane is still alive."""
    with ThreadPoolExecutor(1) as background:
        # Creating the Gateway writes one frame to a twin. The socket's queue is short, so a thread reads it meanwhile.
        heard = background.submit(read_frames, systemd, 1 + 15)
        gateway = Gateway(*rig)
        gateway.ethernet.send([gateway.frame(udp(ip(4, HOST[4], GATEWAY_ETHERNET[4])))] * 15)
    messages = heard.result()
    systemd.close()
    gateway.dismantle()
    second_frame = messages.index(FRAME, messages.index(FRAME) + 1)
    assert PULSE in messages[second_frame:]


def test_a_flood_of_arp_from_strangers_delays_neither_a_neighbour_nor_nd(tmp_path):
    """Each write to a twin takes a tenth of a second here, so all frames are queued before many reach Linux."""
    rig = start_rig(tmp_path, *ONE_WORKER, "SLOW_TWINS")
    gateway, flood = Gateway(*rig), 30

    def arp_from(address):
        return Ether(src=HOST_MAC, dst=EVERYONE) / ARP(hwsrc=HOST_MAC, psrc=address, pdst=GATEWAY_ETHERNET[4])

    solicitation = IPv6(src="fe80::99", dst=GATEWAY_ETHERNET[6], hlim=255) / ICMPv6ND_NS(tgt=GATEWAY_ETHERNET[6])
    strangers = [arp_from(f"192.0.2.{100 + number}") for number in range(flood)]
    gateway.ethernet.send([*map(bytes, strangers), bytes(arp_from(HOST[4])), gateway.frame(solicitation)])
    seen = [Ether(gateway.twins["eth0"].receive()) for _ in range(flood + 2)]
    senders = [frame[ARP].psrc if ARP in frame else frame[IPv6].src for frame in seen]
    assert {HOST[4], "fe80::99"} <= {*senders[:flood]}
    gateway.dismantle()
    assert rig[0].stop() == 0
