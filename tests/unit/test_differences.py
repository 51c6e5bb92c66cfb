"""Tests what `status` says of the differences between the configs of a group."""

import asyncio
import threading
from ipaddress import ip_address, ip_interface

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from appliance.config.leases import Lease, with_leases
from appliance.config.reader import read_config, read_for_each
from appliance.core.limits import MAX_LINKS
from appliance.features.redundancy import differences, meaning, summary
from appliance.features.redundancy.config.groups import HELLO_PORT
from appliance.features.redundancy.differences import Differences
from appliance.features.redundancy.hello import Hello, Role
from tests.support.daemon.rig import CONFIG
from tests.support.daemon.terminal import ROOT
from tests.support.system import eventually

BASE = """\
version: 1
ethernet:
  eth0: {port: eno1, mtu: 9000, addresses: 192.0.2.2/24}
  eth1: {port: eno2, addresses: 203.0.113.0/31}
infiniband:
  ib0: {addresses: 198.51.100.2/24}
redundancy: {id: 51, addresses: [192.0.2.1, 198.51.100.1]}
"""
# This is what the hello of release a6a7f3e says of BASE on ib0.
RELEASED = {"MTU": "auto", "mode": "auto", "mss": "clamp", "#peers": "e3b0c442", "#redundancy": "07785756"}


async def finish(found, config):
    while not found.settings(config, "eth0"):
        await found.follow(config)
        await asyncio.sleep(0)


def following(config):
    async def follow():
        found = Differences()
        await finish(found, config)
        return found

    return asyncio.run(follow())


def said(config, twin="eth0"):
    return Hello.decode(Hello("other", {}, following(config).settings(config, twin)).encode())


def warnings(ours, theirs):
    ours, theirs = (read_config(each, "", "gw1") if isinstance(each, str) else each for each in (ours, theirs))
    found = following(ours)
    return [*dict.fromkeys(x for twin in ("eth0", "ib0") for x in found.warnings(ours, twin, said(theirs, twin)))]


def keys(ours, theirs):
    """Returns the keys that the warnings name, which must be the same on both gateways."""
    here, there = (
        sorted(x.partition(':" differs on other;')[0][1:] for x in warnings(*pair))
        for pair in [(ours, theirs), (theirs, ours)]
    )
    assert here == there
    return here


@pytest.mark.parametrize(
    ("theirs", "words"),
    [
        (BASE + "mss: off\n", "mss is clamp here and off on other"),
        (BASE + "peers: [{match: 192.0.2.7, mtu: 1500}]\n", '"peers:" differs'),
        (BASE.replace("9000", "1500"), "the MTU of eth0 is 9000 here and 1500 on other"),
        (BASE.replace("ib0: {", "ib0: {mode: ud, "), "the mode of ib0 is auto here and datagram on other"),
        (BASE.replace("192.0.2.1,", "192.0.2.9,"), '"redundancy:" differs'),
    ],
    ids=range(5),
)
def test_what_hosts_would_notice_is_named_once(theirs, words):
    [found] = warnings(BASE, theirs)
    assert found.startswith(words)


ALLOW, DENY = "{action: allow, ports: 22}", "{action: deny}"
NAT = "nat: [{from: 198.51.100.0/24, out: eth0%s}]\n"
BGP = "bgp: {as: 64512, neighbours: [{address: 192.0.2.254, as: 1%s}]}\n"


@pytest.mark.parametrize(
    ("ours", "theirs", "key"),
    [
        ("", NAT % "", "nat"),
        (NAT % ", pool: 192.0.2.8-9", NAT % ", pool: 192.0.2.10-11", "nat"),
        ("routes: [{to: default, via: 192.0.2.254}]", "routes: [{to: default, via: 192.0.2.253}]", "routes"),
        (f"firewall: {{rules: [{ALLOW}, {DENY}]}}", f"firewall: {{rules: [{DENY}, {ALLOW}]}}", "firewall.rules"),
        ("", "connections: {limit: 9}", "connections.limit"),
        ("", "lldp: on", "lldp"),
        ("", "subnet_manager: on", "subnet_manager"),
        ("", "metrics: {address: 192.0.2.2}", "metrics.address"),
        ("management: {port: eno9}", "management: {port: eno9, ntp: a.example}", "management.ntp"),
        (BGP % "", BGP % ", bfd: on", "bgp.neighbours"),
        ("", "dhcp: {ib0: {range: 198.51.100.10-19}}", "dhcp.ib0"),
    ],
)
def test_a_section_is_named(ours, theirs, key):
    assert keys(BASE + ours, BASE + theirs) == [key]


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("eno2,", "eno2, mtu: 1400,", "ethernet.eth1.mtu"),
        ("eno1,", "eno1, vlan: 7,", "ethernet.eth0.vlan"),
        ("100.2/24", "100.2/25", "infiniband.ib0.addresses"),
        ("infiniband:", "  eth1.7: {port: eno3}\ninfiniband:", "ethernet.eth1.7"),
        ("id: 51,", "id: 51, failback: off,", "redundancy.failback"),
    ],
)
def test_a_key_of_a_link_or_a_group_is_named(old, new, key):
    assert keys(BASE, BASE.replace(old, new)) == [key]


def test_spelling_order_and_what_is_each_gateways_own_make_no_difference():
    ours = f"""{BASE}{BGP % ""}{NAT % ", forward: [{port: 22, to: 198.51.100.9, address: 192.0.2.2}]"}
routes: [{{to: default, via: 192.0.2.254}}, {{to: 10.0.0.0/8, link: ib0}}]
dhcp: {{ib0: {{range: 198.51.100.10-19, lease_time: 2h, dns: [198.51.100.2, 198.51.100.3]}}}}
metrics: {{address: 192.0.2.2}}
"""
    theirs = f"""version: 1
infiniband: {{ib0: {{port: [mlx5_0/1, mlx5_1/1], bond: balance, mode: AUTO, addresses: 198.51.100.3/24}}}}
ethernet:
  eth1: {{port: eno5, driver: af_packet, addresses: 203.0.113.2/31}}
  eth0: {{port: [eno3, eno4], bond: lacp, mtu: 9k, addresses: 192.0.2.3/24}}
redundancy: [{{id: 51, priority: 9, standby: on, failback: 10, addresses: [198.51.100.1, 192.0.2.1]}}]
{BGP % ", bfd: off"}{NAT % ", forward: [{port: 22, to: 198.51.100.9:22, address: 192.0.2.3}]"}
routes: [{{to: 10.0.0.0/8, link: ib0, metric: 100}}, {{to: 0.0.0.0/0, via: 192.0.2.254}}]
dhcp: {{ib0: {{range: 198.51.100.20-29, lease_time: 120m, dns: [198.51.100.2, 198.51.100.3]}}}}
metrics: {{address: 192.0.2.3}}
management: {{port: eno9, addresses: 198.18.0.3/24, routers: 198.18.0.1}}
dataplane: {{workers: 2}}
"""
    assert keys(ours, theirs) == []


def test_each_master_may_have_a_pool_of_its_own():
    groups = BASE.replace("redundancy: {", "redundancy:\n- {id: 52, addresses: 192.0.2.4}\n- {")
    assert keys(groups + NAT % ", pool: 192.0.2.8-9", groups + NAT % ", pool: 192.0.2.10-11") == []


def test_a_lease_makes_no_difference():
    config = read_config(BASE.replace("203.0.113.0/31", "dhcp"), "")
    lease = Lease(ip_interface("203.0.113.7/24"), ip_address("203.0.113.1"), ())
    assert keys(config, with_leases(config, {"eth1": lease})) == []


GROUP = (
    (ROOT / "configs/group.yaml").read_text().replace("gateway:", "gw1:").replace('e::3/64"]', 'e::3/64"], mtu: 1500')
)
GROUP += f"    mss: off\n    {BGP % ''}    {NAT % ''}    subnet_manager: on\n"


def test_what_stands_under_a_name_may_differ_but_the_rest_may_not():
    first, second = read_for_each(GROUP, "")
    assert (second.links[0].mtu, keys(first, second)) == (1500, [])
    assert keys(GROUP + "lldp: on\n", second) == ["lldp"]


def test_so_it_is_if_the_partner_still_has_a_file_of_its_own():
    assert keys((ROOT / "configs/pair-first.yaml").read_text(), read_config(GROUP, "", "gateway2")) == []


def test_status_names_each_of_three_partners(rig, monkeypatch):
    def heard():
        for number, hello in enumerate(hellos, 3):
            packet = IP(src=f"192.0.2.{number}", dst="224.0.0.18") / UDP(dport=HELLO_PORT) / hello.encode()
            rig.dataplane.to_twin("eth0", bytes(Ether(src="02:00:00:00:00:99", dst="01:00:5e:00:00:12") / packet))
        return [each.partition(";")[0] for each in rig.json("status")["warnings"] if "differs" in each]

    monkeypatch.setattr("appliance.linux.units.run", lambda *_: "")
    monkeypatch.setattr("appliance.linux.units.shutil.which", lambda name, path: name)
    text = CONFIG + "redundancy: {id: 51, addresses: 192.0.2.9}\n"
    more = {"gw2": "lldp: on", "gw3": "", "gw4": NAT % ""}
    hellos = [Hello(name, {51: Role.BACKUP}, said(read_config(text + x, "")).settings) for name, x in more.items()]
    rig.config_file.write_text(text)
    rig.start(healthy=False)
    eventually(lambda: "eth0" in rig.dataplane.taps)
    eventually(lambda: sorted(heard()) == ['redundancy: "lldp:" differs on gw2', 'redundancy: "nat:" differs on gw4'])


def test_the_first_release_is_understood_and_understands():
    config = read_config(BASE + "lldp: on\n", "")
    assert said(config, "ib0").settings.items() > RELEASED.items()
    assert list(following(config).warnings(config, "ib0", Hello("other", {}, RELEASED))) == []
    [found] = following(config).warnings(config, "ib0", Hello("other", {}, RELEASED | {"mss": "off"}))
    assert found.startswith("mss is clamp here and off on other")


def test_a_hello_says_nothing_of_the_key():
    def hello(text):
        return said(read_config(text, "", "gw1"))

    assert hello(BASE) == hello(BASE.replace("id: 51,", f"id: 51, key: {'x' * 32},"))
    assert hello(GROUP) == hello(GROUP.replace("priority: 200", f"priority: 200, key: {'x' * 32}"))


@pytest.mark.parametrize(
    ("count", "key"),
    [(12, "ethernet.a-long-name-003.mtu"), (29, "ethernet.a-long-name-003"), (MAX_LINKS - 3, "ethernet")],
)
def test_with_many_links_a_hello_stays_small_and_names_the_link(count, key):
    links = (
        f"  a-long-name-{n:03}: {{port: eno3, vlan: {n}, mtu: 1400, vrf: red{n % 256}}}\n" for n in range(1, count + 1)
    )
    text = BASE.replace("infiniband:", "".join(links) + "infiniband:") + BGP % "" + NAT % ""
    assert len(said(read_config(text, "")).encode()) < 1500
    assert keys(text, text.replace("vlan: 3, mtu: 1400", "vlan: 3")) == [key]
    more = [f"other differs in {count - 10} more keys"] * (key != "ethernet")
    assert warnings(text, text.replace("1400", "1300"))[10:] == more


def test_a_tree_of_any_size_is_cut_to_fit():
    tree = {"ethernet": {f"link{number}": {"mtu": "a"} for number in range(500)}, "nat": "b"}
    assert list(summary.differing(tree, summary.unpack(summary.pack(tree)))) == []
    assert list(summary.differing({"nat": "b"}, summary.unpack(summary.pack(tree)))) == [("ethernet",)]


@given(st.text(">=,*ab", max_size=30))
def test_no_hello_upsets_the_comparison(text):
    ours = {"a": {"a": {"b": "a"}}, "b": "b"}
    theirs = summary.unpack({"#keys0": text + ","})
    assert theirs is None or all(len(path) <= 3 for path in summary.differing(ours, theirs))


def test_a_slow_hash_does_not_hold_up_the_caller(monkeypatch):
    async def follow():
        found, config = Differences(), read_config(BASE, "")
        try:
            assert [await asyncio.wait_for(found.follow(config), 30) for _ in range(2)] == [True, False]
        finally:
            go_on.set()
        await finish(found, config)

    go_on = threading.Event()
    monkeypatch.setattr(differences, "peers_digest", lambda _: str(go_on.wait()))
    asyncio.run(follow())


def test_a_section_that_has_not_changed_is_not_hashed_again(monkeypatch):
    text, found, hashed = BASE + NAT % "" + "routes: [{to: 10.0.0.0/8, link: ib0}]", meaning.Meaning(), []
    found.tree(read_config(text, ""))
    monkeypatch.setattr(meaning, "hash_of", lambda text: hashed.append(text) or "hash")
    found.tree(read_config(text.replace("9000", "1400"), ""))
    assert ("1400" in hashed, [each for each in hashed if "10.0.0.0" in each or "out=" in each]) == (True, [])
