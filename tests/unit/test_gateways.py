"""Tests a config that names several gateways: how each reads it, how commands edit it, and who may run it."""

import json
from ipaddress import ip_address
from unittest.mock import patch

import pytest
from click.testing import CliRunner
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from appliance.cli.commands import applianctl
from appliance.config import edit, outline, values
from appliance.config.reader import json_schema, read_config, read_for_each, read_stored_config
from appliance.config.scalars import Mode
from appliance.config.startup import current_config
from appliance.config.syntax.document import InvalidConfig
from appliance.features.netfilter.config.firewall import FIREWALL
from appliance.features.redundancy.config.groups import REDUNDANCY
from appliance.features.redundancy.handover import end_standby
from tests.support import large_configs
from tests.support.daemon.terminal import ROOT
from tests.support.system import eventually
from tests.unit.work import steps

LINKS = """\
version: 1
ethernet:
  eth0: {port: "0000:00:09.0", mtu: 9000}
infiniband:
  ib0:
"""
PAIR = "redundancy: {id: 51, addresses: 192.0.2.1}\n"
GROUPS = "redundancy: [{id: 51, addresses: 192.0.2.1}, {id: 52, addresses: 192.0.2.9}]\n"


def file_with(common="", first="", second=""):
    def part(name, number, more):
        return (
            f"  {name}:\n    ethernet: {{eth0: {{addresses: 192.0.2.{number}/24}}}}\n"
            f"    infiniband: {{ib0: {{addresses: 198.51.100.{number}/24}}}}\n" + (more and f"    {more}\n")
        )

    return f"{LINKS}{common}gateways:\n{part('gw1', 2, first)}{part('gw2', 3, second)}"


def mistakes(text, host="gw1"):
    with pytest.raises(InvalidConfig) as raised:
        read_config(text, "group.yaml", host)
    return raised.value.mistakes


@pytest.fixture
def rename(monkeypatch):
    return lambda name: monkeypatch.setattr("socket.gethostname", lambda: name)


@pytest.mark.parametrize("read", [read_config, read_stored_config])
@pytest.mark.parametrize(("host", "own", "other"), [("gateway", "first", "second"), ("gateway2", "second", "first")])
def test_the_example_means_what_the_two_files_of_a_pair_do(read, host, own, other):
    config = read((ROOT / "configs/group.yaml").read_text(), "", host)
    alone, partner = (read((ROOT / f"configs/pair-{each}.yaml").read_text(), "") for each in (own, other))
    assert (config.links, config.sections) == (alone.links, alone.sections)
    assert config.partner_addresses == tuple(each.ip for link in partner.links for each in link.addresses)
    assert alone.partner_addresses == ()


@pytest.mark.parametrize(
    ("common", "own", "wanted"),
    [
        (PAIR, "{priority: 200}", {51: 200}),
        (PAIR, "[{id: 51, priority: 200}]", {51: 200}),
        (PAIR, "", {51: 100}),
        (PAIR.replace("51,", "51, priority: 7,"), "{priority: ~}", {51: 100}),
        (PAIR, "{id: 52, addresses: 192.0.2.9}", {51: 100, 52: 100}),
        (GROUPS, "{id: 52, priority: 200}", {51: 100, 52: 200}),
        (GROUPS, '[{id: "52", priority: 2}, {id: 51, priority: 1}]', {51: 1, 52: 2}),
    ],
)
def test_groups_are_matched_by_id(common, own, wanted):
    config = read_config(file_with(common, f"redundancy: {own}"), "", "gw1")
    assert {group.id: group.priority for group in REDUNDANCY.of(config)} == wanted


def test_a_list_of_values_is_replaced_and_the_rest_of_its_section_stays():
    common = "firewall: {outbound_only: [eth0], rules: [{action: deny}]}\n"
    first, second = map(FIREWALL.of, read_for_each(file_with(common, "firewall: {outbound_only: [ib0]}"), ""))
    assert (first.outbound_only, second.outbound_only, len(first.rules)) == (("ib0",), ("eth0",), 1)


def test_a_part_may_use_anchors():
    text = file_with(PAIR, "redundancy: &slow {failback: 60}", "redundancy: {<<: *slow, priority: 9}")
    [group] = REDUNDANCY.of(read_config(text, "", "gw2"))
    assert (group.failback, group.priority) == (60, 9)


RULES = "firewall: {rules: [{action: deny}]}"
MANAGED = "management: {port: eno1, addresses: 203.0.113.5/24}\n"


@pytest.mark.parametrize(
    ("text", "at", "words"),
    [
        (file_with("mss: clam\n"), "clam", '"clam" is not'),
        (file_with(second="mss: clam"), "clam", 'on gw2, "clam" is not'),
        (file_with(second="mms: off"), "mms", 'on gw2, "mms" is not a setting'),
        (file_with(PAIR.replace("2.1", "2.3")), "192.0.2.3}", "on gw2, 192.0.2.3 is this gateway's own"),
        (file_with(second="routes: [{to: default, via: 192.0.2.255}]"), "192.0.2.255", "on gw2, 192.0.2.255 is the"),
        (file_with().replace("100.3/24", "100.2/25"), "198.51.100.2/25", "on gw2, gw1 has 198.51.100.2 too"),
        (file_with(MANAGED), "203.0.113.5", "on gw2, gw1 has 203.0.113.5 too"),
        (file_with(GROUPS, "redundancy: {priority: 9}"), "{priority", "on gw1, it is not clear which"),
        (file_with(f"{RULES}\n", RULES.replace("deny", "allow")), "[{action: allow", 'on gw1, "rules" is set for all'),
        (file_with(first="peers: []"), "peers", '"peers" cannot differ'),
        (file_with(first="gateways: {}"), "gateways: {}", '"gateways" cannot differ'),
        (file_with() + "  GW1.example.org:\n", "GW1", "GW1.example.org is the same host as gw1"),
        (file_with() + "  gw 3:\n", "gw 3", '"gw 3" is not a host name'),
        (file_with() + "  gw3: on\n", "on\n", "gw3 must be keys with values"),
        (file_with() + "  gw3:\n  gw4:\n  gw5:\n", "gw5", "there can be only 4 gateways"),
        (LINKS + "gateways: [gw1, gw2]\n", "[gw1", "gateways must be keys with values"),
        (file_with().replace("gw1", "gw3"), "gateways", 'this host is called gw1, but "gateways" has only gw3 and gw2'),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_of_any_gateway_is_reported_once_where_it_stands(text, at, words):
    [mistake] = mistakes(text)
    before = text[: text.index(at)].split("\n")
    assert (mistake.line, mistake.column, mistake.message[: len(words)]) == (len(before), len(before[-1]) + 1, words)


@pytest.mark.parametrize(
    ("host", "name"),
    [("GW1", "gw1"), ("gw1.example.org", "gw1"), ("gw2", "Gw2.a.example"), ("gw2.A.example", "Gw2.a.example")],
)
def test_case_and_a_missing_domain_do_not_matter(host, name):
    assert read_config(file_with().replace("gw2", "Gw2.a.example"), "", host).member.name == name


@pytest.mark.parametrize("host", ["gw", "gw.c.example", "gw1"])
def test_a_name_is_never_guessed(host):
    [mistake] = mistakes(file_with().replace("gw1", "gw.a.example").replace("gw2", "gw.b.example"), host)
    assert f"this host is called {host}" in mistake.message


def test_a_stored_config_needs_only_the_addresses_of_a_partner():
    text = file_with(second="mss: clam").replace("2.3/24", "2.3/24, mtu: 20000")
    assert ip_address("192.0.2.3") in read_stored_config(text, "", "gw1").partner_addresses
    for old, new in ("2.3/24", "2.300/24"), ("{addresses: 198.51.100.3/24}", "198.51.100.3/24"):
        with pytest.raises(InvalidConfig, match=new):
            read_stored_config(text.replace(old, new), "", "gw1")


def test_a_workstation_checks_the_file_for_each_gateway(rename):
    def check(text):
        return CliRunner().invoke(applianctl, ["config", "check", "-", "--json"], input=text)

    rename("laptop")
    text = file_with("firewall: {include: /etc/site.nft}\n").replace("100.3/24", "100.3/24, mtu: 2048")
    result = json.loads(check(text).stdout)
    assert (result["valid"], result["gateways"]) == (True, ["gw1", "gw2"])
    assert [each[:20] for each in result["warnings"]] == ["on gw2, ib0: 2048 is", "/etc/site.nft has no"]
    assert check(file_with(second="mss: clam")).exit_code == 1


@pytest.mark.parametrize(
    ("text", "fits"),
    [
        (file_with(PAIR, "redundancy: {priority: 200}"), True),
        (file_with(first="redundancy: {priority: 300}"), False),
        (file_with(first="peers: []"), False),
        ("version: 1\nethernet: {eth0: {mtu: 9000}}\ngateways: {gw1: {ethernet: {eth0: {port: eno1}}}}", True),
        ("version: 1\nethernet: {eth0: {mtu: 9000}}", False),
    ],
    ids=range(5),
)
def test_the_schema_lets_a_required_key_stand_in_either_part(text, fits):
    assert Draft7Validator(json_schema()).is_valid(YAML(typ="safe", pure=True).load(text)) == fits


def test_four_times_the_routes_are_four_times_the_work():
    def work(number):
        text = large_configs.LINKS + large_configs.routes("rows", number) + "gateways: {gw1: {mss: off}}\n"
        return steps(read_config, text, "", "gw1")

    assert work(800) < 4 * work(200)


def setting(target, value):
    change = edit.set_mode if isinstance(value, Mode) else edit.set_mtu
    return lambda text, config: change(text, config, {values.parse_target(target): None}, value)


OWN_MTU = file_with().replace("2.2/24", "2.2/24, mtu: 8000").replace("2.3/24", "2.3/24, mtu: 7000")
OWN_LINK = file_with().replace("2.2/24}", "2.2/24}, eth1: {port: eno2}")
ROUTES = "routes: [{to: 10.1.0.0/16, link: ib0}, {to: default, link: ib0, mtu: %d}, {to: 10.2.0.0/16, link: ib0}]"
WAITING = "redundancy: [{id: 52, standby: on}, {id: 51, priority: 9}]"


@pytest.mark.parametrize(
    ("text", "command", "old", "new"),
    [
        (file_with(), setting("eth0", 1500), "9000", "1500"),
        (OWN_MTU, setting("eth0", 1500), "8000", "1500"),
        (OWN_MTU, setting("eth0", None), "8000", "auto"),
        (OWN_LINK, setting("eth1", 1400), "eno2", "eno2, mtu: 1400"),
        (file_with(), setting("ib0", Mode.DATAGRAM), "  ib0:\n", "  ib0: {mode: datagram}\n"),
        (
            file_with(),
            setting("10.0.0.1", 1400),
            "100.3/24}}\n",
            '100.3/24}}\npeers:\n  - {match: "10.0.0.1", mtu: 1400}\n',
        ),
        (file_with("", ROUTES % 1400, ROUTES % 1300), setting("default", None), ", mtu: 1400", ""),
        (file_with(ROUTES % 1400 + "\n"), setting("default", None), ", mtu: 1400", ""),
        (file_with(PAIR.replace("}", ", standby: on}"), "redundancy: {priority: 9}"), end_standby, ": on", ": off"),
        (file_with().replace("{addresses: 198.51.100.2/24}", "~"), setting("ib0", 4000), ":\ng", ": {mtu: 4000}\ng"),
        (file_with(ROUTES.replace("]", ", ~]\n") % 1400), setting("default", None), ", mtu: 1400", ""),
        (file_with(GROUPS, WAITING, WAITING), end_standby, ": on", ": off"),
    ],
    ids=range(12),
)
def test_a_command_changes_the_value_that_this_gateway_uses(text, command, old, new):
    with patch.object(outline, "_SHORTEST_GAP", 1):
        changed, config = command(text, read_config(text, "", "gw1"))
    assert changed == text.replace(old, new, 1)
    assert config == read_stored_config(changed, "", "gw1") == read_config(changed, "", "gw1")


def addresses(rig):
    return [address for link in rig.json("status")["links"] for address in link["addresses"]]


def test_the_daemon_applies_edits_and_rolls_back_such_a_file(rig, rename):
    rig.start()
    (file := rig.directory / "group.yaml").write_text(text := file_with())
    rename("appliance")
    assert "this host is called appliance" in rig.run(f"config apply {file}").stderr
    rename("gw2")
    assert rig.json(f"config apply {file}")["changed"]
    assert addresses(rig) == ["192.0.2.3/24", "198.51.100.3/24"]
    rig.json("set-mtu eth0 1500")
    assert rig.config_file.read_text() == text.replace("9000", "1500")
    assert rig.json(f"config diff {file}")["settings_differ"]
    rig.json("config rollback")
    assert (rig.config_file.read_text(), rig.json("status")["links"][0]["mtu"]) == (text, 9000)


@pytest.mark.parametrize("is_reboot", [True, False])
@pytest.mark.parametrize(("name", "words"), [("gw2", "ran as gw1 but"), ("other", "correct /etc/hostname")])
def test_a_renamed_gateway_has_no_links_and_keeps_its_config(rig, rename, monkeypatch, name, words, is_reboot):
    def restart_as(host):
        rig.stop()
        if is_reboot:
            (rig.directory / "running.yaml").unlink(missing_ok=True)
        rename(host)
        rig.start(healthy=host == "gw1")

    monkeypatch.setattr("appliance.core.locations.RUN_DIRECTORY", rig.directory)
    monkeypatch.setattr("appliance.core.locations.CONFIG_FILE", rig.config_file)
    rig.config_file.write_text(file_with())
    rename("gw1")
    rig.start()
    for _ in range(2):
        restart_as(name)
        status = rig.json("status")
        assert (status["links"], current_config().links, words in status["problems"][0]) == ([], (), True)
    restart_as("gw1")
    assert (addresses(rig)[0], rig.config_file.read_text()) == ("192.0.2.2/24", file_with())


def test_applying_the_file_makes_a_renamed_gateway_the_other_one_for_good(rig, rename):
    rig.config_file.write_text(file_with())
    rename("gw1")
    rig.start()
    rig.stop()
    rename("gw2")
    rig.start(healthy=False)
    eventually(lambda: rig.run(f"config apply {rig.config_file}").exit_code == 0)
    rig.stop()
    rig.start()
    assert addresses(rig)[0] == "192.0.2.3/24"


def test_a_gateway_that_is_renamed_in_the_file_too_carries_on(rig, rename):
    for name in ("gw1", "left"):
        rig.config_file.write_text(file_with().replace("gw1", name))
        rename(name)
        rig.start()
        assert addresses(rig)[0] == "192.0.2.2/24"
        rig.stop()
