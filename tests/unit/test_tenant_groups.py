"""Tests virtual addresses in VRFs: how they are read, and what the gateways of a group with many tenants say."""

import re
from ipaddress import ip_address
from pathlib import Path

import pytest

from appliance.config.reader import read_config
from appliance.config.syntax.document import InvalidConfig
from appliance.core.limits import MAX_LINKS
from appliance.features.netfilter.marks import FORWARDED, TRANSLATED
from appliance.features.redundancy import keepalived, notes
from appliance.features.redundancy.config.groups import MAX_ELECTION_LINKS, REDUNDANCY
from appliance.features.redundancy.hello import LINKS_PER_HELLO, Hello, Role
from appliance.features.redundancy.link_states import common_name, links_that_count, worth_saying
from appliance.features.redundancy.notes import Note, Notebook, Round
from appliance.features.redundancy.sessions import records
from appliance.features.redundancy.standing import LinkState, is_better_off

LINKS = """version: 1
ethernet:
  eth0: {port: eno1, addresses: 192.0.2.2/24}
  red0: {port: eno1, vlan: 7, vrf: red, addresses: 10.0.0.2/24}
  red1: {port: eno1, vlan: 17, vrf: red, addresses: 10.1.0.2/24}
  blue0: {port: eno1, vlan: 8, vrf: blue, addresses: 10.0.0.2/24}
  green0: {port: eno1, vlan: 9, vrf: green, addresses: 10.0.0.2/24}
"""
BOTH = "192.0.2.1, 10.0.0.1%red, 10.0.0.1/24%blue"


def read(addresses, more="", links=LINKS):
    return read_config(f"{links}redundancy: {{id: 51, addresses: [{addresses}]{more}}}\n", "test")


def keepalived_file(config):
    return keepalived.config_file(config, REDUNDANCY.of(config), {}, Path("/run"))


@pytest.mark.parametrize(
    ("addresses", "words"),
    [
        ("10.0.0.1%red", "none of these addresses is in a subnet of the default VRF"),
        ("fe80::1%eth0", "none of these addresses is in a subnet of the default VRF"),
        ("192.0.2.1, 10.0.0.1", "as in 10.0.0.1%red"),
        ("192.0.2.1, fe80::1", "as in fe80::1%eth0"),
        ("192.0.2.1, 10.0.0.1%read", 'there is no VRF called "read"'),
        ("192.0.2.1, 10.0.0.1%", 'there is no VRF called ""'),
        ("192.0.2.1, 10.1.0.1%blue", "not in a subnet of the VRF blue"),
        ("192.0.2.1, 10.0.0.2%red", "10.0.0.2%red is this gateway's own address"),
        ("192.0.2.1, 10.0.0.1%red, 10.0.0.1%red", "10.0.0.1%red is named twice"),
    ],
)
def test_mistakes_are_named_once(addresses, words):
    with pytest.raises(InvalidConfig, match=re.escape(words)) as refusal:
        read(addresses)
    assert len(refusal.value.mistakes) == 1


def test_tenants_with_the_same_address_are_told_apart():
    config = read(BOTH)
    assert [config.virtual_on(each) for each in ("red0", "blue0", "green0")] == [[ip_address("10.0.0.1")]] * 2 + [[]]
    assert common_name(config, "red0") != common_name(config, "blue0")
    assert links_that_count(config, REDUNDANCY.of(config)[0]) == ["eth0", "red0", "red1", "blue0"]


def test_nothing_is_elected_or_opened_on_a_tenants_link():
    more = ", partners: 192.0.2.3, key: a-secret-for-this-test"
    alone, config = read("192.0.2.1", more), read(f"{BOTH}, fe80::1%red1, fe80::1%eth0", more)
    assert list(REDUNDANCY.openings(config)) == list(REDUNDANCY.openings(alone))
    followers = re.compile(r"    virtual_ipaddress_excluded \{[^}]*\}\n")
    assert followers.sub("", keepalived_file(config)) == keepalived_file(alone)
    assert re.findall(r"(\S+) dev (\S+) no_track", keepalived_file(config)) == [
        ("10.0.0.1", "red0"),
        ("10.0.0.1", "blue0"),
        ("fe80::1", "red1"),
        ("fe80::1", "eth0"),
    ]


def test_a_tenants_address_on_a_partner_admits_nobody_in_the_default_vrf(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "gw1")
    parts = (
        f"  gw{n}: {{ethernet: {{eth0: {{addresses: 192.0.2.{n + 1}/24}}, "
        f"red0: {{addresses: 192.0.2.{n + 10}/24}}}}}}\n"
        for n in (1, 2)
    )
    links = "version: 1\nethernet: {eth0: {port: eno1}, red0: {port: eno1, vlan: 7, vrf: red}}\ngateways:\n"
    config = read("192.0.2.1, 192.0.2.1%red", links=links + "".join(parts))
    assert all("saddr { 192.0.2.3 }" in each for each in [*REDUNDANCY.openings(config)] or [""])


def test_gateways_choose_the_same_election_links_whatever_their_order():
    def chosen(numbers):
        links = "".join(f"  eth{n}: {{port: eno1, vlan: {n}, addresses: 10.0.{n}.2/24}}\n" for n in numbers)
        config = read(", ".join(f"10.0.{n}.1" for n in numbers), links=f"version: 1\nethernet:\n{links}")
        return set(REDUNDANCY.of(config)[0].election_links)

    numbers = range(1, MAX_ELECTION_LINKS + 9)
    assert chosen(numbers) == chosen(numbers[::-1])
    assert len(chosen(numbers)) == MAX_ELECTION_LINKS


@pytest.mark.parametrize(("first_lost", "second_lost"), [(1, 0), (256, 0), (256, 3), (2, 1)])
def test_a_hello_that_the_first_release_can_read_shows_who_is_better_off(first_lost, second_lost):
    names = [f"{number * 2654435761 % 2**32:08x}" for number in range(MAX_LINKS)]
    first = dict.fromkeys(names, LinkState.ALIVE) | dict.fromkeys(names[:first_lost], LinkState.DOWN)
    second = dict.fromkeys(names, LinkState.ALIVE) | dict.fromkeys(names[::-1][:second_lost], LinkState.DOWN)
    first_says = second_says = {}
    for _ in range(2):
        first_says, second_says = worth_saying(first, [second_says], set()), worth_saying(second, [first_says], set())
    assert is_better_off(second_says, first)
    assert not is_better_off(first_says, second)
    datagram = Hello("first", {51: Role.MASTER}, {}, links=first_says).encode()
    assert len(Hello.decode(datagram[:4096]).links) == LINKS_PER_HELLO


def test_notes_take_turns_and_reach_only_their_own_link():
    own, hosts = ip_address("10.0.0.3"), tuple(ip_address("10.0.0.0") + number for number in range(10, 60))
    said = [Note(str(number), own, LinkState.ALIVE, hosts, hosts * (number == 1)) for number in range(100)]
    turns, notebook = Round(), Notebook()
    notebook.follow({"1": "red0", "99": "blue0"})
    for _ in range(4):
        heard = [note for each in turns.take_turn(lambda: said) for note in notes.decode(each)]
        assert len(heard) <= notes.NOTES_PER_TURN
        for note in heard:
            notebook.add("second", note, 0)
    assert [(twin, len(note.witnesses)) for twin, _, note in notebook.notes(1)] == [("red0", 3), ("blue0", 3)]
    assert (notebook.hosts("red0", 1), notebook.hosts("blue0", 1), notebook.hosts("red0", 100)) == ([*hosts], [], [])
    notebook.follow({"2": "red0"})  # The link now belongs to another tenant.
    assert (list(notebook.notes(1)), notebook.hosts("red0", 1)) == ([], [])


@pytest.mark.parametrize("text", [b"", b"{}", b"[1]", b'[{"link": 1}]', b"[" * 9999, b"\xff"], ids=range(6))
def test_malformed_notes_are_refused(text):
    assert notes.decode(notes.PREFIX + text) is None


def test_the_relay_knows_the_marks_of_the_flows_that_pass():
    assert (records.FORWARDED, records.TRANSLATED) == (FORWARDED, TRANSLATED)
