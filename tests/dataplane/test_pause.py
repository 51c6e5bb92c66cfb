"""Tests the flow control of Ethernet ports, and reading a NIC's own counters."""

import pytest

from tests.dataplane.nics import gateway_with, passes_alone
from tests.support.dataplane.gateway import ONE_WORKER
from tests.support.dataplane.process import Refused, wait_for


def in_force(gateway):
    return [device.get("pause") for device in gateway.call("InspectPort", link="eth0")["devices"]]


@pytest.mark.parametrize("driver", ["net_ixgbe", "net_e1000_igb"])
def test_pause_is_set_and_the_nic_gets_its_own_setting_back(tmp_path, driver):
    with gateway_with(tmp_path, ONE_WORKER, ETHERNET_DRIVER=driver) as gateway:
        assert (in_force(gateway), gateway.link("eth0").get("pause")) == (["on"], None)
        for pause in "off", "rx", "on", "tx":
            assert gateway.call("SetPause", link="eth0", pause=pause) == {}
            assert (in_force(gateway), gateway.link("eth0")["pause"]) == ([pause], pause)
        gateway.call("SetPause", link="eth0", pause="auto")
        assert in_force(gateway) == ["on"]
        gateway.call("SetPause", link="eth0", pause="off")
        gateway.call("RemoveLink", name="eth0")
        gateway.call("AddLink", name="eth0", kind="ethernet", device="net_null0")
        assert in_force(gateway) == ["on"]


def test_each_port_of_a_bond_gets_the_setting(tmp_path):
    with gateway_with(tmp_path, (1, 2), ETHERNET_TWO_PORTS="1", ETHERNET_DRIVER="mlx5_pci") as gateway:
        gateway.call("RemoveLink", name="eth0")
        gateway.call("AddLink", name="eth0", kind="ethernet", device="lacp:net_null0+net_null1")
        assert gateway.call("SetPause", link="eth0", pause="rx") == {}
        assert in_force(gateway) == ["rx", "rx"]


def test_a_nic_without_flow_control_says_so_and_goes_on(gateway):
    assert gateway.call("SetPause", link="eth0", pause="on") == {"pause_error": "Operation not supported"}
    assert (gateway.link("eth0")["pause_error"], in_force(gateway)) == ("Operation not supported", [None])
    assert passes_alone(gateway, 0)
    assert gateway.call("SetPause", link="eth0", pause="auto") == {}
    with pytest.raises(Refused, match="ib0 is not an Ethernet link"):
        gateway.call("SetPause", link="ib0", pause="on")


def test_a_nics_own_counters_are_read_by_name(gateway):
    def received():
        [device] = gateway.call("InspectPort", link="eth1")["devices"]
        return device["counters"]["rx_good_packets"]

    gateway.call("AddLink", name="eth1", kind="ethernet", device="net_null_bare,copy=1")
    first = wait_for(received, "the null port to count its frames")
    wait_for(lambda: received() > first, "the counter to grow")
