"""Tests input in the forms that administrators write, and input that is malformed or hostile."""

import json
import re
from contextlib import suppress
from copy import deepcopy
from ipaddress import IPv4Address, IPv6Address, ip_network
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from appliance.config import edit, values
from appliance.config.checks import advice
from appliance.config.model import Rule
from appliance.config.reader import read_config
from appliance.config.scalars import Guid, format_match
from appliance.config.startup import convert_to_utf8
from appliance.config.store import read_text, set_aside
from appliance.config.syntax.document import InvalidConfig, decode
from appliance.core.errors import Refused
from appliance.policy.rules import Rules
from tests.support.daemon.rig import CONFIG
from tests.unit.configs import mistakes

EVERY_KEY = (Path(__file__).parent / "samples/every-key.yaml").read_text()
EVERY_VALUE = YAML(typ="safe", pure=True).load(EVERY_KEY)
BASE = IPv4Address("198.51.100.0")


@given(st.sampled_from([0x0002C9, 0x0002E9, 0xB8599F, 0x001175]), st.integers(0, 2**40 - 1), st.booleans())
def test_a_guid_in_any_form_and_case_in_the_file_and_on_the_command_line(vendor, serial, upper):
    number = vendor << 40 | serial
    raw, gid = number.to_bytes(8), IPv6Address(0xFE80 << 112 | number)
    address = (b"\x80\0\0\x48" + gid.packed).hex(":")
    for text in (hex(number), raw.hex(), raw.hex(":"), raw.hex("-"), raw.hex(":", 2), str(gid), gid.exploded, address):
        word = text.upper() if upper else text
        config = read_config(
            f"version: 1\npeers:\n- mtu: 1500\n  match: {json.dumps(word) if word[-1] == ':' else word}", ""
        )
        assert config.rules[0].match == values.parse_target(word) == values.parse_infiniband_port(word) == Guid(number)


@pytest.mark.parametrize(
    "text", ["fe80::1", "fe80::202:c903:a1:b2c3", "fe80::2:c903:a1:b2c3/128", "2001:db8::2:c903:a1:b2c3"]
)
def test_an_address_is_not_taken_for_a_gid(text):
    assert values.parse_match(text) == ip_network(text) == values.parse_match(format_match(ip_network(text)))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("198.51.100.10-20", "198.51.100.10-198.51.100.20"),
        ("198.51.100.[10-20]", "198.51.100.10-198.51.100.20"),
        ("198.51.100.250 - 198.51.101.3", "198.51.100.250-198.51.101.3"),
        ("2001:DB8::10-2A", "2001:db8::10-2001:db8::2a"),
        ("198.51.100.16-31", "198.51.100.16/28"),
        ("198.51.100.7-7", "198.51.100.7"),
    ],
)
def test_ranges(text, meant):
    assert format_match(values.parse_target(text)) == meant


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("198.51.100.20-10", "write 198.51.100.10-198.51.100.20"),
        ("198.51.100.1-300", "not a range"),
        ("198.51.100.1-::2", "mixes"),
    ],
)
def test_wrong_ranges(text, words):
    with pytest.raises(Refused, match=words):
        values.parse_target(text)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 40)), max_size=6, unique_by=lambda each: each[1]))
def test_the_rule_with_the_fewest_addresses_wins(spans):
    rules = [Rule(values.parse_match(f"{BASE + first}-{first + size - 1}"), mtu=1000 + size) for first, size in spans]
    found = Rules(rules)
    for host in range(82):
        sizes = [size for first, size in spans if first <= host < first + size]
        rule = found.for_host("mtu", [BASE + host])
        assert (rule and rule.mtu - 1000) == min(sizes, default=None)


def test_a_range_is_one_rule_that_reaches_peers_and_routes(rig):
    rig.answer_for("eth0", "192.0.2.254")
    rig.config_file.write_text(text := CONFIG + "routes: [{to: default, via: 192.0.2.254}]\n")
    rig.start()
    for number in (11, 21):
        rig.add_host(number)
    assert rig.run("set-mtu 198.51.100.10-20 1500").stdout.startswith("198.51.100.10-198.51.100.20: MTU 65520 -> 1500")
    assert (rig.mtus(11)[0], rig.mtus(21)[0]) == (1500, 65520)
    rig.run("set-mtu 203.0.113.3-5 1400")
    assert {to for to, route in rig.dataplane.routes.items() if route.get("mtu") == 1400} == {
        "203.0.113.3/32",
        "203.0.113.4/31",
    }
    rig.run("set-mtu 198.51.100.10-20 auto")
    rig.run("set-mtu 203.0.113.3-5 auto")
    assert rig.config_file.read_text() == text


def test_a_fabrics_mtu_as_an_ip_mtu_is_explained(rig):
    for setting in ("infiniband: {ib0: {mode: ud, mtu: 2048}}", "peers: [{match: 198.51.100.7, mode: ud, mtu: 4096}]"):
        [warning] = advice(read_config(f"version: 1\n{setting}", ""))
        assert "header takes 4 bytes" in warning
    rig.start()
    rig.add_host(13, offers_connected=False)
    assert "such a fabric carry 2044" in rig.json("set-mtu 198.51.100.13 2048")["warnings"][0]
    assert rig.json("set-mtu eth0 4096")["warnings"] == []


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_an_encoding_of_the_first_release_is_refused_in_a_new_file_and_converted_in_a_stored_one(tmp_path, encoding):
    text, file = f"# Zürich\n{CONFIG}", tmp_path / "config.yaml"
    file.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    with pytest.raises(Refused, match="save the file as UTF-8"):
        read_config(read_text(file), "")
    assert convert_to_utf8(file)
    assert file.read_bytes() == text.encode()
    assert not convert_to_utf8(file)


@pytest.mark.parametrize("raw", [CONFIG.encode("utf-16"), "# Zürich\nversion: 2\n".encode("cp1252")])
def test_a_stored_file_that_can_be_read_or_that_never_ran_is_not_converted(tmp_path, raw):
    (file := tmp_path / "config.yaml").write_bytes(raw)
    assert not convert_to_utf8(file)
    assert file.read_bytes() == raw


def test_an_edit_that_cannot_be_decoded_is_set_aside_as_it_is(tmp_path):
    (file := tmp_path / "config.yaml").write_bytes(raw := f"# Zürich\n{CONFIG}".encode("cp1252"))
    assert set_aside(file, [CONFIG]).read_bytes() == raw


def test_every_tab_is_named_at_once():
    assert [each.line for each in mistakes(CONFIG.replace("    ", "\t"))] == [4, 5, 6, 9]


def test_a_full_width_letter_is_named():
    assert "U+FF4F" in mistakes("version: 1\nmss: \uff4fff")[0].hint


def test_merge_keys_work_and_set_mtu_overrides_them():
    text = "version: 1\ninfiniband:\n  a: &common {mode: cm, mtu: 9000}\n  b:\n    <<: *common\n    pkey: 2\n"
    config = read_config(text, "")
    assert (config.links[1].mode, config.links[1].mtu) == ("connected", 9000)
    assert edit.set_mtu(text, config, {"b": None}, 1500)[0] == text + "    mtu: 1500\n"
    assert len(mistakes(text.replace("cm", "cn"))) == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60)),
            "aliases stand for more",
        ),
        (
            "a0: &a0 {x: y}\n" + "".join(f"a{n}: &a{n} {{<<: *a{n - 1}}}\n" for n in range(1, 5000)),
            "aliases stand for more",
        ),
        ("peers: &loop [*loop]", "a value that contains it"),
        ("peers: " + "[" * 10**6, "nested too deeply"),
        ("peers: " + "{a: " * 10**6, "nested too deeply"),
    ],
    ids=["laughs", "merges", "loop", "lists", "mappings"],
)
def test_a_file_without_bounds_is_refused_before_it_is_read(text, words):
    [mistake] = mistakes(text)
    assert words in mistake.message


def test_a_message_is_short_and_plain_whatever_it_quotes():
    [mistake] = mistakes('version: 1\nmss: "\\e[2J' + "x" * 100_000 + '"')
    assert len(json.dumps([mistake.message, mistake.source])) < 1000
    assert "\x1b" not in str(mistake)


WORDS = st.sampled_from(
    sorted({word.strip('{}[],:"') for word in EVERY_KEY.split()} | {"<<", "", "::", "::1", "0.0.0.0"})
)
TREES = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


def slots(value):
    for key, each in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from slots(each)


def read_or_refuse(text):
    try:
        read_config(text, "")
    except InvalidConfig as invalid:
        lines = text.count("\n") + 1
        assert all(each.line <= lines and each.column > 0 and each.message.isprintable() for each in invalid.mistakes)  # noqa: PT017


@given(st.data())
def test_any_value_anywhere_is_read_or_refused_with_its_place(data):
    whole = deepcopy(EVERY_VALUE)
    for _ in range(data.draw(st.integers(1, 3))):
        places = list(slots(whole))
        holder, key = places[data.draw(st.integers(0, len(places) - 1))]
        holder[key] = data.draw(TREES)
    read_or_refuse(json.dumps(whole, indent=1))


@given(
    st.integers(0, len(EVERY_KEY)), st.binary(max_size=12) | WORDS.map(str.encode), st.sampled_from(["utf-8", "utf-16"])
)
def test_any_bytes_anywhere_are_read_or_refused_with_their_place(position, junk, encoding):
    raw = EVERY_KEY.encode(encoding)
    try:
        text = decode(raw[:position] + junk + raw[position:], "new.yaml")
    except Refused as refusal:
        text = str(refusal)
        assert re.fullmatch(r"new.yaml:\d+: this line is not UTF-[-\w]+; save the file as UTF-8", text)
    else:
        read_or_refuse(text)


@given(
    st.text(max_size=20)
    | st.text("0123456789abcdefx:.-/[]% k", max_size=30)
    | st.tuples(WORDS, st.sampled_from("-/:"), WORDS).map("".join)
)
def test_any_word_is_parsed_or_refused_and_a_match_reads_back(text):
    for name in (
        "mtu",
        "mode",
        "mss",
        "pkey",
        "cpus",
        "seconds",
        "ethernet_port",
        "infiniband_port",
        "link_ip",
        "own_address",
    ):
        with suppress(Refused):
            getattr(values, f"parse_{name}")(text)
    with suppress(Refused):
        match = values.parse_match(text)
        assert values.parse_match(format_match(match)) == match
