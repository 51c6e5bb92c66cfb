"""Simulates the gateway's surroundings: hosts on both networks, its partner, and stand-ins for FRR and lldpd."""

import contextlib
import json
import os
import select
import socket
import struct
import threading
from ipaddress import ip_address
from pathlib import Path

from tests.released.machine import add_program
from tests.support.daemon.fabric import gid
from tests.support.dataplane.process import own_network
from tests.support.dataplane.wires import MESSAGE_MAX, Message
from tests.support.system import open_tap, sh

NEAR, BESIDE, PEER = "192.0.2.10", "192.0.2.11", "198.51.100.11"
_PARTNER = b'{"name":"partner","roles":{"51":"master"},"settings":{},"hosts":[]}', ("224.0.0.18", 9471)
_INTERVAL = 0.05
_SESSION = {"remoteAs": 64496, "state": "Established", "peerUptimeMsec": 7000, "pfxRcd": 3, "pfxSnt": 1}
_SWITCH = {"name": "eth0", "chassis": [{"name": [{"value": "switch"}]}], "port": [{"id": [{"value": "swp1"}]}]}


@contextlib.contextmanager
def repeating(step, interval=0):
    """Calls `step` repeatedly in a thread of its own, until the `with` block ends."""
    is_over = threading.Event()

    def repeat():
        while not is_over.wait(interval):
            step()

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


@contextlib.contextmanager
def ethernet_host(services):
    """Connects a real Linux host with the addresses NEAR and BESIDE, and yields a UDP socket on it.

    The host also plays the partner, which is the master of redundancy group 51.
    """
    with own_network():
        tap, udp = open_tap("far"), socket.socket(type=socket.SOCK_DGRAM)
        sh(f"ip address add {NEAR}/24 dev far && ip address add {BESIDE}/24 dev far && ip link set far up")
        sh("ip route add default via 192.0.2.1 && ip route add 224.0.0.0/4 dev far")
    wire = services.ethernet.queues[0].near

    def carry():
        ready, _, _ = select.select([tap, wire], [], [], _INTERVAL)
        if tap in ready:
            services.ethernet.send([os.read(tap, MESSAGE_MAX)])
        if wire in ready:
            os.write(tap, wire.recv(MESSAGE_MAX))

    with udp, os.fdopen(tap), repeating(carry), repeating(lambda: udp.sendto(*_PARTNER), _INTERVAL):
        yield udp


def announce_peer(services):
    """Sends an ARP request from the host PEER on the fabric, so that the gateway learns of that host."""
    [qpn] = (link["ports"][0]["qpn"] for link in services.dataplane.call("GetState")["links"] if link["name"] == "ib0")
    sender = b"\x80\0\0\x50" + gid(11).packed + ip_address(PEER).packed
    arp = struct.pack("!HHBBH", 32, 0x800, 20, 4, 1) + sender + bytes(20) + ip_address("198.51.100.1").packed
    ends = {"source_gid": str(gid(11)), "destination_gid": "ff12::1"}
    services.infiniband.send([Message(qpn, b"\x08\x06\0\0" + arp, 0x50, lid=11, **ends)])


@contextlib.contextmanager
def other_services():
    """Simulates an FRR that has a BGP session with 192.0.2.254, and an lldpd that hears a switch."""
    summary = json.dumps({"default": {"ipv4Unicast": {"peers": {"192.0.2.254": _SESSION}}}})
    add_program("vtysh", f"echo '{summary}'")
    add_program("lldpd", "")
    add_program("lldpcli", f"echo '{json.dumps({'lldp': [{'interface': [_SWITCH]}]})}'")
    Path("/run/frr").mkdir()

    def answer():
        with contextlib.suppress(TimeoutError, ConnectionError), vty.accept()[0] as asker:
            asker.recv(100)
            asker.sendall(summary.encode() + bytes(4))

    with socket.create_server("/run/frr/bgpd.vty", family=socket.AF_UNIX) as vty:
        vty.settimeout(_INTERVAL)
        with repeating(answer):
            yield
