"""Runs DPDK's router grout, from the root that `make bench-grout` builds. It gets our neighbours and routes."""

import re
import signal
import subprocess
from ipaddress import ip_network

from tests.support.dataplane.network import HOST_MAC
from tests.support.dataplane.packets import mac_bytes
from tests.support.dataplane.process import BUILD, cpus_for, wait_for

from .cases import SMALL_MTU
from .packets import after_a_hop, destination_of
from .peers import Program
from .tables import HOST, OWN_ON_ETHERNET, OWN_ON_INFINIBAND

ROOT = BUILD / "grout"
DEVICE = "/opt/libgrout_device.so"  # This path is within that root.
ENTER = 'for each in dev proc sys; do mount --rbind /$each "$0/$each"; done; exec chroot "$0" "$@"'
SIZES = {"GROUT_MEMPOOL_CHUNK_SIZE": 16383, "GROUT_MAX_ROUTES": 131072}
BURSTS = 32, 64, 128, 256


def version():
    return subprocess.check_output(["chroot", ROOT, "dpkg-query", "-Wf", "${Version}", "grout"], text=True)


def mac_of(peer):
    return f"02:00:00:01:{peer >> 8:02x}:{peer & 255:02x}"


class Grout(Program):
    """Port 1 has the role of InfiniBand. As with l3fwd, all packets arrive on port 0."""

    def __init__(self, directory, case):
        super().__init__("grout", case)
        self._socket = f"/run/{directory.name}.sock"
        environment = SIZES | {"LD_PRELOAD": DEVICE, "LOAD": self.load.descriptor}
        command = [
            *("taskset", "-c", ",".join(map(str, cpus_for(1)))),
            *("unshare", "--mount", "--net", "sh", "-ec", ENTER, ROOT),
            *("env", "-i", *(f"{name}={value}" for name, value in environment.items())),
            # -t does without hugepages, and `-M :0` turns off the metrics listener.
            *("/usr/bin/grout", "-t", "-p", "-M", ":0", "-u", "2100", "-s", self._socket, "--", "--no-pci"),
        ]
        self.process = subprocess.Popen(command, pass_fds=[self.load.descriptor], stdout=subprocess.DEVNULL)
        try:
            wait_for(lambda: self.process.poll() is not None or (ROOT / self._socket[1:]).exists(), "grout", 0.05)
            self._run(self._tables(case.tables, case.family))
            self.load.offer(case.packets)
            self._set_burst(max(BURSTS, key=self._rate_with_burst))
        except BaseException:
            self.stop()
            raise

    def _run(self, commands):
        self.process.send_signal(signal.SIGCONT)
        command = ["chroot", ROOT, "grcli", "-e", "-p", "-s", self._socket]
        answer = subprocess.check_output(command, input="\n".join(commands), text=True)
        self.process.send_signal(signal.SIGSTOP)
        return answer

    def _set_burst(self, size):
        self._run([f"graph config set vector-max {size} rx-burst-max {size}"])

    def _rate_with_burst(self, size):
        self._set_burst(size)
        return max(self.measure() for _ in range(2))

    def _tables(self, tables, family):
        for port, addresses in enumerate([OWN_ON_ETHERNET, OWN_ON_INFINIBAND]):
            yield f"interface add port p{port} devargs net_null{port} mtu {SMALL_MTU}"
            if port == 0:
                yield "interface set vrf main fib4-tbl8 4096"
            yield from (f"address add {address} iface p{port}" for address in addresses)
        # A static neighbour needs a route of its own, or grout's control thread would find it anew for each packet.
        yield f"nexthop add l3 iface p0 address {HOST[family]} mac {HOST_MAC} id 1"
        yield f"route add {ip_network(HOST[family])} via id 1"
        for peer in range(tables.peers):
            address = tables.peer_address(family, peer)
            yield f"nexthop add l3 iface p1 address {address} mac {mac_of(peer)} id {2 + peer}"
            if not tables.routes:
                yield f"route add {ip_network(address)} via id {2 + peer}"
        for number in range(tables.routes):
            yield f"route add {tables.route(family, number)} via id {2 + tables.peer_of_route(number)}"

    def measure(self):
        rate = super().measure()
        assert not re.search(r"(?m)^ip6?_hold ", self._run(["stats show"])), "grout's control thread has sent packets"
        return rate

    def is_right(self, sample):
        case, packet = self.case, sample.packet
        mac = mac_of(case.peers_by_destination[destination_of(packet)]) if case.to_infiniband else HOST_MAC
        way = sample.queue, bytes(sample.link_header[:6])
        return way == (int(case.to_infiniband), mac_bytes(mac)) and case.is_right(packet, after_a_hop)

    def stop(self):
        super().stop()
        (ROOT / self._socket[1:]).unlink(missing_ok=True)
