"""Tests how the config is read."""

import json
from contextlib import suppress
from ipaddress import ip_address, ip_interface, ip_network
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.config import values
from appliance.config.model import Config, ConnectionLimits, EthernetConfig, InfinibandConfig, RouteConfig, Rule
from appliance.config.reader import read_config
from appliance.config.scalars import DevicePort, Guid, MacPort, Mode, Mss, NamedPort, PciPort
from appliance.config.syntax.document import InvalidConfig, decode
from appliance.core.errors import Refused
from tests.unit.configs import mistakes

SAMPLE = (Path(__file__).parent / "samples/version-1.yaml").read_text()
EXAMPLES = sorted((Path(__file__).parents[2] / "configs").glob("*.yaml"))


def test_format_version_1():
    def addresses(*texts):
        return tuple(map(ip_interface, texts))

    assert read_config(SAMPLE, "") == Config(
        links=(
            EthernetConfig("eth0", PciPort("0000:00:09.0"), 9000, addresses("192.0.2.1/24", "2001:db8:e::1/64")),
            InfinibandConfig(
                "ib0",
                Guid(0x0200000000000101),
                0xFFFF,
                Mode.AUTO,
                None,
                addresses("198.51.100.1/24", "2001:db8:b::1/64"),
            ),
        ),
        rules=(
            Rule(ip_network("198.51.100.12/32"), mode=Mode.DATAGRAM),
            Rule(ip_network("192.0.2.128/25"), mtu=1500),
            Rule(Guid(0x020000000000010D), mss=Mss.TRANSLATE),
        ),
        routes=(
            RouteConfig(ip_network("0.0.0.0/0"), "eth0", ip_address("192.0.2.254"), 1500),
            RouteConfig(ip_network("2001:db8:f::/48"), "ib0", ip_address("fe80::1"), metric=20),
        ),
        connections=ConnectionLimits(100, 60),
    )


def test_every_example_is_valid():
    assert EXAMPLES
    for path in EXAMPLES:
        assert read_config(path.read_text(), path.name, "gateway").links


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_any_editor_may_have_saved_it(encoding):
    raw = ("# Zürich\n" + SAMPLE).replace("\n", "\r\n").encode(encoding)
    assert decode(raw, "") == "# Zürich\n" + SAMPLE


def test_another_encoding_is_refused_with_the_line_and_the_cure():
    with pytest.raises(Refused) as refusal:
        decode("version: 1\r\n\r\n# Zürich\r\n".encode("cp1252"), "new.yaml")
    assert str(refusal.value) == "new.yaml:3: this line is not UTF-8; save the file as UTF-8"


def test_quotes_are_never_needed_to_keep_yaml_from_misreading():
    assert read_config(SAMPLE.replace('"', ""), "") == read_config(SAMPLE, "")
    text = """
        version: 1
        mss: off
        ethernet: {e: {port: 52:54:00:12:34:56, mtu: 9k}}
        infiniband: {i: {port: 0002e90300001234}}
    """
    links = EthernetConfig("e", MacPort("52:54:00:12:34:56"), 9000), InfinibandConfig("i", Guid(0x0002E90300001234))
    assert read_config(text, "") == Config(links, mss=Mss.OFF)


def test_json_is_a_config_too():
    text = json.dumps({"version": 1, "mss": False, "infiniband": {"ib0": {"pkey": 0x8001, "port": None}}})
    assert read_config(text, "") == Config((InfinibandConfig("ib0", pkey=0x8001),), mss=Mss.OFF)


@pytest.mark.parametrize(
    "text",
    [
        "0x0002c90300a1b2c3",
        "0X0002C90300A1B2C3",
        "0x2c90300a1b2c3",
        "0002c90300a1b2c3",
        "0002:c903:00a1:b2c3",
        "00:02:c9:03:00:a1:b2:c3",
        "guid:fe80::2:c903:a1:b2c3",
        "guid:0002c90300a1b2c3",
        "80:00:00:48:fe:80:00:00:00:00:00:00:00:02:c9:03:00:a1:b2:c3",
    ],
)
def test_guids(text):
    assert values.parse_target(text) == values.parse_infiniband_port(text) == Guid(0x0002C90300A1B2C3)


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (values.parse_target, "fe80::202:c903:a1:b2c3", ip_network("fe80::202:c903:a1:b2c3/128")),
        (values.parse_target, "ib0", "ib0"),
        (values.parse_pkey, "0x7fff", 0xFFFF),
        (values.parse_pkey, "FFFF", 0xFFFF),
        (values.parse_pkey, "2", 0x8002),
        (values.parse_ethernet_port, "3B:00.1", PciPort("0000:3b:00.1")),
        (values.parse_ethernet_port, "0000:05:00.0/2", PciPort("0000:05:00.0", 2)),
        (values.parse_ethernet_port, "B8-59-9F-00-00-01", MacPort("b8:59:9f:00:00:01")),
        (values.parse_ethernet_port, "enp3s0f1np1", NamedPort("enp3s0f1np1")),
        (values.parse_infiniband_port, "mlx4_0/2", DevicePort("mlx4_0", 2)),
        (values.parse_mode, "CM", Mode.CONNECTED),
        (values.parse_mtu, "576", 576),
        (values.parse_mtu, "65520", 65520),
    ],
)
def test_other_values(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("version: 1", "version: 2", 2, "cannot read version"),
        ("version: 1", "", 1, "no version"),
        ("    mtu: 9000", "    mut: 9000", 6, 'did you mean "mtu"'),
        ("    mtu: 9000", "\tmtu: 9000", 6, "tab"),
        ("    mtu: 9000", "    mtu: 9000\n    mtu: 1500", 7, "already set on line 6"),
        ("mtu: 9000", "mtu: 9217", 6, "9216 or less"),
        ("mtu: 9000", "mtu: 575", 6, "too small"),
        ("mtu: 9000", "mtu: 1279", 6, "2001:db8:e::1 on eth0"),
        ("mtu: 9000", "mtu: [9000]", 6, "single value"),
        ("mtu: 9000", "mtu:", 6, "has no value"),
        ('port: "0000:00:09.0"', "port:", 5, "has no value"),
        ("version: 1", "version:\u00a01", 2, "U+00A0"),
        ("version: 1", "```yaml\nversion: 1", 2, "Markdown"),
        ("mtu: 9000", "mtu: true", 6, "not an MTU"),
        ("mtu: auto", "mtu: 65521", 13, "too large"),
        ("mtu: auto", "mtu: 4k", 13, "4092"),
        ("mode: auto\n    mtu: auto", "mode: ud\n    mtu: 4096", 13, "header takes 4"),
        ("0xffff", "8001", 11, "hex or decimal"),
        ("0xffff", "0x8000", 11, "no partition"),
        ('    port: "0000:00:09.0"\n', "", 4, "has no port"),
        ('"0000:00:09.0"', "\u201c0000:00:09.0\u201d", 5, "U+201C"),
        ("0x0200000000000101", "0x02000000000001011", 10, "not a GUID"),
        ("192.0.2.1/24", "192.0.2.1", 7, "no prefix length"),
        ("192.0.2.1/24", "192.0.2.0/24", 7, "192.0.2.1/24"),
        ("198.51.100.1/24", "192.0.2.2/24", 14, "eth0 is already in"),
        ("192.0.2.128/25", "192.0.2.129/25", 17, "write 192.0.2.128/25"),
        ("192.0.2.128/25, mtu: 1500", '"2001:db8:f::/64", mtu: 1000', 17, "2001:db8:f::/64"),
        ("192.0.2.128/25, mtu: 1500", "198.51.100.12, mtu: 1500", 17, "already a rule"),
        ("192.0.2.128/25, mtu: 1500", "192.0.2.9", 17, "sets nothing"),
        ("mss: translate", "mtu: 1000", 18, "2001:db8:b::1 on ib0"),
        ("via: 192.0.2.254", "via: 203.0.113.1", 20, "not in a subnet"),
        ("via: 192.0.2.254", "via: 192.0.2.1", 20, "own address"),
        ("to: default", 'to: "::/0"', 20, "IPv6 address"),
        ("link: ib0, metric: 20", "metric: 20", 21, "any link"),
        ("link: ib0", "link: ib1", 21, 'did you mean "ib0"'),
        ("metric: 20", "mtu: 1200", 21, "the route to 2001:db8:f::/48"),
        ("limit: 100", "limit: 0", 23, "from 1 to 4096"),
        ("mss: clamp", 'mss: "clamp', 22, "not valid YAML"),
        ("mss: clamp", "mss: |\n \n  clamp", 24, "not valid YAML"),
        ("mss: clamp", "mss: \0", 22, "not a text character"),
    ],
)
def test_one_mistake_is_reported_once_with_its_line_and_cure(old, new, line, words):
    [mistake] = mistakes(SAMPLE.replace(old, new, 1))
    assert mistake.line == line
    assert words in f"{mistake.message} {mistake.hint}"
    assert mistake.hint


def test_all_mistakes_are_reported_at_once():
    first, second = mistakes(SAMPLE.replace("mss: clamp", "mss: clam").replace("9000", "90000"))
    assert str(first) == (
        "gateway.yaml:6:10: MTU 90000 is too large\n"
        "        mtu: 90000\n"
        "             ^\n"
        "hint: use a number from 576 to 65520, or auto"
    )
    assert (second.line, second.hint) == (22, 'did you mean "clamp"?')


def test_what_is_no_config_at_all():
    assert "nested" in mistakes("- " * 2000)[0].message
    assert "no version" in mistakes("")[0].message
    with pytest.raises(Refused, match="16 MB"):
        decode(bytes(16 * 2**20 + 1), "disk.img")


@given(st.integers(0, len(SAMPLE)), st.integers(0, 20), st.text("{}[]:,-&*!?|>%#'\"\\ \n\t019a/.", max_size=6))
def test_damage_never_escapes_as_another_error(position, length, insertion):
    with suppress(InvalidConfig):
        read_config(SAMPLE[:position] + insertion + SAMPLE[position + length :], "")


@pytest.mark.parametrize(
    ("to", "words"),
    [
        ("224.0.0.0/4", "never routed"),
        ("127.0.0.0/8", "never routed"),
        ("fe80::/64", "never routed"),
        ("2001:db8::/32", "MTU 1000 of narrow is too small for IPv6, which the route to 2001:db8::/32 uses"),
    ],
)
def test_a_route_that_could_not_work(to, words):
    links = "infiniband: {wide: {pkey: 1}, narrow: {mtu: 1000}}"
    link = "narrow" if "narrow" in words else "wide"
    [mistake] = mistakes(f'version: 1\n{links}\nroutes: [{{to: "{to}", link: {link}}}]\n')
    assert (mistake.line, words in mistake.message) == (3, True)
