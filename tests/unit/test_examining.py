"""Tests `diagnose`, `doctor` and `selftest` through the whole daemon."""

import asyncio
import os
from contextlib import ExitStack, suppress

import pytest

from appliance.core.addresses import LinkAddress
from appliance.core.timers import wait_until
from appliance.diagnosis.examiner import Examiner
from appliance.linux import probes
from tests.support.daemon.fabric import gid
from tests.support.daemon.rig import CONFIG, mac
from tests.support.daemon.terminal import Terminal
from tests.support.system import DEADLINE, add_adapter, eventually, open_tap, sh
from tests.unit.far_host import far_host, is_ready


@pytest.fixture
def gateway(rig, monkeypatch):
    monkeypatch.setattr(probes, "_TIMEOUT", 0.01)
    rig.start()
    return rig


@pytest.fixture
def hosts(rig):
    """Connects a real Linux host to each twin, and copies the frames between them in place of the dataplane.

    Packets that are longer than a host's `longest` are dropped on the way.
    """

    def carry(host, source, sink):
        with suppress(OSError):
            if len(frame := os.read(source, 70000)) <= host.longest + 14:
                os.write(sink, frame)

    def plug(host, near, far):
        asyncio.get_running_loop().add_reader(near, carry, host, near, far)
        asyncio.get_running_loop().add_reader(far, carry, host, far, near)

    rig.start()
    rig.on_loop(rig.dataplane.see_peer, mac(11), str(LinkAddress(0x50, gid(11), True)))
    with ExitStack() as cleanup:
        found = {}
        for link, mtu, number, subnets in (
            ("eth0", 9000, 10, ("192.0.2.", "2001:db8:e::")),
            ("ib0", 65520, 11, ("198.51.100.", "2001:db8:b::")),
        ):
            host = found[link] = cleanup.enter_context(far_host())
            host.longest, tap = mtu, open_tap("far")
            cleanup.callback(os.close, tap)
            cleanup.callback(rig.on_loop, lambda tap=tap: asyncio.get_running_loop().remove_reader(tap))
            sh(f"ip link set far address {mac(number)} mtu {mtu} netns {host.pid}")
            rig.on_loop(plug, host, rig.dataplane.taps[link], tap)
            host.bring_up(*(f"{subnet}{number}" for subnet in subnets))
            eventually(lambda host=host: is_ready(host, "far"))
            host("; ".join(f"ip route add default via {subnet}1" for subnet in subnets))
        with rig.hurried():
            yield found


def problems(result):
    return [(each["subject"], each["cause"]) for each in result["findings"] if each["level"] == "problem"]


def test_diagnose_walks_both_ends_and_fits_a_terminal(gateway):
    result = gateway.json("diagnose 198.51.100.11 203.0.113.1")
    steps = ["link", "SM", "partition", "group", "route", "neighbour", "route", "drops", "errors"]
    assert [each["step"] for each in result["findings"]] == steps
    assert problems(result) == [("198.51.100.11", "host_down"), ("203.0.113.1", "no_route")]
    with Terminal(gateway.directory, "applianctl diagnose 2001:db8:e::10 2001:db8:b::11", NO_COLOR="1") as terminal:
        assert terminal.finish() == 1
    assert "\nVerdict: 2 problems.\n" in terminal.output
    assert max(map(len, terminal.output.splitlines())) <= 80


@pytest.mark.parametrize("ends", ["192.0.2.10 198.51.100.11", "2001:db8:b::11 2001:db8:e::10"])
def test_real_hosts_are_probed_at_the_size_that_limits_them(rig, hosts, ends):
    result = rig.json(f"diagnose {ends}")
    assert (result["verdict"], result["mtu"]) == ("ok", 9000)
    assert {"it sends up to 9000 bytes", "it sends up to 65520 bytes"} <= {each["text"] for each in result["findings"]}


def test_a_narrow_switch_and_a_missing_route_back_are_found(rig, hosts):
    hosts["eth0"].longest = 1500
    hosts["ib0"]("ip route delete default")
    result = rig.json("diagnose 192.0.2.10 198.51.100.11")
    assert [each["cure"].split('"')[1] for each in result["findings"] if each["cause"]] == [
        "applianctl set-mtu 192.0.2.10 1500",
        "ip route add 192.0.2.0/24 via 198.51.100.1",
    ]


@pytest.mark.parametrize(("client", "server"), [("192.0.2.10", "198.51.100.11"), ("2001:db8:e::10", "2001:db8:b::11")])
def test_the_ports_of_a_real_host_are_told_apart(rig, hosts, client, server):
    rules = "tcp dport 1 drop; tcp dport 2 reject with icmpx admin-prohibited; tcp dport 3 reject; udp dport 1 drop"
    hosts["ib0"](f'nft "table inet own {{ chain in {{ type filter hook input priority 0; {rules}; }}; }}"')
    wanted = dict.fromkeys(("tcp/1", "tcp/2", "tcp/3"), "filtered") | dict.fromkeys(("tcp/4", "udp/4"), "refused")
    wanted |= {"tcp/988": "open", "udp/1": "open_or_filtered"}
    with hosts["ib0"].listening(988) as was_connected_to:
        assert {
            each: rig.json(f"diagnose {client} {server} --port {each}")["port"]["state"] for each in wanted
        } == wanted
        assert not was_connected_to()


def test_a_real_host_that_loses_pings_is_named_with_the_errors_of_its_port(rig, hosts, monkeypatch):
    async def count_errors(examiner, host):
        rig.dataplane.nic = {"counters": {"rx_crc_errors": 512}}
        await probe_loss(examiner, host)

    probe_loss, rig.dataplane.nic = Examiner.probe_loss, {"counters": {"rx_crc_errors": 500}}
    monkeypatch.setattr(Examiner, "probe_loss", count_errors)
    rule = "icmp type echo-request numgen inc mod 50 == 49 drop"
    hosts["eth0"](f'nft "table inet own {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}"')
    result = rig.json("diagnose 192.0.2.10 198.51.100.11")
    assert (problems(result), [each["lost"] for each in result["sides"]]) == ([("192.0.2.10", "packet_loss")], [4, 0])
    assert [*result["meanwhile"]["port_errors"].values()] == [{"rx_crc_errors": 12}]


def test_a_rejection_is_named_although_its_host_is_being_resolved_anew(rig, hosts, monkeypatch):
    async def ping_and_be_rejected(examiner, host_route, size, source=None):
        echo, gateway = await ping(examiner, host_route, size, source), examiner.gateway
        if (host_route.link, size) == ("ib0", 9000):
            gateway.peers.connect(gateway.peers.by_mac[mac(11)])
            outbound = gateway.connections.manager.outbound
            await wait_until(lambda: outbound.fallback(mac(11)), gateway.connections.progress, DEADLINE)
            gateway.mirror.neighbours.pop(("ib0", host_route.address), None)
        return echo

    ping, rig.fabric.rejects = Examiner.ping, True
    monkeypatch.setattr(Examiner, "ping", ping_and_be_rejected)
    result = rig.json("diagnose 192.0.2.10 198.51.100.11")
    assert (result["causes"], result["mtu"]) == (["connection_fails"], 2044)


def of_peer(result):
    return {each["step"]: each["level"] for each in result["findings"] if each["subject"] == "Peer"}


@pytest.mark.parametrize(
    ("longest", "rejects", "levels"),
    [(65520, False, ["ok", "ok"]), (1500, False, ["problem", "problem"]), (65520, True, ["ok", "problem"])],
    ids=["sound", "large packets are lost", "it rejects connections"],
)
def test_selftest_tries_a_peer_and_does_not_name_it(rig, hosts, monkeypatch, longest, rejects, levels):
    async def ping_and_connect(examiner, host_route, size, source=None):
        """A large packet makes the dataplane ask for a connection."""
        if size > 2044:
            gateway, outbound = examiner.gateway, examiner.gateway.connections.manager.outbound
            gateway.peers.connect(gateway.peers.by_mac[mac(11)])
            await wait_until(lambda: not outbound.is_changing(mac(11)), gateway.connections.progress, DEADLINE)
        return await ping(examiner, host_route, size, source)

    ping, rig.fabric.rejects, hosts["ib0"].longest = Examiner.ping, rejects, longest
    monkeypatch.setattr(Examiner, "ping", ping_and_connect)
    result = rig.json("selftest --peer 198.51.100.11")
    assert of_peer(result) == {"multicast": "ok", "datagrams": levels[0], "connection": levels[1]}
    assert "198.51" not in str(result)


def test_selftest_says_when_its_peer_is_silent(gateway):
    assert of_peer(gateway.json("selftest --peer 198.51.100.11")) == {"multicast": "problem"}


def test_a_sweep_measures_who_answers(rig, hosts):
    hosts["ib0"]("ip link set far mtu 2044")
    result = rig.json("doctor --hosts 2001:db8:b::10-12")
    assert [(each["address"], each["mtu"], each["offers_connected"]) for each in result["hosts"]] == [
        ("2001:db8:b::11", 2044, True)
    ]
    assert "1 of 1 host with MTU 2044" in rig.run("doctor --hosts 198.51.100.0/28").stdout


def test_a_bridges_members_are_walked_and_a_stray_source_is_named(gateway):
    bridged = (
        'version: 1\nethernet:\n  eth0: {port: "0000:00:09.0"}\n'
        '  eth1: {port: "0000:00:09.0", vlan: 5, reverse_path: strict, addresses: [192.0.2.1/24]}\n'
        "infiniband:\n  ib0: {}\nbridges:\n  br0: {links: [eth0, ib0], addresses: [198.51.100.1/24]}\n"
    )
    assert gateway.apply(bridged).exit_code == 0
    gateway.wait_until_healthy()
    stray = {"type": "reverse_path", "link": "eth1", "source": "198.51.100.11", "size": 84, "ages_ms": [9000]}
    gateway.dataplane.hints = [stray]
    result = gateway.json("diagnose 198.51.100.11 198.51.100.1")
    assert {each["subject"] for each in result["findings"] if each["step"] == "link"} == {"br0", "eth0", "ib0"}
    assert result["causes"] == ["host_down", "reverse_path"]
    assert gateway.json("doctor")["causes"] == ["reverse_path"]
    assert gateway.json("doctor --since 5")["causes"] == []


def test_doctor_finds_nothing_until_there_is_something(gateway):
    assert gateway.json("doctor")["verdict"] == "ok"
    sh("ip rule add from 192.0.2.0/24 table 7")
    assert (gateway.json("doctor")["verdict"], gateway.run("doctor").exit_code) == ("warning", 0)
    gateway.add_host(11)
    gateway.fabric.rejects = True
    gateway.emit("connection_wanted", link="ib0", mac=mac(11))
    eventually(lambda: problems(gateway.json("doctor")) == [("198.51.100.11", "connection_fails")])
    assert gateway.run("doctor").exit_code == 1


def test_the_kernel_of_a_dead_subnet_manager_is_not_taken_for_it(gateway, monkeypatch):
    monkeypatch.setattr("appliance.runtime.inquiries._TIMEOUT", 0.05)
    gateway.fabric.administrator.has_died = True
    assert gateway.json("diagnose 198.51.100.11 198.51.100.1")["causes"] == ["no_sm"]


def test_doctor_asks_who_has_an_address_that_has_changed_hands(gateway, monkeypatch):
    async def who_has(*_):
        return [mac(11), mac(12)]

    monkeypatch.setattr(probes.Asker, "who_has", who_has)
    gateway.add_host(11)
    gateway.add_host(12)
    assert gateway.json("doctor")["causes"] == []
    sh(f"ip neigh replace 198.51.100.11 lladdr {mac(12)} dev ib0 nud reachable")
    assert eventually(lambda: problems(gateway.json("doctor"))) == [("198.51.100.11", "duplicate_address")]


def test_doctor_knows_a_port_in_the_wrong_mode_and_needs_no_dataplane(rig):
    rig.ports = []
    add_adapter(rig.directory / "sys", "0000:05:00.0", "mlx5_core", ["Ethernet"])
    rig.start(healthy=False)
    eventually(lambda: rig.json("doctor")["causes"] == ["link_down", "port_mode"])
    assert "adapter" in rig.json("selftest")["causes"]
    rig.stop_dataplane()
    eventually(lambda: rig.json("doctor")["causes"] == ["gateway"])


def test_a_sweep_asks_for_each_address_in_parts(gateway, monkeypatch):
    monkeypatch.setattr("appliance.diagnosis.doctor.HOSTS_PER_SECOND", 1000)
    assert gateway.apply(CONFIG.replace("198.51.100.1/24", "198.18.0.1/23")).exit_code == 0
    assert gateway.json("doctor --hosts 198.18.0.250-198.18.1.254")["hosts"] == []
    questions = [frame for name, frame in gateway.dataplane.frames if name == "ib0" and frame[12:14] == b"\x08\x06"]
    assert len({frame[38:42] for frame in questions if frame[28:32] not in {frame[38:42], bytes(4)}}) == 261


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("diagnose node1 192.0.2.10", "is not an IP address"),
        ("diagnose 192.0.2.10 2001:db8:b::11", "two of one kind"),
        ("diagnose 192.0.2.10 239.1.2.3", "not the address of a host"),
        ("diagnose 192.0.2.10 192.0.2.11 --port tcp/1-1024", "more than one port"),
        ("drops no_rout", 'did you mean "no_route"'),
        ("diagnose fe80::1 2001:db8:b::11", "any link"),
        ("diagnose 192.0.2.10 192.0.2.11 --vrf red", "no VRF called"),
        ("selftest --peer 192.0.2.10", "not a host on an InfiniBand link"),
        ("selftest --peer node1", "is not an IP address"),
        ("doctor --hosts 2001:db8:b::/64", "up to 65536"),
        ("doctor --hosts 203.0.113.0/24", "none of the gateway's links"),
    ],
)
def test_mistakes_are_explained(gateway, command, words):
    result = gateway.run(command)
    assert (result.exit_code, words in result.stderr) == (1, True), result.stderr
