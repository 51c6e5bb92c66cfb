"""Tests how a balanced group deals its hosts, and which configs it refuses."""

from collections import Counter
from itertools import combinations

import pytest

from appliance.config.checks import without_conflicts
from appliance.config.reader import read_config, read_stored_config
from appliance.config.syntax.document import InvalidConfig
from appliance.features.redundancy.config.groups import REDUNDANCY
from appliance.features.redundancy.shares import choose_place, mask_of, priority, share_of
from tests.support.daemon.rig import CONFIG

GROUP = "redundancy: {id: 51, balance: on, addresses: [192.0.2.9, 198.51.100.9]}\n"
SETS_OF_PLACES = [each for size in range(1, 5) for each in combinations(range(4), size)]


def winner(share, places):
    return max(places, key=lambda place: priority(share, place))


@pytest.mark.parametrize("places", SETS_OF_PLACES, ids=str)
def test_any_gateways_win_equal_numbers_of_shares(places):
    assert Counter(winner(share, places) for share in range(12)) == dict.fromkeys(places, 12 // len(places))


@pytest.mark.parametrize("step", [1, 2, 3, 4, 8, 12, 16, 256, 65536])
def test_a_series_of_10000_guids_is_spread_within_a_tenth(step):
    shares = Counter(share_of(0x0002C90300A1B2C0 + step * number) for number in range(10_000))
    for places in SETS_OF_PLACES:
        counts = [sum(shares[share] for share in shares if winner(share, places) == place) for place in places]
        assert max(counts) <= 1.1 * min(counts)


def test_four_next_hops_lead_to_every_gateway():
    for host in range(12):
        for places in (0, 1), (0, 1, 2), (0, 1, 2, 3):
            assert {winner(share_of(host, turn), places) for turn in range(4)} == {*places}
        assert all(mask_of([share_of(host, turn)], turn) == 1 << share_of(host) for turn in range(8))


def test_shares_never_change_since_the_releases_in_a_group_must_agree():
    assert [share_of(each) for each in (0, 11, 12, 0x0200000000000103, 2**64 - 1)] == [0, 11, 1, 5, 9]
    assert [winner(share, (1, 3)) for share in range(12)] == [1, 1, 1, 3, 3, 1, 3, 3, 3, 1, 1, 3]


def test_a_place_is_kept_unless_a_senior_has_it():
    assert choose_place(None, [0], [0, 2]) == 1
    assert choose_place(2, [0], [0, 2]) == 2
    assert choose_place(2, [2], [0, 2]) == 1
    assert choose_place(None, [], range(4)) is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GROUP + "nat: [{from: 198.51.100.0/24, out: eth0}]\n", 'different gateways, and "nat" must see both'),
        (GROUP + "firewall: {outbound_only: ib0}\n", 'and "firewall" must see both'),
        (GROUP + "mss: translate\n", 'and "mss: translate" must see both'),
        (GROUP + "peers: [{match: 192.0.2.7, mss: translate}]\n", 'and "mss: translate" must see both'),
        (GROUP.replace("on,", "on, failback: off,"), "would keep all the hosts"),
    ],
)
def test_what_cannot_be_balanced_is_refused_and_a_stored_config_runs_as_a_plain_group(text, words):
    with pytest.raises(InvalidConfig, match=words):
        read_config(CONFIG + text, "test")
    [group] = REDUNDANCY.of(without_conflicts(read_stored_config(CONFIG + text, "test")))
    assert not group.is_balanced


def test_a_bridge_is_refused():
    links = "version: 1\nethernet: {eth0: {port: eno1}}\ninfiniband: {ib0: {}}\n"
    bridge = "bridges: {br0: {links: [eth0, ib0], addresses: 192.0.2.2/24}}\n"
    with pytest.raises(InvalidConfig, match="would make a loop"):
        read_config(links + bridge + GROUP.replace(", 198.51.100.9", ""), "test")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GROUP.replace("51,", "244,"), "use an ID up to 243"),
        ("redundancy: [{id: 63, addresses: 192.0.2.8}, {id: 51, balance: on, addresses: 192.0.2.9}]", "IDs 52 to 63"),
        (GROUP.replace("on,", "on, partners: 192.0.2.3,"), "no partner has an address on ib0"),
        (GROUP.replace("on,", "on, partners: [192.0.2.1, 198.51.100.3],"), "no partner has an address on eth0"),
        (GROUP.replace("on,", "on, partners: [192.0.2.9, 198.51.100.3],"), "192.0.2.9 is a virtual address"),
    ],
)
def test_mistakes_in_ids_and_partners_are_named(text, words):
    with pytest.raises(InvalidConfig, match=words):
        read_config(CONFIG + text, "test")
