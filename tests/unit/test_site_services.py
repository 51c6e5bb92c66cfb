"""Tests the subnet manager, DHCP and DNS: their config, the files written from it, and when our OpenSM runs."""

import os
import subprocess
from contextlib import suppress

import pytest
from scapy.layers.dhcp import BOOTP, DHCP
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from appliance.features.dhcp import dnsmasq, leases
from appliance.features.dhcp.plan import plans
from appliance.features.opensm import opensm_files
from appliance.features.opensm.config import SUBNET_MANAGER
from appliance.features.opensm.fallback import FallbackManager, Heard
from appliance.features.opensm.partitions import partition_members
from tests.support.daemon.rig import CONFIG
from tests.support.daemon.terminal import ROOT
from tests.support.system import eventually, open_tap, sh
from tests.unit.configs import LINKS, assert_refused, read

GUID = "0x0002c90300a1b2c3"
SERVER = "dhcp: {ib0: {%s}}\n"
OPTIONS = SERVER % "range: 198.51.100.9-10, %s"


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ("subnet_manager: maybe", "neither on nor off"),
        ("subnet_manager: {mtu: 9000}", "use 2048, or 4096"),
        ("subnet_manager: {partitions: [{mtu: 4096}]}", "has no key"),
        ("subnet_manager: {partitions: [{pkey: 0x8001}, {pkey: 0x0001}]}", "already listed"),
        ("subnet_manager: {partitions: [{pkey: 0x8001, members: node11}]}", "is not a GUID"),
        ("dhcp: {ib1: {relay: 192.0.2.67}}", "write br0"),
        ("dhcp: {ib0: }", "has nothing to do"),
        (SERVER % "relay: 192.0.2.67, range: 198.51.100.9-10", "a relay has no range"),
        (SERVER % "relay: 198.51.100.67", "is on ib0 itself"),
        (SERVER % "relay: '2001:db8::67'", "DHCP is for IPv4"),
        (SERVER % "range: 198.51.100.0/25", "gateway's own address"),
        (SERVER % "range: 198.51.100.128/25", "198.51.100.255 is not a host's address"),
        (SERVER % "range: 192.0.2.9-10", "not in a subnet of this link"),
        (SERVER % "range: 198.51.100.9-10, lease_time: 5", "from 2m"),
        (SERVER % "range: 198.51.100.9-10, domain: 'a,b'", "not a host name"),
        (SERVER % f"leases: [{{match: {GUID}}}]", 'has no "address"'),
        (SERVER % f"leases: [{{match: {GUID}, address: 192.0.2.9}}]", "not in a subnet of this link"),
        (SERVER % f"leases: [{{match: {GUID}, address: 198.51.100.9, name: a.example}}]", 'write a, and set "domain:"'),
        (SERVER % f"leases: [{{match: {GUID}, address: 198.51.100.9, name: 12h}}]", "cannot name a host"),
        (
            SERVER
            % f"leases: [{{match: {GUID}, address: 198.51.100.9}}, {{match: {GUID[2:]}, address: 198.51.100.8}}]",
            "in another lease already",
        ),
        (SERVER % "relay: 192.0.2.67, mtu: 2044", "a relay has no mtu"),
        (OPTIONS % "boot: [{file: pxelinux.0}]", 'add "server:"'),
        (OPTIONS % "boot: [{file: 'a\"b', server: 192.0.2.69}]", "cannot name a boot file"),
        (OPTIONS % f"boot: [{{file: {'a' * 128}, server: 192.0.2.69}}]", "up to 127"),
        (OPTIONS % "boot: [{file: a, server: 192.0.2.69, architecture: http-x64}]", "boots from a URL"),
        (OPTIONS % "boot: [{file: 'http://a/'}, {file: 'http://b/'}]", "already a file for all other clients"),
        (OPTIONS % "routes: [{to: 10.0.0.0/8, via: 192.0.2.9}]", "not in a subnet of this link"),
        (OPTIONS % "routes: [{to: '2001:db8::/32'}]", "DHCP is for IPv4"),
        (OPTIONS % "routes: [{to: default}, {to: 0.0.0.0/0}]", "already a route"),
        (OPTIONS % f"routes: {[{'to': f'10.0.0.{each}'} for each in range(30)]}", "room for only 24"),
        ("router_advertisements: {ib0: }", "has no IPv6 subnet"),
        ("router_advertisements: {eth0: {mtu: 1200}}", "use 1280 or more"),
        ("router_advertisements: {eth0: {dns: 192.0.2.53}}", "is an IPv4 address"),
        ("router_advertisements: {eth0: }\nredundancy: {id: 1, addresses: 192.0.2.9}", 'add "fe80::1%eth0"'),
        ("dhcpv6: {eth0: {relay: '2001:db8:e::547'}}", "is on eth0 itself"),
        ("dhcpv6: {eth0: {relay: 'fe80::547'}}", "is link-local"),
        ("dhcpv6: {eth0: {}}", 'has no "relay"'),
        ("dns: {servers: 192.0.2.53}", 'add "links:"'),
        ("dns: {links: ib0, servers: 198.51.100.1}", "gateway's own address"),
        ("dns: {links: red, tenants: [{vrf: tenant, servers: 192.0.2.1}]}", "gateway's own address"),
        ("dns: {links: ib0, tenants: [{vrf: tenant, servers: 192.0.2.9}]}", "no link of tenant may ask"),
        ("dns: {links: red, tenants: [{vrf: tenent, servers: 192.0.2.9}]}", "no link is in the VRF tenent"),
        ("dns: {links: ib0, tenants: [{vrf: default, servers: 192.0.2.9}]}", "is no tenant"),
        ("dns: {links: red, tenants: [&one {vrf: tenant, servers: 192.0.2.9}, *one]}", "already listed"),
    ],
)
def test_a_mistake_is_named_once_with_its_cure(sections, words):
    assert_refused(LINKS + sections, words)


def test_only_an_ethernet_link_takes_its_address_by_dhcp():
    assert_refused(LINKS.replace("198.51.100.1/24", "dhcp"), "only an Ethernet link")


def test_partitions_come_from_the_links_and_the_list():
    assert [SUBNET_MANAGER.of(read(f"subnet_manager: {word}")) is None for word in ("off", "false", "on", "{}")] == [
        1,
        1,
        0,
        0,
    ]
    listed = f"[{{pkey: 0x7fff, members: {GUID}}}, {{pkey: 0x20, mtu: 2k, members: []}}]"
    config = read(f"subnet_manager: {{mtu: 4092, partitions: {listed}}}")
    assert opensm_files.partitions_file(partition_members(config, frozenset()), None).replace(
        ",\n", ", "
    ).splitlines() == [
        f"Default=0x7fff, ipoib, mtu=5 : ALL=limited, SELF=full, {GUID}=full;",
        "p0001=0x0001, ipoib, mtu=5 : ALL=full;",
        "p0020=0x0020, ipoib, mtu=4 : SELF=full;",
    ]


def test_our_manager_runs_only_while_no_other_is_there():
    fallback, time = FallbackManager(), 0
    for heard, seconds, runs, state in [
        (Heard.NO_CABLE, 600, False, "waiting"),
        (Heard.NOBODY, 10, False, "waiting"),
        (Heard.NOBODY, 10, True, "starting"),
        (Heard.ONLY_OURS, 600, True, "master"),
        # A manager with a higher priority takes over by itself, and ours may keep running as its standby.
        (Heard.OURS_AND_ANOTHER, 10, True, "master"),
        (Heard.ANOTHER, 600, True, "standby"),
        (Heard.ONLY_OURS, 10, True, "master"),
        # A manager with the same priority takes over only after ours has stopped, and needs time to notice that.
        (Heard.OURS_AND_ANOTHER, 25, False, "waiting"),
        (Heard.NOBODY, 80, False, "waiting"),
        (Heard.ANOTHER, 600, False, "standby"),
        (Heard.NOBODY, 100, True, "starting"),
    ]:
        for time in range(time + 1, time + 1 + seconds):  # noqa: B020
            fallback.observe(heard, time)
        assert (fallback.runs, fallback.state) == (runs, state), time


def test_dnsmasq_takes_what_we_write(tmp_path):
    assert not plans(read(""), {})
    server = "{leases: [{match: 52-54-00-12-34-56, address: 203.0.113.8}], domain: x.example}"
    config = read(f"dhcp: {{ib0: {{relay: 192.0.2.67}}, br0: {server}}}\ndns: {{links: ib0, servers: 192.0.2.53}}")
    (file := tmp_path / "config").write_text(dnsmasq.config_file(plans(config, {})[None]))
    sh(f"dnsmasq --test --conf-file={file}")
    assert set(file.read_text().splitlines()) >= {
        "server=192.0.2.53",
        "dhcp-relay=198.51.100.1,192.0.2.67",
        # This offers no name server, because the gateway does not answer DNS on br0.
        "dhcp-option=tag:br0,option:dns-server",
        "dhcp-host=52:54:00:12:34:56,203.0.113.8",
    }


def lease_for(tap, identifier, wanted="0.0.0.0"):
    """Requests a lease as RFC 4390 describes, and returns the address and the lease time in seconds."""

    def answer():
        with suppress(BlockingIOError):
            if DHCP in (frame := Ether(os.read(tap, 2000))):
                return frame
        return None

    def ask(kind, address):
        options = [("message-type", kind), ("client_id", bytes.fromhex(identifier)), ("requested_addr", address)]
        options += [("server_id", "198.51.100.1")] * (kind == "request")
        header = Ether(src="02:00:00:00:00:11", dst="ff:ff:ff:ff:ff:ff") / IP(src="0.0.0.0", dst="255.255.255.255")
        request = UDP(sport=68, dport=67) / BOOTP(htype=32, hlen=0, flags="B") / DHCP(options=[*options, "end"])
        os.write(tap, bytes(header / request))
        return eventually(answer)

    given = ask("request", ask("discover", wanted).yiaddr)
    return given.yiaddr, dict(each for each in given[DHCP].options if isinstance(each, tuple))["lease_time"]


@pytest.mark.usefixtures("namespace")
def test_a_guid_gets_its_address_under_either_identifier_and_nobody_else_does(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "DIRECTORY", tmp_path)
    fixed = f"[{{match: {GUID}, address: 198.51.100.11, name: node}}, {{match: 0x{7:016x}, address: 198.51.100.7}}]"
    (file := tmp_path / "config").write_text(
        dnsmasq.config_file(plans(read(SERVER % f"range: 198.51.100.11-12, leases: {fixed}"), {})[None])
    )
    tap = open_tap("ib0")
    sh("ip address add 198.51.100.1/24 dev ib0; ip link set ib0 up")
    with subprocess.Popen(["dnsmasq", "--no-daemon", "--no-ping", f"--conf-file={file}"]) as server:
        try:
            eventually(lambda: sh("ss -Hlun sport 67"))
            assert lease_for(tap, "20" + GUID[2:], wanted="198.51.100.12") == ("198.51.100.11", 43200)
            assert lease_for(tap, "ff0102030405", wanted="198.51.100.7") == ("198.51.100.12", 43200)
            assert lease_for(tap, f"ff000000000002000002c900{7:016x}") == ("198.51.100.7", 120)
            eventually(lambda: len(leases.read(None)) == 3)
        finally:
            server.kill()
            os.close(tap)
    assert {(each["address"], each["guid"], each["name"]) for each in leases.read(None)} == {
        ("198.51.100.11", GUID, "node"),
        ("198.51.100.12", None, None),
        ("198.51.100.7", f"0x{7:016x}", None),
    }


def test_a_lease_is_put_in_force_followed_and_taken_back(rig, monkeypatch):
    def client_says(event, **lease):
        script = (ROOT / "package/files/libexec/appliance/note-lease").read_text()
        script = script.replace("/run/appliance", str(rig.directory))
        subprocess.run(["sh", "-c", script, "sh", event], env={"interface": "eth0", "mask": "24", **lease}, check=True)

    def state():
        found = rig.dataplane.settings["eth0"].get("ipv4_source"), rig.dataplane.routes.get("0.0.0.0/0", {}).get("via")
        return *found, sh("ip -4 -brief address show eth0").split()[2:]

    orders, is_running = [], False
    # The lease's router is to answer, as a gateway whose router is dead is not healthy.
    rig.answer_for("eth0", "192.0.2.254", "203.0.113.1")
    monkeypatch.setattr("appliance.linux.units.run", lambda *words: orders.append(words[2:]))
    monkeypatch.setattr("appliance.linux.units.inactive", lambda names: [] if is_running else names)
    rig.config_file.write_text(CONFIG.replace("192.0.2.1/24", "dhcp"))
    rig.start(healthy=False)
    eventually(lambda: orders == [("restart", "appliance-dhcp-client@eth0.service")])
    assert "waiting for an address from DHCP" in rig.run("status").stdout
    assert "the DHCP client of eth0 is not running" in rig.run("status").stdout
    is_running = True

    client_says("bound", ip="192.0.2.77", router="203.0.113.1 192.0.2.254", dns="nonsense")
    rig.wait_out(lambda: state() == ("192.0.2.77", "192.0.2.254", ["192.0.2.77/24"]))
    rig.wait_until_healthy()

    rig.stop()
    client_says("bound", ip="203.0.113.77", router="203.0.113.1")
    rig.start()
    rig.wait_out(lambda: state() == ("203.0.113.77", "203.0.113.1", ["203.0.113.77/24"]))

    client_says("renew", ip="198.51.100.77", router="198.51.100.9")
    rig.wait_out(lambda: state() == ("198.51.100.1", None, []))
    assert "must overlap no other subnet" in " ".join(rig.json("status")["problems"])
    assert rig.apply(CONFIG).exit_code == 0
    eventually(lambda: orders[1:] == [("stop", "appliance-dhcp-client@eth0.service")])
