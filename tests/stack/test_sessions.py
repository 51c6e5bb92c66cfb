"""Tests which sessions reach a partner's kernel, and what a gateway waits for. The tunnel is left to the lab."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from appliance.core.errors import Refused
from appliance.features.redundancy.config.groups import HELLO_PORT, VRRP_GROUPS
from appliance.features.redundancy.hello import Hello, Role
from appliance.features.redundancy.sessions import exchange
from appliance.features.redundancy.sessions.keys import Keys
from appliance.linux import sysctl
from tests.stack.site import LINKS, NAT, hosts
from tests.support import relays
from tests.support.relays import MARK
from tests.support.stack.gateway import sh
from tests.support.stack.network import ETHERNET
from tests.support.stack.packets import tcp, udp

pytestmark = pytest.mark.needs("sessions")

OWN_LINKS = LINKS.replace(".1/24", ".2/24") + NAT % ""
SECRET = "a-secret-for-this-test"
KEYED = OWN_LINKS + f"redundancy: {{id: 51, addresses: [192.0.2.1, 198.51.100.1], key: {SECRET}}}\n"


@pytest.fixture
def group():
    with relays.group() as made:
        yield made


def add_flow(member, port, source="198.51.100.11", mark=MARK):
    ends = f"-s {source} -d 203.0.113.5 --sport {port} --dport 9"
    member.sh(f"conntrack -I -p udp {ends} --src-nat 192.0.2.1:{port + 1000} --timeout 600 --mark {mark}")


def ports_on(member):
    """Returns the source port of each flow that `add_flow` has made, if it still has its translation and mark."""
    found = re.findall(
        rf"sport=(\d+) dport=9 .* dst=192.0.2.1 sport=9 dport=(\d+) .*mark=(?:7|{MARK}) ", member.sh("conntrack -L")
    )
    return {int(port) for port, translated in found if int(translated) == int(port) + 1000}


def test_each_of_four_gateways_has_the_flows_of_whichever_is_master(group):
    first, second, third, late = members = group.of(4)
    first.be_master()
    add_flow(first, 1)
    add_flow(first, 2, source="192.0.2.2", mark=7)  # This one is the gateway's own.
    for member in first, second, third:
        member.start()
    first.wait_until_confirmed(2)
    add_flow(first, 3)
    add_flow(late, 4)  # This one has ended while that gateway was away.
    add_flow(late, 6, source="192.0.2.5", mark=7)
    late.start()
    first.wait_until_confirmed(3)
    assert [ports_on(each) for each in members] == [{1, 2, 3}, {1, 3}, {1, 3}, {1, 3, 6}]

    first.stop()
    second.be_master()
    second.wait_until_confirmed(2)
    add_flow(second, 5)
    second.sh("conntrack -D -p udp --sport 1")
    second.wait_until_confirmed(2)
    assert [ports_on(each) for each in members[1:]] == [{3, 5}, {3, 5}, {3, 5, 6}]


@pytest.mark.slow
def test_a_backup_ends_no_flow_of_the_master_and_misses_none_while_it_is_cut_off(group):
    master, backup = group.of(2)
    master.be_master()
    for member in master, backup:
        add_flow(member, 1)
        member.start()
    master.wait_until_confirmed(1)
    add_flow(backup, 2)
    backup.sh("conntrack -U -p udp --sport 1 --timeout 500 && conntrack -D -p udp --sport 1")
    group.cut(backup)
    add_flow(master, 3)
    assert 3 not in ports_on(backup)
    group.cut(backup, False)
    master.wait_until_confirmed(1)
    assert (ports_on(master), ports_on(backup)) == ({1, 3}, {2, 3})


@pytest.mark.slow
def test_the_masters_of_two_groups_share_their_flows_and_keep_their_own_entries(group):
    def identity(member, port):
        return re.findall(r"id=\d+", member.sh(f"conntrack -L -p udp --sport {port} -o id"))

    one, other = members = group.of(2)
    for port, member in enumerate(members, 1):
        member.be_master()
        add_flow(member, port)
    add_flow(other, 1)
    before = identity(one, 1), identity(other, 1), identity(other, 2)
    for member in members:
        member.start()
    for member in members:
        member.wait_until_confirmed(1)
    assert [ports_on(each) for each in members] == [{1, 2}] * 2
    assert (identity(one, 1), identity(other, 1), identity(other, 2)) == before


@pytest.mark.slow
def test_a_backup_of_two_masters_keeps_the_flows_of_both(group):
    one, backup, other = group.of(3)
    for port, member in enumerate((one, other), 1):
        member.be_master()
        add_flow(member, port)
    for member in one, backup:
        member.start()
    one.wait_until_confirmed(1)
    other.start()
    other.wait_until_confirmed(2)
    assert ports_on(backup) == {1, 2}


@pytest.mark.slow
def test_port_forwards_and_ipv6_keep_their_translation_when_they_are_renewed(group):
    def translations(member):
        return sorted(re.findall(f"src=.* mark={MARK}", member.sh("conntrack -L -f ipv4; conntrack -L -f ipv6")))

    master, backup = group.of(2)
    master.be_master()
    for member in master, backup:
        member.start()
    master.wait_until_confirmed(1)
    for flow in (
        "-s 203.0.113.5 -d 192.0.2.1 --dst-nat 198.51.100.11:22",
        "-s 2001:db8:b::11 -d 2001:db8:f::5 --src-nat [2001:db8:e::1]:1001",
    ):
        master.sh(f"conntrack -I -p udp {flow} --sport 1 --dport 2222 --timeout 60 --mark {MARK}")
    for family in "ipv4", "ipv6":
        master.sh(f"conntrack -U -f {family} -p udp --sport 1 --timeout 600")
        master.wait_until_confirmed(1)
        assert translations(backup) == translations(master)
    assert all(each in str(translations(backup)) for each in ("src=198.51.100.11 ", "dst=2001:db8:e::1 "))


def test_equal_flows_in_many_zones_all_keep_their_own_translation(group, tmp_path):
    def listed(member):
        return sorted(re.findall(r"dport=\d+ mark=\d+ zone=\d+", member.sh("conntrack -L -p udp --sport 1")))

    master, backup = group.of(2)
    flow = f"-I -p udp -s 198.51.100.11 -d 203.0.113.5 --sport 1 --dport 9 --timeout 600 --mark {MARK}"
    (tmp_path / "flows").write_text("".join(f"{flow} --src-nat 192.0.2.1:{n} --zone {n}\n" for n in range(1, 3001)))
    master.be_master()
    master.sh(f"conntrack -R {tmp_path}/flows")
    for member in master, backup:
        member.start()
    master.wait_until_confirmed(1)
    assert len(listed(backup)) == 3000
    assert listed(backup) == listed(master)


@pytest.mark.slow
def test_flows_of_other_protocols_and_with_both_translations_are_copied_as_they_are(group):
    def listed(member):
        lines = member.sh(f"conntrack -L -f ipv4 --mark {MARK}; conntrack -L -f ipv6 --mark {MARK}").splitlines()
        return sorted(re.sub(r"^(\w+ +\d+) \d+| use=\d+", r"\1", each) for each in lines)

    master, backup, late = group.of(3)
    master.be_master()
    ends, rest = "-s 198.51.100.11 -d 203.0.113.5", f"--timeout 600 --mark {MARK}"
    backup.start()
    master.start()
    master.wait_until_confirmed(1)
    backup.sh(f"conntrack -I {ends} -p tcp --sport 1 --dport 2 --state CLOSE --src-nat 192.0.2.9 {rest}")
    flows = (
        f"{ends} -p tcp --sport 1 --dport 2 --state ESTABLISHED -u ASSURED,SEEN_REPLY --src-nat 192.0.2.1:3",
        f"{ends} -p udp --sport 1 --dport 2 --src-nat 192.0.2.1:3 --dst-nat 198.18.0.1:4",
        f"{ends} -p icmp --icmp-type 8 --icmp-code 0 --icmp-id 5 --src-nat 192.0.2.1:6",
        f"{ends} -p 50 --src-nat 192.0.2.1",
        "-s 2001:db8:b::11 -d 2001:db8:f::5 -p icmpv6 --icmpv6-type 128 --icmpv6-code 0 --icmpv6-id 5",
    )
    for flow in flows:
        master.sh(f"conntrack -I {flow} {rest}")
    master.wait_until_confirmed(1)
    late.start()
    master.wait_until_confirmed(2)
    assert len(listed(master)) == len(flows)
    assert listed(backup) == listed(late) == listed(master)

    backup.sh("conntrack -D -p tcp --sport 1")  # The next news of it must bring it back.
    master.sh("conntrack -U -p tcp --sport 1 --timeout 700")
    master.wait_until_confirmed(2)
    assert listed(backup) == listed(master)


class Pair:
    """A whole gateway, and a partner that has only a relay and says what the test tells it to."""

    def __init__(self, boot, group, more=""):
        self.gateway = gateway = boot(KEYED + more)
        gateway.wait_for((gateway.directory / exchange.PLAN).exists, "the relay's plan")
        self.keys = Keys(exchange.read_plan(gateway.directory).root_key)
        self.ours, self.theirs = group.plug_in(gateway.directory), group.add("192.0.2.3", ["192.0.2.2"], self.keys)
        self.role, self.badge = Role.BACKUP, self.keys.badge("192.0.2.3")
        self._host = gateway.host(ETHERNET, "192.0.2.3")

    def become_master(self):
        sh("ip address add 192.0.2.1/32 dev eth0 && ip address add 198.51.100.1/32 dev ib0")
        self.wait_for(lambda status: status["redundancy"][0]["role"] == "master", "our role")

    def wait_for(self, condition, what):
        def holds():
            hello = Hello("second", {51: self.role}, {}, sessions=self.badge).encode()
            packet = udp("192.0.2.3", str(VRRP_GROUPS[4]), HELLO_PORT, HELLO_PORT, payload=hello)
            self.gateway.network.send(self._host, packet)
            return condition(self.gateway.status())

        self.gateway.wait_for(holds, what)

    def wait_for_words(self, words):
        self.wait_for(lambda status: words in " ".join(status["problems"] + status["warnings"]), words)

    def connect(self):
        self.ours.start()
        self.theirs.start()
        self.wait_for(lambda status: status["sessions"]["partners"] == [{"name": "second", "state": "in step"}], "sync")

    def seconds_left(self, protocol):
        """Returns the timeout of the partner's copy of the one flow under NAT, or 0."""
        listed = self.theirs.sh(f"conntrack -L -p {protocol} --reply-dst 192.0.2.1 --src 198.51.100.11")
        return int(listed.split()[2]) if listed else 0


@pytest.mark.parametrize(
    "offload_above", [pytest.param("off", marks=pytest.mark.slow), "1"], ids=["in_linux", "offloaded"]
)
def test_packets_keep_the_partners_copy_of_a_flow_alive(boot, group, offload_above):
    pair = Pair(boot, group, f"flows: {{offload_above: {offload_above}}}\n")
    gateway, (outside, inside, _) = pair.gateway, hosts(pair.gateway)
    pair.become_master()
    pair.connect()
    packet = udp(inside[4], outside[4])

    def is_settled():
        gateway.passes(inside, packet)
        return offload_above == "off" or gateway.ask("ListFlows")[0]["sent"]["offloaded_packets"]

    assert gateway.passes(inside, packet).packet.source == "192.0.2.1"
    gateway.wait_for(is_settled, "the flow to be offloaded")
    gateway.passes(inside, packet)
    pair.ours.wait_until_confirmed(1)
    pair.theirs.sh("conntrack -U -p udp --src 198.51.100.11 --timeout 5")
    assert "timeout 10s" in sh("nft list set inet appliance reported")
    sh("nft flush set inet appliance reported")  # Its elements would expire by themselves.
    gateway.passes(inside, packet)
    gateway.wait_for(lambda: pair.seconds_left("udp") > 5, "the copy to be renewed")

    assert "224.0.0.18" in sh("conntrack -L")
    assert "224.0.0.18" not in pair.theirs.sh("conntrack -L")


@pytest.mark.slow
def test_the_copy_of_a_connection_that_falls_idle_has_the_long_timeout(boot, group):
    def send(host, packet):
        before = len(gateway.network.arrivals)
        gateway.network.send(host, packet)
        arrived = gateway.wait_for(lambda: [x for x in gateway.network.arrivals[before:] if x.host], "the segment")
        pair.ours.wait_until_confirmed(1)
        return arrived[0].packet

    pair = Pair(boot, group, "flows: {offload_above: off}\n")
    gateway, (outside, inside, _) = pair.gateway, hosts(pair.gateway)
    pair.become_master()
    pair.connect()
    last = send(outside, send(inside, tcp(inside[4], outside[4])).answer()).answer()
    send(inside, last)
    sh("nft flush set inet appliance reported && nft flush set inet appliance reported_at_rest")
    data = send(inside, replace(last, payload=b"data"))
    assert 0 < pair.seconds_left("tcp") <= 300
    send(outside, data.answer())
    assert pair.seconds_left("tcp") > 86400


def test_a_connection_goes_on_after_a_partner_has_carried_it_for_a_while(boot, group):
    """Our own entry for it has not seen the sequence numbers that passed the partner."""
    pair = Pair(boot, group, "flows: {offload_above: off}\n")
    gateway, (outside, inside, _) = pair.gateway, hosts(pair.gateway)
    pair.become_master()
    answer = gateway.passes(outside, gateway.passes(inside, tcp(inside[4], outside[4])).packet.answer()).packet
    gateway.passes(inside, last := answer.answer())
    gateway.wait_for(lambda: sysctl.tracking("tcp_be_liberal"), "the sessions to be set up")
    gateway.passes(inside, replace(last, sequence=last.sequence + 50_000_000))


def test_a_returning_gateway_learns_the_sessions_before_it_takes_part(boot, group):
    pair = Pair(boot, group)
    gateway, hold = pair.gateway, pair.gateway.directory / "hold-51"
    pair.theirs.be_master()
    add_flow(pair.theirs, 1)
    pair.role = Role.MASTER
    pair.wait_for_words("learning the sessions of second")
    assert hold.read_text() == "1"
    gateway.wait_for(lambda: hold.read_text() == "0", "it to take part, now that the master is silent")
    pair.wait_for(lambda _: hold.read_text() == "1", "it to wait again")
    pair.ours.start()
    pair.theirs.start()
    pair.wait_for(lambda _: hold.read_text() == "0", "it to take part")
    assert ports_on(pair.ours) == {1}


def test_drain_waits_for_the_partner_and_status_says_what_is_missing(boot, group):
    pair = Pair(boot, group)
    gateway, badge = pair.gateway, pair.badge
    pair.become_master()
    pair.wait_for_words("sessions are not carried, because their relay is not running")
    for pair.badge, words in ("", 'has no "key"'), (relays.KEYS.badge("192.0.2.3"), 'has another "key"'):
        pair.wait_for_words(words)
        with pytest.raises(Refused, match=f"draining would end sessions: .*{words}"):
            gateway.ask("Drain")
    pair.badge = badge
    pair.wait_for_words("sessions do not reach second")
    add_flow(pair.ours, 1)
    with ThreadPoolExecutor() as pool:
        done = pool.submit(gateway.ask, "Drain")
        pair.ours.start()
        pair.theirs.start()
        pair.wait_for(lambda _: (gateway.directory / "drained").exists(), "the drain")
        assert ports_on(pair.theirs) == {1}
        sh("ip address del 192.0.2.1/32 dev eth0 && ip address del 198.51.100.1/32 dev ib0")
        pair.role = Role.MASTER
        pair.wait_for(lambda _: done.done(), "the hand-over")
    assert done.result()["warnings"] == []
    assert SECRET not in gateway.log() + str(gateway.status()) + str(gateway.ask("ListEvents"))


def test_a_group_translates_to_the_shared_address_that_the_gateway_holds(boot):
    def source_of_new_flow():
        return gateway.passes(inside, udp(inside[4], outside[4], 9, next(ports))).packet.source

    groups = "redundancy: [{id: 51, addresses: [192.0.2.1]%s}, {id: 52, addresses: [192.0.2.4]%s}]\n"
    gateway, ports = boot(OWN_LINKS + groups % (", standby: on", ", standby: on")), iter(range(2000, 60000))
    outside, inside, _ = hosts(gateway)
    assert source_of_new_flow() == "192.0.2.2"
    assert "are not carried to the partner" in str(gateway.apply(OWN_LINKS + groups % ("", ""))["warnings"])
    assert "are not carried to the partner" in str(gateway.status()["warnings"])
    sh("ip address add 192.0.2.4/32 dev eth0")
    gateway.wait_for(lambda: source_of_new_flow() == "192.0.2.4", "the second group's address")
    earlier = udp(inside[4], outside[4], 9, 1999)
    assert gateway.converse(inside, outside, earlier).source == "192.0.2.4"
    sh("ip address add 192.0.2.1/32 dev eth0")
    gateway.wait_for(lambda: source_of_new_flow() == "192.0.2.1", "the first group's address")
    assert gateway.converse(inside, outside, earlier).source == "192.0.2.4"
