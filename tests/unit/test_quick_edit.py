"""Tests that a command that parses only an excerpt of the config gets the same result as if it had parsed all of it."""

import functools
import pickle
from dataclasses import fields
from ipaddress import ip_address
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.config import edit, outline, rewrite, values
from appliance.config.history import Setting, settings_in_effect
from appliance.config.reader import read_config, read_stored_config
from appliance.config.scalars import Mode
from appliance.config.syntax import document
from appliance.config.syntax.document import InvalidConfig
from appliance.core.errors import Refused
from appliance.features.redundancy.config.groups import REDUNDANCY
from appliance.features.redundancy.handover import end_standby
from tests.support import large_configs
from tests.unit.any_config import HOSTS, some_config
from tests.unit.work import steps

TARGETS = ["eth0", "eth1", "ib0", "ib1", "ib2", "192.0.2.1", "default", *HOSTS, *HOSTS]
VALUES = [None, None, None, 1000, 1400, 1500, 4096, 9300, *Mode]


@pytest.fixture
def each_text_is_parsed_once():
    """Caches parsing, because the full reads that the tests compare with parse the same few texts again and again."""
    compose = document.compose
    pickled = functools.lru_cache(16)(lambda text: pickle.dumps(compose(text)))
    # Each reader gets its own copy of the tree, because reading takes the tree apart.
    with patch.object(document, "compose", lambda text: pickle.loads(pickled(text))):
        yield


def command(text, config, target, value):
    if target == "takeover":
        return end_standby(text, config) if REDUNDANCY.of(config) else (text, config)
    change = edit.set_mode if isinstance(value, Mode) else edit.set_mtu
    return change(text, config, dict.fromkeys(map(values.parse_target, target.split())), value)


def attempt(shortest_gap, *arguments):
    with patch.object(outline, "_SHORTEST_GAP", shortest_gap):
        try:
            return command(*arguments)
        except Refused as refusal:
            return refusal.message, refusal.hint


def checked(text, config, target, value):
    """Runs a command, and checks that an excerpt gives the same result as a full read.

    Returns the text and the config after the command. They are unchanged if it was refused.
    """
    result = attempt(1, text, config, target, value)
    assert result == attempt(len(text), text, config, target, value), "nothing is left out of that"
    if isinstance(result[1], str):
        if "MTU" in result[0] or "is on the Ethernet" in result[0]:
            assert_the_reader_agrees(result, text, config, target, value)
        return text, config
    text, config = result
    read = read_stored_config(text, "")
    assert config == read
    for name in ("text", "rules", "anchors", "aliases", "default_routes"):
        assert getattr(config.outline, name) == getattr(read.outline, name)
    return result


@pytest.mark.usefixtures("each_text_is_parsed_once")
@settings(max_examples=80)
@given(st.randoms(use_true_random=True))
def test_the_quick_result_is_that_of_a_full_read(random):
    text = some_config(random)
    config = read_stored_config(text, "")
    for _ in range(8):
        text, config = checked(text, config, random.choice([*TARGETS, "takeover"]), random.choice(VALUES))
    for _ in range(3):
        several = " ".join(random.sample(["ib0", "default", *HOSTS], random.randint(2, 7)))
        text, config = checked(text, config, several, random.choice([None, None, 1400, 4000, Mode.AUTO]))


@pytest.mark.usefixtures("each_text_is_parsed_once")
@settings(max_examples=80)
@given(st.randoms(use_true_random=True))
def test_so_it_is_for_an_mtu_that_ipv6_may_forbid_on_any_link(random):
    text = some_config(random)
    config = read_stored_config(text, "")
    for link in config.links:
        checked(text, config, link.name, 1000)


def assert_the_reader_agrees(refusal, *arguments):
    with patch.object(edit, "_refuse"):
        text, config = attempt(1, *arguments)
    if not isinstance(config, str):
        with pytest.raises(InvalidConfig) as raised:
            read_stored_config(text, "")
        assert refusal in [(each.message, each.hint) for each in raised.value.mistakes]


SECTIONS = [large_configs.routes, large_configs.peers, large_configs.leases, large_configs.firewall_rules]
PAIR = "redundancy: {id: 1, addresses: 192.0.2.9, standby: on}\n"
COMMANDS = [
    ("eth0", 9000),
    ("ib0", Mode.DATAGRAM),
    ("10.0.0.77", 9000),
    ("10.0.0.77", None),
    ("10.9.9.9", Mode.CONNECTED),
    ("takeover", None),
]


@pytest.mark.parametrize("style", large_configs.STYLES)
@pytest.mark.parametrize("section", SECTIONS)
def test_a_command_parses_little_of_a_large_config_and_shares_the_rest(section, style, monkeypatch):
    text = large_configs.LINKS + section(style, 1000, *([3] if section is large_configs.firewall_rules else [])) + PAIR
    config, parsed, compose = read_config(text, ""), [], document.compose
    monkeypatch.setattr(document, "compose", lambda part: (parsed.append(len(part)), compose(part))[1])
    for each in COMMANDS:
        old = config
        text, config = command(text, config, *each)
        given = (part.name for part in fields(old) if part.init)
        changed = [name for name in given if getattr(old, name) is not getattr(config, name)]
        assert changed in [[name, "outline"] for name in ("links", "rules", "sections")]
        parts = (getattr(each, changed[0]) for each in (old, config))
        before, after = ({*map(id, each.values() if isinstance(each, dict) else each)} for each in parts)
        assert len(before ^ after) <= 2
    assert len(parsed) == 2 * len(COMMANDS)
    assert max(parsed) < 1000
    assert config == read_config(text, "")


@pytest.mark.parametrize("style", large_configs.STYLES)
@pytest.mark.parametrize(("first", "mtu"), [(0, 9000), (0, None), (100, 9000)], ids=["change", "remove", "add"])
def test_four_times_the_targets_are_four_times_the_work(style, first, mtu):
    def work(size):
        text = large_configs.LINKS + large_configs.peers(style, 5 * size)
        hosts = " ".join(str(ip_address(f"10.{first}.0.0") + 5 * number) for number in range(size))
        with patch.object(outline, "_SHORTEST_GAP", 1):
            return steps(command, text, read_config(text, ""), hosts, mtu)

    assert work(200) < 4.5 * work(50)


def test_a_default_route_among_many_gives_up_its_mtu():
    routes = [f"- {{to: 10.0.{number}.0/24, link: ib0, mtu: 1500}}\n" for number in range(200)]
    routes[100] = "- {to: default, link: ib0, mtu: 1500}\n"
    text = "version: 1\ninfiniband: {ib0: {}}\nroutes:\n" + "".join(routes)
    changed = text.replace("default, link: ib0, mtu: 1500", "default, link: ib0")
    assert command(text, read_config(text, ""), "default", None) == (changed, read_config(changed, ""))


def test_one_ipv6_route_among_many_keeps_the_mtu_up():
    routes = [f"- {{to: 10.0.{number}.0/24, link: ib0}}\n" for number in range(200)]
    routes[100] = "- {to: 2001:db8::/32, link: ib0}\n"
    text = "version: 1\ninfiniband: {ib0: {}}\nroutes:\n" + "".join(routes)
    with pytest.raises(Refused, match="which the route to 2001:db8::/32 uses"):
        edit.set_mtu(text, read_config(text, ""), {"ib0": None}, 1000)


@pytest.mark.parametrize(("user", "is_safe"), [("<<: *first", False), ("<<: *first, mtu: 1400", True)])
def test_an_alias_in_the_middle_of_a_long_list_is_not_overlooked(user, is_safe):
    text = large_configs.LINKS + large_configs.peers("rows", 400).replace("- {", "- &first {", 1)
    text = text.replace("{match: 10.0.0.200, mtu: 1400}", f"{{match: 10.0.0.200, {user}}}")
    result = attempt(2000, text, read_config(text, ""), "10.0.0.0", 9000)
    assert (result[0] == text.replace("1400", "9000", 1)) if is_safe else "cannot change safely" in result[0]


def test_rules_that_are_merged_in_are_not_replaced_by_a_new_one():
    text = "version: 1\n<<: {peers: [{match: 10.0.0.1, mtu: 1400}]}\n"
    assert "cannot change safely" in attempt(1, text, read_config(text, ""), "10.0.0.2", 9000)[0]


def test_the_text_may_say_in_another_way_what_the_config_was_read_from():
    text = large_configs.LINKS + large_configs.peers("rows", 3)
    remarked = "# a remark\n" + text
    assert command(remarked, read_config(text, ""), "10.0.0.2", 9000)[0] == remarked[:-6] + "9000}\n"


def test_a_command_cannot_make_the_file_too_large_to_be_read(monkeypatch):
    text = large_configs.LINKS + large_configs.peers("rows", 3)
    monkeypatch.setattr(rewrite, "MAX_FILE_SIZE", len(text))
    config = read_config(text, "")
    assert command(text, config, "10.0.0.1", 9000)[1].rules[1].mtu == 9000
    with pytest.raises(Refused, match="larger than 16 MB"):
        command(text, config, "10.0.0.1", 10000)


def test_many_settings_take_one_pass_over_the_rules():
    config = read_config(large_configs.LINKS + large_configs.peers("rows", 3000), "")
    held = Setting("eth0", "mtu", "1500"), Setting("10.0.11.183", "mtu", "1400"), Setting("10.9.9.9", "mode", "auto")
    others = [Setting("eth9", "mtu", "1500"), *(Setting(f"10.0.11.{number}", "mtu", "9000") for number in range(20))]
    assert settings_in_effect(config, [*held, *others]) == held
    assert steps(settings_in_effect, config, others) < 1.5 * steps(settings_in_effect, config, others[-1:])
