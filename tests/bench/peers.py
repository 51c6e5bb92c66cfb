"""Runs the programs that we compare the dataplane with: DPDK's sample router l3fwd, and the modes of baseline.c."""

import re
import shutil
import signal
import subprocess
from pathlib import Path

from tests.support.dataplane.network import HOST_MAC
from tests.support.dataplane.packets import mac_bytes
from tests.support.dataplane.process import BUILD, cpus_for

from .contender import DEVICES, Contender
from .load import Source
from .packets import after_a_hop, with_ipv4_checksum
from .tables import ETHERNET_PREFIX, INFINIBAND_PREFIX

EXAMPLES = Path("/usr/share/dpdk/examples")
L3FWD = BUILD / "l3fwd/l3fwd"
LPM_SIZES = {"IPV4_L3FWD_LPM_MAX_RULES": 65536, "IPV4_L3FWD_LPM_NUMBER_TBL8S": 1024, "IPV6_L3FWD_LPM_MAX_RULES": 65536}
FIRST_QPN = 0x100  # The in-memory adapter gives this number to its first queue pair.


def build_l3fwd():
    """Builds l3fwd from the source in Debian's package. The only change is that its tables are larger."""
    if L3FWD.exists():
        return
    print("Building l3fwd", flush=True)
    shutil.copytree(EXAMPLES / "l3fwd", L3FWD.parent, dirs_exist_ok=True)
    lpm = L3FWD.with_name("l3fwd_lpm.c")
    for name, size in LPM_SIZES.items():
        lpm.write_text(re.sub(f"#define {name} .*", f"#define {name} {size}", lpm.read_text()))
    flags = subprocess.check_output(["pkgconf", "--cflags", "--libs", "libdpdk"], text=True).split()
    options = ["-O3", "-flto=auto", "-DALLOW_EXPERIMENTAL_API", f"-I{EXAMPLES / 'common'}"]
    # Other source files include the route parsers, so those must not be compiled separately.
    sources = [path for path in L3FWD.parent.glob("*.c") if not path.stem.endswith("route_parse")]
    subprocess.run(["cc", *options, "-o", L3FWD, *sources, *flags], check=True)


class Program(Contender):
    """Runs a program that we compare with.

    It busy-polls on the same CPU as our worker, so it is kept stopped except while it is measured.
    """

    source = Source.ETHERNET

    def start(self, directory, program, arguments):
        ports = "--vdev=net_null0", "--vdev=net_null1"
        self.process = subprocess.Popen(
            [program, *self.load.dpdk_options, "--no-shconf", f"--lcores=0@{cpus_for(1)[1]}", *ports, "--", *arguments],
            env={"LD_PRELOAD": DEVICES, "LOAD": str(self.load.descriptor), "RUNTIME_DIRECTORY": directory},
            pass_fds=[self.load.descriptor],
            stdout=subprocess.DEVNULL,
        )
        self.process.send_signal(signal.SIGSTOP)
        self.load.offer(self.case.packets)

    def measure(self):
        self.process.send_signal(signal.SIGCONT)
        rate = super().measure()
        self.process.send_signal(signal.SIGSTOP)
        return rate

    def stop(self):
        self.process.kill()
        self.process.wait()


class L3fwd(Program):
    """Runs l3fwd with port 1 in the role of InfiniBand. Packets for Ethernet leave by port 0, where they came in."""

    def __init__(self, directory, case, lookup):
        super().__init__(f"l3fwd {lookup}", case.plain)
        tables = case.tables
        options = ["-p3", "--config=(0,0,0),(1,0,0)", "--relax-rx-offload", f"--lookup={lookup}"]
        for family in 4, 6:
            far = [INFINIBAND_PREFIX[family], *(tables.route(family, number) for number in range(tables.routes))]
            path = directory / f"routes{family}"
            path.write_text(f"R{ETHERNET_PREFIX[family]} 0\n" + "".join(f"R{prefix} 1\n" for prefix in far))
            options.append(f"--rule_ipv{family}={path}")
        self.start(directory, L3FWD, [*options, *(f"--eth-dest={port},{HOST_MAC}" for port in (0, 1))])

    def is_right(self, sample):
        # l3fwd leaves the IPv6 hop limit alone, and its IPv4 checksum misses a carry.
        case, packet = self.case, sample.packet
        if case.family == 4:
            packet = with_ipv4_checksum(packet)
        way = sample.queue, bytes(sample.link_header[:6])
        forward = after_a_hop if case.family == 4 else bytes
        return way == (int(case.to_infiniband), mac_bytes(HOST_MAC)) and case.is_right(packet, forward)


class Baseline(Program):
    def __init__(self, directory, case, mode, name):
        super().__init__(name, case.plain)
        self.start(directory, BUILD / "dataplane/baseline", [mode])
        if mode == "verbs":
            self.source, self.load.shared.qpn = Source.INFINIBAND, FIRST_QPN

    def is_right(self, sample):
        return self.case.is_right(sample.packet, bytes)
