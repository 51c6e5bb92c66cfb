"""Tests a pair of gateways whose tenants all have the same virtual address. The real keepalived elects."""

import contextlib
import json
import re
import select
import socket
import struct
import subprocess
from ipaddress import ip_address

import pytest

from appliance.core.packets import checksum
from appliance.features.redundancy.config.groups import HELLO_PORT, VRRP_GROUPS
from appliance.features.redundancy.hello import Hello, Role
from tests.support.stack.gateway import sh
from tests.support.stack.group import running_group
from tests.support.stack.network import ETHERNET, IPV4, PARTITION, Segment, vlan
from tests.support.stack.packets import udp

pytestmark = [pytest.mark.needs("vrf"), pytest.mark.slow]

SHARED, ON_FABRIC = "10.0.0.1", "2001:db8:b::1"
VLANS = {"red": 7, "blue": 8, "green": 9}
BOTH = "red", "blue"


def config(number, tenants=BOTH, more=""):
    own, port = 2 + number, 'port: "0000:03:00.0"'
    links = (f"  {x}0: {{{port}, vlan: {VLANS[x]}, vrf: {x}, addresses: [10.0.0.{own}/24]}}\n" for x in tenants)
    addresses = [
        "192.0.2.1",
        "fe80::1%eth0",
        "fe80::1%red1",
        f"{ON_FABRIC}%red",
        *(f"{SHARED}%{each}" for each in tenants),
    ]
    return f"""version: 1
ethernet:
  eth0: {{{port}, addresses: [192.0.2.{own}/24]}}
{"".join(links)}infiniband:
  red1: {{pkey: 0x8001, vrf: red, mode: datagram, addresses: ["2001:db8:b::{own}/64"]}}
redundancy: {{id: 51, priority: {200 - 100 * number}, failback: 3, addresses: {addresses}{more}}}
"""


@pytest.fixture(scope="module")
def booted():
    with running_group([config(0), config(1)]) as group:
        group.hosts = {name: group.switch.host(vlan(number), 10, "10.0.0.10") for name, number in VLANS.items()}
        group.node = group.switch.host(PARTITION, 11, "2001:db8:b::11")
        yield group


@pytest.fixture
def pair(booted):
    wait_for_holder(booted, booted.members[0])
    booted.wait_until_quiet()
    yield booted
    for member in booted.members:
        member.cut.clear()


def held(member):
    """Returns the twins on which the member has a tenant's virtual address."""
    return set(re.findall(rf"(\w+) +inet6? (?:{SHARED}|{ON_FABRIC})/", member.addresses()))


def wait_for_holder(pair, holder, tenants=BOTH):
    wanted = [{"red1", *(f"{x}0" for x in tenants)} if each is holder else set() for each in pair.members]
    pair.wait_for(lambda: [held(each) for each in pair.members] == wanted, f"{holder} alone to hold the addresses")


def askers(pair):
    return [*((SHARED, pair.hosts[each]) for each in BOTH), (ON_FABRIC, pair.node)]


def routers(pair):
    return {pair.switch.routers[address].get(host) for address, host in askers(pair)}


def ask_all(pair):
    def are_answered():
        for address, host in askers(pair):
            pair.switch.ask(host, address)
        return all(pair.switch.answers[each] for each in askers(pair))

    pair.switch.answers.clear()
    pair.wait_for(are_answered, "an answer for each host")


def witnesses(file, link):
    return [each for name, _, _, each in json.loads(file.read_text())[1] if name == link]


def wait_for_witness(pair, host, router, link):
    """Only the master hears from the host, so the backup must be told of it."""

    def have_it():
        pair.switch.ask(host, router)
        files = (each.directory / "witnesses.json" for each in pair.members)
        return all(file.exists() and host[4] in str(witnesses(file, link)) for file in files)

    pair.wait_for(have_it, "both to have the witness")


def problems(member):
    return "\n".join(member.status()["problems"])


@contextlib.contextmanager
def nothing_moves(pair, but="none"):
    """Fails if a gateway gains or loses a virtual address during the block, other than on the twin `but`."""
    with contextlib.ExitStack() as stack:
        monitors = []
        for member in pair.members:
            with member.inside():
                command = ["ip", "-oneline", "monitor", "address"]
                monitors.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True)))
                stack.callback(monitors[-1].kill)
                pair.wait_for(lambda: f"ip/{monitors[-1].pid}" in sh("ss -f netlink -ap"), "the monitor to listen")
        yield
        for each in monitors:
            each.kill()
            changes = re.findall(rf"(\w+) +inet6? (?:{SHARED}|{ON_FABRIC}|192.0.2.1)/", each.stdout.read())
            assert set(changes) <= {but}


def test_drain_moves_every_tenant_and_tells_their_hosts(pair):
    first, second = pair.members
    ask_all(pair)
    assert first.group()["addresses"][2:] == ["fe80::1%red1", f"{ON_FABRIC}%red", f"{SHARED}%red", f"{SHARED}%blue"]
    for order, master in ("Drain", second), ("Undrain", first):
        assert first.ask(order)["warnings"] == []
        wait_for_holder(pair, master)
        pair.wait_for(lambda master=master: routers(pair) == {master}, "the hosts to be told")
        assert [each.addresses().count("fe80::1/") for each in pair.members] == [
            2 * (x is master) for x in pair.members
        ]


def test_vrrp_and_hellos_on_a_tenants_link_are_dropped(pair):
    first, group, source = pair.members[0], VRRP_GROUPS[4], ip_address("10.0.0.3")
    advert = struct.pack("!BBBBHH4s", 0x31, 51, 254, 1, 20, 0, ip_address(SHARED).packed)
    pseudo_header = source.packed + group.packed + struct.pack("!HH", 112, len(advert))
    advert = advert[:6] + checksum(pseudo_header + advert).to_bytes(2) + advert[8:]
    header = struct.pack("!BBHIBBH4s4s", 0x45, 0, 20 + len(advert), 0, 255, 112, 0, source.packed, group.packed)
    hello = udp(str(source), str(group), HELLO_PORT, HELLO_PORT, payload=Hello("host", {51: Role.MASTER}, {}).encode())

    def dropped():
        with first.inside():
            return int(re.search(r"packets (\d+)", sh("nft list counter inet appliance host_firewall"))[1])

    def send():
        for packet in header[:10] + checksum(header).to_bytes(2) + header[12:] + advert, bytes(hello):
            pair.switch.broadcast(pair.hosts["red"], IPV4, packet, bytes.fromhex("01005e000012"))

    with first.inside():  # Without a listener, Linux would drop them before our rules could count them.
        sh(f"ip address add {group}/32 dev red0 autojoin")
    with nothing_moves(pair):
        before = dropped()
        pair.wait_for(lambda: send() or dropped() >= before + 20, "the packets to be dropped")
    with first.inside():
        sh(f"ip address del {group}/32 dev red0 autojoin")
    assert [each["address"] for each in first.group()["partners"]] == ["192.0.2.3"]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=["master_first", "backup_first"])
def test_a_tenant_comes_and_goes_on_one_gateway_after_the_other(pair, order):
    first = pair.members[0]
    with nothing_moves(pair, but="green0"):
        for tenants in (*BOTH, "green"), BOTH:
            pair.members[order[0]].apply(config(order[0], tenants))
            pair.wait_for(lambda: '"redundancy:" differs' in str(first.status()["warnings"]), "the warning")
            pair.members[order[1]].apply(config(order[1], tenants))
            wait_for_holder(pair, first, tenants)
            pair.wait_until_quiet()


def test_an_address_that_was_removed_by_hand_is_put_back(pair):
    first = pair.members[0]
    with nothing_moves(pair, but="blue0"):
        with first.inside():
            sh(f"ip address del {SHARED}/32 dev blue0")
        wait_for_holder(pair, first)


def test_a_master_gives_way_if_it_alone_has_lost_a_tenants_link(pair):
    first, second = pair.members
    wait_for_witness(pair, pair.hosts["blue"], SHARED, "blue0")
    first.cut.add(vlan(VLANS["blue"]))
    wait_for_holder(pair, second)
    pair.wait_for(lambda: "blue0 passes nothing, so we give way" in problems(first), "it to say why")


@pytest.mark.parametrize("number", [0, 1], ids=["master", "backup"])
def test_a_gateway_that_has_lost_the_only_election_link_leaves_the_tenants_to_the_other(pair, number):
    cut_off, other = pair.members[number], pair.members[1 - number]
    ask_all(pair)
    wait_for_witness(pair, pair.switch.host(ETHERNET, 9, "192.0.2.10"), "192.0.2.1", "eth0")
    cut_off.cut.add(ETHERNET)
    pair.wait_for(lambda: "eth0 passes nothing, so we hear no partner" in problems(cut_off), "it to say why")
    wait_for_holder(pair, other)
    pair.wait_for(lambda: routers(pair) == {other}, "the hosts to be told")


def test_a_master_gives_way_if_a_new_tenants_link_has_never_worked_for_it(pair):
    first, second = pair.members
    first.cut.add(vlan(VLANS["green"]))
    for number, member in enumerate(pair.members):
        member.apply(config(number, (*BOTH, "green")))

    def has_given_way():
        pair.switch.ask(pair.hosts["green"], "10.0.0.3")
        return "we hear neither hosts nor partners on green0, so we give way" in problems(first)

    pair.wait_for(has_given_way, "it to give way")
    wait_for_holder(pair, second, (*BOTH, "green"))
    for number, member in enumerate(pair.members):
        member.apply(config(number))


def test_a_tenants_bridge_is_added_without_a_move_and_its_hosts_are_announced_after_one(pair):
    first, second = pair.members
    with nothing_moves(pair, but="green0"):
        for number, member in enumerate(pair.members):
            bridge = f"bridges: {{green0: {{links: [near, far], vrf: green, addresses: 10.0.0.{2 + number}/24}}}}\n"
            text = re.sub(r"green0: (.*), vrf.*", r"near: \1, mtu: 2044}", config(number, (*BOTH, "green")))
            member.apply(text.replace("infiniband:", "infiniband:\n  far: {pkey: 0x8002, mode: datagram}") + bridge)
        wait_for_holder(pair, first, (*BOTH, "green"))
        pair.wait_until_quiet()
    host, node = pair.hosts["green"], pair.switch.host(Segment(False, 0x8002), 12, "10.0.0.12")

    def router_to_node():
        return pair.switch.routers[node[4]].get(host)

    pair.wait_for(lambda: pair.switch.ask(host, node[4]) or router_to_node() is first, "the master to answer for it")
    with second.inside(), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as ear:
        ear.bind(("eth0", int.from_bytes(IPV4)))

        def is_named():
            pair.switch.ask(node, SHARED)  # This makes the node a neighbour of the master.
            packets = iter(lambda: select.select([ear], [], [], 0)[0] and ear.recv(2048), [])
            return any(re.search(rb'notes .*"hosts":[^]]*10.0.0.12', each) for each in packets)

        pair.wait_for(is_named, "a note that names the node")
    assert first.ask("Drain")["warnings"] == []
    pair.wait_for(lambda: router_to_node() is second, "the new master to announce the node")
    first.ask("Undrain")
    for number, member in enumerate(pair.members):
        member.apply(config(number))


def test_balance_gives_each_tenants_host_one_gateway(pair):
    for number, member in enumerate(pair.members):
        member.apply(config(number, more=", balance: on"))
    pair.wait_for(lambda: [len(each.group()["shares"] or ()) for each in pair.members] == [6, 6], "equal shares")
    pair.wait_for(lambda: all(len(held(each)) == 3 for each in pair.members), "both to have the addresses")
    ask_all(pair)
    assert [len(pair.switch.answers[each]) for each in askers(pair)] == [1, 1, 1]
    for member in pair.members:
        with member.inside():
            assert SHARED not in sh("ip address show dev lo")
    pair.members[0].ask("Drain")
    pair.wait_for(lambda: routers(pair) == {pair.members[1]}, "the hosts to be told")
    pair.members[0].ask("Undrain")
    for number, member in enumerate(pair.members):
        member.apply(config(number))


def test_a_host_that_has_a_tenants_address_keeps_only_that_one_from_us(pair):
    first, second = pair.members
    second.ask("Drain")
    first.ask("Drain", force=True)
    pair.switch.host(vlan(VLANS["blue"]), 12, SHARED)
    first.ask("Undrain")
    wait_for_holder(pair, first, ["red"])
    assert f"02:00:00:00:00:0c answers for {SHARED}%blue" in problems(first)
    pair.switch.unheard.add((first, pair.switch.hosts[vlan(VLANS["blue"]), 12]))
    wait_for_holder(pair, first)
