"""Tests the section `redundancy`, the hellos, and the daemon's part in a pair. The tests stand in for keepalived."""

import json
from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import ARP, Ether

from appliance.config.reader import read_config
from appliance.config.syntax.document import InvalidConfig
from appliance.features.dhcp import dnsmasq
from appliance.features.dhcp.plan import plans
from appliance.features.multicast.config import MULTICAST
from appliance.features.multicast.policy import MulticastPolicy
from appliance.features.redundancy.config.groups import HELLO_PORT
from appliance.features.redundancy.handover import end_standby
from appliance.features.redundancy.hello import Hello, Role
from tests.support.daemon.rig import CONFIG
from tests.support.daemon.stand_ins import ETHERNET_MAC
from tests.support.system import eventually, sh

PAIR = "redundancy: {id: 51, addresses: [192.0.2.9, 198.51.100.9]}\n"
STRANGER = "02:00:00:00:00:99"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("id: 51, ", "", 'has no "id"'),
        ("id: 51", "id: 256", "not a valid VRRP ID"),
        ("51,", "51, priority: 255,", "not a valid priority"),
        ("51,", "51, failback: 1h,", "too long to wait"),
        ("192.0.2.9, 198.51.100.9", "", 'has no "addresses"'),
        ("192.0.2.9", "192.0.2.1", "own address"),
        ("192.0.2.9", "192.0.2.255", "not a host's address"),
        ("192.0.2.9", "203.0.113.1", "not in a subnet"),
        ("192.0.2.9", "198.51.100.9", "named twice"),
        ("192.0.2.9", ", ".join(f"192.0.2.{n}" for n in range(10, 19)), "only 8 addresses on eth0"),
        ("{id", "[{id: 51, addresses: 192.0.2.8}, {id", "already a group 51"),
    ],
)
def test_mistakes_are_named_once(old, new, words):
    with pytest.raises(InvalidConfig, match=words) as refusal:
        read_config(CONFIG + PAIR.replace(old, new).replace("]}", "]}]" if "[{" in new else "]}"), "test")
    assert len(refusal.value.mistakes) == 1


def test_an_address_may_carry_its_prefix_length():
    assert read_config(CONFIG + PAIR.replace(".9,", ".9/24,"), "test") == read_config(CONFIG + PAIR, "test")


def test_other_features_use_the_virtual_address():
    more = "nat: [{from: 198.51.100.0/24, out: eth0, pool: 192.0.2.9}]\ndhcp: {ib0: {range: 198.51.100.100-199}}\n"
    config = read_config(CONFIG + PAIR + more, "test")
    assert not config.pool_on("eth0"), "the backup must not claim it"
    assert ",option:router,198.51.100.9" in dnsmasq.config_file(plans(config, {})[None])


def test_only_the_master_routes_multicast():
    config = read_config(CONFIG + "multicast: {groups: [{group: 233.252.0.1, links: [eth0, ib0]}]}\n", "test")
    for standing_by, routed in (set(), {"eth0", "ib0"}), ({"eth0", "ib0"}, set()):
        policy = MulticastPolicy(config.links, groups=MULTICAST.of(config).groups)
        policy.stand_by(standing_by)
        assert policy.decide(ip_address("233.252.0.1"), set()).routed == routed


def test_takeover_changes_nothing_else_in_the_file():
    text = (
        CONFIG
        + "redundancy:\n  - {id: 1, addresses: 192.0.2.8}\n  - id: 2\n    standby: on  # x\n    addresses: 192.0.2.9\n"
    )
    assert end_standby(text, read_config(text, "test"))[0] == text.replace("standby: on", "standby: off")


ANYTHING = st.recursive(
    st.none() | st.integers() | st.text() | st.just("master"),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.just("51"), inner),
)


@given(
    st.sampled_from(["name", "roles", "settings", "hosts", "pools", "sender", "links", "shares", "witnesses"]), ANYTHING
)
def test_a_hello_is_sound_or_ignored(key, value):
    said = {"name": "other", "roles": {"51": "backup"}, "settings": {}, "hosts": ["192.0.2.7"], "later": 1}
    assert Hello.decode(json.dumps(said).encode()) == Hello("other", {51: Role.BACKUP}, {}, (ip_address("192.0.2.7"),))
    if hello := Hello.decode(json.dumps(said | {key: value}).encode()):
        assert Hello.decode(hello.encode()) == hello


class Network:
    """Simulates the other hosts on eth0."""

    def __init__(self, rig):
        self._rig = rig
        self.partner = None  # This is the partner's role, or None while it is silent.
        self.has_stranger = False

    def until(self, condition):
        def speak_and_test():
            if self.partner:
                hello = Hello("other", {51: self.partner}, {}).encode()
                self._send(
                    Ether(dst="01:00:5e:00:00:12")
                    / IP(src="192.0.2.3", dst="224.0.0.18")
                    / UDP(dport=HELLO_PORT)
                    / hello
                )
            return condition()

        return eventually(speak_and_test)

    def answer(self, name, frame):
        if self.has_stranger and name == "eth0" and ARP in Ether(frame) and Ether(frame).pdst == "192.0.2.9":
            self._send(Ether(dst=ETHERNET_MAC) / ARP(op=2, hwsrc=STRANGER, psrc="192.0.2.9", pdst="192.0.2.1"))

    def _send(self, frame):
        frame.src = STRANGER
        self._rig.dataplane.to_twin("eth0", bytes(frame))

    def role(self):
        return self._rig.json("status")["redundancy"][0]["role"]

    def is_held(self):
        return (self._rig.directory / "hold-51").read_text() == "1"


@pytest.fixture
def network(rig, monkeypatch):
    monkeypatch.setattr("appliance.linux.units.run", lambda *_: "")
    monkeypatch.setattr("appliance.linux.units.shutil.which", lambda name, path: name)
    network = Network(rig)
    rig.dataplane.on_frame = network.answer
    rig.config_file.write_text(CONFIG + PAIR)
    return network


def test_it_stands_only_while_it_is_fit_and_no_stranger_has_the_address(rig, network):
    network.has_stranger = True
    rig.start(healthy=False)
    rig.wait_out(lambda: f"{STRANGER} answers for 192.0.2.9" in str(rig.json("status")["problems"]))
    assert network.is_held()
    network.has_stranger = False
    rig.wait_out(lambda: rig.json("status")["health"] == "standby")
    assert (network.is_held(), rig.run("status").exit_code) == (False, 0)

    rig.stop()
    written = (rig.directory / "hold-51").stat().st_mtime_ns
    rig.start(healthy=False)
    rig.wait_out(lambda: rig.json("status")["health"] == "standby")
    assert (rig.directory / "hold-51").stat().st_mtime_ns == written, "a restart of applianced moves nothing"

    network.partner = Role.MASTER
    network.until(lambda: rig.json("status")["redundancy"][0]["partner"])
    rig.ports = []
    rig.emit("port_changed", device="mlx5_0", port=1, reason="port_error")
    network.until(network.is_held)
    assert "redundancy group 51: ib0 is down, so we give way to other (192.0.2.3)" in rig.json("status")["problems"]
    network.partner = None
    rig.wait_out(lambda: not network.is_held())


def test_drain_needs_a_partner_and_outlasts_a_restart(rig, network):
    rig.start(healthy=False)
    rig.wait_out(lambda: rig.json("status")["health"] == "standby")
    sh("ip address add 192.0.2.9/32 dev eth0")
    rig.wait_until_healthy()
    assert "no partner is heard" in rig.run("drain").stderr
    network.partner = Role.FAULT
    network.until(lambda: "other cannot take over group 51 (fault)" in str(rig.json("status")["warnings"]))
    assert rig.run("drain").exit_code == 1
    assert not network.is_held()

    sh("ip address delete 192.0.2.9/32 dev eth0")
    network.until(lambda: network.role() == "backup")
    assert [rig.json("drain")["changed"] for _ in range(2)] == [True, False]
    rig.stop()
    (rig.directory / "hold-51").unlink()
    rig.start(healthy=False)
    rig.wait_out(lambda: network.role() == "drained")
    assert network.is_held()


def test_takeover_is_refused_while_a_stranger_answers(rig, network):
    rig.config_file.write_text(CONFIG + PAIR.replace("51,", "51, standby: on,"))
    rig.start(healthy=False)
    rig.wait_out(lambda: rig.json("status")["health"] == "standby")
    network.has_stranger = True
    assert f"{STRANGER} still answers for 192.0.2.9 on eth0" in rig.run("takeover").stderr
    network.has_stranger = False
    with rig.hurried():
        assert "+redundancy: {id: 51, standby: off," in rig.json("takeover --dry-run")["diff"]
    assert (network.is_held(), network.role()) == (True, "standby")
