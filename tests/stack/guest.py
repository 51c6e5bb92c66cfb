"""Runs tests in one small virtual machine, on the image's kernel, if the host's kernel lacks a feature that they need.

A test says what it needs with `@pytest.mark.needs("vrf")`. With LAB_STACK_GUEST=1, all tests run in the guest.
"""

import functools
import importlib
import json
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from _pytest.reports import TestReport

from tests.lab import kvm
from tests.lab.paths import BUILT, CHECKOUT
from tests.lab.qemu import processor

_RULES = """
table netdev probe { chain c { type filter hook egress device lo priority 0; }; }
table inet probe {
    ct helper h { type "tftp" protocol udp; }
    chain c { type nat hook input priority 0; fib daddr type local log group 1 limit rate 1/second reject; }
}"""
# Each command succeeds if the kernel has that feature. Every test needs the feature "stack".
_PROBES = {
    "stack": f"ip tuntap add probe mode tap && nft {shlex.quote(_RULES)}",
    "NAT helpers": "grep -q nf_nat_tftp /proc/kallsyms && grep -q nf_nat_ftp /proc/kallsyms",
    "sessions": "ip link add switch type bridge && ip link add type veth && conntrack -L"
    " && test -e /proc/sys/net/netfilter/nf_conntrack_events",
    "a kernel of its own": "false",
    "vrf": "ip link add probe type vrf table 1",
    "unusual routes": "ip link set lo up && ip route add 192.0.2.0/24 encap ip id 1 dst 192.0.2.1 dev lo"
    " && ip route add 2001:db8::/32 from 2001:db8::/32 dev lo",
}
_REPORTS = "STACK_REPORTS"  # This variable is set only in the guest, and names the file for the test reports.
_SECONDS_EACH = 600
# An emulated guest's clock then advances by a nanosecond for each instruction, or in real time while the guest is idle.
# So a busy host neither makes VRRP miss its adverts, nor changes what work seems to cost.
_STEADY_CLOCK = "-icount", "shift=0"


@functools.cache
def _kernel_has(feature):
    return subprocess.run(["unshare", "--net", "sh", "-c", _PROBES[feature]], capture_output=True).returncode == 0  # noqa: PLW1510


def needs_guest(item):
    if _REPORTS in os.environ or not item.path.is_relative_to(Path(__file__).parent):
        return False
    features = ["stack", *(feature for mark in item.iter_markers("needs") for feature in mark.args)]
    return os.environ.get("LAB_STACK_GUEST") == "1" or not all(map(_kernel_has, features))


def pass_to_host(report):
    if _REPORTS in os.environ:
        with Path(os.environ[_REPORTS]).open("a") as file:
            print(json.dumps(report._to_json()), file=file)


def run_there_if_need_be(item):
    """Reports the guest's results as if the test had run here."""
    if not needs_guest(item):
        return None
    reports, console = _run_guest(tuple(each.nodeid for each in item.session.items if needs_guest(each)))
    own = [each for each in reports if each.nodeid == item.nodeid]
    if not own or own[-1].when != "teardown":
        own = [TestReport(item.nodeid, item.location, {}, "failed", f"The guest did not finish it:\n{console}", "call")]
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for report in own:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


@functools.cache
def _run_guest(tests):
    """Runs the tests in the guest, and returns their reports and the end of the console's output.

    The guest boots from the disk of the lab's hosts, and runs pytest in this build root, which it sees read-only. It
    has one CPU, because the emulator spends far more time on keeping two in step than the tests would gain.
    """
    # Importing the daemon here caches its bytecode, which the guest cannot write.
    importlib.import_module("tests.support.stack.daemon")
    subprocess.run(["make", "--silent", "build/lab/hosts.img"], cwd=CHECKOUT, check=True)
    with tempfile.TemporaryDirectory() as directory:
        share, reports = Path(directory), Path(directory) / "reports"
        kept = [
            f"{name}={value}"
            for name, value in os.environ.items()
            if name.startswith(("PYTHON", "FUZZ_", "LAB_SEED", "LANG"))
        ]
        pytest = ["python3", "-m", "pytest", "-p", "no:cacheprovider", "-m", "", *tests]
        kept += ["PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", f"{_REPORTS}=/mnt/reports"]
        (share / "checkout").write_text(str(CHECKOUT))
        (share / "command").write_text(shlex.join(["env", *kept, *pytest]))
        reports.touch()
        command = shlex.split(f"""
            qemu-system-x86_64 -name stack -machine q35 {processor()} -smp 1 -m 3G -nodefaults -display none -no-reboot
            -serial file:console -device virtio-rng-pci
            -append 'console=ttyS0 quiet mitigations=off norandmaps panic=-1'
            -virtfs local,path=.,mount_tag=share,security_model=none
            -virtfs local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap""")
        command += () if kvm.is_wanted_and_works() else _STEADY_CLOCK
        tools = f"local,path={Path(__file__).with_name('tools')},mount_tag=tools,security_model=none,readonly=on"
        command += ["-virtfs", tools, "-kernel", f"{BUILT}/vmlinuz", "-initrd", f"{BUILT}/initrd.img"]
        command += ["-drive", f"file={BUILT}/hosts.img,format=raw,if=virtio,snapshot=on"]
        patience = _SECONDS_EACH * len(tests) + int(os.environ.get("FUZZ_SECONDS", "0"))
        subprocess.run(command, cwd=share, check=True, timeout=patience)
        found = [TestReport._from_json(json.loads(line)) for line in reports.read_text().splitlines()]
        return found, (share / "console").read_text(errors="replace")[-4000:]
