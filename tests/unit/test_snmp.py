"""Tests the real snmpd and our subagent in front of the whole daemon, with snmpwalk and snmptrapd."""

import re
import shlex
import subprocess
import sys
from contextlib import contextmanager

import pytest

from appliance.api.interfaces import indexes
from appliance.core.logs import log
from appliance.features.snmp.mib import GATEWAY, Mib
from tests.support.daemon.rig import CONFIG
from tests.support.daemon.terminal import ROOT
from tests.support.system import DEADLINE, eventually, sh
from tests.unit.configs import assert_refused

OURS = "." + ".".join(map(str, GATEWAY))
HEALTH, IF, IF_X = f"{OURS}.1.1.0", ".1.3.6.1.2.1.2.2.1", ".1.3.6.1.2.1.31.1.1.1"
SIGNING, HIDING, COMMUNITY = r'a "b" \c #d', "the-second-word", "a-third-word"
USER = f"{{name: monitor, auth_password: '{SIGNING}', privacy_password: {HIDING}}}"
SNMP = f"snmp:\n  address: 192.0.2.1\n  location: 'rack \"7\" # left'\n  users: [{USER}]\n"
V2C = f"  community: {COMMUNITY}\n"
V3 = f"-v3 -l authPriv -u monitor -a SHA-256 -A {shlex.quote(SIGNING)} -x AES -X {HIDING}"
ETH0, IB0 = indexes(["eth0", "ib0"]).values()


@contextmanager
def running(command, log_file):
    with log_file.open("w") as output:
        environment = {
            "MIBS": "",
            "SNMP_PERSISTENT_DIR": str(log_file.parent),
            "PYTHONPYCACHEPREFIX": sys.pycache_prefix or "",
        }
        process = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=output, env=environment)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(DEADLINE)
        print(log_file.read_text())


def ask(tool, options, *oids, to="192.0.2.1"):
    """Returns each value by its OID, or else the tool's complaint."""
    command = [tool, "-m", "", "-One", "-r", "0", *shlex.split(options), to, *oids]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=DEADLINE)
    return done.stderr if done.returncode else dict(re.findall(r"(?m)^(\S+) = (.*?) ?$", done.stdout))


def get(*oids, options=V3, to="192.0.2.1"):
    found = ask("snmpget", f"-t 10 {options}", *oids, to=to)
    return found if isinstance(found, str) else [*found.values()]


@contextmanager
def agent(rig, config, to="192.0.2.1"):
    """Does what appliance-snmp.service does."""
    assert rig.apply(config).exit_code == 0
    (own := rig.directory / "snmp").mkdir(exist_ok=True)
    paths = rig.directory / "appliance-snmp.conf", own, own, rig.directory / "control.sock"
    with running([sys.executable, "-um", "appliance.features.snmp.agent", *paths], own / "log") as process:
        eventually(lambda: process.poll() or rig.json("status")["health"] == "ok")
        eventually(lambda: process.poll() or get(HEALTH, to=to) == ["INTEGER: 1"])
        assert process.poll() is None
        yield process
    assert not re.search(f"Traceback|line \\d+|AgentX|{HIDING}|{COMMUNITY}", (own / "log").read_text())


def test_a_walk_shows_the_links_and_not_the_twins(rig):
    rig.start()
    rig.dataplane.traffic = {"rx_packets": 10, "rx_bytes": 2**40, "tx_packets": 5, "tx_bytes": 600}
    with agent(rig, CONFIG + SNMP):
        found = ask("snmpwalk", f"-t 10 {V3}", ".1")
        assert found.keys() == ask("snmpbulkwalk", f"-t 10 {V3}", ".1").keys()
        assert "SNMP: v3 on 192.0.2.1:161, engine 0x80001f88" in rig.run("status").stdout
    speed = rig.json("links")[1]["speed_mbps"]
    wanted = {
        ".1.3.6.1.2.1.1.6.0": r'STRING: "rack \"7\" # left"',
        ".1.3.6.1.2.1.2.1.0": "INTEGER: 2",
        f"{IF}.2.{ETH0}": 'STRING: "eth0"',
        f"{IF}.3.{IB0}": "INTEGER: 199",
        f"{IF}.4.{ETH0}": "INTEGER: 9000",
        f"{IF}.5.{IB0}": f"Gauge32: {2**32 - 1}",
        f"{IF}.8.{IB0}": "INTEGER: 1",
        f"{IF}.10.{IB0}": "Counter32: 40",
        f"{IF}.13.{ETH0}": "Counter32: 77",
        f"{IF_X}.6.{IB0}": f"Counter64: {2**40 + 40}",
        f"{IF_X}.10.{ETH0}": f"Counter64: {600 + 5 * 18}",
        f"{IF_X}.15.{IB0}": f"Gauge32: {speed}",
        HEALTH: "INTEGER: 1",
    }
    assert {name: found.get(name) for name in wanted} == wanted


def test_a_counter_does_not_fall_when_the_dataplane_restarts(rig):
    rig.start()
    rig.dataplane.traffic = rig.dataplane.traffic | {"rx_packets": 1000}
    with agent(rig, CONFIG + SNMP):
        rig.stop_dataplane()
        eventually(
            lambda: get(HEALTH, f"{IF}.8.{IB0}", f"{IF_X}.7.{IB0}") == ["INTEGER: 4", "INTEGER: 2", "Counter64: 1000"]
        )
        rig.start_dataplane()
        eventually(lambda: get(HEALTH, f"{IF_X}.7.{IB0}") == ["INTEGER: 1", "Counter64: 1012"])
        rig.stop()
        eventually(lambda: get(HEALTH, f"{IF}.8.{IB0}") == ["INTEGER: 4", "INTEGER: 4"])
        rig.start()


def test_only_the_right_credentials_read_and_none_write(rig):
    def is_ignored(options):
        """snmpd answers in order, so once it has answered the next request, this one has been dropped."""
        return "Timeout" in ask("snmpget", f"-t 0.2 {options}", HEALTH) and get(HEALTH) == ["INTEGER: 1"]

    rig.start()
    with agent(rig, CONFIG + SNMP + V2C):
        assert get(HEALTH, options=f"-v2c -c {COMMUNITY}") == ["INTEGER: 1"]
        assert "Authentication failure" in get(HEALTH, options=V3.replace("#d", "#e"))
        assert "Unknown user name" in get(HEALTH, options=V3.replace("monitor", "other"))
        assert "authorizationError" in get(HEALTH, options=V3.replace("authPriv", "authNoPriv"))
        assert all(map(is_ignored, ("-v2c -c public", f"-v1 -c {COMMUNITY}", V3.replace(HIDING, "another-word"))))
        for options in V3, f"-v2c -c {COMMUNITY}":
            assert "noAccess" in ask("snmpset", f"-t 10 {options}", f"{IF}.7.{ETH0}", "i", "2")
        [boots] = get(".1.3.6.1.6.3.10.2.1.2.0")
    with agent(rig, CONFIG + SNMP.replace("192.0.2.1", '"2001:db8:e::1"'), to="udp6:[2001:db8:e::1]"):
        [later] = get(".1.3.6.1.6.3.10.2.1.2.0", to="udp6:[2001:db8:e::1]")
        assert int(later.split()[1]) > int(boots.split()[1])
        assert "Timeout" in ask("snmpget", f"-t 0.2 -v2c -c {COMMUNITY}", HEALTH, to="udp6:[2001:db8:e::1]")


def test_links_health_and_failovers_send_traps_by_both_versions(rig):
    def count(*words):
        return sum(all(each in line for each in words) for line in received.read_text().splitlines())

    rig.start()
    traps = "  traps: [{to: 127.0.0.1, user: monitor}, {to: '127.0.0.1:162'}]\n"
    with agent(rig, CONFIG + SNMP + V2C + traps):
        engine, signing = rig.json("status")["snmp"]["engine_id"], SIGNING.replace("\\", "\\\\").replace('"', '\\"')
        (settings := rig.directory / "snmptrapd.conf").write_text(
            f'createUser -e {engine} monitor SHA-256 "{signing}" AES {HIDING}\n'
            f"authUser log monitor priv\nauthCommunity log {COMMUNITY}\n"
        )
        receiver = ["/usr/sbin/snmptrapd", "-f", "-Lo", "-On", "-X", "-C", "-c", settings, "-F", "%P %v\n", "127.0.0.1"]
        with running(receiver, received := rig.directory / "traps"):
            eventually(lambda: ":162 " in sh("ss -Hlnu"))
            ports, rig.ports = rig.ports, []
            rig.emit("port_changed", device="mlx5_0", port=1, reason="port_error")
            eventually(lambda: count(f"OID: {OURS}.0.1", f"{HEALTH} = INTEGER: 3", "ib0: ") == 2)
            rig.ports = ports
            rig.on_loop(log.info, "role changed", group=51, role="master")
            for version in "SNMP v3, user monitor", "SNMP v2c":
                for trap in ".1.3.6.1.6.3.1.1.5.3", ".1.3.6.1.6.3.1.1.5.4":
                    eventually(lambda words=(version, f"OID: {trap}", f"{IF}.1.{IB0} = "): count(*words) == 1)
                eventually(lambda own=version: count(own, f"OID: {OURS}.0.2", "INTEGER: 51", '"master"'))


def test_a_restart_of_applianced_sends_no_trap():
    def event(name, level="info", **details):
        mib.on_event({"event": name, "level": level, "details": details}, 0)

    mib, link = Mib(), {"name": "eth0", "index": 7, "type": 6, "vrf": "default", "counters": {}}
    link |= dict.fromkeys(("speed_mbps", "mtu", "link_address"))
    mib.on_interfaces([link | {"is_up": True}], 0)
    mib.on_groups([{"id": 51, "role": "master", "shares": None}])
    for found in None, [link | {"is_up": None}]:
        mib.on_interfaces(found, 0)
    event("link down", link="eth0")
    event("link up", link="eth0")
    event("role changed", group=51, role="master")
    assert mib.traps == []
    event("link down", "warning", link="eth0")
    event("role changed", group=51, role="backup")
    assert len(mib.traps) == 2


def test_it_ends_with_snmpd_so_that_systemd_restarts_both(rig):
    rig.start()
    with agent(rig, CONFIG + SNMP) as process:
        sh(f"pkill --parent {process.pid}")
        process.wait(DEADLINE)
    assert (process.returncode, "snmp: nothing listens on 192.0.2.1:161" in str(rig.json("status")["problems"])) == (
        1,
        True,
    )


def test_the_mib_file_names_the_objects_that_are_served():
    text = (ROOT / "configs/monitoring/IPOIB-GATEWAY-MIB.txt").read_text()
    own, *above = map(int, re.findall(r"::= \{ (?:enterprises|gatewayArc\d) (\d+) \}", text))
    assert (*above, own) == GATEWAY[6:]
    assert re.findall(r"::= \{ gateway([a-zA-Z]+) (\d) \}", text)[:8] == [
        *(("Objects", str(number)) for number in range(1, 6)),
        *(("Notifications", str(number)) for number in range(1, 4)),
    ]


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ("{address: 192.0.2.1}", "nobody could ask"),
        (f"{{users: [{USER}]}}", 'has no "address"'),
        (f"{{address: 0.0.0.0, users: [{USER}]}}", "would listen on every link"),
        (f"{{address: 192.0.2.1, users: [{USER}, {USER}]}}", "already a user"),
        ("{address: 192.0.2.1, users: [{name: a, auth_password: short, privacy_password: long-enough}]}", "8 to 128"),
        ("{address: 192.0.2.1, users: [{name: a, auth_password: long-enough}]}", 'has no "privacy_password"'),
        ("{address: 192.0.2.1, community: a b}", "a community may have"),
        ('{address: 192.0.2.1, community: a, location: "x\\nrwcommunity x"}', "one line"),
        (f"{{address: 192.0.2.1, users: [{USER}], traps: [{{to: 192.0.2.9}}]}}", "no sender"),
        (
            f"{{address: 192.0.2.1, users: [{USER}], traps: [{{to: 192.0.2.9, user: monitr}}]}}",
            'did you mean "monitor"',
        ),
        ("{address: 192.0.2.1, community: a, traps: [{to: nms.example.org}]}", "not an IP address"),
    ],
    ids=range(11),
)
def test_a_mistake_is_reported_once_with_its_cure(section, words):
    assert_refused(f"{CONFIG}snmp: {section}", words)
