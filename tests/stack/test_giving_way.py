"""Tests which of two gateways holds the addresses after each fault. The real keepalived elects."""

import struct
from ipaddress import ip_address

import pytest

from appliance.core.packets import checksum
from tests.support.stack.group import running_group
from tests.support.stack.network import ARP, ETHERNET, FABRIC, IPV4, arp_from

slow = pytest.mark.slow
SHARED = "192.0.2.1", "198.51.100.1", "2001:db8:b::1"


def config(number, more=""):
    own, other = 2 + number, 3 - number
    return f"""version: 1
ethernet:
  eth0: {{port: "0000:03:00.0", addresses: [192.0.2.{own}/24]}}
infiniband:
  ib0: {{mode: datagram, addresses: [198.51.100.{own}/24, "2001:db8:b::{own}/64"]}}
routes: [{{to: default, via: 192.0.2.254}}]
redundancy:
  id: 51
  priority: {200 - 100 * number}
  failback: 3
  addresses: {list(SHARED)}
  partners: [192.0.2.{other}, 198.51.100.{other}]
{more}"""


@pytest.fixture(scope="module")
def booted():
    with running_group([config(0), config(1)]) as group:
        group.router = group.switch.host(ETHERNET, 9, "192.0.2.254")
        group.outside = group.switch.host(ETHERNET, 10, "192.0.2.10")
        group.node = group.switch.host(FABRIC, 11, "198.51.100.11")
        yield group


@pytest.fixture
def pair(booted):
    """Only the master has heard from the node, so the backup must learn of that witness from the hellos."""
    switch = booted.switch
    booted.wait_for_roles("master", "backup")

    def have_witnesses():
        switch.ask(booted.node, "198.51.100.1")
        files = (each.directory / "witnesses.json" for each in booted.members)
        return all(file.exists() and "198.51.100.11" in file.read_text() for file in files)

    booted.wait_for(have_witnesses, "both to have witnesses")
    booted.wait_until_quiet()
    yield booted
    for faults in switch.apart, switch.unheard:
        faults.clear()
    for member in booted.members:
        member.plug_ethernet(True)
        member.freeze_infiniband(False)


def held(member):
    return [each for each in SHARED if f" {each}/" in member.addresses()]


def wait_for_holder(pair, holder):
    wanted = [list(SHARED) * (each is holder) for each in pair.members]
    pair.wait_for(lambda: [held(each) for each in pair.members] == wanted, f"{holder} alone to hold the addresses")


def problems(member):
    return "\n".join(member.status()["problems"])


def test_a_master_whose_link_passes_nothing_gives_way_and_returns(pair):
    first, second = pair.members
    first.freeze_infiniband(True)
    wait_for_holder(pair, second)
    pair.wait_for(lambda: "51: ib0 passes nothing, so we give way to " in problems(first), "it to say why")
    first.freeze_infiniband(False)
    pair.wait_for(lambda: pair.switch.routers["198.51.100.1"][pair.node] is first, "the node to be told")
    wait_for_holder(pair, first)


def test_a_link_that_all_have_lost_leaves_the_other_served(pair):
    first, second = pair.members
    for member in pair.members:
        member.plug_ethernet(False)
    pair.wait_for(lambda: all("eth0" in problems(each) for each in pair.members), "both to notice")
    pair.wait_for(lambda: sorted(each.group()["role"] for each in pair.members) == ["backup", "master"], "a master")
    pair.switch.answers.clear()
    key = "198.51.100.1", pair.node
    pair.wait_for(lambda: pair.switch.answers[key] or pair.switch.ask(pair.node, key[0]), "an answer on ib0")
    second.plug_ethernet(True)
    wait_for_holder(pair, second)
    assert "eth0 is down" in pair.wait_for(lambda: "give way" in problems(first) and problems(first), "it to say why")


@slow
def test_a_master_whose_routers_are_dead_gives_way(pair):
    first, second = pair.members
    pair.switch.unheard.add((first, pair.router))
    wait_for_holder(pair, second)
    pair.wait_for(lambda: "eth0 has no live router, so we give way" in problems(first), "it to say why")


@slow
@pytest.mark.parametrize("side", [ETHERNET, FABRIC], ids=["ethernet", "infiniband"])
def test_gateways_that_hear_each_other_on_one_side_have_one_master_for_both(pair, side):
    first, second = pair.members
    pair.switch.apart.add(side)
    for order, master in ("Drain", second), ("Undrain", first):
        assert first.ask(order)["warnings"] == []
        wait_for_holder(pair, master)


@slow
def test_a_pulled_cable_moves_the_addresses_while_applianced_is_stopped(pair):
    first, second = pair.members
    first.stop_daemon()
    try:
        first.plug_ethernet(False)
        wait_for_holder(pair, second)
    finally:
        first.start_daemon()


@slow
def test_a_gateway_that_gave_way_stays_back_while_the_masters_applianced_is_stopped(pair):
    first, second = pair.members
    first.freeze_infiniband(True)
    wait_for_holder(pair, second)
    second.stop_daemon()
    try:
        pair.wait_for_roles("backup", None)
        pair.wait_for(lambda: "has no partner" in str(first.status()["warnings"]), "the hellos to expire")
        assert (first.directory / "lost-51").read_text() == "1"
        assert (held(first), held(second)) == ([], [*SHARED])
    finally:
        second.start_daemon()


@slow
def test_a_gateway_that_starts_with_a_silent_port_gives_way():
    """It has no router and no witness there, so only the partner can tell it."""
    configs = (config(number).replace("routes: [{to: default, via: 192.0.2.254}]", "") for number in range(2))
    with running_group(configs) as group:
        first, second = group.members
        group.switch.apart.add(ETHERNET)
        host = group.switch.host(ETHERNET, 10, "192.0.2.10")
        group.switch.unheard.add((first, host))

        def has_given_way():
            group.switch.send(host, second, ARP, arp_from(host, 1, bytes([192, 0, 2, 10]), None, bytes([192, 0, 2, 3])))
            return "we hear neither hosts nor partners on eth0, so we give way" in problems(first)

        group.wait_for(has_given_way, "it to give way")
        wait_for_holder(group, second)


def advert(source):
    """Returns an advert of the highest priority for the group's Ethernet side."""
    ends = ip_address(source).packed + ip_address("224.0.0.18").packed
    start, rest = struct.pack("!4BH", 0x31, 51, 254, 1, 20), ip_address("192.0.2.1").packed
    message = start + checksum(ends + struct.pack("!HH", 112, 12) + start + rest).to_bytes(2) + rest
    header = struct.pack("!BxH4xBB", 0x45, 32, 255, 112)
    return header + checksum(header + ends).to_bytes(2) + ends + message


def test_vrrp_is_accepted_only_from_the_partners(pair):
    first = pair.members[0]

    def send(source):
        pair.switch.send(pair.outside, first, IPV4, advert(source), bytes.fromhex("01005e000012"))

    def dropped():
        return first.ask("GetCounters")["drops"]["host_firewall"]

    before = dropped()
    send("192.0.2.10")
    pair.wait_for(lambda: dropped() > before, "the advert to be dropped")
    pair.wait_for(lambda: "higher priority 254" in first.log() or send("192.0.2.3"), "the same to count from there")
    assert "from 192.0.2.10" not in first.log()
