"""Runs every command and makes every call on one gateway, in states that bring out the optional keys."""

import contextlib
import os
import shutil
import subprocess
import sys
import urllib.request
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

from tests.released import gateway, site
from tests.released.machine import BUILDS, CHECKOUT, machine
from tests.released.programs import applianctl, module_of
from tests.released.site import BESIDE, NEAR, PEER
from tests.support.system import add_nic, eventually, sh, write_files

CONFIG = Path(__file__).with_name("tour.yaml").read_text()
# These links take seconds to come up or have no ports, so they are added last.
MORE_LINKS = CONFIG.replace(
    "infiniband:\n",
    """\
  eth1: {port: "0000:03:00.0", vlan: 7}
  bond0: {port: ["0000:05:00.0", "0000:05:00.1"], bond: lacp}
bridges:
  br0: {links: [eth1, ib1], addresses: [198.18.7.1/24]}
infiniband:
  ib1: {port: [memory0/1, memory0/2], pkey: 0x8001}
""",
).replace("ib0: {addresses", "ib0: {port: [memory0/1, memory0/2], addresses")
SETUP = "-y --ethernet 03:00.0 --ethernet-address 192.0.2.1/24 --infiniband-address 198.51.100.1/24 --pkey ffff"
# The counters have the names that Linux gives them in sysfs.
PORT_COUNTERS = {
    "counters": """excessive_buffer_overrun_errors link_downed link_error_recovery local_link_integrity_errors
        port_rcv_constraint_errors port_rcv_errors port_rcv_remote_physical_errors port_rcv_switch_relay_errors
        port_xmit_constraint_errors port_xmit_discards port_xmit_wait symbol_error VL15_dropped""",
    "hw_counters": "local_ack_timeout_err out_of_buffer out_of_sequence packet_seq_err rnr_nak_retry_err",
}
_ORDER = {"dry_run": False, "confirm_within": "5m", "user": "operator"}
# These calls change nothing. Each is listed with all its parameters.
QUESTIONS = {
    "Diagnose": {"source": NEAR, "destination": BESIDE, "port": "tcp/22", "vrf": "default", "since": "5m"},
    "ProbeHosts": {"hosts": NEAR, "vrf": "default"},
    "Doctor": {"since": "5m"},
    "GetStatus": {},
    "ListLinks": {},
    "ListPeers": {"target": PEER},
    "ListRoutes": {},
    "ListGroups": {},
    "ListFlows": {"hosts": NEAR, "limit": 5},
    "ListLeases": {},
    "GetCounters": {},
    "GetConfig": {"revision": 1},
    "ListRevisions": {},
    "DiffConfig": {"text": CONFIG, "file": "new.yaml", "revision": 1},
    "ListEvents": {"after": 1},
    "ListTargets": {},
    "Survey": {},
    "Selftest": {},
}


@dataclass
class Seen:
    printed: dict = field(default_factory=lambda: defaultdict(list))  # This maps each command to its results.
    replies: list = field(default_factory=list)  # This holds each call's method, parameters and reply.
    interface: str = ""  # This is the control socket's description of itself.
    metrics: str = ""

    def run(self, name, arguments="", status=0):
        self.printed[name].append(result := applianctl(f"{name} {arguments}", status))
        return result

    def call(self, method, **parameters):
        reply = gateway.call(f"appliance.control.{method}", **parameters)
        self.replies.append((method, parameters, reply))
        return reply.get("parameters", {}).get("result")


def take_tour(release):
    """Runs the tour and returns what it has seen. The DHCP leases come from the samples of `release`."""
    seen = Seen()
    with machine(), site.other_services():
        Path("tour.yaml").write_text(CONFIG)
        _add_hardware()
        shutil.copytree(release / "disks/in-service/data/var", "/var", dirs_exist_ok=True)
        with gateway.booted() as services, site.ethernet_host(services) as udp, _exporter() as scrape:
            seen.run("config apply", "tour.yaml")
            gateway.wait_until_up()
            _wait_for_neighbours(services, udp)
            seen.run("set-mtu", f"{PEER} 1500")
            _watch_traffic(seen, udp)
            _look(seen)
            seen.metrics = scrape()
            _change_by_commands(seen)
            _change_by_calls(seen)
            _make_mistakes(seen)
            _add_links(seen)
            _use_the_image(seen)
    return seen


def _add_hardware():
    sysfs = gateway.RUN / "sys"
    card = add_nic(sysfs, "0000:04:00.0", "e1000", [("eno1", "52:54:00:00:00:0a")])
    write_files(card, {"net/eno1/ifindex": 1})
    for directory, names in PORT_COUNTERS.items():
        write_files(sysfs / "class/infiniband/memory0/ports/1" / directory, dict.fromkeys(names.split(), 0))


@contextlib.contextmanager
def _exporter():
    def scrape():
        with contextlib.suppress(OSError):
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            return direct.open("http://127.0.0.1:9470/metrics").read().decode()

    command = [sys.executable, "-m", module_of("appliance-metrics"), "127.0.0.1:9470"]
    with subprocess.Popen(command, cwd=CHECKOUT) as exporter:
        try:
            yield lambda: eventually(scrape)
        finally:
            exporter.kill()


def _wait_for_neighbours(services, udp):
    def has_peer():
        site.announce_peer(services)
        udp.sendto(b"hello", (PEER, 6000))
        return any(peer["mtu"] for peer in applianctl("peers")) and applianctl("flows")

    eventually(has_peer)
    # The peer answers no ARP, so Linux would forget it during a slow tour.
    sh(f"ip neighbour replace {PEER} dev ib0 nud permanent lladdr $(ip neighbour show {PEER} dev ib0 | cut -d' ' -f3)")
    eventually(lambda: (now := gateway.status())["redundancy"][0]["partner"] and now["subnet_manager"])


def _watch_traffic(seen, udp):
    def send():
        udp.sendto(b"hello", (PEER, 6000))
        udp.sendto(b"hello", ("198.18.99.1", 6000))  # No route leads there, so the packet is dropped.

    with site.repeating(send, interval=0.005):
        seen.run("trace", "--count 2 --link eth0 --timeout 30s udp port 6000")
        seen.run("capture", "eth0 udp --write eth0.pcap --count 1 --snap-length 100 --timeout 30s")
        eventually(lambda: seen.run("top", "--interval 0.5 --count 1")["hosts"])
        eventually(lambda: seen.call("GetLoad")["hosts"])


def _look(seen):
    """Runs the commands and calls that change nothing.

    The calls run in threads alongside `diagnose`, to save time while their probes wait for answers.
    """
    with ThreadPoolExecutor(2) as threads:
        calls = [threads.submit(seen.call, method, **parameters) for method, parameters in QUESTIONS.items()]
        seen.run("diagnose", f"{NEAR} {BESIDE} --port tcp/22", status=None)
        for each in calls:
            each.result()
    for name in "status", "links", "peers", "routes", "groups", "flows", "leases", "counters", "events":
        seen.run(name)
    for key in "address", "description", "guid", "lid", "link", "mode", "mtu":
        seen.run("peers", f"--sort {key}")
    # This acts as Ctrl-C as soon as the command waits for more events.
    with patch("time.sleep", side_effect=KeyboardInterrupt):
        seen.run("events --follow", "--lines 1")
    seen.run("doctor", status=None)
    seen.run("doctor --hosts", NEAR)
    seen.run("selftest", status=1)  # It fails because the machine has no adapter.
    seen.run("support-bundle", "bundle.tar.gz")
    seen.run("config show")
    seen.run("config history")
    described = gateway.call("org.varlink.service.GetInterfaceDescription", interface="appliance.control")
    seen.interface = described["parameters"]["description"]


def _change_by_commands(seen):
    """Runs the commands that make changes. `status` runs before each confirmation, so it shows a pending change."""
    Path("new.yaml").write_text(f"{CONFIG}mss: translate\n")
    seen.run("config check", "new.yaml")
    seen.run("config diff", "new.yaml", status=1)
    for name, arguments in (
        ("config apply", "new.yaml"),
        ("config rollback", ""),
        ("config edit", ""),
        ("set-mtu", f"{PEER} 2000"),
        ("set-mode", f"{PEER} ud"),
        ("takeover", ""),
    ):
        with patch.dict(os.environ, VISUAL="echo '# edited' >>"):
            seen.run(name, f"{arguments} --confirm-within 5m")
        seen.run("status", status=None)
        seen.run("confirm")
    seen.run("set-mode", "ib0 cm --dry-run")
    seen.run("set-mtu", "ib0 auto --dry-run")
    seen.run("drain")
    seen.run("undrain")
    seen.run("setup", f"{SETUP} --output setup.yaml")
    seen.run("setup --apply", f"{SETUP} --dry-run")


def _change_by_calls(seen):
    saved = gateway.CONFIG.read_text()
    for method, parameters in (
        ("ApplyConfig", {"text": CONFIG, "file": "new.yaml", "replaces": saved}),
        ("Takeover", {}),
        ("SetMtu", {"target": PEER, "mtu": "1500"}),
        ("SetMode", {"target": PEER, "mode": "datagram"}),
        ("RollBack", {"revision": 1}),
    ):
        seen.call(method, **parameters, **_ORDER)
        seen.call("GetStatus")
        seen.call("Confirm", user="operator")
    seen.call("Drain", force=True, user="operator")
    seen.call("Undrain", user="operator")


def _make_mistakes(seen):
    Path("wrong.yaml").write_text(wrong := "version: 1\nmss: clam\n")
    for name in "config check", "config apply":
        seen.printed[f"{name} (refused)"].append(applianctl(f"{name} wrong.yaml", status=1))
    seen.call("ApplyConfig", text=wrong, file="wrong.yaml")
    seen.call("ListPeers", target=7)
    seen.call("NoSuchCall")


def _add_links(seen):
    Path("more.yaml").write_text(MORE_LINKS)
    seen.run("config apply", "more.yaml")
    seen.run("links")
    seen.run("status", status=None)
    seen.call("ListLinks")
    seen.call("GetStatus")


def _use_the_image(seen):
    Path("bundle").write_text(BUILDS["b"])
    seen.run("upgrade", "bundle --no-reboot")
    seen.run("version")
    with _spare_disk() as disk:
        seen.run("install", f"{disk} --yes")
    seen.run("factory-reset", "--yes")


@contextlib.contextmanager
def _spare_disk():
    """Yields a loop device on a sparse file, and fakes just enough of a system and a boot loader to install on it."""
    files = {"esp/grub/grub.cfg": "", "boot.img": " " * 511, "core.img": " " * 511}
    write_files(Path("/usr/share/appliance/loader"), files)
    Path("/dev/appliance/system").write_bytes(b"hsqs" + bytes(44))
    sh("truncate --size 3G disk && mknod /dev/loop-control c 10 237")
    disk = sh("losetup --find").split()[0]
    sh(f"mknod {disk} b $(tr : ' ' < /sys/block/{Path(disk).name}/dev) && losetup {disk} disk")
    try:
        yield disk
    finally:
        sh(f"losetup --detach {disk}")
