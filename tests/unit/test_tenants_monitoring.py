"""Tests that what watches the gateway tells tenants apart, and is not open to any of them."""

from ipaddress import ip_address
from unittest.mock import Mock

import pytest

from appliance.api import drops, load
from appliance.cli.drops import ends
from appliance.config.reader import read_config
from appliance.config.syntax.document import InvalidConfig

TENANT = "version: 1\nethernet: {red-eth: {port: eno1, vrf: red, addresses: 10.0.0.1/24}}\n"


@pytest.mark.parametrize(
    ("section", "words"),
    [("metrics: {address: 10.0.0.1}", "show that tenant all"), ("management: {in_band: red-eth}", "manage all")],
)
def test_a_tenant_is_told_why_it_gets_neither_metrics_nor_ssh(section, words):
    with pytest.raises(InvalidConfig, match=f"is in the VRF red, and .*{words} the others"):
        read_config(TENANT + section, "test")


def test_top_keeps_hosts_with_one_address_apart_and_names_each_by_its_own_vrf():
    config = read_config(TENANT + "infiniband: {ib0: {}, red-ib: {pkey: 0x1, vrf: red}}", "test")
    gateway, links = Mock(config=config), ("ib0", "red-ib")
    gateway.mirror.neighbours = {(link, ip_address("10.0.0.7")): Mock(mac=link) for link in links}
    gateway.peers.by_mac = {link: Mock(address=Mock(guid=f"node on {link}")) for link in links}
    host = {"address": "10.0.0.7", "sent_bytes": 100, "received_bytes": 0, "packets": 1}
    found = load._rates(Mock(of=str), gateway, [{**host}, {**host, "vrf": "red"}, {**host, "vrf": "red"}], 1)
    assert [(each["vrf"], each["description"], each["sent_bps"]) for each in found] == [
        ("red", "node on red-ib", 1600),
        ("default", "node on ib0", 800),
    ]


@pytest.mark.parametrize(("name", "shown"), [("red-eth", " in red"), ("red", " in red"), ("eno9", ""), (None, "")])
def test_a_drop_names_its_vrf_whether_it_was_seen_on_the_link_or_on_the_vrfs_device(name, shown):
    config = read_config(TENANT, "test")
    gateway = Mock(config=config, find={"red-eth": Mock(config=config.link("red-eth"))}.get)
    sample = {"source": "10.0.0.7", "destination": "10.0.0.8", "vrf": drops._vrf_of(gateway, name)}
    assert ends(sample) == f"10.0.0.7 > 10.0.0.8{shown}"
