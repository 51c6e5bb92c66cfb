"""Tests bridges, VLANs and multicast in the whole daemon.

VRFs need a kernel that supports them, so they are tested in the lab and in tests/stack.
"""

from scapy.contrib.igmpv3 import IGMPv3gr
from scapy.layers.inet6 import ICMPv6MLReport

from appliance.core.addresses import LinkAddress
from tests.support.daemon.fabric import gid
from tests.support.daemon.rig import CONFIG, mac
from tests.support.system import eventually, sh
from tests.unit.memberships import MLD_HEADER, igmp_report

BRIDGED = """\
version: 1
ethernet:
  eth0: {port: "0000:00:09.0", mtu: 9000}
infiniband:
  ib0: {}
bridges:
  br0: {links: [eth0, ib0], addresses: [198.51.100.1/24, "2001:db8:b::1/64"]}
"""
MGID = "ff12:401b:ffff::f01:203"


def twins():
    return sorted(line.split(": ")[1] for line in sh("ip -o link show type tun").splitlines())


def report(rig, link, kind):
    rig.emit("report_heard", link=link, packet=igmp_report(IGMPv3gr(rtype=kind, maddr="239.1.2.3")).hex())


def test_links_become_a_bridge_and_links_again(rig):
    rig.start()
    assert rig.apply(BRIDGED).exit_code == 0
    rig.wait_until_healthy()
    assert twins() == ["br0"]
    assert rig.dataplane.routes["198.51.100.0/24"]["link"] == "br0"

    rig.on_loop(rig.dataplane.see_peer, mac(13), str(LinkAddress(0x50, gid(13), False)))
    sh(f"ip neigh replace 198.51.100.13 lladdr {mac(13)} dev br0 nud reachable")
    sh("ip neigh replace 198.51.100.10 lladdr 02:00:00:00:00:10 dev br0 nud reachable")
    expected = {"198.51.100.13": 2044, "198.51.100.10": 9000}
    eventually(lambda: {address: each["mtu"] for address, each in rig.dataplane.neighbours.items()} == expected)
    assert [peer["addresses"] for peer in rig.json("peers br0")] == [["198.51.100.13"]]
    assert "eth0 or ib0" in rig.run("set-mtu br0 1500").stderr

    # A restarted applianced must take over the bridge and its links as they are.
    rig.stop()
    before = len(rig.calls("AddLink", "RemoveLink"))
    rig.start()
    assert len(rig.calls("AddLink", "RemoveLink")) == before

    assert rig.apply(CONFIG).exit_code == 0
    rig.wait_until_healthy()
    assert twins() == ["eth0", "ib0"]


def test_status_tells_of_a_second_gateway(rig):
    rig.config_file.write_text(BRIDGED)
    rig.start()
    rig.on_loop(rig.dataplane.set_member, "br0", "ib0", "yielding", rival="02:00:00:00:00:77")
    eventually(lambda: rig.json("status")["health"] == "degraded")
    [problem] = rig.json("status")["problems"]
    assert problem.startswith(
        "br0: another gateway (02:00:00:00:00:77) bridges the same networks, so we keep ib0 blocked"
    )


def test_a_bridge_joins_on_the_fabric_for_its_ethernet_hosts_only(rig):
    rig.config_file.write_text(BRIDGED)
    rig.start()
    for link, number in ("ib0", 11), ("eth0", 10):
        rig.emit(
            "report_heard", link=link, packet=bytes(MLD_HEADER / ICMPv6MLReport(mladdr=f"ff02::1:ff00:{number}")).hex()
        )
    report(rig, "ib0", 4)
    eventually(
        lambda: (
            ("ib0", "ff12:601b:ffff::1:ff00:10") in rig.dataplane.groups and "239.1.2.3" in sh("ip maddress show br0")
        )
    )
    rig.emit("memberships_changed", link="ib0")
    assert [group["group"] for group in rig.json("groups")] == ["239.1.2.3", "ff02::1:ff00:10"]
    assert not {("ib0", MGID), ("ib0", "ff12:601b:ffff::1:ff00:11")} & rig.dataplane.groups.keys()


def test_a_learnt_group_is_joined_outlives_a_restart_and_is_left(rig):
    rig.config_file.write_text(CONFIG + "multicast: {learn: [eth0, ib0]}\n")
    rig.start()
    queried = {"eth0", "ib0"}
    rig.wait_out(
        lambda: {name for name, frame in rig.dataplane.frames if frame[23] == 2 and frame[38] == 0x11} == queried
    )
    report(rig, "eth0", 4)
    eventually(lambda: ("ib0", MGID) in rig.dataplane.groups)
    expected = [{"group": "239.1.2.3", "vrf": "default", "listeners": ["eth0"], "static": [], "sources": ["ib0"]}]
    assert rig.json("groups") == expected
    assert rig.run("groups").stdout.split() == ["GROUP", "TO", "FROM", "239.1.2.3", "eth0", "ib0"]

    rig.stop()
    rig.start()
    assert rig.json("groups") == expected
    assert all(parameters["links"] for _, parameters in rig.calls("SetListeners"))
    report(rig, "eth0", 3)
    rig.wait_out(lambda: not rig.dataplane.listeners and ("ib0", MGID) not in rig.dataplane.groups)


def test_a_vlan_comes_and_goes_without_touching_the_rest(rig):
    rig.start()
    vlan = '  eth1: {port: "0000:00:09.0", vlan: 7, addresses: 203.0.113.1/24}\ninfiniband:'
    before = len(rig.dataplane.calls)
    assert rig.apply(CONFIG.replace("infiniband:", vlan)).exit_code == 0
    assert rig.dataplane.links["eth1"]["vlan"] == 7
    assert rig.apply(CONFIG).exit_code == 0
    changes = [
        (method, each["name"]) for method, each in rig.dataplane.calls[before:] if method in {"AddLink", "RemoveLink"}
    ]
    assert changes == [("AddLink", "eth1"), ("RemoveLink", "eth1")]
