"""DPDK's own sample router, built from Debian's package, between two of the same Ethernet ports."""

import os
import signal
import subprocess
from pathlib import Path

from tests.dataplane.network import HOST_MAC
from tests.dataplane.packets import after_a_hop, ethertype_of, mac_bytes
from tests.dataplane.process import BUILD, DPDK_OPTIONS, wait_for

from .cases import FAR_PREFIX, NEAR_PREFIX
from .load import Load, Source
from .ours import DEVICES

SOURCES = Path("/usr/share/dpdk/examples/l3fwd")
PROGRAM = BUILD / "l3fwd"
LOOKUPS = ("lpm", "fib")


def build():
    if PROGRAM.exists():
        return
    print("Building l3fwd", flush=True)
    flags = subprocess.check_output(["pkgconf", "--cflags", "--libs", "libdpdk"], text=True).split()
    options = ["-O3", "-flto=auto", "-DALLOW_EXPERIMENTAL_API", f"-I{SOURCES.parent / 'common'}"]
    # The route parsers are included by other files.
    sources = [path for path in SOURCES.glob("*.c") if not path.stem.endswith("route_parse")]
    subprocess.run(["cc", *options, "-o", PROGRAM, *sources, *flags], check=True)


class L3fwd:
    """It polls without pause, so it is kept stopped except while it is measured."""

    def __init__(self, directory, lookup):
        self.name = f"l3fwd {lookup}"
        self.load = Load()
        rules = []
        for family in 4, 6:
            path = directory / f"routes{family}"
            path.write_text(f"R{NEAR_PREFIX[family]} 0\nR{FAR_PREFIX[family]} 1\n")
            rules.append(f"--rule_ipv{family}={path}")
        cpu = max(os.sched_getaffinity(0))  # as our worker
        dpdk = [*DPDK_OPTIONS, "--no-shconf", f"--lcores=0@{cpu}", "--vdev=net_null0", "--vdev=net_null1"]
        own = ["-p3", "--config=(0,0,0),(1,0,0)", f"--lookup={lookup}", f"--eth-dest=1,{HOST_MAC}", *rules]
        self.process = subprocess.Popen(
            [PROGRAM, *dpdk, "--", "--relax-rx-offload", *own],
            env={"LD_PRELOAD": str(DEVICES), "LOAD_PAGE": str(self.load.descriptor), "RUNTIME_DIRECTORY": directory},
            pass_fds=[self.load.descriptor],
            stdout=subprocess.DEVNULL,
        )
        self.load.page.exit_port, self.load.page.exit_mac[:] = 1, mac_bytes(HOST_MAC)

    def measure(self, case):
        packet, page = case.packet(outward=True), self.load.page
        # l3fwd leaves the IPv6 hop limit alone.
        self.load.describe(packet, after_a_hop(packet) if case.family == 4 else packet, ethertype_of(packet))
        self.process.send_signal(signal.SIGCONT)
        sent, page.source = page.sent, Source.ETHERNET
        wait_for(lambda: page.sent > sent, self.name)
        rate = self.load.measure(Source.ETHERNET)
        self.process.send_signal(signal.SIGSTOP)
        return rate

    def stop(self):
        self.process.kill()
        self.process.wait()
