"""Tests how BGP neighbours in VRFs are read, written for FRR and reported."""

import asyncio
import re
from pathlib import Path
from unittest.mock import Mock

import pytest

from appliance.config.reader import read_config
from appliance.config.store import IncludedFiles
from appliance.config.syntax.document import InvalidConfig
from appliance.features.frr import bgpd, feature, frr_conf, metrics
from appliance.features.frr.commands import status_lines
from appliance.features.frr.config import BGP, FRR
from appliance.features.netfilter import base_table

LINKS = """version: 1
ethernet:
  eth0: {port: eno1, addresses: 192.0.2.1/24}
  red-eth: {port: eno1, vlan: 1, vrf: red, addresses: [10.0.0.1/24, 192.0.2.1/24]}
  blue-eth: {port: eno1, vlan: 2, vrf: blue, addresses: [10.0.0.2/24, 10.2.0.1/24]}
infiniband:
  ib0: {addresses: 198.51.100.1/24}
  red-ib: {pkey: 0x1, vrf: red, addresses: 10.1.1.1/24}
  blue-ib: {pkey: 0x2, vrf: blue, addresses: 10.1.2.1/24}
"""
RED, BLUE, CAMPUS = "address: 10.0.0.9, vrf: red", "address: 10.0.0.9, vrf: blue", "address: 192.0.2.9"


def read(*neighbours, more="", links=LINKS):
    listed = ", ".join(f"{{as: 1, {each}}}" for each in neighbours)
    return read_config(f"{links}bgp: {{as: 64512, neighbours: [{listed}]{more}}}\n", "test")


def instance(config, vrf):
    return frr_conf.config_file(config).split(f"router bgp 64512{vrf and ' vrf '}{vrf}\n")[1].split("\nexit\n")[0]


@pytest.mark.parametrize(
    ("neighbour", "link"),
    [(CAMPUS, "eth0"), (f"{CAMPUS}, vrf: red", "red-eth"), ("address: 10.2.0.9", "blue-eth"), (BLUE, "blue-eth")],
)
def test_a_neighbours_link_follows_from_its_address_and_vrf(neighbour, link):
    [found] = BGP.of(config := read(neighbour)).neighbours
    assert (found.link, found.vrf) == (link, config.vrf_of(link))


@pytest.mark.parametrize(
    ("neighbours", "more", "words"),
    [
        (["address: 10.0.0.9"], "", "in a subnet of both red and blue"),
        (["address: 10.2.0.9, vrf: red"], "", "not in a subnet of the VRF red"),
        (["address: 10.2.0.9, vrf: default"], "", "not in a subnet of the VRF default"),
        (["address: 10.0.0.9, vrf: green"], "", "no link is in the VRF green"),
        (["address: 10.0.0.2, vrf: blue"], "", "own address"),
        ([RED, BLUE, RED], "", "a neighbour already"),
        ([RED], ", announce: blue-ib", "blue, which has no neighbour"),
        ([RED], ", announce_pools: eth0", "default, which has no neighbour"),
        ([f"{RED}, max_routes: 8192", f"{CAMPUS}, vrf: red"], "", "of the VRF red may offer only 8192 IPv4 routes"),
    ],
)
def test_mistakes_are_named_once(neighbours, more, words):
    with pytest.raises(InvalidConfig, match=words) as refusal:
        read(*neighbours, more=more)
    assert len(refusal.value.mistakes) == 1


def test_all_tenants_together_leave_half_of_the_routes():
    links = "".join(f"  e{n}: {{port: eno1, vlan: {n}, vrf: t{n}, addresses: 10.0.0.1/24}}\n" for n in range(1, 14))
    neighbours = [f"address: 10.0.0.9, vrf: t{n}, max_routes: 8000" for n in range(1, 14)]
    read(*neighbours[:12], links=f"version: 1\nethernet:\n{links}")
    with pytest.raises(InvalidConfig, match="of all tenants may offer only 100000 IPv4 routes"):
        read(*neighbours, links=f"version: 1\nethernet:\n{links}")


def test_each_vrf_has_its_own_subnets_filters_limit_and_router_id():
    config = read(CAMPUS, RED, f"{BLUE}, max_routes: 7")
    wanted = {
        "": ("192.0.2.1", "198.51.100.0/24", "200000"),
        "red": ("10.0.0.1", "10.1.1.0/24", "100"),
        "blue": ("10.0.0.2", "10.1.2.0/24", "7"),
    }
    for vrf, values in wanted.items():
        assert tuple(re.findall(r"(?:router-id|network|maximum-prefix) (\S+)", instance(config, vrf))) == values
        [name] = re.findall(r"prefix-list (\S+) out", instance(config, vrf))
        assert re.findall(rf"{name} seq \d+ (.*)", frr_conf.config_file(config)) == [f"permit {values[1]}", "deny any"]


def test_a_new_tenant_only_adds_lines():
    old, new = (frr_conf.config_file(each).splitlines() for each in (read(CAMPUS, RED), read(CAMPUS, BLUE, RED)))
    remaining = iter(new)
    assert all(line in remaining for line in old)


def test_a_drain_adds_one_entry_however_many_tenants_there_are():
    active, drained = (frr_conf.config_file(read(RED, BLUE), "", each).splitlines() for each in (False, True))
    assert {*active} ^ {*drained} == {"route-map appliance-active deny 1"}
    assert [line.split()[2:] for line in drained if " network " in line] == [["route-map", "appliance-active"]] * 2


def test_a_pool_is_announced_in_blocks_and_only_if_the_config_says_so():
    links = LINKS + "nat: [{from: 198.51.100.0/24, out: eth0, pool: 203.0.113.3-7}]\n"
    assert "203.0.113" not in frr_conf.config_file(read(CAMPUS, links=links))
    text = frr_conf.config_file(read(CAMPUS, RED, more=", announce: [], announce_pools: eth0", links=links))
    assert re.findall(r"(?:network|aggregate-address|permit) 203.*", text) == [
        "permit 203.0.113.3/32",
        "permit 203.0.113.4/30",
        "network 203.0.113.3/32",
        "network 203.0.113.4/32",
        "aggregate-address 203.0.113.4/30",
    ]
    assert "eth0 has no NAT pool" in next(BGP.warnings(read(CAMPUS, more=", announce_pools: eth0")))


def test_a_neighbour_is_let_in_only_on_its_own_link():
    assert base_table.openings(read(BLUE)) == 'meta sdifname "blue-eth" ip saddr 10.0.0.9 tcp dport 179 accept'


def test_a_link_local_neighbour_is_rejected_only_in_the_vrf_where_it_is_not_passive(tmp_path):
    blocks = {"": "passive", " vrf red": "remote-as 1", " vrf blue": "passive", ' vrf no"such': "remote-as 1"}
    (site := tmp_path / "site.conf").write_text(
        "".join(f"router bgp 1{vrf}\n neighbor fe80::1 {setting}\nexit\n" for vrf, setting in blocks.items())
    )
    config = FRR.with_included(read_config(f"{LINKS}frr: {{include: {site}}}", "test"), IncludedFiles())
    assert base_table.openings(config) == 'iifname "red" ip6 saddr fe80::1 tcp dport 179 counter reject with tcp reset'


@pytest.fixture
def only_red_is_up(monkeypatch):
    def summary(state, routes):
        peer = {"remoteAs": 1, "state": state, "peerUptimeMsec": 0, "pfxRcd": routes}
        return {"ipv4Unicast": {"peers": {"10.0.0.9": peer}}}

    monkeypatch.setattr(bgpd, "_ask", lambda *_: {"red": summary("Established", 3), "blue": summary("Active", 0)})


def test_a_group_learns_which_tenants_link_has_lost_its_router(only_red_is_up, monkeypatch):
    monkeypatch.setattr(feature, "_WATCH_INTERVAL", 0)
    config = read(RED, BLUE, links=LINKS + "redundancy: {id: 1, addresses: 198.51.100.9}\n")
    sessions = Mock()
    sessions.gateway.next_hops.bgp_neighbours = {}

    async def watch():
        watching = asyncio.create_task(feature.Frr(Mock(run_directory=Path()), Mock(config=config), sessions).run())
        while not (watching.done() or sessions.gateway.next_hops.bgp_neighbours):  # noqa: ASYNC110
            await asyncio.sleep(0)
        return {link: is_up for (link, _), is_up in sessions.gateway.next_hops.bgp_neighbours.items()}

    assert asyncio.run(watch()) == {"red-eth": True, "blue-eth": False}


def test_sessions_with_the_same_address_stay_apart(only_red_is_up):
    status = {"bgp": bgpd.read_sessions(bgpd.BGP_SOCKET)}
    assert [gauge.samples for gauge in metrics.gauges(status)] == [
        [("10.0.0.9", "red", True), ("10.0.0.9", "blue", False)],
        [("10.0.0.9", "red", 3), ("10.0.0.9", "blue", 0)],
    ]
    assert [*status_lines(status)][-1] == "BGP in blue: 10.0.0.9 in AS 1 is active."
