"""Measures where Linux's own TCP settles under a rate. Its two hosts are network namespaces on AF_PACKET links."""

import contextlib
import os
import socket
import subprocess
import threading
import time
from pathlib import Path

from appliance.hardware.nic_survey import Nic
from appliance.policy.binding import Binding
from tests.support.dataplane.network import HOST_MAC
from tests.support.dataplane.process import Dataplane, create_twins, ip_batch, own_network, wait_for

from .ours import LOG, PROGRAM

RATE, SETTLING, RUN = 200 * 10**6, 1.5, 4.0
LINKS = "eth0", "eth1"
NICS = [Nic(f"0000:00:0{slot}.0", 1, None, None, None, None, Binding.AF_PACKET) for slot in (1, 2)]
_CHUNK = bytes(1 << 16)


class Hosts:
    """A dataplane between two hosts. `sockets` has a TCP socket of each."""

    def __init__(self, directory, uses_ecn):
        with own_network(), LOG.open("a") as log:
            create_twins(*LINKS)
            self.dataplane = Dataplane([PROGRAM], directory, {}, {}, 1, log)
        self.sockets = []
        try:
            for side in 0, 1:
                self._add_host(side, uses_ecn)
        except BaseException:
            self.stop()
            raise

    def _add_host(self, side, uses_ecn):
        call, link, near = self.dataplane.call, LINKS[side], NICS[side].shared_netdev_name
        own, router, pid = f"198.18.{side}.2", f"198.18.{side}.1", self.dataplane.process.pid
        with own_network():
            ip_batch([f"link add far address {HOST_MAC} type veth peer {near} netns {pid}", "link set far up"])
            with own_network(), Path(f"/proc/{pid}/ns/net").open() as theirs:
                os.setns(theirs.fileno(), os.CLONE_NEWNET)
                ip_batch([f"link set {near} arp off up"])
            mac = call("AddLink", name=link, kind="ethernet", device=NICS[side].device)["link"]["mac"]
            ip_batch([f"address add {own}/24 dev far", f"neighbour add {router} lladdr {mac} dev far"])
            ip_batch([f"route add default via {router}"])
            subprocess.run(["sysctl", "-q", f"net.ipv4.tcp_ecn={uses_ecn:d}"], check=True)
            self.sockets.append(socket.socket())
        wait_for(lambda: all(each["up"] for each in call("GetState")["links"]), "the link")
        call("UpdateRoutes", set=[{"to": f"{own}/32", "type": "forward", "link": link}])
        call("UpdateNeighbours", set=[{"link": link, "address": own, "mac": HOST_MAC, "mtu": 1500}])

    def stop(self):
        for each in self.sockets:
            each.close()
        self.dataplane.stop()


def _send(client):
    with contextlib.suppress(OSError):
        while True:
            client.sendall(_CHUNK)


def _receive_for(connection, seconds):
    """Returns the bits a second that arrive."""
    start, size = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        size += len(connection.recv(1 << 20))
    return 8 * size / elapsed


def tcp_settles(field, uses_ecn):
    hosts = field.start(Hosts, uses_ecn)
    hosts.dataplane.call("SetSharing", links=[{"name": LINKS[1], "rate": RATE}])
    client, server = hosts.sockets
    client.setsockopt(socket.SOL_TCP, socket.TCP_CONGESTION, b"cubic")
    server.bind(("198.18.1.2", 0))
    server.listen()
    client.connect(server.getsockname())
    with server.accept()[0] as connection:
        connection.settimeout(RUN)
        threading.Thread(target=_send, args=[client], daemon=True).start()
        _receive_for(connection, SETTLING)
        ratio = _receive_for(connection, RUN) * 1500 / client.getsockopt(socket.SOL_TCP, socket.TCP_MAXSEG) / RATE
    [counts] = hosts.dataplane.call("GetSharing")["links"]
    text = f"CUBIC gets {ratio:.2f} of the rate; {counts['marked_out']} marked, {counts['dropped_out']} dropped"
    return text, ratio >= 0.9
