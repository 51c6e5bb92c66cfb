"""Tests how Ethernet ports are opened, shared, lost and closed."""

import pytest

from tests.dataplane.nics import LONE, gateway_with, passes_alone, port_starting
from tests.support.dataplane.gateway import ONE_WORKER, TWO_WORKERS
from tests.support.dataplane.network import HOST_MAC
from tests.support.dataplane.packets import EVERYONE, mac_bytes
from tests.support.dataplane.process import Refused, wait_for
from tests.support.dataplane.rig import start_rig
from tests.support.dataplane.wires import drain

ANNOUNCEMENT = mac_bytes(EVERYONE) + mac_bytes(HOST_MAC) + b"\x88\xb5" + bytes(46)
CONNECTX3 = "0000:05:00.0"


@pytest.fixture
def two_ports(tmp_path):
    """Gives a gateway without Ethernet links, whose two wires lead to two ports."""
    with gateway_with(tmp_path, (1, 2), ETHERNET_TWO_PORTS="1") as gateway:
        gateway.call("RemoveLink", name="eth0")
        yield gateway


def add(gateway, name, device, **more):
    gateway.call("AddLink", name=name, kind="ethernet", device=device, **more)
    wait_for(lambda: gateway.link(name)["up"], f"{name} to be up")


def arrives(gateway, port, name):
    gateway.ethernet.send([ANNOUNCEMENT], queue=port)
    return gateway.twins[name].receive() == ANNOUNCEMENT


@pytest.mark.parametrize("driver", ["net_vmxnet3", "net_ixgbe_vf", "net_mlx4", "net_iavf"])
def test_three_workers_can_use_a_nic_that_cannot_have_three_queues(tmp_path, driver):
    with gateway_with(tmp_path, (3, 4), ETHERNET_DRIVER=driver) as gateway:
        assert gateway.link("eth0")["receive_queues"] == 2
        assert passes_alone(gateway, 1)


def test_a_virtual_function_gets_only_the_mtu_and_the_vlans_that_its_host_allows(tmp_path):
    process, *_ = start_rig(tmp_path, *ONE_WORKER, ETHERNET_DRIVER="net_ixgbe_vf", ETHERNET_NO_JUMBO="1")
    try:
        link = {"kind": "ethernet", "device": "net_null0"}
        assert process.call("AddLink", name="eth0", vlan=7, **link)["link"]["max_mtu"] == 1500
        with pytest.raises(Refused, match="the host refuses VLAN 8"):
            process.call("AddLink", name="eth1", vlan=8, **link)
    finally:
        assert process.stop() == 0


def test_a_port_that_has_carrier_but_stops_sending_is_lost(tmp_path):
    with gateway_with(tmp_path, ONE_WORKER) as gateway:
        gateway.ethernet.set_slow(True)
        gateway.ethernet.send([gateway.frame(LONE)] * 100)
        wait_for(lambda: gateway.link("eth0").get("failure") == "stalled", "the stall to be noticed")
        assert not gateway.link("eth0")["up"]
        assert len(drain(gateway.ethernet.queues[0].near)) + gateway.counted("drops")["link_down"] == 100


@pytest.mark.parametrize("shape", [ONE_WORKER, TWO_WORKERS], ids=["one worker", "two"])
def test_linux_is_heard_and_served_while_another_port_starts(tmp_path, shape):
    with gateway_with(tmp_path, shape) as gateway, port_starting(tmp_path):
        gateway.twins["eth0"].send(ANNOUNCEMENT)
        assert gateway.ethernet.queues[0].near.recv(100) == ANNOUNCEMENT
        assert arrives(gateway, 0, "eth0")


def test_a_port_is_closed_again_if_its_link_cannot_be_added(gateway):
    link = {"kind": "ethernet", "device": "net_null_bare,no-rx=1"}
    with pytest.raises(Refused, match="no twin called eth9"):
        gateway.call("AddLink", name="eth9", **link)
    assert gateway.call("AddLink", name="eth1", **link)["link"]["name"] == "eth1"


def test_the_options_for_a_driver_reach_it(gateway):
    link = {"name": "eth1", "kind": "ethernet", "device": "net_null_bare"}
    with pytest.raises(Refused, match="DPDK cannot drive"):
        gateway.call("AddLink", **link, probe=["net_null_bare,unheard-of=1"])
    assert gateway.call("AddLink", **link, probe=["net_null_bare,no-rx=1"])["link"]["device"] == "net_null_bare"


@pytest.mark.parametrize("failure", ["removed", "reset"])
def test_a_lost_port_takes_its_links_down_until_they_are_added_again(tmp_path, failure):
    with gateway_with(tmp_path, ONE_WORKER) as gateway:
        add(gateway, "eth1", "net_null0", vlan=7)
        (tmp_path / f"ethernet-{failure}-0").touch()
        while gateway.link("eth0")["up"]:
            gateway.event("link_changed")
        (tmp_path / f"ethernet-{failure}-0").unlink(missing_ok=True)
        for name in "eth0", "eth1":
            assert (gateway.link(name)["up"], gateway.link(name)["failure"]) == (False, failure)
            gateway.call("RemoveLink", name=name)
        add(gateway, "eth0", "net_null0")
        assert "failure" not in gateway.link("eth0")
        assert arrives(gateway, 0, "eth0")
        assert gateway.counted("events")["port_failures"] == 1


def test_both_ports_of_a_connectx3_are_links_that_come_and_go_alone(two_ports):
    def add_port(number):
        add(two_ports, f"eth{number}", f"{CONNECTX3},port={number}", probe=[f"{CONNECTX3},port=0,port=1"])

    for order in (1, 0), (0, 1):
        for number in order:
            add_port(number)
        two_ports.call("RemoveLink", name=f"eth{order[0]}")
        assert arrives(two_ports, order[1], f"eth{order[1]}")
        add_port(order[0])
        for number in order:
            assert arrives(two_ports, number, f"eth{number}")
            two_ports.call("RemoveLink", name=f"eth{number}")


def test_a_card_is_released_if_it_lacks_the_wanted_port(two_ports):
    with pytest.raises(Refused, match="has no Ethernet port"):
        add(two_ports, "eth0", f"{CONNECTX3},port=1", probe=[f"{CONNECTX3},port=0"])
    add(two_ports, "eth0", f"{CONNECTX3},port=1")
    assert arrives(two_ports, 1, "eth0")


@pytest.fixture
def bond(two_ports):
    add(two_ports, "eth0", "active-backup:net_null0+net_null1")
    wait_for(lambda: two_ports.link("eth0")["bond"] == ["active", "waiting"], "both ports")
    return two_ports


def test_what_a_bonds_backup_receives_is_dropped_at_once(bond):
    bond.ethernet.send([ANNOUNCEMENT] * 100, queue=1)
    wait_for(lambda: bond.counted("drops") == {"bond_standby": 100}, "the backup to be drained")
    assert arrives(bond, 0, "eth0")
    assert bond.twins["eth0"].take() == []


def test_a_bond_can_be_told_to_use_its_next_port(bond):
    for port, states in (1, ["waiting", "active"]), (0, ["active", "waiting"]):
        bond.call("UseNextPort", link="eth0")
        wait_for(lambda states=states: bond.link("eth0")["bond"] == states, "the other port")
        assert arrives(bond, port, "eth0")
        bond.twins["eth0"].send(ANNOUNCEMENT)
        assert bond.ethernet.queues[port].near.recv(100) == ANNOUNCEMENT


def test_a_bond_goes_on_without_a_lost_port_and_fails_with_the_last(bond, tmp_path):
    (tmp_path / "ethernet-removed-0").touch()
    wait_for(lambda: bond.link("eth0")["bond"] == ["failed", "active"], "the backup to take over")
    assert (bond.link("eth0")["up"], "failure" in bond.link("eth0")) == (True, False)
    assert arrives(bond, 1, "eth0")
    bond.twins["eth0"].send(ANNOUNCEMENT)
    assert bond.ethernet.queues[1].near.recv(100) == ANNOUNCEMENT
    assert drain(bond.ethernet.queues[0].near) == []
    (tmp_path / "ethernet-reset-1").touch()
    wait_for(lambda: bond.link("eth0").get("failure"), "the bond to fail")
    assert not bond.link("eth0")["up"]
