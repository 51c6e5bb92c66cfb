"""Runs the real dnsmasq as its unit would, and plays its clients."""

import contextlib
import os
import re
import shlex
import struct
import subprocess
from ipaddress import ip_address

from tests.support.dataplane.process import BUILD
from tests.support.stack.packets import udp

COOKIE = bytes([99, 130, 83, 99])
REQUEST, REPLY = 1, 2
DISCOVER, OFFER, SELECT, ACK = 1, 2, 3, 5


@contextlib.contextmanager
def dnsmasq(gateway, vrf=None):
    """Runs dnsmasq with the files that applianced has written for it, and yields the file of its leases."""
    unit = "appliance-dnsmasq" + f"@{vrf}" * bool(vrf)
    written, config, leases, log = (gateway.directory / f"{unit}.{x}" for x in ("conf", "copy", "leases", "log"))
    gateway.wait_for(written.exists, "dnsmasq's config")
    config.write_text(re.sub("leasefile=.*", f"leasefile={leases}", written.read_text()))
    settings = shlex.split((gateway.directory / f"{unit}.env").read_text(), comments=True)
    environment = os.environ | dict(each.split("=") for each in settings)
    environment["LD_PRELOAD"] = str(BUILD / "dataplane/appliance-confine.so")
    # Without --no-daemon, dnsmasq would change to a user that the test's namespace lacks.
    command = ["dnsmasq", "--no-daemon", "--no-ping", f"--conf-file={config}"]
    with log.open("w") as errors, subprocess.Popen(command, env=environment, stderr=errors) as process:
        try:
            gateway.wait_for(lambda: "started" in log.read_text() or process.poll(), "dnsmasq")
            assert process.poll() is None
            yield leases
        finally:
            process.kill()  # It would not end while it waits for a server over TCP.
            print(log.read_text())


def bootp(operation, client, kind, offered="0.0.0.0", relay="0.0.0.0", options=None):
    addresses = bytes(4) + ip_address(offered).packed + bytes(4) + ip_address(relay).packed
    hardware = (1, 6, client.link_address) if client.segment.is_ethernet else (32, 0, b"")
    fixed = struct.pack("!4BIHH", operation, *hardware[:2], 0, 0x1234, 0, 0x8000) + addresses
    options = {53: bytes([kind]), 55: bytes([3, 6]), 61: b"\xff" + client.link_address} | (options or {})
    packed = b"".join(bytes([code, len(value)]) + value for code, value in options.items())
    return fixed + hardware[2].ljust(208, b"\0") + COOKIE + (packed + b"\xff").ljust(60, b"\0")


def options_of(message):
    found, rest = {}, message[240:]
    while rest[0] != 255:
        found[rest[0]], rest = rest[2 : 2 + rest[1]], rest[2 + rest[1] :]
    return found


def provoke(gateway, host, packet, segment, port, to_all=False):
    """Sends the packet, and returns the first that then reaches this port on the segment."""
    arrivals, start = gateway.network.arrivals, len(gateway.network.arrivals)
    gateway.network.send(host, packet, to_all)
    return gateway.wait_for(
        lambda: [x.packet for x in arrivals[start:] if (x.segment, x.packet.port) == (segment, port)], f"port {port}"
    )[0]


def broadcast(client, kind, options=None):
    return udp("0.0.0.0", "255.255.255.255", 67, 68, payload=bootp(REQUEST, client, kind, options=options))


def offer_for(gateway, client, options=None):
    return provoke(gateway, client, broadcast(client, DISCOVER, options), client.segment, 68, to_all=True).payload


def take_lease(gateway, client, name):
    offer = offer_for(gateway, client)
    request = broadcast(client, SELECT, {50: offer[16:20], 54: options_of(offer)[54], 12: name.encode()})
    answer = provoke(gateway, client, request, client.segment, 68, to_all=True).payload
    assert options_of(answer)[53] == bytes([ACK])
    return str(ip_address(answer[16:20]))
