"""Runs each libFuzzer target, either briefly with a fixed seed or, under `make fuzz`, for FUZZ_SECONDS.

An input that fails is kept in build/fuzz/, beside the corpora of the long runs.
"""

import os
import struct
import subprocess

from tests.support.dataplane.gateway import ONE_WORKER, Gateway
from tests.support.dataplane.more_links import add_partition, add_vlan
from tests.support.dataplane.network import BRIDGE_MAC, HOST_MAC
from tests.support.dataplane.process import BUILD, wait_for
from tests.support.dataplane.rig import start_rig

from . import seeds

SECONDS = int(os.environ.get("FUZZ_SECONDS", "0"))


class Fuzzer:
    def __init__(self, name, directory, runs):
        kept = BUILD / "fuzz" / name
        kept.mkdir(parents=True, exist_ok=True)
        self.seeds = directory / "seeds"
        self.seeds.mkdir()
        extent = [f"-max_total_time={SECONDS}", kept] if SECONDS else [f"-runs={runs}", "-seed=1"]
        options = [
            f"-artifact_prefix={kept}-",
            "-max_len=4200",
            "-rss_limit_mb=4096",
            "-detect_leaks=0",
            "-timeout=120",
        ]
        self.command = [BUILD / "dataplane-fuzzed" / f"fuzz-{name}", *options, *extent, self.seeds]

    def sow(self, inputs):
        for number, data in enumerate(inputs):
            (self.seeds / str(number)).write_bytes(bytes(data))


def run_alone(fuzzer, inputs):
    fuzzer.sow(inputs)
    return subprocess.call(fuzzer.command)


def test_tcp_options(tmp_path):
    assert run_alone(Fuzzer("tcp_options", tmp_path, 300_000), seeds.segments()) == 0


def test_arp_and_nd(tmp_path):
    assert run_alone(Fuzzer("resolution", tmp_path, 200_000), [*seeds.resolutions()[0], *seeds.resolutions()[1]]) == 0


def test_unfinished_frames(tmp_path):
    assert run_alone(Fuzzer("unfinished", tmp_path, 100_000), seeds.unfinished_frames()) == 0


def host(fuzzer, directory):
    return Gateway(*start_rig(directory, *ONE_WORKER, host=[*fuzzer.command, "-ignore_remaining_args=1"]))


def run_hosted(gateway, qpns):
    gateway.watcher.socket.close()
    gateway.output()
    wires = gateway.ethernet.queues[0].near, gateway.infiniband.near
    for wire in wires:
        wire.setblocking(True)
    gateway.process.communicate(struct.pack("2i4I", *(wire.fileno() for wire in wires), *qpns))
    return gateway.process.returncode


def test_ethernet_and_ipoib_input(tmp_path):
    """Fuzzes two routed links with `mss: translate` and a multicast group, and a bridge of a VLAN and a partition."""
    fuzzer = Fuzzer("packets", tmp_path, 3000)
    gateway = host(fuzzer, tmp_path)
    gateway.call("SetOptions", mss="translate")
    gateway.call("AddLink", name="br0", kind="bridge", mac=BRIDGE_MAC)
    gateway.call("SetLink", name="br0", mtu=9000, ipv4_source="203.0.113.1", learn_groups=True)
    add_vlan(gateway, bridge="br0")
    qpn, peer = add_partition(gateway, bridge="br0")
    gateway.set_routes(*({"to": prefix, "link": "br0"} for prefix in ("203.0.113.0/24", "2001:db8:f::/48")))
    gateway.set_neighbours("br0", [seeds.BRIDGED[4]], peer.mac, 4092)
    gateway.set_neighbours("br0", [seeds.BRIDGED[6]], HOST_MAC, 9000)
    judged = {"one": {"links": ["eth0"]}, "other": {"links": ["br0"], "within": ["2001:db8:f::/48"]}}
    gateway.call("SetNetfilter", punt_filters=[judged])
    everywhere = ["eth0", "ib0", "eth1", "ib1"]
    gateway.call("SetListeners", group=seeds.GROUP, links=everywhere, routed=everywhere)
    wait_for(lambda: {*gateway.link("br0")["members"].values()} == {"open"}, "the bridge to open")
    connection = gateway.accept_connection(gateway.peer)
    fuzzer.sow(seeds.packets(gateway))
    assert run_hosted(gateway, [gateway.qpn, connection.qpn, qpn, connection.qpn]) == 0


def test_the_control_socket(tmp_path):
    fuzzer = Fuzzer("control", tmp_path, 3000)
    gateway = host(fuzzer, tmp_path)
    fuzzer.sow(seeds.calls(gateway))
    assert run_hosted(gateway, [0] * 4) == 0
