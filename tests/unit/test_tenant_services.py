"""Tests which units and files each tenant gets for DHCP and DNS."""

from ipaddress import ip_address, ip_interface

import pytest

from appliance.config.leases import Lease, read_leases, with_leases
from appliance.config.reader import read_config
from appliance.features.dhcp import dnsmasq, instances, leases
from appliance.features.dhcp.plan import plans
from tests.support.daemon.rig import CONFIG
from tests.support.system import eventually


def tenants(**ranges):
    links = "".join(
        f"  {vrf}-eth: {{port: eno1, vlan: {len(vrf)}, vrf: {vrf}, addresses: 10.0.0.1/24}}\n" for vrf in ranges
    )
    served = ", ".join(f"{vrf}-eth: {{range: 10.0.0.{hosts}}}" for vrf, hosts in ranges.items())
    return plans(read_config(f"version: 1\nethernet:\n{links}dhcp: {{{served}}}\n", "test"), {})


@pytest.fixture
def orders(monkeypatch):
    found = []
    monkeypatch.setattr("appliance.linux.units.run", lambda *words: found.append(" ".join(words[1:])) or "")
    return found


def test_a_change_touches_only_its_own_tenants_dnsmasq(tmp_path, monkeypatch, orders):
    indexes = {"red": 5, "blue": 6, "green": 7}
    monkeypatch.setattr("socket.if_nameindex", lambda: [(index, name) for name, index in indexes.items()])

    def effect(running, **ranges):
        orders.clear()
        running.keep(tenants(**ranges))
        return sorted(each.removeprefix("--no-block ").replace("appliance-dnsmasq@", "") for each in orders)

    running = instances.Instances(tmp_path)
    assert effect(running, red="50-59", blue="50-59") == ["restart blue.service", "restart red.service"]
    assert effect(running, green="50-59", red="50-59", blue="50-59") == ["restart green.service"]
    assert effect(running, green="50-59", red="50-60") == ["restart red.service", "stop blue.service"]
    assert effect(instances.Instances(tmp_path), green="50-59", red="50-60") == []
    indexes["red"] = 8
    assert effect(running, green="50-59", red="50-60") == ["restart red.service"]
    assert not [*tmp_path.glob("*blue*")]


def test_status_names_the_tenants_whose_dnsmasq_is_dead(monkeypatch):
    monkeypatch.setattr("appliance.linux.units.run", lambda *_: "active\n\nactivating\n\nfailed\n")
    assert [*instances.faults(tenants(red="50-59", blue="50-59", green="50-59"))] == [
        'dhcp: dnsmasq is not running for blue and green; see "systemctl status appliance-dnsmasq@blue"'
    ]


def test_a_removed_tenants_leases_go_once_the_change_is_final(rig, monkeypatch, orders):
    monkeypatch.setattr(leases, "DIRECTORY", rig.directory)
    rig.start()
    (new := rig.directory / "new.yaml").write_text(f"{CONFIG}mss: off\n")
    assert rig.run(f"config apply {new} --confirm-within 5m").exit_code == 0
    rig.stop()
    leases.file_of("red").parent.mkdir(parents=True)
    rig.start()
    assert orders == []
    assert rig.run("confirm").exit_code == 0
    eventually(lambda: "clean --what=state appliance-dnsmasq@red.service" in orders)


CLIENTS = """version: 1
ethernet:
  eth0: {port: eno1, addresses: dhcp}
  red-up: {port: eno2, vrf: red, addresses: dhcp}
  red-eth: {port: eno3, vrf: red, addresses: 10.0.0.1/24}
  blue-eth: {port: eno4, vrf: blue, addresses: 10.0.1.1/24}
dns: {links: [eth0, red-eth, blue-eth]}
"""


def test_a_links_own_lease_counts_only_in_its_vrf(tmp_path):
    config = read_config(CLIENTS, "test")
    for link in "eth0", "red-up":
        (tmp_path / f"{link}.lease").write_text("10.0.0.7/24\n10.0.0.254\n\n")
    assert [*read_leases(tmp_path, config)] == ["eth0"]
    (tmp_path / "red-up.lease").write_text("10.0.1.7/24\n10.0.1.254\n\n")
    routes = with_leases(config, read_leases(tmp_path, config)).routes
    assert [(x.link, x.vrf, x.metric) for x in routes] == [("eth0", None, 1000), ("red-up", "red", 1000)]


def test_a_tenant_asks_the_servers_of_its_own_lease_or_else_the_sites():
    offered = {"eth0": "192.0.2.53", "red-up": "192.0.2.54"}
    own = {name: Lease(ip_interface("192.0.2.7/24"), None, (ip_address(x),)) for name, x in offered.items()}
    texts = {vrf: dnsmasq.config_file(plan) for vrf, plan in plans(read_config(CLIENTS, "test"), own).items()}
    assert {vrf: [x for x in text.split() if x.startswith("server=")] for vrf, text in texts.items()} == {
        None: ["server=192.0.2.53"],
        "red": ["server=192.0.2.54@red"],
        "blue": ["server=192.0.2.53"],
    }


def test_a_forwarder_without_any_server_is_warned_of(tmp_path, monkeypatch):
    monkeypatch.setattr(instances, "_RESOLVER", resolver := tmp_path / "resolv.conf")
    config = read_config(CLIENTS.replace("]}", "], tenants: [{vrf: red, servers: 10.0.0.53}]}"), "test")
    assert "hosts on eth0 and blue-eth;" in next(instances.warnings(plans(config, {})))
    resolver.write_text("# written by systemd-resolved\nnameserver 192.0.2.53\n")
    assert not [*instances.warnings(plans(config, {}))]
